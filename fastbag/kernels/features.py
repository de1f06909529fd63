"""Choose the features that a node tries, and fetch their ranks."""

import numpy as np

from fastbag.kernels.hashing import random_below, random_bits
from fastbag.kernels.jit import inline
from fastbag.kernels.lanes import (
    LANES,
    Lanes,
    gather,
    gather_half,
    lane_bits,
    lane_numbers,
    load,
    maximum,
    minimum,
    store,
    to_lanes,
    where,
)
from fastbag.kernels.layout import MISSING, TOP_RANK, Data, Node, Scratch, as_int

# A node's random stream: 0 and 1 are the keys of its children, 2 orders its tied features.
_TIE_STREAM = 2
_FIRST_DRAW = 3


@inline
def tie_order(node: Node, feature: int) -> int:
    """Return a number that is random for each node and feature. The lowest wins a tie."""
    return as_int(random_bits(random_bits(node.key, _TIE_STREAM), feature))


@inline
def column_start(data: Data, feature: int) -> int:
    """Return where a feature begins in `data.ranks`. Its rows are `LANES` apart."""
    return (feature >> 3) * data.n_rows * LANES + (feature & 7)


@inline
def varies(data: Data, scratch: Scratch, node: Node, feature: int) -> bool:
    """Return whether the node's rows differ in a feature. NaN counts as a value."""
    # Nodes are grown from left to right, so any that starts before the end of a node in which
    # the feature was constant is one of its descendants.
    half = len(scratch.rows) >> 1
    start = node.start - half if node.start >= half else node.start
    if start < scratch.constant_until[feature]:
        return False
    column = data.ranks[column_start(data, feature) :]
    first = column[scratch.rows[node.start] * LANES]
    for position in range(node.start + 1, node.start + node.size):
        if column[scratch.rows[position] * LANES] != first:
            return True
    scratch.constant_until[feature] = start + node.size
    return False


@inline
def draw_features(data: Data, scratch: Scratch, node: Node, wanted: int) -> int:
    """Fill `tried` with up to `wanted` random features that vary. Return how many there are."""
    pool = scratch.pool
    drawn = found = 0
    while found < wanted and drawn < len(pool):
        pick = drawn + random_below(node.key, _FIRST_DRAW + drawn, len(pool) - drawn)
        feature = pool[pick]
        scratch.swaps[drawn] = pick
        scratch.swaps[len(pool) + drawn] = feature
        pool[pick] = pool[drawn]
        drawn += 1
        scratch.tried[found] = feature
        found += varies(data, scratch, node, as_int(feature))
    # Undo the shuffle: a node's draw must not depend on which nodes were grown before it.
    while drawn > 0:
        drawn -= 1
        pool[scratch.swaps[drawn]] = scratch.swaps[len(pool) + drawn]
    return found


@inline
def feature_in(scratch: Scratch, n_drawn: int, slot: int) -> int:
    """Return the feature in a lane of a block. With none drawn, the blocks are the tiles."""
    return as_int(scratch.tried[slot]) if n_drawn else slot


@inline
def fetch_block(
    data: Data, scratch: Scratch, node: Node, n_drawn: int, first: int, offset: int
) -> tuple[Lanes, Lanes, int]:
    """Copy the node's ranks in the block that begins at slot `first` to `scratch.block[offset:]`.

    Return the least and greatest rank present in each lane, and the lanes with NaN as bits.
    Lanes past the last feature are constant.
    """
    low = to_lanes(TOP_RANK, np.int32)
    high = to_lanes(MISSING, np.int32)
    signs = to_lanes(0, np.int32)
    live = lane_numbers() < n_drawn - first
    features = where(live, to_lanes(load(scratch.tried, first), np.int64), 0)
    origins = (features >> 3) * (data.n_rows * LANES) + (features & 7)
    for index in range(node.size):
        row = scratch.rows[node.start + index]
        if n_drawn - first > LANES // 2:
            ranks = where(live, gather(data.ranks[row * LANES :], origins), 0)
        elif n_drawn:
            ranks = where(live, gather_half(data.ranks[row * LANES :], origins), 0)
        else:
            ranks = load(data.ranks, first * data.n_rows + row * LANES)
        store(scratch.block, offset + index * LANES, ranks)
        low = minimum(low, ranks & TOP_RANK)
        high = maximum(high, ranks)
        signs |= ranks
    return low, high, lane_bits(signs < 0)


@inline
def fetch_column(data: Data, scratch: Scratch, node: Node, feature: int) -> bool:
    """Copy the node's ranks in one feature to `scratch.column`. Return whether any is missing."""
    column = data.ranks[column_start(data, feature) :]
    rows = scratch.rows[node.start :]
    signs = 0
    for index in range(node.size):
        rank = column[rows[index] * LANES]
        scratch.column[index] = rank
        signs |= rank
    scratch.fetched[0] = feature
    return signs < 0
