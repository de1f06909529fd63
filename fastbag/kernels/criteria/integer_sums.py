"""Summarise a node for whole weights and one output, by squared error or Gini impurity."""

import math

import numpy as np

from fastbag.kernels.criteria.classes import give_all_to, share_out, weigh_whole_classes
from fastbag.kernels.criteria.squared_error import quantise
from fastbag.kernels.criteria.summary import (
    CLASS_COUNTS,
    GINI,
    SQUARED_ERROR,
    Criterion,
    Spread,
    Summary,
    measure,
    pure_summary,
)
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import Node, Side

WHOLE_KINDS = (SQUARED_ERROR, GINI)
# Up to this weight of a bag, squared class counts are exact, and residuals keep 25 bits or more.
MAX_WHOLE_WEIGHT = 2.0**26


@inline
def count_classes(criterion: Criterion, node: Node, weight: float) -> Summary:
    weigh_whole_classes(node)
    n_classes = share_out(criterion, node, weight)
    impurity = squares = 0.0
    for place in range(n_classes):
        channel = np.uint32(node.classes.present[place])
        impurity += node.value[channel] * (1 - node.value[channel])
        squares += node.classes.weights[channel] * node.classes.weights[channel]
    return Summary(
        mode=CLASS_COUNTS,
        weight=weight,
        impurity=impurity,
        pure=False,
        unit=1.0,
        loss=impurity * weight,
        spread=Spread(squares, 0.0, 0.0),
        n_classes=n_classes,
    )


@inline
def summarise_whole(criterion: Criterion, node: Node) -> Summary:
    moments, value = measure(node), node.value
    pure = moments.low == moments.high
    factor = 1.0
    if criterion.kind == SQUARED_ERROR:
        value[0] = moments.mean
    else:
        if len(value) == 2:
            value[0] = (moments.weight - moments.total) / moments.weight
            value[1] = moments.mean
        elif pure:
            give_all_to(node, moments.low)
        else:
            summary = count_classes(criterion, node, moments.weight)
            if summary.n_classes > 2:
                return summary
        # With two classes present, Gini impurity is in proportion to the variance of the channels.
        factor = math.sqrt(2) / (moments.high - moments.low)
    return pure_summary(moments.weight) if pure else quantise(node, moments, factor)


@inline
def class_gain(summary: Summary, one: Side, other: Side) -> float:
    """Return a cut's gain under `CLASS_COUNTS`. Its sides may come in either order."""
    score = one.total / one.weight + other.total / other.weight
    return max(score - summary.spread.total / summary.weight, 0.0)
