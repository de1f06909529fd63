"""Learn the columns that `derive` asks for, and add them to a dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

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
from fastbag.kernels.layout import F64, I64
from fastbag.model.bags import SHUFFLE_STREAM, tree_keys
from fastbag.model.fitted import FittedModel
from fastbag.training.sampling import number_groups
from fastbag.training.weights import read_weights

# The folds behind each fold's means, and behind those for new rows. If two folds used each other,
# like means would imply like targets, and trees would learn that out of bag.
_SOURCE_FOLDS = [[(fold + 1) % N_FOLDS, (fold + 2) % N_FOLDS] for fold in range(N_FOLDS)]
_SOURCE_FOLDS.append(list(range(N_FOLDS)))
_SMOOTHING_ROWS = 3  # Of the overall mean, added to each level.
# Folds give a level several values, from which trees learn the folds. So a level with this many
# independent rows has one value, in which a row's own target is at most about a hundredth.
_ROWS_FOR_ONE_VALUE = 100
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
        units = None if groups is None else number_groups(groups, dataset.n_rows)
        means = _Means(dataset, read_weights(sample_weight, dataset.n_rows), units)
        derived += [found for source in texts for found in means.of_column(source)]
        folds = means.folds
    if not derived and not schema.derived:
        return dataset
    schema = replace(schema, derived=tuple(derived))
    return Dataset(schema, schema.extend(dataset.X, folds), dataset.outputs, dataset.y)


def continuing(dataset: Dataset, previous: FittedModel) -> Dataset:
    """Return rows that are derived afresh for a warm start, under the schema that predicts."""
    old, new = ([(c.source, type(c)) for c in s.derived] for s in (previous.schema, dataset.schema))
    if old != new:
        raise ValueError("A warm start cannot change the columns that derive adds. Fit afresh.")
    return Dataset(previous.schema, dataset.X, dataset.outputs, dataset.y) if old else dataset


def as_trained(dataset: Dataset, model: FittedModel) -> Dataset:
    """Return a model's training rows, once more with the derived values that it was fitted on."""
    if not model.schema.derived:
        return dataset
    folds = _folds(dataset.n_rows, model.rows.parts[0][1].groups)
    return Dataset(model.schema, model.schema.extend(dataset.X, folds), dataset.outputs, dataset.y)


def _folds(n_rows: int, units: I64 | None) -> I64:
    """They follow no seed, so that fits with any seed can share the columns."""
    folds = (tree_keys(0, SHUFFLE_STREAM, slice(0, n_rows)) % N_FOLDS).astype(np.int64)
    return folds if units is None else folds[units]


class _Means:
    """Cross-fitted means. `units` numbers the groups, each of which is in one fold."""

    def __init__(self, dataset: Dataset, weights: F64 | None, units: I64 | None) -> None:
        self._dataset, self._units = dataset, units
        self._weights = np.ones(dataset.n_rows)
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
        owners, labels = np.repeat(np.arange(outputs.count), sizes), outputs.channel_labels()
        counts = np.bincount(targets.astype(np.intp).ravel(), minlength=len(labels))
        order = np.argsort(-counts, kind="stable")
        order = order[~np.isin(order, outputs.offsets[sizes <= 2])]  # The second of two tells all.
        for channel in np.sort(order[:_MOST_CHANNELS]):
            is_class = targets[:, owners[channel]] == channel
            yield f"share of {labels[channel]}{suffixes[owners[channel]]}", 1.0 * is_class

    def of_column(self, source: int) -> Iterator[LevelMeans]:
        column = self._dataset.schema.column(source)
        levels, n_levels = level_numbers(self._dataset.X[:, source], column), len(column.levels) + 1
        cells = self.folds * n_levels + levels
        is_large = self._independent_rows(levels, n_levels) >= _ROWS_FOR_ONE_VALUE

        def totals(amounts: F64) -> F64:
            by_fold = np.bincount(cells, amounts, N_FOLDS * n_levels).reshape(N_FOLDS, n_levels)
            table = np.array([by_fold[folds].sum(axis=0) for folds in _SOURCE_FOLDS])
            return np.where(is_large, table[N_FOLDS], table)

        weights = totals(self._weights) + _SMOOTHING_ROWS
        for meaning, values in self._channels:
            overall = np.average(values, weights=self._weights)
            means = overall + totals(self._weights * (values - overall)) / weights
            yield LevelMeans(source, meaning, means)

    def _independent_rows(self, levels: I64, n_levels: int) -> F64:
        """Return each level's effective number of rows, or of groups (Kish's formula)."""
        weights = self._weights
        if self._units is not None:
            pairs, places = np.unique(self._units * n_levels + levels, return_inverse=True)
            levels, weights = pairs % n_levels, np.bincount(places, weights)
        squares = np.bincount(levels, weights**2, n_levels)
        return np.bincount(levels, weights, n_levels) ** 2 / np.where(squares > 0, squares, 1)
