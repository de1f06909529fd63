"""Run a job by training the model directly, and scoring all its candidates from that one fit.

This bypasses the estimator's `fit` and `predict`, so it is used only where the result must be the
same: see `Sweep.takes_fast_path`.
"""

import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any

from sklearn.pipeline import Pipeline

from fastbag.estimators.fitting import BaggedEnsemble, fit_settings, input_reader
from fastbag.estimators.validation import read_y
from fastbag.model.forest import Forest
from fastbag.sweep import keys
from fastbag.sweep.fingerprint import (
    canonical_matrix,
    data_digest,
    fingerprint,
    fit_digest,
    resolved_settings_digest,
)
from fastbag.sweep.grid import NESTED_DEFAULTS
from fastbag.sweep.job import Job, Outcome, Rows, Sweep
from fastbag.sweep.replicates import ReplicateScores
from fastbag.sweep.scoring import GroupScorer, ScoredRows
from fastbag.sweep.shared_fit import GrownMembers, SharedFit, rounds_of, shared_trainer
from fastbag.sweep.wrappers import Params, configure, find_models, split_pipeline
from fastbag.training.folds import out_of_bag_matrix
from fastbag.training.settings import FitSettings
from fastbag.training.trainer import Trainer
from fastbag.training.training_set import TrainingSet

_ROUNDS_IN_DIGEST = 10  # Stored checkpoints depend on it.


class _PreparedSplit:
    """The rows of one split, preprocessed and encoded. Creating it fits the preprocessing steps.

    Jobs with the same preprocessing share it, so the steps are fitted and the features are ranked
    only once.
    """

    def __init__(self, sweep: Sweep, job: Job, estimator: Any) -> None:
        steps, model = split_pipeline(estimator)
        step_name = estimator.steps[-1][0] if isinstance(estimator, Pipeline) else None
        reader = input_reader(model)
        train, test = sweep.train_test_rows(job, estimator)
        train_X = steps.fit_transform(train.X, train.y) if steps else train.X
        self._dataset = dataset = reader.read(train_X, train.y)

        def encode(rows: Rows, out_of_bag: bool) -> ScoredRows:
            X = dataset.X
            if steps or rows is not train:
                transformed = steps.transform(rows.X) if steps else rows.X
                X = dataset.schema.encode(transformed, type(model).__name__)
            y = read_y(rows.y, reader.classifies)
            return ScoredRows(rows, steps, step_name, X, y, out_of_bag)

        self._scored_rows = {"": encode(test, sweep.out_of_bag)}
        if sweep.train_scores:
            self._scored_rows[keys.TRAIN] = encode(train, out_of_bag=False)
        self._training_sets: dict[tuple[str, ...], TrainingSet] = {}
        self._recoded_rows: dict[TrainingSet, dict[str, ScoredRows]] = {}
        self._digests: dict[TrainingSet, str] = {}

    def training_set(self, fit_params: Params) -> TrainingSet:
        """Return the training rows, with the `sample_weight` and `groups` in `fit_params`.

        Jobs differ only in whether they get each of these, so the names suffice as a cache key.
        """
        row_arguments = {name.split("__")[-1]: value for name, value in fit_params.items()}
        key = tuple(row_arguments)
        if key not in self._training_sets:
            self._training_sets[key] = TrainingSet.of(self._dataset, **row_arguments)
        return self._training_sets[key]

    def scored_rows(self, trainer: Trainer) -> dict[str, ScoredRows]:
        """Return the sets of rows to score, by the prefix of the keys of their scores.

        They are encoded with the levels and the derived columns of the trainer's model.
        """
        training, dataset, schema = trainer.rows, trainer.dataset, trainer.dataset.schema
        if training not in self._recoded_rows:
            recoded = {}
            for prefix, rows in self._scored_rows.items():
                if not rows.out_of_bag:
                    X = schema.with_derived(schema.recode(rows.X, self._dataset.schema))
                elif trainer.settings.learner.takes_missing:
                    X = out_of_bag_matrix(dataset, training.weighted_rows, training.groups)
                else:
                    X = dataset.X
                recoded[prefix] = rows._replace(X=X)
            self._recoded_rows[training] = recoded
        return self._recoded_rows[training]

    def digest(self, trainer: Trainer) -> str:
        """Return a digest of a trainer's rows and of the rows to score, as its model sees them."""
        if trainer.rows not in self._digests:
            scored = _as_digested(self.scored_rows(trainer))
            self._digests[trainer.rows] = fingerprint([data_digest(trainer), scored])
        return self._digests[trainer.rows]


def _as_digested(scored_rows: dict[str, ScoredRows]) -> list[Any]:
    return [(canonical_matrix(rows.X), rows.y) for rows in scored_rows.values()]


class SplitCache:
    """What the jobs of one sweep share. Those of a split are adjacent, so it keeps only one."""

    def __init__(self) -> None:
        self._latest: dict[Any, _PreparedSplit] = {}
        self._lock = threading.Lock()
        self._configured: dict[Any, tuple[Any, BaggedEnsemble, FitSettings]] = {}

    def configured(self, sweep: Sweep, job: Job) -> tuple[Any, BaggedEnsemble, FitSettings]:
        """Return a job's estimator, and the model and the settings of its first candidate.

        A bare model with a seed is never changed, so all splits share it.
        """
        key = (job.group_index, job.seed_offset, sweep.n_jobs)
        if found := self._configured.get(key):
            return found
        estimator = sweep.make_estimator(job)
        first = sweep.candidate_groups[job.group_index].candidates[0]
        model = configure(split_pipeline(estimator)[1], first.params)
        found = estimator, model, replace(fit_settings(model), verbose=sweep.show_tree_progress)
        if not isinstance(estimator, Pipeline) and isinstance(model.random_state, Integral):
            self._configured[key] = found
        return found

    def prepare(self, sweep: Sweep, job: Job, estimator: Any) -> _PreparedSplit:
        steps, model = split_pipeline(estimator)
        # A model among the steps, such as one that selects features, changes with the seed too.
        seed_offset = job.seed_offset if steps and find_models(steps) else 0
        preprocessing = sweep.candidate_groups[job.group_index].preprocessing_id
        key = (job.split_index, preprocessing, seed_offset, input_reader(model))
        with self._lock:
            if key not in self._latest:
                self._latest.clear()  # Free the memory of the last split before making the next.
                self._latest[key] = _PreparedSplit(sweep, job, estimator)
            return self._latest[key]


class FastPathJob:
    """A job that is ready to run: its data is prepared, and its settings are checked."""

    def __init__(self, sweep: Sweep, job: Job, cache: SplitCache) -> None:
        self._sweep, self._job, self._group = sweep, job, sweep.candidate_groups[job.group_index]
        estimator, self._model, settings = cache.configured(sweep, job)
        self._split = split = cache.prepare(sweep, job, estimator)
        rows = split.training_set(sweep.train_params(job, estimator))
        self._trainer = Trainer(rows, settings)
        if sweep.out_of_bag and not self._trainer.leaves_rows_out:
            raise ValueError('cv="oob" needs bootstrap=True, or max_samples that leaves rows out.')
        self.scored_rows = split.scored_rows(self._trainer)
        self.grown: GrownMembers | None = None  # `run` continues these, and replaces them.

    @cached_property
    def input_digest(self) -> str:
        """A digest of the data, the rows to score and the settings that are not nested."""
        settings = resolved_settings_digest(self._trainer)
        return fingerprint([self._split.digest(self._trainer), settings])

    @property
    def format_2_digest(self) -> str:
        """What `input_digest` was in checkpoint format 2."""
        fit = fit_digest(self._trainer, include_nested=True)
        return fingerprint([fit, _as_digested(self.scored_rows)])

    @property
    def is_decided_by_digest(self) -> bool:
        """Whether equal digests mean equal scores, which the user's code would not guarantee."""
        is_compiled = self._trainer.settings.learner.engine == Forest.engine
        return self._sweep.has_named_scorers and is_compiled

    def first_member_digest(self) -> str:
        """Fit one member with fixed values of the nested parameters, and return its digest."""
        quiet = self._trainer.with_settings(replace(self._trainer.settings, verbose=0))
        params = {"n_rounds": _ROUNDS_IN_DIGEST} if rounds_of(quiet) else NESTED_DEFAULTS
        model = shared_trainer(quiet, [params], 1)[0].fit_model()
        gains = [] if model.forest is None else model.forest.split_gains()  # Pruning uses them.
        return fingerprint([model.members.mean(self.scored_rows[""].X, 1), gains])

    def fit(self, indices: Sequence[int]) -> SharedFit:
        """Return the fit that some candidates of the group share."""
        return SharedFit(self._model, self._trainer, self._group.take(indices), self.grown)

    def run(self, indices: Sequence[int]) -> Outcome:
        """Fit and score some candidates of the group."""
        start = time.perf_counter()
        fit = self.fit(indices)
        self.grown = fit.grown_members()
        outcome = Outcome(fits=1, fit_seconds=time.perf_counter() - start)
        for prefix, rows in self.scored_rows.items():
            is_test = prefix != keys.TRAIN
            replicates = ReplicateScores(self._sweep, self._job, indices, enabled=is_test)
            scorer = GroupScorer(fit, rows, self._sweep, replicates)
            scorer.run()
            for name, values in scorer.scores.items():
                if is_test or name not in keys.DIAGNOSTICS:
                    outcome.scores[prefix + name] = values.tolist()
            outcome.scores |= replicates.scores
            outcome.errors += scorer.errors[:1]
        outcome.score_seconds = time.perf_counter() - start - outcome.fit_seconds
        return outcome
