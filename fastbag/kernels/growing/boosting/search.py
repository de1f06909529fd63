"""Find the best threshold of one feature, by a scan of a node's sorted list.

Let W be the node's weight and m its mean residual, and let w and s be the weight and the weighted
sum of the residuals on the left of a threshold. The gain in squared error is then

    W * (s - w * m)**2 / (w * (W - w))

summed over the outputs. The scan compares eight thresholds at a time with the best gain so far,
which needs no division. Only if one of them is higher does it check whether that split is allowed.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import F64, I32, U32, Array, as_int
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, gather, load, store, to_lanes, where
from fastbag.kernels.vectors.scans import broadcast_last, prefix_sum

# A node of the tree that is being grown.
GROWING_NODE = np.dtype(
    [
        ("start", np.int64),  # Where its rows begin in each sorted list of its level.
        ("size", np.int64),
        ("flag", np.int64),  # The flag that all its rows have. See `Residuals`.
        ("weight", np.float64),
        ("min_value", np.float64),  # The limits from monotonic constraints, as quantised means.
        ("max_value", np.float64),
        ("gain", np.float64),  # This field and the later ones describe the best split so far.
        ("slot", np.int64),  # Its feature's position among the tree's, or `NO_SLOT`.
        ("right_start", np.int64),  # The positions in that feature's list of the rows that go
        ("right_stop", np.int64),  # right. Missing rows come last, and go left if they are outside.
    ]
)
NO_SLOT = -1


class Residuals(NamedTuple):
    """What the tree of one round is fitted to.

    `quantised` holds each weighted residual as an integer, so that sums are exact in any order. It
    is shifted left by one bit. For the first output that bit is a *flag*, which tells the two sides
    of a split apart, so that one load gives a row's side and its residual.
    """

    quantised: I32  # (n_outputs, n_rows)
    weights: F64  # By row. It is empty if every row of the bag has a weight of 1.


class SplitRules(NamedTuple):
    """What makes a split invalid."""

    min_rows: int
    min_weight: float
    directions: F64  # By feature: 1 for increasing, -1 for decreasing. Empty without constraints.


class SortedList(NamedTuple):
    """A node's rows, in ascending order of one feature and with its missing values last."""

    slot: int
    feature: int
    column: F64  # The feature's values, by row.
    rows: U32
    residuals: I32  # Parallel to `rows`: the first output's quantised residuals, without the flag.


@inline
def obeys_constraints(node: Array, direction: float, left: Lanes, right: Lanes) -> Lanes:
    """Return a mask of the splits whose sides' means are in order, and within the node's limits."""
    above_min = simd.minimum(left, right) >= node["min_value"]
    below_max = simd.maximum(left, right) <= node["max_value"]
    return above_min & below_max & ((right - left) * direction >= 0)


@inline
def scan(
    node: Array,
    totals: F64,
    items: SortedList,
    residuals: Residuals,
    rules: SplitRules,
    n_present: int,
    n_missing_left: int,
    carries: F64,
) -> None:
    """Try every threshold, with the last `n_missing_left` rows on the left, and update `node`.

    `totals` are the node's sums for each output. `carries` is a workspace of a vector for each.
    """
    quantised, weights = residuals
    rows, size, weight = items.rows, node["size"], node["weight"]
    missing = rows[n_present : n_present + n_missing_left]
    for output in range(len(totals)):
        store(carries, output * LANES, to_lanes(sum_of(quantised[output], missing), np.float64))
    carry = load(carries, 0)
    weight_carry = to_lanes(weight_of(weights, missing), np.float64)
    counts = to_lanes(simd.lane_numbers() + 1, np.float64)
    first = max(rules.min_rows - n_missing_left - 1, 0)
    stop = min(size - n_missing_left - rules.min_rows, n_present)
    inverse = 1 / weight
    mean, to_beat = totals[0] * inverse, node["gain"] * inverse
    for at in range(0, stop, LANES):
        if len(weights):
            left_weights = weight_carry + prefix_sum(gather(weights, load(rows, at)))
            weight_carry = broadcast_last(left_weights)
        else:
            left_weights = weight_carry + counts
            weight_carry += LANES
        in_vector = prefix_sum(load(items.residuals, at))
        sums = carry + to_lanes(in_vector, np.float64)
        carry += to_lanes(broadcast_last(in_vector), np.float64)
        deviations = sums - left_weights * mean
        squares = deviations * deviations
        for output in range(1, len(totals)):
            in_vector = prefix_sum(gather(quantised[output], load(rows, at)) >> 1)
            of_output = load(carries, output * LANES) + to_lanes(in_vector, np.float64)
            store(carries, output * LANES, broadcast_last(of_output))
            deviations = of_output - left_weights * (totals[output] * inverse)
            squares += deviations * deviations
        right_weights = weight - left_weights
        products, positions = left_weights * right_weights, simd.lane_numbers() + at
        is_better = (squares > products * to_beat) & (positions < stop)
        if not simd.mask_to_bits(is_better):
            continue
        values, next_values = (
            gather(items.column, load(rows, at)),
            gather(items.column, load(rows, at + 1)),
        )
        is_better &= simd.negated(next_values <= values) & (positions >= first)
        is_better &= simd.minimum(left_weights, right_weights) >= rules.min_weight
        if len(rules.directions):
            left, right = sums / left_weights, (totals[0] - sums) / right_weights
            is_better &= obeys_constraints(node, rules.directions[items.feature], left, right)
        if not simd.mask_to_bits(is_better):
            continue
        gains = where(is_better, squares * weight / products, 0)
        gain = simd.lane_max(gains)
        if gain > node["gain"]:
            node["gain"], node["slot"], to_beat = gain, items.slot, gain * inverse
            node["right_start"] = at + simd.lowest_bit(simd.mask_to_bits(gains == gain)) + 1
            node["right_stop"] = size - n_missing_left


@inline
def sum_of(quantised: I32, rows: U32) -> float:
    total = 0
    for row in rows:
        total += quantised[row] >> 1
    return float(total)


@inline
def weight_of(weights: F64, rows: U32) -> float:
    total = 0.0
    for i in range(len(rows) if len(weights) else 0):
        total += weights[rows[i]]
    return total if len(weights) else float(len(rows))


@inline
def count_present(column: F64, rows: U32, size: int) -> int:
    """Return how many rows of a sorted list are not missing, by binary search."""
    if not math.isnan(column[rows[size - 1]]):
        return size
    low, high = as_int(0), size - 1
    while low < high:
        middle = (low + high) >> 1
        is_missing = math.isnan(column[rows[middle]])
        low, high = where(is_missing, low, middle + 1), where(is_missing, middle, high)
    return low


@subroutine
def search_list(
    node: Array,
    totals: F64,
    items: SortedList,
    residuals: Residuals,
    rules: SplitRules,
    carries: F64,
) -> None:
    """Make a feature's best split the node's, if it is better. Missing values try both sides."""
    column, rows, size = items.column, items.rows, as_int(node["size"])
    if column[rows[0]] == column[rows[size - 1]]:
        return
    n_present = count_present(column, rows, size)
    for side in range(2 if 0 < n_present < size else 1):
        scan(node, totals, items, residuals, rules, n_present, side * (size - n_present), carries)
