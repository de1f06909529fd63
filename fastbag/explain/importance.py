"""Permutation importance of the whole forest, on rows that its trees were not trained on.

Breiman's (2001) permutation importance averages the increase in each single tree's error. With
correlated columns, that is positive even for noise: a permuted row is unlike any training row, so
the predictions of single trees vary more on it. Here the trees are averaged before the error is
taken, which measures how much accuracy the forest itself loses.

The standard errors are cluster-robust. Related rows, such as the rows of one group or duplicate
rows, form one cluster.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastbag.data.arrays import readonly, slices
from fastbag.data.features import as_kernel_matrix
from fastbag.data.nonzeros import as_csr
from fastbag.data.schema import Schema
from fastbag.evaluation.comparisons import clustered_mean
from fastbag.evaluation.duplicates import merge_groups
from fastbag.evaluation.folds import Fold
from fastbag.evaluation.metrics import squared_losses
from fastbag.evaluation.new_rows import NewRows
from fastbag.evaluation.out_of_bag_bias import measure_bias
from fastbag.explain.importance_result import Importance
from fastbag.explain.permuted_losses import loss_increases
from fastbag.kernels.layout import F64, I64
from fastbag.kernels.statistics.permutation import Permutation
from fastbag.model.bags import SHUFFLE_STREAM
from fastbag.model.fitted import FittedModel
from fastbag.parallel.progress import Progress, report_nothing

_MAX_CELLS = 1 << 22  # The limit on n_rows × n_columns × n_values in one chunk of rows.
_MAX_CHUNK_ROWS = 1 << 14  # So that the progress bar moves.
# Up to this many groups, predicting anew beats the kernel (benchmarks/test_judging.py).
_MAX_PREDICTIONS = 40
_SPARSE_CHUNK_ROWS = 64  # For sparse X, the time per row grows with the size of the chunk.
_MIN_CLUSTERS, _MAX_CLUSTERS = 31, 1021
_OUT_OF_BAG_VARIANCE_FACTOR = 1.5  # See `ImportanceSums`.


class ColumnGroups(NamedTuple):
    """Groups of input columns that are permuted together: each column's group, and the names."""

    of_column: I64
    names: list[str]

    @classmethod
    def of(cls, schema: Schema, named: Any = None) -> "ColumnGroups":
        """Read `column_groups`. Any other column is a group of its own. All keep their order."""
        names, named = schema.column_names(), {} if named is None else named
        if not isinstance(named, Mapping) or any(np.ndim(c) != 1 for c in named.values()):
            example = '{"size": ["height", "weight"]}'
            raise ValueError(f"column_groups takes a dict of lists, such as {example}.")
        positions = iter(schema.positions_of([c for columns in named.values() for c in columns]))
        firsts = np.arange(len(names))
        for name, columns in named.items():
            if not (members := list(islice(positions, len(columns)))):
                raise ValueError(f'The group "{name}" has no columns.')
            firsts[members], names[min(members)] = min(members), str(name)
        kept, of_column = np.unique(firsts, return_inverse=True)
        names = [names[first] for first in kept]
        if clashes := [name for name in named if names.count(str(name)) > 1]:
            raise ValueError(f'The group "{clashes[0]}" has the name of a column outside it.')
        return cls(of_column, names)


class ImportanceSums:
    """Accumulates each row's increase in loss, by cluster and column, over any number of folds.

    To bound memory, clusters are merged into a fixed number. Merged clusters are still independent.

    Out of bag, two neighbouring rows help to predict each other, so their increases are correlated.
    For a column of noise, that multiplies the variance of the mean by 1.5, as measured by
    benchmarks/validation.py. The standard error allows for this.
    """

    def __init__(self, model: FittedModel, column_groups: ColumnGroups | None = None) -> None:
        self._groups, self._outputs = column_groups or ColumnGroups.of(model.schema), model.outputs
        self._is_forest = model.forest is not None and model.blend is None
        n_groups = len(self._groups.names)
        n_clusters = np.clip(_MAX_CELLS // n_groups, _MIN_CLUSTERS, _MAX_CLUSTERS)
        self._sums, self._counts = np.zeros((n_clusters, n_groups)), np.zeros(n_clusters)
        self._variance_factor = 1.0

    def add(
        self, fold: Fold, clusters: I64, n_jobs: int | None, report: Progress = report_nothing
    ) -> None:
        """Add the scored rows of a fold. `clusters` numbers the cluster of each row of X."""
        rows, n_clusters = fold.scored_rows, len(self._counts)
        donors = np.random.default_rng([fold.model.seed, SHUFFLE_STREAM]).permutation(rows)
        is_narrow = len(self._groups.names) <= _MAX_PREDICTIONS or not fold.model.is_compiled
        predicts_anew = is_narrow and not (fold.out_of_bag or sparse.issparse(fold.X))
        method = _increases_by_predicting if predicts_anew else _increases_along_paths
        for n_rows, groups, scored, increases in method(fold, donors, self._groups, n_jobs):
            merged = clusters[scored] % n_clusters
            present, codes = np.unique(merged, return_inverse=True)
            entries = np.ones(len(scored)), (codes, np.arange(len(scored)))
            indicator = sparse.csr_array(entries, shape=(len(present), len(scored)))
            self._sums[np.ix_(present, groups)] += (indicator @ increases)[:, : len(groups)]
            self._counts += np.bincount(merged, minlength=n_clusters)
            report(n_rows)
        self._variance_factor = _OUT_OF_BAG_VARIANCE_FACTOR if fold.out_of_bag else 1.0

    def importance(self) -> Importance:
        """Return the importances over all the rows that have been added."""
        if self._counts.sum() < 2:
            raise ValueError("Fewer than two rows were ever out of bag. Fit with bootstrap=True.")
        sums = self._sums / self._outputs.error_divisor
        mean, standard_error = clustered_mean(sums, self._counts)
        importance = Importance(mean, standard_error * np.sqrt(self._variance_factor))
        importance.names = self._groups.names
        importance.error = "Brier score" if self._outputs.classes else "mean squared error"
        importance.subject = "the forest" if self._is_forest else "the model"
        return importance


def out_of_bag_importance(
    fold: Fold,
    n_jobs: int | None,
    column_groups: ColumnGroups | None = None,
    report: Progress = report_nothing,
) -> Importance:
    """Return the importances on an out-of-bag fold. Raise if its rows are a biased sample."""
    model = fold.model
    bias = measure_bias(model, fold.targets, fold.scored_rows)
    if bias.is_skewed[-1]:
        raise ValueError(f"Importances would mislead, because {bias.explain(len(model.members))}")
    groups, sums = merge_groups(model.groups, fold.duplicates), ImportanceSums(model, column_groups)
    sums.add(fold, np.arange(len(fold.targets)) if groups is None else groups, n_jobs, report)
    return sums.importance()


def held_out_importance(
    model: FittedModel,
    rows: NewRows,
    n_jobs: int | None,
    column_groups: ColumnGroups,
    report: Progress,
) -> Importance:
    """Return the importances on new rows."""
    if len(rows.targets) < 2:
        raise ValueError("Permutation importance needs at least two rows to shuffle.")
    sums = ImportanceSums(model, column_groups)
    fold = Fold(model, rows.X, rows.targets, np.arange(len(rows.targets)))
    sums.add(fold, rows.clusters, n_jobs, report)
    return sums.importance()


class _ChunkResult(NamedTuple):
    """A chunk's number of rows, the groups measured, and the scored rows with their increases."""

    n_rows: int
    groups: I64
    scored: I64
    increases: F64


def _increases_by_predicting(
    fold: Fold, donors: I64, groups: ColumnGroups, n_jobs: int | None
) -> Iterator[_ChunkResult]:
    """Predict held-out rows once for each group, which works for any members."""
    model, rows, X = fold.model, fold.scored_rows, fold.model.schema.without_derived(fold.X)
    for chunk, measured, _ in _chunks(fold, rows, donors, groups):
        own, donated, targets = X[rows[chunk]], X[donors[chunk]], fold.targets[rows[chunk]]
        losses = []
        for group in (-1, *measured):  # First with no column permuted.
            changed = model.schema.with_derived(np.where(groups.of_column == group, donated, own))
            losses.append(squared_losses(model.outputs, targets, model.means(changed, n_jobs)))
        increases = (np.array(losses[1:]) - losses[0]).T * model.outputs.error_divisor
        yield _ChunkResult(len(own), measured, rows[chunk], increases)


def _increases_along_paths(
    fold: Fold, donors: I64, groups: ColumnGroups, n_jobs: int | None
) -> Iterator[_ChunkResult]:
    """Use the kernel, whose time depends on the columns along a row's paths and not on all."""
    X, rows, schema = as_kernel_matrix(fold.X), fold.scored_rows, fold.model.schema
    others, factors = np.full(schema.n_features, -1), np.zeros(schema.n_features)
    for feature, difference in schema.differences().items():
        others[feature], factors[feature] = difference.other, difference.factor
    sources = schema.feature_sources()
    for chunk, measured, indices in _chunks(fold, rows, donors, groups):
        arrays = sources, others, factors, indices, rows[chunk], donors[chunk]
        found = loss_increases(fold, Permutation(X, *map(readonly, arrays)), n_jobs)
        yield _ChunkResult(chunk.stop - chunk.start, measured, *found)


def _chunks(
    fold: Fold, rows: I64, donors: I64, groups: ColumnGroups
) -> Iterator[tuple[slice, I64, I64]]:
    """Divide the rows into chunks that fit in memory.

    `donors` has, for each row, the row from which it takes the value of a permuted column.

    Yield a slice of `rows`, the groups whose permutation can change those rows, and for each input
    column the index of its group among these. In wide sparse X, most columns are zero in all of a
    chunk's rows and donors. They share one extra index, whose results are discarded.
    """
    n_groups, n_values = len(groups.names), fold.model.outputs.n_values
    X = as_csr(fold.X) if sparse.issparse(fold.X) else None
    if X is None or 2 * _SPARSE_CHUNK_ROWS * X.nnz > X.shape[0] * n_groups:
        size = np.clip(_MAX_CELLS // (n_groups * n_values), 1, _MAX_CHUNK_ROWS)
        for chunk in slices(len(rows), int(size)):
            yield chunk, np.arange(n_groups), groups.of_column
        return
    # Each row adds its own and its donor's columns, so a chunk's memory is quadratic in its rows.
    max_rows = math.isqrt(_MAX_CELLS // (2 * (X.nnz // X.shape[0] + 1) * n_values)) + 1
    for chunk in slices(len(rows), min(_SPARSE_CHUNK_ROWS, max_rows)):
        present = np.unique(groups.of_column[X[np.append(rows[chunk], donors[chunk])].indices])
        indices = np.full(n_groups, len(present))
        indices[present] = np.arange(len(present))
        yield chunk, present, indices if n_groups == X.shape[1] else indices[groups.of_column]
