"""What a sweep asks of each fit, and what it gets back."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastbag.kernels.layout import F64, I64
from fastbag.sklearn_private import split_params, split_rows
from fastbag.sweep.plan import Family
from fastbag.sweep.wrappers import Params, model_params, reseeded, with_rows_for_model

TrainTestRows = tuple[I64, I64] | None  # None trains on all rows and scores out of bag.

# What is reported beside the scores. The brackets keep them apart from any scorer's name.
FLOOR, VARIANCE, SCORED_SHARE, NODES = "(floor)", "(variance)", "(scored share)", "(nodes)"
TREES, VOTES = "(trees)", "(votes)"  # Out of bag: a candidate's, and the mean of a row's.
EXTRAS = (FLOOR, VARIANCE, SCORED_SHARE, NODES, TREES, VOTES)
# These go before a score's name.
TRAIN, REPLICATE = "(train) ", "(replicate) "
CORRECTED = "(corrected) "  # One where an out-of-bag score is that of all the trees.


class Job(NamedTuple):
    split: int
    family: int
    repeat: int  # How far the seed is moved on.


@dataclass
class Outcome:
    """What a job found. Each score has a value for each of the family's candidates."""

    scores: dict[str, list[float]] = field(default_factory=dict)
    fits: int = 0
    fit_seconds: float = 0.0
    score_seconds: float = 0.0
    errors: list[str] = field(default_factory=list)
    inputs: str = ""  # A digest of the numbers and settings that reached the model.

    def main_scores(self) -> dict[str, list[float]]:
        """Return those that identify the outcome. Stored ones may lack the replicates."""
        return {key: row for key, row in self.scores.items() if not key.startswith(REPLICATE)}


class Rows(NamedTuple):
    """Some rows, and the parameters that go with them."""

    X: Any
    y: Any
    params: Params


@dataclass(frozen=True, eq=False)
class Sweep:
    """All that jobs share."""

    X: Any
    y: Any
    groups: Any
    fit_params: Params
    score_params: Params
    splits: list[TrainTestRows]
    families: list[Family]
    n_seeds: int
    scoring: dict[str, Any]  # As the user gave each.
    scorer: Any  # All of them, as scikit-learn calls them.
    error_score: Any
    train_scores: bool
    n_jobs: int | None
    config: Params  # scikit-learn's, which workers do not inherit.
    blocks: list[I64]  # Of a single split's test rows.
    show_trees: bool = False

    @property
    def out_of_bag(self) -> bool:
        return self.splits[0] is None

    @property
    def has_named_scorers(self) -> bool:
        """Whether scoring runs none of the user's code."""
        return not any(map(callable, self.scoring.values()))

    def unscored(self, shape: Any) -> F64:
        """Return what stays in a table of scores wherever a fit or a scorer fails."""
        return np.full(shape, np.nan if self.error_score == "raise" else self.error_score, float)

    def failure(self, error: Exception) -> str:
        """Describe a failed fit, or raise its error if the sweep must not go on."""
        if self.error_score == "raise" or isinstance(error, ConnectionError | MemoryError):
            raise error
        return f"{type(error).__name__}: {error}"

    def estimator(self, job: Job) -> Any:
        estimator = reseeded(self.families[job.family].estimator, job.repeat)
        jobs = model_params(estimator, n_jobs=self.n_jobs) if self.n_jobs else {}
        return estimator.set_params(**jobs)

    def params_for(self, estimator: Any) -> Params:
        return with_rows_for_model(estimator, self.fit_params, self.groups, self.out_of_bag)

    def fit_params_of(self, job: Job, estimator: Any) -> Params:
        split, params = self.splits[job.split], self.params_for(estimator)
        return params if split is None else split_params(self.X, params, split[0])

    def scored_rows(self, job: Job, estimator: Any) -> tuple[Rows, Rows]:
        """Return the training and the test rows, each with its parameters for the scorer."""
        if (split := self.splits[job.split]) is None:
            return (whole := Rows(self.X, self.y, self.score_params)), whole
        train, test = (
            Rows(X, y, split_params(self.X, self.score_params, rows))
            for (X, y), rows in zip(
                split_rows(estimator, self.X, self.y, *split), split, strict=True
            )
        )
        return train, test
