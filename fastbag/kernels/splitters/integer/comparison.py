"""Compare candidate splits exactly. Every method that uses integer sums ends here."""

import math

import numpy as np

from fastbag.kernels.criteria.integer_sums import IntSummary, one_sum_gain
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import Node, SideSums, Split
from fastbag.kernels.splitters.ties import wins_tie
from fastbag.kernels.vectors.lanes import Lanes, rounded, to_lanes

# The relative error allowed for a gain in float32. Each of its few operations loses 6e-8 at most.
FLOAT32_MARGIN = 1e-5
ROW_ROUNDING = 0.51  # 1/2 for rounding a residual, and a little for computing it.


@inline
def better_split(node: Node, best: Split, other: Split) -> Split:
    """Return the split with the higher gain.

    A tie goes to the feature that is first in the node's tie order, then to the lower threshold,
    and then to the split that sends missing values right.
    """
    if other.gain != best.gain:
        wins = other.gain > best.gain
    elif other.feature != best.feature:
        wins = wins_tie(node, other.feature, best.feature)
    elif other.n_present_left != best.n_present_left:
        wins = other.n_present_left < best.n_present_left
    else:
        wins = other.n_missing_left < best.n_missing_left
    return other if wins else best


@inline
def is_allowed(node: Node, rows: int, weight: float) -> bool:
    """Return whether a child with this many rows and this weight is large enough."""
    return rows >= node.min_rows and weight >= node.min_weight


@inline
def score_rank(
    node: Node,
    summary: IntSummary,
    best: Split,
    point: tuple[int, int],
    up_to: SideSums,
    missing: SideSums,
) -> Split:
    """Return the better of `best` and the split at `point`, a (feature, rank), in `ONE_SUM` mode.

    `up_to` sums the rows at or below the rank, including the missing rows, which `missing` sums.
    These are tried on the left and then on the right. A split with only missing rows on the left is
    skipped, because it mirrors the split with only missing rows on the right.
    """
    feature, rank = point
    n_present = up_to.rows - missing.rows
    left = up_to
    while n_present > 0:
        min_rows = min(left.rows, node.size - left.rows)
        if is_allowed(node, min_rows, min(left.weight, summary.weight - left.weight)):
            gain = one_sum_gain(summary, left)
            nan_left = left.rows - n_present
            nan_right = missing.rows - nan_left
            other = Split(gain, feature, rank, n_present, nan_left, nan_right, left.weight)
            best = better_split(node, best, other)
        if left.rows == n_present:
            break
        left = SideSums(n_present, up_to.weight - missing.weight, up_to.total - missing.total)
    return best


@inline
def are_allowed(node: Node, one: SideSums, other: SideSums) -> bool:
    """Return whether both sides of a split are large enough."""
    return is_allowed(node, min(one.rows, other.rows), min(one.weight, other.weight))


@inline
def coarse_scale(summary: IntSummary, max_sum: float) -> float:
    """Return a factor that keeps the sum of the absolute weighted residuals within `max_sum`.

    Screening rounds the scaled residuals to *coarse* 32-bit integers. By the Cauchy-Schwarz
    inequality, their sum before scaling is at most sqrt(weight * squared error).
    """
    return max_sum / math.sqrt(summary.weight * summary.squares + 1)


@inline
def coarse_residuals(summary: IntSummary, weights: Lanes, residuals: Lanes, scale: float) -> Lanes:
    """Return eight of `Node.residuals` as coarse integers: centred, scaled and rounded."""
    mean = summary.total / summary.weight
    return to_lanes(rounded((residuals - weights * mean) * scale), np.int32)


@inline
def min_coarse_gain(node: Node, max_gain: float) -> float:
    """Return the lowest coarse gain that the best split can have, given the highest of any split.

    Rounding moves the square root of a gain by at most sqrt(n) / 2, and so a difference of two
    such roots by at most sqrt(n). docs/splitters.md has the proof.
    """
    max_root = math.sqrt(max(max_gain, 0.0))
    margin = 2 * ROW_ROUNDING * math.sqrt(node.size)
    return max(max_root * (1 - FLOAT32_MARGIN) - margin, 0.0) ** 2
