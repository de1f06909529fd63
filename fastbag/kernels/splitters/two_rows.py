"""Split a node of two rows. Every split removes all its impurity, so the tie order decides."""

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import MAX_INT64, MISSING, NO_SPLIT, TOP_RANK, U32, Node, Split, as_int
from fastbag.kernels.splitters.features import NO_FEATURE, FeatureSubset, column_start, feature_in
from fastbag.kernels.splitters.ties import tie_order
from fastbag.kernels.vectors.lanes import LANES, where


@inline
def split_two_rows(node: Node, loss: float, subset: FeatureSubset) -> Split:
    """Return the split on the first feature in tie order in which the rows differ, if any.

    The loop has no branch, because which feature wins is unpredictable.
    """
    ranks = node.tiles.ranks
    first, second = node.rows[0] * LANES, node.rows[1] * LANES
    chosen, min_order = NO_FEATURE, MAX_INT64
    for slot in range(subset.size):
        feature = feature_in(subset, slot)
        start = column_start(node.tiles, feature)
        order = tie_order(node.key, feature)
        differs = ranks[np.uint64(start + first)] != ranks[np.uint64(start + second)]
        wins = differs & (order < min_order)
        chosen, min_order = where(wins, feature, chosen), where(wins, order, min_order)
    if chosen == NO_FEATURE or min(node.weights[0], node.weights[1]) < node.min_weight:
        return NO_SPLIT
    one = ranks[column_start(node.tiles, chosen) + first]
    other = ranks[column_start(node.tiles, chosen) + second]
    swapped = other & TOP_RANK < one & TOP_RANK
    return Split(
        gain=loss,
        feature=chosen,
        rank=where(swapped, other, one),
        n_present_left=1,
        n_missing_left=0,
        n_missing_right=as_int(min(one, other) == MISSING),
        weight_left=node.weights[as_int(swapped)],
    )


@inline
def tie_winner(node: Node, subset: FeatureSubset, buffer: U32) -> FeatureSubset:
    """Return the subset of only the feature that `split_two_rows` takes, or an empty one."""
    split = split_two_rows(node, 0.0, subset)
    buffer[0] = split.feature
    return FeatureSubset(as_int(split.gain >= 0), True, buffer)
