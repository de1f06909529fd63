"""Sum a node's rows into bins of ranks, eight features at a time.

A cell is (bin, group, lane), and bin 0 holds the missing rows. Under `CLASS_COUNTS` a group is a
class, and a cell sums weights. Under `ONE_SUM` the two groups are the rows above and below the
mean, and a cell sums their coarse absolute residuals in its upper half and weights in its lower.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.summary import (
    CLASS_COUNTS,
    Summary,
    load_channels,
    load_counts,
    load_weights,
)
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import I32, I64, MISSING, TOP_RANK, Node, as_int
from fastbag.kernels.splitters.features import Tried, fetch_block
from fastbag.kernels.vectors.lanes import (
    LANES,
    Lanes,
    add_at,
    add_at_half,
    gather,
    lane_numbers,
    lane_sum,
    load,
    maximum,
    minimum,
    rounded,
    store,
    to_lanes,
    where,
)
from fastbag.kernels.vectors.memory import aligned

_MIN_BIN_BITS = 4
_MAX_BIN_BITS = 8
MAX_BINS = 2**_MAX_BIN_BITS
_ROWS_PER_BIN = 3  # At least, and for twice as many groups twice as many.
_MAX_BINS_TIMES_GROUPS = 4096
MAX_CLASSES = _MAX_BINS_TIMES_GROUPS >> _MIN_BIN_BITS

CHUNK = 1 << 16  # A larger node is read twice, which saves each thread 44 bytes for each row.

_MAX_COARSE_SUM = 2.0**30  # Of absolute residuals. Half an int32, so that rounding cannot fill it.
_ROW_ROUNDING = 0.51  # A half for rounding a residual, and a little for computing it.
_SHARE_ROUNDING = 2e-6  # Of the node's weight: what float32 shares can move the root of a gain.


class Histogram(NamedTuple):
    """The working memory of one block's histogram."""

    # For up to `CHUNK` rows of the node at a time.
    amounts: I64  # By index: what the row adds to its cell.
    groups: I32  # By index: where the row's group begins in a bin.
    ranks: I32  # Flat (index, lane).
    cells: I64


class Screen(NamedTuple):
    """The shape of a node's histograms, and how their coarse sums relate to the exact ones."""

    n_groups: int
    bin_bits: int
    scale: float  # The root of a coarse gain is this times the root of the exact gain,
    slack: float  # give or take this.
    extent: float  # The most that a unit of weight adds to the length of a sum.
    total: int  # The sum of all coarse residuals, which rounding keeps from being zero.


class Bins(NamedTuple):
    """How a block's ranks are divided: bin `(rank - low) >> shift`, from 0."""

    first_slot: int
    size: int
    half: bool  # Whether only the first four lanes matter.
    low: Lanes
    shift: Lanes


def allocate_histogram(n_rows: int) -> Histogram:
    rows = min(n_rows, CHUNK) + LANES
    return Histogram(
        amounts=aligned(rows, np.int64),
        groups=aligned(rows, np.int32),
        ranks=aligned(rows * LANES, np.int32),
        cells=aligned((_MAX_BINS_TIMES_GROUPS + MAX_CLASSES) * LANES, np.int64),
    )


@inline
def choose_bin_bits(n_rows: int, n_groups: int) -> int:
    bits = _MIN_BIN_BITS
    while (
        bits < _MAX_BIN_BITS
        and _ROWS_PER_BIN * n_groups << bits <= 2 * n_rows
        and 2 * n_groups << bits <= _MAX_BINS_TIMES_GROUPS
    ):
        bits += 1
    return bits


@inline
def chunk_of(node: Node, start: int) -> Node:
    return Node(
        key=node.key,
        first=node.first + start,
        size=min(node.size - start, CHUNK),
        tiles=node.tiles,
        rows=node.rows[start:],
        weights=node.weights[start:],
        targets=node.targets[start:],
        min_rows=node.min_rows,
        min_weight=node.min_weight,
        floor=node.floor,
        ceiling=node.ceiling,
        value=node.value,
        residuals=node.residuals[start:],
        classes=node.classes,
    )


@inline
def group_by_class(histogram: Histogram, chunk: Node) -> None:
    for offset in range(0, chunk.size, LANES):
        places = gather(chunk.classes.places, load_channels(chunk, offset))
        store(histogram.groups, offset, places * LANES)
        store(histogram.amounts, offset, load_counts(chunk, offset))


@inline
def group_by_sign(histogram: Histogram, chunk: Node, summary: Summary, scale: float) -> int:
    mean = summary.spread.total / summary.weight
    totals = to_lanes(0, np.int32)
    for offset in range(0, chunk.size, LANES):
        weights = load_weights(chunk, offset)
        residuals = rounded((load(chunk.residuals, offset) - weights * mean) * scale)
        coarse = to_lanes(residuals, np.int32)
        totals += coarse
        magnitudes = to_lanes(maximum(coarse, 0 - coarse), np.int64)
        whole_weights = to_lanes(to_lanes(weights, np.int32), np.int64)
        store(histogram.amounts, offset, magnitudes << 32 | whole_weights)
        store(histogram.groups, offset, where(coarse < 0, to_lanes(LANES, np.int32), 0))
    return as_int(lane_sum(totals))


@inline
def group_rows(histogram: Histogram, chunk: Node, summary: Summary, scale: float) -> int:
    """Fill `amounts` and `groups`, which serve all blocks. Return the coarse residuals' sum."""
    if summary.mode == CLASS_COUNTS:
        group_by_class(histogram, chunk)
        return 0
    return group_by_sign(histogram, chunk, summary, scale)


@inline
def begin_screen(histogram: Histogram, node: Node, summary: Summary) -> Screen:
    # By Cauchy-Schwarz, the square root is at least the sum of absolute weighted residuals.
    scale = _MAX_COARSE_SUM / math.sqrt(summary.weight * summary.spread.squares + 1)
    total = 0
    for start in range(0, node.size, CHUNK):
        total += group_rows(histogram, chunk_of(node, start), summary, scale)
    if summary.mode == CLASS_COUNTS:
        return Screen(
            n_groups=summary.n_classes,
            bin_bits=choose_bin_bits(node.size, summary.n_classes),
            scale=1.0,
            slack=_SHARE_ROUNDING * summary.weight,
            extent=math.sqrt(2),
            total=0,
        )
    return Screen(
        n_groups=2,
        bin_bits=choose_bin_bits(node.size, as_int(2)),
        scale=scale,
        slack=_ROW_ROUNDING * math.sqrt(node.size),  # A gain's root is a seminorm of the residuals.
        extent=summary.spread.extent * scale + 1,
        total=total,
    )


@inline
def fetch_ranks(
    histogram: Histogram, node: Node, tried: Tried, first: int
) -> tuple[Lanes, Lanes, int]:
    """Do as `fetch_block` does, for a node of any size. Only the last chunk's ranks are kept."""
    low, high, missing = to_lanes(TOP_RANK, np.int32), to_lanes(MISSING, np.int32), 0
    for start in range(0, node.size, CHUNK):
        found = fetch_block(chunk_of(node, start), tried, first, histogram.ranks, as_int(0))
        low, high, missing = minimum(low, found[0]), maximum(high, found[1]), missing | found[2]
    return low, high, missing


@inline
def cells_of(histogram: Histogram, index: int, stride: int, bins: Bins) -> Lanes:
    ranks = load(histogram.ranks, index * LANES)
    bin_of_present = maximum((ranks - bins.low) >> bins.shift, -1)
    return bin_of_present * stride + (lane_numbers() + stride) + histogram.groups[index]


@inline
def add_rows(histogram: Histogram, count: int, stride: int, bins: Bins) -> None:
    # Cells are found two rows ahead: see selection.py for why a load should not follow its store.
    cells = cells_of(histogram, as_int(0), stride, bins)
    following = cells_of(histogram, as_int(1), stride, bins)
    for index in range(count):
        later = cells_of(histogram, index + 2, stride, bins)
        if bins.half:
            add_at_half(histogram.cells, cells, histogram.amounts[index])
        else:
            add_at(histogram.cells, cells, histogram.amounts[index])
        cells, following = following, later


@inline
def fill_cells(
    histogram: Histogram, node: Node, summary: Summary, screen: Screen, tried: Tried, bins: Bins
) -> None:
    """Sum the node's rows into their cells, after `fetch_ranks`."""
    stride = screen.n_groups * LANES
    for cell in range(0, (bins.size + 1) * stride, LANES):
        store(histogram.cells, cell, to_lanes(0, np.int64))
    for start in range(0, node.size, CHUNK):
        chunk = chunk_of(node, start)
        if node.size > CHUNK:
            fetch_block(chunk, tried, bins.first_slot, histogram.ranks, as_int(0))
            group_rows(histogram, chunk, summary, screen.scale)
        add_rows(histogram, chunk.size, stride, bins)
