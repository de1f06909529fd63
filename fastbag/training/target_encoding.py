"""Cross-fitted target encoding: the smoothed mean of the target for each level of a column.

The smoothing is that of Micci-Barreca (2001). The rows are divided into five folds, and a training
row gets the means of other folds, so that no feature holds the row's own target.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc

from fastbag.data.dataset import Dataset
from fastbag.data.derived import N_FOLDS, TargetMeans, level_indices
from fastbag.evaluation.duplicates import find_duplicates
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.bags import SHUFFLE_STREAM, tree_keys
from fastbag.training.training_set import TrainingSet

# Each fold gets its means from the next two, and new rows get theirs from all folds. If two folds
# used each other, similar means would imply similar targets, and trees would learn that.
_SOURCE_FOLDS = [[(fold + 1) % N_FOLDS, (fold + 2) % N_FOLDS] for fold in range(N_FOLDS)]
_SOURCE_FOLDS.append(list(range(N_FOLDS)))
_SMOOTHING_ROWS = 3  # Each level gets this many extra rows at the overall mean.
_MAX_POOLED_LEVELS_PER_ROW = 0.005  # See `TargetEncoder.learn`.
_MIN_ROWS_TO_POOL = 100
_SIGNIFICANCE = 1e-4
_MAX_MEANS_PER_COLUMN = 8  # More would crowd out the input columns.


def rows_sharing_folds(dataset: Dataset, rows: I64, groups: I64 | None) -> I64 | None:
    """Label the rows that must share a fold: groups, or else duplicates, which share a target."""
    return find_duplicates(dataset, rows) if groups is None else groups


def assign_folds(n_rows: int, units: I64 | None) -> I64:
    """Return each row's fold. It depends on no seed, so fits with any seed can share the means."""
    folds = (tree_keys(0, SHUFFLE_STREAM, slice(0, n_rows)) % N_FOLDS).astype(np.int64)
    return folds if units is None else folds[units]


class TargetEncoder:
    """Learns the target means of one training set's text columns."""

    def __init__(self, rows: TrainingSet) -> None:
        self._dataset = dataset = rows.dataset
        self._units = rows_sharing_folds(dataset, rows.weighted_rows, rows.groups)
        self._weights: F64 = np.ones(dataset.n_rows)
        if rows.weights is not None:
            self._weights = rows.weights / rows.weights[rows.weighted_rows].mean()
        self.folds = assign_folds(dataset.n_rows, self._units)
        self._targets = list(self._targets_to_average())

    def learn(self, sources: list[int]) -> list[TargetMeans]:
        """Return the derived columns for the text columns at these positions.

        Cross-fitting gives a level five close values, and trees waste splits on them. So large
        levels are *pooled*: they get one mean from all folds. That mean includes the row's own
        target, which lowers the out-of-bag error by at most twice the number of pooled levels over
        the number of rows. That number is therefore limited over all columns together. A column is
        pooled only if its levels clearly differ, since on noise even a small leak looks like
        signal.
        """
        tables = {source: self._cross_fitted_means(source) for source in sources}
        n_rows = self._effective_sizes(np.zeros_like(self.folds), 1)[0]
        budget = _MAX_POOLED_LEVELS_PER_ROW * n_rows
        for source in sorted(sources, key=lambda source: tables[source].shape[2]):
            means = tables[source]
            sizes = self._effective_sizes(self._levels(source), means.shape[2])
            is_large = sizes >= _MIN_ROWS_TO_POOL
            cost = np.count_nonzero(is_large) - 1
            if 0 < cost <= budget and self._levels_differ(means[:, N_FOLDS], sizes):
                budget -= cost
                means[:, :, is_large] = means[:, N_FOLDS:, is_large]
        return [
            TargetMeans(source, description, table)
            for source, means in tables.items()
            for (description, _), table in zip(self._targets, means, strict=True)
        ]

    def _targets_to_average(self) -> Iterator[tuple[str, F64]]:
        """Yield a description and each row's value, for the first outputs or commonest classes."""
        outputs, targets = self._dataset.outputs, self._dataset.targets
        n_outputs = outputs.n_outputs
        suffixes = [f" of output {k}" if n_outputs > 1 else "" for k in range(n_outputs)]
        if not outputs.classes:
            for output, suffix in enumerate(suffixes[:_MAX_MEANS_PER_COLUMN]):
                yield f"mean{suffix}", targets[:, output]
            return
        n_classes = np.array([len(labels) for labels in outputs.classes])
        output_of, labels = np.repeat(np.arange(n_outputs), n_classes), outputs.class_labels()
        weighted = targets[self._weights > 0].astype(np.intp)
        order = np.argsort(-np.bincount(weighted.ravel(), minlength=len(labels)), kind="stable")
        # Of two classes, the share of the second also gives that of the first.
        order = order[~np.isin(order, outputs.class_starts[n_classes <= 2])]
        for index in np.sort(order[:_MAX_MEANS_PER_COLUMN]):
            is_class = targets[:, output_of[index]] == index
            yield f"share of {labels[index]}{suffixes[output_of[index]]}", is_class.astype(float)

    def _levels(self, source: int) -> I64:
        return level_indices(self._dataset.X[:, source], self._dataset.schema.column(source))

    def _cross_fitted_means(self, source: int) -> F64:
        """Return means of shape (averaged targets, folds and then new rows, levels and missing)."""
        n_levels = len(self._dataset.schema.column(source).levels) + 1
        cells = self.folds * n_levels + self._levels(source)

        def totals(amounts: F64) -> F64:
            by_fold = np.bincount(cells, amounts, N_FOLDS * n_levels).reshape(N_FOLDS, n_levels)
            return np.array([by_fold[folds].sum(axis=0) for folds in _SOURCE_FOLDS])

        weights = totals(self._weights) + _SMOOTHING_ROWS
        tables = []
        for _, values in self._targets:
            overall = np.average(values, weights=self._weights)
            tables.append(overall + totals(self._weights * (values - overall)) / weights)
        return np.reshape(tables, (len(tables), N_FOLDS + 1, n_levels))

    def _levels_differ(self, means: F64, sizes: F64) -> bool:
        """Test whether the large levels' means differ, by a large-sample analysis of variance."""
        is_large = sizes >= _MIN_ROWS_TO_POOL
        for (_, values), level_means in zip(self._targets, means[:, is_large], strict=True):
            if scale := np.ptp(values[self._weights > 0]):  # Dividing by it avoids overflow.
                overall = np.average(values, weights=self._weights)
                variance = np.average(((values - overall) / scale) ** 2, weights=self._weights)
                between = (sizes[is_large] * ((level_means - overall) / scale) ** 2).sum()
                if chdtrc(len(level_means), between / variance) < _SIGNIFICANCE:
                    return True
        return False

    def _effective_sizes(self, levels: I64, n_levels: int) -> F64:
        """Return each level's effective sample size (Kish, 1965), counting a group as one row."""
        weights: Array = self._weights
        if self._units is not None:
            pairs, inverse = np.unique(self._units * n_levels + levels, return_inverse=True)
            levels, weights = pairs % n_levels, np.bincount(inverse, weights)
        squares = np.bincount(levels, weights**2, n_levels)
        return np.bincount(levels, weights, n_levels) ** 2 / np.where(squares > 0, squares, 1)
