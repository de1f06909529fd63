"""Screen a large node with histograms, so that only a few of its rows have to be sorted.

Each feature's ranks in the node are divided into bins. For every bin this finds an upper bound
on the gain of any cut inside it or at its upper edge. A bin whose bound is below a gain that
another cut reaches cannot hold the best cut. docs/architecture.md derives the bound.

A cell of the histogram is (bin, slot, lane), and bin 0 holds the missing rows. With one channel,
the two slots hold the rows above and below the mean, and a cell sums their coarse absolute
residuals in its upper half and their weights in its lower half. Otherwise a slot is a class.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.features import fetch_block
from fastbag.kernels.jit import inline
from fastbag.kernels.lanes import (
    LANES,
    Lanes,
    add_at,
    add_at_half,
    gather,
    lane_bits,
    lane_max,
    lane_numbers,
    lane_sum,
    leading_zeros,
    load,
    maximum,
    minimum,
    rounded,
    square_root,
    store,
    to_lanes,
    where,
)
from fastbag.kernels.layout import Data, Node, Scratch, Summary, as_int
from fastbag.kernels.summary import load_targets, load_weights

_MIN_BIN_BITS = 4
_MAX_BIN_BITS = 8
MAX_BINS = 2**_MAX_BIN_BITS
_ROWS_PER_BIN = 3  # At least, and for twice as many slots twice as many.
_MAX_BINS_TIMES_SLOTS = 4096
MAX_CLASSES = _MAX_BINS_TIMES_SLOTS >> _MIN_BIN_BITS
HISTOGRAM_CELLS = (_MAX_BINS_TIMES_SLOTS + MAX_CLASSES) * LANES


class Screen(NamedTuple):
    """How a node's coarse sums relate to its exact ones."""

    n_slots: int
    bin_bits: int
    scale: float  # The root of a coarse gain is this times the root of the exact gain,
    slack: float  # give or take this.
    extent: float  # The most that a unit of weight adds to the length of a sum.
    total: int  # The sum of all coarse residuals, which rounding keeps from being zero.


@inline
def prepare_screen(data: Data, scratch: Scratch, node: Node, summary: Summary) -> Screen:
    """Write each row's slot, and the amount that it adds to its cell."""
    n_slots = max(summary.channels, 2)
    bin_bits = _MIN_BIN_BITS
    while (
        bin_bits < _MAX_BIN_BITS
        and _ROWS_PER_BIN * n_slots << bin_bits <= 2 * node.size
        and 2 * n_slots << bin_bits <= _MAX_BINS_TIMES_SLOTS
    ):
        bin_bits += 1
    if summary.channels > 1:
        for offset in range(0, node.size, LANES):
            labels = to_lanes(load_targets(data, scratch, node, offset, as_int(0)), np.int32)
            store(scratch.slots, offset, gather(scratch.class_slots, labels) * LANES)
            weights = to_lanes(load(scratch.weights, node.start + offset), np.int32)
            store(scratch.amounts, offset, to_lanes(weights, np.int64))
        # Class counts are exact, but float32 rounds each class's share of the weight.
        return Screen(n_slots, bin_bits, 1.0, 2e-6 * summary.weight, math.sqrt(2), 0)

    mean = summary.total / summary.weight
    # By Cauchy-Schwarz, the square root is at least the sum of absolute weighted residuals.
    scale = 2.0**30 / math.sqrt(summary.weight * summary.squares + 1)
    totals = to_lanes(0, np.int32)
    for offset in range(0, node.size, LANES):
        weights = load_weights(scratch, node, offset)
        residuals = rounded((load(scratch.residuals, offset) - weights * mean) * scale)
        coarse = to_lanes(residuals, np.int32)
        totals += coarse
        magnitudes = to_lanes(maximum(coarse, 0 - coarse), np.int64)
        whole_weights = to_lanes(to_lanes(weights, np.int32), np.int64)
        store(scratch.amounts, offset, magnitudes << 32 | whole_weights)
        store(scratch.slots, offset, (coarse >> 31) & LANES)
    # The root of a gain is a seminorm of the residuals, and rounding moved each by at most a half.
    slack = 0.51 * math.sqrt(node.size)
    return Screen(2, bin_bits, scale, slack, summary.extent * scale + 1, as_int(lane_sum(totals)))


@inline
def cells_of(scratch: Scratch, index: int, stride: int, low: Lanes, shift: Lanes) -> Lanes:
    bins = maximum((load(scratch.block, index * LANES) - low) >> shift, -1)
    return bins * stride + (lane_numbers() + stride) + scratch.slots[index]


@inline
def fill_histogram(
    scratch: Scratch, node: Node, n_slots: int, n_bins: int, low: Lanes, shift: Lanes, lanes: int
) -> None:
    """Sum the rows of `scratch.block` into their cells, in at least the lanes with a bit set."""
    stride = n_slots * LANES
    for cell in range(0, (n_bins + 1) * stride, LANES):
        store(scratch.histogram, cell, to_lanes(0, np.int64))
    # Cells are found two rows ahead: see selection.py for why a load should not follow its store.
    cells = cells_of(scratch, 0, stride, low, shift)
    following = cells_of(scratch, 1, stride, low, shift)
    for index in range(node.size):
        later = cells_of(scratch, index + 2, stride, low, shift)
        if lanes >> LANES // 2:
            add_at(scratch.histogram, cells, scratch.amounts[index])
        else:
            add_at_half(scratch.histogram, cells, scratch.amounts[index])
        cells, following = following, later


@inline
def read_residuals(scratch: Scratch, cell: int) -> tuple[Lanes, Lanes, Lanes]:
    """Return a bin's weight, and the sizes of its positive and of its negative residuals."""
    above = load(scratch.histogram, cell)
    below = load(scratch.histogram, cell + LANES)
    weight = to_lanes(above + below, np.int32)
    return weight, to_lanes(above >> 32, np.int32), to_lanes(below >> 32, np.int32)


@inline
def read_classes(
    scratch: Scratch, n_slots: int, cell: int, before: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    """Add a bin to `class_sums`, the class weights on the left, whose total is `before`.

    Return the bin's weight, the squared length of the left's residuals at the bin's upper edge,
    and the greatest length that they can have inside the bin.
    """
    cells = to_lanes(0, np.int64)
    for slot in range(n_slots):
        cells += load(scratch.histogram, cell + slot * LANES)
    weight = to_lanes(cells, np.int32)
    earlier = to_lanes(before, np.float32)
    added = to_lanes(weight, np.float32)
    at_edge = inside = to_lanes(0, np.float32)
    for slot in range(n_slots):
        share = scratch.shares[slot]
        counts = to_lanes(load(scratch.histogram, cell + slot * LANES), np.int32)
        left = load(scratch.class_sums, slot * LANES)
        store(scratch.class_sums, slot * LANES, left + counts)
        residual = to_lanes(left, np.float32) - earlier * share
        count = to_lanes(counts, np.float32)
        rise = count - count * share
        fall = (added - count) * share
        at_edge += (residual + rise - fall) * (residual + rise - fall)
        reach = maximum(residual + rise, fall - residual)
        inside += reach * reach
    return weight, at_edge, square_root(inside)


@inline
def bound_bins(
    scratch: Scratch,
    node: Node,
    summary: Summary,
    screen: Screen,
    bounds: int,
    n_bins: int,
    one_rank: Lanes,
    missing_left: bool,
) -> tuple[Lanes, Lanes]:
    """Write each bin's bound at offset `bounds`, or raise it if this is the turn with NaN left.

    Return each lane's highest bound, and its best gain at an edge that is likely to be allowed.
    `one_rank` marks the lanes whose bins hold one rank each, and so have no cut inside.
    """
    whole = as_int(summary.weight)
    least = max(node.min_rows, math.ceil(node.min_weight))
    likely = max(
        2 * node.min_rows - 1, least
    )  # Rows are not counted, and weigh under 2 on average.
    left = total = to_lanes(0, np.int32)
    peak = guess = to_lanes(-1, np.float32)
    per_left = to_lanes(1 / least, np.float32)
    for slot in range(summary.channels):
        store(scratch.class_sums, slot * LANES, left)
    for bin_index in range(1 - missing_left, n_bins + 1):
        cell = bin_index * screen.n_slots * LANES
        if summary.channels == 1:
            weight, rise, fall = read_residuals(scratch, cell)
            left_reach = to_lanes(maximum(total + rise, fall - total), np.float32)
            rest = screen.total - total
            right_reach = to_lanes(maximum(rest + fall, rise - rest), np.float32)
            total += rise - fall
            left_square = to_lanes(total, np.float32) * to_lanes(total, np.float32)
            remainder = to_lanes(screen.total - total, np.float32)
            right_square = remainder * remainder
        else:
            weight, left_square, left_reach = read_classes(scratch, screen.n_slots, cell, left)
            right_square, right_reach = left_square, left_reach
        possible = (weight > 0) & (left + weight >= least) & (left <= whole - least)
        left += weight
        per_right = 1 / to_lanes(maximum(whole - left, least), np.float32)
        inside = left_reach * minimum(left_reach * per_left, screen.extent)
        inside += right_reach * minimum(right_reach * per_right, screen.extent)
        per_left = 1 / to_lanes(maximum(left, least), np.float32)
        edge = left_square * per_left + right_square * per_right
        if bin_index > 0:
            bound = where(possible, where(one_rank, edge, inside), -1)
            at = bounds + (bin_index - 1) * LANES
            if missing_left:
                bound = maximum(bound, load(scratch.bounds, at))
            store(scratch.bounds, at, bound)
            peak = maximum(peak, bound)
            guess = maximum(guess, where(minimum(left, whole - left) >= likely, edge, -1))
    return peak, guess


@inline
def screen_features(
    data: Data, scratch: Scratch, node: Node, summary: Summary, screen: Screen, n_drawn: int
) -> float:
    """Fill `bounds`, `peaks`, `lows` and `shifts`. Return the best coarse gain at a bin's edge."""
    guesses = to_lanes(0, np.float32)
    for first in range(0, n_drawn if n_drawn else data.n_features, LANES):
        low, high, missing = fetch_block(data, scratch, node, n_drawn, first, as_int(0))
        varies = (high > low) | ((high == low) & ((1 << lane_numbers()) & missing != 0))
        peak = to_lanes(-1, np.float32)
        if lane_bits(varies) and not scratch.cancel[0]:
            low = where(high < 0, 0, low)
            span = maximum(high - low, 0)
            shift = maximum(32 - screen.bin_bits - leading_zeros(span), 0)
            n_bins = lane_max(span >> shift) + 1
            fill_histogram(scratch, node, screen.n_slots, n_bins, low, shift, lane_bits(varies))
            bounds = first << screen.bin_bits
            for turn in range(1 + (missing != 0)):
                peak, guess = bound_bins(
                    scratch, node, summary, screen, bounds, n_bins, shift == 0, turn == 1
                )
                guesses = maximum(guesses, guess)
            store(scratch.lows, first, low)
            store(scratch.shifts, first, shift)
            store(scratch.bin_counts, first, to_lanes(n_bins, np.int32))
        store(scratch.peaks, first, where(varies, peak, -1))
    return float(lane_max(guesses))
