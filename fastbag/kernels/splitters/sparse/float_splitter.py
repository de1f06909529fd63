"""Find a node's best or random split from real sums and sparse ranks. The zeros are one bulk."""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.float_sums import summarise_real
from fastbag.kernels.criteria.row_statistics import (
    NodeStatistics,
    RowStatistics,
    Task,
    allocate_ledger,
    line_of,
)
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
from fastbag.kernels.splitters.features import Column, Pool, feature_in
from fastbag.kernels.splitters.floating.gains import NO_CUT, Cut, as_split
from fastbag.kernels.splitters.floating.random_thresholds import draw_thresholds
from fastbag.kernels.splitters.floating.scan import (
    Queue,
    allocate_queue,
    enqueue,
    scan_both_ways,
    scan_queue,
)
from fastbag.kernels.splitters.floating.windows import (
    scan_halves,
    scan_window,
    tally_ranks,
    whole_window,
)
from fastbag.kernels.splitters.sparse.bounds import cannot_win, prepare_bounds
from fastbag.kernels.splitters.sparse.entries import (
    Entries,
    SparseRanks,
    allocate_entries,
    count_below,
    count_present,
    expand_column,
    fill_ranks,
    find_items,
    index_of,
    items_vary,
    open_node,
    rank_of,
)
from fastbag.kernels.splitters.window import Scan, allocate_scan
from fastbag.kernels.vectors.lanes import lane_bits, lane_max, to_lanes

# A subtraction that leaves this share of a sum loses three digits, which ties can bear.
_LEAST_REMAINDER = 2.0**-10


@with_methods
class SparseFloatSplitter(NamedTuple):
    """The search, and the working memory of each of its stages."""

    pool: Pool
    scan: Scan
    cancel: U8
    entries: Entries
    ledger: RowStatistics
    queue: Queue

    def summarise(self, criterion: Criterion, node: Node) -> NodeStatistics:
        return summarise_real(criterion, self.ledger, self.scan.sorter, node)

    def find_split(
        self, criterion: Criterion, rules: GrowthRules, node: Node, account: NodeStatistics
    ) -> Split:
        task, entries, best = Task(criterion, self.ledger, node, account), self.entries, NO_CUT
        tried = open_node(entries, self.pool, node, rules.max_features)
        bounds = prepare_bounds(task, self.queue.chain)
        for slot in range(tried.size):
            if self.cancel[0]:
                return NO_SPLIT
            feature = feature_in(tried, slot)
            items = entries.items[find_items(entries, feature)]
            if rules.screen and bounds.usable and cannot_win(task, bounds, feature, items, best):
                continue
            if items_vary(node, items) and rules.random:
                best = try_threshold(self, task, feature, items, best)
            elif items_vary(node, items):
                best = try_all_cuts(self, task, feature, items, best)
        if best.gain < 0:
            return NO_SPLIT
        items = entries.items[find_items(entries, best.feature)]
        if rules.random:
            threshold = draw_threshold(entries.of, node, best.feature, items)[0]
            halve_column(entries.of, node, items, threshold, self.scan.column)
        else:
            expand_column(node, items, entries.of.zero, self.scan.column)
        return as_split(task, self.scan, best)


def allocate_sparse_real(
    pool: Pool, ranks: SparseRanks, n_rows: int, n_outputs: int, n_channels: int, cancel: U8
) -> SparseFloatSplitter:
    return SparseFloatSplitter(
        pool=pool,
        scan=allocate_scan(n_rows),
        cancel=cancel,
        entries=allocate_entries(ranks, len(pool.features)),
        ledger=allocate_ledger(n_rows, n_outputs, n_channels),
        queue=allocate_queue(n_rows, n_outputs, n_channels, 0),
    )


@inline
def subtract_queued(task: Task, queue: Queue, count: int) -> bool:
    """Make the first tally the node's less the queued rows'. Return whether it is precise."""
    node, precise = task.node, True
    for number in range(task.account.n_lines):
        line = line_of(task.criterion, task.ledger, number)
        tally, totals = queue.tallies[0, line.start :], task.ledger.totals[line.start :]
        for item in range(line.width):
            tally[item] = 0.0
        for index in queue.indices[:count]:
            if index < node.size:
                tally[line.groups[index] if line.n_groups > 1 else 0] += node.weights[index]
                if line.width > line.n_groups:
                    tally[line.n_groups] += line.residuals[index]
        for item in range(line.width):
            tally[item] = totals[item] - tally[item]
        # A lighter class is only ever off by a share of its own weight, and so of the node's loss.
        for group in range(line.n_groups):
            tally[group] = max(tally[group], 0.0)
            if group == 0 or line.kind == POISSON:
                precise &= tally[group] >= totals[group] * _LEAST_REMAINDER
    return precise


@subroutine
def tally_rest(task: Task, queue: Queue, column: Column, count: int) -> None:
    """Sum the rows that are not queued into the bulk, which is one of the `count` items."""
    queue.bulk_rows[0] = task.node.size - (count - 1)
    if not subtract_queued(task, queue, count):
        fill_ranks(task.node, column.ranks, as_int(0))
        for index in queue.indices[:count]:
            column.ranks[index] = 1
        tally_ranks(task, column.ranks, as_int(0), as_int(0), queue.tallies[0])


@inline
def try_all_cuts(
    search: SparseFloatSplitter, task: Task, feature: int, items: I64, best: Cut
) -> Cut:
    node, queue, zero = task.node, search.queue, search.entries.of.zero
    if task.criterion.kind == ABSOLUTE_ERROR:
        window = whole_window(feature, expand_column(node, items, zero, search.scan.column))
        return scan_window(task, search.scan, queue, window, best)
    count, n_negative, has_zeros = as_int(0), count_below(items, zero), len(items) < node.size
    for item in items[:n_negative]:
        count = enqueue(queue, count, index_of(item), rank_of(item))
    if has_zeros:
        count = enqueue(queue, count, node.size, zero)
    for item in items[n_negative:]:
        count = enqueue(queue, count, index_of(item), rank_of(item))
    if has_zeros:
        tally_rest(task, queue, search.scan.column, count)
    return scan_both_ways(task, queue, count, feature, best)


@inline
def draw_threshold(of: SparseRanks, node: Node, feature: int, items: I64) -> tuple[float, bool]:
    """Return the threshold of a feature that varies, and whether NaN goes left."""
    n_present = count_present(items)
    low = 0.0 if len(items) < node.size else math.inf
    high = 0.0 if len(items) < node.size else -math.inf
    if n_present > 0:
        low = min(low, of.values[rank_of(items[0])])
        high = max(high, of.values[rank_of(items[n_present - 1])])
    thresholds, missing_left = draw_thresholds(
        node, to_lanes(feature, np.int64), to_lanes(low, np.float64), to_lanes(high, np.float64)
    )
    return lane_max(thresholds), lane_bits(missing_left) != 0


@inline
def half_of(of: SparseRanks, item: int, threshold: float, if_missing: int) -> int:
    return if_missing if rank_of(item) == TOP_RANK else as_int(of.values[rank_of(item)] > threshold)


@inline
def halve_column(of: SparseRanks, node: Node, items: I64, threshold: float, out: Column) -> None:
    out.threshold[0] = threshold
    out.close_sides[0] = close_side(0.0, threshold) if len(items) < node.size else 0
    fill_ranks(node, out.ranks, as_int(threshold < 0))
    for item in items:
        out.ranks[index_of(item)] = half_of(of, item, threshold, as_int(MISSING))
        if rank_of(item) != TOP_RANK:
            out.close_sides[0] |= close_side(of.values[rank_of(item)], threshold)


@inline
def try_threshold(
    search: SparseFloatSplitter, task: Task, feature: int, items: I64, best: Cut
) -> Cut:
    node, queue, of, column = task.node, search.queue, search.entries.of, search.scan.column
    threshold, missing_left = draw_threshold(of, node, feature, items)
    if task.criterion.kind == ABSOLUTE_ERROR:
        halve_column(of, node, items, threshold, column)
        return scan_halves(task, column.ranks, queue, feature, missing_left, best)
    count, half_of_zero = as_int(0), as_int(threshold < 0)
    if half_of_zero == 0:
        count = enqueue(queue, count, node.size, half_of_zero)
    for item in items:
        if half_of(of, item, threshold, 1 - missing_left) != half_of_zero:
            count = enqueue(queue, count, index_of(item), 1 - half_of_zero)
    if half_of_zero == 1:
        count = enqueue(queue, count, node.size, half_of_zero)
    tally_rest(task, queue, column, count)
    return scan_queue(task, queue, as_int(0), count, feature, missing_left, best)
