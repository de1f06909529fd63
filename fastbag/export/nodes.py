"""A tree's nodes in the form that scikit-learn made common."""

import numpy as np

from fastbag.data.outputs import Outputs
from fastbag.kernels.layout import F64
from fastbag.model.forest import Forest

_NO_CHILD = -1
_NO_TEST = -2
_NUMERIC_SPLIT, _NO_SPLIT = 0, -1


class NodeArrays:
    """One tree, under the names of scikit-learn's `tree_`."""

    def __init__(
        self, tree: Forest, outputs: Outputs, n_features: int, thresholds: F64 | None = None
    ) -> None:
        thresholds = tree.thresholds() if thresholds is None else thresholds
        lefts, splits = tree.children()
        self.node_count = self.capacity = tree.n_nodes
        self.n_leaves = (tree.n_nodes + 1) // 2
        self.max_depth = int(tree.depths[0])
        self.n_features = n_features
        self.n_outputs = outputs.count
        self.n_classes = np.array([*map(len, outputs.classes)] or [1] * outputs.count, np.intp)
        self.max_n_classes = int(self.n_classes.max())
        self.children_left = np.where(splits, lefts, _NO_CHILD)
        self.children_right = np.where(splits, lefts + 1, _NO_CHILD)
        self.feature = np.where(splits, tree.features(), _NO_TEST)
        self.threshold = np.where(splits, thresholds, _NO_TEST)
        self.missing_go_to_left = (splits & ~tree.missing_right()).astype(np.uint8)
        self.split_kind = np.where(splits, _NUMERIC_SPLIT, _NO_SPLIT).astype(np.int8)
        self.n_node_samples = tree.sizes.astype(np.intp)
        self.weighted_n_node_samples = tree.weights
        self.impurity = tree.impurities
        self.value = np.zeros((tree.n_nodes, outputs.count, self.max_n_classes))
        parts = np.split(tree.values(), np.cumsum(self.n_classes)[:-1], axis=1)
        for output, part in enumerate(parts):
            self.value[:, output, : part.shape[1]] = part
