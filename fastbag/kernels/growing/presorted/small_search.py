"""Find the best split of a node within a *small subtree*, which has at most eight rows.

Each row of the subtree keeps one lane, so a set of rows is a mask of eight bits. Which rows a split
sends left is worked out once for the whole subtree, and its left side in any node is then a bitwise
AND. Many features divide so few rows in the same way, so each *bipartition* is scored exactly only
once. It is named by the side that lacks the node's first row.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.integer_sums import IntSummary, one_sum_gain
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import (
    I32,
    MAX_INT64,
    MISSING,
    NO_SPLIT,
    TOP_RANK,
    U32,
    Node,
    SideSums,
    Split,
    as_int,
)
from fastbag.kernels.splitters.features import NO_FEATURE, FeatureSubset, column_start
from fastbag.kernels.splitters.integer.comparison import is_better, min_coarse_gain
from fastbag.kernels.splitters.integer.pairwise import coarse_gain, pack_lanes
from fastbag.kernels.splitters.ties import first_in_tie_order, tie_order
from fastbag.kernels.splitters.two_rows import split_two_rows
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty
from fastbag.kernels.vectors.scans import float32_bits, float32_from_bits, prefix_sum
from fastbag.kernels.vectors.selection import ALL_LANES

_BLOCK = LANES * LANES  # The splits of eight features, at each of eight rows.
_NO_KEY = -1


class SplitMasks(NamedTuple):
    """All the splits of a small subtree, in blocks of eight features.

    Features with missing values have a second block, in which the missing rows go left.
    """

    left_sides: I32  # Shape (block, row, lane), flattened: the rows ranked at or below that row.
    keys: I32  # Shape (block, index, lane), flattened: a coarse gain, above its bipartition.
    first_features: U32  # By block.


class SmallRows(NamedTuple):
    """The rows of a small subtree, one in each lane."""

    rows: Lanes
    weights: Lanes
    targets: Lanes
    n_blocks: int  # In `SplitMasks`.


class SmallSplit(NamedTuple):
    """A split within a small subtree."""

    split: Split
    left: int  # The mask of the rows that go left.
    below: int  # The lanes of the two rows between which the threshold lies.
    above: int


def allocate_masks(n_features: int) -> SplitMasks:
    n_blocks = 2 * -(-n_features // LANES)
    return SplitMasks(
        left_sides=aligned_empty(n_blocks * _BLOCK, np.int32),
        keys=aligned_empty(n_blocks * _BLOCK, np.int32),
        first_features=np.empty(n_blocks, np.uint32),
    )


@inline
def write_block(masks: SplitMasks, block: int, first_feature: int, rank_mask: int) -> None:
    """Write the left sides of one block, whose ranks are at the start of `masks.keys`."""
    masks.first_features[block] = first_feature
    for row in range(LANES):
        pivot = load(masks.keys, row * LANES) & rank_mask
        right = to_lanes(0, np.int32)
        for other in range(LANES):
            is_above = load(masks.keys, other * LANES) & rank_mask > pivot
            right |= where(is_above, to_lanes(1 << other, np.int32), 0)
        store(masks.left_sides, block * _BLOCK + row * LANES, right ^ ALL_LANES)


@inline
def read_subtree(masks: SplitMasks, root: Node) -> SmallRows:
    """Fill `masks` for the subtree of a node, and return its rows. Spare lanes repeat the last."""
    tiles, n_blocks = root.tiles, 0
    for first in range(0, tiles.n_features, LANES):
        signs = to_lanes(0, np.int32)
        for lane in range(LANES):
            row = root.rows[np.uint32(min(lane, root.size - 1))]
            ranks = load(tiles.ranks, first * tiles.n_rows + row * LANES)
            store(masks.keys, lane * LANES, ranks)
            signs |= ranks
        for missing_left in range(1 + (simd.mask_to_bits(signs < 0) != 0)):
            write_block(masks, n_blocks, first, -1 if missing_left else TOP_RANK)
            n_blocks += 1
    indices = simd.minimum(simd.lane_numbers(), root.size - 1)
    rows = simd.gather(root.rows, indices)
    return SmallRows(rows, load(root.weights, 0), load(root.targets, 0), n_blocks)


@inline
def subset_sums(packed: Lanes, first: int) -> Lanes:
    """Return the sums of all subsets of the three lanes from `first` on, by their bit masks."""
    subsets, sums = simd.lane_numbers(), to_lanes(0, np.int32)
    for bit in range(3):
        term = simd.permuted(packed, to_lanes((first + bit) % LANES, np.int32))
        sums += where(subsets & (1 << bit) != 0, term, 0)
    return sums


@inline
def screen_masks(masks: SplitMasks, n_blocks: int, node: Node, members: int, packed: Lanes) -> int:
    """Fill `masks.keys` for the node whose rows are `members`, and return the highest key."""
    low, middle = subset_sums(packed, as_int(0)), subset_sums(packed, as_int(3))
    high = subset_sums(packed, as_int(6))
    node_sums = as_int(simd.lane_sum(where(simd.bits_to_mask(members), packed, 0)))
    first_row, remaining = members & -members, members
    max_keys = to_lanes(_NO_KEY, np.int32)
    for index in range(node.size):
        row = simd.lowest_bit(remaining)
        remaining &= remaining - 1
        for at in range(0, n_blocks * _BLOCK, _BLOCK):
            left = load(masks.left_sides, at + row * LANES) & members
            side = where(left & first_row == 0, left, left ^ members)
            sums = simd.permuted(low, side & 7) + simd.permuted(middle, side >> 3 & 7)
            sums += simd.permuted(high, side >> 6)
            keys = float32_bits(coarse_gain(node, sums, node_sums)) & ~ALL_LANES | side
            store(masks.keys, at + index * LANES, keys)
            max_keys = simd.maximum(max_keys, keys)
    return as_int(simd.lane_max(max_keys))


@inline
def feature_of_key(masks: SplitMasks, n_blocks: int, node: Node, key: int) -> tuple[int, int]:
    """Return the first feature in tie order that has a split with this key, and the next key."""
    chosen, min_order = NO_FEATURE, MAX_INT64
    lower_keys = to_lanes(_NO_KEY, np.int32)
    for block in range(n_blocks):
        tied = simd.bits_to_mask(0)
        for index in range(LANES):  # A fixed number of steps is faster than a mispredicted one.
            keys = load(masks.keys, block * _BLOCK + min(index, node.size - 1) * LANES)
            tied |= keys == key
            lower_keys = simd.maximum(lower_keys, where(keys < key, keys, _NO_KEY))
        first, bits = as_int(masks.first_features[block]), simd.mask_to_bits(tied)
        lanes = simd.bits_to_mask(where(bits == 0, 1, bits))
        feature = first + first_in_tie_order(node, simd.lane_numbers() + first, lanes)
        order = tie_order(node, feature)
        wins = (bits != 0) & (order <= min_order)
        chosen, min_order = where(wins, feature, chosen), where(wins, order, min_order)
    return chosen, as_int(simd.lane_max(lower_keys))


@inline
def orient(
    subtree: SmallRows, node: Node, members: int, side: int, feature: int, gain: float
) -> SmallSplit:
    """Return the split by which a feature makes a bipartition."""
    at = to_lanes(subtree.rows, np.int32) * LANES
    ranks = simd.gather(node.tiles.ranks[np.uint64(column_start(node.tiles, feature)) :], at)
    missing_last = ranks & TOP_RANK
    lowest = simd.lane_min(where(simd.bits_to_mask(members), missing_last, TOP_RANK))
    left = where(simd.mask_to_bits(missing_last == lowest) & side != 0, side, members ^ side)
    right = members ^ left
    goes_left = simd.bits_to_mask(left)
    rank = as_int(simd.lane_max(where(goes_left, ranks, MISSING)))
    next_rank = simd.lane_min(where(simd.bits_to_mask(right), missing_last, TOP_RANK))
    missing = simd.mask_to_bits(ranks == MISSING)
    split = Split(
        gain=gain,
        feature=feature,
        rank=rank,
        n_present_left=simd.count_bits(left & ~missing),
        n_missing_left=simd.count_bits(left & missing),
        n_missing_right=simd.count_bits(right & missing),
        weight_left=simd.lane_sum(where(goes_left, subtree.weights, 0)),
    )
    below = simd.lowest_bit(simd.mask_to_bits(ranks == rank) & left)
    above = simd.lowest_bit(simd.mask_to_bits(missing_last == next_rank) & right)
    return SmallSplit(split, left, below, above)


@inline
def no_small_split() -> SmallSplit:
    return SmallSplit(NO_SPLIT, as_int(0), as_int(0), as_int(0))


@inline
def search_masks(
    masks: SplitMasks, subtree: SmallRows, node: Node, summary: IntSummary, members: int
) -> SmallSplit:
    """Return the best split of the node whose rows are `members`."""
    best = no_small_split()
    if node.size == 2:
        every_feature = FeatureSubset(node.tiles.n_features, False, masks.first_features)
        split = split_two_rows(node, summary.loss, every_feature)
        if split.gain < 0:
            return best
        one, other = simd.lowest_bit(members), simd.lowest_bit(members & (members - 1))
        at = column_start(node.tiles, split.feature) + node.rows[0] * LANES
        below = where(node.tiles.ranks[np.uint64(at)] == split.rank, one, other)
        return SmallSplit(split, 1 << below, below, one ^ other ^ below)

    is_member = simd.bits_to_mask(members)
    indices = simd.maximum(prefix_sum(where(is_member, to_lanes(1, np.int32), 0)) - 1, 0)
    residuals = where(is_member, simd.permuted(load(node.residuals, 0), indices), 0)
    packed = pack_lanes(summary, where(is_member, subtree.weights, 0), residuals)
    key = screen_masks(masks, subtree.n_blocks, node, members, packed)
    # Dropping the lowest bits of both gains can only let more splits through.
    max_gain = simd.lane_max(float32_from_bits(to_lanes(key & ~ALL_LANES, np.int32)))
    min_gain = to_lanes(min_coarse_gain(node, max_gain), np.float32)
    min_key = simd.lane_max(float32_bits(min_gain)) & ~ALL_LANES
    while key >= 0:
        side = key & ALL_LANES
        inside = simd.bits_to_mask(side)
        weight = simd.lane_sum(where(inside, subtree.weights, 0))
        sums = SideSums(simd.count_bits(side), weight, simd.lane_sum(where(inside, residuals, 0)))
        feature, key = feature_of_key(masks, subtree.n_blocks, node, key)
        other_split = orient(subtree, node, members, side, feature, one_sum_gain(summary, sums))
        if is_better(node, other_split.split, best.split):
            best = other_split
        if key < min_key:
            break
    return best
