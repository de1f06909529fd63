"""Screen a large node with histograms, so that only a few of its rows have to be sorted.

For every bin this finds an upper bound on the gain of any cut inside it or at its upper edge. A
bin whose bound is below a gain that another cut reaches cannot hold the best cut.
docs/architecture.md derives the bound.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.summary import ONE_SUM, Summary
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import BARRED, F32, I32, I64, TOP_RANK, Node, as_int
from fastbag.kernels.splitters.features import Tried
from fastbag.kernels.splitters.integer.comparison import FLOAT32_MARGIN
from fastbag.kernels.splitters.integer.histogram import (
    MAX_BINS,
    MAX_CLASSES,
    Bins,
    Histogram,
    Screen,
    allocate_histogram,
    fetch_ranks,
    fill_cells,
)
from fastbag.kernels.vectors.lanes import (
    LANES,
    Lanes,
    lane_bits,
    lane_max,
    lane_numbers,
    leading_zeros,
    load,
    maximum,
    minimum,
    square_root,
    store,
    to_lanes,
    where,
)
from fastbag.kernels.vectors.memory import aligned

# A run of bins bridges this many that are ruled out, and one more for every 16 in the histogram.
# Sorting their rows costs less than another pass over the node.
_MIN_BRIDGE = 1
_BINS_PER_BRIDGE_BITS = 4


class Bounds(NamedTuple):
    """The working memory of the screen, and what it finds."""

    histogram: Histogram
    left_counts: I32  # Flat (group, lane): the class weights before the current bin.
    gains: F32  # Flat (block, bin, lane): the bound of each bin of present rows.
    # By slot.
    peaks: F32  # The highest bound.
    n_bins: I32
    lows: I32
    shifts: I32


class Reach(NamedTuple):
    """The length of the sum of one side's residuals, over the cuts of a bin."""

    inside: Lanes  # Its greatest value.
    edge_squared: Lanes  # Its square at the bin's upper edge.


def allocate_bounds(n_rows: int, n_slots: int) -> Bounds:
    return Bounds(
        histogram=allocate_histogram(n_rows),
        left_counts=aligned(MAX_CLASSES * LANES, np.int32),
        gains=aligned(n_slots * MAX_BINS, np.float32),
        peaks=np.empty(n_slots, np.float32),
        n_bins=np.empty(n_slots, np.int32),
        lows=np.empty(n_slots, np.int32),
        shifts=np.empty(n_slots, np.int32),
    )


@inline
def reach_of(total: Lanes, rise: Lanes, fall: Lanes, at_edge: Lanes) -> Reach:
    """Return the reach of a sum that starts at `total`, and can gain `rise` and lose `fall`."""
    edge = to_lanes(at_edge, np.float32)
    return Reach(to_lanes(maximum(total + rise, fall - total), np.float32), edge * edge)


@inline
def read_residuals(cells: I64, cell: int) -> tuple[Lanes, Lanes, Lanes]:
    """Return a bin's weight, and the sizes of its positive and of its negative residuals."""
    above = load(cells, cell)
    below = load(cells, cell + LANES)
    weight = to_lanes(above + below, np.int32)
    return weight, to_lanes(above >> 32, np.int32), to_lanes(below >> 32, np.int32)


@inline
def read_classes(
    bounds: Bounds, node: Node, n_groups: int, cell: int, before: Lanes
) -> tuple[Lanes, Reach]:
    """Add a bin to `left_counts`, whose total is `before`. Return its weight and either's reach."""
    cells = bounds.histogram.cells
    weights = to_lanes(0, np.int64)
    for group in range(n_groups):
        weights += load(cells, cell + group * LANES)
    weight = to_lanes(weights, np.int32)
    earlier = to_lanes(before, np.float32)
    added = to_lanes(weight, np.float32)
    at_edge = inside = to_lanes(0, np.float32)
    for group in range(n_groups):
        share = node.classes.shares[group]
        counts = to_lanes(load(cells, cell + group * LANES), np.int32)
        left = load(bounds.left_counts, group * LANES)
        store(bounds.left_counts, group * LANES, left + counts)
        residual = to_lanes(left, np.float32) - earlier * share
        count = to_lanes(counts, np.float32)
        rise = count - count * share
        fall = (added - count) * share
        at_edge += (residual + rise - fall) * (residual + rise - fall)
        reach = maximum(residual + rise, fall - residual)
        inside += reach * reach
    return weight, Reach(square_root(inside), at_edge)


@inline
def bound_bins(
    bounds: Bounds, node: Node, summary: Summary, screen: Screen, bins: Bins, missing_left: bool
) -> tuple[Lanes, Lanes]:
    """Write the bound of each of a block's bins, or with NaN on the left raise it.

    Return each lane's highest bound, and its best gain at an edge that is likely to be allowed.
    """
    whole = as_int(summary.weight)
    least = max(node.min_rows, math.ceil(node.min_weight))
    likely = max(2 * node.min_rows - 1, least)  # Rows are not counted, and weigh under 2 as a rule.
    one_rank = bins.shift == 0  # Such bins have no cut inside.
    weight_left = total = to_lanes(0, np.int32)
    peak = guess = to_lanes(BARRED, np.float32)
    per_left = to_lanes(1 / least, np.float32)
    for group in range(screen.n_groups):
        store(bounds.left_counts, group * LANES, weight_left)
    for bin_index in range(1 - missing_left, bins.size + 1):
        cell = bin_index * screen.n_groups * LANES
        if summary.mode == ONE_SUM:
            weight, rise, fall = read_residuals(bounds.histogram.cells, cell)
            after = total + rise - fall
            left = reach_of(total, rise, fall, after)
            right = reach_of(screen.total - total, fall, rise, screen.total - after)
            total = after
        else:
            weight, left = read_classes(bounds, node, screen.n_groups, cell, weight_left)
            right = left
        possible = (weight > 0) & (weight_left + weight >= least) & (weight_left <= whole - least)
        weight_left += weight
        per_right = 1 / to_lanes(maximum(whole - weight_left, least), np.float32)
        inside = left.inside * minimum(left.inside * per_left, screen.extent)
        inside += right.inside * minimum(right.inside * per_right, screen.extent)
        per_left = 1 / to_lanes(maximum(weight_left, least), np.float32)
        edge = left.edge_squared * per_left + right.edge_squared * per_right
        if bin_index > 0:
            bound = where(possible, where(one_rank, edge, inside), BARRED)
            at = (bins.first_slot << screen.bin_bits) + (bin_index - 1) * LANES
            if missing_left:
                bound = maximum(bound, load(bounds.gains, at))
            store(bounds.gains, at, bound)
            peak = maximum(peak, bound)
            is_likely = minimum(weight_left, whole - weight_left) >= likely
            guess = maximum(guess, where(is_likely, edge, BARRED))
    return peak, guess


@inline
def bound_block(
    bounds: Bounds, node: Node, summary: Summary, screen: Screen, tried: Tried, first: int
) -> Lanes:
    """Screen the block that begins at slot `first`. Return each lane's best gain at an edge."""
    low, high, missing = fetch_ranks(bounds.histogram, node, tried, first)
    varies = (high > low) | ((high == low) & ((1 << lane_numbers()) & missing != 0))
    peak = guesses = to_lanes(BARRED, np.float32)
    if lane_bits(varies):
        low = where(high < 0, 0, low)
        span = maximum(high - low, 0)
        shift = maximum(32 - screen.bin_bits - leading_zeros(span), 0)
        half = lane_bits(varies) >> LANES // 2 == 0
        bins = Bins(first, lane_max(span >> shift) + 1, half, low, shift)
        fill_cells(bounds.histogram, node, summary, screen, tried, bins)
        for turn in range(1 + (missing != 0)):
            peak, guess = bound_bins(bounds, node, summary, screen, bins, turn == 1)
            guesses = maximum(guesses, guess)
        store(bounds.lows, first, low)
        store(bounds.shifts, first, shift)
        store(bounds.n_bins, first, to_lanes(bins.size, np.int32))
    store(bounds.peaks, first, where(varies, peak, BARRED))
    return guesses


@inline
def lowered(screen: Screen, root: float) -> float:
    """Return the root of a gain, less all that rounding may have moved it by."""
    return max(root * (1 - FLOAT32_MARGIN) - screen.slack, 0.0)


@inline
def next_run(bounds: Bounds, screen: Screen, slot: int, first: int, bar: float) -> tuple[int, int]:
    """Return the first and last of the next run of bins that reach `bar`, or an empty run."""
    n_bins = bounds.n_bins[slot]
    gains = bounds.gains[((slot & -LANES) << screen.bin_bits) + (slot & (LANES - 1)) :]
    while first < n_bins and gains[first * LANES] < bar:
        first += 1
    last = first if first < n_bins else first - 1
    for later in range(first + 1, n_bins):
        if later - last - 1 > _MIN_BRIDGE + (n_bins >> _BINS_PER_BRIDGE_BITS):
            break
        if gains[later * LANES] >= bar:
            last = later
    return first, last


@inline
def ranks_of_run(bounds: Bounds, slot: int, first: int, last: int) -> tuple[int, int]:
    """Return the lowest and highest rank whose rows must be sorted to search a run of bins."""
    low, shift = bounds.lows[slot], bounds.shifts[slot]
    # A bin of one rank has only the cut at its upper edge, which the window above it holds.
    return low + (first << shift) + (shift == 0), min(low + ((last + 1) << shift), TOP_RANK) - 1
