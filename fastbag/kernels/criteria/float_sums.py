"""Summarise a node for any criterion and weights: write its prediction and its ledger."""

import math

import numpy as np

from fastbag.kernels.criteria.classes import give_all_to, share_out, weigh_classes
from fastbag.kernels.criteria.medians import order_targets
from fastbag.kernels.criteria.row_statistics import (
    NodeStatistics,
    RowStatistics,
    is_of_classes,
    line_of,
    pure_account,
)
from fastbag.kernels.criteria.scores import Sums, class_terms, poisson_score, side_scores
from fastbag.kernels.criteria.summary import (
    ABSOLUTE_ERROR,
    ENTROPY,
    POISSON,
    Criterion,
    in_node,
    load_targets,
    load_weights,
    measure,
    scale_to,
)
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import Node, as_int
from fastbag.kernels.vectors.lanes import (
    LANES,
    Lanes,
    gather,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
    load,
    maximum,
    minimum,
    store,
    to_lanes,
    where,
)
from fastbag.kernels.vectors.sorting import Sorter

_LEAST_SCALED_WEIGHT = 2.0**-900  # Scaling it up to one leaves room for the heaviest node.
_BITS_PER_NAT = 1 / math.log(2)


@inline
def group_classes(ledger: RowStatistics, node: Node, places: range, start: int) -> float:
    """Number one output's classes, with the heaviest first. Return the weight of the others."""
    classes = node.classes
    heaviest = np.uint32(classes.present[places.start])
    for place in places:
        channel = np.uint32(classes.present[place])
        heavier = classes.weights[channel] > classes.weights[heaviest]
        heaviest = np.uint32(where(heavier, channel, heaviest))
    others, count = 0.0, 1
    for place in places:
        channel = np.uint32(classes.present[place])
        is_other = channel != heaviest
        classes.places[channel] = group = count * is_other
        ledger.totals[start + group] = classes.weights[channel]
        others += classes.weights[channel] * is_other
        count += is_other
    return others


@inline
def groups_of(node: Node, places: range, channels: Lanes) -> Lanes:
    groups = node.classes.places
    if places.stop - places.start > 2:
        return gather(groups, channels)
    one = np.uint32(node.classes.present[places.start])
    return where(channels == one, to_lanes(groups[one], np.int32), 1 - groups[one])


@inline
def class_loss(criterion: Criterion, ledger: RowStatistics, number: int, scale: float) -> float:
    line = line_of(criterion, ledger, number)
    others = terms = to_lanes(0, np.float64)
    for group in range(1, line.n_groups, LANES):
        weights = load(ledger.totals, line.start + group)
        weights = where(lane_numbers() < line.n_groups - group, weights, 0)
        others += weights
        if line.n_groups > 2:
            terms += class_terms(line.kind, scale, weights)
    sums = Sums(
        to_lanes(ledger.totals[line.start], np.float64),
        to_lanes(lane_sum(others), np.float64),
        to_lanes(lane_sum(terms), np.float64),
    )
    return -lane_max(side_scores(line, scale, sums))


@inline
def account_for_classes(
    criterion: Criterion, ledger: RowStatistics, node: Node, weight: float
) -> NodeStatistics:
    weigh_classes(criterion, node)
    n_present, n_outputs = share_out(criterion, node, weight), criterion.targets.shape[1]
    n_lines = stop = ledger.starts[0] = as_int(0)
    others = 0.0
    for output in range(n_outputs):
        first = stop
        while stop < n_present and node.classes.present[stop] < criterion.class_ends[output]:
            stop += 1
        if stop - first == 1:
            continue
        others += group_classes(ledger, node, range(first, stop), ledger.starts[n_lines])
        for offset in range(0, node.size, LANES):
            channels = to_lanes(load_targets(criterion, node, offset, output), np.int32)
            store(ledger.groups[n_lines], offset, groups_of(node, range(first, stop), channels))
        ledger.starts[n_lines + 1] = ledger.starts[n_lines] + stop - first
        n_lines += 1
    scale = scale_to(as_int(0), max(others, _LEAST_SCALED_WEIGHT))
    loss = 0.0
    for number in range(n_lines):
        loss += class_loss(criterion, ledger, number, scale)
    per_loss = (_BITS_PER_NAT if criterion.kind == ENTROPY else 1.0) / n_outputs
    first_is_heaviest = node.classes.weights[0] >= node.classes.weights[1]
    return NodeStatistics(
        weight=weight,
        impurity=max(loss, 0.0) / weight * per_loss,  # Subnormal weights can round it below zero.
        pure=n_lines == 0,
        unit=math.sqrt(per_loss),
        loss=loss,
        score=-loss,
        n_lines=n_lines,
        scale=scale,
        origin=0.0 if first_is_heaviest else 1.0,
        step=1.0 if first_is_heaviest else -1.0,
    )


@inline
def heaviest_row(node: Node) -> int:
    most, indices = load_weights(node, as_int(0)), lane_numbers()
    for offset in range(LANES, node.size, LANES):
        weights = load_weights(node, offset)
        indices = where(weights > most, lane_numbers() + offset, indices)
        most = maximum(most, weights)
    return as_int(lane_max(where(most == lane_max(most), indices, 0)))


@inline
def find_means(criterion: Criterion, ledger: RowStatistics, node: Node, weight: float) -> float:
    """Write each output's mean, and copy its targets to the residuals. Return their widest span."""
    span = 0.0
    for output in range(len(node.value)):
        totals = to_lanes(0, np.float64)
        lows = highs = to_lanes(math.nan, np.float64)
        for offset in range(0, node.size, LANES):
            targets = load_targets(criterion, node, offset, output)
            store(ledger.residuals[output], offset, targets)
            totals += load_weights(node, offset) * targets
            lows, highs = minimum(lows, targets), maximum(highs, targets)
        low, high = lane_min(lows), lane_max(highs)
        node.value[output] = min(max(lane_sum(totals) / weight, low), high)
        span = max(span, high - low)
    return span


@inline
def write_residuals(
    kind: int,
    ledger: RowStatistics,
    node: Node,
    output: int,
    pivot: int,
    scale: float,
    weight: float,
) -> float:
    """Turn one output's targets into its line. Return its loss.

    A mean is rounded, which can give a heavy row a residual that outweighs all light ones. So the
    targets are first measured from that of the heaviest row, the `pivot`.
    """
    residuals, origin = ledger.residuals[output], ledger.residuals[output, pivot]
    mean = ledger.means[output] = node.value[output] * scale
    totals = firsts = zeros = losses = to_lanes(0, np.float64)
    for offset in range(0, node.size, LANES):
        totals += load_weights(node, offset) * ((load(residuals, offset) - origin) * scale)
    centre = lane_sum(totals) / weight
    for offset in range(0, node.size, LANES):
        targets, weights = load(residuals, offset), load_weights(node, offset)
        steps = where(in_node(node, offset), (targets - origin) * scale - centre, 0)
        if kind == POISSON:
            alone = weights * poisson_score(mean, steps)
            store(ledger.groups[output], offset, where(targets > 0, 0, to_lanes(1, np.int32)))
            firsts += where(targets > 0, weights, 0)
            zeros += where(targets > 0, 0, weights)
        else:
            alone = weights * steps * steps
        store(residuals, offset, weights * steps)
        store(ledger.alone, offset, alone + load(ledger.alone, offset) if output else alone)
        losses += alone
    start, has_zeros = ledger.starts[output], lane_max(zeros) > 0
    ledger.totals[start] = lane_sum(firsts) if has_zeros else weight
    ledger.totals[start + 1] = lane_sum(zeros)
    ledger.totals[start + 1 + has_zeros] = 0.0
    ledger.starts[output + 1] = start + 2 + has_zeros
    return float(lane_sum(losses))


@inline
def account_for_values(
    criterion: Criterion, ledger: RowStatistics, sorter: Sorter, node: Node, weight: float
) -> NodeStatistics:
    kind, n_outputs = criterion.kind, len(node.value)
    span = find_means(criterion, ledger, node, weight)
    if span == 0:
        return pure_account(weight)
    scale, pivot, loss = scale_to(as_int(0), span), heaviest_row(node), 0.0
    ledger.starts[0] = 0
    for output in range(n_outputs):
        if kind == ABSOLUTE_ERROR:
            loss += order_targets(criterion, ledger, sorter, node, output, scale)
        else:
            loss += write_residuals(kind, ledger, node, output, pivot, scale, weight)
    is_linear = kind in (POISSON, ABSOLUTE_ERROR)
    unit = 1 / (math.sqrt(scale) if is_linear else scale) / math.sqrt(n_outputs)
    return NodeStatistics(
        weight=weight,
        impurity=loss / weight * unit * unit,
        pure=False,
        unit=unit,
        loss=loss,
        score=-loss if kind == ABSOLUTE_ERROR else 0.0,
        n_lines=n_outputs,
        scale=scale,
        origin=node.value[0],
        step=1 / scale,
    )


@inline
def summarise_real(
    criterion: Criterion, ledger: RowStatistics, sorter: Sorter, node: Node
) -> NodeStatistics:
    moments = measure(node)
    pure = criterion.targets.shape[1] == 1 and moments.low == moments.high
    if not is_of_classes(criterion.kind):
        node.value[0] = moments.low
        if pure:
            return pure_account(moments.weight)
        return account_for_values(criterion, ledger, sorter, node, moments.weight)
    node.value[0] = node.value[-1] = 0.0
    if pure:
        give_all_to(node, moments.low)
        return pure_account(moments.weight)
    return account_for_classes(criterion, ledger, node, moments.weight)
