"""The criteria, and the helpers with which they all read a node's weights and targets."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I32, I64, Node
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, to_lanes, where

SQUARED_ERROR, GINI, ENTROPY, POISSON, ABSOLUTE_ERROR = range(5)

_FRACTION_BITS = 52
_EXPONENT_BIAS = 1023
_MAX_SCALE_EXPONENT = 1022  # Above it, the reciprocal of a scale would be subnormal.


class Criterion(NamedTuple):
    """An impurity measure, with the targets that it measures and any monotonic constraints."""

    kind: int
    targets: F64  # Shape (rows, outputs). In classification they are class indices.
    class_ends: I64  # By output: one past its last class index. Empty in regression.
    target_ranks: I32  # Shape (rows, outputs). Empty except for absolute error.
    directions: F64  # By feature: 1 for increasing, -1 for decreasing, or 0. Empty if all are 0.


class Moments(NamedTuple):
    """The total weight of a node, and the weighted sum, mean and range of its first output."""

    weight: float
    total: float
    mean: float
    low: float
    high: float


@inline
def power_of_two_scale(limit: int, span: float) -> float:
    """Return the power of two that scales `span` to just below 2**limit, if float64 has one.

    Multiplying by a power of two causes no rounding error.
    """
    span_exponent = (simd.float_bits(span) >> _FRACTION_BITS) - _EXPONENT_BIAS
    exponent = min(limit - 1 - span_exponent, _MAX_SCALE_EXPONENT)
    return simd.float_from_bits((exponent + _EXPONENT_BIAS) << _FRACTION_BITS)


@inline
def in_node(node: Node, offset: int) -> Lanes:
    """Return a mask of the eight indices from `offset` on that lie within the node."""
    return simd.lane_numbers() < node.size - offset


@inline
def load_weights(node: Node, offset: int) -> Lanes:
    """Return the weights of eight rows of a node. Lanes past the node's end are zero."""
    return where(in_node(node, offset), load(node.weights, offset), 0)


@inline
def load_counts(node: Node, offset: int) -> Lanes:
    """Return the integer weights of eight rows as int64. Lanes past the node's end are zero."""
    return to_lanes(to_lanes(load_weights(node, offset), np.int32), np.int64)


@inline
def load_classes(node: Node, offset: int) -> Lanes:
    """Return the first output's class indices for eight rows. Lanes past the end repeat a row."""
    targets = where(in_node(node, offset), load(node.targets, offset), node.targets[0])
    return to_lanes(targets, np.int32)


@inline
def load_targets(criterion: Criterion, node: Node, offset: int, output: int) -> Lanes:
    """Return one output's targets for eight rows of a node. Lanes past its end repeat a row."""
    inside = in_node(node, offset)
    if output == 0:
        return where(inside, load(node.targets, offset), node.targets[0])
    rows = to_lanes(where(inside, load(node.rows, offset), node.rows[0]), np.int64)
    return simd.gather(criterion.targets, rows * criterion.targets.shape[1] + output)


@inline
def target_moments(node: Node) -> Moments:
    """Return the node's `Moments`. The mean is clipped, as rounding could put it out of range."""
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
        lows = simd.minimum(lows, targets)
        highs = simd.maximum(highs, targets)
    weight, total = simd.lane_sum(weights), simd.lane_sum(totals)
    low, high = simd.lane_min(lows), simd.lane_max(highs)
    return Moments(weight, total, min(max(total / weight, low), high), low, high)
