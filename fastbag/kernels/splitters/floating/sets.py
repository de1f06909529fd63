"""Find a set split from floating-point sums, for any criterion but absolute error.

The levels are put in order, and the rows are then scanned as if that order were their ranks.
"""

import numpy as np

from fastbag.kernels.criteria.row_statistics import is_classification, output_stats
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import I32, as_int
from fastbag.kernels.splitters.floating.gains import NodeContext, SplitPoint
from fastbag.kernels.splitters.floating.scan import RowSequence, scan_window
from fastbag.kernels.splitters.level_table import (
    FIRST_SUM,
    LevelTable,
    add_to_level,
    finish_listing,
    keep_best,
    level_of_row,
    order_by_mean,
    order_levels,
)
from fastbag.kernels.splitters.window import ScanBuffers, full_window


@inline
def sum_levels(table: LevelTable, ctx: NodeContext, feature: int, positions: I32) -> int:
    """List a feature's levels, and write each row's position. Return the number of their sums.

    A level has the weight of each group in classification, or else each output's residual sum.
    """
    node, n_active = ctx.node, ctx.summary.n_active
    has_classes = is_classification(ctx.criterion.kind)
    n_sums = as_int(ctx.row_stats.starts[n_active] if has_classes else n_active)
    for index in range(node.size):
        level = level_of_row(node.tiles, feature, node.rows[index])
        positions[index] = add_to_level(table, level, 1.0, node.weights[index], n_sums)
    for active in range(n_active):
        output = output_stats(ctx.criterion, ctx.row_stats, active)
        for index in range(node.size):
            line = FIRST_SUM + (output.start + output.groups[index] if has_classes else active)
            amount = node.weights[index] if has_classes else output.residuals[index]
            table.sums[np.uint32(line), np.uint32(positions[index])] += amount
    return n_sums


@inline
def scan_set(
    table: LevelTable,
    ctx: NodeContext,
    scan: ScanBuffers,
    seq: RowSequence,
    feature: int,
    best: SplitPoint,
) -> SplitPoint:
    """Return the better of `best` and a feature's set split. If that wins, the table keeps its set.

    A set split has the rank 0, for the ranks of `write_sides`.
    """
    ranks = scan.column.ranks
    n_sums = sum_levels(table, ctx, feature, ranks)
    count = finish_listing(table)
    if count == 1 or (best.gain >= 0 and best.feature == feature):  # A tree may draw it twice.
        return best
    if n_sums == 2 and is_classification(ctx.criterion.kind):
        # The share of the lighter class keeps its digits, however light it is.
        order_by_mean(table, count, as_int(FIRST_SUM + 1))
    else:
        order_levels(table, count, n_sums)
    for index in range(ctx.node.size):
        ranks[index] = table.places[np.uint32(ranks[index])]
    best = scan_window(ctx, scan, seq, full_window(feature, False), best)
    if best.gain < 0 or best.feature != feature:
        return best
    keep_best(table, count, best.rank + 1)
    return SplitPoint(best.gain, feature, as_int(0), False)
