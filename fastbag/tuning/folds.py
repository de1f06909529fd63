"""The rows that the candidates are trained on and scored on, in one split."""

from dataclasses import replace
from typing import cast

import numpy as np

from fastbag.data.arrays import EncodedX
from fastbag.data.dataset import Dataset
from fastbag.data.features import take_encoded_rows
from fastbag.evaluation.folds import Fold
from fastbag.evaluation.splits import Pair
from fastbag.kernels.layout import I32, I64
from fastbag.model.calibration import Calibration
from fastbag.model.forest import Forest
from fastbag.model.tree_settings import TreeSettings
from fastbag.parallel.progress import Progress
from fastbag.parallel.threads import map_threads, thread_slices
from fastbag.training import folds
from fastbag.training.growing import TreeLearner
from fastbag.training.rare_levels import with_common_levels
from fastbag.training.sampling import SamplingSettings
from fastbag.training.settings import FitSettings
from fastbag.training.trainer import Trainer
from fastbag.training.training_set import TrainingSet
from fastbag.tuning.candidates import Hyperparameters
from fastbag.tuning.settings import TuningSettings

# Scoring more rows, or more rows times classes, would slow the race and seldom change its result.
_MAX_ROWS, _MAX_CELLS, _MIN_ROWS = 1 << 14, 1 << 17, 1000
_STEPS_PER_DRAW = 4  # For `map_threads`.


class TuningFold:
    """One split. It keeps a trainer for each candidate, and those share the ranked features.

    Without a `split`, all rows are trained on, and all are `test` rows that are scored out of bag.
    The race looks only at the `scored` rows, which on a large table are a sample of the test rows.
    """

    def __init__(
        self, rows: TrainingSet, settings: TuningSettings, split: Pair | None, n_splits: int = 1
    ) -> None:
        self.out_of_bag = split is None
        self.training = rows if split is None else with_common_levels(rows.take(split[0]))
        self.test = np.arange(rows.dataset.n_rows) if split is None else split[1]
        self.scored = _sample(self.test, rows.dataset, n_splits)
        self._all_rows, self._settings = rows, settings
        self._trainers: dict[Hyperparameters, Trainer] = {}
        self._matrices: dict[tuple[str, ...], EncodedX] = {}

    def trainer(self, params: Hyperparameters) -> Trainer:
        """Return the trainer of a candidate, which is made at the first call."""
        if params not in self._trainers:
            splitter, max_features, derive, categorical = params
            criterion = "gini" if self.training.dataset.outputs.classes else "squared_error"
            tree = TreeSettings(criterion, max_features=max_features, splitter=splitter)
            tree = replace(tree, monotonic_cst=self._settings.monotonic_cst)
            sampling = params.sampling(weighted=self._all_rows.weights is not None)
            bags = SamplingSettings(self._settings.seed, self._settings.n_trees, **sampling)
            settings = FitSettings(TreeLearner(tree), bags, derive, n_jobs=self._settings.n_jobs)
            settings = replace(settings, categorical_features=categorical)
            self._trainers[params] = Trainer(self.training, settings)
        return self._trainers[params]

    def grow(
        self, params: Hyperparameters, trees: slice, n_jobs: int | None, report: Progress
    ) -> Forest:
        """Grow the trees of a candidate that have these indices."""
        return cast(Forest, self.trainer(params).fit_members(trees, n_jobs, report))

    def scored_counts(self, params: Hyperparameters, trees: slice, n_jobs: int | None) -> I32:
        """Return how often these trees draw each scored row, as an (n_trees, n_rows) array."""
        bags, n_trees = self.trainer(params).sampling.rows, trees.stop - trees.start

        def draw(batch: slice) -> I32:
            numbers = slice(trees.start + batch.start, trees.start + batch.stop)
            return bags.counts_of_rows(numbers, self.scored)

        steps = n_trees * bags.n_rows * _STEPS_PER_DRAW
        return np.concatenate(map_threads(draw, thread_slices(n_trees, n_jobs), n_jobs, steps))

    def scored_matrix(self, params: Hyperparameters) -> EncodedX:
        """Return the scored rows, with a candidate's derived columns."""
        dataset = self.trainer(params).dataset
        if params.derive not in self._matrices:
            if self.out_of_bag:
                X = folds.out_of_bag_matrix(dataset, self.test, self.training.groups)
                X = take_encoded_rows(X, self.scored)
            else:
                X = folds.held_out_matrix(dataset.schema, self._all_rows.dataset, self.scored)
            self._matrices[params.derive] = X
        return self._matrices[params.derive]

    def with_model(self, params: Hyperparameters, forest: Forest, calibration: Calibration) -> Fold:
        """Return the model of trees that were grown on this split, with all its test rows."""
        trainer = self.trainer(params)
        model = replace(trainer.assemble(forest), calibration=calibration)
        if self.out_of_bag:
            return folds.out_of_bag_fold(model, trainer.dataset)
        return folds.held_out_fold(model, self._all_rows.dataset, self.test)


def _sample(test: I64, dataset: Dataset, n_splits: int) -> I64:
    """Return the test rows, or if they are too many an ordered sample that holds every class."""
    outputs = dataset.outputs
    size = max(min(_MAX_ROWS, _MAX_CELLS // outputs.n_values), _MIN_ROWS) // n_splits + 1
    if len(test) <= size:
        return test
    shuffled = np.random.default_rng(0).permutation(len(test))
    labels = dataset.targets[test[shuffled], 0] if outputs.classes else []
    one_per_class = shuffled[np.unique(labels, return_index=True)[1]]
    return test[np.union1d(shuffled[:size], one_per_class)]
