"""Summarise a node and score its splits from exact integer sums.

This serves squared error and Gini impurity, with one output and integer weights. Integer sums are
the same in any order, so every method of split search gives a split exactly the same gain.

Each node is scored in one of two modes:

- `ONE_SUM`: a side is described by its weight and one sum of quantised targets. This serves
  regression, and any node with two classes, since Gini impurity is the squared error of one-hot
  targets.
- `CLASS_COUNTS`: a side is described by the weight of each class.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from fastbag.kernels.criteria.classes import set_single_class, sum_class_counts, write_class_shares
from fastbag.kernels.criteria.summary import (
    GINI,
    SQUARED_ERROR,
    Criterion,
    Moments,
    in_node,
    load_weights,
    power_of_two_scale,
    target_moments,
)
from fastbag.kernels.jit import inline, with_methods
from fastbag.kernels.layout import Node, SideSums, as_int
from fastbag.kernels.vectors.lanes import LANES, lane_sum, load, rounded, store, to_lanes, where
from fastbag.kernels.vectors.sorting import Sorter

INTEGER_CRITERIA = (SQUARED_ERROR, GINI)
# Up to this bag weight, squared class counts are exact and quantised targets keep at least 25 bits.
MAX_INTEGER_WEIGHT = 2.0**26
ONE_SUM, CLASS_COUNTS = range(2)
SUM_BITS = 52  # Rounding adds at most 1/2 to each row, so sums stay below 2**53.


class IntSummary(NamedTuple):
    """The statistics of a node for integer splitters. The defaults are a pure node's."""

    weight: float
    mode: int = ONE_SUM
    impurity: float = 0.0
    pure: bool = True
    unit: float = 1.0  # A gain or a loss times `unit**2` is impurity times weight.
    loss: float = 0.0
    total: float = 0.0  # As in `SideSums`, for the whole node.
    squares: float = 0.0  # `ONE_SUM`: an upper bound on the squared error of the quantised targets.
    max_residual: float = 0.0  # `ONE_SUM`: an upper bound on their distance from their mean.
    n_classes: int = 0  # `CLASS_COUNTS`: the number of classes present.


class NodeSums(Protocol):
    """The sums of a whole node, as in `SideSums`, or vectors of them for several nodes."""

    @property
    def weight(self) -> float: ...

    @property
    def total(self) -> float: ...


_PURE_DEFAULTS = IntSummary(weight=0.0)[1:]  # Kernels do not apply a named tuple's defaults.


@inline
def pure_int_summary(weight: float) -> IntSummary:
    """Return the summary of a node whose targets are all equal."""
    return IntSummary(weight, *_PURE_DEFAULTS)


@inline
def quantise(node: Node, moments: Moments, factor: float) -> IntSummary:
    """Round the targets to integers, write `node.residuals`, and return a `ONE_SUM` summary.

    A target y becomes round((y - min y) * scale). The scale is a power of two that keeps every
    weighted partial sum below 2**53, where float64 is exact. It also makes targets such as 1e160
    and 1e-170 safe to square. The impurity is the variance of the targets times `factor**2`.
    """
    weight, low, high = moments.weight, moments.low, moments.high
    scale = power_of_two_scale(as_int(SUM_BITS), weight * (high - low))
    centre = (moments.mean - low) * scale
    totals = errors = to_lanes(0, np.float64)
    for offset in range(0, node.size, LANES):
        weights = load_weights(node, offset)
        targets = where(in_node(node, offset), load(node.targets, offset), low)
        quantised = rounded((targets - low) * scale)
        store(node.residuals, offset, weights * quantised)
        totals += weights * quantised
        errors += weights * (quantised - centre) * (quantised - centre)
    total = lane_sum(totals)
    squares = lane_sum(errors)
    exact_centre = total / weight
    variance = max(squares / weight - (exact_centre - centre) ** 2, 0.0)
    max_residual = max(exact_centre, (high - low) * scale + 1 - exact_centre)
    unit = factor / scale
    return IntSummary(
        weight=weight,
        mode=ONE_SUM,
        impurity=variance * unit * unit,
        pure=False,
        unit=unit,
        loss=variance * weight,
        total=total,
        squares=squares,
        max_residual=max_residual,
        n_classes=0,
    )


@inline
def summarise_regression(node: Node) -> IntSummary:
    """Write the node's mean as its prediction, and return its summary for squared error."""
    moments = target_moments(node)
    node.value[0] = moments.mean
    if moments.low == moments.high:
        return pure_int_summary(moments.weight)
    return quantise(node, moments, 1.0)


@inline
def one_sum_gain(summary: NodeSums, left: SideSums) -> float:
    """Return the gain of a split in `ONE_SUM` mode.

    With sums L and R and weights Wl and Wr, it is (L Wr - R Wl)**2 / (Wl Wr W). In this form,
    exchanging the two sides gives the same bits.
    """
    right_weight = summary.weight - left.weight
    contrast = left.total * right_weight - (summary.total - left.total) * left.weight
    return contrast * contrast / (left.weight * right_weight * summary.weight)


@inline
def gini_impurity(weight: float, squares: float) -> float:
    """Return 1 - sum(p**2) from the sum of the squared class weights, without cancellation."""
    return (weight * weight - squares) / weight / weight


@inline
def count_classes(criterion: Criterion, node: Node, weight: float) -> IntSummary:
    """Write the node's class distribution, and return a `CLASS_COUNTS` summary."""
    sum_class_counts(node)
    n_classes = write_class_shares(criterion, node, weight)
    squares = 0.0
    for position in range(n_classes):
        class_index = np.uint32(node.classes.present[position])
        squares += node.classes.weights[class_index] * node.classes.weights[class_index]
    impurity = gini_impurity(weight, squares)
    return IntSummary(
        weight=weight,
        mode=CLASS_COUNTS,
        impurity=impurity,
        pure=False,
        unit=1.0,
        loss=impurity * weight,
        total=squares,
        squares=0.0,
        max_residual=0.0,
        n_classes=n_classes,
    )


@with_methods
class IntegerSums(NamedTuple):
    """How a splitter summarises a node in integers. It needs no buffers but the node's."""

    placeholder: None = None  # Numba cannot call a method of an empty tuple.

    def summarise(self, criterion: Criterion, sorter: Sorter, node: Node) -> IntSummary:
        """Choose the node's mode, write its prediction, and return its summary."""
        if criterion.kind == SQUARED_ERROR:
            return summarise_regression(node)
        moments, value = target_moments(node), node.value
        pure = moments.low == moments.high
        if len(value) == 2:
            value[0] = (moments.weight - moments.total) / moments.weight
            value[1] = moments.mean
        elif pure:
            set_single_class(node, moments.low)
        else:
            summary = count_classes(criterion, node, moments.weight)
            if summary.n_classes > 2:
                return summary
        if pure:
            return pure_int_summary(moments.weight)
        # With two classes, Gini impurity is proportional to the variance of the targets.
        summary = quantise(node, moments, math.sqrt(2) / (moments.high - moments.low))
        second = (moments.total - moments.weight * moments.low) / (moments.high - moments.low)
        squares = second * second + (moments.weight - second) * (moments.weight - second)
        impurity = gini_impurity(moments.weight, squares)
        return IntSummary(summary.weight, summary.mode, impurity, *summary[3:])


@inline
def class_gain(summary: NodeSums, one: SideSums, other: SideSums) -> float:
    """Return the gain of a split in `CLASS_COUNTS` mode. The sides may come in either order.

    With Q as the sum of squared class weights, it is Ql / Wl + Qr / Wr - Q / W.
    """
    score = one.total / one.weight + other.total / other.weight
    return max(score - summary.total / summary.weight, 0.0)
