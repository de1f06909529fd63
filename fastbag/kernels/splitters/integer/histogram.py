"""Build histograms of a node's rows over bins of ranks, for eight features at a time.

The cells have shape (bin, group, lane), and bin 0 holds the missing rows. In `CLASS_COUNTS` mode a
group is a class, and a cell sums weights. In `ONE_SUM` mode the two groups are the rows above and
below the mean. A cell then sums their coarse absolute residuals in its upper 32 bits, and their
weights in its lower 32 bits.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.integer_sums import CLASS_COUNTS, IntSummary
from fastbag.kernels.criteria.summary import load_classes, load_counts, load_weights
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import I32, I64, MISSING, TOP_RANK, Node, as_int
from fastbag.kernels.splitters.binning import MIN_BIN_BITS, choose_bin_bits
from fastbag.kernels.splitters.columns import fetch_block
from fastbag.kernels.splitters.features import FeatureSubset
from fastbag.kernels.splitters.integer.comparison import (
    ROW_ROUNDING,
    coarse_residuals,
    coarse_scale,
)
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty

MAX_INT_BINS = 256
_ROWS_PER_BIN = 3  # With two groups. It grows in proportion to their number.
_MAX_SUMS = 4096  # Bins times groups.
MAX_CLASSES = _MAX_SUMS >> MIN_BIN_BITS

# A larger node is read twice, in chunks of this size, which saves each thread 44 bytes a row.
CHUNK_ROWS = 1 << 16

_MAX_COARSE_SUM = 2.0**30  # Half the range of int32, so that rounding cannot overflow it.
_SHARE_ROUNDING = 2e-6  # Times the node's weight: the margin for float32 class proportions.


class IntHistogram(NamedTuple):
    """The histogram of one block, and the inputs to it for one chunk of the node's rows."""

    amounts: I64  # By index: what the row adds to its cell.
    groups: I32  # By index: the offset of the row's group within a bin.
    ranks: I32  # Shape (index, lane), flattened.
    cells: I64


class HistParams(NamedTuple):
    """The shape of a node's histograms, and the relation of their coarse sums to the exact ones.

    For any split, sqrt(coarse gain) is within `margin` of `scale * sqrt(exact gain)`.
    """

    summary: IntSummary
    n_groups: int
    bin_bits: int
    scale: float
    margin: float
    max_residual: float  # An upper bound on the norm of a coarse residual, per unit of weight.
    total: int  # The sum of all coarse residuals. Without rounding, it would be zero.


class IntBinning(NamedTuple):
    """The bins of one block. A present row lies in bin `(rank - low) >> shift`, plus one."""

    first_slot: int
    size: int  # The number of bins of present rows.
    half: bool  # Whether only the first four lanes are needed.
    low: Lanes
    shift: Lanes


def allocate_int_histogram(n_rows: int) -> IntHistogram:
    rows = min(n_rows, CHUNK_ROWS) + LANES
    return IntHistogram(
        amounts=aligned_empty(rows, np.int64),
        groups=aligned_empty(rows, np.int32),
        ranks=aligned_empty(rows * LANES, np.int32),
        cells=aligned_empty((_MAX_SUMS + MAX_CLASSES) * LANES, np.int64),
    )


@inline
def chunk_of(node: Node, start: int) -> Node:
    """Return a view of the node that holds one chunk of its rows, from index `start` on."""
    return Node(
        key=node.key,
        start=node.start + start,
        size=min(node.size - start, CHUNK_ROWS),
        tiles=node.tiles,
        rows=node.rows[start:],
        weights=node.weights[start:],
        targets=node.targets[start:],
        min_rows=node.min_rows,
        min_weight=node.min_weight,
        min_value=node.min_value,
        max_value=node.max_value,
        value=node.value,
        residuals=node.residuals[start:],
        classes=node.classes,
    )


@inline
def group_rows(hist: IntHistogram, chunk: Node, summary: IntSummary, scale: float) -> int:
    """Fill `amounts` and `groups`, which all blocks share, and return the coarse residuals' sum."""
    if summary.mode == CLASS_COUNTS:
        for offset in range(0, chunk.size, LANES):
            positions = simd.gather(chunk.classes.positions, load_classes(chunk, offset))
            store(hist.groups, offset, positions * LANES)
            store(hist.amounts, offset, load_counts(chunk, offset))
        return 0
    totals = to_lanes(0, np.int32)
    for offset in range(0, chunk.size, LANES):
        weights = load_weights(chunk, offset)
        coarse = coarse_residuals(summary, weights, load(chunk.residuals, offset), scale)
        totals += coarse
        magnitudes = to_lanes(simd.maximum(coarse, 0 - coarse), np.int64)
        counts = to_lanes(to_lanes(weights, np.int32), np.int64)
        store(hist.amounts, offset, magnitudes << 32 | counts)
        store(hist.groups, offset, where(coarse < 0, to_lanes(LANES, np.int32), 0))
    return as_int(simd.lane_sum(totals))


@inline
def prepare_histogram(hist: IntHistogram, node: Node, summary: IntSummary) -> HistParams:
    """Prepare the node's rows for `fill_cells`, and return the parameters of its histograms."""
    scale = coarse_scale(summary, _MAX_COARSE_SUM)
    total = 0
    for start in range(0, node.size, CHUNK_ROWS):
        total += group_rows(hist, chunk_of(node, start), summary, scale)
    if summary.mode == CLASS_COUNTS:
        n_groups, scale, max_residual = summary.n_classes, 1.0, math.sqrt(2)
        margin = _SHARE_ROUNDING * summary.weight
    else:
        n_groups, max_residual = 2, summary.max_residual * scale + 1
        margin = ROW_ROUNDING * math.sqrt(node.size)
    rows_per_two_bins = _ROWS_PER_BIN * n_groups
    bin_bits = choose_bin_bits(2 * node.size, rows_per_two_bins, n_groups, MAX_INT_BINS, _MAX_SUMS)
    return HistParams(summary, n_groups, bin_bits, scale, margin, max_residual, total)


@inline
def fetch_ranks(
    hist: IntHistogram, node: Node, subset: FeatureSubset, first: int
) -> tuple[Lanes, Lanes, int]:
    """Call `fetch_block` on each chunk and merge the results. `hist.ranks` keeps the last one."""
    low, high, missing = to_lanes(TOP_RANK, np.int32), to_lanes(MISSING, np.int32), 0
    for start in range(0, node.size, CHUNK_ROWS):
        chunk = chunk_of(node, start)
        lowest, highest, missing_lanes = fetch_block(chunk, subset, first, hist.ranks, as_int(0))
        low, high = simd.minimum(low, lowest), simd.maximum(high, highest)
        missing |= missing_lanes
    return low, high, missing


@inline
def cells_of(hist: IntHistogram, index: int, stride: int, binning: IntBinning) -> Lanes:
    """Return the cell of one row in each of the eight lanes."""
    ranks = load(hist.ranks, index * LANES)
    bin_of_present = simd.maximum((ranks - binning.low) >> binning.shift, -1)
    return bin_of_present * stride + (simd.lane_numbers() + stride) + hist.groups[index]


@inline
def add_rows(hist: IntHistogram, count: int, stride: int, binning: IntBinning) -> None:
    """Add the first `count` rows of the current chunk to their cells."""
    # Addresses are computed two rows ahead. `vectors/selection.py` explains why loads would stall.
    cells = cells_of(hist, as_int(0), stride, binning)
    following = cells_of(hist, as_int(1), stride, binning)
    for index in range(count):
        later = cells_of(hist, index + 2, stride, binning)
        if binning.half:
            simd.add_at_half(hist.cells, cells, hist.amounts[index])
        else:
            simd.add_at(hist.cells, cells, hist.amounts[index])
        cells, following = following, later


@inline
def fill_cells(
    hist: IntHistogram, node: Node, params: HistParams, subset: FeatureSubset, binning: IntBinning
) -> None:
    """Build the histogram of one block in `hist.cells`. `fetch_ranks` must come first."""
    stride = params.n_groups * LANES
    for cell in range(0, (binning.size + 1) * stride, LANES):
        store(hist.cells, cell, to_lanes(0, np.int64))
    for start in range(0, node.size, CHUNK_ROWS):
        chunk = chunk_of(node, start)
        if node.size > CHUNK_ROWS:
            fetch_block(chunk, subset, binning.first_slot, hist.ranks, as_int(0))
            group_rows(hist, chunk, params.summary, params.scale)
        add_rows(hist, chunk.size, stride, binning)
