"""Find a node's best split from contingency tables.

The features are counted and screened eight at a time. A surviving cell that holds one rank is then
scored exactly. A run of surviving bins is first counted again, with a cell for each rank.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.growing.gini.bag import MAX_CLASSES, NodeRows, RankRanges, weight_of
from fastbag.kernels.growing.gini.bounds import bound_segment, min_winning_bound, surviving_cells
from fastbag.kernels.growing.gini.node import (
    NO_SUMS,
    GiniNode,
    RankSplit,
    SplitPlace,
    better_rank_split,
    exact_gain,
    with_class,
)
from fastbag.kernels.growing.gini.sets import list_cells, list_rows, search_listed
from fastbag.kernels.growing.gini.table import (
    CELLS_PER_LOAD,
    MAX_BLOCK_CELLS,
    BlockLayout,
    ContingencyTable,
    Segment,
    accumulate,
    allocate_layout,
    allocate_table,
    cells_between,
    count_rows,
    lay_out,
    segment_of,
)
from fastbag.kernels.growing.gini.windows import (
    WindowTable,
    allocate_window_table,
    fill_window_table,
)
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F32, U8, U32, as_int
from fastbag.kernels.ranking.rank_rows import RankRows
from fastbag.kernels.splitters.features import FeatureSubset, features_of_block
from fastbag.kernels.splitters.level_table import LevelTable, count_levels
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty


class TableSearch(NamedTuple):
    """The buffers for searching a node by contingency tables."""

    table: ContingencyTable
    layout: BlockLayout
    bounds: F32  # By cell of `table`: an upper bound on the gains of its splits.
    window: WindowTable
    window_gains: F32  # By cell of `window`.
    shares: F32  # By line: the class's proportion of the node's weight.


def allocate_table_search(n_rows: int, n_classes: int, max_distinct: int) -> TableSearch:
    """Return the buffers for features with up to `max_distinct` distinct values."""
    n_cells = min(n_rows, max_distinct)
    return TableSearch(
        table=allocate_table(n_classes, 2 * (MAX_BLOCK_CELLS + CELLS_PER_LOAD)),
        layout=allocate_layout(),
        bounds=aligned_empty(MAX_BLOCK_CELLS + 3 * CELLS_PER_LOAD, np.float32),
        window=allocate_window_table(n_rows, n_classes, n_cells),
        window_gains=aligned_empty(n_cells + 2 * CELLS_PER_LOAD, np.float32),
        shares=np.empty(MAX_CLASSES, np.float32),
    )


@inline
def score_cell(
    table: ContingencyTable,
    node: GiniNode,
    classes: U32,
    segment: Segment,
    cell: int,
    rank: int,
    best: RankSplit,
) -> RankSplit:
    """Return the better of `best` and the splits at a cell that holds this single rank."""
    for nan_pass in range(1 + segment.has_missing):
        origin = segment.start - 1 - nan_pass
        left, right, line = NO_SUMS, NO_SUMS, as_int(0)
        for label in classes:
            weight = cells_between(table, line, origin, cell)
            left, right = with_class(left, weight), with_class(right, weight_of(label) - weight)
            line += segment.width
        gain = exact_gain(
            node, left, right, cells_between(table, line + segment.width, origin, cell)
        )
        place = SplitPlace(segment.feature, rank, nan_pass == 1, 0.0)
        best = better_rank_split(node, best, gain, place, 0.0)
    return best


@inline
def search_ranks(
    search: TableSearch,
    node: GiniNode,
    classes: U32,
    segment: Segment,
    min_bound: float,
    best: RankSplit,
) -> RankSplit:
    """Return the better of `best` and the surviving splits of a feature that is not binned."""
    for first in range(segment.start, segment.stop, CELLS_PER_LOAD):
        bits = surviving_cells(search.bounds, segment, first, min_bound)
        while bits:
            cell = first + simd.lowest_bit(bits)
            bits &= bits - 1
            best = score_cell(
                search.table, node, classes, segment, cell, segment.low + cell - segment.start, best
            )
    return best


@inline
def search_window(
    search: TableSearch,
    node: GiniNode,
    classes: U32,
    segment: Segment,
    min_bound: float,
    best: RankSplit,
) -> tuple[RankSplit, float]:
    """Screen and score the segment of `search.window`. Return the new `best` and `min_bound`."""
    table = search.window.table
    max_gains = bound_segment(table.cells, search.shares, node, segment, search.window_gains)
    min_bound = max(min_bound, min_winning_bound(node, max_gains))
    for first in range(segment.start, segment.stop, CELLS_PER_LOAD):
        bits = surviving_cells(search.window_gains, segment, first, min_bound)
        while bits:
            cell = first + simd.lowest_bit(bits)
            bits &= bits - 1
            best = score_cell(
                table,
                node,
                classes,
                segment,
                cell,
                as_int(search.window.cell_ranks[np.uint32(cell)]),
                best,
            )
    return best, min_bound


@inline
def search_bins(
    search: TableSearch,
    node: GiniNode,
    ranks: RankRows,
    view: NodeRows,
    segment: Segment,
    min_bound: float,
    best: RankSplit,
) -> tuple[RankSplit, float]:
    """Search the surviving bins of a feature. Return the new `best` and `min_bound`.

    One window reaches from the first surviving bin to the last.
    """
    first, last = segment.stop, as_int(0)
    for cell in range(segment.start, segment.stop, CELLS_PER_LOAD):
        bits = surviving_cells(search.bounds, segment, cell, min_bound)
        first = min(
            first, where(bits != 0, cell + simd.lowest_bit(bits | 1 << CELLS_PER_LOAD), first)
        )
        last = where(bits != 0, cell + simd.highest_bit(bits | 1), last)
    if last:
        window = fill_window_table(
            search.window, node, ranks, view, (search.table, segment), first, last
        )
        best, min_bound = search_window(search, node, view.classes, window, min_bound, best)
    return best, min_bound


@inline
def search_tables(
    search: TableSearch,
    levels: LevelTable,
    node: GiniNode,
    ranks: RankRows,
    view: NodeRows,
    ranges: RankRanges,
    subset: FeatureSubset,
    cancel: U8,
    random_sets: bool,
    best: RankSplit,
) -> RankSplit:
    """Return the better of `best` and the splits of `subset`, whose features must all vary."""
    table, layout, min_bound = search.table, search.layout, 0.0
    for position in range(node.n_classes):
        search.shares[position] = weight_of(view.classes[position]) / node.sums.weight
    for first in range(0, subset.size, LANES):
        if cancel[0]:
            break
        features = to_lanes(features_of_block(subset, first), np.int32)
        n_features = min(subset.size - first, LANES)
        width = lay_out(layout, node, ranges, features, n_features)
        count_rows(table, layout, node, ranks, view, features, n_features, width)
        accumulate(table, node, width)
        max_gains = to_lanes(0, np.float32, CELLS_PER_LOAD)
        for lane in range(n_features):
            segment = segment_of(
                table, layout, node, width, lane, as_int(subset.features[first + lane])
            )
            if not count_levels(levels, segment.feature):
                gains = bound_segment(table.cells, search.shares, node, segment, search.bounds)
                max_gains = simd.maximum(max_gains, gains)
        min_bound = max(min_bound, min_winning_bound(node, max_gains))
        for lane in range(n_features):
            segment = segment_of(
                table, layout, node, width, lane, as_int(subset.features[first + lane])
            )
            if count_levels(levels, segment.feature):
                if segment.shift:
                    count = list_rows(levels, ranks, view, segment.feature)
                else:
                    count = list_cells(levels, table, node, segment)
                best = search_listed(levels, count, node, segment.feature, random_sets, best)
            elif segment.shift:
                best, min_bound = search_bins(search, node, ranks, view, segment, min_bound, best)
            else:
                best = search_ranks(search, node, view.classes, segment, min_bound, best)
    return best
