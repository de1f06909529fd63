"""Run a job for any wrapper: fit and score each candidate as `GridSearchCV` does, but reuse trees.

The wrapper's own `fit`, `predict` and metadata routing all run, so the scores are right whatever
it does. Only the training of the fastbag models inside it is intercepted. When the same data and
settings reach a model again, its trees are extracted from an earlier forest instead of being grown.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from fastbag.estimators.fitting import BaggedEnsemble, TrainingHook, intercept_training, set_model
from fastbag.model.boosted import CompiledMembers
from fastbag.model.fitted import FittedModel
from fastbag.model.transforms import shared_settings
from fastbag.model.tree_settings import TreeSettings
from fastbag.sklearn_private import call_scorer
from fastbag.sweep import keys
from fastbag.sweep.fingerprint import fit_digest
from fastbag.sweep.grid import CandidateGroup, GridCandidate
from fastbag.sweep.job import Job, Outcome, Rows, Sweep
from fastbag.sweep.replicates import ReplicateScores, Scores
from fastbag.sweep.shared_fit import rounds_of, shared_trainer, stop_model, transform_model
from fastbag.sweep.wrappers import configure
from fastbag.training.growing import TreeLearner
from fastbag.training.trainer import Trainer

_ModelKey = tuple[str, int]  # A `fit_digest`, and its occurrence within one fit of the wrapper.
# Each comes with the settings of its trees if it is a forest, and with its limit of rounds.
_SharedModels = dict[_ModelKey, tuple[FittedModel, TreeSettings | None, int]]


class _ModelReached(BaseException):
    """Stops a fit. It is not an `Exception`, so that no wrapper mistakes it for a failed fit."""


class _ReusingHook:
    """Replaces the training of every model in one candidate's wrapper.

    For the group's first candidate, it grows forests that are large enough for all the others,
    and adds them to `shared`. The other candidates get their trees from there where they can.
    """

    def __init__(
        self, group: CandidateGroup, candidate: GridCandidate, shared: _SharedModels
    ) -> None:
        self._group, self._candidate, self._shared = group, candidate, shared
        self.calls: Counter[str] = Counter()  # By `fit_digest`.
        self.n_grown = 0
        self.fitted: list[tuple[BaggedEnsemble, FittedModel]] = []

    def __call__(self, estimator: BaggedEnsemble, trainer: Trainer) -> FittedModel:
        digest = fit_digest(trainer)
        self.calls[digest] += 1  # Two equal, unseeded models in a wrapper must not share trees.
        model = None if trainer.previous else self._reuse(trainer, (digest, self.calls[digest]))
        if model is None:
            self.n_grown += 1
            model = trainer.train()
        self.fitted.append((estimator, model))
        return model

    def keep_first_trees(self, size: int, full_size: int) -> None:
        """Give each fitted estimator only the first `size / full_size` of its original trees."""
        for estimator, model in self.fitted:
            n_trees = max(len(model.members) * size // full_size, 1)
            set_model(estimator, replace(model, members=model.members[0:n_trees]))

    def _reuse(self, trainer: Trainer, key: _ModelKey) -> FittedModel | None:
        """Return the trainer's model from a shared one, or None if none is large enough."""
        dataset, learner = trainer.dataset, trainer.settings.learner
        n_trees = trainer.settings.sampling.n_members
        settings = learner.settings if isinstance(learner, TreeLearner) else None
        if self._candidate is self._group.candidates[0]:
            self._share(trainer, settings, key)
        model, shared, n_rounds = self._shared.get(key, (None, None, 0))
        if model is None or n_trees > len(model.members) or rounds_of(trainer) > n_rounds:
            return None
        model = stop_model(model.first(n_trees), rounds_of(trainer))
        model = replace(model, schema=dataset.schema, outputs=dataset.outputs)
        if shared is not None and settings is not None:
            target = settings.resolved(dataset.n_rows)
            if shared_settings([shared, target]) != shared:
                return None
            model = transform_model(model, shared, target)
        return trainer.finish(model)

    def _share(self, trainer: Trainer, settings: TreeSettings | None, key: _ModelKey) -> None:
        """Grow the swept model large enough for the whole group, and any other model as it is.

        A wrapper may clone its models, so the swept one is recognised by having this candidate's
        nested parameters. A model with `inbag` cannot have more trees than the user gave bags.
        """
        group, n_trees = self._group, trainer.settings.sampling.n_members
        params = group.tree_params[self._candidate.tree_params_index]
        if settings is None:
            has_params = rounds_of(trainer, params) == rounds_of(trainer)
        else:
            has_params = "n_rounds" not in params and settings == replace(settings, **params)
        if has_params and n_trees == self._candidate.n_trees and trainer.rows.inbag is None:
            n_trees = max(candidate.n_trees for candidate in group.candidates)
            trainer, resolved = shared_trainer(trainer, group.tree_params, n_trees)
        else:
            trainer, resolved = shared_trainer(trainer, [{}], n_trees)
        shared = shared_settings(resolved) if resolved else None
        self._shared[key] = trainer.fit_model(), shared, rounds_of(trainer)
        self.n_grown += 1


class GeneralPathJob:
    """A job that fits the whole estimator for each candidate."""

    is_decided_by_digest = False  # The user's code runs after the model gets its data.

    def __init__(self, sweep: Sweep, job: Job) -> None:
        self._sweep, self._job, self._group = sweep, job, sweep.candidate_groups[job.group_index]
        self._estimator = sweep.make_estimator(job)
        self._train, self._test = sweep.train_test_rows(job, self._estimator)
        self._fit_params = sweep.train_params(job, self._estimator)

    @cached_property
    def input_digest(self) -> str:
        """A digest of the data and settings of the first model that a fit reaches, or else ""."""

        def stop(estimator: BaggedEnsemble, trainer: Trainer) -> NoReturn:
            raise _ModelReached(fit_digest(trainer))

        try:
            with suppress(Exception):  # `run` will report it.
                self._fit(self._group.candidates[0], stop)
        except _ModelReached as reached:
            return str(reached)
        return ""

    @property
    def format_2_digest(self) -> str:
        return self.input_digest

    def run(self, indices: Sequence[int]) -> Outcome:
        """Fit and score some candidates of the group."""
        group = self._group.take(indices)
        sweep, candidates, outcome = self._sweep, group.candidates, Outcome()
        scores: dict[str, list[float]] = defaultdict(sweep.error_scores(len(candidates)).tolist)
        n_nodes = [np.nan] * len(candidates)
        shared: _SharedModels = {}
        scored = {"": self._test} | ({keys.TRAIN: self._train} if sweep.train_scores else {})
        replicates = ReplicateScores(sweep, self._job, indices)
        for index, candidate in enumerate(candidates):
            start, hook = time.perf_counter(), _ReusingHook(group, candidate, shared)
            try:
                wrapper = self._fit(candidate, hook)
            except Exception as error:
                outcome.errors.append(sweep.describe_or_raise(error))
                continue
            fitted_at = time.perf_counter()
            members = [model.members for _, model in hook.fitted]
            n_nodes[index] = (
                sum(m.n_nodes for m in members if isinstance(m, CompiledMembers)) or np.nan
            )
            for prefix, rows in scored.items():
                returned, errors = call_scorer(sweep.scorer, wrapper, rows, sweep.error_score)
                outcome.errors += errors
                for name, score in returned.items():
                    scores[prefix + name][index] = score
            if index in replicates.sizes:
                blocks = [self._score(wrapper, self._test.take(b)) for b in sweep.test_blocks]
                sizes = replicates.sizes[index] if hook.fitted else []
                subensembles = []
                for size in sizes:
                    hook.keep_first_trees(size, sizes[-1])
                    subensembles.append(self._score(wrapper, self._test))
                replicates.add_scores(index, subensembles, blocks)
            outcome.fit_seconds += fitted_at - start
            outcome.score_seconds += time.perf_counter() - fitted_at
            # The hook does not reach a wrapper's own workers, which fit each candidate anew.
            outcome.fits += hook.n_grown if hook.calls else 1
        outcome.scores = {**scores, keys.NODES: n_nodes, **replicates.scores} if scores else {}
        return outcome

    def _fit(self, candidate: GridCandidate, hook: TrainingHook) -> Any:
        params = {self._group.prefix + name: value for name, value in candidate.params.items()}
        wrapper = configure(self._estimator, params)
        with intercept_training(hook):
            wrapper.fit(self._train.X, self._train.y, **self._fit_params)
        return wrapper

    def _score(self, wrapper: Any, rows: Rows) -> Scores:
        return call_scorer(self._sweep.scorer, wrapper, rows, np.nan)[0]
