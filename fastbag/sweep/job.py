"""The description of a sweep, the jobs that it consists of, and what each job returns."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline

from fastbag.data.arrays import RawX
from fastbag.kernels.layout import F64, I64
from fastbag.sklearn_private import split_train_test, take_param_rows, take_rows
from fastbag.sweep import keys, wrappers
from fastbag.sweep.grid import CandidateGroup
from fastbag.sweep.wrappers import Params

TrainTestRows = tuple[I64, I64] | None  # None trains on all the rows and scores out of bag.


class Job(NamedTuple):
    """One candidate group, to be fitted and scored on one split with one seed."""

    split_index: int
    group_index: int
    seed_offset: int  # Added to the seed of each model.


@dataclass
class Outcome:
    """The result of a job. Its `STORED_FIELDS` are JSON keys of a checkpoint file.

    `scores` has a value for each candidate of the group, under each scorer's name and under the
    keys in `keys.py`. `fits` counts the forests that were grown.
    """

    scores: dict[str, list[float]] = field(default_factory=dict)
    fits: int = 0
    fit_seconds: float = 0.0
    score_seconds: float = 0.0
    errors: list[str] = field(default_factory=list)
    inputs: str = ""  # A digest of the data and settings that reached the model.
    resumed_fits: int = 0  # How many of the fits a checkpoint already held.
    is_copy: bool = False  # Whether it is that of an equal job, whose fits must count only once.

    def main_scores(self) -> dict[str, list[float]]:
        """Return the scores without the replicates, which a stored outcome may lack."""
        return {key: row for key, row in self.scores.items() if not key.startswith(keys.REPLICATE)}


Outcomes = dict[Job, Outcome]
STORED_FIELDS = ("scores", "fits", "fit_seconds", "score_seconds", "errors", "inputs")


class Rows(NamedTuple):
    """Rows of the user's data, with the scorer's parameters for them, such as `sample_weight`."""

    X: RawX
    y: Any
    params: Params

    def take(self, indices: I64) -> "Rows":
        params = take_param_rows(self.X, self.params, indices)
        return Rows(take_rows(self.X, indices), take_rows(self.y, indices), params)


@dataclass(frozen=True, eq=False)
class Sweep:
    """The data and options that all the jobs of a sweep share."""

    X: RawX
    y: Any
    groups: Any  # The group label of each row, or None.
    fit_params: Params
    score_params: Params
    splits: list[TrainTestRows]
    candidate_groups: list[CandidateGroup]
    n_seeds: int
    scoring: dict[str, Any]  # Each scorer as the user gave it, by the name of its score.
    scorer: Any  # One callable for all the scorers, as scikit-learn builds it.
    error_score: Any
    train_scores: bool
    n_jobs: int | None
    sklearn_config: Params  # Worker processes do not inherit it.
    test_blocks: list[I64]  # See `replicates.blocks_of_test_rows`.
    show_tree_progress: bool = False
    has_checkpoint: bool = False

    @property
    def out_of_bag(self) -> bool:
        return self.splits[0] is None

    @property
    def has_one_setting(self) -> bool:
        return len(self.candidate_groups) == len(self.candidate_groups[0].tree_params) == 1

    def jobs(self) -> list[Job]:
        """Return all the jobs, with those of one split adjacent."""
        shape = (len(self.splits), len(self.candidate_groups), self.n_seeds)
        return [Job(*indices) for indices in np.ndindex(shape)]

    @property
    def has_named_scorers(self) -> bool:
        """Whether no scorer is a callable, so that scoring runs none of the user's code."""
        return not any(map(callable, self.scoring.values()))

    def takes_fast_path(self, group: CandidateGroup) -> bool:
        """Return whether a group can be fitted and scored without calling its estimator's `fit`.

        The swept model must be bare or end a plain pipeline, and must override no method. Its
        only fit parameters may be `sample_weight` and `groups`, without metadata routing. It must
        not choose a threshold, since that would differ for each candidate.
        """
        estimator, model = group.estimator, wrappers.split_pipeline(group.estimator)[1]
        if not wrappers.is_plain_model(model) or wrappers.chooses_threshold(model):
            return False
        prefix = f"{estimator.steps[-1][0]}__" if isinstance(estimator, Pipeline) else ""
        routing = self.sklearn_config["enable_metadata_routing"] and not self.out_of_bag
        if group.prefix != prefix or (routing and (self.fit_params or self.score_params)):
            return False
        return set(self.routed_params(estimator)) <= {prefix + "sample_weight", prefix + "groups"}

    def runs_user_code(self, group: CandidateGroup) -> bool:
        """Return whether a wrapper or a scorer of the user's runs after the model gets its data."""
        return not (self.has_named_scorers and self.takes_fast_path(group))

    def is_bare_model(self, group: CandidateGroup) -> bool:
        """Return whether a group takes the fast path with no pipeline around its model."""
        return not isinstance(group.estimator, Pipeline) and self.takes_fast_path(group)

    def error_scores(self, shape: int | tuple[int, ...]) -> F64:
        """Return an array of `error_score`, which remains wherever a fit or a scorer fails."""
        return np.full(shape, np.nan if self.error_score == "raise" else self.error_score, float)

    def describe_or_raise(self, error: Exception) -> str:
        """Return the message for a failed fit, or raise its error if the sweep must stop."""
        if self.error_score == "raise" or isinstance(error, ConnectionError | MemoryError):
            raise error
        return f"{type(error).__name__}: {error}"

    def make_estimator(self, job: Job) -> Any:
        """Return a new, unfitted estimator with a job's common parameters and seed."""
        group = self.candidate_groups[job.group_index]
        estimator = wrappers.with_seed_offset(group.estimator, job.seed_offset)
        wrappers.override_n_jobs(estimator, self.n_jobs)
        return estimator

    def train_params(self, job: Job, estimator: Any) -> Params:
        """Return the parameters of the estimator's `fit`, for a job's training rows."""
        split, params = self.splits[job.split_index], self.routed_params(estimator)
        return params if split is None else take_param_rows(self.X, params, split[0])

    def train_test_rows(self, job: Job, estimator: Any) -> list[Rows]:
        """Return a job's training rows and its test rows. Out of bag, they are the same object."""
        split = self.splits[job.split_index]
        if split is None:
            return [Rows(self.X, self.y, self.score_params)] * 2
        parts = split_train_test(estimator, self.X, self.y, *split)
        params = [take_param_rows(self.X, self.score_params, indices) for indices in split]
        return [Rows(X, y, row_params) for (X, y), row_params in zip(parts, params, strict=True)]

    def routed_params(self, estimator: Any) -> Params:
        """Return the parameters of the estimator's `fit`, for all the rows."""
        return wrappers.route_to_model(estimator, self.fit_params, self.groups, self.out_of_bag)
