"""Build floating-point histograms of eight features at a time, and score the edges of the bins.

Present rows fill the bins from 1 on. Missing rows lie in bin 0 to go left, or after the last bin to
go right. Edge `e` is the split between bins `e` and `e + 1`.

Each side is summed from its own end. Subtracting a heavy side from the node's total would lose a
light side in the rounding error.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.row_statistics import OutputStats, is_classification, output_stats
from fastbag.kernels.criteria.scores import OutputSums, class_terms
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I32, Node, as_int
from fastbag.kernels.splitters.binning import MIN_BIN_BITS, choose_bin_bits
from fastbag.kernels.splitters.floating.gains import (
    LEFT,
    RIGHT,
    NodeContext,
    penalise_few_rows,
    record_sides,
)
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes
from fastbag.kernels.vectors.memory import aligned_empty

MAX_FLOAT_BINS = 1024
_MAX_SUMS = 8192  # Bins times the sums in each.
MAX_SUMS_PER_BIN = _MAX_SUMS >> MIN_BIN_BITS
_ROWS_PER_BIN = 2  # Plus one for every two sums in a bin (benchmarks/test_options.py).


class FloatHistogram(NamedTuple):
    """The histogram of one block and one output. All arrays are flattened."""

    cells: I32  # Shape (index, lane): the row's bin times `LANES`, plus the lane.
    sums: F64  # Shape (group, bin, lane): a weight, or in regression a (weight, residuals) pair.
    running: F64  # Shape (class, lane): the class weights of the side so far.


class BinRange(NamedTuple):
    """The bins that may hold rows, from `first` to `last` inclusive."""

    first: int
    last: int
    half: bool  # Whether only the first four lanes are needed.


def allocate_float_histogram(n_rows: int, n_values: int) -> FloatHistogram:
    return FloatHistogram(
        cells=aligned_empty(n_rows * LANES, np.int32),
        sums=aligned_empty((2 * _MAX_SUMS + 3 * (n_values + 4)) * LANES),
        running=aligned_empty(n_values * LANES),
    )


@inline
def float_bin_bits(n_rows: int, n_sums: int) -> int:
    """Return log2 of the number of bins for a node whose bins hold `n_sums` sums each."""
    return choose_bin_bits(n_rows, _ROWS_PER_BIN + n_sums // 2, n_sums, MAX_FLOAT_BINS, _MAX_SUMS)


@inline
def group_stride(bins: BinRange) -> int:
    """Return the number of cells in one group of a histogram."""
    return (bins.last + 1) * LANES


@inline
def clear_sums(sums: F64, bins: BinRange, n_sums: int) -> None:
    for cell in range(0, n_sums * group_stride(bins), LANES):
        store(sums, cell, to_lanes(0, np.float64))


@inline
def add_row(hist: FloatHistogram, bins: BinRange, index: int, group: int, amount: float) -> None:
    """Add `amount` to one row's cell in each lane, within one group."""
    sums = hist.sums[np.uint32(group * group_stride(bins)) :]
    cells = load(hist.cells, index * LANES)
    if bins.half:
        simd.add_at_half(sums, cells, amount)
    else:
        simd.add_at(sums, cells, amount)


@inline
def fill_histogram(hist: FloatHistogram, bins: BinRange, output: OutputStats, node: Node) -> None:
    """Build the histogram of one output in `hist.sums`."""
    has_classes = is_classification(output.kind)
    clear_sums(hist.sums, bins, output.n_groups if has_classes else 2 * output.n_groups)
    if has_classes:
        for index in range(node.size):
            add_row(hist, bins, index, output.groups[index], node.weights[index])
        return
    for index in range(node.size):
        cells = load(hist.cells, index * LANES)
        if output.n_groups > 1:
            cells += output.groups[index] * group_stride(bins)
        if bins.half:
            simd.add_pair_at_half(hist.sums, cells, node.weights[index], output.residuals[index])
        else:
            simd.add_pair_at(hist.sums, cells, node.weights[index], output.residuals[index])


@inline
def load_pairs(sums: F64, cell: int) -> tuple[Lanes, Lanes]:
    """Return the weights and the sums of residuals of eight regression cells."""
    return simd.deinterleave(load(sums, 2 * cell), load(sums, 2 * cell + LANES))


@inline
def score_output(
    ctx: NodeContext, output: OutputStats, hist: FloatHistogram, bins: BinRange
) -> None:
    """Accumulate the bins from each end, and add one output's scores to every edge."""
    stride = group_stride(bins)
    for side in range(RIGHT + 1):
        first = others = total = to_lanes(0, np.float64)
        for step in range(bins.last - bins.first):
            cell = (bins.first + step if side == LEFT else bins.last - step) * LANES
            if not is_classification(output.kind):
                weights, residuals = load_pairs(hist.sums, cell)
                first, total = first + weights, total + residuals
                if output.n_groups == 2:
                    weights, residuals = load_pairs(hist.sums, stride + cell)
                    others, total = others + weights, total + residuals
            elif output.n_groups == 2:
                first += load(hist.sums, cell)
                others += load(hist.sums, stride + cell)
            else:
                first += load(hist.sums, cell)
                others = total = to_lanes(0, np.float64)
                for group in range(1, output.n_groups):
                    weights = load(hist.sums, group * stride + cell)
                    if step:
                        weights += load(hist.running, group * LANES)
                    store(hist.running, group * LANES, weights)
                    others += weights
                    total += class_terms(output.kind, ctx.summary.scale, weights)
            record_sides(ctx, output, side, cell - side * LANES, OutputSums(first, others, total))


@inline
def score_edges(ctx: NodeContext, hist: FloatHistogram, bins: BinRange) -> None:
    """Fill `ctx.sides`, in the shape (edge, lane), for the bins that `hist.cells` assigns."""
    for active in range(ctx.summary.n_active):
        output = output_stats(ctx.criterion, ctx.row_stats, active)
        fill_histogram(hist, bins, output, ctx.node)
        score_output(ctx, output, hist, bins)
    if ctx.node.min_rows > 1:  # `min_samples_leaf` needs a histogram of row counts.
        clear_sums(hist.sums, bins, as_int(1))
        for index in range(ctx.node.size):
            add_row(hist, bins, index, as_int(0), 1.0)
        n_left = to_lanes(0, np.float64)
        for cell in range(bins.first * LANES, bins.last * LANES, LANES):
            n_left += load(hist.sums, cell)
            penalise_few_rows(ctx, cell, n_left)


@inline
def sum_row_scores(ctx: NodeContext, hist: FloatHistogram, bins: BinRange) -> None:
    """Overwrite `hist.sums`, in the shape (bin, lane), with the sums of the row scores."""
    clear_sums(hist.sums, bins, as_int(1))
    if not is_classification(ctx.criterion.kind):
        for index in range(ctx.node.size):
            add_row(hist, bins, index, as_int(0), ctx.row_stats.row_scores[index])
