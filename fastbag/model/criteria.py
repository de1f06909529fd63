"""The criteria by name: each one's kernels, and how its gains are read off a finished tree."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.summary import ABSOLUTE_ERROR, ENTROPY, GINI, POISSON, SQUARED_ERROR
from fastbag.kernels.layout import F64, I64
from fastbag.kernels.nodes import TreeNodes

_GAIN_ROUNDING = 1e-9  # Of a node's loss.
_LEAST_PRECISE = 1e-280  # Smaller losses may be sums of numbers that underflowed.


class SplitNodes(NamedTuple):
    """The nodes of a forest that have children."""

    parents: I64
    lefts: I64
    owners: I64  # The tree of each.
    n_trees: int


def _gains_of_impurities(trees: TreeNodes, splits: SplitNodes) -> tuple[F64, F64]:
    weighted, left = trees.weights * trees.impurities, splits.lefts
    gains = np.maximum(weighted[splits.parents] - weighted[left] - weighted[left + 1], 0)
    return gains, np.ones(splits.n_trees)


def _gains_of_means(trees: TreeNodes, splits: SplitNodes) -> tuple[F64, F64]:
    """Use the children's means, since the variance of very large or small targets is lost."""
    left, weights = splits.lefts, trees.weights
    steps = trees.values[left] - trees.values[left + 1]
    units = np.full(splits.n_trees, np.finfo(np.float64).tiny)
    np.maximum.at(units, splits.owners, np.abs(steps).max(axis=1))
    units = np.ldexp(1.0, np.frexp(units)[1])  # So that cutting a tree rounds no gain otherwise.
    own = units[splits.owners]
    harmonic = weights[left] * (weights[left + 1] / weights[splits.parents])
    gains = harmonic * np.mean((steps / own[:, None]) ** 2, axis=1)
    # Means that a constraint has clipped, or that are large beside their spread, tell less.
    with np.errstate(over="ignore", invalid="ignore"):
        losses = weights[splits.parents] * trees.impurities[splits.parents]
        direct = _gains_of_impurities(trees, splits)[0] / own / own
        off = np.abs(direct - gains) > losses / own / own * _GAIN_ROUNDING
    return np.where(off & (losses > _LEAST_PRECISE), direct, gains), units


class Impurity(NamedTuple):
    kind: int  # Its number in `kernels/criteria`.
    of_classes: bool
    # Each split's gain, and each tree's unit. The true gain is the first times the square of the
    # second, which can overflow.
    gains: Callable[[TreeNodes, SplitNodes], tuple[F64, F64]]


CRITERIA = {
    "squared_error": Impurity(SQUARED_ERROR, False, _gains_of_means),
    "poisson": Impurity(POISSON, False, _gains_of_impurities),
    "absolute_error": Impurity(ABSOLUTE_ERROR, False, _gains_of_impurities),
    "gini": Impurity(GINI, True, _gains_of_impurities),
    "entropy": Impurity(ENTROPY, True, _gains_of_impurities),
    "log_loss": Impurity(ENTROPY, True, _gains_of_impurities),
}


def is_criterion(name: object, of_classes: bool) -> bool:
    return isinstance(name, str) and name in CRITERIA and CRITERIA[name].of_classes == of_classes
