"""Find the best set split of a node with two classes, or a random one, as the splitters do.

The levels are listed from whatever the search of numeric features has at hand: a contingency table,
or the lanes of a small subtree. Here a level is the same number as a rank.
"""

import numpy as np

from fastbag.kernels.growing.gini.bag import NodeRows, class_of, weight_of
from fastbag.kernels.growing.gini.node import (
    ClassSums,
    GiniNode,
    RankSplit,
    SplitPlace,
    better_rank_split,
    exact_gain,
    random_tie_tolerance,
)
from fastbag.kernels.growing.gini.table import ContingencyTable, Segment, cells_between
from fastbag.kernels.growing.gini.transposed import ROW_LANES, TransposedRows, load_rows, weight_in
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import SideSums, as_int
from fastbag.kernels.ranking.rank_rows import NAN_RANK, RankRows
from fastbag.kernels.splitters.floating.random_sets import draw_sides
from fastbag.kernels.splitters.integer.sets import best_prefix, may_reach
from fastbag.kernels.splitters.level_table import (
    FIRST_SUM,
    ROWS,
    WEIGHT,
    LevelTable,
    add_to_level,
    finish_listing,
    keep_best,
    order_by_keys,
)
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import where


@inline
def put_level(table: LevelTable, count: int, level: int, rows: int, weight: int, last: int) -> None:
    """Write a level after `count` others. `last` is the weight of its second class."""
    position, sums = np.uint32(count), table.sums
    table.levels[position] = level
    sums[ROWS, position], sums[WEIGHT, position], sums[FIRST_SUM, position] = rows, weight, last


@inline
def list_cells(
    table: LevelTable, counts: ContingencyTable, node: GiniNode, segment: Segment
) -> int:
    """List the levels of a feature that has a cell for each, and return their number."""
    count, width = as_int(0), segment.width
    for cell in range(segment.start - 1, segment.stop):
        level = where(cell < segment.start, NAN_RANK, segment.low + cell - segment.start)
        last = cells_between(counts, width, cell - 1, cell)
        weight = cells_between(counts, 2 * width, cell - 1, cell)
        rows = cells_between(counts, 3 * width, cell - 1, cell) if node.min_rows > 1 else as_int(1)
        put_level(table, count, level, rows, weight, last)
        count += weight > 0
    return count


@inline
def list_rows(table: LevelTable, ranks: RankRows, view: NodeRows, feature: int) -> int:
    """List the levels of a feature whose cells are bins, and return their number."""
    column = ranks.ranks[np.uint32(feature) :]
    for index in range(view.size):
        level, label = np.uint32(column[view.rows[index]]), view.labels[index]
        position = add_to_level(table, level, 1.0, float(weight_of(label)), as_int(1))
        table.sums[FIRST_SUM, position] += weight_of(label) * class_of(label)
    return finish_listing(table)


@inline
def list_lanes(table: LevelTable, rows: TransposedRows, lanes: int, feature: int) -> int:
    """List a feature's levels in the current node of a small subtree, and return their number."""
    count, levels = as_int(0), load_rows(rows.ranks, feature)
    while lanes:
        level = rows.ranks[np.uint32(feature * ROW_LANES + simd.lowest_bit(lanes))]
        members = simd.mask_to_bits(levels == level) & lanes
        weight, last = weight_in(rows, members), weight_in(rows, members & rows.class_lanes[1])
        put_level(table, count, as_int(level), simd.count_bits(members), weight, last)
        count, lanes = count + 1, lanes ^ members
    return count


@inline
def gain_of_sides(table: LevelTable, count: int, node: GiniNode) -> float:
    """Return the gain of the split that `draw_sides` drew."""
    rows = weight = last = 0.0
    for position in range(count):
        is_left = 1 - table.keys[position]
        rows += is_left * table.sums[ROWS, position]
        weight += is_left * table.sums[WEIGHT, position]
        last += is_left * table.sums[FIRST_SUM, position]
    left = ClassSums(as_int(weight), 0, as_int(last))  # The gain of two classes needs no squares.
    right = ClassSums(node.sums.weight - left.weight, 0, node.sums.last - left.last)
    return exact_gain(node, left, right, as_int(rows))


@inline
def search_listed(
    table: LevelTable, count: int, node: GiniNode, feature: int, is_random: bool, best: RankSplit
) -> RankSplit:
    """Return the better of `best` and a set of the listed levels, which the table then keeps."""
    sums = SideSums(node.size, float(node.sums.weight), float(node.sums.last))
    if is_random:
        n_left, tolerance = draw_sides(table, count, node.key, feature), random_tie_tolerance(node)
        gain = gain_of_sides(table, count, node)
    elif may_reach(table, count, sums, best.gain):
        tolerance, min_weight = 0.0, float(node.min_weight)
        gain, n_left = best_prefix(table, count, sums, node.size, node.min_rows, min_weight)
    else:
        return best
    if gain < max(best.gain - tolerance, 0.0):
        return best
    best = better_rank_split(node, best, gain, SplitPlace(feature, 0, True, 0.0), tolerance)
    if best.place.feature == feature:
        if is_random:
            order_by_keys(table, count)
        keep_best(table, count, n_left)
    return best


@inline
def lanes_of_left_set(table: LevelTable, rows: TransposedRows, feature: int) -> int:
    """Return the lanes whose levels the best set split sends to the left."""
    levels, lanes = load_rows(rows.ranks, feature), as_int(0)
    for level in table.best_levels[: table.state[0]["n_left"]]:
        lanes |= simd.mask_to_bits(levels == level)
    return lanes
