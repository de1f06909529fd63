"""The seam for criteria: the only kernels that ask which one is in use.

`summarise` gives a node's prediction, impurity and mode. Under `ONE_SUM`, `one_sum_gain` scores
its cuts. Under the other modes a search keeps a sum for each channel of a side: `amount_of` says
what a row adds, `term` what a sum is worth, and `side_score` what the terms are worth together.
"""

import math

import numpy as np

from fastbag.kernels.criteria.classes import share_out, x_log_x
from fastbag.kernels.criteria.squared_error import quantise, summarise_outputs
from fastbag.kernels.criteria.summary import (
    CLASS_COUNTS,
    ENTROPY,
    GINI,
    NO_SPREAD,
    REAL_SUMS,
    SQUARED_ERROR,
    Criterion,
    Summary,
    load_targets,
    measure,
    pure_summary,
)
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import Node, Side
from fastbag.kernels.vectors.lanes import Lanes, to_lanes

# Up to this weight, squared class counts are exact, and residuals keep 25 bits or more.
MAX_EXACT_WEIGHT = 2.0**26


@inline
def summarise_classes(criterion: Criterion, node: Node, weight: float, exact: bool) -> Summary:
    n_outputs = criterion.targets.shape[1]
    n_classes = share_out(criterion, node, weight)
    impurity = 0.0
    for place in range(n_classes):
        share = node.value[np.uint32(node.classes.present[place])]
        impurity += share * (-math.log2(share) if criterion.kind == ENTROPY else 1 - share)
    return Summary(
        mode=CLASS_COUNTS if exact else REAL_SUMS,
        weight=weight,
        impurity=impurity / n_outputs,
        pure=n_classes == n_outputs,
        unit=1 / math.sqrt(n_outputs),
        scale=1.0,
        spread=NO_SPREAD,
        n_classes=n_classes,
    )


@inline
def summarise(criterion: Criterion, node: Node) -> Summary:
    """Write the node's prediction into `node.value`, and prepare the search for its split."""
    moments, value = measure(node), node.value
    one_output = criterion.targets.shape[1] == 1
    pure = one_output and moments.low == moments.high
    exact = one_output and criterion.whole_weights and moments.weight <= MAX_EXACT_WEIGHT
    factor = 1.0
    if criterion.kind == SQUARED_ERROR:
        if not exact:
            return summarise_outputs(criterion, node, moments.weight)
        value[0] = moments.mean
    else:
        exact &= criterion.kind == GINI
        if exact and len(value) == 2:
            value[0] = (moments.weight - moments.total) / moments.weight
            value[1] = moments.mean
        else:
            for channel in range(len(value)):
                value[channel] = 0.0
            if pure:
                value[np.uint32(moments.low)] = 1.0
            else:
                summary = summarise_classes(criterion, node, moments.weight, exact)
                if summary.n_classes > 2 or not exact:
                    return summary
        # With two classes present, Gini impurity is in proportion to the variance of the channels.
        factor = math.sqrt(2) / (moments.high - moments.low)
    return pure_summary(moments.weight) if pure else quantise(node, moments, factor)


@inline
def amount_of(
    criterion: Criterion, node: Node, summary: Summary, index: int, output: int
) -> tuple[np.uint32, float]:
    """Return the channel that one target goes into, and what it adds there per unit of weight."""
    target = criterion.targets[node.rows[index], output] if output else node.targets[index]
    if criterion.kind == SQUARED_ERROR:
        return np.uint32(output), (target - node.value[output]) * summary.scale
    return np.uint32(target), 1.0


@inline
def amounts_of(
    criterion: Criterion, node: Node, summary: Summary, offset: int, output: int
) -> tuple[Lanes, Lanes]:
    """The same for eight rows."""
    targets = load_targets(criterion, node, offset, output)
    if criterion.kind == SQUARED_ERROR:
        return to_lanes(output, np.int32), (targets - node.value[output]) * summary.scale
    return to_lanes(targets, np.int32), to_lanes(1, np.float64)


@inline
def term(criterion: Criterion, total: float) -> float:
    """Return what one channel's sum adds to the `total` of a side."""
    return x_log_x(criterion, total) if criterion.kind == ENTROPY else total * total


@inline
def side_score(criterion: Criterion, side: Side) -> float:
    """Return a score that, summed over both sides of a cut, is its gain plus the node's score."""
    if criterion.kind == ENTROPY:
        return side.total - criterion.targets.shape[1] * x_log_x(criterion, side.weight)
    return side.total / side.weight
