"""Sum a node's rows into bins, eight features at a time, and score the cuts between the bins.

Present rows fill the bins from 1 on. Missing rows lie in bin 0, or in the one after the last.
Edge `e` is the cut between bins `e` and `e + 1`. Each side is summed from its own end, because a
light side would be lost in the rounding of the whole less a heavy one.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.row_statistics import Line, Task, is_of_classes, line_of
from fastbag.kernels.criteria.scores import Sums, class_terms
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I32, Node, as_int
from fastbag.kernels.splitters.floating.gains import LEFT, RIGHT, Sides, bar_few_rows, record_sides
from fastbag.kernels.vectors.lanes import (
    LANES,
    Lanes,
    add_at,
    add_at_half,
    add_pair_at,
    add_pair_at_half,
    load,
    store,
    to_lanes,
    unzipped,
)
from fastbag.kernels.vectors.memory import aligned

MAX_BINS = 1024
MAX_BINS_TIMES_WIDTH = 8192


class Bins(NamedTuple):
    """The working memory of one block."""

    cells: I32  # Flat (index, lane): the row's bin times `LANES`, plus the lane.
    # Of one line, flat (group, bin, lane): a weight, which for values is paired with residuals.
    sums: F64
    running: F64  # Flat (class, lane): the side so far.


class Span(NamedTuple):
    """The bins that may hold rows."""

    first: int
    last: int
    half: bool  # Whether only the first four lanes matter.


def allocate_bins(n_rows: int, n_channels: int) -> Bins:
    return Bins(
        cells=aligned(n_rows * LANES, np.int32),
        sums=aligned((2 * MAX_BINS_TIMES_WIDTH + 3 * (n_channels + 4)) * LANES),
        running=aligned(n_channels * LANES),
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
    of_classes = is_of_classes(line.kind)
    clear(bins.sums, span, line.n_groups if of_classes else 2 * line.n_groups)
    if of_classes:
        for index in range(node.size):
            add_row(bins, span, index, line.groups[index], node.weights[index])
        return
    for index in range(node.size):
        cells = load(bins.cells, index * LANES)
        if line.n_groups > 1:
            cells += line.groups[index] * stride_of(span)
        if span.half:
            add_pair_at_half(bins.sums, cells, node.weights[index], line.residuals[index])
        else:
            add_pair_at(bins.sums, cells, node.weights[index], line.residuals[index])


@inline
def load_pairs(sums: F64, cell: int) -> tuple[Lanes, Lanes]:
    return unzipped(load(sums, 2 * cell), load(sums, 2 * cell + LANES))


@inline
def score_side(task: Task, line: Line, bins: Bins, span: Span, sides: Sides, side: int) -> None:
    """Record one line's part of one side of every edge."""
    stride = stride_of(span)
    first = others = total = to_lanes(0, np.float64)
    for step in range(span.last - span.first):
        cell = (span.first + step if side == LEFT else span.last - step) * LANES
        if not is_of_classes(line.kind):
            weights, residuals = load_pairs(bins.sums, cell)
            first, total = first + weights, total + residuals
            if line.n_groups == 2:
                weights, residuals = load_pairs(bins.sums, stride + cell)
                others, total = others + weights, total + residuals
        elif line.n_groups == 2:
            first += load(bins.sums, cell)
            others += load(bins.sums, stride + cell)
        else:
            first += load(bins.sums, cell)
            others = total = to_lanes(0, np.float64)
            for group in range(1, line.n_groups):
                weights = load(bins.sums, group * stride + cell)
                if step:
                    weights += load(bins.running, group * LANES)
                store(bins.running, group * LANES, weights)
                others += weights
                total += class_terms(line.kind, task.account.scale, weights)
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
