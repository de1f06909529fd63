"""What criteria read, and what they say of a node."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I32, I64, Node
from fastbag.kernels.vectors.lanes import (
    LANES,
    Lanes,
    bits_float,
    float_bits,
    gather,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
    load,
    maximum,
    minimum,
    to_lanes,
    where,
)

SQUARED_ERROR, GINI, ENTROPY, POISSON, ABSOLUTE_ERROR = range(5)

# The modes: which whole sums score a node's cuts.
ONE_SUM = 0  # Of whole-number residuals, for one output or two classes.
CLASS_COUNTS = 1  # A whole weight for each class.

_FRACTION_BITS = 52
_EXPONENT_BIAS = 1023
_MAX_SCALE_EXPONENT = 1022  # Beyond it, one over a scale would be subnormal.


class Criterion(NamedTuple):
    """A measure of impurity, and the targets that it measures."""

    kind: int
    targets: F64  # (rows, outputs): values, or for classes their channels.
    class_ends: I64  # By output: where its channels end. Empty for values.
    target_ranks: I32  # (rows, outputs), for absolute error alone.
    directions: F64  # By feature: 1 to rise, -1 to fall, or 0. Empty if none is constrained.


class Spread(NamedTuple):
    """A node's residuals under `ONE_SUM`, as far as scoring and screening need them."""

    total: float  # Their weighted sum. Under `CLASS_COUNTS`, that of the squared class weights.
    squares: float  # At least their squared error.
    extent: float  # At least their greatest distance from the mean.


class Summary(NamedTuple):
    """What a node's targets add up to, in whole numbers."""

    mode: int
    weight: float
    impurity: float
    pure: bool
    unit: float  # Gain times the square of this is impurity times weight.
    loss: float  # The gain of a cut that leaves no impurity.
    spread: Spread
    n_classes: int  # Those present, under `CLASS_COUNTS`.


class Moments(NamedTuple):
    """A first look at a node's first output."""

    weight: float
    total: float
    mean: float
    low: float
    high: float


NO_SPREAD = Spread(0.0, 0.0, 0.0)


@inline
def pure_summary(weight: float) -> Summary:
    return Summary(
        mode=ONE_SUM,
        weight=weight,
        impurity=0.0,
        pure=True,
        unit=1.0,
        loss=0.0,
        spread=NO_SPREAD,
        n_classes=0,
    )


@inline
def scale_to(limit: int, span: float) -> float:
    """Return the power of two that brings `span` just below 2**limit, if floats allow."""
    span_exponent = (float_bits(span) >> _FRACTION_BITS) - _EXPONENT_BIAS
    exponent = min(limit - 1 - span_exponent, _MAX_SCALE_EXPONENT)
    return bits_float((exponent + _EXPONENT_BIAS) << _FRACTION_BITS)


@inline
def in_node(node: Node, offset: int) -> Lanes:
    """Return which of the eight indices from `offset` on are rows of the node."""
    return lane_numbers() < node.size - offset


@inline
def load_weights(node: Node, offset: int) -> Lanes:
    """Return the weights of eight rows of a node. Lanes past its end are zero."""
    return where(in_node(node, offset), load(node.weights, offset), 0)


@inline
def load_counts(node: Node, offset: int) -> Lanes:
    """The same as integers, for whole weights."""
    return to_lanes(to_lanes(load_weights(node, offset), np.int32), np.int64)


@inline
def load_channels(node: Node, offset: int) -> Lanes:
    """Return the classes of eight rows, for one output. Lanes past the node's end repeat a row."""
    targets = where(in_node(node, offset), load(node.targets, offset), node.targets[0])
    return to_lanes(targets, np.int32)


@inline
def load_targets(criterion: Criterion, node: Node, offset: int, output: int) -> Lanes:
    """Return one output's targets for eight rows of a node. Lanes past its end repeat a row."""
    inside = in_node(node, offset)
    if output == 0:
        return where(inside, load(node.targets, offset), node.targets[0])
    rows = to_lanes(where(inside, load(node.rows, offset), node.rows[0]), np.int64)
    return gather(criterion.targets, rows * criterion.targets.shape[1] + output)


@inline
def measure(node: Node) -> Moments:
    first = node.targets[0]
    if node.size == 1:
        return Moments(node.weights[0], node.weights[0] * first, first, first, first)
    weights = totals = to_lanes(0, np.float64)
    lows = highs = to_lanes(first, np.float64)
    for offset in range(0, node.size, LANES):
        row_weights = load_weights(node, offset)
        targets = where(in_node(node, offset), load(node.targets, offset), first)
        weights += row_weights
        totals += row_weights * targets
        lows = minimum(lows, targets)
        highs = maximum(highs, targets)
    weight, total = lane_sum(weights), lane_sum(totals)
    low, high = lane_min(lows), lane_max(highs)
    return Moments(weight, total, min(max(total / weight, low), high), low, high)
