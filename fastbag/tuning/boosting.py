"""Fit bagged boosting on the race's folds, unless it costs too much or is clearly of no use.

The constants were chosen on benchmarks/tuning.py.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.data.nonzeros import is_mostly_zero
from fastbag.evaluation.predictions import running_means
from fastbag.kernels.layout import F64
from fastbag.model.bags import EnsembleBags
from fastbag.model.boosted import BoostedMembers
from fastbag.model.fitted import Component
from fastbag.parallel.threads import MIN_PARALLEL_STEPS, map_threads
from fastbag.parallel.workers import uses_workers
from fastbag.training.boosting.learner import BoostingLearner, score_calibration
from fastbag.training.boosting.settings import BoostingSettings
from fastbag.training.sampling import SamplingSettings
from fastbag.training.trainer import Trainer
from fastbag.tuning.candidates import Hyperparameters
from fastbag.tuning.folds import TuningFold
from fastbag.tuning.race import Race

N_MEMBERS = 6  # One for each fold. An even number keeps two threads busy.
N_PILOT_MEMBERS = 2
TREES_PER_MEMBER = 25  # What a member counts as in the progress bar.
_SETTINGS = BoostingSettings(max_depth=6, min_samples_leaf=3, max_features=0.8, init="ridge")
_MAX_SQUARE_ROOTS = 6  # A classifier's tree tries at most this many times the root of the features.
_MAX_VALUES, _MAX_CELLS = 8, 250_000_000


def boosting_settings(dataset: Dataset) -> BoostingSettings | None:
    """Return the settings for a dataset, or None if boosting would take far longer than a forest.

    Unlike a forest's, its time grows with the number of classes, and with the zeros of sparse X.
    """
    outputs, n_features = dataset.outputs, dataset.n_features
    is_large = outputs.n_values > _MAX_VALUES or dataset.n_rows * n_features > _MAX_CELLS
    if is_large or is_mostly_zero(dataset.X):
        return None
    n_tried = _SETTINGS.tree.features_tried(n_features)
    if outputs.classes:
        n_tried = min(n_tried, int(_MAX_SQUARE_ROOTS * math.sqrt(n_features)))
    return replace(_SETTINGS, max_features=n_tried)


class BoostingCandidate:
    """Boosted members on the features of one forest, with their predictions of the scored rows.

    Attributes
    ----------
    means
        The (n_values, n_rows) predictions for the validation set, in its standard units. A row
        gets its prediction from one member, and is NaN until that member has been fitted.
    floors
        For classification, the floors that turn scores into probabilities.
    """

    def __init__(self, race: Race, params: Hyperparameters, settings: BoostingSettings) -> None:
        self._race, self._params, self._settings = race, params, settings
        self._fitted: dict[TuningFold, tuple[Trainer, BoostedMembers]] = {}
        self.means = np.full_like(race.validation.targets, np.nan)
        rows = race.all_rows.training
        is_classification = bool(rows.dataset.outputs.classes)
        self.floors = (
            score_calibration(rows.dataset, rows.weights).floors if is_classification else None
        )

    def grow(self, n_members: int) -> None:
        """Out of bag, fit up to this many members. With splits, fit one in each of as many."""
        race, n_jobs = self._race, self._race.n_jobs
        if race.out_of_bag:
            self._predict(race.all_rows, n_members, n_jobs)
            return
        folds = race.folds if n_members == N_MEMBERS else race.folds[-n_members:]
        folds = [fold for fold in reversed(folds) if fold not in self._fitted]  # Largest first.
        predict = partial(self._predict, n_members=1, n_jobs=n_jobs if uses_workers(n_jobs) else 1)
        map_threads(predict, folds, n_jobs, 0 if uses_workers(n_jobs) else MIN_PARALLEL_STEPS)

    def component(self, fold: TuningFold, weight: float) -> Component:
        """Return the members of one fold, as a part of a blend."""
        trainer, members = self._fit(fold, N_MEMBERS if fold.out_of_bag else 1, self._race.n_jobs)
        bags = EnsembleBags().with_part(slice(0, len(members)), trainer.sampling.rows)
        return Component(members, weight, bags)

    def _fit(
        self, fold: TuningFold, n_members: int, n_jobs: int | None
    ) -> tuple[Trainer, BoostedMembers]:
        """Return a fold's trainer and members, after fitting those that it lacks."""
        trainer, members = self._fitted.get(fold, (None, None))
        if trainer is None:
            of_forest = fold.trainer(self._params)
            bags = SamplingSettings(of_forest.sampling.seed, N_MEMBERS, False, n_folds=N_MEMBERS)
            learner = BoostingLearner(self._settings)
            trainer = of_forest.with_settings(
                replace(of_forest.settings, learner=learner, sampling=bags)
            )
        if members is None or len(members) < n_members:
            missing = slice(len(members or ()), n_members)
            new = trainer.fit_members(
                missing, n_jobs, lambda n: self._race.report(n * TREES_PER_MEMBER)
            )
            assert isinstance(new, BoostedMembers)
            members = new if members is None else members.concatenate(new, n_jobs)
        self._fitted[fold] = trainer, members
        return trainer, members

    def _predict(self, fold: TuningFold, n_members: int, n_jobs: int | None) -> None:
        validation, (trainer, members) = self._race.validation, self._fit(fold, n_members, n_jobs)
        bags = None
        if fold.out_of_bag:
            sampler = trainer.sampling.rows.take_rows(fold.scored)
            bags = EnsembleBags().with_part(slice(0, len(members)), sampler)
        *_, running = running_means(members, fold.scored_matrix(self._params), n_jobs, bags)
        means: F64 = validation.standardise(running.means()).T
        self.means[:, validation.split_numbers == self._race.folds.index(fold)] = means
