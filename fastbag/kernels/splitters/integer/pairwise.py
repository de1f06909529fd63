"""Search a small node without sorting, by comparing every row with every other.

Each comparison serves eight features and has no branch. The sums are coarse, so they only
screen: the cuts that come within rounding of the best are then scored exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.summary import Summary
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import (
    BARRED,
    F32,
    I32,
    MISSING,
    NO_ROWS,
    NO_SPLIT,
    TOP_RANK,
    Node,
    Side,
    Split,
    as_int,
)
from fastbag.kernels.splitters.features import Tried, feature_in, fetch_block
from fastbag.kernels.splitters.integer.comparison import FLOAT32_MARGIN, best_at_rank
from fastbag.kernels.vectors.lanes import (
    LANES,
    Lanes,
    lane_bits,
    lane_max,
    load,
    lowest_bit,
    maximum,
    minimum,
    rounded,
    store,
    to_lanes,
    where,
)
from fastbag.kernels.vectors.memory import aligned

# One int32 sums a coarse residual, a weight and a count of rows, from the top bit down.
_ROW_BITS = 6
_WEIGHT_BITS = 8
_RESIDUAL_SHIFT = _ROW_BITS + _WEIGHT_BITS
MAX_ROWS = 2**_ROW_BITS - 1
MAX_WEIGHT = 2**_WEIGHT_BITS - 1
_MAX_COARSE_SUM = 2.0 ** (31 - _RESIDUAL_SHIFT) - MAX_ROWS
_PIVOTS = 4  # Cuts summed in one pass over the rows.


class Pairs(NamedTuple):
    """The working memory of this search."""

    packed: I32  # By index: what the row adds to a side.
    ranks: I32  # Flat (block, index, lane).
    gains: F32  # Alike: the coarse gain of cutting at that rank.
    peaks: F32  # By slot: the highest of those.


def allocate_pairs(n_slots: int) -> Pairs:
    cuts = n_slots * (MAX_ROWS + _PIVOTS)
    return Pairs(
        packed=np.empty(MAX_ROWS + LANES, np.int32),
        ranks=aligned(cuts, np.int32),
        gains=aligned(cuts, np.float32),
        peaks=np.empty(n_slots, np.float32),
    )


@inline
def pack_rows(pairs: Pairs, node: Node, summary: Summary) -> int:
    """Fill `packed`, and return its sum."""
    mean = summary.spread.total / summary.weight
    # By Cauchy-Schwarz, the square root is at least the sum of absolute weighted residuals.
    scale = _MAX_COARSE_SUM / math.sqrt(summary.weight * summary.spread.squares + 1)
    for offset in range(0, node.size, LANES):
        weights = load(node.weights, offset)
        coarse = rounded((load(node.residuals, offset) - weights * mean) * scale)
        packed = to_lanes(coarse, np.int32) << _RESIDUAL_SHIFT
        store(pairs.packed, offset, packed | to_lanes(weights, np.int32) << _ROW_BITS | 1)
    whole = 0
    for index in range(node.size):
        whole += pairs.packed[index]
    return whole


@inline
def coarse_gain(node: Node, right: Lanes, whole: int) -> Lanes:
    """Return the gain of the cut with these packed sums on its right."""
    left = whole - right
    left_weight = (left >> _ROW_BITS) & MAX_WEIGHT
    right_weight = (right >> _ROW_BITS) & MAX_WEIGHT
    enough_rows = minimum(left & MAX_ROWS, right & MAX_ROWS) >= node.min_rows
    enough_weight = minimum(left_weight, right_weight) >= math.ceil(node.min_weight)
    left_total = to_lanes(left >> _RESIDUAL_SHIFT, np.float32)
    right_total = to_lanes(right >> _RESIDUAL_SHIFT, np.float32)
    on_left = to_lanes(left_weight, np.float32)
    on_right = to_lanes(right_weight, np.float32)
    crossed = left_total * left_total * on_right + right_total * right_total * on_left
    return where(enough_rows & enough_weight, crossed / (on_left * on_right), BARRED)


@inline
def screen_block(pairs: Pairs, node: Node, offset: int, whole: int, has_missing: bool) -> Lanes:
    """Fill `gains` for the block that begins at `offset`. Return each lane's best."""
    block = pairs.ranks
    end = offset + node.size * LANES
    for spare in range(_PIVOTS - 1):  # Repeating a row's cut does no harm.
        store(block, end + spare * LANES, load(block, offset))
    peak = to_lanes(BARRED, np.float32)
    for missing_right in range(1 + has_missing):
        mask = TOP_RANK if missing_right else -1  # Lifts the missing rows above all others.
        for at in range(offset, end, _PIVOTS * LANES):
            first = second = third = fourth = to_lanes(0, np.int32)
            for index in range(node.size):
                ranks = load(block, offset + index * LANES) & mask
                packed = to_lanes(pairs.packed[index], np.int32)
                first += where(ranks > load(block, at), packed, 0)
                second += where(ranks > load(block, at + LANES), packed, 0)
                third += where(ranks > load(block, at + 2 * LANES), packed, 0)
                fourth += where(ranks > load(block, at + 3 * LANES), packed, 0)
            rights = (first, second, third, fourth)
            for pivot in range(_PIVOTS):
                gain = coarse_gain(node, rights[pivot], whole)
                if missing_right:
                    gain = maximum(gain, load(pairs.gains, at + pivot * LANES))
                store(pairs.gains, at + pivot * LANES, gain)
                peak = maximum(peak, gain)
    return peak


@inline
def sum_upto(pairs: Pairs, node: Node, offset: int, rank: int) -> Side:
    """Sum the rows at or below a rank, in the lane of `ranks` that begins at `offset`."""
    packed = total = 0
    for index in range(node.size):
        included = -as_int(pairs.ranks[np.uint32(offset + index * LANES)] <= rank)
        packed += pairs.packed[index] & included
        total += as_int(node.residuals[index]) & included
    return Side(packed & MAX_ROWS, float((packed >> _ROW_BITS) & MAX_WEIGHT), float(total))


@inline
def search_pairwise(pairs: Pairs, node: Node, summary: Summary, tried: Tried) -> Split:
    """Return the best split of a node under `ONE_SUM`, within `MAX_ROWS` and `MAX_WEIGHT`."""
    stride = node.size + _PIVOTS - 1
    whole = pack_rows(pairs, node, summary)
    any_missing = 0
    peaks = to_lanes(BARRED, np.float32)
    for first in range(0, tried.size, LANES):
        missing_lanes = fetch_block(node, tried, first, pairs.ranks, first * stride)[2]
        peak = screen_block(pairs, node, first * stride, whole, missing_lanes != 0)
        store(pairs.peaks, first, peak)
        peaks = maximum(peaks, peak)
        any_missing |= missing_lanes

    # The root of a gain is a seminorm of the residuals, and rounding moved each by at most a half.
    # So each root is off by at most half the root of the row count, and a difference by twice that.
    root = math.sqrt(max(lane_max(peaks), 0.0)) * (1 - FLOAT32_MARGIN) - math.sqrt(node.size)
    bar = max(root, 0.0) ** 2
    best = NO_SPLIT
    for first in range(0, tried.size, LANES):
        if not lane_bits(load(pairs.peaks, first) >= bar):
            continue
        offset = first * stride
        scored = to_lanes(MISSING, np.int32)
        for at in range(offset, offset + node.size * LANES, LANES):
            ranks = load(pairs.ranks, at)
            survive = (load(pairs.gains, at) >= bar) & (ranks != scored)
            scored = where(survive, ranks, scored)
            lanes = lane_bits(survive)
            while lanes:
                lane = lowest_bit(lanes)
                lanes &= lanes - 1
                rank = as_int(pairs.ranks[at + lane])
                upto = sum_upto(pairs, node, offset + lane, rank)
                missing = NO_ROWS
                if any_missing:
                    missing = sum_upto(pairs, node, offset + lane, as_int(MISSING))
                cut = (feature_in(tried, first + lane), rank)
                best = best_at_rank(node, summary, best, cut, upto, missing)
    return best
