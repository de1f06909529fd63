"""Choose the features that a node tries, and fetch their ranks."""

from typing import NamedTuple, Protocol

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import (
    EVERY_COLUMN,
    F64,
    I32,
    I64,
    MAX_INT64,
    MISSING,
    TOP_RANK,
    U8,
    U32,
    Node,
    RankTiles,
    as_int,
)
from fastbag.kernels.sampling.hashing import random_below, random_bits, random_lanes
from fastbag.kernels.vectors.lanes import (
    LANE_BITS,
    LANES,
    Lanes,
    gather,
    gather_half,
    lane_bits,
    lane_min,
    lane_numbers,
    load,
    lowest_bit,
    maximum,
    minimum,
    store,
    to_lanes,
    where,
)

# What each number of a node's random stream decides. Feature draws take all from the last one on.
THRESHOLD_KEY, LEFT_KEY, RIGHT_KEY, _TIE_ORDER, _FIRST_DRAW = range(-1, 4)
NO_FEATURE = -1


class Pool(NamedTuple):
    """The features that a tree may use, and a node's draw from them."""

    features: U32
    copies: U32  # By feature: how often it is among those.
    # By draw: the place in `features` that was picked, and what it held.
    picks: U32
    picked: U32
    varying: U32  # By slot: the drawn features that are not constant.
    constant_in: U32  # (features, 2): the `first` and `size` of a node in which it was constant.


class Tried(NamedTuple):
    """The features that a node tries."""

    size: int
    drawn: bool  # If not, each slot is the feature of that number, and the blocks are the tiles.
    features: U32  # By slot, if drawn.


class Column(NamedTuple):
    """One feature of the current node."""

    ranks: I32  # By index.
    # One item each.
    feature: I64  # It may be `NO_FEATURE`.
    threshold: F64  # If it is random, the ranks are 0 up to it and 1 above it.
    close_sides: U8  # If it is random: as in `Trees`.
    middle: F64  # If the feature is constrained: between the predictions of the cut's sides.


class Source(Protocol):
    def varies(self, node: Node, feature: int) -> bool:
        """Return whether the node's rows differ in a feature. NaN counts as a value."""


def count_slots(pool_size: int, n_features: int) -> int:
    return -(-max(n_features, pool_size) // LANES) * LANES + LANES


def allocate_pool(size: int, n_features: int) -> Pool:
    return Pool(
        features=np.empty(size, np.uint32),
        copies=np.empty(n_features, np.uint32),
        picks=np.empty(size, np.uint32),
        picked=np.empty(size, np.uint32),
        varying=np.empty(count_slots(size, n_features), np.uint32),
        constant_in=np.empty((n_features, 2), np.uint32),
    )


def allocate_column(n_rows: int) -> Column:
    return Column(
        ranks=np.empty(n_rows + LANES, np.int32),
        feature=np.empty(1, np.int64),
        threshold=np.zeros(1),
        close_sides=np.zeros(1, np.uint8),
        middle=np.zeros(1),
    )


@inline
def fill_pool(pool: Pool, features: U32) -> None:
    """Begin a tree."""
    for feature in range(len(pool.copies)):
        pool.copies[feature] = pool.constant_in[feature, 1] = 0
    for place in range(len(pool.features)):
        pool.features[place] = features[place]
        pool.copies[features[place]] += 1


@inline
def tie_order(node: Node, feature: int) -> int:
    """Return a number that is random for each node and feature. The lowest wins a tie."""
    return as_int(random_bits(random_bits(node.key, _TIE_ORDER), feature))


@inline
def first_in_tie_order(node: Node, features: Lanes, tied: Lanes) -> int:
    """Return the lane that wins among the tied ones, of which there is at least one."""
    orders = to_lanes(random_lanes(random_bits(node.key, _TIE_ORDER), features), np.int64)
    return int(lowest_bit(lane_bits(tied & (orders == lane_min(where(tied, orders, MAX_INT64))))))


@inline
def column_start(tiles: RankTiles, feature: int) -> int:
    """Return where a feature, or each of eight, begins in the ranks. Its rows are `LANES` apart."""
    return (feature >> LANE_BITS) * (tiles.n_rows * LANES) + (feature & (LANES - 1))


@inline
def ranks_vary(node: Node, feature: int) -> bool:
    column = node.tiles.ranks[column_start(node.tiles, feature) :]
    first = column[node.rows[0] * LANES]
    for index in range(1, node.size):  # noqa: SIM110
        if column[node.rows[index] * LANES] != first:
            return True
    return False


@inline
def varies(pool: Pool, source: Source, node: Node, feature: int) -> bool:
    # A node that starts among the rows of one that was searched before it is its descendant.
    if np.uint32(node.first - pool.constant_in[feature, 0]) < pool.constant_in[feature, 1]:
        return False
    if source.varies(node, feature):
        return True
    pool.constant_in[feature, 0], pool.constant_in[feature, 1] = node.first, node.size
    return False


@inline
def draw_features(pool: Pool, source: Source, node: Node, wanted: int) -> Tried:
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
        found += varies(pool, source, node, as_int(feature))
    # Undo the shuffle: a node's draw must not depend on which nodes were grown before it.
    while drawn > 0:
        drawn -= 1
        features[pool.picks[drawn]] = pool.picked[drawn]
    return Tried(found, True, pool.varying)


@inline
def choose_features(pool: Pool, source: Source, node: Node, wanted: int) -> Tried:
    if wanted == EVERY_COLUMN:
        return Tried(len(pool.features), False, pool.varying)
    return draw_features(pool, source, node, wanted)


@inline
def features_of_block(tried: Tried, first: int) -> Lanes:
    """Return the features of the eight slots from `first` on. Spare lanes repeat the first."""
    slots = to_lanes(lane_numbers(), np.int64) + first
    features = to_lanes(load(tried.features, first), np.int64) if tried.drawn else slots
    return where(slots < tried.size, features, feature_in(tried, first))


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


@inline
def take_lane(block: I32, size: int, feature: int, out: Column) -> bool:
    """The same from a block that was fetched, and begins at that feature's lane."""
    signs = 0
    for index in range(size):
        out.ranks[index] = rank = block[np.uint32(index * LANES)]
        signs |= rank
    out.feature[0] = feature
    return signs < 0
