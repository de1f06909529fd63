"""The statistics of each row of a node, from which floating-point splitters score a split.

For each output, the rows fall into *groups*, and a side sums the weight of each group:

- In classification each class is a group, and the heaviest class is group 0.
- For Poisson deviance, positive targets are group 0 and any zeros are group 1.
- For squared error there is a single group.

In regression a side also sums its weighted residuals. All these sums together, output after output,
are the side's *sum vector*.

The *score* of a side is the sum of its row scores minus its loss. The gain of a split is then the
scores of its two sides minus the score of the node. Row scores cancel in that difference, and are
chosen to make the formula simple. For squared error a row scores w r**2, so that a side scores (sum
of w r)**2 / (sum of w). In classification and for absolute error they are zero.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.summary import ENTROPY, GINI, Criterion
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I32, I64
from fastbag.kernels.vectors.lanes import LANES


class RowStatistics(NamedTuple):
    """What each row of the current node adds to the sums of a side.

    Only *active* outputs are stored: all outputs in regression, and in classification those with
    more than one class in the node.

    Absolute error has no sums. It stores in `groups` each row's position in the order of the
    targets, from 1, and in `residuals` the unweighted residuals by that position.
    """

    groups: I32  # Shape (active outputs, index).
    residuals: F64  # Shape (active outputs, index): weighted, and scaled by `FloatSummary.scale`.
    row_scores: F64  # By index, in regression: the score of a side that holds only this row.
    starts: I64  # By active output, plus one: where its sums begin in a sum vector.
    totals: F64  # The sum vector of the whole node.
    means: F64  # By active output, for Poisson deviance: the mean, scaled like the residuals.


class FloatSummary(NamedTuple):
    """The statistics of a node that the floating-point splitters need.

    The defaults are those of a pure node.

    For monotonic constraints, a side predicts `origin + step * mean`, where `mean` is its mean
    residual, or with two classes the proportion of group 1.
    """

    weight: float
    impurity: float = 0.0
    pure: bool = True
    unit: float = 1.0  # A gain or a loss times `unit**2` is impurity times weight.
    loss: float = 0.0
    score: float = 0.0
    n_active: int = 0  # The number of active outputs.
    scale: float = 1.0  # Of the residuals. For classes, it keeps tiny weights safe to square.
    origin: float = 0.0
    step: float = 0.0


_PURE_DEFAULTS = FloatSummary(weight=0.0)[1:]  # Kernels do not apply a named tuple's defaults.


class OutputStats(NamedTuple):
    """The part of `RowStatistics` that belongs to one active output."""

    kind: int  # The criterion.
    n_groups: int
    start: int  # Where its sums begin in a sum vector.
    n_sums: int  # One for each group, and in regression one more for the residuals.
    mean: float
    groups: I32
    residuals: F64


def count_sums(n_outputs: int, n_values: int) -> int:
    """Return the maximum length of a sum vector."""
    return n_values + 2 * n_outputs


def allocate_row_stats(n_rows: int, n_outputs: int, n_values: int) -> RowStatistics:
    rows = n_rows + LANES
    return RowStatistics(
        groups=np.empty((n_outputs, rows), np.int32),
        residuals=np.empty((n_outputs, rows)),
        row_scores=np.empty(rows),
        starts=np.empty(n_outputs + 1, np.int64),
        totals=np.empty(count_sums(n_outputs, n_values) + LANES),
        means=np.empty(n_outputs),
    )


@inline
def pure_float_summary(weight: float) -> FloatSummary:
    """Return the summary of a node whose targets are all equal."""
    return FloatSummary(weight, *_PURE_DEFAULTS)


@inline
def is_classification(kind: int) -> bool:
    return (kind == GINI) | (kind == ENTROPY)


@inline
def output_stats(criterion: Criterion, row_stats: RowStatistics, active: int) -> OutputStats:
    """Return the statistics of the active output with this number."""
    start = row_stats.starts[active]
    n_sums = row_stats.starts[active + 1] - start
    return OutputStats(
        kind=criterion.kind,
        n_groups=n_sums - 1 + is_classification(criterion.kind),
        start=start,
        n_sums=n_sums,
        mean=row_stats.means[active],
        groups=row_stats.groups[active],
        residuals=row_stats.residuals[active],
    )
