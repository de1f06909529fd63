"""Fit bagged boosting on the race's folds, with settings that a short pilot run chooses.

The constants were chosen on benchmarks/tuning.py.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.data.nonzeros import is_mostly_zero
from fastbag.evaluation.predictions import running_means
from fastbag.model.bags import BagSampler, EnsembleBags
from fastbag.model.boosted import BoostedMembers
from fastbag.model.fitted import Component
from fastbag.parallel.threads import MIN_PARALLEL_STEPS, map_threads
from fastbag.parallel.workers import uses_workers
from fastbag.training.boosting.learner import BoostingLearner
from fastbag.training.boosting.settings import BoostingSettings
from fastbag.training.sampling import SamplingSettings
from fastbag.tuning.candidates import Hyperparameters
from fastbag.tuning.folds import TuningFold
from fastbag.tuning.race import Race

_N_MEMBERS = 6  # One for each fold. An even number keeps two threads busy.
_N_PILOT_MEMBERS = 2
_TREES_PER_MEMBER = 20
# The pilot members take large steps, to learn quickly whether boosting helps and how far it goes.
_PILOT = BoostingSettings(
    n_rounds=100,
    learning_rate=0.3,
    max_depth=6,
    min_samples_leaf=3,
    n_iter_no_change=8,
    init="ridge",
)
_FINAL = replace(_PILOT, n_rounds=300, learning_rate=0.08, n_iter_no_change=20)
_DEEPER = replace(_FINAL, max_depth=8, min_samples_leaf=10)
_ROUNDS_AIMED_AT = 170
_NEARLY_ALL = 0.9
_MAX_SQUARE_ROOTS = 6  # A classifier's tree tries at most this many times the root of the features.
_MAX_VALUES, _MAX_CELLS = 8, 250_000_000


def pilot_settings(dataset: Dataset) -> BoostingSettings | None:
    """Return the pilot's settings, or None if boosting would take far longer than a forest.

    Unlike a forest's, its time grows with the number of classes, and with the zeros of sparse X.
    """
    outputs, n_features = dataset.outputs, dataset.n_features
    is_large = outputs.n_values > _MAX_VALUES or dataset.n_rows * n_features > _MAX_CELLS
    if is_large or is_mostly_zero(dataset.X):
        return None
    if outputs.classes:
        return replace(_PILOT, max_features=int(_MAX_SQUARE_ROOTS * math.sqrt(n_features)))
    return _PILOT


def boosting_progress(race: Race) -> int:
    """Return the most that boosting adds to the progress bar, which counts trees."""
    in_splits = 0 if race.out_of_bag else len(race.folds)
    n_pilots = 2 if race.columns_for_sets else 1
    return _TREES_PER_MEMBER * (n_pilots * _N_PILOT_MEMBERS + _N_MEMBERS + in_splits)


class _FoldMembers(NamedTuple):
    members: BoostedMembers
    sampler: BagSampler


class BoostingCandidate:
    """Boosted members on the features of one forest, with their predictions of the scored rows.

    Attributes
    ----------
    params
        A forest's hyperparameters, whose derived and categorical columns the members have.
    means
        The (n_values, n_rows) predictions for the validation set, in its standard units. A row
        gets its prediction from one member. It is NaN if a pilot does not have that member.
    """

    def __init__(
        self, race: Race, params: Hyperparameters, settings: BoostingSettings, is_pilot: bool
    ) -> None:
        """Fit the members. Out of bag, a pilot has few. With splits, it has only the last few."""
        self._race, self.params, self._settings = race, params, settings
        self._fitted: dict[TuningFold, _FoldMembers] = {}
        self.means = np.full_like(race.validation.targets, np.nan)
        self._n_members, n_jobs = _N_PILOT_MEMBERS if is_pilot else _N_MEMBERS, race.n_jobs
        folds = race.folds[::-1][: _N_PILOT_MEMBERS if is_pilot else None]  # The largest first.
        if race.out_of_bag or uses_workers(n_jobs):
            for fold in folds:
                self._predict(fold, n_jobs)
        else:
            map_threads(partial(self._predict, n_jobs=1), folds, n_jobs, MIN_PARALLEL_STEPS)

    @property
    def has_converged(self) -> bool:
        """Whether the members so far stopped well before their limit of rounds."""
        return self._mean_rounds() < _NEARLY_ALL * self._settings.n_rounds

    def final_settings(self) -> BoostingSettings:
        """Return the settings of the final members, if these are the pilot's.

        The rounds that boosting needs are about inversely proportional to its learning rate. A
        pilot that has not converged is far from a fit, which deeper trees reach sooner.
        """
        final, pilot = _FINAL if self.has_converged else _DEEPER, self._settings
        rate = round(pilot.learning_rate * self._mean_rounds() / _ROUNDS_AIMED_AT, 2)
        return replace(
            final, learning_rate=max(rate, final.learning_rate), max_features=pilot.max_features
        )

    def _mean_rounds(self) -> float:
        return float(
            np.concatenate([part.members.n_rounds for part in self._fitted.values()]).mean()
        )

    def component(self, fold: TuningFold, weight: float) -> Component:
        """Return the members of one fold, as a part of a blend. They are fitted if need be."""
        members, sampler = self._fit(fold, self._race.n_jobs)
        return Component(members, weight, EnsembleBags().with_part(slice(0, len(members)), sampler))

    def _fit(self, fold: TuningFold, n_jobs: int | None) -> _FoldMembers:
        """Return a fold's members. A split has one, since one is all that a row has out of bag."""
        if fold not in self._fitted:
            of_forest = fold.trainer(self.params)
            constraints = of_forest.settings.learner.monotonic_cst
            learner = BoostingLearner(replace(self._settings, monotonic_cst=constraints))
            bags = SamplingSettings(of_forest.sampling.seed, _N_MEMBERS, False, n_folds=_N_MEMBERS)
            trainer = of_forest.with_settings(
                replace(of_forest.settings, learner=learner, sampling=bags)
            )
            indices = slice(0, self._n_members if fold.out_of_bag else 1)
            members = trainer.fit_members(indices, n_jobs, self._report)
            self._fitted[fold] = _FoldMembers(cast(BoostedMembers, members), trainer.sampling.rows)
        return self._fitted[fold]

    def _report(self, n_members: int) -> None:
        self._race.report(n_members * _TREES_PER_MEMBER)

    def _predict(self, fold: TuningFold, n_jobs: int | None) -> None:
        validation, (members, sampler) = self._race.validation, self._fit(fold, n_jobs)
        bags = None
        if fold.out_of_bag:
            bags = EnsembleBags().with_part(slice(0, len(members)), sampler.take_rows(fold.scored))
        *_, running = running_means(members, fold.scored_matrix(self.params), n_jobs, bags)
        is_in_fold = validation.split_numbers == self._race.folds.index(fold)
        self.means[:, is_in_fold] = validation.standardise(running.means()).T
