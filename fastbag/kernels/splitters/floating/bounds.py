"""Search eight features by their bins, and say which of them need a closer look.

Where each bin holds one rank, its edges are all the cuts. Elsewhere a bin can hide a better cut.
But no side's loss falls when it gains a row, so a cut inside a bin leaves at least the loss of the
bins before it plus that of the bins after it. Only bins that could win by that count are sorted.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.row_statistics import Task
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I32, MISSING, TOP_RANK, Node, as_int
from fastbag.kernels.splitters.features import (
    Tried,
    feature_in,
    features_of_block,
    fetch_block,
    first_in_tie_order,
)
from fastbag.kernels.splitters.floating.gains import (
    LEFT,
    RIGHT,
    Cut,
    Sides,
    better_cut,
    directions_of,
    gains_of,
    tie_width,
)
from fastbag.kernels.splitters.floating.histogram import (
    MAX_BINS,
    MAX_BINS_TIMES_WIDTH,
    Bins,
    Span,
    allocate_bins,
    score_edges,
    sum_alone,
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
    store,
    to_lanes,
    where,
)
from fastbag.kernels.vectors.memory import aligned

# Chosen on benchmarks/test_options.py.
_MAX_COUNTED_ROWS = 64
_MIN_BIN_BITS = 4
_ROWS_PER_BIN = 2
MAX_WIDTH = MAX_BINS_TIMES_WIDTH >> _MIN_BIN_BITS


class Blocks(NamedTuple):
    """The working memory of this search, and what it leaves to be sorted."""

    bins: Bins
    ranks: I32  # Flat (index, lane).
    gains: F64  # Flat (edge, lane).
    # By slot: the most that a cut inside a bin can gain, and the ranks of the bins that could win.
    peaks: F64
    lows: I32
    highs: I32


class Binning(NamedTuple):
    """How a block's present rows are binned: by `(rank - low) >> shift`, unless `counted`."""

    size: int
    counted: bool  # By the number of rows with a lower rank.
    low: Lanes
    shift: Lanes


def allocate_blocks(n_rows: int, n_channels: int, n_slots: int) -> Blocks:
    return Blocks(
        bins=allocate_bins(n_rows, n_channels),
        ranks=aligned(n_rows * LANES, np.int32),
        gains=aligned((MAX_BINS + 1) * LANES),
        peaks=np.empty(n_slots),
        lows=np.empty(n_slots, np.int32),
        highs=np.empty(n_slots, np.int32),
    )


@inline
def choose_bin_bits(n_rows: int, width: int) -> int:
    bits = _MIN_BIN_BITS
    while (
        2 << bits <= MAX_BINS
        and (_ROWS_PER_BIN + width // 2) << bits <= n_rows
        and 2 * width << bits <= MAX_BINS_TIMES_WIDTH
    ):
        bits += 1
    return bits


@inline
def choose_binning(node: Node, bin_bits: int, low: Lanes, high: Lanes) -> Binning:
    low = where(high < 0, 0, low)
    span = maximum(high - low, 0)
    shift = to_lanes(0, np.int32)
    if node.size > _MAX_COUNTED_ROWS:
        shift = maximum(32 - bin_bits - leading_zeros(span), 0)
    size = lane_max(span >> shift) + 1
    return Binning(min(size, node.size), size > node.size, low, shift)


@inline
def place_rows(blocks: Blocks, node: Node, binning: Binning, missing_bin: int) -> None:
    for index in range(node.size):
        ranks = load(blocks.ranks, index * LANES)
        bins = (ranks - binning.low) >> binning.shift
        if binning.counted:
            bins = to_lanes(0, np.int32)
            for other in range(node.size):
                is_lower = load(blocks.ranks, other * LANES) & TOP_RANK < ranks
                bins = where(is_lower, bins + 1, bins)
        bins = where(ranks == MISSING, missing_bin, bins + 1)
        store(blocks.bins.cells, index * LANES, bins * LANES + lane_numbers())


@inline
def rank_at_edge(blocks: Blocks, node: Node, binning: Binning, edge: int, lane: int) -> int:
    if not binning.counted:
        low = lane_max(where(lane_numbers() == lane, binning.low, 0))
        shift = lane_max(where(lane_numbers() == lane, binning.shift, 0))
        return int(min(low + (edge << shift), TOP_RANK) - 1)
    rank = 0
    for at in range(lane, node.size * LANES, LANES):
        on_left = blocks.bins.cells[np.uint32(at)] < (edge + 1) * LANES
        rank = max(rank, where(on_left, blocks.ranks[np.uint32(at)], 0))
    return rank


@inline
def bound_bins(
    task: Task, blocks: Blocks, sides: Sides, binning: Binning, first: int, bar: float
) -> None:
    """Raise the peaks of a block, and widen its windows over the bins that can reach `bar`."""
    peaks = load(blocks.peaks, first)
    lowest, highest = to_lanes(MAX_BINS, np.int32), to_lanes(0, np.int32)
    for number in range(binning.size):
        before, after = number * LANES, (number + 1) * LANES
        scores = load(sides.scores[LEFT], before) + load(sides.scores[RIGHT], after)
        bars = load(sides.bars[LEFT], after) + load(sides.bars[RIGHT], before)
        bounds = scores + load(blocks.bins.sums, after) - task.account.score + bars
        peaks = maximum(peaks, bounds)
        lowest = where(bounds >= bar, minimum(lowest, number), lowest)
        highest = where(bounds >= bar, number, highest)
    found = (binning.shift > 0) & (lowest <= highest)
    low = binning.low + (lowest << binning.shift)
    high = binning.low + (highest << binning.shift) + ((1 << binning.shift) - 1)
    lows, highs = load(blocks.lows, first), load(blocks.highs, first)
    store(blocks.peaks, first, where(found, peaks, load(blocks.peaks, first)))
    store(blocks.lows, first, where(found, minimum(lows, low), lows))
    store(blocks.highs, first, where(found, maximum(highs, high), highs))


@inline
def least_to_matter(task: Task, best: Cut) -> float:
    """Return the bound below which no cut can win or tie. A bound is rounded too."""
    return max(best.gain, 0.0) - 2 * tie_width(task)


@inline
def search_block(
    task: Task, blocks: Blocks, sides: Sides, tried: Tried, first: int, bin_bits: int, best: Cut
) -> Cut:
    """Return the better of `best` and the best edge of the block that begins at slot `first`."""
    node, bins = task.node, blocks.bins
    low, high, missing = fetch_block(node, tried, first, blocks.ranks, as_int(0))
    store(blocks.peaks, first, to_lanes(-math.inf, np.float64))
    store(blocks.lows, first, to_lanes(TOP_RANK, np.int32))
    store(blocks.highs, first, to_lanes(0, np.int32))
    varies = lane_bits(high > low) | (lane_bits(high == low) & missing)
    if not varies:
        return best
    binning = choose_binning(node, bin_bits, low, high)
    coarse = lane_max(binning.shift) > 0
    ends = as_int(coarse or missing != 0)
    span = Span(1 - ends, binning.size + ends, varies >> LANES // 2 == 0)
    features = features_of_block(tried, first)
    directions = directions_of(task, features)
    for turn in range(1 + (missing != 0)):
        place_rows(blocks, node, binning, 0 if turn else binning.size + 1)
        score_edges(task, bins, span, sides)
        peaks = to_lanes(-math.inf, np.float64)
        for at in range(LANES, span.last * LANES, LANES):
            gains = gains_of(task, sides, at, directions)
            store(blocks.gains, at, gains)
            peaks = maximum(peaks, gains)
        peak = lane_max(peaks)
        bar = max(max(peak, best.gain) - tie_width(task), 0.0)
        if peak >= bar:
            lane = first_in_tie_order(node, features, peaks >= bar)
            edge = 1
            while blocks.gains[edge * LANES + lane] < bar:
                edge += 1
            rank = rank_at_edge(blocks, node, binning, edge, lane)
            cut = Cut(peak, feature_in(tried, first + lane), rank, turn == 1)
            best = better_cut(task, best, cut)
        if coarse:
            sum_alone(task, bins, span)
            bound_bins(task, blocks, sides, binning, first, least_to_matter(task, best))
    return best
