"""Find the best set split from integer sums, for squared error or two classes."""

from fastbag.kernels.criteria.integer_sums import IntSummary, NodeSums, one_sum_gain
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import EMPTY_SIDE, INVALID_GAIN, Node, SideSums, Split, as_int
from fastbag.kernels.splitters.integer.comparison import better_split
from fastbag.kernels.splitters.level_table import (
    FIRST_SUM,
    ROWS,
    WEIGHT,
    LevelTable,
    add_to_level,
    finish_listing,
    keep_best,
    level_of_row,
    order_by_mean,
)
from fastbag.kernels.vectors.lanes import where

_BOUND_MARGIN = 1 + 1e-9  # For the rounding of the bound and of the gain that it is compared with.


@inline
def may_reach(table: LevelTable, count: int, node: NodeSums, gain: float) -> bool:
    """Return whether a set may gain this much. A child for each level would gain the most."""
    mean, bound = node.total / node.weight, 0.0
    for position in range(count):
        weight = table.sums[WEIGHT, position]
        bound += (table.sums[FIRST_SUM, position] - weight * mean) ** 2 / weight
    return count > 1 and bound * _BOUND_MARGIN >= gain


@inline
def sum_prefix(table: LevelTable, left: SideSums, place: int) -> SideSums:
    """Return the sums of a prefix of the order, given those before its last level."""
    sums, position = table.sums, table.order[place]
    rows, weight = left.rows + as_int(sums[ROWS, position]), left.weight + sums[WEIGHT, position]
    return SideSums(rows, weight, left.total + sums[FIRST_SUM, position])


@inline
def best_prefix(
    table: LevelTable, count: int, node: NodeSums, size: int, min_rows: int, min_weight: float
) -> tuple[float, int]:
    """Order the listed levels by their means, and return the best gain and its number of levels.

    The gain is `INVALID_GAIN` if no prefix leaves both children large enough. The shortest prefix
    wins a tie.
    """
    best_gain, n_left, left = INVALID_GAIN, as_int(0), EMPTY_SIDE
    order_by_mean(table, count, as_int(FIRST_SUM))
    for place in range(count - 1):
        left = sum_prefix(table, left, place)
        has_rows = min(left.rows, size - left.rows) >= min_rows
        has_weight = min(left.weight, node.weight - left.weight) >= min_weight
        gain = one_sum_gain(node, left) if has_rows & has_weight else INVALID_GAIN
        best_gain, n_left = max(best_gain, gain), where(gain > best_gain, place + 1, n_left)
    return best_gain, n_left


@inline
def search_set(
    table: LevelTable, node: Node, summary: IntSummary, feature: int, best: Split
) -> Split:
    """Return the better of `best` and a feature's best set split, in `ONE_SUM` mode.

    A set split has the rank 0, for the ranks of `write_sides`. If it wins, the table keeps its set.
    """
    for index in range(node.size):
        level = level_of_row(node.tiles, feature, node.rows[index])
        position = add_to_level(table, level, 1.0, node.weights[index], as_int(1))
        table.sums[FIRST_SUM, position] += node.residuals[index]
    count, zero = finish_listing(table), as_int(0)
    if not may_reach(table, count, summary, best.gain):
        return best
    gain, n_left = best_prefix(table, count, summary, node.size, node.min_rows, node.min_weight)
    if gain < max(best.gain, 0.0):
        return best
    left = EMPTY_SIDE
    for place in range(n_left):
        left = sum_prefix(table, left, place)
    best = better_split(node, best, Split(gain, feature, zero, left.rows, zero, zero, left.weight))
    if best.feature == feature:
        keep_best(table, count, n_left)
    return best
