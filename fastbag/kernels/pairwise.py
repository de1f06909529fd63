"""Search a small node without sorting, by comparing every row with every other.

Each comparison serves eight features and has no branch. The sums are coarse, so they only
screen: the cuts that come within rounding of the best are then scored exactly.
"""

import math

import numpy as np

from fastbag.kernels.cuts import NO_ROWS, Side, offer_cut
from fastbag.kernels.features import feature_in, fetch_block
from fastbag.kernels.jit import inline
from fastbag.kernels.lanes import (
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
from fastbag.kernels.layout import (
    MISSING,
    NO_SPLIT,
    TOP_RANK,
    Data,
    Node,
    Scratch,
    Split,
    Summary,
    as_int,
)

# One int32 sums a coarse residual, a weight and a count of rows, from the top bit down.
_ROW_BITS = 6
_WEIGHT_BITS = 8
_RESIDUAL_SHIFT = _ROW_BITS + _WEIGHT_BITS
MAX_ROWS = 2**_ROW_BITS - 1
MAX_WEIGHT = 2**_WEIGHT_BITS - 1
_MAX_COARSE_SUM = 2.0 ** (31 - _RESIDUAL_SHIFT) - MAX_ROWS
PIVOTS = 4  # Cuts summed in one pass over the rows.


@inline
def pack_rows(scratch: Scratch, node: Node, summary: Summary) -> int:
    """Write each row's packed contribution to `slots`, and return their sum."""
    mean = summary.total / summary.weight
    # By Cauchy-Schwarz, the square root is at least the sum of absolute weighted residuals.
    scale = _MAX_COARSE_SUM / math.sqrt(summary.weight * summary.squares + 1)
    for offset in range(0, node.size, LANES):
        weights = load(scratch.weights, node.start + offset)
        coarse = rounded((load(scratch.residuals, offset) - weights * mean) * scale)
        packed = to_lanes(coarse, np.int32) << _RESIDUAL_SHIFT
        store(scratch.slots, offset, packed | to_lanes(weights, np.int32) << _ROW_BITS | 1)
    whole = 0
    for index in range(node.size):
        whole += scratch.slots[index]
    return whole


@inline
def coarse_gain(node: Node, right: Lanes, whole: int) -> Lanes:
    """Return the gain of the cut with these packed sums on its right, or -1 if it is barred."""
    left = whole - right
    left_weight = (left >> _ROW_BITS) & MAX_WEIGHT
    right_weight = (right >> _ROW_BITS) & MAX_WEIGHT
    allowed = (minimum(left & MAX_ROWS, right & MAX_ROWS) >= node.min_rows) & (
        minimum(left_weight, right_weight) >= math.ceil(node.min_weight)
    )
    left_total = to_lanes(left >> _RESIDUAL_SHIFT, np.float32)
    right_total = to_lanes(right >> _RESIDUAL_SHIFT, np.float32)
    on_left = to_lanes(left_weight, np.float32)
    on_right = to_lanes(right_weight, np.float32)
    crossed = left_total * left_total * on_right + right_total * right_total * on_left
    return where(allowed, crossed / (on_left * on_right), -1)


@inline
def screen_block(scratch: Scratch, node: Node, offset: int, whole: int, has_missing: bool) -> Lanes:
    """Write the coarse gain of cutting at each row's rank to `bounds`. Return each lane's best."""
    block, bounds = scratch.block, scratch.bounds
    end = offset + node.size * LANES
    for spare in range(PIVOTS - 1):  # Repeating a row's cut does no harm.
        store(block, end + spare * LANES, load(block, offset))
    peak = to_lanes(-1, np.float32)
    for turn in range(1 + has_missing):
        mask = TOP_RANK if turn else -1  # Lifts the missing rows above all others.
        for at in range(offset, end, PIVOTS * LANES):
            first = second = third = fourth = to_lanes(0, np.int32)
            for index in range(node.size):
                ranks = load(block, offset + index * LANES) & mask
                packed = to_lanes(scratch.slots[index], np.int32)
                first += where(ranks > load(block, at), packed, 0)
                second += where(ranks > load(block, at + LANES), packed, 0)
                third += where(ranks > load(block, at + 2 * LANES), packed, 0)
                fourth += where(ranks > load(block, at + 3 * LANES), packed, 0)
            rights = (first, second, third, fourth)
            for pivot in range(PIVOTS):
                gain = coarse_gain(node, rights[pivot], whole)
                if turn:
                    gain = maximum(gain, load(bounds, at + pivot * LANES))
                store(bounds, at + pivot * LANES, gain)
                peak = maximum(peak, gain)
    return peak


@inline
def sum_upto(scratch: Scratch, node: Node, offset: int, rank: int) -> Side:
    """Sum the rows at or below a rank, in the lane of `block` that begins at `offset`."""
    packed = total = 0
    for index in range(node.size):
        included = -as_int(scratch.block[np.uint32(offset + index * LANES)] <= rank)
        packed += scratch.slots[index] & included
        total += as_int(scratch.residuals[index]) & included
    return Side(packed & MAX_ROWS, float((packed >> _ROW_BITS) & MAX_WEIGHT), float(total))


@inline
def search_pairwise(
    data: Data, scratch: Scratch, node: Node, summary: Summary, n_drawn: int
) -> Split:
    """Return the best split of a node with one channel, within `MAX_ROWS` and `MAX_WEIGHT`."""
    n_slots = n_drawn if n_drawn else data.n_features
    stride = node.size + PIVOTS - 1
    whole = pack_rows(scratch, node, summary)
    any_missing = 0
    peaks = to_lanes(-1, np.float32)
    for first in range(0, n_slots, LANES):
        missing = fetch_block(data, scratch, node, n_drawn, first, first * stride)[2]
        peak = screen_block(scratch, node, first * stride, whole, missing != 0)
        store(scratch.peaks, first, peak)
        peaks = maximum(peaks, peak)
        any_missing |= missing

    # The root of a gain is a seminorm of the residuals, and rounding moved each by at most a half.
    # So each root is off by at most half the root of the row count, and a difference by twice that.
    root = math.sqrt(max(lane_max(peaks), 0.0)) * (1 - 1e-5) - math.sqrt(node.size)
    floor = max(root, 0.0) ** 2
    best = NO_SPLIT
    for first in range(0, n_slots, LANES):
        if not lane_bits(load(scratch.peaks, first) >= floor):
            continue
        offset = first * stride
        scored = to_lanes(MISSING, np.int32)
        for at in range(offset, offset + node.size * LANES, LANES):
            ranks = load(scratch.block, at)
            survive = (load(scratch.bounds, at) >= floor) & (ranks != scored)
            scored = where(survive, ranks, scored)
            lanes = lane_bits(survive)
            while lanes:
                lane = lowest_bit(lanes)
                lanes &= lanes - 1
                rank = as_int(scratch.block[at + lane])
                upto = sum_upto(scratch, node, offset + lane, rank)
                lost = (
                    sum_upto(scratch, node, offset + lane, as_int(MISSING))
                    if any_missing
                    else NO_ROWS
                )
                feature = feature_in(scratch, n_drawn, first + lane)
                best = offer_cut(node, summary, best, feature, rank, upto, lost)
    return best
