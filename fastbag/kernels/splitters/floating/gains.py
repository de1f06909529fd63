"""Turn the floating-point sums of sides into gains, and choose between candidate splits.

The last bits of a floating-point sum depend on the order of its terms. So gains that differ by less
than a tolerance count as tied, which makes every method and every form of X choose the same split.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.monotonic import direction_of, middle_value
from fastbag.kernels.criteria.row_statistics import (
    FloatSummary,
    OutputStats,
    RowStatistics,
    is_classification,
)
from fastbag.kernels.criteria.scores import OutputSums, side_scores
from fastbag.kernels.criteria.summary import POISSON, Criterion, in_node, load_weights
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, MISSING, Node, Split
from fastbag.kernels.splitters.ties import wins_tie
from fastbag.kernels.splitters.window import ScanBuffers
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty

TIE_TOLERANCE = 2.0**-34  # Times the node's loss. It is far above rounding, and below 1e-9.
SUM_ROUNDING = 1e-12  # A weight or a mean that equals its limit must not fail by rounding.
_FLOAT_ROUNDING = 2.0**-50
_MIN_FLOAT = math.ulp(0)
LEFT, RIGHT = range(2)


class SideScores(NamedTuple):
    """The scores of both sides of some candidate splits. Each array has shape (2, splits).

    A constraint is a penalty that is added to the gain, so that vectors need no branch for it.
    """

    scores: F64
    penalties: F64  # Minus infinity where the side is not allowed, and zero elsewhere.
    means: F64  # For monotonic constraints: the `mean` that `FloatSummary` describes.


class NodeContext(NamedTuple):
    """What floating-point splitters read to score a node's splits, and where the scores go."""

    criterion: Criterion
    row_stats: RowStatistics
    node: Node
    summary: FloatSummary
    sides: SideScores


class SplitPoint(NamedTuple):
    """A candidate split, before its sides are counted. `as_split` makes it a `Split`."""

    gain: float
    feature: int
    rank: int
    missing_left: bool


NO_POINT = SplitPoint(-math.inf, 0, 0, False)


def allocate_sides(n_splits: int) -> SideScores:
    return SideScores(*aligned_empty(6 * (n_splits + 2 * LANES & -LANES)).reshape(3, 2, -1))


@inline
def tie_tolerance(ctx: NodeContext) -> float:
    """Return the largest difference at which two gains in this node count as tied."""
    return ctx.summary.loss * TIE_TOLERANCE


@inline
def min_side_weight(node: Node) -> float:
    """Return the minimum weight of a side. It is positive, so an empty side is never allowed."""
    return max(node.min_weight * (1 - SUM_ROUNDING), _MIN_FLOAT)


@inline
def penalty_unless(allowed: Lanes) -> Lanes:
    return where(allowed, to_lanes(0, np.float64), -math.inf)


@inline
def record_sides(
    ctx: NodeContext, output: OutputStats, side: int, at: int, sums: OutputSums
) -> None:
    """Add one output's scores and penalties to eight sides, from position `at` on.

    The first output overwrites what `ctx.sides` held before. `side` is `LEFT` or `RIGHT`.
    """
    weight = sums.first + sums.others
    scores = side_scores(output, ctx.summary.scale, sums)
    penalties = penalty_unless(weight >= min_side_weight(ctx.node))
    if output.kind == POISSON:  # A Poisson leaf must never predict zero.
        penalties += penalty_unless(sums.first > 0)
    if output.start > 0:
        scores += load(ctx.sides.scores[side], at)
        penalties += load(ctx.sides.penalties[side], at)
    store(ctx.sides.scores[side], at, scores)
    store(ctx.sides.penalties[side], at, penalties)
    if len(ctx.criterion.directions):
        amounts = sums.others if is_classification(output.kind) else sums.total
        store(ctx.sides.means[side], at, amounts / weight)


@inline
def penalise_few_rows(ctx: NodeContext, at: int, n_left: Lanes) -> None:
    """Apply `min_samples_leaf` to eight splits that have `n_left` rows on their left."""
    node, left, right = ctx.node, ctx.sides.penalties[LEFT], ctx.sides.penalties[RIGHT]
    store(left, at, load(left, at) + penalty_unless(n_left >= node.min_rows))
    store(right, at, load(right, at) + penalty_unless(node.size - n_left >= node.min_rows))


@inline
def min_tied_gain(ctx: NodeContext, max_gain: float, best: SplitPoint) -> float:
    """Return the lowest gain that ties with the higher of `max_gain` and the best gain so far."""
    return max(max(max_gain, best.gain) - tie_tolerance(ctx), 0.0)


@inline
def directions_of(ctx: NodeContext, features: Lanes) -> Lanes:
    """Return the monotonic constraints of eight features, as `direction_of` does for one."""
    directions = ctx.criterion.directions
    return simd.gather(directions, features) if len(directions) else to_lanes(0, np.float64)


@inline
def is_monotonic(ctx: NodeContext, at: int, directions: Lanes) -> Lanes:
    """Return a mask of the splits that satisfy their features' monotonic constraints.

    The sides' predictions must be in the constraint's order, and within the node's range.
    """
    node, origin, step = ctx.node, ctx.summary.origin, ctx.summary.step
    left = load(ctx.sides.means[LEFT], at) * step + origin
    right = load(ctx.sides.means[RIGHT], at) * step + origin
    tolerance = SUM_ROUNDING * abs(step) + _FLOAT_ROUNDING * abs(origin)
    in_order = (left - right) * directions <= tolerance
    above = simd.minimum(left, right) >= node.min_value - tolerance
    below = simd.maximum(left, right) <= node.max_value + tolerance
    return (directions == 0) | (in_order & above & below)


@inline
def gains_of(ctx: NodeContext, at: int, directions: Lanes) -> Lanes:
    """Return the gains of eight splits, with minus infinity for those that are not allowed."""
    scores = load(ctx.sides.scores[LEFT], at) + load(ctx.sides.scores[RIGHT], at)
    penalties = load(ctx.sides.penalties[LEFT], at) + load(ctx.sides.penalties[RIGHT], at)
    if len(ctx.criterion.directions):
        penalties += penalty_unless(is_monotonic(ctx, at, directions))
    return simd.maximum(scores - ctx.summary.score, 0) + penalties


@inline
def better_point(ctx: NodeContext, best: SplitPoint, other: SplitPoint) -> SplitPoint:
    """Return the split with the higher gain.

    A tie goes to the feature that is first in the node's tie order, then to the split that sends
    missing values right, and then to the lower threshold. The winner of a tie takes the higher of
    the two gains, so that a series of ties cannot drift downward.
    """
    if not abs(other.gain - best.gain) <= tie_tolerance(ctx):
        wins = other.gain > best.gain
    elif other.feature != best.feature:
        wins = wins_tie(ctx.node, other.feature, best.feature)
    elif other.missing_left != best.missing_left:
        wins = best.missing_left
    else:
        wins = other.rank < best.rank
    _, feature, rank, missing_left = other if wins else best
    return SplitPoint(max(best.gain, other.gain), feature, rank, missing_left)


@inline
def as_split(ctx: NodeContext, scan: ScanBuffers, point: SplitPoint) -> Split:
    """Count and weigh the sides of a split, whose feature's ranks must be in `scan.column`.

    For a constrained feature, it also writes `scan.column.middle_value`.
    """
    criterion, node, ranks = ctx.criterion, ctx.node, scan.column.ranks
    n_missing = n_up_to = 0
    weights = to_lanes(0, np.float64)
    lowest = MISSING if point.missing_left else 0
    for offset in range(0, node.size, LANES):
        row_ranks, valid = load(ranks, offset), in_node(node, offset)
        n_missing += simd.count_bits(simd.mask_to_bits(valid & (row_ranks == MISSING)))
        n_up_to += simd.count_bits(simd.mask_to_bits(valid & (row_ranks <= point.rank)))
        goes_left = (row_ranks >= lowest) & (row_ranks <= point.rank)
        weights += where(goes_left, load_weights(node, offset), 0)
    n_missing_left = n_missing * point.missing_left
    if direction_of(criterion, point.feature):
        middle = middle_value(criterion, scan.sorter, node, ranks, point.rank, point.missing_left)
        scan.column.middle_value[0] = middle
    return Split(
        gain=point.gain,
        feature=point.feature,
        rank=point.rank,
        n_present_left=n_up_to - n_missing,
        n_missing_left=n_missing_left,
        n_missing_right=n_missing - n_missing_left,
        weight_left=simd.lane_sum(weights),
    )


@inline
def is_unconstrained_pair(ctx: NodeContext) -> bool:
    """Return whether the node has two rows, and no rule that could forbid separating them.

    Such rules are monotonic constraints, and that a Poisson leaf may not hold only zeros.
    """
    criterion, n_active = ctx.criterion, ctx.summary.n_active
    has_zeros = criterion.kind == POISSON and ctx.row_stats.starts[n_active] > 2 * n_active
    return ctx.node.size == 2 and not has_zeros and len(criterion.directions) == 0
