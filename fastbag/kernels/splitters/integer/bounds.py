"""Screen a large node with histograms, so that only a few of its rows have to be sorted.

For every bin, this computes an upper bound on the gain of any split inside the bin or at its upper
edge. A bin whose bound is below the gain of some other split cannot hold the best split.
docs/splitters.md derives the bound.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.integer_sums import ONE_SUM
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F32, I32, I64, INVALID_GAIN, TOP_RANK, Node, as_int
from fastbag.kernels.splitters.binning import bin_shift
from fastbag.kernels.splitters.features import FeatureSubset
from fastbag.kernels.splitters.integer.comparison import FLOAT32_MARGIN
from fastbag.kernels.splitters.integer.histogram import (
    MAX_CLASSES,
    MAX_INT_BINS,
    HistParams,
    IntBinning,
    IntHistogram,
    allocate_int_histogram,
    fetch_ranks,
    fill_cells,
)
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty

# A run of bins may span a gap of this many ruled-out bins, plus one for every 16 bins in the
# histogram. Sorting their rows costs less than another pass over the node.
_MIN_GAP = 1
_BINS_PER_GAP_BITS = 4


class IntBounds(NamedTuple):
    """The buffers for screening a node, and the bounds that result."""

    histogram: IntHistogram
    left_counts: I32  # Shape (class, lane), flattened: the weights before the current bin.
    bin_bounds: F32  # Shape (block, bin, lane), flattened: the bound of each bin of present rows.
    max_bounds: F32  # By slot: the highest of those bounds.
    n_bins: I32  # By slot, like the next two: the `size`, `low` and `shift` of its `IntBinning`.
    lows: I32
    shifts: I32


class SumBound(NamedTuple):
    """The norm of the sum of one side's residuals, for the splits of one bin."""

    inside: Lanes  # An upper bound on it, over all those splits.
    edge_squared: Lanes  # Its square for the split at the bin's upper edge.


def allocate_int_bounds(n_rows: int, n_slots: int) -> IntBounds:
    return IntBounds(
        histogram=allocate_int_histogram(n_rows),
        left_counts=aligned_empty(MAX_CLASSES * LANES, np.int32),
        bin_bounds=aligned_empty(n_slots * MAX_INT_BINS, np.float32),
        max_bounds=np.empty(n_slots, np.float32),
        n_bins=np.empty(n_slots, np.int32),
        lows=np.empty(n_slots, np.int32),
        shifts=np.empty(n_slots, np.int32),
    )


@inline
def bound_sum(total: Lanes, positive: Lanes, negative: Lanes, at_edge: Lanes) -> SumBound:
    """Bound a sum that starts at `total`, and can rise by `positive` and fall by `negative`."""
    edge = to_lanes(at_edge, np.float32)
    inside = to_lanes(simd.maximum(total + positive, negative - total), np.float32)
    return SumBound(inside, edge * edge)


@inline
def read_residuals(cells: I64, cell: int) -> tuple[Lanes, Lanes, Lanes]:
    """Return a bin's weight, and the absolute sums of its positive and its negative residuals."""
    above = load(cells, cell)
    below = load(cells, cell + LANES)
    weight = to_lanes(above + below, np.int32)
    return weight, to_lanes(above >> 32, np.int32), to_lanes(below >> 32, np.int32)


@inline
def read_classes(
    bounds: IntBounds, node: Node, n_groups: int, cell: int, before: Lanes
) -> tuple[Lanes, SumBound]:
    """Add a bin to `bounds.left_counts`, whose total is `before`. Return its weight and bound.

    The residual of a row is its one-hot target minus the node's class proportions. The two sides
    have opposite sums of residuals, so one bound serves both.
    """
    cells = bounds.histogram.cells
    weights = to_lanes(0, np.int64)
    for group in range(n_groups):
        weights += load(cells, cell + group * LANES)
    weight = to_lanes(weights, np.int32)
    weight_before = to_lanes(before, np.float32)
    added = to_lanes(weight, np.float32)
    at_edge = inside = to_lanes(0, np.float32)
    for group in range(n_groups):
        share = node.classes.shares[group]
        counts = to_lanes(load(cells, cell + group * LANES), np.int32)
        left = load(bounds.left_counts, group * LANES)
        store(bounds.left_counts, group * LANES, left + counts)
        residual = to_lanes(left, np.float32) - weight_before * share
        count = to_lanes(counts, np.float32)
        positive = count - count * share
        negative = (added - count) * share
        at_edge += (residual + positive - negative) * (residual + positive - negative)
        bound = simd.maximum(residual + positive, negative - residual)
        inside += bound * bound
    return weight, SumBound(simd.square_root(inside), at_edge)


@inline
def bound_bins(
    bounds: IntBounds, node: Node, params: HistParams, binning: IntBinning, missing_left: bool
) -> tuple[Lanes, Lanes]:
    """Write the bounds of a block's bins. With `missing_left`, raise those already written.

    The result is each lane's highest bound, and its highest gain at an edge that is likely to be
    allowed. Histograms do not count rows, so an edge is taken to satisfy `min_samples_leaf` if it
    would with rows of weight 2, which is above the average of a bootstrap sample.
    """
    node_weight = as_int(params.summary.weight)
    min_weight = max(node.min_rows, math.ceil(node.min_weight))
    max_weight = node_weight - min_weight
    safe_weight = max(2 * node.min_rows - 1, min_weight)
    one_rank = binning.shift == 0  # Such bins have no split inside them.
    weight_left = total = to_lanes(0, np.int32)
    max_bound = edge_gain = to_lanes(INVALID_GAIN, np.float32)
    inv_left = to_lanes(1 / min_weight, np.float32)
    for group in range(params.n_groups):
        store(bounds.left_counts, group * LANES, weight_left)
    for bin_index in range(1 - missing_left, binning.size + 1):
        cell = bin_index * params.n_groups * LANES
        if params.summary.mode == ONE_SUM:
            weight, positive, negative = read_residuals(bounds.histogram.cells, cell)
            after = total + positive - negative
            left = bound_sum(total, positive, negative, after)
            right = bound_sum(params.total - total, negative, positive, params.total - after)
            total = after
        else:
            weight, left = read_classes(bounds, node, params.n_groups, cell, weight_left)
            right = left
        may_be_allowed = (weight_left + weight >= min_weight) & (weight_left <= max_weight)
        possible = (weight > 0) & may_be_allowed
        weight_left += weight
        inv_right = 1 / to_lanes(simd.maximum(node_weight - weight_left, min_weight), np.float32)
        inside = left.inside * simd.minimum(left.inside * inv_left, params.max_residual)
        inside += right.inside * simd.minimum(right.inside * inv_right, params.max_residual)
        inv_left = 1 / to_lanes(simd.maximum(weight_left, min_weight), np.float32)
        edge = left.edge_squared * inv_left + right.edge_squared * inv_right
        if bin_index > 0:
            bound = where(possible, where(one_rank, edge, inside), INVALID_GAIN)
            at = (binning.first_slot << params.bin_bits) + (bin_index - 1) * LANES
            if missing_left:
                bound = simd.maximum(bound, load(bounds.bin_bounds, at))
            store(bounds.bin_bounds, at, bound)
            max_bound = simd.maximum(max_bound, bound)
            is_safe = simd.minimum(weight_left, node_weight - weight_left) >= safe_weight
            edge_gain = simd.maximum(edge_gain, where(is_safe, edge, INVALID_GAIN))
    return max_bound, edge_gain


@inline
def bound_block(
    bounds: IntBounds, node: Node, params: HistParams, subset: FeatureSubset, first: int
) -> Lanes:
    """Build and bound the histogram of the block at slot `first`, and store the results.

    The result is each lane's highest gain at an edge that is likely to be allowed.
    """
    low, high, missing = fetch_ranks(bounds.histogram, node, subset, first)
    varies = (high > low) | ((high == low) & ((1 << simd.lane_numbers()) & missing != 0))
    max_bound = edge_gains = to_lanes(INVALID_GAIN, np.float32)
    if simd.mask_to_bits(varies):
        low = where(high < 0, 0, low)
        span = simd.maximum(high - low, 0)
        shift = bin_shift(span, params.bin_bits)
        half = simd.mask_to_bits(varies) >> LANES // 2 == 0
        binning = IntBinning(first, simd.lane_max(span >> shift) + 1, half, low, shift)
        fill_cells(bounds.histogram, node, params, subset, binning)
        for nan_pass in range(1 + (missing != 0)):
            max_bound, edge_gain = bound_bins(bounds, node, params, binning, nan_pass == 1)
            edge_gains = simd.maximum(edge_gains, edge_gain)
        store(bounds.lows, first, low)
        store(bounds.shifts, first, shift)
        store(bounds.n_bins, first, to_lanes(binning.size, np.int32))
    store(bounds.max_bounds, first, where(varies, max_bound, INVALID_GAIN))
    return edge_gains


@inline
def less_margin(params: HistParams, root: float) -> float:
    """Return the square root of a gain, minus the most that rounding can have added to it."""
    return max(root * (1 - FLOAT32_MARGIN) - params.margin, 0.0)


@inline
def next_run(
    bounds: IntBounds, params: HistParams, slot: int, first: int, min_gain: float
) -> tuple[int, int]:
    """Return the first and last bin of the next run whose bounds are at least `min_gain`.

    The search starts at bin `first`. If there is no such run, last < first.
    """
    n_bins = bounds.n_bins[slot]
    bin_bounds = bounds.bin_bounds[((slot & -LANES) << params.bin_bits) + (slot & (LANES - 1)) :]
    while first < n_bins and bin_bounds[first * LANES] < min_gain:
        first += 1
    last = first if first < n_bins else first - 1
    for later in range(first + 1, n_bins):
        if later - last - 1 > _MIN_GAP + (n_bins >> _BINS_PER_GAP_BITS):
            break
        if bin_bounds[later * LANES] >= min_gain:
            last = later
    return first, last


@inline
def ranks_of_run(bounds: IntBounds, slot: int, first: int, last: int) -> tuple[int, int]:
    """Return the lowest and the highest rank of the window that holds a run of bins."""
    low, shift = bounds.lows[slot], bounds.shifts[slot]
    # The only split of a one-rank bin is at its upper edge, which a window starting above it holds.
    return low + (first << shift) + (shift == 0), min(low + ((last + 1) << shift), TOP_RANK) - 1
