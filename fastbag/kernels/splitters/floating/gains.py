"""From the sums of sides to the gains of cuts, and from those to a split.

The last bits of a real sum depend on the order of its rows. So gains that differ by no more than
that are tied, and every method and form of X chooses the same cut.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.monotonic import direction_of, middle_of
from fastbag.kernels.criteria.row_statistics import Line, Task, is_of_classes
from fastbag.kernels.criteria.scores import Sums, side_scores
from fastbag.kernels.criteria.summary import POISSON, in_node, load_weights
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, MISSING, Node, Split
from fastbag.kernels.splitters.features import tie_order
from fastbag.kernels.splitters.window import Scan
from fastbag.kernels.vectors.lanes import (
    LANES,
    Lanes,
    count_bits,
    gather,
    lane_bits,
    lane_sum,
    load,
    maximum,
    minimum,
    store,
    to_lanes,
    where,
)
from fastbag.kernels.vectors.memory import aligned

_TIED = 2.0**-34  # Of the node's loss: far above rounding, and far below the promised 1e-9.
_SUM_ROUNDING = 1e-12  # A weight or a mean that equals its limit must not fail by this.
_FLOAT_ROUNDING = 2.0**-50
_LEAST_FLOAT = math.ulp(0)
LEFT, RIGHT = range(2)


class Sides(NamedTuple):
    """(2, cuts): the left and the right side of some cuts."""

    scores: F64
    bars: F64  # Minus infinity where the side is not allowed, and else zero.
    levels: F64  # Under monotonic constraints: the mean residual, or the second group's share.


class Cut(NamedTuple):
    gain: float
    feature: int
    rank: int
    missing_left: bool


NO_CUT = Cut(-math.inf, 0, 0, False)


def allocate_sides(n_cuts: int) -> Sides:
    return Sides(*aligned(6 * (n_cuts + 2 * LANES & -LANES)).reshape(3, 2, -1))


@inline
def tie_width(task: Task) -> float:
    return task.account.loss * _TIED


@inline
def least_weight(node: Node) -> float:
    return max(node.min_weight * (1 - _SUM_ROUNDING), _LEAST_FLOAT)


@inline
def bar_unless(allowed: Lanes) -> Lanes:
    return where(allowed, to_lanes(0, np.float64), -math.inf)


@inline
def record_sides(task: Task, line: Line, sides: Sides, side: int, at: int, sums: Sums) -> None:
    """Add one line's part to eight sides. The first line begins them."""
    weight = sums.first + sums.others
    scores = side_scores(line, task.account.scale, sums)
    bars = bar_unless(weight >= least_weight(task.node))
    if line.kind == POISSON:  # It must never predict zero.
        bars += bar_unless(sums.first > 0)
    if line.start > 0:
        scores += load(sides.scores[side], at)
        bars += load(sides.bars[side], at)
    store(sides.scores[side], at, scores)
    store(sides.bars[side], at, bars)
    if len(task.criterion.directions):
        amounts = sums.others if is_of_classes(line.kind) else sums.total
        store(sides.levels[side], at, amounts / weight)


@inline
def bar_few_rows(node: Node, sides: Sides, side: int, at: int, rows: Lanes) -> None:
    store(sides.bars[side], at, load(sides.bars[side], at) + bar_unless(rows >= node.min_rows))


@inline
def directions_of(task: Task, features: Lanes) -> Lanes:
    directions = task.criterion.directions
    return gather(directions, features) if len(directions) else to_lanes(0, np.float64)


@inline
def keeps_order(task: Task, sides: Sides, at: int, directions: Lanes) -> Lanes:
    """Return which cuts have sides that lie in the feature's direction and the node's range."""
    node, origin, step = task.node, task.account.origin, task.account.step
    left = load(sides.levels[LEFT], at) * step + origin
    right = load(sides.levels[RIGHT], at) * step + origin
    slack = _SUM_ROUNDING * abs(step) + _FLOAT_ROUNDING * abs(origin)
    in_order = (left - right) * directions <= slack
    above, below = (
        minimum(left, right) >= node.floor - slack,
        maximum(left, right) <= node.ceiling + slack,
    )
    return (directions == 0) | (in_order & above & below)


@inline
def gains_of(task: Task, sides: Sides, at: int, directions: Lanes) -> Lanes:
    """Return the gains of eight cuts, or minus infinity for those that are not allowed."""
    scores = load(sides.scores[LEFT], at) + load(sides.scores[RIGHT], at)
    bars = load(sides.bars[LEFT], at) + load(sides.bars[RIGHT], at)
    if len(task.criterion.directions):
        bars += bar_unless(keeps_order(task, sides, at, directions))
    return maximum(scores - task.account.score, 0) + bars


@inline
def better_cut(task: Task, best: Cut, other: Cut) -> Cut:
    """Choose by gain, then the node's random feature order, NaN on the right, and the lower cut.

    The winner of a tie keeps the higher gain, so that ties cannot drift downward.
    """
    if not abs(other.gain - best.gain) <= tie_width(task):
        wins = other.gain > best.gain
    elif other.feature != best.feature:
        wins = tie_order(task.node, other.feature) < tie_order(task.node, best.feature)
    elif other.missing_left != best.missing_left:
        wins = best.missing_left
    else:
        wins = other.rank < best.rank
    _, feature, rank, missing_left = other if wins else best
    return Cut(max(best.gain, other.gain), feature, rank, missing_left)


@inline
def as_split(task: Task, scan: Scan, cut: Cut) -> Split:
    """Count and weigh the sides of a cut, whose feature is in the scan's column."""
    criterion, node, ranks = task.criterion, task.node, scan.column.ranks
    n_missing = n_upto = 0
    weights = to_lanes(0, np.float64)
    lowest = MISSING if cut.missing_left else 0
    for offset in range(0, node.size, LANES):
        some, real = load(ranks, offset), in_node(node, offset)
        n_missing += count_bits(lane_bits(real & (some == MISSING)))
        n_upto += count_bits(lane_bits(real & (some <= cut.rank)))
        weights += where((some >= lowest) & (some <= cut.rank), load_weights(node, offset), 0)
    on_left = n_missing * cut.missing_left
    if direction_of(criterion, cut.feature):
        middle = middle_of(criterion, scan.sorter, node, ranks, cut.rank, cut.missing_left)
        scan.column.middle[0] = middle
    return Split(
        gain=cut.gain,
        feature=cut.feature,
        rank=cut.rank,
        present_left=n_upto - n_missing,
        missing_left=on_left,
        missing_right=n_missing - on_left,
        weight_left=lane_sum(weights),
    )


@inline
def is_plain_pair(task: Task) -> bool:
    """Return whether the node has two rows, and no rule that could bar a cut between them."""
    criterion, ledger, node, account = task
    has_zeros = criterion.kind == POISSON and ledger.starts[account.n_lines] > 2 * account.n_lines
    return node.size == 2 and not has_zeros and len(criterion.directions) == 0
