"""Absolute error: the weighted median of a side, and its loss, as the side grows row by row.

A node's rows are chained in the order of their targets. Taking them out in reverse, and putting
them back, gives each new row its neighbours at once. The median then moves a step or two.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.row_statistics import Line, RowStatistics
from fastbag.kernels.criteria.summary import Criterion
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import F64, LOW_32_BITS, U32, Node, as_int
from fastbag.kernels.vectors.sorting import Sorter, sort_members

# Halves that differ by less than this share of their weight are equal, but for rounding.
_EVEN = 1e-12


class Chain(NamedTuple):
    """By place in the order of the targets, from 1. Both ends have a spare place."""

    lower: U32
    higher: U32
    weights: F64


class Median(NamedTuple):
    """A side's median row, and how the other rows lie around it."""

    place: np.uint32
    weight: float  # Of the whole side.
    balance: float  # The weight below it, less that above.
    moment: float  # The weighted residuals above it, less those below.


def allocate_chain(n_rows: int) -> Chain:
    places = n_rows + 2
    return Chain(np.empty(places, np.uint32), np.empty(places, np.uint32), np.empty(places))


@inline
def median_of(node: Node, sorter: Sorter, targets: F64, count: int) -> float:
    """Return the median of the first rows in the sorter. Even halves give the middle."""
    weight = below = 0.0
    for item in range(count):
        weight += node.weights[sorter.members[item] & LOW_32_BITS]
    item = -1
    while 2 * below < weight * (1 - _EVEN):
        item += 1
        below += node.weights[sorter.members[item] & LOW_32_BITS]
    low = targets[sorter.members[item] & LOW_32_BITS]
    high = targets[sorter.members[item + (2 * below <= weight * (1 + _EVEN))] & LOW_32_BITS]
    return float(low if low == high else low / 2 + high / 2)


@inline
def sort_targets(criterion: Criterion, sorter: Sorter, node: Node, output: int) -> None:
    span = 0
    for index in range(node.size):
        rank = as_int(criterion.target_ranks[node.rows[index], output])
        sorter.members[index] = rank << 32 | index
        span |= rank
    sort_members(sorter, node.size, span)


@subroutine
def order_targets(
    criterion: Criterion,
    ledger: RowStatistics,
    sorter: Sorter,
    node: Node,
    output: int,
    scale: float,
) -> float:
    """Turn one output's targets, which the residuals hold, into its line. Return its loss."""
    residuals, targets = ledger.residuals[output], ledger.alone
    for index in range(node.size):
        targets[index] = residuals[index]
    sort_targets(criterion, sorter, node, output)
    median = node.value[output] = median_of(node, sorter, targets, node.size)
    loss = 0.0
    for item in range(node.size):
        index = sorter.members[item] & LOW_32_BITS
        ledger.groups[output, index] = item + 1
        residuals[item + 1] = (targets[index] - median) * scale
        loss += node.weights[index] * abs(residuals[item + 1])
    ledger.starts[output + 1] = ledger.starts[output]
    return loss


@inline
def fill_chain(chain: Chain, line: Line, node: Node) -> None:
    for place in range(node.size + 2):
        chain.lower[place], chain.higher[place] = place - 1, place + 1
    for index in range(node.size):
        chain.weights[np.uint32(line.groups[index])] = node.weights[index]


@inline
def take_out(chain: Chain, place: np.uint32) -> None:
    lower, higher = chain.lower[place], chain.higher[place]
    chain.higher[lower], chain.lower[higher] = higher, lower


@inline
def put_back(chain: Chain, line: Line, median: Median, place: np.uint32) -> Median:
    """Undo the last `take_out`, and return the median with that row."""
    chain.higher[chain.lower[place]] = chain.lower[chain.higher[place]] = place
    at, weight, balance, moment = median
    weights, residuals = chain.weights, line.residuals
    signed = weights[place] * (2.0 * (place < at) - 1)
    balance += signed
    moment -= signed * residuals[place]
    while abs(balance) > weights[at]:
        upward = balance < 0
        sign, to = (1.0, chain.higher[at]) if upward else (-1.0, chain.lower[at])
        balance += sign * (weights[at] + weights[to])
        moment -= sign * (weights[at] * residuals[at] + weights[to] * residuals[to])
        at = to
        if (balance < 0) != upward:  # Only rounding could call for a step back.
            break
    return Median(at, weight + weights[place], balance, moment)


@inline
def median_loss(line: Line, median: Median) -> float:
    return float(median.moment + median.balance * line.residuals[median.place])


@inline
def median_residual(chain: Chain, line: Line, median: Median) -> float:
    at = other = median.place
    if abs(median.balance) >= chain.weights[at] - _EVEN * median.weight:
        other = chain.higher[at] if median.balance < 0 else chain.lower[at]
    return float(line.residuals[at] + line.residuals[other]) / 2
