"""Sum a node's rows into bins, eight features at a time, and score the cuts between the bins.

Present rows fill the bins from 1 on. Missing rows lie in bin 0, or in the one after the last.
Edge `e` is the cut between bins `e` and `e + 1`. Each side is summed from its own end, because a
light side would be lost in the rounding of the whole less a heavy one.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.ledger import Line, Task, is_of_classes, line_of
from fastbag.kernels.criteria.scores import Sums, class_terms
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I32, Node, as_int
from fastbag.kernels.real.sides import LEFT, RIGHT, Sides, bar_few_rows, record_sides
from fastbag.kernels.vectors.lanes import LANES, add_at, add_at_half, load, store, to_lanes

MAX_BINS = 1024
MAX_BINS_TIMES_WIDTH = 8192


class Bins(NamedTuple):
    """The working memory of one block."""

    cells: I32  # Flat (index, lane): the row's bin times `LANES`, plus the lane.
    sums: F64  # Flat (item of one line's tally, bin, lane).
    running: F64  # Flat (class, lane): the side so far.


class Span(NamedTuple):
    """The bins that may hold rows."""

    first: int
    last: int
    half: bool  # Whether only the first four lanes matter.


def allocate_bins(n_rows: int, n_channels: int) -> Bins:
    return Bins(
        cells=np.empty(n_rows * LANES, np.int32),
        sums=np.empty((MAX_BINS_TIMES_WIDTH + 3 * (n_channels + 2)) * LANES),
        running=np.empty(n_channels * LANES),
    )


@inline
def stride_of(span: Span) -> int:
    return (span.last + 1) * LANES


@inline
def clear(sums: F64, span: Span, width: int) -> None:
    for cell in range(0, width * stride_of(span), LANES):
        store(sums, cell, to_lanes(0, np.float64))


@inline
def add_row(bins: Bins, span: Span, index: int, item: int, amount: float) -> None:
    sums, cells = bins.sums[np.uint32(item * stride_of(span)) :], load(bins.cells, index * LANES)
    if span.half:
        add_at_half(sums, cells, amount)
    else:
        add_at(sums, cells, amount)


@inline
def fill_line(bins: Bins, span: Span, line: Line, node: Node) -> None:
    clear(bins.sums, span, line.width)
    for index in range(node.size):
        add_row(
            bins, span, index, line.groups[index] if line.n_groups > 1 else 0, node.weights[index]
        )
        if line.width > line.n_groups:
            add_row(bins, span, index, line.n_groups, line.residuals[index])


@inline
def score_side(task: Task, line: Line, bins: Bins, span: Span, sides: Sides, side: int) -> None:
    """Record one line's part of one side of every edge."""
    stride, many_classes = stride_of(span), is_of_classes(line.kind) and line.n_groups > 2
    first = others = total = to_lanes(0, np.float64)
    for step in range(span.last - span.first):
        cell = (span.first + step if side == LEFT else span.last - step) * LANES
        first += load(bins.sums, cell)
        if many_classes:
            others = total = to_lanes(0, np.float64)
            for group in range(1, line.n_groups):
                weights = load(bins.sums, group * stride + cell)
                if step:
                    weights += load(bins.running, group * LANES)
                store(bins.running, group * LANES, weights)
                others += weights
                total += class_terms(line.kind, task.account.scale, weights)
        else:
            if line.n_groups == 2:
                others += load(bins.sums, stride + cell)
            if line.width > line.n_groups:
                total += load(bins.sums, line.n_groups * stride + cell)
        record_sides(task, line, sides, side, cell - side * LANES, Sums(first, others, total))


@inline
def score_line(task: Task, line: Line, bins: Bins, span: Span, sides: Sides) -> None:
    for side in range(RIGHT + 1):
        score_side(task, line, bins, span, sides, side)


@inline
def bar_small_sides(node: Node, bins: Bins, span: Span, sides: Sides) -> None:
    clear(bins.sums, span, as_int(1))
    for index in range(node.size):
        add_row(bins, span, index, as_int(0), 1.0)
    rows = to_lanes(0, np.float64)
    for cell in range(span.first * LANES, span.last * LANES, LANES):
        rows += load(bins.sums, cell)
        bar_few_rows(node, sides, as_int(LEFT), cell, rows)
        bar_few_rows(node, sides, as_int(RIGHT), cell, node.size - rows)


@inline
def score_edges(task: Task, bins: Bins, span: Span, sides: Sides) -> None:
    """Fill `sides`, as (edge, lane), from the bins that `cells` names."""
    for number in range(task.account.n_lines):
        line = line_of(task.criterion, task.ledger, number)
        fill_line(bins, span, line, task.node)
        score_line(task, line, bins, span, sides)
    if task.node.min_rows > 1:
        bar_small_sides(task.node, bins, span, sides)


@inline
def sum_alone(task: Task, bins: Bins, span: Span) -> None:
    """Leave in `sums`, as (bin, lane), what each bin's rows score alone."""
    clear(bins.sums, span, as_int(1))
    if not is_of_classes(task.criterion.kind):
        for index in range(task.node.size):
            add_row(bins, span, index, as_int(0), task.ledger.alone[index])
