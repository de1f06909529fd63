"""Screen eight features with floating-point histograms, and find the windows left to scan.

Where each bin holds one rank, the edges of the bins are all the candidate splits. A wider bin may
hide a better split. But the loss of a side never falls when a row joins it. So a split inside a bin
leaves at least the loss of the bins before it plus the loss of the bins after it, which bounds its
gain. Only the bins whose bound could win have to be sorted.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I32, MISSING, TOP_RANK, Node, as_int
from fastbag.kernels.splitters.binning import bin_shift
from fastbag.kernels.splitters.columns import fetch_block
from fastbag.kernels.splitters.features import FeatureSubset, feature_in, features_of_block
from fastbag.kernels.splitters.floating.gains import (
    LEFT,
    RIGHT,
    NodeContext,
    SplitPoint,
    better_point,
    directions_of,
    gains_of,
    min_tied_gain,
    tie_tolerance,
)
from fastbag.kernels.splitters.floating.histogram import (
    MAX_FLOAT_BINS,
    BinRange,
    FloatHistogram,
    allocate_float_histogram,
    score_edges,
    sum_row_scores,
)
from fastbag.kernels.splitters.ties import first_in_tie_order
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty

# Up to this size, a node gets a bin for each distinct rank (benchmarks/test_options.py).
_MAX_COUNTED_ROWS = 64


class FloatBounds(NamedTuple):
    """The buffers for screening a node, and the windows that are left to scan."""

    histogram: FloatHistogram
    ranks: I32  # Shape (index, lane), flattened.
    gains: F64  # Shape (edge, lane), flattened.
    max_bounds: F64  # By slot: an upper bound on the gain of any split inside a bin.
    lows: I32  # By slot: the lowest rank in the bins that could hold the best split.
    highs: I32  # By slot: the highest.


class FloatBinning(NamedTuple):
    """The bins of one block. A present row lies in bin `(rank - low) >> shift`, plus one.

    In a small node whose ranks are far apart, the bins are `counted` instead: a row's bin is the
    number of rows with a lower rank, plus one.
    """

    size: int  # The number of bins of present rows.
    counted: bool
    low: Lanes
    shift: Lanes


def allocate_float_bounds(n_rows: int, n_values: int, n_slots: int) -> FloatBounds:
    return FloatBounds(
        histogram=allocate_float_histogram(n_rows, n_values),
        ranks=aligned_empty(n_rows * LANES, np.int32),
        gains=aligned_empty((MAX_FLOAT_BINS + 1) * LANES),
        max_bounds=np.empty(n_slots),
        lows=np.empty(n_slots, np.int32),
        highs=np.empty(n_slots, np.int32),
    )


@inline
def choose_binning(node: Node, bin_bits: int, low: Lanes, high: Lanes) -> FloatBinning:
    """Return the bins for a block whose present ranks run from `low` to `high` in each lane."""
    low = where(high < 0, 0, low)
    span = simd.maximum(high - low, 0)
    shift = to_lanes(0, np.int32)
    if node.size > _MAX_COUNTED_ROWS:
        shift = bin_shift(span, bin_bits)
    size = simd.lane_max(span >> shift) + 1
    return FloatBinning(min(size, node.size), size > node.size, low, shift)


@inline
def assign_bins(bounds: FloatBounds, node: Node, binning: FloatBinning, missing_bin: int) -> None:
    """Write each row's cells to `bounds.histogram.cells`."""
    for index in range(node.size):
        ranks = load(bounds.ranks, index * LANES)
        bins = (ranks - binning.low) >> binning.shift
        if binning.counted:
            bins = to_lanes(0, np.int32)
            for other in range(node.size):
                is_lower = load(bounds.ranks, other * LANES) & TOP_RANK < ranks
                bins = where(is_lower, bins + 1, bins)
        bins = where(ranks == MISSING, missing_bin, bins + 1)
        store(bounds.histogram.cells, index * LANES, bins * LANES + simd.lane_numbers())


@inline
def rank_at_edge(
    bounds: FloatBounds, node: Node, binning: FloatBinning, edge: int, lane: int
) -> int:
    """Return the rank of the split at one edge of one lane."""
    if not binning.counted:
        low = simd.lane_max(where(simd.lane_numbers() == lane, binning.low, 0))
        shift = simd.lane_max(where(simd.lane_numbers() == lane, binning.shift, 0))
        return int(min(low + (edge << shift), TOP_RANK) - 1)
    rank = 0
    for at in range(lane, node.size * LANES, LANES):
        on_left = bounds.histogram.cells[np.uint32(at)] < (edge + 1) * LANES
        rank = max(rank, where(on_left, bounds.ranks[np.uint32(at)], 0))
    return rank


@inline
def widen_windows(
    ctx: NodeContext, bounds: FloatBounds, binning: FloatBinning, first: int, min_gain: float
) -> None:
    """Bound the bins of the block at slot `first`, and extend its windows over the promising ones.

    Those are the bins whose bound is at least `min_gain`. `bounds.max_bounds` is raised to match.
    The histogram must hold the sums of the row scores.
    """
    sides, max_bounds = ctx.sides, load(bounds.max_bounds, first)
    lowest, highest = to_lanes(MAX_FLOAT_BINS, np.int32), to_lanes(0, np.int32)
    for bin_index in range(binning.size):
        before, after = bin_index * LANES, (bin_index + 1) * LANES
        scores = load(sides.scores[LEFT], before) + load(sides.scores[RIGHT], after)
        penalties = load(sides.penalties[LEFT], after) + load(sides.penalties[RIGHT], before)
        bin_bounds = scores + load(bounds.histogram.sums, after) - ctx.summary.score + penalties
        max_bounds = simd.maximum(max_bounds, bin_bounds)
        lowest = where(bin_bounds >= min_gain, simd.minimum(lowest, bin_index), lowest)
        highest = where(bin_bounds >= min_gain, bin_index, highest)
    may_win = (binning.shift > 0) & (lowest <= highest)
    low = binning.low + (lowest << binning.shift)
    high = binning.low + (highest << binning.shift) + ((1 << binning.shift) - 1)
    lows, highs = load(bounds.lows, first), load(bounds.highs, first)
    store(bounds.max_bounds, first, where(may_win, max_bounds, load(bounds.max_bounds, first)))
    store(bounds.lows, first, where(may_win, simd.minimum(lows, low), lows))
    store(bounds.highs, first, where(may_win, simd.maximum(highs, high), highs))


@inline
def min_useful_bound(ctx: NodeContext, best: SplitPoint) -> float:
    """Return the bound below which no split can win or tie, allowing for the bound's rounding."""
    return max(best.gain, 0.0) - 2 * tie_tolerance(ctx)


@inline
def search_block(
    ctx: NodeContext,
    bounds: FloatBounds,
    subset: FeatureSubset,
    first: int,
    bin_bits: int,
    best: SplitPoint,
) -> SplitPoint:
    """Return the better of `best` and the best edge in the block that begins at slot `first`.

    It also writes the block's bounds and windows to `bounds`.
    """
    node, histogram = ctx.node, bounds.histogram
    low, high, missing = fetch_block(node, subset, first, bounds.ranks, as_int(0))
    store(bounds.max_bounds, first, to_lanes(-math.inf, np.float64))
    store(bounds.lows, first, to_lanes(TOP_RANK, np.int32))
    store(bounds.highs, first, to_lanes(0, np.int32))
    varying_lanes = simd.mask_to_bits(high > low) | (simd.mask_to_bits(high == low) & missing)
    if not varying_lanes:
        return best
    binning = choose_binning(node, bin_bits, low, high)
    has_wide_bins = simd.lane_max(binning.shift) > 0
    # An extra bin at each end holds the missing rows, and gives every wide bin two scored edges.
    end_bins = as_int(has_wide_bins or missing != 0)
    bins = BinRange(1 - end_bins, binning.size + end_bins, varying_lanes >> LANES // 2 == 0)
    features = features_of_block(subset, first)
    directions = directions_of(ctx, features)
    for nan_pass in range(1 + (missing != 0)):
        assign_bins(bounds, node, binning, 0 if nan_pass else binning.size + 1)
        score_edges(ctx, histogram, bins)
        max_gains = to_lanes(-math.inf, np.float64)
        for at in range(LANES, bins.last * LANES, LANES):
            gains = gains_of(ctx, at, directions)
            store(bounds.gains, at, gains)
            max_gains = simd.maximum(max_gains, gains)
        max_gain = simd.lane_max(max_gains)
        min_gain = min_tied_gain(ctx, max_gain, best)
        if max_gain >= min_gain:
            lane = first_in_tie_order(node, features, max_gains >= min_gain)
            edge = 1
            while bounds.gains[edge * LANES + lane] < min_gain:
                edge += 1
            rank = rank_at_edge(bounds, node, binning, edge, lane)
            point = SplitPoint(max_gain, feature_in(subset, first + lane), rank, nan_pass == 1)
            best = better_point(ctx, best, point)
        if has_wide_bins:
            sum_row_scores(ctx, histogram, bins)
            widen_windows(ctx, bounds, binning, first, min_useful_bound(ctx, best))
    return best
