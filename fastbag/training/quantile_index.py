"""Record the training targets in each leaf, as a quantile regression forest needs them.

The method is Meinshausen's (2006). `model/quantiles.py` computes quantiles from the result.
"""

from typing import NamedTuple

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.kernels.layout import F64, I64, U32, Array
from fastbag.kernels.statistics.quantiles import LeafSamples, group_by_leaf
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest
from fastbag.model.quantiles import MIN_SHARE, QuantileIndex
from fastbag.parallel.threads import map_threads

_WEIGHT_TOLERANCE = 1e-6
_MIN_SHARE_AT_LIMIT, _MIN_ROWS_AT_LIMIT = 0.02, 10
_MIN_ROWS_FOR_SIGN = 100


class _TreeSamples(NamedTuple):
    """The in-bag rows of one tree, leaf by leaf."""

    counts: I64  # For each node, the number of its rows if it is a leaf, and otherwise zero.
    target_ranks: U32  # (outputs, rows): each target's index among the distinct targets.
    shares: F64  # Each row's share of its leaf's weight.


def build_quantile_index(
    model: FittedModel,
    dataset: Dataset,
    weights: F64 | None,
    previous: FittedModel | None,
    n_jobs: int | None,
) -> QuantileIndex:
    """Return a model's index of leaf samples. Its intervals are not calibrated yet.

    `weights` are those in the criterion. In a warm start, the `previous` model's trees keep the
    entries that they have.
    """
    forest, y = model.require_forest("quantiles=True"), dataset.targets
    uniques = [np.unique(column, return_inverse=True) for column in y.T]
    distinct, inverse = zip(*uniques, strict=True)
    target_ranks = np.array(inverse, np.uint32)
    n_previous = len(previous.members) if previous else 0

    def index_tree(index: int) -> _TreeSamples:
        if previous and previous.quantiles and index < n_previous:
            return _stored_samples(previous.quantiles, *forest.starts[index : index + 2])
        tree, counts = forest[index : index + 1], model.row_bags.counts(slice(index, index + 1))[0]
        leaves = tree.leaves(dataset.X, 1)[:, 0]
        row_weights = counts * (1.0 if weights is None else weights)
        if index < n_previous:
            row_weights = _weights_as_grown(tree, leaves, [row_weights, counts])
        rows = np.flatnonzero(row_weights)
        leaves, row_weights, order = leaves[rows], row_weights[rows], np.empty_like(rows)
        sizes = np.bincount(leaves, minlength=tree.n_nodes)
        group_by_leaf(leaves, np.cumsum(sizes) - sizes, order)
        shares = np.maximum(row_weights / np.bincount(leaves, row_weights)[leaves], MIN_SHARE)
        return _TreeSamples(sizes, target_ranks[:, rows[order]], shares[order])

    trees = map_threads(index_tree, range(len(forest)), n_jobs, len(y) * int(forest.depths.sum()))
    starts = np.cumsum(np.concatenate([[0], *(tree.counts for tree in trees)]))
    shares = np.concatenate([tree.shares for tree in trees])
    ranks = np.hstack([tree.target_ranks for tree in trees])
    samples = tuple(LeafSamples(starts, ranks[k], shares, distinct[k]) for k in range(y.shape[1]))
    limits = np.array([_target_limits(column) for column in y[model.weighted_rows()].T]).T
    return QuantileIndex(samples, [], limits=limits)


def _target_limits(y: F64) -> tuple[float, float]:
    """Return the lower and upper limit that the targets seem to have, or infinity for none.

    An end of their range is a limit if many targets equal it. Zero is one if all have one sign. A
    new target leaves the range of n others with a chance of 1 / (n + 1) at each end, so clipping
    intervals to these limits costs no more coverage than that.
    """
    many = max(_MIN_SHARE_AT_LIMIT * len(y), _MIN_ROWS_AT_LIMIT)
    low, high, trusts_sign = y.min(), y.max(), len(y) >= _MIN_ROWS_FOR_SIGN
    if np.count_nonzero(y == low) < many:
        low = 0.0 if trusts_sign and y.min() >= 0 else -np.inf
    if np.count_nonzero(y == high) < many:
        high = 0.0 if trusts_sign and y.max() <= 0 else np.inf
    return low, high


def _stored_samples(index: QuantileIndex, root: int, end: int) -> _TreeSamples:
    """Return the part of an existing index for the tree whose nodes are `root` up to `end`."""
    starts = index.leaf_samples[0].starts[root : end + 1]
    entries = slice(starts[0], starts[-1])
    ranks = np.array([samples.target_ranks[entries] for samples in index.leaf_samples])
    return _TreeSamples(np.diff(starts), ranks, index.leaf_samples[0].shares[entries])


def _weights_as_grown(tree: Forest, leaves: I64, candidates: list[Array]) -> Array:
    """Return the first candidate row weights that add up to the weights in the tree's leaves.

    A model does not store the weights of an earlier fit, so they have to be recognised.
    """
    expected = np.where(tree.children()[1], 0, tree.weights / tree.weights[0])
    for weights in candidates:
        by_leaf = np.bincount(leaves, weights, tree.n_nodes) / (weights.sum() or 1)
        if np.allclose(by_leaf, expected, _WEIGHT_TOLERANCE, 0):
            return weights
    raise ValueError(
        "quantiles=True cannot begin at a warm start whose earlier trees had other weights or "
        "rows. Fit afresh."
    )
