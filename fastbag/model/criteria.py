"""The split criteria by name, and how to recover each one's gains from a finished tree.

The gain of a split is its weighted impurity reduction. Trees do not store it, but pruning and
feature importances need it. With w for a node's weight and i for its impurity,

    gain = w * i - w_left * i_left - w_right * i_right
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.summary import ABSOLUTE_ERROR, ENTROPY, GINI, POISSON, SQUARED_ERROR
from fastbag.kernels.layout import F64, I64
from fastbag.kernels.nodes import TreeNodes

_GAIN_TOLERANCE = 1e-9  # As a share of the node's loss, which is its weight times its impurity.
_MIN_PRECISE_LOSS = 1e-280  # A smaller loss may be a sum of numbers that underflowed.


class SplitNodes(NamedTuple):
    """The splits of a forest: each one's node, its left child and the index of its tree."""

    parents: I64
    lefts: I64
    tree_indices: I64
    n_trees: int


def _gains_from_impurities(trees: TreeNodes, splits: SplitNodes) -> tuple[F64, F64]:
    """Return the gains by their definition, with a scale of 1."""
    losses = trees.weights * trees.impurities
    gains = losses[splits.parents] - losses[splits.lefts] - losses[splits.lefts + 1]
    return np.maximum(gains, 0), np.ones(splits.n_trees)


def _gains_from_means(trees: TreeNodes, splits: SplitNodes) -> tuple[F64, F64]:
    """Return the gains in squared error from the children's means, and their scales.

    The stored variance of very large or very small targets overflows or underflows. So this uses

        gain = w_left * w_right / w * (mean_left - mean_right)**2

    with the differences divided by the tree's scale. That is a power of two just above the largest
    of them. Dividing by it is exact, so the gains round in the same way after the tree is pruned.

    The formula fails for means that a monotonic constraint has clipped, and is imprecise for means
    that are large beside their difference. So where it disagrees with the impurities, and those
    are precise, the gain comes from the impurities.
    """
    lefts, weights = splits.lefts, trees.weights
    differences = trees.values[lefts] - trees.values[lefts + 1]
    largest = np.full(splits.n_trees, np.finfo(np.float64).tiny)
    np.maximum.at(largest, splits.tree_indices, np.abs(differences).max(axis=1))
    tree_scales = np.ldexp(1.0, np.frexp(largest)[1])
    scales = tree_scales[splits.tree_indices]
    factors = weights[lefts] * (weights[lefts + 1] / weights[splits.parents])
    gains = factors * np.mean((differences / scales[:, None]) ** 2, axis=1)
    with np.errstate(over="ignore", invalid="ignore"):
        losses = weights[splits.parents] * trees.impurities[splits.parents]
        from_impurities = _gains_from_impurities(trees, splits)[0] / scales / scales
        disagree = np.abs(from_impurities - gains) > losses / scales / scales * _GAIN_TOLERANCE
    return np.where(disagree & (losses > _MIN_PRECISE_LOSS), from_impurities, gains), tree_scales


class CriterionInfo(NamedTuple):
    """What a model needs to know about a split criterion.

    Attributes
    ----------
    kind
        The criterion's number in `kernels/criteria`.
    gains
        A function that returns the scaled gain of each split, and the scale of each tree. The true
        gain is `gain * scale**2`. The two are kept apart because that product can overflow.
    """

    kind: int
    is_classification: bool
    gains: Callable[[TreeNodes, SplitNodes], tuple[F64, F64]]


CRITERIA = {
    "squared_error": CriterionInfo(SQUARED_ERROR, False, _gains_from_means),
    "poisson": CriterionInfo(POISSON, False, _gains_from_impurities),
    "absolute_error": CriterionInfo(ABSOLUTE_ERROR, False, _gains_from_impurities),
    "gini": CriterionInfo(GINI, True, _gains_from_impurities),
    "entropy": CriterionInfo(ENTROPY, True, _gains_from_impurities),
    "log_loss": CriterionInfo(ENTROPY, True, _gains_from_impurities),
}


def is_criterion(name: object, is_classification: bool) -> bool:
    """Return whether `name` is a criterion of the compiled trees for this task."""
    criterion = CRITERIA.get(name) if isinstance(name, str) else None
    return criterion is not None and criterion.is_classification == is_classification
