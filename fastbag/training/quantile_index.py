"""Build a model's index of quantiles."""

from typing import NamedTuple

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.kernels.layout import F64, I64, U32, Array
from fastbag.kernels.statistics.quantiles import LeafSamples, group_by_leaf
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest
from fastbag.model.quantiles import LEAST_SHARE, QuantileIndex
from fastbag.parallel.threads import map_threads

_WEIGHT_ROUNDING = 1e-6
_SHARE_ON_A_LIMIT, _FEWEST_ON_A_LIMIT, _FEWEST_TO_SHOW_A_SIGN = 0.02, 10, 100


class _Indexed(NamedTuple):
    """One tree."""

    sizes: I64  # By node.
    places: U32  # (outputs, residents), leaf by leaf.
    shares: F64


def build_quantile_index(
    model: FittedModel,
    dataset: Dataset,
    weights: F64 | None,
    earlier: FittedModel | None,
    n_jobs: int | None,
) -> QuantileIndex:
    """Return an index whose intervals are not calibrated yet.

    `weights` are those in the criterion, of the trees that follow the `earlier` model's.
    """
    forest, y = model.require_forest("quantiles=True"), dataset.targets
    targets, places = zip(*(np.unique(column, return_inverse=True) for column in y.T), strict=True)
    by_row = np.array(places, np.uint32)
    n_earlier = len(earlier.members) if earlier else 0

    def index_tree(number: int) -> _Indexed:
        if earlier and earlier.quantiles and number < n_earlier:
            return _Indexed(*_kept(earlier.quantiles, forest.starts[number : number + 2]))
        own = slice(number, number + 1)
        tree, counts = forest[own], model.rows.counts(own)[0]
        leaves = tree.leaves(dataset.X, 1)[:, 0]
        drawn = counts * (1.0 if weights is None else weights)
        if number < n_earlier:
            drawn = _as_grown(tree, leaves, [drawn, counts])
        rows = np.flatnonzero(drawn)
        homes, order = leaves[rows], np.empty_like(rows)
        sizes = np.bincount(homes, minlength=tree.n_nodes)
        group_by_leaf(homes, np.cumsum(sizes) - sizes, order)
        shares = np.maximum(drawn[rows] / np.bincount(homes, drawn[rows])[homes], LEAST_SHARE)
        return _Indexed(sizes, by_row[:, rows[order]], shares[order])

    steps = len(y) * int(forest.depths.sum())
    trees = map_threads(index_tree, range(len(forest)), n_jobs, steps)
    sizes, where, shares = zip(*trees, strict=True)
    starts, all_shares = np.cumsum(np.concatenate([[0], *sizes])), np.concatenate(shares)
    residents = tuple(
        LeafSamples(starts, own, all_shares, distinct)
        for own, distinct in zip(np.hstack(where), targets, strict=True)
    )
    limits = np.array([_limits(column) for column in y[model.weighted_rows()].T]).T
    return QuantileIndex(residents, [], limits=limits)


def _limits(y: F64) -> tuple[float, float]:
    """Return the values that the targets seem unable to pass, or infinity.

    An end of their range is a limit if many sit on it, and zero is one if none has passed it. A new
    target leaves the range of n others with a chance of 1 / (n + 1) at each end, so coverage falls
    by no more than that.
    """
    many, low, high = max(_SHARE_ON_A_LIMIT * len(y), _FEWEST_ON_A_LIMIT), y.min(), y.max()
    shows_sign = len(y) >= _FEWEST_TO_SHOW_A_SIGN
    if np.count_nonzero(y == low) < many:
        low = 0.0 if shows_sign and y.min() >= 0 else -np.inf
    if np.count_nonzero(y == high) < many:
        high = 0.0 if shows_sign and y.max() <= 0 else np.inf
    return low, high


def _kept(index: QuantileIndex, bounds: I64) -> tuple[I64, U32, F64]:
    """Return the part of an index for the nodes between two bounds."""
    starts = index.leaf_samples[0].starts[bounds[0] : bounds[1] + 1]
    items = slice(starts[0], starts[-1])
    places = np.array([residents.places[items] for residents in index.leaf_samples])
    return np.diff(starts), places, index.leaf_samples[0].shares[items]


def _as_grown(tree: Forest, leaves: I64, guesses: list[Array]) -> Array:
    """Return the weights of the rows that add up to those of the leaves."""
    grown = np.where(tree.children()[1], 0, tree.weights / tree.weights[0])
    for drawn in guesses:
        found = np.bincount(leaves, drawn, tree.n_nodes) / (drawn.sum() or 1)
        if np.allclose(found, grown, _WEIGHT_ROUNDING, 0):
            return drawn
    raise ValueError(
        "quantiles=True cannot begin at a warm start whose earlier trees had other weights or "
        "rows. Fit afresh."
    )
