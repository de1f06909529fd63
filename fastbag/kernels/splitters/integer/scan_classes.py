"""Search a window exactly, under `CLASS_COUNTS`."""

import numpy as np

from fastbag.kernels.criteria.integer_sums import class_gain
from fastbag.kernels.criteria.summary import Summary, in_node, load_channels, load_counts
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import I64, MISSING, Node, Side, Split, as_int
from fastbag.kernels.splitters.integer.comparison import better_of, is_allowed
from fastbag.kernels.splitters.window import Scan, Window, sort_inside, sorted_index, sorted_rank
from fastbag.kernels.vectors.lanes import (
    LANES,
    add_at,
    count_bits,
    lane_bits,
    load,
    to_lanes,
    where,
)
from fastbag.kernels.vectors.selection import append_chosen

# The rows of `counts`, which holds a weight for each channel of each.
_MISSING, _BELOW, _OTHERS, _LEFT = range(4)


def allocate_counts(n_channels: int) -> I64:
    """In memory, integers add up several times faster than floats."""
    return np.empty((_LEFT + 1, n_channels), np.int64)


@inline
def move_row(node: Node, counts: I64, index: int, to: Side, rest: Side) -> tuple[Side, Side]:
    """Move a row from the rest of its node to the side whose class weights are `counts`."""
    channel, weight = np.uint32(node.targets[index]), node.weights[index]
    here = float(counts[channel])
    there = node.classes.weights[channel] - here
    counts[channel] += as_int(weight)
    return (
        Side(to.rows + 1, to.weight + weight, to.total + weight * (2 * here + weight)),
        Side(rest.rows - 1, rest.weight - weight, rest.total - weight * (2 * there - weight)),
    )


@inline
def count_outside(scan: Scan, counts: I64, node: Node, window: Window) -> tuple[int, int, int]:
    """Weigh the classes below a window and list its rows. Count the missing, below and inside."""
    n_missing = n_below = n_inside = 0
    for offset in range(0, node.size, LANES):
        ranks, real = load(scan.column.ranks, offset), in_node(node, offset)
        missing, below = real & (ranks == MISSING), real & (ranks < window.low)
        inside = real & (ranks >= window.low) & (ranks <= window.high)
        zones = where(missing, _MISSING, where(below, _BELOW, to_lanes(_OTHERS, np.int32)))
        channels = load_channels(node, offset)
        add_at(counts, zones * counts.shape[1] + channels, load_counts(node, offset))
        n_missing += count_bits(lane_bits(missing))
        n_below += count_bits(lane_bits(below))
        n_inside = append_chosen(scan.inside, n_inside, inside, offset)
    return n_missing, n_below - n_missing, n_inside


@inline
def first_sides(
    counts: I64, node: Node, summary: Summary, rows: int, missing_left: bool
) -> tuple[Side, Side]:
    """Return the sides of the cut just below the window, which has `rows` on its left."""
    weight = left_squares = right_squares = 0.0
    for place in range(summary.n_classes):
        channel = np.uint32(node.classes.present[place])
        counts[_LEFT, channel] = counts[_BELOW, channel] + missing_left * counts[_MISSING, channel]
        left = float(counts[_LEFT, channel])
        right = node.classes.weights[channel] - left
        weight += left
        left_squares += left * left
        right_squares += right * right
    rest = Side(node.size - rows, summary.weight - weight, right_squares)
    return Side(rows, weight, left_squares), rest


@subroutine
def scan_classes(
    scan: Scan, counts: I64, node: Node, summary: Summary, window: Window, best: Split
) -> Split:
    """Return the better of `best` and the window's best cut."""
    for place in range(summary.n_classes):
        channel = np.uint32(node.classes.present[place])
        counts[_MISSING, channel] = counts[_BELOW, channel] = counts[_OTHERS, channel] = 0
    n_missing, n_below, count = count_outside(scan, counts, node, window)
    sort_inside(scan, window, count)
    for turn in range(1 + window.has_missing):
        on_left, rank = turn * n_missing, as_int(window.low - 1)
        left, right = first_sides(counts, node, summary, n_below + on_left, turn == 1)
        for item in range(count + 1):
            gain, present = class_gain(summary, left, right), left.rows - on_left
            if gain >= best.gain and (item == count or sorted_rank(scan, window, item) != rank):
                fewest, lightest = min(left.rows, right.rows), min(left.weight, right.weight)
                off = n_missing - on_left
                other = Split(gain, window.feature, rank, present, on_left, off, left.weight)
                if present > 0 and is_allowed(node, fewest, lightest):
                    best = better_of(node, best, other)
            if item < count:
                left, right = move_row(node, counts[_LEFT], sorted_index(scan, item), left, right)
                rank = sorted_rank(scan, window, item)
    return best
