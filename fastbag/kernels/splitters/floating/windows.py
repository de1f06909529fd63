"""Search a window of one feature by real sums: queue its rows, and the others in bulks."""

import numpy as np

from fastbag.kernels.criteria.row_statistics import Task, line_of
from fastbag.kernels.criteria.summary import ABSOLUTE_ERROR, in_node, load_weights
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import F64, I32, MISSING, TOP_RANK, as_int
from fastbag.kernels.splitters.floating.gains import Cut
from fastbag.kernels.splitters.floating.scan import Queue, enqueue, scan_both_ways, scan_queue
from fastbag.kernels.splitters.window import Scan, Window, sort_inside, sorted_index, sorted_rank
from fastbag.kernels.vectors.lanes import (
    LANES,
    add_at,
    count_bits,
    lane_bits,
    lane_sum,
    load,
    to_lanes,
    where,
)
from fastbag.kernels.vectors.selection import append_chosen

HIGHEST_RANK = TOP_RANK - 1
_BELOW, _ABOVE, _MISSING = range(3)


@inline
def tally_ranks(task: Task, ranks: I32, low: int, high: int, tally: F64) -> int:
    """Sum the rows with ranks from `low` to `high`, and return how many they are."""
    node, count = task.node, 0
    for number in range(task.account.n_lines):
        line, count = line_of(task.criterion, task.ledger, number), 0
        own = tally[line.start :]
        for item in range(line.width):
            own[item] = 0.0
        firsts = seconds = totals = to_lanes(0, np.float64)
        for offset in range(0, node.size, LANES):
            some = load(ranks, offset)
            chosen = in_node(node, offset) & (some >= low) & (some <= high)
            count += count_bits(lane_bits(chosen))
            weights = where(chosen, load_weights(node, offset), 0)
            groups = to_lanes(0, np.int32)
            if line.n_groups > 1:
                groups = where(in_node(node, offset), load(line.groups, offset), 0)
            if line.n_groups > 2:
                add_at(own, groups, weights)
            else:  # These sums stay in registers.
                firsts += where(groups == 0, weights, 0)
                seconds += where(groups == 0, 0, weights)
            if line.width > line.n_groups:
                totals += where(chosen, load(line.residuals, offset), 0)
        own[0] += lane_sum(firsts)
        own[1] += lane_sum(seconds)
        own[line.width - 1] += lane_sum(totals)
    return count


@subroutine
def enqueue_bulk(
    task: Task, queue: Queue, ranks: I32, count: int, bulk: int, low: int, high: int
) -> int:
    """Queue the rows with ranks from `low` to `high` as one item, if there are any."""
    queue.bulk_rows[bulk] = tally_ranks(task, ranks, low, high, queue.tallies[bulk])
    if queue.bulk_rows[bulk] == 0:
        return count
    return enqueue(queue, count, task.node.size + bulk, high & TOP_RANK)


@subroutine
def scan_window(task: Task, scan: Scan, queue: Queue, window: Window, best: Cut) -> Cut:
    """Return the better of `best` and the window's best cut. Absolute error needs all ranks."""
    node, ranks = task.node, scan.column.ranks
    n_inside = count = zero = as_int(0)
    for offset in range(0, node.size, LANES):
        some = load(ranks, offset)
        inside = in_node(node, offset) & (some >= window.low) & (some <= window.high)
        n_inside = append_chosen(scan.inside, n_inside, inside, offset)
    sort_inside(scan, window, n_inside)
    if window.low > 0:
        count = enqueue_bulk(task, queue, ranks, count, as_int(_BELOW), zero, window.low - 1)
    for item in range(n_inside):
        count = enqueue(queue, count, sorted_index(scan, item), sorted_rank(scan, window, item))
    if window.high < HIGHEST_RANK:
        above = window.high + 1
        count = enqueue_bulk(task, queue, ranks, count, as_int(_ABOVE), above, as_int(HIGHEST_RANK))
    if window.has_missing and task.criterion.kind == ABSOLUTE_ERROR:
        for index in range(node.size):
            if ranks[index] == MISSING:
                count = enqueue(queue, count, index, as_int(TOP_RANK))
    elif window.has_missing:
        missing = as_int(MISSING)
        count = enqueue_bulk(task, queue, ranks, count, as_int(_MISSING), missing, missing)
    return scan_both_ways(task, queue, count, window.feature, best)


@inline
def whole_window(feature: int, has_missing: bool) -> Window:
    return Window(feature, as_int(0), as_int(HIGHEST_RANK), has_missing)


@subroutine
def scan_halves(
    task: Task, ranks: I32, queue: Queue, feature: int, missing_left: bool, best: Cut
) -> Cut:
    """Return the better of `best` and the cut between ranks 0 and 1, with every row queued."""
    count = as_int(0)
    for half in range(2):
        for index in range(task.node.size):
            rank = ranks[index] if ranks[index] != MISSING else 1 - missing_left
            enqueue(queue, count, index, half)
            count += rank == half
    return scan_queue(task, queue, as_int(0), count, feature, missing_left, best)
