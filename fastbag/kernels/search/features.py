"""Choose the features that a node tries, and fetch their ranks."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import I32, I64, MISSING, TOP_RANK, U32, Node, Tiles, as_int
from fastbag.kernels.sampling.hashing import random_below, random_bits
from fastbag.kernels.vectors.lanes import (
    LANE_BITS,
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

# What each number of a node's random stream decides. Feature draws take all from the last one on.
LEFT_KEY, RIGHT_KEY, _TIE_ORDER, _FIRST_DRAW = range(4)
NO_FEATURE = -1


class Pool(NamedTuple):
    """The features that a tree may use, and a node's draw from them."""

    features: U32
    # By draw: the place in `features` that was picked, and what it held.
    picks: U32
    picked: U32
    varying: U32  # By slot: the drawn features that are not constant.
    constant_until: U32  # By feature: the end of the last node in which it was constant.


class Tried(NamedTuple):
    """The features that a node tries."""

    size: int
    drawn: bool  # If not, each slot is the feature of that number, and the blocks are the tiles.
    features: U32  # By slot, if drawn.


class Column(NamedTuple):
    """One feature of the current node."""

    ranks: I32  # By index.
    feature: I64  # One item, which may be `NO_FEATURE`.


def allocate_pool(size: int, n_features: int, n_slots: int) -> Pool:
    return Pool(
        features=np.empty(size, np.uint32),
        picks=np.empty(size, np.uint32),
        picked=np.empty(size, np.uint32),
        varying=np.empty(n_slots, np.uint32),
        constant_until=np.empty(n_features, np.uint32),
    )


def allocate_column(n_rows: int) -> Column:
    return Column(np.empty(n_rows + LANES, np.int32), np.empty(1, np.int64))


@inline
def fill_pool(pool: Pool, features: U32) -> None:
    """Begin a tree."""
    for place in range(len(pool.features)):
        pool.features[place] = features[place]
        pool.constant_until[features[place]] = 0


@inline
def tie_order(node: Node, feature: int) -> int:
    """Return a number that is random for each node and feature. The lowest wins a tie."""
    return as_int(random_bits(random_bits(node.key, _TIE_ORDER), feature))


@inline
def column_start(tiles: Tiles, feature: int) -> int:
    """Return where a feature, or each of eight, begins in the ranks. Its rows are `LANES` apart."""
    return (feature >> LANE_BITS) * (tiles.n_rows * LANES) + (feature & (LANES - 1))


@inline
def varies(pool: Pool, node: Node, feature: int) -> bool:
    """Return whether the node's rows differ in a feature. NaN counts as a value."""
    # Nodes are grown from left to right, so any that starts before the end of a node in which
    # the feature was constant is one of its descendants.
    if node.first < pool.constant_until[feature]:
        return False
    column = node.tiles.ranks[column_start(node.tiles, feature) :]
    first = column[node.rows[0] * LANES]
    for index in range(1, node.size):
        if column[node.rows[index] * LANES] != first:
            return True
    pool.constant_until[feature] = node.first + node.size
    return False


@inline
def draw_features(pool: Pool, node: Node, wanted: int) -> Tried:
    """Return up to `wanted` random features that vary."""
    features = pool.features
    drawn = found = 0
    while found < wanted and drawn < len(features):
        pick = drawn + random_below(node.key, _FIRST_DRAW + drawn, len(features) - drawn)
        feature = features[pick]
        pool.picks[drawn] = pick
        pool.picked[drawn] = feature
        features[pick] = features[drawn]
        drawn += 1
        pool.varying[found] = feature
        found += varies(pool, node, as_int(feature))
    # Undo the shuffle: a node's draw must not depend on which nodes were grown before it.
    while drawn > 0:
        drawn -= 1
        features[pool.picks[drawn]] = pool.picked[drawn]
    return Tried(found, True, pool.varying)


@inline
def feature_in(tried: Tried, slot: int) -> int:
    return as_int(tried.features[slot]) if tried.drawn else slot


@inline
def fetch_block(
    node: Node, tried: Tried, first: int, out: I32, offset: int
) -> tuple[Lanes, Lanes, int]:
    """Copy the node's ranks in the block that begins at slot `first` to `out[offset:]`.

    Return the least and greatest rank present in each lane, and the lanes with NaN as bits.
    Lanes past the last feature are constant.
    """
    tiles = node.tiles
    low = to_lanes(TOP_RANK, np.int32)
    high = to_lanes(MISSING, np.int32)
    signs = to_lanes(0, np.int32)
    n_live = tried.size - first if tried.drawn else 0
    live = lane_numbers() < n_live
    origins = column_start(tiles, where(live, to_lanes(load(tried.features, first), np.int64), 0))
    for index in range(node.size):
        row = node.rows[index]
        if n_live > LANES // 2:
            ranks = where(live, gather(tiles.ranks[row * LANES :], origins), 0)
        elif tried.drawn:
            ranks = where(live, gather_half(tiles.ranks[row * LANES :], origins), 0)
        else:
            ranks = load(tiles.ranks, first * tiles.n_rows + row * LANES)
        store(out, offset + index * LANES, ranks)
        low = minimum(low, ranks & TOP_RANK)
        high = maximum(high, ranks)
        signs |= ranks
    return low, high, lane_bits(signs < 0)


@inline
def fetch_column(node: Node, feature: int, out: Column) -> bool:
    """Copy the node's ranks in one feature. Return whether any is missing."""
    column = node.tiles.ranks[column_start(node.tiles, feature) :]
    signs = 0
    for index in range(node.size):
        rank = column[node.rows[index] * LANES]
        out.ranks[index] = rank
        signs |= rank
    out.feature[0] = feature
    return signs < 0
