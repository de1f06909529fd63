"""Squared error in whole numbers. Gini impurity is that of one-hot targets, so it shares this."""

import numpy as np

from fastbag.kernels.criteria.summary import (
    ONE_SUM,
    Moments,
    Spread,
    Summary,
    in_node,
    load_weights,
    scale_to,
)
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import Node, Side, as_int
from fastbag.kernels.vectors.lanes import (
    LANES,
    lane_sum,
    load,
    rounded,
    store,
    to_lanes,
    where,
)

_SUM_BITS = 52  # With the half that rounding adds to each row, sums stay below 2**53.


@inline
def quantise(node: Node, moments: Moments, factor: float) -> Summary:
    """Write residuals that are whole numbers, small enough that every partial sum is exact.

    Sums are then the same in any order, so every search method gives a cut the same gain.
    Scaling also makes targets such as 1e160 and 1e-170 safe to square. Impurity is the variance
    of the targets times the square of `factor`.
    """
    weight, low, high = moments.weight, moments.low, moments.high
    scale = scale_to(as_int(_SUM_BITS), weight * (high - low))
    centre = (moments.mean - low) * scale
    totals = errors = to_lanes(0, np.float64)
    for offset in range(0, node.size, LANES):
        weights = load_weights(node, offset)
        targets = where(in_node(node, offset), load(node.targets, offset), low)
        steps = rounded((targets - low) * scale)
        store(node.residuals, offset, weights * steps)
        totals += weights * steps
        errors += weights * (steps - centre) * (steps - centre)
    total = lane_sum(totals)
    squares = lane_sum(errors)
    exact_centre = total / weight
    variance = max(squares / weight - (exact_centre - centre) ** 2, 0.0)
    extent = max(exact_centre, (high - low) * scale + 1 - exact_centre)
    unit = factor / scale
    return Summary(
        mode=ONE_SUM,
        weight=weight,
        impurity=variance * unit * unit,
        pure=False,
        unit=unit,
        loss=variance * weight,
        spread=Spread(total, squares, extent),
        n_classes=0,
    )


@inline
def one_sum_gain(summary: Summary, left: Side) -> float:
    """Return a cut's gain under `ONE_SUM`, in a form that gives its mirror image the same bits."""
    right_weight = summary.weight - left.weight
    contrast = left.total * right_weight - (summary.spread.total - left.total) * left.weight
    return contrast * contrast / (left.weight * right_weight * summary.weight)
