"""One tree as the arrays of scikit-learn's `tree_` attribute."""

import numpy as np

from fastbag.data.outputs import Outputs
from fastbag.kernels.layout import F64
from fastbag.model.forest import Forest

_TREE_LEAF, _TREE_UNDEFINED = -1, -2  # As in scikit-learn.
_NO_SPLIT, _NUMERIC_SPLIT, _SET_SPLIT = -1, 0, 1


class NodeArrays:
    """The structure of one fitted tree, with the attributes of scikit-learn's `tree_`.

    `model.estimators_[i].tree_` returns it. The arrays are indexed by node, and node 0 is the root.
    They are for reading only, and do not control the model's predictions.

    Attributes
    ----------
    node_count : int
        The number of nodes, including leaves.
    capacity : int
        The same as `node_count`.
    n_leaves : int
        The number of leaves.
    max_depth : int
        The depth of the deepest leaf. The root has depth 0.
    n_features : int
        The number of columns of the encoded X that the tree splits.
    n_outputs : int
        The number of outputs.
    n_classes : ndarray of shape (n_outputs,)
        The number of classes of each output, or 1 for regression.
    max_n_classes : int
        The largest of `n_classes`.
    children_left : ndarray of shape (node_count,)
        The child for rows with `X[:, feature] <= threshold`, or -1 for a leaf.
    children_right : ndarray of shape (node_count,)
        The child for rows with `X[:, feature] > threshold`, or -1 for a leaf.
    feature : ndarray of shape (node_count,)
        The column of the encoded X that each node tests, or -2 for a leaf.
    threshold : ndarray of shape (node_count,)
        The threshold of each split, or minus infinity for a set split, or -2 for a leaf.
    missing_go_to_left : ndarray of shape (node_count,)
        1 for a split that sends missing values to its left child, and otherwise 0.
    split_kind : ndarray of shape (node_count,)
        0 for a split on a threshold, 1 for a split on a set of levels, and -1 for a leaf.
    level_sets : dict of ndarray
        By the node of each set split, the values of its column that go to the other child than
        missing values do. All other values go with the missing ones.
    n_node_samples : ndarray of shape (node_count,)
        The number of distinct in-bag training rows that reach each node.
    weighted_n_node_samples : ndarray of shape (node_count,)
        The total weight of those rows, in which a row counts once for each time that it was drawn.
    impurity : ndarray of shape (node_count,)
        The impurity of each node, under the tree's criterion.
    value : ndarray of shape (node_count, n_outputs, max_n_classes)
        The prediction of each node, after any shrinkage. For classification, these are the class
        probabilities, padded with zeros for outputs that have fewer classes.
    """

    def __init__(
        self, tree: Forest, outputs: Outputs, n_features: int, thresholds: F64 | None = None
    ) -> None:
        """Take a forest of exactly one tree, and optionally thresholds in place of its own."""
        thresholds = tree.thresholds() if thresholds is None else thresholds
        lefts, is_split = tree.children()
        self.node_count = self.capacity = tree.n_nodes
        self.n_leaves = (tree.n_nodes + 1) // 2
        self.max_depth = int(tree.depths[0])
        self.n_features = n_features
        self.n_outputs = outputs.n_outputs
        n_classes = [len(labels) for labels in outputs.classes] or [1] * outputs.n_outputs
        self.n_classes = np.array(n_classes, np.intp)
        self.max_n_classes = int(self.n_classes.max())
        self.children_left = np.where(is_split, lefts, _TREE_LEAF)
        self.children_right = np.where(is_split, lefts + 1, _TREE_LEAF)
        self.feature = np.where(is_split, tree.features(), _TREE_UNDEFINED)
        self.threshold = np.where(is_split, thresholds, _TREE_UNDEFINED)
        self.missing_go_to_left = (is_split & ~tree.missing_right()).astype(np.uint8)
        self.split_kind = np.where(is_split, _NUMERIC_SPLIT, _NO_SPLIT).astype(np.int8)
        sets = tree.level_sets()
        self.threshold[sets.nodes], self.split_kind[sets.nodes] = -np.inf, _SET_SPLIT
        by_node = np.split(sets.values, sets.starts)[1:]
        self.level_sets = dict(zip(sets.nodes.tolist(), by_node, strict=True))
        self.n_node_samples = tree.sizes.astype(np.intp)
        self.weighted_n_node_samples = tree.weights
        self.impurity = tree.impurities
        self.value = np.zeros((tree.n_nodes, outputs.n_outputs, self.max_n_classes))
        by_output = np.split(tree.values(), np.cumsum(self.n_classes)[:-1], axis=1)
        for output, values in enumerate(by_output):
            self.value[:, output, : values.shape[1]] = values
