"""Turn a categorical feature into a histogram whose bins are a node's levels, in order.

The search for a split between bins then finds the best set split.
"""

import numpy as np

from fastbag.kernels.growing.boosting import histograms
from fastbag.kernels.growing.boosting.histograms import COUNT, GROUP, SUMS, BinnedColumns
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, U32, RankTiles, as_int
from fastbag.kernels.splitters.level_table import (
    FIRST_SUM,
    ROWS,
    WEIGHT,
    LevelTable,
    add_to_level,
    level_of_row,
)


@inline
def list_bins(table: LevelTable, histogram: F64, n_bins: int, n_outputs: int) -> None:
    """List the levels from a cumulative histogram that has a bin for each, and then one for NaN."""
    for k in range(n_bins + 1):
        rows = histogram[COUNT, k + 1] - histogram[COUNT, k]
        if rows > 0:
            weight = histogram[histograms.WEIGHT, k + 1] - histogram[histograms.WEIGHT, k]
            level = np.uint32((k + 1) % (n_bins + 1))
            position = add_to_level(table, level, rows, weight, n_outputs)
            for output in range(n_outputs):
                sums = histogram[SUMS + output]
                table.sums[FIRST_SUM + output, position] = sums[k + 1] - sums[k]


@inline
def list_rows(
    table: LevelTable, X: BinnedColumns, feature: int, rows: U32, statistics: F64, n_outputs: int
) -> None:
    """List the levels from the rows. That is for a feature with more levels than bins."""
    tiles = RankTiles(X.ranks, X.values.shape[1], len(X.values))
    for row in rows:
        level, weight = level_of_row(tiles, feature, row), statistics[0, row, histograms.WEIGHT]
        position = add_to_level(table, level, 1.0, weight, n_outputs)
        for output in range(n_outputs):
            group, lane = divmod(SUMS + output, GROUP)
            table.sums[FIRST_SUM + output, position] += statistics[group, row, lane]


@inline
def accumulate_line(table: LevelTable, count: int, line: int, out: F64) -> None:
    for place in range(count):
        out[place + 1] = out[place] + table.sums[line, table.order[place]]


@inline
def write_ordered_histogram(table: LevelTable, count: int, n_outputs: int, out: F64) -> None:
    """Write the cumulative histogram of the ordered levels, without its sums of squares."""
    accumulate_line(table, count, as_int(ROWS), out[COUNT])
    accumulate_line(table, count, as_int(WEIGHT), out[histograms.WEIGHT])
    for output in range(n_outputs):
        accumulate_line(table, count, FIRST_SUM + output, out[SUMS + output])
