"""Find a node's best or random split from floating-point sums and sparse ranks.

The zeros of a feature enter the scan as a single aggregate.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.float_sums import FloatSums
from fastbag.kernels.criteria.row_statistics import FloatSummary, output_stats
from fastbag.kernels.criteria.summary import ABSOLUTE_ERROR, POISSON, Criterion
from fastbag.kernels.jit import inline, subroutine, with_methods
from fastbag.kernels.layout import (
    I64,
    MISSING,
    NO_SPLIT,
    TOP_RANK,
    U8,
    GrowthRules,
    Node,
    Split,
    as_int,
)
from fastbag.kernels.nodes import close_side
from fastbag.kernels.splitters.columns import NodeColumn
from fastbag.kernels.splitters.features import FeaturePool, feature_in
from fastbag.kernels.splitters.floating.gains import (
    NO_POINT,
    NodeContext,
    SideScores,
    SplitPoint,
    as_split,
)
from fastbag.kernels.splitters.floating.random_splitter import draw_thresholds
from fastbag.kernels.splitters.floating.scan import (
    RowSequence,
    append_item,
    scan_sequence,
    scan_window,
    scan_with_missing,
    score_binary,
    sum_rank_range,
)
from fastbag.kernels.splitters.level_table import (
    LevelTable,
)
from fastbag.kernels.splitters.sparse.bounds import cannot_win, prepare_bounds
from fastbag.kernels.splitters.sparse.entries import (
    NodeEntries,
    SparseRanks,
    begin_node,
    count_below,
    count_present,
    expand_column,
    fill_ranks,
    find_items,
    index_of,
    items_vary,
    rank_of,
)
from fastbag.kernels.splitters.window import ScanBuffers, full_window
from fastbag.kernels.vectors.lanes import lane_max, mask_to_bits, to_lanes

# A subtraction that leaves this fraction of a sum loses three digits, which ties can tolerate.
_MIN_REMAINDER = 2.0**-10


@with_methods
class SparseFloatSplitter(NamedTuple):
    """The `Splitter` for floating-point sums on sparse X."""

    pool: FeaturePool
    scan: ScanBuffers
    cancel: U8
    sums: FloatSums
    sides: SideScores
    sequence: RowSequence
    entries: NodeEntries

    def find_split(
        self,
        criterion: Criterion,
        rules: GrowthRules,
        node: Node,
        summary: FloatSummary,
        levels: LevelTable,
    ) -> Split:
        ctx = NodeContext(criterion, self.sums.row_stats, node, summary, self.sides)
        entries, best = self.entries, NO_POINT
        subset = begin_node(entries, self.pool, node, rules.max_features)
        bounds = prepare_bounds(ctx, self.sequence.linked)
        for slot in range(subset.size):
            if self.cancel[0]:
                return NO_SPLIT
            feature = feature_in(subset, slot)
            items = entries.items[find_items(entries, feature)]
            if rules.screen and bounds.usable and cannot_win(ctx, bounds, feature, items, best):
                continue
            if items_vary(node, items) and rules.random:
                best = try_threshold(self, ctx, feature, items, best)
            elif items_vary(node, items):
                best = try_all_splits(self, ctx, feature, items, best)
        if best.gain < 0:
            return NO_SPLIT
        items = entries.items[find_items(entries, best.feature)]
        if rules.random:
            threshold = draw_threshold(entries.X, node, best.feature, items)[0]
            write_binary_column(entries.X, node, items, threshold, self.scan.column)
        else:
            expand_column(node, items, entries.X.zero_rank, self.scan.column)
        return as_split(ctx, self.scan, best)


@inline
def sum_by_subtraction(ctx: NodeContext, seq: RowSequence, count: int) -> bool:
    """Set aggregate 0 to the node's sums minus those of the rows in the sequence.

    The result is whether the subtraction kept enough precision.
    """
    node, precise = ctx.node, True
    for active in range(ctx.summary.n_active):
        output = output_stats(ctx.criterion, ctx.row_stats, active)
        sums, totals = seq.aggregate_sums[0, output.start :], ctx.row_stats.totals[output.start :]
        for item in range(output.n_sums):
            sums[item] = 0.0
        for index in seq.indices[:count]:
            if index < node.size:
                sums[output.groups[index] if output.n_groups > 1 else 0] += node.weights[index]
                if output.n_sums > output.n_groups:
                    sums[output.n_groups] += output.residuals[index]
        for item in range(output.n_sums):
            sums[item] = totals[item] - sums[item]
        # The error in a lighter class is a tiny fraction of its weight, and so of the node's loss.
        for group in range(output.n_groups):
            sums[group] = max(sums[group], 0.0)
            if group == 0 or output.kind == POISSON:
                precise &= sums[group] >= totals[group] * _MIN_REMAINDER
    return precise


@subroutine
def sum_aggregate(ctx: NodeContext, seq: RowSequence, column: NodeColumn, count: int) -> None:
    """Sum the rows that are not in the sequence into aggregate 0, one of its `count` items.

    If subtraction is too imprecise they are summed directly, with `column` as a buffer.
    """
    seq.aggregate_sizes[0] = ctx.node.size - (count - 1)
    if not sum_by_subtraction(ctx, seq, count):
        fill_ranks(ctx.node, column.ranks, as_int(0))
        for index in seq.indices[:count]:
            column.ranks[index] = 1
        sum_rank_range(ctx, column.ranks, as_int(0), as_int(0), seq.aggregate_sums[0])


@inline
def try_all_splits(
    splitter: SparseFloatSplitter, ctx: NodeContext, feature: int, items: I64, best: SplitPoint
) -> SplitPoint:
    """Return the better of `best` and the best split of a feature with these items."""
    node, seq, zero_rank = ctx.node, splitter.sequence, splitter.entries.X.zero_rank
    if ctx.criterion.kind == ABSOLUTE_ERROR:
        window = full_window(feature, expand_column(node, items, zero_rank, splitter.scan.column))
        return scan_window(ctx, splitter.scan, seq, window, best)
    count = as_int(0)
    n_negative, has_zeros = count_below(items, zero_rank), len(items) < node.size
    for item in items[:n_negative]:
        count = append_item(seq, count, index_of(item), rank_of(item))
    if has_zeros:
        count = append_item(seq, count, node.size, zero_rank)
    for item in items[n_negative:]:
        count = append_item(seq, count, index_of(item), rank_of(item))
    if has_zeros:
        sum_aggregate(ctx, seq, splitter.scan.column, count)
    return scan_with_missing(ctx, seq, count, feature, best)


@inline
def draw_threshold(X: SparseRanks, node: Node, feature: int, items: I64) -> tuple[float, bool]:
    """Return the random threshold of a feature that varies, and whether NaN goes left."""
    n_present = count_present(items)
    low = 0.0 if len(items) < node.size else math.inf
    high = 0.0 if len(items) < node.size else -math.inf
    if n_present > 0:
        low = min(low, X.values[rank_of(items[0])])
        high = max(high, X.values[rank_of(items[n_present - 1])])
    thresholds, missing_left = draw_thresholds(
        node.key, to_lanes(feature, np.int64), to_lanes(low, np.float64), to_lanes(high, np.float64)
    )
    return lane_max(thresholds), mask_to_bits(missing_left) != 0


@inline
def side_of(X: SparseRanks, item: int, threshold: float, if_missing: int) -> int:
    """Return 0 if an item goes left of the threshold and 1 if right, or `if_missing` for NaN."""
    return if_missing if rank_of(item) == TOP_RANK else as_int(X.values[rank_of(item)] > threshold)


@inline
def write_binary_column(
    X: SparseRanks, node: Node, items: I64, threshold: float, out: NodeColumn
) -> None:
    """Write a random split to `out`, with rank 0 up to the threshold and rank 1 above it."""
    out.threshold[0] = threshold
    out.close_sides[0] = close_side(0.0, threshold) if len(items) < node.size else 0
    fill_ranks(node, out.ranks, as_int(threshold < 0))
    for item in items:
        out.ranks[index_of(item)] = side_of(X, item, threshold, as_int(MISSING))
        if rank_of(item) != TOP_RANK:
            out.close_sides[0] |= close_side(X.values[rank_of(item)], threshold)


@inline
def try_threshold(
    splitter: SparseFloatSplitter, ctx: NodeContext, feature: int, items: I64, best: SplitPoint
) -> SplitPoint:
    """Return the better of `best` and the random split of a feature with these items.

    All the rows on the same side as the zeros form one aggregate.
    """
    node, seq, X, column = ctx.node, splitter.sequence, splitter.entries.X, splitter.scan.column
    threshold, missing_left = draw_threshold(X, node, feature, items)
    if ctx.criterion.kind == ABSOLUTE_ERROR:
        write_binary_column(X, node, items, threshold, column)
        return score_binary(ctx, column.ranks, seq, feature, missing_left, best)
    count, zero_side = as_int(0), as_int(threshold < 0)
    if zero_side == 0:
        count = append_item(seq, count, node.size, zero_side)
    for item in items:
        if side_of(X, item, threshold, 1 - missing_left) != zero_side:
            count = append_item(seq, count, index_of(item), 1 - zero_side)
    if zero_side == 1:
        count = append_item(seq, count, node.size, zero_side)
    sum_aggregate(ctx, seq, column, count)
    return scan_sequence(ctx, seq, as_int(0), count, feature, missing_left, best)
