"""Summarise a node's targets: its prediction, its impurity and the sums that score its cuts."""

import math

import numpy as np

from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.lanes import (
    LANES,
    Lanes,
    add_at,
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
    rounded,
    store,
    to_lanes,
    where,
)
from fastbag.kernels.layout import ENTROPY, F64, GINI, Data, Node, Rules, Scratch, Summary, as_int
from fastbag.kernels.selection import append_chosen

# Up to this weight, squared class counts are exact, and residuals keep 25 bits or more.
MAX_EXACT_WEIGHT = 2.0**26


@inline
def scale_to(limit: int, span: float) -> float:
    """Return the power of two that brings `span` just below 2**limit, if floats allow."""
    exponent = limit + 2045 - (float_bits(span) >> 52)
    return bits_float(min(exponent, 2045) << 52)


@inline
def load_weights(scratch: Scratch, node: Node, offset: int) -> Lanes:
    """Return the weights of eight rows of a node. Lanes past its end are zero."""
    return where(lane_numbers() < node.size - offset, load(scratch.weights, node.start + offset), 0)


@inline
def measure(scratch: Scratch, node: Node) -> tuple[float, float, float, float]:
    """Return the weight, the weighted sum, and the least and greatest of the node's targets."""
    first = scratch.targets[node.start]
    if node.size == 1:
        return scratch.weights[node.start], scratch.weights[node.start] * first, first, first
    weight = total = to_lanes(0, np.float64)
    low = high = to_lanes(first, np.float64)
    for offset in range(0, node.size, LANES):
        inside = lane_numbers() < node.size - offset
        weights = load_weights(scratch, node, offset)
        targets = where(inside, load(scratch.targets, node.start + offset), first)
        weight += weights
        total += weights * targets
        low = minimum(low, targets)
        high = maximum(high, targets)
    return lane_sum(weight), lane_sum(total), lane_min(low), lane_max(high)


@inline
def quantise(
    scratch: Scratch, node: Node, weight: float, mean: float, low: float, high: float, factor: float
) -> Summary:
    """Write residuals that are whole numbers, small enough that every partial sum is exact.

    Sums are then the same in any order, so every search method gives a cut the same gain.
    Scaling also makes targets such as 1e160 and 1e-170 safe to square. Impurity is the variance
    of the targets times the square of `factor`.
    """
    scale = scale_to(as_int(52), weight * (high - low))
    centre = (mean - low) * scale
    totals = errors = to_lanes(0, np.float64)
    for offset in range(0, node.size, LANES):
        inside = lane_numbers() < node.size - offset
        weights = load_weights(scratch, node, offset)
        targets = where(inside, load(scratch.targets, node.start + offset), low)
        steps = rounded((targets - low) * scale)
        store(scratch.residuals, offset, weights * steps)
        totals += weights * steps
        errors += weights * (steps - centre) * (steps - centre)
    total = lane_sum(totals)
    squares = lane_sum(errors)
    exact_centre = total / weight
    variance = max(squares / weight - (exact_centre - centre) ** 2, 0.0)
    extent = max(exact_centre, (high - low) * scale + 1 - exact_centre)
    unit = factor / scale
    return Summary(weight, variance * unit * unit, False, 1, scale, total, squares, extent, unit)


@inline
def load_targets(data: Data, scratch: Scratch, node: Node, offset: int, output: int) -> Lanes:
    """Return one output's targets for eight rows of a node. Lanes past its end repeat a row."""
    inside = lane_numbers() < node.size - offset
    if output == 0:
        return where(
            inside, load(scratch.targets, node.start + offset), scratch.targets[node.start]
        )
    rows = where(inside, load(scratch.rows, node.start + offset), scratch.rows[node.start])
    return gather(data.targets, to_lanes(rows, np.int64) * data.targets.shape[1] + output)


@inline
def summarise_classes(
    data: Data, rules: Rules, scratch: Scratch, node: Node, weight: float, value: F64
) -> tuple[float, int]:
    """Write the class shares into zeroed `value`. Return the impurity and the classes present."""
    n_outputs = data.targets.shape[1]
    totals = scratch.class_totals
    for first in range(0, len(value), LANES):
        store(totals, first, to_lanes(0, np.float64))
    for output in range(n_outputs):
        for offset in range(0, node.size, LANES):
            labels = to_lanes(load_targets(data, scratch, node, offset, output), np.int32)
            add_at(totals, labels, load_weights(scratch, node, offset))
    present = 0
    for first in range(0, len(value), LANES):
        present = append_chosen(scratch.labels, present, load(totals, first) > 0, first)
    impurity = 0.0
    for slot in range(present):
        label = np.uint32(scratch.labels[slot])
        # Real weights that are summed in two orders need not divide to exactly one.
        share = min(totals[label] / weight, 1.0) if present > n_outputs else 1.0
        value[label] = scratch.shares[slot] = share
        scratch.class_slots[label] = slot
        impurity += share * (-math.log2(share) if rules.criterion == ENTROPY else 1 - share)
    return impurity / n_outputs, present


@subroutine
def summarise_outputs(
    data: Data, scratch: Scratch, node: Node, weight: float, value: F64
) -> Summary:
    """Write the mean of each output into `value`, for any weights."""
    n_outputs = len(value)
    span = squares = 0.0
    for output in range(n_outputs):
        totals = to_lanes(0, np.float64)
        lows = highs = load_targets(data, scratch, node, as_int(0), output)
        for offset in range(0, node.size, LANES):
            targets = load_targets(data, scratch, node, offset, output)
            totals += load_weights(scratch, node, offset) * targets
            lows, highs = minimum(lows, targets), maximum(highs, targets)
        low, high = lane_min(lows), lane_max(highs)
        value[output] = min(max(lane_sum(totals) / weight, low), high)
        span = max(span, high - low)
    scale = scale_to(as_int(0), span)
    for output in range(n_outputs):
        errors = to_lanes(0, np.float64)
        for offset in range(0, node.size, LANES):
            residuals = (load_targets(data, scratch, node, offset, output) - value[output]) * scale
            errors += load_weights(scratch, node, offset) * residuals * residuals
        squares += lane_sum(errors)
    unit = 1 / (scale * math.sqrt(n_outputs))
    return Summary(weight, squares / weight * unit * unit, span == 0, 0, scale, 0.0, 0.0, 0.0, unit)


@inline
def summarise(data: Data, rules: Rules, scratch: Scratch, node: Node, value: F64) -> Summary:
    """Write the node's prediction into `value`, and prepare the search for its split."""
    weight, total, low, high = measure(scratch, node)
    n_outputs = data.targets.shape[1]
    exact = rules.whole_weights and n_outputs == 1 and weight <= MAX_EXACT_WEIGHT
    mean = min(max(total / weight, low), high)
    factor = 1.0
    if rules.criterion == GINI or rules.criterion == ENTROPY:
        exact &= rules.criterion == GINI
        if exact and len(value) == 2:
            value[0] = (weight - total) / weight
            value[1] = mean
        else:
            for label in range(len(value)):
                value[label] = 0.0
            if low == high and n_outputs == 1:
                value[np.uint32(low)] = 1.0
                return Summary(weight, 0.0, True, 1, 1.0, 0.0, 0.0, 0.0, 1.0)
            impurity, present = summarise_classes(data, rules, scratch, node, weight, value)
            if present > 2 or not exact:
                channels = present if exact else 0
                pure = present == n_outputs
                unit = 1 / math.sqrt(n_outputs)
                return Summary(weight, impurity, pure, channels, 1.0, 0.0, 0.0, 0.0, unit)
        # With two classes present, Gini impurity is in proportion to the variance of the labels.
        factor = math.sqrt(2) / (high - low)
    elif exact:
        value[0] = mean
    else:
        return summarise_outputs(data, scratch, node, weight, value)
    if low == high:
        return Summary(weight, 0.0, True, 1, 1.0, 0.0, 0.0, 0.0, 1.0)
    return quantise(scratch, node, weight, mean, low, high, factor)
