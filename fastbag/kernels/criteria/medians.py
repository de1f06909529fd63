"""Absolute error: keep the weighted median and the loss of a side up to date as it gains rows.

A node's rows form a doubly linked list in the order of their targets. They are first unlinked, in
the reverse of the order in which they will join the side. An unlinked row remembers its neighbours,
so relinking it takes constant time (Knuth, "Dancing Links", 2000). After each insertion, the median
usually moves by only a step or two.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.row_statistics import OutputStats, RowStatistics
from fastbag.kernels.criteria.summary import Criterion
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import F64, LOW_32_BITS, U32, Node, as_int
from fastbag.kernels.vectors.sorting import Sorter, sort_by_rank

# Two halves whose weights differ by less than this fraction are equal, apart from rounding.
_TOLERANCE = 1e-12


class LinkedTargets(NamedTuple):
    """A doubly linked list of rows, by position in the order of the targets.

    Positions count from 1, and there is a sentinel at each end.
    """

    lower: U32
    higher: U32
    weights: F64


class RunningMedian(NamedTuple):
    """The median row of a side, and the sums that give the side's loss."""

    position: np.uint32
    weight: float  # Of the whole side.
    balance: float  # The weight below the median row, minus the weight above it.
    moment: float  # The sum of the weighted residuals above it, minus the sum of those below.


def allocate_linked(n_rows: int) -> LinkedTargets:
    size = n_rows + 2
    return LinkedTargets(np.empty(size, np.uint32), np.empty(size, np.uint32), np.empty(size))


@inline
def median_of(node: Node, sorter: Sorter, targets: F64, count: int) -> float:
    """Return the weighted median of the first `count` rows in `sorter`, which must be sorted.

    If the weight divides into two equal halves, it is the midpoint of the two middle targets.
    """
    weight = below = 0.0
    for item in range(count):
        weight += node.weights[sorter.items[item] & LOW_32_BITS]
    item = -1
    while 2 * below < weight * (1 - _TOLERANCE):
        item += 1
        below += node.weights[sorter.items[item] & LOW_32_BITS]
    low = targets[sorter.items[item] & LOW_32_BITS]
    high = targets[sorter.items[item + (2 * below <= weight * (1 + _TOLERANCE))] & LOW_32_BITS]
    return float(low if low == high else low / 2 + high / 2)


@inline
def sort_targets(criterion: Criterion, sorter: Sorter, node: Node, output: int) -> None:
    """Fill `sorter` with the node's rows in the order of one output, as `rank << 32 | index`."""
    span = 0
    for index in range(node.size):
        rank = as_int(criterion.target_ranks[node.rows[index], output])
        sorter.items[index] = rank << 32 | index
        span |= rank
    sort_by_rank(sorter, node.size, span)


@subroutine
def write_sorted_residuals(
    criterion: Criterion,
    row_stats: RowStatistics,
    sorter: Sorter,
    node: Node,
    output: int,
    scale: float,
) -> float:
    """Write one output's median, its rows' positions and their residuals, and return its loss.

    On entry, `row_stats.residuals` holds the targets. `row_stats.row_scores` is overwritten.
    """
    residuals, targets = row_stats.residuals[output], row_stats.row_scores
    for index in range(node.size):
        targets[index] = residuals[index]
    sort_targets(criterion, sorter, node, output)
    median = node.value[output] = median_of(node, sorter, targets, node.size)
    loss = 0.0
    for item in range(node.size):
        index = sorter.items[item] & LOW_32_BITS
        row_stats.groups[output, index] = item + 1
        residuals[item + 1] = (targets[index] - median) * scale
        loss += node.weights[index] * abs(residuals[item + 1])
    row_stats.starts[output + 1] = row_stats.starts[output]
    return loss


@inline
def link_targets(linked: LinkedTargets, output: OutputStats, node: Node) -> None:
    """Link all of the node's rows in the order of one output's targets."""
    for position in range(node.size + 2):
        linked.lower[position], linked.higher[position] = position - 1, position + 1
    for index in range(node.size):
        linked.weights[np.uint32(output.groups[index])] = node.weights[index]


@inline
def unlink(linked: LinkedTargets, position: np.uint32) -> None:
    """Remove a row from the list. It keeps its own links, for `relink`."""
    lower, higher = linked.lower[position], linked.higher[position]
    linked.higher[lower], linked.lower[higher] = higher, lower


@inline
def relink(
    linked: LinkedTargets, output: OutputStats, median: RunningMedian, position: np.uint32
) -> RunningMedian:
    """Undo the most recent `unlink`, and return the median of the side with that row added."""
    linked.higher[linked.lower[position]] = linked.lower[linked.higher[position]] = position
    middle, weight, balance, moment = median
    weights, residuals = linked.weights, output.residuals
    signed = weights[position] * (2.0 * (position < middle) - 1)  # A branch here is unpredictable.
    balance += signed
    moment -= signed * residuals[position]
    while abs(balance) > weights[middle]:
        upward = balance < 0
        sign, new = (1.0, linked.higher[middle]) if upward else (-1.0, linked.lower[middle])
        balance += sign * (weights[middle] + weights[new])
        moment -= sign * (weights[middle] * residuals[middle] + weights[new] * residuals[new])
        middle = new
        if (balance < 0) != upward:  # Only rounding could call for a step back.
            break
    return RunningMedian(middle, weight + weights[position], balance, moment)


@inline
def median_loss(output: OutputStats, median: RunningMedian) -> float:
    """Return the side's sum of weighted absolute deviations from its median."""
    return float(median.moment + median.balance * output.residuals[median.position])


@inline
def median_residual(linked: LinkedTargets, output: OutputStats, median: RunningMedian) -> float:
    """Return the side's median as a residual. Two equal halves give their midpoint."""
    middle = other = median.position
    if abs(median.balance) >= linked.weights[middle] - _TOLERANCE * median.weight:
        other = linked.higher[middle] if median.balance < 0 else linked.lower[middle]
    return float(output.residuals[middle] + output.residuals[other]) / 2
