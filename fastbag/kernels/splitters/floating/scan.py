"""Score the cuts of one feature, from a queue of its rows in rising order.

Rows whose own order does not matter join the queue as one *bulk*: those outside a window, or the
zeros of a sparse column. Missing rows come last, and for a second turn first.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.medians import (
    Chain,
    Median,
    allocate_chain,
    fill_chain,
    median_loss,
    median_residual,
    put_back,
    take_out,
)
from fastbag.kernels.criteria.row_statistics import Line, Task, is_of_classes, line_of, tally_size
from fastbag.kernels.criteria.scores import Sums, class_term
from fastbag.kernels.criteria.summary import ABSOLUTE_ERROR
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import F64, I32, I64, TOP_RANK, U32, Node, as_int
from fastbag.kernels.splitters.floating.gains import (
    LEFT,
    RIGHT,
    Cut,
    Sides,
    allocate_sides,
    bar_few_rows,
    better_cut,
    directions_of,
    gains_of,
    least_weight,
    record_sides,
    tie_width,
)
from fastbag.kernels.vectors.lanes import (
    LANES,
    lane_max,
    lane_numbers,
    load,
    maximum,
    store,
    to_lanes,
    where,
)

N_BULKS = 3


class Queue(NamedTuple):
    """A queue, and the working memory for scoring it. Cut `k` follows item `k`."""

    indices: U32  # A row's, or the node's size plus the number of a bulk.
    ranks: I32  # `TOP_RANK` for missing rows.
    tallies: F64  # (bulks, tally)
    bulk_rows: I64
    sums: F64  # (3, cuts): the fields of `Sums`, for one side. Afterwards, the gains.
    classes: F64  # (2, classes): each one's weight so far, and its term.
    chain: Chain
    sides: Sides


def allocate_queue(n_rows: int, n_outputs: int, n_channels: int, n_cuts: int) -> Queue:
    """Its sides have room for at least `n_cuts`, so that bins can use them too."""
    items = n_rows + N_BULKS + LANES
    return Queue(
        indices=np.empty(2 * items, np.uint32),
        ranks=np.empty(2 * items, np.int32),
        tallies=np.empty((N_BULKS, tally_size(n_outputs, n_channels))),
        bulk_rows=np.empty(N_BULKS, np.int64),
        sums=np.zeros((3, items)),
        classes=np.empty((2, n_channels)),
        chain=allocate_chain(n_rows),
        sides=allocate_sides(max(items, n_cuts)),
    )


@inline
def enqueue(queue: Queue, count: int, index: int, rank: int) -> int:
    queue.indices[count], queue.ranks[count] = index, rank
    return count + 1


@inline
def add_to_class(task: Task, classes: F64, group: np.uint32, weight: float) -> float:
    """Return how much the class's term rises."""
    before = classes[1, group]
    classes[0, group] += weight
    classes[1, group] = class_term(task.criterion.kind, task.account.scale, classes[0, group])
    return float(classes[1, group] - before)


@inline
def sum_side(task: Task, line: Line, queue: Queue, indices: U32, side: int) -> None:
    """Fill `sums` for one side of every cut."""
    node, has_residuals = task.node, not is_of_classes(line.kind)
    many_classes = not has_residuals and line.n_groups > 2
    for group in range(line.n_groups * many_classes):
        queue.classes[0, group] = queue.classes[1, group] = 0.0
    first = others = total = 0.0
    for step in range(len(indices) - 1):
        item = np.uint32(step if side == LEFT else len(indices) - 1 - step)
        index = indices[item]
        if index < node.size:
            group, weight = line.groups[index] if line.n_groups > 1 else 0, node.weights[index]
            first += weight * (group == 0)
            others += weight * (group != 0)
            if has_residuals:
                total += line.residuals[index]
            elif many_classes:
                total += add_to_class(task, queue.classes, np.uint32(group), weight * (group != 0))
        else:
            tally = queue.tallies[index - node.size, line.start :]
            first += tally[0]
            for group in range(1, line.n_groups):
                others += tally[group]
                if many_classes:
                    total += add_to_class(task, queue.classes, np.uint32(group), tally[group])
            if has_residuals:
                total += tally[line.n_groups]
        cut = np.uint32(item - side)
        queue.sums[0, cut], queue.sums[1, cut], queue.sums[2, cut] = first, others, total


@inline
def score_by_sums(task: Task, line: Line, queue: Queue, indices: U32) -> None:
    for side in range(RIGHT + 1):
        sum_side(task, line, queue, indices, side)
        for at in range(0, len(indices) - 1, LANES):
            sums = Sums(load(queue.sums[0], at), load(queue.sums[1], at), load(queue.sums[2], at))
            record_sides(task, line, queue.sides, side, at, sums)


@inline
def score_by_medians(task: Task, line: Line, queue: Queue, indices: U32, begins: bool) -> None:
    """The queue holds every row, and no bulk."""
    chain, sides, last = queue.chain, queue.sides, len(indices) - 1
    lightest = least_weight(task.node)
    fill_chain(chain, line, task.node)
    for side in range(RIGHT + 1):
        for step in range(last):
            item = np.uint32(last - step if side == LEFT else step)
            take_out(chain, np.uint32(line.groups[indices[item]]))
        place = np.uint32(line.groups[indices[side * last]])
        median = Median(place, chain.weights[place], 0.0, 0.0)
        for step in range(last):
            cut = np.uint32(step if side == LEFT else last - 1 - step)
            earlier = 0.0 if begins else sides.scores[side, cut]
            sides.scores[side, cut] = earlier - median_loss(line, median)
            sides.bars[side, cut] = 0.0 if median.weight >= lightest else -math.inf
            if len(task.criterion.directions):
                sides.levels[side, cut] = median_residual(chain, line, median)
            place = np.uint32(line.groups[indices[np.uint32(cut + 1 - side)]])
            median = put_back(chain, line, median, place)


@inline
def bar_small_sides(node: Node, queue: Queue, indices: U32) -> None:
    rows = 0
    for cut in range(len(indices) - 1):
        index = indices[cut]
        rows += 1 if index < node.size else queue.bulk_rows[index - node.size]
        queue.sums[0, cut] = rows
    for at in range(0, len(indices) - 1, LANES):
        bar_few_rows(node, queue.sides, as_int(LEFT), at, load(queue.sums[0], at))
        bar_few_rows(node, queue.sides, as_int(RIGHT), at, node.size - load(queue.sums[0], at))


@inline
def most_even_cut(gains: F64, n_cuts: int) -> int:
    """Return the allowed cut that is nearest to the middle of the queue."""
    chosen = -n_cuts
    for cut in range(n_cuts):
        if gains[cut] >= 0 and abs(2 * cut + 1 - n_cuts) < abs(2 * chosen + 1 - n_cuts):
            chosen = cut
    return chosen


@subroutine
def scan_queue(
    task: Task, queue: Queue, first: int, stop: int, feature: int, missing_left: bool, best: Cut
) -> Cut:
    """Return the better of `best` and the best cut among some items, which hold every row."""
    indices, ranks, gains = queue.indices[first:stop], queue.ranks[first:], queue.sums[0]
    n_cuts = len(indices) - 1
    for number in range(task.account.n_lines):
        line = line_of(task.criterion, task.ledger, number)
        if line.kind == ABSOLUTE_ERROR:
            score_by_medians(task, line, queue, indices, number == 0)
        else:
            score_by_sums(task, line, queue, indices)
    if task.node.min_rows > 1:
        bar_small_sides(task.node, queue, indices)
    directions = directions_of(task, to_lanes(feature, np.int64))
    peaks = to_lanes(-math.inf, np.float64)
    for at in range(0, n_cuts, LANES):
        below = load(ranks, at)
        # A cut with only missing rows on its left mirrors the one with only those on its right.
        real = (lane_numbers() < n_cuts - at) & (below != load(ranks, at + 1)) & (below != TOP_RANK)
        some = where(real, gains_of(task, queue.sides, at, directions), -math.inf)
        store(gains, at, some)
        peaks = maximum(peaks, some)
    peak = lane_max(peaks)
    bar = max(max(peak, best.gain) - tie_width(task), 0.0)
    if peak < bar:
        return best
    cut = 0
    while gains[cut] < bar:
        cut += 1
    if bar == 0 and task.criterion.kind == ABSOLUTE_ERROR:
        # Where most targets are equal, no cut moves a median. The lowest of those tied cuts would
        # take off one row for each level of the tree.
        cut = most_even_cut(gains, n_cuts)
    return better_cut(task, best, Cut(peak, feature, as_int(ranks[cut]), missing_left))


@inline
def scan_both_ways(task: Task, queue: Queue, count: int, feature: int, best: Cut) -> Cut:
    """Scan a queue that ends in its missing rows, and then with those in front if it has any."""
    n_present = count
    while n_present > 0 and queue.ranks[n_present - 1] == TOP_RANK:
        n_present -= 1
    for turn in range(1 + (0 < n_present < count)):
        first = turn * n_present
        for item in range(first):
            enqueue(queue, count + item, as_int(queue.indices[item]), as_int(queue.ranks[item]))
        best = scan_queue(task, queue, first, first + count, feature, turn == 1, best)
    return best
