"""Score every split in a window exactly, from integer sums.

This is CART's usual scan, except that it starts from the sums of the rows below the window. Each
mode has its own version: `scan_one_sum` and `scan_classes`.
"""

import numpy as np

from fastbag.kernels.criteria.integer_sums import IntSummary, class_gain
from fastbag.kernels.criteria.summary import in_node, load_classes, load_counts
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import EMPTY_SIDE, I64, MISSING, Node, SideSums, Split, as_int
from fastbag.kernels.splitters.integer.comparison import are_allowed, better_split, score_rank
from fastbag.kernels.splitters.window import (
    ScanBuffers,
    Window,
    sort_inside,
    sorted_index,
    sorted_rank,
)
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, load, to_lanes, where
from fastbag.kernels.vectors.selection import append_selected


@inline
def sum_below(scan: ScanBuffers, node: Node, low: int, high: int) -> tuple[SideSums, int]:
    """Return the sums of the rows ranked below `low`, and the number from `low` to `high`.

    The indices of the latter are written to `scan.inside`.
    """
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
        count = append_selected(scan.inside, count, inside, offset)
    return SideSums(as_int(simd.lane_sum(rows)), simd.lane_sum(weight), simd.lane_sum(total)), count


@inline
def scan_one_sum(
    scan: ScanBuffers, node: Node, summary: IntSummary, window: Window, best: Split
) -> Split:
    """Return the better of `best` and the best split in a window, in `ONE_SUM` mode."""
    missing = EMPTY_SIDE
    if window.has_missing:
        missing = sum_below(scan, node, as_int(0), as_int(MISSING))[0]
    up_to, count = sum_below(scan, node, window.low, window.high)
    sort_inside(scan, window, count)
    rank = window.low - 1
    for item in range(count + 1):
        if item == count or sorted_rank(scan, window, item) != rank:
            best = score_rank(node, summary, best, (window.feature, rank), up_to, missing)
        if item < count:
            index = sorted_index(scan, item)
            weight = up_to.weight + node.weights[index]
            up_to = SideSums(up_to.rows + 1, weight, up_to.total + node.residuals[index])
            rank = sorted_rank(scan, window, item)
    return best


# The rows of the array `counts`. Each holds the class weights of one part of the node.
_MISSING, _BELOW, _OTHERS, _LEFT = range(4)


def allocate_counts(n_values: int) -> I64:
    """Return the class weights for `scan_classes`. In memory, integers add faster than floats."""
    return np.empty((_LEFT + 1, n_values), np.int64)


@inline
def move_row(
    node: Node, counts: I64, index: int, side: SideSums, rest: SideSums
) -> tuple[SideSums, SideSums]:
    """Move a row from `rest` to `side`, and return the new sums of both.

    `counts` holds the class weights of `side`, and is updated. The sums of squared class weights
    change in constant time, since (c + w)**2 = c**2 + w (2 c + w).
    """
    k, weight = np.uint32(node.targets[index]), node.weights[index]
    in_side = float(counts[k])
    in_rest = node.classes.weights[k] - in_side
    counts[k] += as_int(weight)
    return (
        SideSums(side.rows + 1, side.weight + weight, side.total + weight * (2 * in_side + weight)),
        SideSums(rest.rows - 1, rest.weight - weight, rest.total - weight * (2 * in_rest - weight)),
    )


@inline
def count_outside(
    scan: ScanBuffers, counts: I64, node: Node, window: Window
) -> tuple[int, int, int]:
    """Return how many rows are missing, below the window and inside it.

    It adds the class weights of the first two parts to `counts`, and writes the indices of the
    third to `scan.inside`.
    """
    n_missing = n_below = n_inside = 0
    for offset in range(0, node.size, LANES):
        ranks, valid = load(scan.column.ranks, offset), in_node(node, offset)
        missing, below = valid & (ranks == MISSING), valid & (ranks < window.low)
        inside = valid & (ranks >= window.low) & (ranks <= window.high)
        parts = where(missing, _MISSING, where(below, _BELOW, to_lanes(_OTHERS, np.int32)))
        classes = load_classes(node, offset)
        simd.add_at(counts, parts * counts.shape[1] + classes, load_counts(node, offset))
        n_missing += simd.count_bits(simd.mask_to_bits(missing))
        n_below += simd.count_bits(simd.mask_to_bits(below))
        n_inside = append_selected(scan.inside, n_inside, inside, offset)
    return n_missing, n_below - n_missing, n_inside


@inline
def first_sides(
    counts: I64, node: Node, summary: IntSummary, n_left: int, missing_left: bool
) -> tuple[SideSums, SideSums]:
    """Return the two sides of the split just below the window, and write `counts[_LEFT]`."""
    weight = left_squares = right_squares = 0.0
    for position in range(summary.n_classes):
        k = np.uint32(node.classes.present[position])
        counts[_LEFT, k] = counts[_BELOW, k] + missing_left * counts[_MISSING, k]
        left = float(counts[_LEFT, k])
        right = node.classes.weights[k] - left
        weight += left
        left_squares += left * left
        right_squares += right * right
    right_sums = SideSums(node.size - n_left, summary.weight - weight, right_squares)
    return SideSums(n_left, weight, left_squares), right_sums


@subroutine
def scan_classes(
    scan: ScanBuffers, counts: I64, node: Node, summary: IntSummary, window: Window, best: Split
) -> Split:
    """Return the better of `best` and the best split in a window, in `CLASS_COUNTS` mode."""
    for position in range(summary.n_classes):
        k = np.uint32(node.classes.present[position])
        counts[_MISSING, k] = counts[_BELOW, k] = counts[_OTHERS, k] = 0
    n_missing, n_below, count = count_outside(scan, counts, node, window)
    sort_inside(scan, window, count)
    for nan_pass in range(1 + window.has_missing):
        nan_left, rank = nan_pass * n_missing, as_int(window.low - 1)
        left, right = first_sides(counts, node, summary, n_below + nan_left, nan_pass == 1)
        for item in range(count + 1):
            gain, present = class_gain(summary, left, right), left.rows - nan_left
            if gain >= best.gain and (item == count or sorted_rank(scan, window, item) != rank):
                nan_right = n_missing - nan_left
                other = Split(gain, window.feature, rank, present, nan_left, nan_right, left.weight)
                if present > 0 and are_allowed(node, left, right):
                    best = better_split(node, best, other)
            if item < count:
                left, right = move_row(node, counts[_LEFT], sorted_index(scan, item), left, right)
                rank = sorted_rank(scan, window, item)
    return best
