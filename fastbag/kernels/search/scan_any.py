"""Search a window exactly, for any criterion and weights.

One pass from the top scores the right side of every cut, and one from the bottom adds the left.
Subtracting the left from the whole would lose a light right side in the rounding of a heavy node.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.interface import amount_of, amounts_of, side_score, term
from fastbag.kernels.criteria.summary import Criterion, Summary, in_node, load_weights
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import MISSING, TOP_RANK, Node, Side, Split
from fastbag.kernels.search.cuts import better_of, is_allowed
from fastbag.kernels.search.window import (
    N_ZONES,
    ZONE_ABOVE,
    ZONE_BELOW,
    ZONE_INSIDE,
    ZONE_MISSING,
    Scan,
    Window,
    sort_inside,
    sorted_index,
    sorted_rank,
)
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


class Task(NamedTuple):
    """One call's arguments, which each of its steps reads."""

    criterion: Criterion
    scan: Scan
    node: Node
    summary: Summary
    window: Window


class Zone(NamedTuple):
    """The rows of one zone."""

    number: int
    rows: int
    weight: float


class Zones(NamedTuple):
    missing: Zone
    below: Zone
    above: Zone
    n_inside: int


@inline
def sum_zones(task: Task) -> Zones:
    """Fill `zone_sums`, and list the rows inside the window."""
    criterion, scan, node, summary, window = task
    n_channels = len(node.value)
    for zone in range(N_ZONES):
        for channel in range(n_channels):
            scan.zone_sums[zone, channel] = 0.0
    missing = below = above = to_lanes(0, np.float64)
    n_missing = n_below = n_inside = 0
    for offset in range(0, node.size, LANES):
        ranks = where(in_node(node, offset), load(scan.column.ranks, offset), TOP_RANK)
        zones = to_lanes(ZONE_INSIDE, np.int32)
        zones = where(ranks < window.low, ZONE_BELOW, zones)
        zones = where(ranks == MISSING, ZONE_MISSING, zones)
        zones = where(ranks > window.high, ZONE_ABOVE, zones)
        weights = load_weights(node, offset)
        missing += where(zones == ZONE_MISSING, weights, 0)
        below += where(zones == ZONE_BELOW, weights, 0)
        above += where(zones == ZONE_ABOVE, weights, 0)
        n_missing += count_bits(lane_bits(zones == ZONE_MISSING))
        n_below += count_bits(lane_bits(zones == ZONE_BELOW))
        n_inside = append_chosen(scan.inside, n_inside, zones == ZONE_INSIDE, offset)
        for output in range(criterion.targets.shape[1]):
            channels, amounts = amounts_of(criterion, node, summary, offset, output)
            add_at(scan.zone_sums, zones * n_channels + channels, weights * amounts)
    return Zones(
        missing=Zone(ZONE_MISSING, n_missing, lane_sum(missing)),
        below=Zone(ZONE_BELOW, n_below, lane_sum(below)),
        above=Zone(ZONE_ABOVE, node.size - n_missing - n_below - n_inside, lane_sum(above)),
        n_inside=n_inside,
    )


@inline
def score_node(task: Task) -> float:
    """Return the score of all the node's rows as one side."""
    sums = task.scan.zone_sums
    terms = 0.0
    for channel in range(len(task.node.value)):
        outside = (
            sums[ZONE_MISSING, channel] + sums[ZONE_BELOW, channel] + sums[ZONE_ABOVE, channel]
        )
        terms += term(task.criterion, outside + sums[ZONE_INSIDE, channel])
    return side_score(task.criterion, Side(task.node.size, task.summary.weight, terms))


@inline
def score_if_allowed(task: Task, side: Side) -> float:
    allowed = is_allowed(task.node, side.rows, side.weight)
    return side_score(task.criterion, side) if allowed else -math.inf


@inline
def begin_side(task: Task, zone: Zone, missing: Zone, with_missing: bool) -> Side:
    """Set `side_sums` to the rows of one zone, with or without the missing ones."""
    scan = task.scan
    terms = 0.0
    for channel in range(len(task.node.value)):
        total = scan.zone_sums[zone.number, channel]
        total += with_missing * scan.zone_sums[ZONE_MISSING, channel]
        scan.side_sums[channel] = total
        terms += term(task.criterion, total)
    rows = zone.rows + with_missing * missing.rows
    return Side(rows, zone.weight + with_missing * missing.weight, terms)


@inline
def add_row(task: Task, side: Side, item: int) -> Side:
    """Move one of the sorted rows to a side."""
    criterion, scan, node, summary, _ = task
    index = sorted_index(scan, item)
    weight = node.weights[index]
    terms = side.total
    for output in range(criterion.targets.shape[1]):
        channel, amount = amount_of(criterion, node, summary, index, output)
        before = scan.side_sums[channel]
        after = before + weight * amount
        scan.side_sums[channel] = after
        terms += term(criterion, after) - term(criterion, before)
    return Side(side.rows + 1, side.weight + weight, terms)


@inline
def has_cut_before(task: Task, zones: Zones, item: int) -> bool:
    """Return whether a cut can part a sorted row from the one before it. Both ends have one."""
    if item == 0 or item == zones.n_inside:
        return True
    scan, window = task.scan, task.window
    return sorted_rank(scan, window, item) != sorted_rank(scan, window, item - 1)


@inline
def score_right_sides(task: Task, zones: Zones, missing_left: bool) -> None:
    """Fill `right_scores`, from the highest cut down."""
    right = begin_side(task, zones.above, zones.missing, not missing_left)
    for item in range(zones.n_inside, -1, -1):
        if item < zones.n_inside:
            right = add_row(task, right, item)
        if has_cut_before(task, zones, item):
            task.scan.right_scores[item] = score_if_allowed(task, right)


@inline
def choose_cut(task: Task, zones: Zones, missing_left: bool, parent: float, best: Split) -> Split:
    """Add each left side's score to `right_scores`, from the lowest cut up, and keep the best."""
    scan, window = task.scan, task.window
    on_left = missing_left * zones.missing.rows
    on_right = zones.missing.rows - on_left
    left = begin_side(task, zones.below, zones.missing, missing_left)
    rank = window.low - 1
    for item in range(zones.n_inside + 1):
        if has_cut_before(task, zones, item):
            score = score_if_allowed(task, left) + scan.right_scores[item]
            gain = max(score - parent, 0.0)
            present = left.rows - on_left
            if gain >= best.gain and score > -math.inf and present > 0:
                other = Split(gain, window.feature, rank, present, on_left, on_right, left.weight)
                best = better_of(task.node, best, other)
        if item < zones.n_inside:
            left = add_row(task, left, item)
            rank = sorted_rank(scan, window, item)
    return best


@subroutine
def scan_any(task: Task, best: Split) -> Split:
    """Return the better of `best` and the window's best cut."""
    zones = sum_zones(task)
    sort_inside(task.scan, task.window, zones.n_inside)
    parent = score_node(task)
    for turn in range(1 + task.window.has_missing):
        missing_left = turn == 1
        score_right_sides(task, zones, missing_left)
        best = choose_cut(task, zones, missing_left, parent, best)
    return best
