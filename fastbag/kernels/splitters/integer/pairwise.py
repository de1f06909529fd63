"""The all-pairs method: find the best split of a small node without sorting.

Each row's rank is a candidate split, whose right side is summed by comparing that rank with every
other row's. This takes O(n**2) comparisons, but each serves eight features and has no branch. The
sums are coarse, so they only screen: the candidates that come within the rounding margin of the
best are then scored exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.integer_sums import IntSummary
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import (
    EMPTY_SIDE,
    F32,
    I32,
    INVALID_GAIN,
    MISSING,
    NO_SPLIT,
    TOP_RANK,
    Node,
    SideSums,
    Split,
    as_int,
)
from fastbag.kernels.splitters.columns import fetch_block
from fastbag.kernels.splitters.features import FeatureSubset, feature_in
from fastbag.kernels.splitters.integer.comparison import (
    coarse_residuals,
    coarse_scale,
    min_coarse_gain,
    score_rank,
)
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty

# From its top bit down, one int32 packs a coarse residual, a weight and a count of rows.
_ROW_BITS = 6
_WEIGHT_BITS = 8
_RESIDUAL_SHIFT = _ROW_BITS + _WEIGHT_BITS
MAX_PAIRWISE_ROWS = 2**_ROW_BITS - 1
MAX_PAIRWISE_WEIGHT = 2**_WEIGHT_BITS - 1
_MAX_COARSE_SUM = 2.0 ** (31 - _RESIDUAL_SHIFT) - MAX_PAIRWISE_ROWS
_PIVOTS = 4  # One pass over the rows sums the right sides of this many candidate splits.


class PairwiseBuffers(NamedTuple):
    """The buffers of the all-pairs method."""

    packed: I32  # By index: the packed sums that the row adds to a side.
    ranks: I32  # Shape (block, index, lane), flattened.
    gains: F32  # The same shape: the coarse gain of the split at that rank.
    max_gains: F32  # By slot: the highest of those gains.


def allocate_pairwise(n_slots: int) -> PairwiseBuffers:
    n_candidates = n_slots * (MAX_PAIRWISE_ROWS + _PIVOTS)
    return PairwiseBuffers(
        packed=np.empty(MAX_PAIRWISE_ROWS + LANES, np.int32),
        ranks=aligned_empty(n_candidates, np.int32),
        gains=aligned_empty(n_candidates, np.float32),
        max_gains=np.empty(n_slots, np.float32),
    )


@inline
def pack_rows(buffers: PairwiseBuffers, node: Node, summary: IntSummary) -> int:
    """Fill `buffers.packed`, and return the packed sums of the whole node."""
    scale = coarse_scale(summary, _MAX_COARSE_SUM)
    for offset in range(0, node.size, LANES):
        weights = load(node.weights, offset)
        coarse = coarse_residuals(summary, weights, load(node.residuals, offset), scale)
        packed = coarse << _RESIDUAL_SHIFT | to_lanes(weights, np.int32) << _ROW_BITS | 1
        store(buffers.packed, offset, packed)
    node_sums = 0
    for index in range(node.size):
        node_sums += buffers.packed[index]
    return node_sums


@inline
def coarse_gain(node: Node, right: Lanes, node_sums: int) -> Lanes:
    """Return the coarse gains of eight splits, given the packed sums of their right sides."""
    left = node_sums - right
    left_weight = (left >> _ROW_BITS) & MAX_PAIRWISE_WEIGHT
    right_weight = (right >> _ROW_BITS) & MAX_PAIRWISE_WEIGHT
    enough_rows = simd.minimum(left & MAX_PAIRWISE_ROWS, right & MAX_PAIRWISE_ROWS) >= node.min_rows
    enough_weight = simd.minimum(left_weight, right_weight) >= math.ceil(node.min_weight)
    left_total = to_lanes(left >> _RESIDUAL_SHIFT, np.float32)
    right_total = to_lanes(right >> _RESIDUAL_SHIFT, np.float32)
    weight_l = to_lanes(left_weight, np.float32)
    weight_r = to_lanes(right_weight, np.float32)
    numerator = left_total * left_total * weight_r + right_total * right_total * weight_l
    return where(enough_rows & enough_weight, numerator / (weight_l * weight_r), INVALID_GAIN)


@inline
def screen_block(
    buffers: PairwiseBuffers, node: Node, offset: int, node_sums: int, has_missing: bool
) -> Lanes:
    """Fill `buffers.gains` for the block at `offset`, and return each lane's highest gain."""
    block = buffers.ranks
    end = offset + node.size * LANES
    for padding in range(_PIVOTS - 1):  # Pad with the first row, which adds no new candidate.
        store(block, end + padding * LANES, load(block, offset))
    max_gain = to_lanes(INVALID_GAIN, np.float32)
    for missing_right in range(1 + has_missing):
        mask = TOP_RANK if missing_right else -1  # `TOP_RANK` ranks missing rows last.
        for at in range(offset, end, _PIVOTS * LANES):
            first = second = third = fourth = to_lanes(0, np.int32)
            for index in range(node.size):
                ranks = load(block, offset + index * LANES) & mask
                packed = to_lanes(buffers.packed[index], np.int32)
                first += where(ranks > load(block, at), packed, 0)
                second += where(ranks > load(block, at + LANES), packed, 0)
                third += where(ranks > load(block, at + 2 * LANES), packed, 0)
                fourth += where(ranks > load(block, at + 3 * LANES), packed, 0)
            rights = (first, second, third, fourth)
            for pivot in range(_PIVOTS):
                gain = coarse_gain(node, rights[pivot], node_sums)
                if missing_right:
                    gain = simd.maximum(gain, load(buffers.gains, at + pivot * LANES))
                store(buffers.gains, at + pivot * LANES, gain)
                max_gain = simd.maximum(max_gain, gain)
    return max_gain


@inline
def sum_up_to(buffers: PairwiseBuffers, node: Node, offset: int, rank: int) -> SideSums:
    """Return the exact sums of the rows at or below a rank, in the lane that begins at `offset`.

    `included` is all ones or all zeros, which avoids an unpredictable branch.
    """
    packed = total = 0
    for index in range(node.size):
        included = -as_int(buffers.ranks[np.uint32(offset + index * LANES)] <= rank)
        packed += buffers.packed[index] & included
        total += as_int(node.residuals[index]) & included
    weight = (packed >> _ROW_BITS) & MAX_PAIRWISE_WEIGHT
    return SideSums(packed & MAX_PAIRWISE_ROWS, float(weight), float(total))


@inline
def search_pairwise(
    buffers: PairwiseBuffers, node: Node, summary: IntSummary, subset: FeatureSubset
) -> Split:
    """Return the best split of a node in `ONE_SUM` mode.

    The node must be within `MAX_PAIRWISE_ROWS` and `MAX_PAIRWISE_WEIGHT`.
    """
    stride = node.size + _PIVOTS - 1
    node_sums = pack_rows(buffers, node, summary)
    any_missing = 0
    max_gains = to_lanes(INVALID_GAIN, np.float32)
    for first in range(0, subset.size, LANES):
        missing_lanes = fetch_block(node, subset, first, buffers.ranks, first * stride)[2]
        max_gain = screen_block(buffers, node, first * stride, node_sums, missing_lanes != 0)
        store(buffers.max_gains, first, max_gain)
        max_gains = simd.maximum(max_gains, max_gain)
        any_missing |= missing_lanes

    min_gain = min_coarse_gain(node, simd.lane_max(max_gains))
    best = NO_SPLIT
    for first in range(0, subset.size, LANES):
        if not simd.mask_to_bits(load(buffers.max_gains, first) >= min_gain):
            continue
        offset = first * stride
        last_scored = to_lanes(MISSING, np.int32)
        for at in range(offset, offset + node.size * LANES, LANES):
            ranks = load(buffers.ranks, at)
            survive = (load(buffers.gains, at) >= min_gain) & (ranks != last_scored)
            last_scored = where(survive, ranks, last_scored)
            lanes = simd.mask_to_bits(survive)
            while lanes:
                lane = simd.lowest_bit(lanes)
                lanes &= lanes - 1
                rank = as_int(buffers.ranks[at + lane])
                up_to = sum_up_to(buffers, node, offset + lane, rank)
                missing = EMPTY_SIDE
                if any_missing:
                    missing = sum_up_to(buffers, node, offset + lane, as_int(MISSING))
                point = (feature_in(subset, first + lane), rank)
                best = score_rank(node, summary, best, point, up_to, missing)
    return best
