"""Score eight sides at a time from their floating-point sums, for all but absolute error.

The formulas avoid subtracting nearly equal numbers. In particular the weight of the heaviest class
is kept apart from that of the others, so a class that is 10**17 times lighter than the rest still
counts in full. `row_statistics.py` defines scores and groups.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.row_statistics import OutputStats
from fastbag.kernels.criteria.summary import ENTROPY, GINI, SQUARED_ERROR
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import TINY
from fastbag.kernels.vectors.lanes import Lanes, maximum, to_lanes
from fastbag.kernels.vectors.logarithms import kl_divergence, log_ratio, x_log_x


class OutputSums(NamedTuple):
    """The sums of one output over eight sides, one side in each lane.

    In regression, `total` is the sum of the weighted residuals. With more than two classes, it is
    the sum of the `class_terms` of all groups but group 0. With two classes it is not used.
    """

    first: Lanes  # The weight of group 0.
    others: Lanes  # The total weight of the other groups.
    total: Lanes


@inline
def class_terms(kind: int, scale: float, weights: Lanes) -> Lanes:
    """Return w log(w) for entropy, or w**2 * scale for Gini impurity, for eight class weights."""
    return x_log_x(weights) if kind == ENTROPY else weights * (weights * scale)


@inline
def class_term(kind: int, scale: float, weight: float) -> float:
    """Return `class_terms` of a single weight."""
    return weight * (math.log(max(weight, TINY)) if kind == ENTROPY else weight * scale)


@inline
def poisson_score(mean: float, residuals: Lanes) -> Lanes:
    """Return the score per unit of weight of sides that have these mean residuals.

    For a side with mean m in a node with mean u, it is m log(m / u) - (m - u).
    """
    return kl_divergence(maximum(residuals + mean, 0), to_lanes(mean, np.float64), residuals)


@inline
def side_scores(output: OutputStats, scale: float, sums: OutputSums) -> Lanes:
    """Return one output's part of the scores of eight sides. An empty side scores zero."""
    first, others, total = sums
    weight = maximum(first + others, TINY)
    if output.kind == SQUARED_ERROR:
        return total * (total / weight)
    if output.kind != GINI and output.kind != ENTROPY:
        return weight * poisson_score(output.mean, total / weight)
    # The loss is that between the heaviest class and the others, plus that within the others.
    within = to_lanes(0, np.float64)
    if output.n_groups > 2:
        within = class_terms(output.kind, scale, others) - total
    if output.kind == GINI:
        return (first * (others * (-2 * scale)) - within) / (weight * scale)
    between = first * log_ratio(weight, first, others) + others * log_ratio(weight, others, first)
    return 0 - (between + within)
