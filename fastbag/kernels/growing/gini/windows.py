"""Count the rows in a window of one feature's ranks in a table with a cell for each distinct rank.

The ranks are numbered without sorting. Each one that occurs sets a bit, and its number is the count
of the bits before it.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.growing.gini.bag import NodeRows, class_of, load_column, weight_of
from fastbag.kernels.growing.gini.node import GiniNode
from fastbag.kernels.growing.gini.table import (
    FIRST_CELL,
    ContingencyTable,
    Segment,
    accumulate,
    allocate_table,
    cells_between,
    clear_table,
    line_width,
)
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import I32, I64, U8, U32, as_int
from fastbag.kernels.ranking.rank_rows import MAX_DISTINCT_VALUES, RankRows
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, load, store, to_lanes
from fastbag.kernels.vectors.selection import compress

_WORD_SHIFT = 6
_WORD_BITS = 1 << _WORD_SHIFT


class WindowTable(NamedTuple):
    """The table of a window, and the buffers for filling it. Ranks count from its lowest."""

    table: ContingencyTable
    cell_ranks: I32  # By cell: the rank that it holds, as in `RankRows`.
    ranks: I32  # By row of the window.
    labels: U32  # By row of the window.
    occurs: U8  # By rank. It is all zeros between uses.
    words: I64  # The same as bits.
    first_cells: I32  # By word: the cell of the first rank in it that occurs.


def allocate_window_table(n_rows: int, n_classes: int, n_cells: int) -> WindowTable:
    """Return the buffers for windows of up to `n_rows` rows and `n_cells` distinct ranks."""
    n_words = MAX_DISTINCT_VALUES // _WORD_BITS + 1
    return WindowTable(
        table=allocate_table(n_classes, n_cells),
        cell_ranks=np.empty(n_cells + FIRST_CELL, np.int32),
        ranks=np.empty(n_rows + LANES, np.int32),
        labels=np.empty(n_rows + LANES, np.uint32),
        occurs=np.zeros(n_words * _WORD_BITS, np.uint8),
        words=np.empty(n_words, np.int64),
        first_cells=np.empty(n_words, np.int32),
    )


@inline
def select_rows(
    window: WindowTable, ranks: RankRows, view: NodeRows, feature: int, low: int, high: int
) -> int:
    """Copy the ranks and labels of the rows from rank `low` to `high`, and return their number."""
    column, count = ranks.ranks[np.uint32(feature) :], as_int(0)
    for first in range(0, view.size, LANES):
        row_ranks = load_column(column, view.rows, first)
        inside = (
            (row_ranks >= low) & (row_ranks <= high) & (simd.lane_numbers() < view.size - first)
        )
        bits = simd.mask_to_bits(inside)
        store(window.ranks, count, compress(row_ranks - low, bits))
        store(window.labels, count, compress(load(view.labels, first), bits))
        count += simd.count_bits(bits)
    return count


@inline
def number_ranks(window: WindowTable, count: int, max_rank: int) -> int:
    """Write `words` and `first_cells` for the selected rows, and return the cell after the last."""
    for item in range(count):
        window.occurs[np.uint32(window.ranks[item])] = 1
    cell = as_int(FIRST_CELL)
    for word in range((max_rank >> _WORD_SHIFT) + 1):
        bits = simd.mask_to_bits(load(window.occurs, word * _WORD_BITS, _WORD_BITS) != 0)
        store(window.occurs, word * _WORD_BITS, to_lanes(0, np.uint8, _WORD_BITS))
        window.words[word], window.first_cells[word] = bits, cell
        cell += simd.count_bits(bits)
    return cell


@inline
def fill_window_table(
    window: WindowTable,
    node: GiniNode,
    ranks: RankRows,
    view: NodeRows,
    bins: tuple[ContingencyTable, Segment],
    first: int,
    last: int,
) -> Segment:
    """Fill the table for the cells from `first` to `last` of a segment of `bins`.

    The first rank's cell also gets the weights of all lower ranks, so that the prefix sums are
    those of the whole node. The result is the only segment of the new table.
    """
    coarse, segment = bins
    low = segment.low + (first - segment.start << segment.shift)
    high = min(low + (last + 1 - first << segment.shift) - 1, MAX_DISTINCT_VALUES)
    count = select_rows(window, ranks, view, segment.feature, low, high)
    stop = number_ranks(window, count, high - low)
    table, width = window.table, line_width(stop)
    clear_table(table, view.classes, width, (node.n_classes + 2) * width)
    for item in range(count):
        rank = window.ranks[item]
        word = np.uint32(rank >> _WORD_SHIFT)
        lower_bits = window.words[word] & ((1 << (rank & (_WORD_BITS - 1))) - 1)
        window.ranks[item] = cell = window.first_cells[word] + simd.count_bits(lower_bits)
        window.cell_ranks[np.uint32(cell)] = low + rank
    rows_line, nan_cell = (node.n_classes + 1) * width, segment.start - 1
    for item in range(count):
        cell, label = window.ranks[item], window.labels[item]
        table.cells[np.uint32(table.lines[class_of(label)] + cell)] += weight_of(label)
        if node.min_rows > 1:
            table.cells[np.uint32(rows_line + cell)] += 1
    for position in range(node.n_classes + (node.min_rows > 1)):
        line = position + (position == node.n_classes)
        cells, old_line = table.cells[np.uint32(line * width) :], line * segment.width
        cells[FIRST_CELL - 1] = cells_between(coarse, old_line, nan_cell - 1, nan_cell)
        cells[FIRST_CELL] += cells_between(coarse, old_line, nan_cell, first - 1)
    accumulate(table, node, width)
    return Segment(
        segment.feature, as_int(FIRST_CELL), stop, low, as_int(0), segment.has_missing, width
    )
