"""Sweep any wrapper: fit and score each candidate as `GridSearchCV` does, but grow trees once.

The wrapper's own `fit`, `predict` and routing all run, so its scores hold by construction. Only
where the very same numbers and settings reach a model again is an earlier forest cut to size.
"""

import time
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from fastbag.estimators.fitting import BaggedEnsemble, intercept_training, set_model
from fastbag.model.fitted import FittedModel
from fastbag.model.transforms import shared_settings
from fastbag.model.tree_settings import TreeSettings
from fastbag.sklearn_private import call_scorer
from fastbag.sweep.fingerprint import fit_digest
from fastbag.sweep.job import NODES, TRAIN, Job, Outcome, Rows, Sweep
from fastbag.sweep.plan import Family, GridCandidate
from fastbag.sweep.replicates import ReplicateScores, some_rows
from fastbag.sweep.sharing import loosened, transformed
from fastbag.sweep.wrappers import configure
from fastbag.training.growing import TreeLearner
from fastbag.training.trainer import Trainer


class GeneralJob:
    def __init__(self, sweep: Sweep, job: Job) -> None:
        self._sweep, self._family = sweep, sweep.families[job.family]
        self._job, self._estimator = job, sweep.estimator(job)
        self._train, self._test = sweep.scored_rows(job, self._estimator)
        self._fit_params = sweep.fit_params_of(job, self._estimator)

    def _fit(self, candidate: GridCandidate) -> Any:
        params = {self._family.prefix + name: value for name, value in candidate.params.items()}
        estimator = configure(self._estimator, params)
        estimator.fit(self._train.X, self._train.y, **self._fit_params)
        return estimator

    def inputs(self) -> str:
        """Run a fit only until it reaches a model, and return a digest of what did."""

        def stop(estimator: BaggedEnsemble, trainer: Trainer) -> NoReturn:
            raise _Reached(fit_digest(trainer))

        try:
            with intercept_training(stop):
                self._fit(self._family.candidates[0])
        except _Reached as reached:
            return str(reached)
        except Exception:  # The run will report it.
            return ""
        return ""

    def run(self) -> Outcome:
        sweep, candidates, outcome = self._sweep, self._family.candidates, Outcome()
        scores: dict[str, list[float]] = defaultdict(
            lambda: sweep.unscored(len(candidates)).tolist()
        )
        forests, nodes = _Forests(self._family), [np.nan] * len(candidates)
        scored = {"": self._test, **({TRAIN: self._train} if sweep.train_scores else {})}
        replicates = ReplicateScores.of_job(sweep, self._job)
        for index, candidate in enumerate(candidates):
            began = time.perf_counter()
            try:
                with intercept_training(forests.trainer_for(candidate)):
                    fitted = self._fit(candidate)
            except Exception as error:
                outcome.errors.append(sweep.failure(error))
                continue
            fitted_at, nodes[index] = time.perf_counter(), forests.nodes or np.nan
            for prefix, rows in scored.items():
                found, errors = call_scorer(sweep.scorer, fitted, rows, sweep.error_score)
                outcome.errors += errors
                for name, score in found.items():
                    scores[prefix + name][index] = score
            if index in replicates.sizes:
                self._replicate(fitted, forests.fitted, index, replicates)
            outcome.fit_seconds += fitted_at - began
            outcome.score_seconds += time.perf_counter() - fitted_at
            # A wrapper's own workers are out of sight, and fit each candidate anew.
            outcome.fits += forests.n_grown if forests.n_asked else 1
        extras = {NODES: nodes, **replicates.as_scores()}
        return replace(outcome, scores={**scores, **extras} if scores else {})

    def _replicate(
        self,
        wrapper: Any,
        forests: list[tuple[BaggedEnsemble, FittedModel]],
        index: int,
        replicates: ReplicateScores,
    ) -> None:
        """Score a fitted wrapper on blocks of rows, and with the forests inside it cut short."""

        def score(rows: Rows) -> dict[str, float]:
            return call_scorer(self._sweep.scorer, wrapper, rows, np.nan)[0]

        blocks = [score(some_rows(self._test, places)) for places in self._sweep.blocks]
        sizes, subensembles = replicates.sizes[index], []
        for size in sizes if forests else ():
            for estimator, model in forests:
                count = max(len(model.members) * size // sizes[-1], 1)
                set_model(estimator, replace(model, members=model.members[0:count]))
            subensembles.append(score(self._test))
        replicates.put_scores(index, subensembles, blocks)


class _Reached(BaseException):
    """It is no `Exception`, so that no wrapper takes it for a failed fit."""


class _Forests:
    """What the family's first candidate grew, loose enough for all the others."""

    def __init__(self, family: Family) -> None:
        self._family, self._candidate = family, family.candidates[0]
        self._kept: dict[tuple[str, int], tuple[FittedModel, TreeSettings | None]] = {}
        self._asked: Counter[str] = Counter()
        self.n_grown = self.nodes = 0  # For the current candidate.
        self.fitted: list[tuple[BaggedEnsemble, FittedModel]] = []  # The same.

    @property
    def n_asked(self) -> int:
        return self._asked.total()

    def trainer_for(self, candidate: GridCandidate) -> Any:
        self._candidate, self.n_grown, self.nodes = candidate, 0, 0
        self._asked.clear()
        self.fitted.clear()
        return self._train

    def _train(self, estimator: BaggedEnsemble, trainer: Trainer) -> FittedModel:
        digest = fit_digest(trainer)
        self._asked[digest] += 1  # Two unseeded twins in one wrapper must not share their trees.
        model = None if trainer.previous else self._cut(trainer, (digest, self._asked[digest]))
        if model is None:
            self.n_grown += 1
            model = trainer.train()
        self.nodes += 0 if model.forest is None else model.forest.n_nodes
        self.fitted.append((estimator, model))
        return model

    def _cut(self, trainer: Trainer, key: tuple[str, int]) -> FittedModel | None:
        dataset, recipe = trainer.dataset, trainer.settings
        family, count = self._family, recipe.sampling.n_members
        spec = recipe.learner.settings if isinstance(recipe.learner, TreeLearner) else None
        if self._candidate is family.candidates[0]:
            shape = family.shapes[self._candidate.shape]
            swept = count == self._candidate.trees and trainer.rows.inbag is None
            swept &= spec is None or spec == replace(spec, **shape)
            shapes, candidates = (family.shapes, family.candidates) if swept else ([{}], [])
            loose, specs = loosened(trainer, shapes, [count, *(c.trees for c in candidates)])
            self._kept[key] = loose.fit_model(), shared_settings(specs) if specs else None
            self.n_grown += 1
        model, present = self._kept.get(key, (None, None))
        if model is None or count > len(model.members):
            return None
        model = replace(model.first(count), schema=dataset.schema, outputs=dataset.outputs)
        if present is not None and spec is not None:
            wanted = spec.resolved(dataset.n_rows)
            if shared_settings([present, wanted]) != present:
                return None
            model = transformed(model, present, wanted)
        return trainer.finish(model)
