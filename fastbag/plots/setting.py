"""A sweep's results as people compare them: a curve for each setting."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from fastbag.evaluation.comparisons import Replicates
from fastbag.kernels.layout import F64, I64

_FLOORS: dict[str, Any] = {
    "neg_mean_squared_error": float,
    "neg_root_mean_squared_error": math.sqrt,
    "neg_brier_score": float,
}
_NAMES = {"r2": "R²", "neg_brier_score": "Brier score", "roc_auc": "AUC"}


@dataclass(frozen=True)
class Measure:
    """A scorer as people read it: scikit-learn's negated errors are shown as errors."""

    scoring: str

    @property
    def is_error(self) -> bool:
        return self.scoring.startswith("neg_")

    @property
    def name(self) -> str:
        return _NAMES.get(self.scoring, self.scoring.removeprefix("neg_").replace("_", " "))

    def shown(self, score: Any) -> Any:
        return 0 - score if self.is_error else score

    def floor(self, setting: "Setting") -> float:
        """Return what infinitely many trees would reach, or NaN if that is unknown."""
        return _FLOORS[self.scoring](setting.floor) if self.scoring in _FLOORS else math.nan


@dataclass(frozen=True)
class Setting:
    """One combination of all parameters but the number of trees and the seed."""

    params: dict[str, Any]  # Those that the grid varies.
    trees: I64  # Rising.
    scores: F64  # By number of trees. Higher is better.
    peak: int  # The place of the best of them.
    # At the most trees.
    index: int  # In `cv_results_`.
    replicates: Replicates
    comparable: bool  # False if too few trees left out each row.
    nodes: float
    floor: float
    trees_to_floor: float

    @property
    def score(self) -> float:
        return float(self.scores[-1])

    @property
    def label(self) -> str:
        return ", ".join(map(describe, self.params.items())) or "the only setting"

    def error_against(self, other: "Setting") -> float:
        return self.replicates.standard_error(other.replicates)


def differ_in_trees(settings: list[Setting]) -> bool:
    """Return whether some settings end at another number of trees, as in a random search."""
    return len({int(setting.trees[-1]) for setting in settings}) > 1


def describe(item: tuple[str, Any]) -> str:
    name, value = item
    if name.split("__")[-1] == "max_depth":
        return "full depth" if value is None else f"depth {value}"
    return f"{name}={spelled(value)}"


def spelled(value: Any) -> str:
    """Return a parameter's value briefly. 1 and 1.0 mean different things."""
    return repr(float(f"{value:.4g}")) if isinstance(value, float) else " ".join(str(value).split())


def in_order(values: list[Any]) -> list[Any]:
    """Return the distinct values: rising if they are numbers, with None, for no limit, last."""
    distinct = list({repr(value): value for value in values}.values())
    numbers = all(value is None or isinstance(value, Real) for value in distinct)
    return sorted(distinct, key=lambda v: math.inf if v is None else v) if numbers else distinct
