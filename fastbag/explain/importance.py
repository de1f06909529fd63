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
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastbag.data.arrays import EncodedX, readonly, slices
from fastbag.data.features import as_kernel_matrix, take_encoded_rows
from fastbag.data.nonzeros import as_csr
from fastbag.data.schema import Schema
from fastbag.evaluation.comparisons import clustered_mean
from fastbag.evaluation.duplicates import merge_groups
from fastbag.evaluation.folds import Fold
from fastbag.evaluation.metrics import as_value_vectors
from fastbag.evaluation.new_rows import NewRows
from fastbag.evaluation.out_of_bag_bias import measure_bias
from fastbag.explain.importance_result import Importance
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.statistics import permutation as kernel
from fastbag.kernels.statistics.permutation import Permutation, PermutationSums
from fastbag.model.bags import SHUFFLE_STREAM
from fastbag.model.boosted import BoostedMembers
from fastbag.model.calibration import TemperatureScaling
from fastbag.model.fitted import FittedModel
from fastbag.model.linear_term import LinearTerm
from fastbag.parallel.progress import Progress, report_nothing
from fastbag.parallel.threads import map_threads, resolve_n_jobs

_MAX_CELLS = 1 << 22  # The limit on n_rows × n_columns × n_values in one chunk of rows.
_CACHED_CELLS = 1 << 15  # The same for a block of rows that should fit in the CPU's cache.
_MAX_CHUNK_ROWS = 1 << 14  # So that the progress bar moves.
_SPARSE_CHUNK_ROWS = 64  # For sparse X, the time per row grows with the size of the chunk.
_MIN_CLUSTERS, _MAX_CLUSTERS = 31, 1021
_TRAVERSALS_PER_ROW = 4  # An estimate: one for the row itself, and the rest for permuted columns.
_OUT_OF_BAG_VARIANCE_FACTOR = 1.5  # See `ImportanceSums`.


class ColumnGroups(NamedTuple):
    """The sets of input columns that are permuted together: each column's set, and their names."""

    of_column: I64
    names: list[str]

    @classmethod
    def of(cls, schema: Schema, named: Any = None) -> "ColumnGroups":
        """Read `column_groups`. Any other column is a set of its own, and all keep their order."""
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
        X, rows, n_clusters = as_kernel_matrix(fold.X), fold.scored_rows, len(self._counts)
        donors = np.random.default_rng([fold.model.seed, SHUFFLE_STREAM]).permutation(rows)
        others, factors = np.full(fold.X.shape[1], -1), np.zeros(fold.X.shape[1])
        for feature, difference in fold.model.schema.differences().items():
            others[feature], factors[feature] = difference.other, difference.factor
        sources = fold.model.schema.feature_sources()
        for chunk, groups, indices in _chunks(fold, rows, donors, self._groups):
            arrays = sources, others, factors, indices, rows[chunk], donors[chunk]
            permutation = Permutation(X, *map(readonly, arrays))
            scored, increases = _loss_increases(fold, permutation, n_jobs)
            merged = clusters[scored] % n_clusters
            present, codes = np.unique(merged, return_inverse=True)
            entries = np.ones(len(scored)), (codes, np.arange(len(scored)))
            indicator = sparse.csr_array(entries, shape=(len(present), len(scored)))
            self._sums[np.ix_(present, groups)] += (indicator @ increases)[:, : len(groups)]
            self._counts += np.bincount(merged, minlength=n_clusters)
            report(chunk.stop - chunk.start)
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


def _loss_increases(fold: Fold, permutation: Permutation, n_jobs: int | None) -> tuple[I64, F64]:
    """Return the rows that some tree predicts, and their (n_rows, n_columns) increases in loss."""
    model = fold.model
    n_trees, predictions, changes = _sum_by_halves(fold, permutation, n_jobs)
    truth = as_value_vectors(model.outputs, fold.targets[permutation.rows])
    if model.blend is not None:  # Blend each tree with the mean of the row's boosted members.
        counts, *boosted = _sum_by_halves(
            replace(fold, model=model.only(model.blend)), permutation, n_jobs
        )
        factors = (n_trees / np.maximum(counts.sum(axis=0), 1))[..., None]
        predictions = model.blended(predictions, factors * boosted[0].sum(axis=0))
        changes = model.blended(changes, factors[..., None] * boosted[1].sum(axis=0))

    def block_increases(block: slice) -> F64:
        loss = partial(_expected_losses, model, n_trees=n_trees[:, block], truth=truth[block])
        unpermuted = predictions[:, block, None]
        return loss(unpermuted + changes[:, block]) - loss(unpermuted)

    blocks = slices(len(truth), max(_CACHED_CELLS // changes[0, 0].size, 1))
    increases = np.concatenate(map_threads(block_increases, blocks, n_jobs, changes.size))
    is_predicted = n_trees.any(axis=0)
    return permutation.rows[is_predicted], increases[is_predicted]


def _expected_losses(model: FittedModel, sums: F64, n_trees: I64, truth: F64) -> F64:
    """Estimate the (n_rows, n_columns) squared errors that the whole forest would have.

    `sums` is (2, n_rows, n_columns, n_values) and `n_trees` is (2, n_rows), for the two halves of
    the forest. If single trees have the variance V, the squared error of a mean of n trees includes
    V / n, while that of the whole forest of T trees includes only V / T. For halves of a and b
    trees, the squared difference of their means estimates V (a + b) / (a b). So the excess
    V (1 / n - 1 / T) can be estimated and subtracted.
    """

    def predictions(sums: F64, counts: I64) -> F64:
        means = sums / np.maximum(counts, 1)[:, None, None]
        if model.calibration is None:
            return means
        if isinstance(model.calibration, TemperatureScaling) and model.calibration.floors is None:
            # Without floors, it cannot take negative values or all zeros.
            means = np.maximum(means, 0) + (counts == 0)[:, None, None]
        return model.calibrated(means.reshape(-1, means.shape[-1])).reshape(means.shape)

    n, dot = np.maximum(n_trees.sum(axis=0), 1), partial(np.einsum, "rcv,rcv->rc")
    residuals = predictions(sums[0] + sums[1], n_trees.sum(axis=0)) - truth[:, None]
    differences = predictions(sums[0], n_trees[0]) - predictions(sums[1], n_trees[1])
    excess_factor = n_trees.prod(axis=0) / n * (1 / n - 1 / len(model.members))
    return dot(residuals, residuals) - excess_factor[:, None] * dot(differences, differences)


def _sum_by_halves(fold: Fold, chunk: Permutation, n_jobs: int | None) -> tuple[I64, F64, F64]:
    """Return each row's number of members, and their sums as in `PermutationSums`.

    Each array has a first axis of length 2, for the even-numbered and the odd-numbered members.
    """
    members = fold.model.members
    n_rows, n_columns, n_values = len(chunk.rows), int(chunk.groups.max()) + 1, members.n_values
    counts, predictions = np.zeros((2, n_rows), np.int64), np.zeros((2, n_rows, n_values))
    changes = np.zeros((2, n_rows, n_columns, n_values))

    def add_members(batch: slice, masks: Array, block: slice) -> None:
        permutation = chunk._replace(rows=chunk.rows[block], donors=chunk.donors[block])
        last_rows = np.empty(n_columns, np.int64)
        for member, mask in enumerate(masks[:, block], batch.start):
            half, positions = member % 2, np.flatnonzero(mask)
            sums = PermutationSums(predictions[half, block], changes[half, block], last_rows)
            if isinstance(members, BoostedMembers):
                term, forest, _ = members.sequences[member]
                _add_linear_term(term, fold.X, permutation, positions, sums)
                trees = forest.traversal_arrays(slice(0, len(forest)))
            else:
                trees = fold.model.require_forest("Importance").traversal_arrays(
                    slice(member, member + 1)
                )
            kernel.add_permuted_predictions(trees, permutation, positions, sums)
            counts[half, block] += mask

    blocks = slices(n_rows, math.ceil(n_rows / resolve_n_jobs(n_jobs)))
    levels = int(fold.model.components("Importance")[0].members.trees.depths.sum())
    for batch, masks in fold.tree_masks(chunk.rows):
        steps = n_rows * _TRAVERSALS_PER_ROW * levels * len(masks) / len(members)
        map_threads(partial(add_members, batch, masks), blocks, n_jobs, steps)
    return counts, predictions, changes


def _add_linear_term(
    term: LinearTerm, X: EncodedX, block: Permutation, positions: I64, sums: PermutationSums
) -> None:
    """Do for a linear term what `add_permuted_predictions` does for trees."""
    own, donated = (
        term.contributions(take_encoded_rows(X, rows[positions]))
        for rows in (block.rows, block.donors)
    )
    sums.predictions[positions] += term.intercepts + own.sum(axis=1)
    for index, column in enumerate(block.groups[block.sources[term.features]]):
        sums.changes[positions, column] += donated[:, index] - own[:, index]
