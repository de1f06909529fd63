"""Score eight sides at a time from their sums, for all criteria but absolute error.

No formula subtracts nearly equal numbers. The first group's weight stays apart from the others',
so a class that is 10**17 times lighter than the rest still counts in full.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.row_statistics import Line
from fastbag.kernels.criteria.summary import ENTROPY, GINI, SQUARED_ERROR
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import TINY
from fastbag.kernels.vectors.lanes import Lanes, maximum, to_lanes
from fastbag.kernels.vectors.logarithms import divergence, log_ratio, x_log_x


class Sums(NamedTuple):
    """One line's sums over eight sides."""

    first: Lanes  # The weight of the first group.
    others: Lanes  # That of the other groups together.
    total: Lanes  # Of the residuals. With over two classes, of `class_terms` of those others.


@inline
def class_terms(kind: int, scale: float, weights: Lanes) -> Lanes:
    return x_log_x(weights) if kind == ENTROPY else weights * (weights * scale)


@inline
def class_term(kind: int, scale: float, weight: float) -> float:
    """The same for one side."""
    return weight * (math.log(max(weight, TINY)) if kind == ENTROPY else weight * scale)


@inline
def poisson_score(mean: float, residuals: Lanes) -> Lanes:
    """Return the score, for each unit of weight, of sides with these mean residuals."""
    return divergence(maximum(residuals + mean, 0), to_lanes(mean, np.float64), residuals)


@inline
def side_scores(line: Line, scale: float, sums: Sums) -> Lanes:
    """An empty side scores zero."""
    first, others, total = sums
    weight = maximum(first + others, TINY)
    if line.kind == SQUARED_ERROR:
        return total * (total / weight)
    if line.kind != GINI and line.kind != ENTROPY:
        return weight * poisson_score(line.mean, total / weight)
    # The loss is that of the first class against the others, plus that among the others.
    mixing = to_lanes(0, np.float64)
    if line.n_groups > 2:
        mixing = class_terms(line.kind, scale, others) - total
    if line.kind == GINI:
        return (first * (others * (-2 * scale)) - mixing) / (weight * scale)
    against = first * log_ratio(weight, first, others) + others * log_ratio(weight, others, first)
    return 0 - (against + mixing)
