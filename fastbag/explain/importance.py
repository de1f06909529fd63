"""Permutation importance of the whole forest, on rows that its trees did not see.

Breiman's measure averages each tree's own rise in error. With correlated columns that is positive
even for noise: a permuted row is unlike any training row, so single trees scatter more on it.
Permuting before the trees are averaged measures what the forest itself loses.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastbag.data.arrays import readonly, slices
from fastbag.data.features import as_kernel_matrix
from fastbag.data.nonzeros import as_csr
from fastbag.evaluation.comparisons import clustered_mean
from fastbag.evaluation.duplicates import merge_groups
from fastbag.evaluation.folds import Fold
from fastbag.evaluation.metrics import as_table
from fastbag.evaluation.out_of_bag_bias import measure_bias
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.statistics.permutation import (
    Permutation,
    PermutationSums,
    add_permuted_predictions,
)
from fastbag.model.bags import SHUFFLE_STREAM
from fastbag.model.fitted import FittedModel
from fastbag.parallel.threads import count_jobs, map_threads

COLUMNS_SHOWN = 25
_MOST_CELLS = 1 << 22  # Held at a time: rows times columns times outputs or classes.
_CACHED_CELLS = 1 << 15
_SPARSE_ROWS = 64  # Together. The time of each grows with their number.
_MOST_CLUSTERS, _FEWEST_CLUSTERS = 1021, 31  # More are merged, which leaves them independent.
_WALKS_PER_ROW = 4  # About: its own, and those with a value swapped.
# Out of bag, two neighbouring rows predict each other, so their rises are correlated. On noise
# that adds half to the variance of the mean (benchmarks/validation.py).
_OUT_OF_BAG_VARIANCE = 1.5


class _Figures(NamedTuple):
    mean: F64
    standard_error: F64


class Importance(_Figures):
    """For each column: how much permuting it raises the forest's error, and how sure that is.

    It unpacks as those two arrays, and also has the columns' `names`.
    """

    __module__ = "fastbag"  # Where pickles find it.
    # Older pickles lack these.
    names: Sequence[str] = ()
    error = "error"
    subject = "a tree"

    @property
    def meaning(self) -> str:
        return f"rise in {self.subject}'s {self.error} when a column is shuffled"

    def top(self, count: int) -> tuple[list[str], F64, F64]:
        """Return the names, means and standard errors of the most important columns."""
        order = np.argsort(-self.mean, kind="stable")[:count]
        names = [self.names[at] if self.names else f"x{at}" for at in order]
        return names, self.mean[order], self.standard_error[order]

    def plot(self, ax: Any = None, *, top: int = COLUMNS_SHOWN) -> Any:
        """Draw a bar for each of the `top` columns, and return the axes."""
        from fastbag.plots.importance import plot_importance  # Matplotlib loads slowly.

        return plot_importance(ax, *self.top(top), self.meaning)


class ImportanceSums:
    """The rows' rises in loss, summed by cluster over any number of folds."""

    def __init__(self, model: FittedModel) -> None:
        self._schema, self._outputs = model.schema, model.outputs
        n_clusters = np.clip(
            _MOST_CELLS // model.schema.n_columns, _FEWEST_CLUSTERS, _MOST_CLUSTERS
        )
        self._sums, self._counts = (
            np.zeros((n_clusters, model.schema.n_columns)),
            np.zeros(n_clusters),
        )
        self._variance = 1.0

    def add(self, fold: Fold, clusters: I64, n_jobs: int | None) -> None:
        """`clusters` has a label for each row of the fold's X, the same for related rows."""
        model, rows, size = fold.model, fold.scored, len(self._counts)
        donors = np.random.default_rng([model.seed, SHUFFLE_STREAM]).permutation(rows)
        X = as_kernel_matrix(fold.X)
        for chunk, columns, sources in _chunks(fold, rows, donors):
            permutation = Permutation(
                X, readonly(sources), readonly(rows[chunk]), readonly(donors[chunk])
            )
            scored, rises = _rises(fold, permutation, n_jobs)
            labels = clusters[scored] % size
            present, places = np.unique(labels, return_inverse=True)
            members = sparse.csr_array(
                (np.ones(len(scored)), (places, np.arange(len(scored)))),
                (len(present), len(scored)),
            )
            self._sums[np.ix_(present, columns)] += (members @ rises)[:, : len(columns)]
            self._counts += np.bincount(labels, minlength=size)
        self._variance = _OUT_OF_BAG_VARIANCE if fold.out_of_bag else 1.0

    def importance(self) -> Importance:
        if self._counts.sum() < 2:
            raise ValueError("Fewer than two rows were ever out of bag. Fit with bootstrap=True.")
        mean, error = clustered_mean(self._sums / self._outputs.error_terms, self._counts)
        found = Importance(mean, error * np.sqrt(self._variance))
        found.names = self._schema.feature_names()[: self._schema.n_columns]
        found.error = "Brier score" if self._outputs.classes else "mean squared error"
        found.subject = "the forest"
        return found


def out_of_bag_importance(fold: Fold, n_jobs: int | None) -> Importance:
    model = fold.model
    bias = measure_bias(model, fold.targets, fold.scored)
    if bias.skewed[-1]:
        raise ValueError(f"Importances would mislead, because {bias.cause(len(model.members))}")
    groups, sums = merge_groups(model.groups, fold.duplicates), ImportanceSums(model)
    sums.add(fold, np.arange(len(fold.targets)) if groups is None else groups, n_jobs)
    return sums.importance()


def _chunks(fold: Fold, rows: I64, donors: I64) -> Iterator[tuple[slice, I64, I64]]:
    """Yield some rows, the columns that permuting can change, and each feature's place in those.

    In wide sparse X, most columns are zero in a few rows and their donors. They share a place.
    """
    schema, width = fold.model.schema, fold.model.outputs.n_values
    X = as_csr(fold.X) if sparse.issparse(fold.X) else None
    if X is None or 2 * _SPARSE_ROWS * X.nnz > X.shape[0] * schema.n_columns:
        for chunk in slices(len(rows), max(_MOST_CELLS // (schema.n_columns * width), 1)):
            yield chunk, np.arange(schema.n_columns), schema.sources()
        return
    per_pair = 2 * (X.nnz // X.shape[0] + 1) * width
    for chunk in slices(len(rows), min(_SPARSE_ROWS, math.isqrt(_MOST_CELLS // per_pair) + 1)):
        columns = np.unique(X[np.append(rows[chunk], donors[chunk])].indices)
        places = np.full(schema.n_columns, len(columns))
        places[columns] = np.arange(len(columns))
        yield chunk, columns, places


def _rises(fold: Fold, permutation: Permutation, n_jobs: int | None) -> tuple[I64, F64]:
    """Return the rows that have votes, and their (rows, columns) rises in squared error."""
    votes, predictions, changes = _sum_by_halves(fold, permutation, n_jobs)
    truth = as_table(fold.model.outputs, fold.targets[permutation.rows])

    def rises(block: slice) -> F64:
        usual, own = predictions[:, block, None], (votes[:, block], truth[block])
        return _losses(fold.model, usual + changes[:, block], *own) - _losses(
            fold.model, usual, *own
        )

    blocks = slices(len(truth), max(_CACHED_CELLS // changes[0, 0].size, 1))
    found, has_votes = (
        np.concatenate(map_threads(rises, blocks, n_jobs, changes.size)),
        votes.any(axis=0),
    )
    return permutation.rows[has_votes], found[has_votes]


def _losses(model: FittedModel, sums: F64, votes: I64, truth: F64) -> F64:
    """Return the (rows, columns) squared errors to expect of the whole forest.

    `sums` is (2, rows, columns, width), for the even and the odd trees. The mean of v trees has
    one tree's variance over v in its error, and the forest has it over all its trees. The gap
    between the two halves estimates that variance, so the excess can be taken off.
    """

    def predicted(sums: F64, counts: I64) -> F64:
        means = sums / np.maximum(counts, 1)[:, None, None]
        if model.calibration is None:
            return means
        if model.outputs.classes:  # A half without votes has no probabilities to raise.
            means = np.maximum(means, 0) + (counts == 0)[:, None, None]
        return model.calibrated(means.reshape(-1, means.shape[-1])).reshape(means.shape)

    total, squares = np.maximum(votes.sum(axis=0), 1), partial(np.einsum, "rcw,rcw->rc")
    residuals = predicted(sums[0] + sums[1], votes.sum(axis=0)) - truth[:, None]
    gaps = predicted(sums[0], votes[0]) - predicted(sums[1], votes[1])
    excess = votes.prod(axis=0) / total * (1 / total - 1 / len(model.members))
    return squares(residuals, residuals) - excess[:, None] * squares(gaps, gaps)


def _sum_by_halves(
    fold: Fold, permutation: Permutation, n_jobs: int | None
) -> tuple[I64, F64, F64]:
    """Return the votes, predictions and changes of the even trees, and those of the odd ones."""
    forest, n_columns = fold.model.require_forest("Importance"), int(permutation.sources.max()) + 1
    n_rows = len(permutation.rows)
    votes, predictions = np.zeros((2, n_rows), np.int64), np.zeros((2, n_rows, forest.n_values))
    changes = np.zeros((2, n_rows, n_columns, forest.n_values))

    def add(trees: slice, may_vote: Array, block: slice) -> None:
        own = permutation._replace(rows=permutation.rows[block], donors=permutation.donors[block])
        last_rows = np.empty(n_columns, np.int64)
        for tree, marked in enumerate(may_vote[:, block], trees.start):
            sums = PermutationSums(
                predictions[tree % 2, block], changes[tree % 2, block], last_rows
            )
            paths = forest.traversal_arrays(slice(tree, tree + 1))
            add_permuted_predictions(paths, own, np.flatnonzero(marked), sums)
            votes[tree % 2, block] += marked

    blocks = slices(n_rows, -(-n_rows // count_jobs(n_jobs)))
    for trees, may_vote in fold.tree_masks(permutation.rows):
        steps = n_rows * _WALKS_PER_ROW * int(forest.depths[trees].sum())
        map_threads(partial(add, trees, may_vote), blocks, n_jobs, steps)
    return votes, predictions, changes
