"""Express linear terms as step functions, since `shap.TreeExplainer` takes only trees."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastbag.data.arrays import slices
from fastbag.kernels.layout import F64
from fastbag.model.linear_term import LinearTerm
from fastbag.warning import warn

_STEPS_PER_TREE = 1023
# shap takes a tree's baseline from its nodes' weights. That of a centred feature is 0, so nearly
# all the weight goes to the leaf of missing values, which predicts 0.
_STEP_WEIGHT = 1e-20


def step_trees(terms: Sequence[LinearTerm], X: F64 | None) -> list[dict[str, Any]]:
    """Return trees in shap's format that add up to the sum of the terms, less their intercepts.

    They are exact on the values in X. Without X, each feature's range is cut into equal steps.
    """
    features = sorted({feature for term in terms for feature in term.features.tolist()})
    if features and X is None:
        warn(
            "shap takes only trees, so this model's linear term becomes a step function that is "
            "within 0.05% of its range. To be exact, pass the rows to explain to to_shap."
        )
    trees = []
    for feature in features:
        parts = [term.of_feature(feature) for term in terms if feature in term.features]
        lowest, highest = min(p.lowest[0] for p in parts), max(p.highest[0] for p in parts)
        points = np.linspace(lowest, highest, _STEPS_PER_TREE + 1)
        if X is not None:
            points = np.unique(np.append(np.fmax(X[:, feature], lowest).clip(max=highest), highest))
        values = np.sum([part.contributions(points[:, None])[:, 0] for part in parts], axis=0)
        middles = points[:-1] / 2 + points[1:] / 2
        thresholds = np.where(middles < points[1:], middles, points[:-1])
        for steps in slices(max(len(thresholds), 1), _STEPS_PER_TREE):
            levels = values[steps.start : steps.stop + 1]
            earlier = levels[0] if steps.start else 0  # What the earlier trees add from here on.
            trees.append(_step_tree(feature, thresholds[steps], levels - earlier))
    return trees


def _step_tree(feature: int, thresholds: F64, levels: F64) -> dict[str, Any]:
    """Return a tree that predicts `levels[searchsorted(thresholds, x)]`, or 0 if x is missing.

    The root, node 0, sends missing values to the last node. Node 1 begins a complete binary tree,
    in which the children of node k are 2k and 2k + 1.
    """
    n_leaves = 1 << len(thresholds).bit_length()
    thresholds = np.pad(thresholds, (0, n_leaves - 1 - len(thresholds)), constant_values=np.inf)
    levels = np.pad(levels, [(0, n_leaves - len(levels)), (0, 0)], "edge")
    nodes = np.arange(1, 2 * n_leaves)
    widths = n_leaves >> np.log2(nodes).astype(int)  # The number of leaves below each node.
    middles = (nodes * widths - n_leaves + widths // 2 - 1)[: n_leaves - 1]
    splits, none = nodes[: n_leaves - 1], np.full(n_leaves + 1, -1)
    rights = np.r_[2 * n_leaves, 2 * splits + 1, none]
    zeros = np.zeros((n_leaves, levels.shape[1]))
    return {
        "children_left": np.r_[1, 2 * splits, none],
        "children_right": rights,
        "children_default": rights.copy(),
        "features": np.r_[np.full(n_leaves, feature), none - 1],
        "thresholds": np.r_[np.inf, thresholds[middles], none - 1],
        "values": np.vstack([zeros, levels, zeros[:1]]),
        "node_sample_weight": np.r_[1, widths * _STEP_WEIGHT, 1],
    }
