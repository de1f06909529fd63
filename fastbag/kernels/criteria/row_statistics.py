"""What each row of a node adds to a side, for any criterion and weights.

Each output sorts the rows into *groups*, and a side sums the weight of each group. For classes
a group is a class, with the heaviest first. For Poisson the rows above zero come first and the
zeros second. Other values have one group. For values, a side also sums weighted residuals.

A side's *score* is its loss, negated, plus what its rows would score alone. A cut gains its
sides' scores less the node's.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.summary import ENTROPY, GINI, Criterion
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I32, I64, Node
from fastbag.kernels.vectors.lanes import LANES


class RowStatistics(NamedTuple):
    """Its *lines* are the outputs, less those that hold a single class."""

    # (lines, index)
    groups: I32  # Under absolute error: the row's place in the order of the targets.
    residuals: F64  # Weighted. Under absolute error: unweighted, and in that order.
    alone: F64  # By index, for values: the row's score as a side of its own.
    # A *tally* holds, for each line, its groups' weights and then any sum of residuals.
    starts: I64  # By line, and one more: where it begins in a tally.
    totals: F64  # The node's tally.
    means: F64  # By line, for Poisson: in the unit of the residuals.


class NodeStatistics(NamedTuple):
    """What a node's ledger adds up to."""

    weight: float
    impurity: float
    pure: bool
    unit: float  # Gain times the square of this is impurity times weight.
    loss: float  # The gain of a cut that leaves no impurity.
    score: float
    n_lines: int
    scale: float  # Of the residuals. For classes, it keeps light weights safe to square.
    # With one line, a side predicts `origin` plus `step` times its mean residual, or times the
    # share of its second group.
    origin: float
    step: float


class Line(NamedTuple):
    """One line of a ledger."""

    kind: int
    n_groups: int
    start: int
    width: int  # Its items in a tally.
    mean: float
    groups: I32
    residuals: F64


class Task(NamedTuple):
    """All that scoring a node's cuts reads."""

    criterion: Criterion
    ledger: RowStatistics
    node: Node
    account: NodeStatistics


def tally_size(n_outputs: int, n_channels: int) -> int:
    return n_channels + 2 * n_outputs


def allocate_ledger(n_rows: int, n_outputs: int, n_channels: int) -> RowStatistics:
    rows = n_rows + LANES
    return RowStatistics(
        groups=np.empty((n_outputs, rows), np.int32),
        residuals=np.empty((n_outputs, rows)),
        alone=np.empty(rows),
        starts=np.empty(n_outputs + 1, np.int64),
        totals=np.empty(tally_size(n_outputs, n_channels) + LANES),
        means=np.empty(n_outputs),
    )


@inline
def pure_account(weight: float) -> NodeStatistics:
    return NodeStatistics(
        weight=weight,
        impurity=0.0,
        pure=True,
        unit=1.0,
        loss=0.0,
        score=0.0,
        n_lines=0,
        scale=1.0,
        origin=0.0,
        step=0.0,
    )


@inline
def is_of_classes(kind: int) -> bool:
    return (kind == GINI) | (kind == ENTROPY)


@inline
def line_of(criterion: Criterion, ledger: RowStatistics, number: int) -> Line:
    start = ledger.starts[number]
    width = ledger.starts[number + 1] - start
    return Line(
        kind=criterion.kind,
        n_groups=width - 1 + is_of_classes(criterion.kind),
        start=start,
        width=width,
        mean=ledger.means[number],
        groups=ledger.groups[number],
        residuals=ledger.residuals[number],
    )
