"""Search a window exactly, under `ONE_SUM`."""

import numpy as np

from fastbag.kernels.criteria.summary import Summary, in_node
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import MISSING, NO_ROWS, Node, Side, Split, as_int
from fastbag.kernels.splitters.integer.comparison import best_at_rank
from fastbag.kernels.splitters.window import Scan, Window, sort_inside, sorted_index, sorted_rank
from fastbag.kernels.vectors.lanes import LANES, lane_sum, load, to_lanes, where
from fastbag.kernels.vectors.selection import append_chosen


@inline
def sum_below(scan: Scan, node: Node, low: int, high: int) -> tuple[Side, int]:
    """Sum the rows below `low`, and list those up to `high` in `inside`. Return their count too."""
    rows = to_lanes(0, np.int32)
    weight = total = to_lanes(0, np.float64)
    count = 0
    for offset in range(0, node.size, LANES):
        ranks = load(scan.column.ranks, offset)
        below = in_node(node, offset) & (ranks < low)
        rows = where(below, rows + 1, rows)
        weight += where(below, load(node.weights, offset), 0)
        total += where(below, load(node.residuals, offset), 0)
        inside = in_node(node, offset) & (ranks >= low) & (ranks <= high)
        count = append_chosen(scan.inside, count, inside, offset)
    return Side(as_int(lane_sum(rows)), lane_sum(weight), lane_sum(total)), count


@inline
def scan_one_sum(scan: Scan, node: Node, summary: Summary, window: Window, best: Split) -> Split:
    """Return the better of `best` and the window's best cut."""
    missing = NO_ROWS
    if window.has_missing:
        missing = sum_below(scan, node, as_int(0), as_int(MISSING))[0]
    upto, count = sum_below(scan, node, window.low, window.high)
    sort_inside(scan, window, count)
    rank = window.low - 1
    for item in range(count + 1):
        if item == count or sorted_rank(scan, window, item) != rank:
            best = best_at_rank(node, summary, best, (window.feature, rank), upto, missing)
        if item < count:
            index = sorted_index(scan, item)
            weight = upto.weight + node.weights[index]
            upto = Side(upto.rows + 1, weight, upto.total + node.residuals[index])
            rank = sorted_rank(scan, window, item)
    return best
