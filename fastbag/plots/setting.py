"""The form in which a sweep's results are summarised and plotted: one curve for each setting.

A setting is a combination of all the grid's parameters except the number of trees and the seed.
Its curve is its score against the number of trees.

A pickled `Summary` holds `Setting` and `Measure`, so their module, names and fields must stay.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from fastbag.evaluation.comparisons import Replicates
from fastbag.kernels.layout import F64, I64
from fastbag.text import TableColumn, format_numbers

# The scorers that have an error floor, and how to get it from that of the squared error.
_FLOOR_TRANSFORMS: dict[str, Callable[[float], float]] = {
    "neg_mean_squared_error": float,
    "neg_root_mean_squared_error": math.sqrt,
    "neg_brier_score": float,
}
_DISPLAY_NAMES = {"r2": "R²", "neg_brier_score": "Brier score", "roc_auc": "AUC"}


@dataclass(frozen=True)
class Measure:
    """How to display a scorer's scores. scikit-learn's negated errors are shown as positive."""

    scoring: str

    @property
    def is_error(self) -> bool:
        return self.scoring.startswith("neg_")

    @property
    def name(self) -> str:
        return _DISPLAY_NAMES.get(self.scoring, self.scoring.removeprefix("neg_").replace("_", " "))

    def shown(self, score: Any) -> Any:
        """Return a score, or an array of them, with the sign that it is displayed with."""
        return -score if self.is_error else score

    def floor(self, setting: "Setting") -> float:
        """Return the error that infinitely many trees would reach, or NaN if that is unknown."""
        transform = _FLOOR_TRANSFORMS.get(self.scoring)
        return transform(setting.floor) if transform else math.nan

    def table_column(self, scores: Sequence[float]) -> TableColumn:
        cells = format_numbers([self.shown(score) for score in scores])
        return TableColumn(self.name, cells, f"{'lower' if self.is_error else 'higher'} is better")


@dataclass(frozen=True)
class Setting:
    """The results of one setting. The fields from `index` to `floor` are of its largest forest."""

    params: dict[str, Any]  # Only those that vary in the grid.
    trees: I64  # The numbers of trees, ascending. It is [0] if the grid does not set them.
    scores: F64  # One for each number of trees. Higher is better.
    peak: int  # The position of the best score.
    index: int  # The candidate's position in `cv_results_`.
    replicates: Replicates
    comparable: bool  # False if it had too few out-of-bag predictions to be ranked fairly.
    nodes: float
    floor: float  # The squared error or Brier score of infinitely many trees.
    trees_to_floor: float  # The number of trees that comes within 1% of the floor.
    # Earlier pickles lack these two.
    seed_range: F64 | None = None  # The lowest and the highest of the seeds' `scores`, if several.
    is_dropped: bool = False  # Whether a race stopped it before its largest forest.

    @property
    def score(self) -> float:
        """The score at the largest number of trees."""
        return float(self.scores[-1])

    @property
    def label(self) -> str:
        return describe_params(self.params) or "the only setting"

    def error_against(self, other: "Setting") -> float:
        """Return the standard error of the difference between two settings' scores."""
        return self.replicates.standard_error(other.replicates)


def differ_in_trees(settings: list[Setting]) -> bool:
    """Return whether the settings' largest numbers of trees differ, as in a random search."""
    return len({int(setting.trees[-1]) for setting in settings}) > 1


def describe_params(params: dict[str, Any]) -> str:
    """Return a label such as "depth 8, max_features=0.3"."""
    parts = []
    for name, value in params.items():
        if name.split("__")[-1] == "max_depth":
            parts.append("full depth" if value is None else f"depth {value}")
        else:
            parts.append(f"{name}={format_param(value)}")
    return ", ".join(parts)


def format_param(value: Any) -> str:
    """Write a parameter's value on one line. Floats keep their point, since 1.0 is not 1."""
    return repr(float(f"{value:.4g}")) if isinstance(value, float) else " ".join(str(value).split())


def sorted_values(values: Iterable[Any]) -> list[Any]:
    """Return a parameter's distinct values. Numbers ascend, and None (no limit) follows them."""
    distinct = list({repr(value): value for value in values}.values())
    if all(value is None or isinstance(value, Real) for value in distinct):
        distinct.sort(key=lambda value: math.inf if value is None else value)
    return distinct
