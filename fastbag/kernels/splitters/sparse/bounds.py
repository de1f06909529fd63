"""Bound the gain of a sparse feature from its few entries, so that most need no scoring.

Any cut takes some of the entries away from the zeros. Let those have weight w, of the node's W.

Squared error and Gini: the gain is at most W / (W - w) times the entries' weighted squared
residuals, by the Cauchy-Schwarz inequality. For a single entry that is the gain itself.

Absolute error: it is at most their weighted absolute residuals, plus w times the distance that
the median of the other rows can move without them.
"""

from typing import NamedTuple

from fastbag.kernels.criteria.medians import Chain, fill_chain
from fastbag.kernels.criteria.row_statistics import Task, line_of
from fastbag.kernels.criteria.summary import ABSOLUTE_ERROR, GINI, SQUARED_ERROR
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import I64, as_int
from fastbag.kernels.splitters.features import tie_order
from fastbag.kernels.splitters.floating.gains import Cut, tie_width
from fastbag.kernels.splitters.sparse.entries import index_of

_ROUNDING = 2.0**-48


class Bounds(NamedTuple):
    """What a node's bounds need, beside each row's own loss in the ledger's `alone`."""

    usable: bool
    median: int  # Under absolute error: its place among the sorted targets,
    lightest: float  # and the least weight of a row.


@inline
def write_gini_losses(task: Task) -> None:
    """A row's loss is its weight times the squared distance from its class to the node's shares."""
    node, ledger, weight = task.node, task.ledger, task.account.weight
    for number in range(task.account.n_lines):
        line, squares = line_of(task.criterion, ledger, number), 1 + _ROUNDING
        totals = ledger.totals[line.start :]
        for group in range(line.n_groups):
            squares += (totals[group] / weight) ** 2
        for index in range(node.size):
            loss = node.weights[index] * (squares - 2 * totals[line.groups[index]] / weight)
            ledger.alone[index] = loss + ledger.alone[index] if number else loss


@inline
def write_absolute_losses(task: Task, chain: Chain) -> Bounds:
    node, line = task.node, line_of(task.criterion, task.ledger, as_int(0))
    lightest, median, below = task.account.weight, as_int(0), 0.0
    for index in range(node.size):
        task.ledger.alone[index] = node.weights[index] * abs(line.residuals[line.groups[index]])
        lightest = min(lightest, node.weights[index])
    fill_chain(chain, line, node)
    while 2 * below < task.account.weight and median < node.size:
        median += 1
        below += chain.weights[median]
    return Bounds(True, median, lightest)


@inline
def prepare_bounds(task: Task, chain: Chain) -> Bounds:
    kind = task.criterion.kind
    if kind == ABSOLUTE_ERROR and task.account.n_lines == 1:
        return write_absolute_losses(task, chain)
    if kind == GINI:
        write_gini_losses(task)
    return Bounds((kind == GINI) | (kind == SQUARED_ERROR), as_int(0), 0.0)


@inline
def cannot_win(task: Task, bounds: Bounds, feature: int, items: I64, best: Cut) -> bool:
    node, whole = task.node, task.account.weight
    weight = bound = 0.0
    for item in items:
        weight += node.weights[index_of(item)]
        bound += task.ledger.alone[index_of(item)]
    if 2 * weight > whole:
        return False
    if task.criterion.kind == ABSOLUTE_ERROR:
        residuals, steps = task.ledger.residuals[0], min(weight / bounds.lightest, node.size)
        reach = as_int(steps / 2) + 2
        lowest, highest = max(bounds.median - reach, 1), min(bounds.median + reach, node.size)
        bound += weight * max(-residuals[lowest], residuals[highest])
    else:
        bound *= whole / (whole - weight)
    slack = tie_width(task) / 64  # Far above the rounding of the bound.
    if bound + slack < best.gain - tie_width(task):
        return True
    return bound <= best.gain + slack and tie_order(node, feature) > tie_order(node, best.feature)
