"""Summarise a node in floating point, for any criterion, weights and number of outputs.

`FloatSums.summarise` writes the node's prediction, and the `RowStatistics` from which the
floating-point splitters score its splits.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.classes import set_single_class, sum_class_weights, write_class_shares
from fastbag.kernels.criteria.medians import write_sorted_residuals
from fastbag.kernels.criteria.row_statistics import (
    FloatSummary,
    RowStatistics,
    is_classification,
    output_stats,
    pure_float_summary,
)
from fastbag.kernels.criteria.scores import OutputSums, class_terms, poisson_score, side_scores
from fastbag.kernels.criteria.summary import (
    ABSOLUTE_ERROR,
    ENTROPY,
    POISSON,
    Criterion,
    Moments,
    in_node,
    load_targets,
    load_weights,
    power_of_two_scale,
    target_moments,
)
from fastbag.kernels.jit import inline, with_methods
from fastbag.kernels.layout import Node, as_int
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where
from fastbag.kernels.vectors.sorting import Sorter

_MIN_SCALED_WEIGHT = 2.0**-900  # Scaling this up to one cannot overflow the heaviest node.
_BITS_PER_NAT = 1 / math.log(2)


@inline
def group_classes(row_stats: RowStatistics, node: Node, positions: range, start: int) -> float:
    """Assign one output's classes to groups, and return the weight outside the heaviest class.

    `positions` is the output's range in `node.classes.present`. The groups are written to
    `node.classes.positions`, and their weights to `row_stats.totals` from `start` on.
    """
    classes = node.classes
    heaviest = np.uint32(classes.present[positions.start])
    for position in positions:
        class_index = np.uint32(classes.present[position])
        heavier = classes.weights[class_index] > classes.weights[heaviest]
        heaviest = np.uint32(where(heavier, class_index, heaviest))
    others, count = 0.0, 1
    for position in positions:
        class_index = np.uint32(classes.present[position])
        is_other = class_index != heaviest
        classes.positions[class_index] = group = count * is_other
        row_stats.totals[start + group] = classes.weights[class_index]
        others += classes.weights[class_index] * is_other
        count += is_other
    return others


@inline
def groups_of(node: Node, positions: range, classes: Lanes) -> Lanes:
    """Return the groups of eight class indices. With two classes, a comparison saves a gather."""
    groups = node.classes.positions
    if positions.stop - positions.start > 2:
        return simd.gather(groups, classes)
    first = np.uint32(node.classes.present[positions.start])
    return where(classes == first, to_lanes(groups[first], np.int32), 1 - groups[first])


@inline
def class_loss(criterion: Criterion, row_stats: RowStatistics, active: int, scale: float) -> float:
    """Return the node's loss in one active output, by the formula that also scores its sides."""
    output = output_stats(criterion, row_stats, active)
    others = terms = to_lanes(0, np.float64)
    for group in range(1, output.n_groups, LANES):
        weights = load(row_stats.totals, output.start + group)
        weights = where(simd.lane_numbers() < output.n_groups - group, weights, 0)
        others += weights
        if output.n_groups > 2:
            terms += class_terms(output.kind, scale, weights)
    sums = OutputSums(
        to_lanes(row_stats.totals[output.start], np.float64),
        to_lanes(simd.lane_sum(others), np.float64),
        to_lanes(simd.lane_sum(terms), np.float64),
    )
    return -simd.lane_max(side_scores(output, scale, sums))


@inline
def summarise_classes(
    criterion: Criterion, row_stats: RowStatistics, node: Node, weight: float
) -> FloatSummary:
    """Write the class proportions and `row_stats` of a classification node, and summarise it."""
    sum_class_weights(criterion, node)
    n_present = write_class_shares(criterion, node, weight)
    n_outputs = criterion.targets.shape[1]
    n_active = stop = row_stats.starts[0] = as_int(0)
    others = 0.0
    for output in range(n_outputs):
        first = stop
        while stop < n_present and node.classes.present[stop] < criterion.class_ends[output]:
            stop += 1
        if stop - first == 1:
            continue
        others += group_classes(row_stats, node, range(first, stop), row_stats.starts[n_active])
        for offset in range(0, node.size, LANES):
            classes = to_lanes(load_targets(criterion, node, offset, output), np.int32)
            store(row_stats.groups[n_active], offset, groups_of(node, range(first, stop), classes))
        row_stats.starts[n_active + 1] = row_stats.starts[n_active] + stop - first
        n_active += 1
    scale = power_of_two_scale(as_int(0), max(others, _MIN_SCALED_WEIGHT))
    loss = 0.0
    for active in range(n_active):
        loss += class_loss(criterion, row_stats, active, scale)
    factor = (_BITS_PER_NAT if criterion.kind == ENTROPY else 1.0) / n_outputs
    first_is_heaviest = node.classes.weights[0] >= node.classes.weights[1]
    return FloatSummary(
        weight=weight,
        impurity=max(loss, 0.0) / weight * factor,  # Subnormal weights can make it negative.
        pure=n_active == 0,
        unit=math.sqrt(factor),
        loss=loss,
        score=-loss,
        n_active=n_active,
        scale=scale,
        origin=0.0 if first_is_heaviest else 1.0,
        step=1.0 if first_is_heaviest else -1.0,
    )


@inline
def heaviest_row(node: Node) -> int:
    """Return the index of the last row of maximum weight."""
    max_weights, indices = load_weights(node, as_int(0)), simd.lane_numbers()
    for offset in range(LANES, node.size, LANES):
        weights = load_weights(node, offset)
        indices = where(weights >= max_weights, simd.lane_numbers() + offset, indices)
        max_weights = simd.maximum(max_weights, weights)
    return as_int(simd.lane_max(where(max_weights == simd.lane_max(max_weights), indices, 0)))


@inline
def find_means(criterion: Criterion, row_stats: RowStatistics, node: Node, weight: float) -> float:
    """Write each output's mean to `node.value`, and return the widest range of any output.

    It also copies the targets to `row_stats.residuals`, where `summarise_regression` needs them.
    """
    span = 0.0
    for output in range(len(node.value)):
        totals = to_lanes(0, np.float64)
        lows = highs = to_lanes(math.nan, np.float64)
        for offset in range(0, node.size, LANES):
            targets = load_targets(criterion, node, offset, output)
            store(row_stats.residuals[output], offset, targets)
            totals += load_weights(node, offset) * targets
            lows, highs = simd.minimum(lows, targets), simd.maximum(highs, targets)
        low, high = simd.lane_min(lows), simd.lane_max(highs)
        node.value[output] = min(max(simd.lane_sum(totals) / weight, low), high)
        span = max(span, high - low)
    return span


@inline
def write_residuals(
    kind: int,
    row_stats: RowStatistics,
    node: Node,
    output: int,
    pivot: int,
    scale: float,
    weight: float,
) -> float:
    """Replace one output's targets in `row_stats` by weighted residuals, and return its loss.

    It also writes the output's groups and totals, and adds to the row scores.

    The rounding error of the mean can give a very heavy row a residual that outweighs all the light
    rows. So the targets are first measured from that of the heaviest row, whose index is `pivot`,
    and then centred.
    """
    residuals, origin = row_stats.residuals[output], row_stats.residuals[output, pivot]
    row_scores = row_stats.row_scores
    mean = row_stats.means[output] = node.value[output] * scale
    totals = positives = zeros = losses = to_lanes(0, np.float64)
    for offset in range(0, node.size, LANES):
        totals += load_weights(node, offset) * ((load(residuals, offset) - origin) * scale)
    centre = simd.lane_sum(totals) / weight
    for offset in range(0, node.size, LANES):
        targets, weights = load(residuals, offset), load_weights(node, offset)
        centred = where(in_node(node, offset), (targets - origin) * scale - centre, 0)
        if kind == POISSON:
            scores = weights * poisson_score(mean, centred)
            store(row_stats.groups[output], offset, where(targets > 0, 0, to_lanes(1, np.int32)))
            positives += where(targets > 0, weights, 0)
            zeros += where(targets > 0, 0, weights)
        else:
            scores = weights * centred * centred
        store(residuals, offset, weights * centred)
        store(row_scores, offset, scores + load(row_scores, offset) if output else scores)
        losses += scores
    start, has_zeros = row_stats.starts[output], kind == POISSON and simd.lane_max(zeros) > 0
    row_stats.totals[start] = simd.lane_sum(positives) if has_zeros else weight
    row_stats.totals[start + 1] = simd.lane_sum(zeros) if has_zeros else 0.0
    row_stats.totals[start + 1 + has_zeros] = 0.0
    row_stats.starts[output + 1] = start + 2 + has_zeros
    return float(simd.lane_sum(losses))


@inline
def summarise_regression(
    criterion: Criterion, row_stats: RowStatistics, sorter: Sorter, node: Node, moments: Moments
) -> FloatSummary:
    """Write the prediction and `row_stats` of a regression node, and summarise it."""
    kind, n_outputs, weight = criterion.kind, len(node.value), moments.weight
    if n_outputs == 1:
        node.value[0], span = moments.mean, moments.high - moments.low
        for offset in range(0, node.size, LANES):
            store(row_stats.residuals, offset, load_targets(criterion, node, offset, as_int(0)))
    else:
        span = find_means(criterion, row_stats, node, weight)
    if span == 0:
        return pure_float_summary(weight)
    scale = power_of_two_scale(as_int(0), span)
    pivot = heaviest_row(node)
    loss = 0.0
    row_stats.starts[0] = 0
    for output in range(n_outputs):
        if kind == ABSOLUTE_ERROR:
            loss += write_sorted_residuals(criterion, row_stats, sorter, node, output, scale)
        else:
            loss += write_residuals(kind, row_stats, node, output, pivot, scale, weight)
    is_linear = kind in (POISSON, ABSOLUTE_ERROR)
    unit = 1 / (math.sqrt(scale) if is_linear else scale) / math.sqrt(n_outputs)
    return FloatSummary(
        weight=weight,
        impurity=loss / weight * unit * unit,
        pure=False,
        unit=unit,
        loss=loss,
        score=-loss if kind == ABSOLUTE_ERROR else 0.0,
        n_active=n_outputs,
        scale=scale,
        origin=node.value[0],
        step=1 / scale,
    )


@with_methods
class FloatSums(NamedTuple):
    """How a splitter summarises a node in floating point."""

    row_stats: RowStatistics

    def summarise(self, criterion: Criterion, sorter: Sorter, node: Node) -> FloatSummary:
        """Write the node's prediction and `row_stats`, and return its summary."""
        moments = target_moments(node)
        pure = criterion.targets.shape[1] == 1 and moments.low == moments.high
        if not is_classification(criterion.kind):
            node.value[0] = moments.low
            if pure:
                return pure_float_summary(moments.weight)
            return summarise_regression(criterion, self.row_stats, sorter, node, moments)
        node.value[0] = node.value[-1] = 0.0
        if pure:
            set_single_class(node, moments.low)
            return pure_float_summary(moments.weight)
        return summarise_classes(criterion, self.row_stats, node, moments.weight)
