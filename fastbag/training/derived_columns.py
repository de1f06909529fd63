"""Learn the columns that `derive` asks for, and add them to a dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from fastbag.data.columns.column import TEXT, TIME
from fastbag.data.dataset import Dataset
from fastbag.data.derived import (
    CALENDAR,
    CYCLES,
    DERIVATIONS,
    N_FOLDS,
    TARGET_MEANS,
    Derived,
    LevelMeans,
    Phase,
    level_numbers,
)
from fastbag.evaluation.duplicates import find_duplicates
from fastbag.kernels.layout import F64, I64
from fastbag.model.bags import SHUFFLE_STREAM, tree_keys
from fastbag.training.sampling import number_groups
from fastbag.training.weights import read_weights, rows_with_weight

# The folds behind each fold's means, and behind those for new rows. If two folds used each other,
# like means would imply like targets, and trees would learn that out of bag.
_SOURCE_FOLDS = [[(fold + 1) % N_FOLDS, (fold + 2) % N_FOLDS] for fold in range(N_FOLDS)]
_SOURCE_FOLDS.append(list(range(N_FOLDS)))
_SMOOTHING_ROWS = 3  # Of the overall mean, added to each level.
# Trees waste splits on the five close values that the folds give a level. A single mean avoids that
# but holds the row's own target, which lowers the out-of-bag error by at most twice the number of
# such levels over the rows. So all columns together get it for only this many levels a row, and
# only where the levels clearly differ: on noise, even so little would look like a finding.
_SHARED_LEVELS_PER_ROW = 0.005
_FEWEST_ROWS_TO_SHARE = 100
_CLEARLY_DIFFERENT = 1e-4  # The chance of so large an F statistic, if the levels do not differ.
_MOST_CHANNELS = 8  # More columns for each text column would crowd out the inputs.


def read_derive(derive: Any) -> tuple[str, ...]:
    given = () if derive is None else derive if isinstance(derive, list | tuple) else [derive]
    if not all(isinstance(name, str) and name in DERIVATIONS for name in given):
        raise ValueError(
            f'derive takes "{CALENDAR}", "{TARGET_MEANS}", a tuple of them or None, not {derive!r}.'
        )
    return tuple(name for name in DERIVATIONS if name in given)


def with_derived(
    dataset: Dataset,
    derive: Sequence[str],
    sample_weight: Any = None,
    groups: Any = None,
    monotonic_cst: Any = None,
) -> Dataset:
    """Return the dataset with just these derived columns. A constrained input gets none."""
    schema = dataset.schema
    if derive and schema.raw:
        raise ValueError("derive cannot go with a base estimator that reads text itself.")
    constrained = set() if monotonic_cst is None else set(np.flatnonzero(monotonic_cst))
    kinds = {at: c.kind for at, c in sorted(schema.columns.items()) if at not in constrained}
    times = [at for at, kind in kinds.items() if kind == TIME and CALENDAR in derive]
    texts = [at for at, kind in kinds.items() if kind == TEXT and TARGET_MEANS in derive]
    derived: list[Derived] = [Phase(source, cycle) for source in times for cycle in CYCLES]
    folds = None
    if texts:
        weights, n_rows = read_weights(sample_weight, dataset.n_rows), dataset.n_rows
        units = _units(dataset, rows_with_weight(weights, n_rows), number_groups(groups, n_rows))
        means = _Means(dataset, weights, units)
        derived += means.of_columns(texts)
        folds = means.folds
    if not derived and not schema.derived:
        return dataset
    schema = replace(schema, derived=tuple(derived))
    return dataset.with_features(schema, schema.extend(dataset.X, folds))


def training_matrix(dataset: Dataset, X: Any, rows: I64, groups: I64 | None) -> Any:
    """Return a training set's inputs X with the derived values of its fit. `rows` have weight."""
    schema = dataset.schema
    if not any(isinstance(column, LevelMeans) for column in schema.derived):
        return schema.extend(X)
    return schema.extend(X, _folds(dataset.n_rows, _units(dataset, rows, groups)))


def _units(dataset: Dataset, rows: I64, groups: I64 | None) -> I64 | None:
    """Number what must share a fold. A mean that holds a row's duplicate holds its target."""
    return find_duplicates(dataset, rows) if groups is None else groups


def _folds(n_rows: int, units: I64 | None) -> I64:
    """They follow no seed, so that fits with any seed can share the columns."""
    folds = (tree_keys(0, SHUFFLE_STREAM, slice(0, n_rows)) % N_FOLDS).astype(np.int64)
    return folds if units is None else folds[units]


class _Means:
    """Cross-fitted means. `units` numbers the groups, each of which is in one fold."""

    def __init__(self, dataset: Dataset, weights: F64 | None, units: I64 | None) -> None:
        self._dataset, self._units = dataset, units
        self._weights: F64 = np.ones(dataset.n_rows)
        if weights is not None:
            self._weights = weights / weights[weights > 0].mean()
        self.folds = _folds(dataset.n_rows, units)
        self._channels = list(self._choose_channels())

    def _choose_channels(self) -> Iterator[tuple[str, F64]]:
        """Yield the meaning and each row's value of the first outputs, or the commonest classes."""
        outputs, targets = self._dataset.outputs, self._dataset.targets
        suffixes = [f" of output {k}" * (outputs.count > 1) for k in range(outputs.count)]
        if not outputs.classes:
            for output, suffix in enumerate(suffixes[:_MOST_CHANNELS]):
                yield f"mean{suffix}", targets[:, output]
            return
        sizes = np.array([*map(len, outputs.classes)])
        owners, labels = np.repeat(np.arange(outputs.count), sizes), outputs.class_labels()
        counted = targets[self._weights > 0].astype(np.intp)
        counts = np.bincount(counted.ravel(), minlength=len(labels))
        order = np.argsort(-counts, kind="stable")
        order = order[~np.isin(order, outputs.offsets[sizes <= 2])]  # The second of two tells all.
        for channel in np.sort(order[:_MOST_CHANNELS]):
            is_class = targets[:, owners[channel]] == channel
            yield f"share of {labels[channel]}{suffixes[owners[channel]]}", 1.0 * is_class

    def of_columns(self, sources: list[int]) -> list[LevelMeans]:
        found = {source: self._cross_fitted(source) for source in sources}
        budget = _SHARED_LEVELS_PER_ROW * self._independent_rows(np.zeros_like(self.folds), 1)[0]
        for source in sorted(sources, key=lambda source: found[source].shape[2]):
            tables, levels = found[source], self._levels(source)
            sizes = self._independent_rows(levels, tables.shape[2])
            is_large = sizes >= _FEWEST_ROWS_TO_SHARE
            cost = np.count_nonzero(is_large) - 1
            if 0 < cost <= budget and self._levels_differ(tables[:, N_FOLDS], sizes):
                budget -= cost
                tables[:, :, is_large] = tables[:, N_FOLDS:, is_large]
        return [
            LevelMeans(source, meaning, table)
            for source, tables in found.items()
            for (meaning, _), table in zip(self._channels, tables, strict=True)
        ]

    def _levels(self, source: int) -> I64:
        return level_numbers(self._dataset.X[:, source], self._dataset.schema.column(source))

    def _cross_fitted(self, source: int) -> F64:
        """Return a `LevelMeans.table` for each channel."""
        n_levels = len(self._dataset.schema.column(source).levels) + 1
        cells = self.folds * n_levels + self._levels(source)

        def totals(amounts: F64) -> F64:
            by_fold = np.bincount(cells, amounts, N_FOLDS * n_levels).reshape(N_FOLDS, n_levels)
            return np.array([by_fold[folds].sum(axis=0) for folds in _SOURCE_FOLDS])

        weights, tables = totals(self._weights) + _SMOOTHING_ROWS, []
        for _, values in self._channels:
            overall = np.average(values, weights=self._weights)
            tables.append(overall + totals(self._weights * (values - overall)) / weights)
        return np.reshape(tables, (len(tables), N_FOLDS + 1, n_levels))

    def _levels_differ(self, means: F64, sizes: F64) -> bool:
        """Test each channel's level means by an analysis of variance, in its large-sample form."""
        is_large = sizes >= _FEWEST_ROWS_TO_SHARE
        for (_, values), own in zip(self._channels, means[:, is_large], strict=True):
            if spread := np.ptp(values[self._weights > 0]):
                overall = np.average(values, weights=self._weights)
                variance = np.average(((values - overall) / spread) ** 2, weights=self._weights)
                statistic = (sizes[is_large] * ((own - overall) / spread) ** 2).sum() / variance
                if chdtrc(len(own), statistic) < _CLEARLY_DIFFERENT:
                    return True
        return False

    def _independent_rows(self, levels: I64, n_levels: int) -> F64:
        """Return each level's effective number of rows, or of groups (Kish's formula)."""
        weights = self._weights
        if self._units is not None:
            pairs, places = np.unique(self._units * n_levels + levels, return_inverse=True)
            levels, weights = pairs % n_levels, np.bincount(places, weights)
        squares = np.bincount(levels, weights**2, n_levels)
        return np.bincount(levels, weights, n_levels) ** 2 / np.where(squares > 0, squares, 1)
