"""A node of the Gini grower, and the exact comparison of its candidate splits."""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.integer_sums import (
    class_gain,
    one_sum_gain,
)
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import INVALID_GAIN, SideSums
from fastbag.kernels.splitters.floating.gains import TIE_TOLERANCE
from fastbag.kernels.splitters.ties import tie_order
from fastbag.kernels.vectors.lanes import float_bits, float_from_bits, where


class ClassSums(NamedTuple):
    """The sums from which the Gini impurity of a set of rows follows."""

    weight: int
    squares: int  # The sum of the squared class weights.
    last: int  # The weight of the class that was added last.


class GiniNode(NamedTuple):
    """A node whose split is being searched for."""

    key: np.uint64  # The seed of the node's random numbers.
    size: int  # The number of its distinct rows.
    sums: ClassSums
    n_classes: int  # The number of classes present.
    class_span: int  # The highest index of those classes minus the lowest.
    min_rows: int  # Of each child.
    min_weight: int  # Of each child. It is at least `min_rows`.


class SplitPlace(NamedTuple):
    """Where a split lies: it sends the rows at or below a rank to the left."""

    feature: int
    rank: int
    missing_left: bool
    threshold: float  # Of a random split. That of a best split is chosen later.


class RankSplit(NamedTuple):
    """A split, with what is needed to compare it with another."""

    gain: float  # Times `gain_unit` squared, it is the reduction in loss.
    order: int  # The feature's `tie_order`.
    place: SplitPlace


NO_SUMS = ClassSums(0, 0, 0)
NO_RANK_SPLIT = RankSplit(INVALID_GAIN, 0, SplitPlace(0, 0, False, 0.0))


@inline
def with_class(sums: ClassSums, weight: int) -> ClassSums:
    """Return the sums after one more class, of this weight, has been added."""
    return ClassSums(sums.weight + weight, sums.squares + weight * weight, weight)


@inline
def is_pure(sums: ClassSums) -> bool:
    return sums.squares == sums.weight * sums.weight


@inline
def loss_of(sums: ClassSums) -> float:
    return (sums.weight * sums.weight - sums.squares) / sums.weight


@inline
def gain_unit(node: GiniNode) -> float:
    """Return the node's `IntSummary.unit`."""
    return math.sqrt(2) / node.class_span if node.n_classes == 2 else 1.0


@inline
def exact_gain(node: GiniNode, left: ClassSums, right: ClassSums, n_left: int) -> float:
    """Return the gain of a split with `n_left` rows on its left, or `INVALID_GAIN`.

    It is rounded as the general grower rounds it, so that both see the same ties. With two classes,
    that grower takes the class indices as the targets of a regression. `n_left` is ignored if any
    number of rows is allowed.
    """
    has_rows = node.min_rows == 1 or min(n_left, node.size - n_left) >= node.min_rows
    if not has_rows or min(left.weight, right.weight) < node.min_weight:
        return INVALID_GAIN
    weight, span = float(node.sums.weight), node.class_span
    if node.n_classes == 2:
        whole = SideSums(node.size, weight, float(node.sums.last * span))
        return one_sum_gain(whole, SideSums(n_left, float(left.weight), float(left.last * span)))
    return class_gain(
        SideSums(node.size, weight, float(node.sums.squares)),
        SideSums(n_left, float(left.weight), float(left.squares)),
        SideSums(node.size - n_left, float(right.weight), float(right.squares)),
    )


@inline
def random_tie_tolerance(node: GiniNode) -> float:
    """Return the difference up to which the floating-point splitters take two gains as tied."""
    return loss_of(node.sums) * TIE_TOLERANCE / gain_unit(node) ** 2


@inline
def better_rank_split(
    node: GiniNode, best: RankSplit, gain: float, place: SplitPlace, tolerance: float
) -> RankSplit:
    """Return the better of `best` and another split, without a branch.

    The tie rule is that of `better_split`, for gains that differ by at most `tolerance`.
    """
    order, old = tie_order(node.key, place.feature), best.place
    is_lower = 2 * place.rank + place.missing_left < 2 * old.rank + old.missing_left
    wins_tie = (order < best.order) | ((order == best.order) & is_lower)
    wins = (gain > best.gain + tolerance) | ((gain >= best.gain - tolerance) & wins_tie)
    winner = SplitPlace(
        where(wins, place.feature, old.feature),
        where(wins, place.rank, old.rank),
        where(wins, place.missing_left, old.missing_left) != 0,
        float_from_bits(where(wins, float_bits(place.threshold), float_bits(old.threshold))),
    )
    return RankSplit(max(gain, best.gain), where(wins, order, best.order), winner)
