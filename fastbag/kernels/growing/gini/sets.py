"""Find the best set split of a node with two classes, as `splitters/integer/sets.py` does."""

import numpy as np

from fastbag.kernels.growing.gini.bag import NodeRows, class_of, weight_of
from fastbag.kernels.growing.gini.node import GiniNode, RankSplit, SplitPlace, better_rank_split
from fastbag.kernels.growing.gini.transposed import ROW_LANES, TransposedRows, load_rows
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import SideSums, as_int
from fastbag.kernels.ranking.rank_rows import RankRows
from fastbag.kernels.splitters.integer.sets import add_row, best_prefix
from fastbag.kernels.splitters.level_table import LevelTable, finish_listing, keep_best
from fastbag.kernels.vectors import lanes as simd


@inline
def search_listed(table: LevelTable, node: GiniNode, feature: int, best: RankSplit) -> RankSplit:
    """Return the better of `best` and the best set of the listed levels, which the table keeps."""
    count = finish_listing(table)
    sums = SideSums(node.size, float(node.sums.weight), float(node.sums.last))
    gain, n_left = best_prefix(table, count, sums, node.size, node.min_rows, float(node.min_weight))
    if gain < max(best.gain, 0.0):
        return best
    best = better_rank_split(node, best, gain, SplitPlace(feature, 0, True, 0.0), 0.0)
    if best.place.feature == feature:
        keep_best(table, count, n_left)
    return best


@inline
def search_set_of_rows(
    table: LevelTable,
    node: GiniNode,
    ranks: RankRows,
    view: NodeRows,
    feature: int,
    best: RankSplit,
) -> RankSplit:
    """Search a categorical feature in a node outside any small subtree."""
    column = ranks.ranks[np.uint32(feature) :]
    for index in range(view.size):
        label = view.labels[index]
        weight = float(weight_of(label))
        add_row(table, np.uint32(column[view.rows[index]]), weight, weight * class_of(label))
    return search_listed(table, node, feature, best)


@inline
def search_set_of_lanes(
    table: LevelTable,
    node: GiniNode,
    rows: TransposedRows,
    lanes: int,
    feature: int,
    best: RankSplit,
) -> RankSplit:
    """Search a categorical feature in the node of a small subtree that has these lanes."""
    column = rows.ranks[np.uint32(feature * ROW_LANES) :]
    while lanes:
        lane, lanes = np.uint32(simd.lowest_bit(lanes)), lanes & lanes - 1
        weight = float(rows.weights[lane])
        add_row(table, np.uint32(column[lane]), weight, weight * rows.class_indices[lane])
    return search_listed(table, node, feature, best)


@inline
def lanes_of_left_set(table: LevelTable, rows: TransposedRows, feature: int) -> int:
    """Return the lanes whose levels the best set split sends to the left."""
    levels, lanes = load_rows(rows.ranks, feature), as_int(0)
    for level in table.best_levels[: table.state[0]["n_left"]]:
        lanes |= simd.mask_to_bits(levels == level)
    return lanes
