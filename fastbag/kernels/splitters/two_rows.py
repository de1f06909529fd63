"""Split a node of two rows. Any cut removes all its impurity, so the order of ties decides."""

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import MAX_INT64, MISSING, NO_SPLIT, TOP_RANK, Node, Split, as_int
from fastbag.kernels.splitters.features import (
    NO_FEATURE,
    Tried,
    column_start,
    feature_in,
    tie_order,
)
from fastbag.kernels.vectors.lanes import LANES, where


@inline
def split_pair(node: Node, loss: float, tried: Tried) -> Split:
    ranks = node.tiles.ranks
    first, second = node.rows[0] * LANES, node.rows[1] * LANES
    chosen, earliest = NO_FEATURE, MAX_INT64
    for slot in range(tried.size):
        feature = feature_in(tried, slot)
        start = column_start(node.tiles, feature)
        order = tie_order(node, feature)
        differs = ranks[np.uint64(start + first)] != ranks[np.uint64(start + second)]
        wins = differs & (order < earliest)
        chosen, earliest = where(wins, feature, chosen), where(wins, order, earliest)
    if chosen == NO_FEATURE or min(node.weights[0], node.weights[1]) < node.min_weight:
        return NO_SPLIT
    one = ranks[column_start(node.tiles, chosen) + first]
    other = ranks[column_start(node.tiles, chosen) + second]
    swapped = other & TOP_RANK < one & TOP_RANK
    return Split(
        gain=loss,
        feature=chosen,
        rank=where(swapped, other, one),
        present_left=1,
        missing_left=0,
        missing_right=as_int(min(one, other) == MISSING),
        weight_left=node.weights[as_int(swapped)],
    )
