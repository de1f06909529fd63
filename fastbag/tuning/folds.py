"""The rows that a race trains on, and those that it is scored on. All candidates share them."""

from dataclasses import replace

import numpy as np

from fastbag.data.arrays import EncodedX
from fastbag.data.dataset import Dataset
from fastbag.data.features import take_encoded_rows
from fastbag.evaluation.folds import Fold
from fastbag.kernels.layout import I64
from fastbag.model.calibration import Calibration
from fastbag.model.forest import Forest
from fastbag.training.folds import (
    held_out_fold,
    held_out_matrix,
    out_of_bag_fold,
    out_of_bag_matrix,
)
from fastbag.training.rare_levels import with_common_levels
from fastbag.training.trainer import Trainer
from fastbag.training.training_set import TrainingSet
from fastbag.tuning.candidates import Hyperparameters
from fastbag.tuning.settings import TuningSettings

# More scored rows would slow the race, and seldom change its end.
_MOST_ROWS, _MOST_CELLS, _ENOUGH_ROWS = 1 << 14, 1 << 17, 1000


class TuningFold:
    """One split of the rows. It keeps a trainer for each candidate, and they share the ranks."""

    def __init__(
        self,
        whole: TrainingSet,
        train: I64 | None,
        test: I64,
        n_splits: int,
        settings: TuningSettings,
    ) -> None:
        """Without `train`, all rows are trained on, and the test rows are scored out of bag."""
        self.whole, self.test, self.out_of_bag = whole, test, train is None
        self.training = whole if train is None else with_common_levels(whole.take(train))
        self.scored = _sample(
            test, whole.dataset, n_splits
        )  # The test rows that the race looks at.
        self._settings = settings
        self._trainers: dict[Hyperparameters, Trainer] = {}
        self._matrices: dict[tuple[str, ...], EncodedX] = {}

    def trainer(self, params: Hyperparameters) -> Trainer:
        if params not in self._trainers:
            classifies, weighted = (
                bool(self.whole.dataset.outputs.classes),
                self.whole.weights is not None,
            )
            settings = params.fit_settings(classifies, weighted, self._settings)
            self._trainers[params] = Trainer(self.training, settings)
        return self._trainers[params]

    def scored_matrix(self, params: Hyperparameters) -> EncodedX:
        """Return the scored rows, with a candidate's derived columns."""
        if params.derive not in self._matrices:
            dataset = self.trainer(params).dataset
            if self.out_of_bag:
                X = out_of_bag_matrix(dataset, self.test, self.training.groups)
                X = take_encoded_rows(X, self.scored)
            else:
                X = held_out_matrix(dataset.schema, self.whole.dataset, self.scored)
            self._matrices[params.derive] = X
        return self._matrices[params.derive]

    def fold(self, params: Hyperparameters, forest: Forest, calibration: Calibration) -> Fold:
        """Return the model of some trees that were grown on this split, with all its test rows."""
        trainer = self.trainer(params)
        model = replace(trainer.assemble(forest), calibration=calibration)
        if self.out_of_bag:
            return out_of_bag_fold(model, trainer.dataset)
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
