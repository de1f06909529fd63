"""Count a node's rows in a contingency table of class by rank, for a block of up to eight features.

This is the AVC-set of RainForest (Gehrke, Ramakrishnan and Ganti, 1998). The table has a *line* for
each class present, then a line of their sums, and then a line that counts rows if
`min_samples_leaf` needs one. The features lie end to end in each line. A feature has one cell for
NaN, followed by a cell for each rank in its range, or for each bin of ranks if the range is wide.

The finished table holds prefix sums along its lines. So the weight of a class on the left of a
split is the difference of two cells.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.growing.gini.bag import (
    MAX_CLASSES,
    RANK_MASK,
    NodeRows,
    RankRanges,
    class_of,
    weight_of,
)
from fastbag.kernels.growing.gini.node import GiniNode
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import I32, U32, as_int
from fastbag.kernels.ranking.rank_rows import FEATURES_PER_LOAD, RankRows
from fastbag.kernels.splitters.binning import bin_shift, choose_bin_bits
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty
from fastbag.kernels.vectors.scans import broadcast_last, prefix_sum

CELLS_PER_LOAD = 16
FIRST_CELL = 2  # A line begins with an empty cell, so that every prefix sum has one before it.
# These were chosen on the real tables in benchmarks/test_forests.py.
_MAX_BINS = 512
_MAX_CELLS = 4096  # Of one feature, over all classes.
_ROWS_PER_BIN = 2
_MAX_RANKS_PER_ROW = 4  # A feature is binned if its range holds more ranks than this.
_STRIP_ROWS = 128
MAX_BLOCK_CELLS = LANES * (_MAX_BINS + 1)  # Of one line.


class ContingencyTable(NamedTuple):
    """The cells of a table, and the buffers for filling it."""

    cells: I32  # Shape (line, cell), flattened.
    lines: I32  # By class index: where its line begins.
    strip: I32  # Shape (row of the strip, lane), flattened: the row's cells within a line.


class BlockLayout(NamedTuple):
    """Where the features of a block lie in the lines of their table. Each array is by lane."""

    starts: I32  # The cell of the feature's first bin. The one before it holds NaN.
    lows: I32  # A present row lies in the bin `(rank - low) >> shift`.
    shifts: I32


class Segment(NamedTuple):
    """One feature's cells in the lines of a table."""

    feature: int
    start: int
    stop: int
    low: int
    shift: int
    has_missing: bool
    width: int  # Of a line.


def allocate_table(n_classes: int, n_cells: int) -> ContingencyTable:
    """Return a table with room for `n_cells` in each line."""
    # Vector loads overrun the last line.
    size = (n_classes + 2) * (n_cells + FIRST_CELL + CELLS_PER_LOAD) + CELLS_PER_LOAD
    return ContingencyTable(
        cells=aligned_empty(size, np.int32),
        lines=np.empty(MAX_CLASSES, np.int32),
        strip=aligned_empty(_STRIP_ROWS * LANES, np.int32),
    )


def allocate_layout() -> BlockLayout:
    return BlockLayout(*np.empty((3, LANES + 1), np.int32))


@inline
def line_width(n_cells: int) -> int:
    """Return the width of a line for this many cells after the empty one, in whole vectors."""
    return (n_cells + CELLS_PER_LOAD) & -CELLS_PER_LOAD


@inline
def lay_out(
    layout: BlockLayout, node: GiniNode, ranges: RankRanges, features: Lanes, n_features: int
) -> int:
    """Choose the bins of a block's features and their cells, and return the width of a line."""
    lows = to_lanes(simd.gather(ranges.lows, features), np.int32) + 1
    spans = to_lanes(simd.gather(ranges.highs, features), np.int32) - lows
    bits = choose_bin_bits(
        node.size, as_int(_ROWS_PER_BIN), node.n_classes, as_int(_MAX_BINS), as_int(_MAX_CELLS)
    )
    max_ranks = min(_MAX_RANKS_PER_ROW * node.size, _MAX_BINS, _MAX_CELLS // node.n_classes)
    shifts = where(spans < max_ranks, 0, bin_shift(spans, bits))
    n_cells = where(simd.lane_numbers() < n_features, (spans >> shifts) + 2, 0)
    layout.starts[0] = FIRST_CELL
    store(layout.starts, 1, prefix_sum(n_cells) + FIRST_CELL)
    store(layout.lows, 0, lows)
    store(layout.shifts, 0, shifts)
    return line_width(as_int(simd.lane_sum(n_cells)))


@inline
def segment_of(
    table: ContingencyTable,
    layout: BlockLayout,
    node: GiniNode,
    width: int,
    lane: int,
    feature: int,
) -> Segment:
    """Return the segment of one lane in a finished table."""
    start = as_int(layout.starts[lane])
    weights = table.cells[np.uint32(node.n_classes * width + start - FIRST_CELL) :]
    return Segment(
        feature=feature,
        start=start,
        stop=as_int(layout.starts[lane + 1] - 1),
        low=as_int(layout.lows[lane]),
        shift=as_int(layout.shifts[lane]),
        has_missing=weights[1] > weights[0],
        width=width,
    )


@inline
def pick_ranks(ranks: RankRows, row: int, features: Lanes, half: bool) -> Lanes:
    """Return a row's ranks in eight features. With `half`, only the first four are needed."""
    if ranks.stride <= 2 * FEATURES_PER_LOAD:
        pairs = simd.permuted(
            simd.as_pairs(load(ranks.ranks, row, FEATURES_PER_LOAD)), features >> 1 & 7
        )
        if ranks.stride > FEATURES_PER_LOAD:
            more = simd.as_pairs(load(ranks.ranks, row + FEATURES_PER_LOAD, FEATURES_PER_LOAD))
            pairs = where(
                features < FEATURES_PER_LOAD, pairs, simd.permuted(more, features >> 1 & 7)
            )
        return pairs >> ((features & 1) << 4) & RANK_MASK
    cells = ranks.ranks[row:]
    picked = simd.gather_half(cells, features) if half else simd.gather(cells, features)
    return to_lanes(picked, np.int32)


@inline
def clear_table(table: ContingencyTable, classes: U32, width: int, n_cells: int) -> None:
    """Start a table of zeros for a node with this class list."""
    for position in range(len(classes)):
        table.lines[class_of(classes[position])] = position * width
    for cell in range(0, n_cells, CELLS_PER_LOAD):
        store(table.cells, cell, to_lanes(0, np.int32, CELLS_PER_LOAD))


@inline
def add_row(line: I32, cells: I32, n_features: int, amount: int) -> None:
    """Add an amount to a row's cell for each feature.

    The branches are predictable, and cost less than a loop. Reading four cells before the first
    addition keeps those loads from waiting for its store.
    """
    first, second, third, fourth = cells[0], cells[1], cells[2], cells[3]
    line[np.uint32(first)] += amount
    if n_features > 1:
        line[np.uint32(second)] += amount
    if n_features > 2:
        line[np.uint32(third)] += amount
    if n_features > 3:
        line[np.uint32(fourth)] += amount


@inline
def count_rows(
    table: ContingencyTable,
    layout: BlockLayout,
    node: GiniNode,
    ranks: RankRows,
    view: NodeRows,
    features: Lanes,
    n_features: int,
    width: int,
) -> None:
    """Fill a table with the weights of a node's rows, and if the node needs it, their numbers.

    One loop computes the cells of a strip of rows, and a second adds to them. If one loop did both,
    its loads would stall, as `vectors/selection.py` explains. Additions to one cell must wait for
    each other, so a node with many rows for each cell counts its odd rows in a second table.
    """
    starts, lows, shifts = load(layout.starts, 0), load(layout.lows, 0), load(layout.shifts, 0)
    half, n_cells = n_features <= LANES // 2, (node.n_classes + 2) * width
    second_table = n_cells if node.size >= n_cells else 0
    clear_table(table, view.classes, width, n_cells + second_table)
    for first in range(0, view.size, _STRIP_ROWS):
        rows, labels = view.rows[np.uint32(first) :], view.labels[np.uint32(first) :]
        count = min(_STRIP_ROWS, view.size - first)
        for index in range(count):
            bins = (pick_ranks(ranks, rows[index], features, half) - lows) >> shifts
            store(table.strip, index * LANES, simd.maximum(bins, -1) + starts)
        for lane in range(0, n_features, LANES // 2):
            strip = table.strip[np.uint32(lane) :]
            for index in range(count):
                line = as_int(table.lines[class_of(labels[index])]) + (index & 1) * second_table
                cells = strip[np.uint32(index * LANES) :]
                add_row(
                    table.cells[np.uint32(line) :],
                    cells,
                    n_features - lane,
                    weight_of(labels[index]),
                )
            for index in range(count if node.min_rows > 1 else 0):
                line = n_cells - width + (index & 1) * second_table
                add_row(
                    table.cells[np.uint32(line) :],
                    strip[np.uint32(index * LANES) :],
                    n_features - lane,
                    as_int(1),
                )
    for cell in range(0, second_table, CELLS_PER_LOAD):
        both = load(table.cells, cell, CELLS_PER_LOAD) + load(
            table.cells, second_table + cell, CELLS_PER_LOAD
        )
        store(table.cells, cell, both)


@inline
def accumulate(table: ContingencyTable, node: GiniNode, width: int) -> None:
    """Turn the counts into prefix sums, and write the line of their sums over the classes."""
    cells, weights_line = table.cells, node.n_classes * width
    for position in range(node.n_classes + (node.min_rows > 1)):
        is_class = position < node.n_classes
        line, carry = (position + (not is_class)) * width, to_lanes(0, np.int32, CELLS_PER_LOAD)
        for cell in range(0, width, CELLS_PER_LOAD):
            sums = prefix_sum(load(cells, line + cell, CELLS_PER_LOAD))
            store(cells, line + cell, sums + carry)
            if is_class:
                at = weights_line + cell
                store(cells, at, load(cells, at, CELLS_PER_LOAD) + sums + carry)
            carry += broadcast_last(sums)


@inline
def cells_between(table: ContingencyTable, line: int, origin: int, cell: int) -> int:
    """Return a finished line's sum over the cells after `origin`, up to and including `cell`."""
    return as_int(table.cells[np.uint32(line + cell)] - table.cells[np.uint32(line + origin)])
