"""The rows that a race trains on, and those that it is scored on. All candidates share them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.data.features import take_encoded_rows
from fastbag.evaluation.folds import Fold
from fastbag.kernels.layout import F64, I64
from fastbag.model.calibration import Calibration
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest
from fastbag.training.derived_columns import with_derived
from fastbag.training.folds import (
    held_out_fold,
    held_out_matrix,
    out_of_bag_fold,
    out_of_bag_matrix,
)
from fastbag.training.rare_levels import with_common_levels
from fastbag.training.sampling import Sampling, SamplingSettings, number_groups
from fastbag.training.trainer import assemble
from fastbag.training.weights import read_weights
from fastbag.tuning.candidates import Hyperparameters

# More scored rows would slow the race, and seldom change its end.
_MOST_ROWS, _MOST_CELLS, _ENOUGH_ROWS = 1 << 14, 1 << 17, 1000


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Some rows, all of positive weight, and what goes with each."""

    dataset: Dataset
    weights: F64 | None
    groups: I64 | None

    def take(self, rows: I64) -> "TrainingSet":
        """Return some rows, with only the levels that they have."""
        weights = None if self.weights is None else read_weights(self.weights[rows], len(rows))
        groups = None if self.groups is None else number_groups(self.groups[rows], len(rows))
        dataset = with_common_levels(self.dataset.take(rows), np.arange(len(rows)), groups)
        return TrainingSet(dataset, weights, groups)


@dataclass(eq=False)
class TuningFold:
    """It keeps each form of its rows, so that all candidates share the ranks and the bags."""

    whole: TrainingSet
    training: TrainingSet  # If it is the whole, the test rows are scored out of bag.
    test: I64
    scored: I64  # The test rows that the race looks at.
    seed: int
    _forms: dict[tuple[str, ...], tuple[Dataset, Any]] = field(default_factory=dict)
    _draws: dict[str, Sampling] = field(default_factory=dict)

    @classmethod
    def of(
        cls, whole: TrainingSet, train: I64 | None, test: I64, n_splits: int, seed: int
    ) -> "TuningFold":
        training = whole if train is None else whole.take(train)
        return cls(whole, training, test, _sample(test, whole.dataset, n_splits), seed)

    @property
    def out_of_bag(self) -> bool:
        return self.training is self.whole

    def form(self, derive: tuple[str, ...]) -> tuple[Dataset, Any]:
        """Return the training set and the matrix of the scored rows, with these derived columns."""
        if derive not in self._forms:
            rows = self.training
            dataset = with_derived(rows.dataset, derive, rows.weights, rows.groups)
            if self.out_of_bag:
                X = take_encoded_rows(
                    out_of_bag_matrix(dataset, self.test, rows.groups), self.scored
                )
            else:
                X = held_out_matrix(dataset.schema, self.whole.dataset, self.scored)
            self._forms[derive] = dataset, X
        return self._forms[derive]

    def prepare(self, params: Hyperparameters) -> tuple[Dataset, Sampling, Any]:
        """Return a candidate's training set, its bags, and the matrix of the scored rows."""
        dataset, X = self.form(params.derive)
        if params.splitter not in self._draws:
            weights, groups = self.training.weights, self.training.groups
            sampling = params.sampling(self.whole.weights is not None)
            plan = SamplingSettings(self.seed, 1, **sampling, sample_weight=weights, groups=groups)
            self._draws[params.splitter] = plan.draws(dataset)
        return dataset, self._draws[params.splitter], X

    def fold(self, params: Hyperparameters, forest: Forest, calibration: Calibration) -> Fold:
        """Return the model of some trees that were grown on this split, with all its test rows."""
        dataset, draws, _ = self.prepare(params)
        model: FittedModel = replace(assemble(dataset, draws, forest), calibration=calibration)
        if self.out_of_bag:
            return out_of_bag_fold(model, dataset)
        return held_out_fold(model, self.whole.dataset, self.test)


def _sample(test: I64, dataset: Dataset, n_splits: int) -> I64:
    """Return the test rows, or in their order a sample of them that holds every class."""
    outputs = dataset.outputs
    most = max(min(_MOST_ROWS, _MOST_CELLS // outputs.n_values), _ENOUGH_ROWS) // n_splits + 1
    if len(test) <= most:
        return test
    shuffled = np.random.default_rng(0).permutation(len(test))
    labels = dataset.targets[test[shuffled], 0] if outputs.classes else []
    return test[np.union1d(shuffled[:most], shuffled[np.unique(labels, return_index=True)[1]])]
