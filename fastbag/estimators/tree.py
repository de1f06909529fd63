"""One tree of a compiled forest, with the interface of scikit-learn's decision trees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, overload

import numpy as np
from scipy import sparse
from sklearn import clone, get_config
from sklearn.metrics import accuracy_score, r2_score
from sklearn.tree._tree import NODE_DTYPE, TREE_LEAF, TREE_UNDEFINED
from sklearn.tree._tree import Tree as SklearnNodes

from fastbag.engine import pruning
from fastbag.engine.bags import Bags, Draws
from fastbag.engine.forest import Forest
from fastbag.engine.growing import grow_forest
from fastbag.estimators.rules import CRITERIA, count_features, read_recipe
from fastbag.estimators.sampling import read_weights
from fastbag.estimators.schema import Schema
from fastbag.estimators.targets import Outputs
from fastbag.estimators.training import Training
from fastbag.kernels.layout import F64, I64, Array


class TreeArrays:
    """A tree's nodes under the names of scikit-learn's `tree_`."""

    def __init__(self, tree: Forest, outputs: Outputs, schema: Schema) -> None:
        self._tree, self._schema = tree, schema
        nodes, values, sizes, weights, impurities = tree.trees
        lefts, splits = tree.children()
        self.node_count = self.capacity = len(nodes)
        self.n_leaves = (len(nodes) + 1) // 2
        self.max_depth = int(tree.depths[0])
        self.n_features = schema.width
        self.n_outputs = outputs.count
        self.n_classes = np.array([*map(len, outputs.classes)] or [1] * outputs.count, np.intp)
        self.max_n_classes = int(self.n_classes.max())
        self.children_left = np.where(splits, lefts, TREE_LEAF)
        self.children_right = np.where(splits, lefts + 1, TREE_LEAF)
        self.feature = np.where(splits, nodes["test"].astype(np.intp) >> 1, TREE_UNDEFINED)
        self.threshold = np.where(splits, nodes["threshold"], TREE_UNDEFINED)
        self.missing_go_to_left = (splits & (nodes["test"] & 1 == 0)).astype(np.uint8)
        self.n_node_samples = sizes.astype(np.intp)
        self.weighted_n_node_samples = weights
        self.impurity = impurities
        self.value = np.zeros((len(nodes), outputs.count, self.max_n_classes))
        for output, part in enumerate(np.split(values, np.cumsum(self.n_classes)[:-1], axis=1)):
            self.value[:, output, : part.shape[1]] = part

    def apply(self, X: Any) -> I64:
        return self._tree.leaves(self._schema.encode(X, None), 1)[:, 0]


@dataclass(eq=False, repr=False)
class Tree:
    """A fitted tree. As in scikit-learn, it takes its own columns and predicts class numbers."""

    forest: Forest
    schema: Schema
    outputs: Outputs
    template: Any
    seed: int
    number: int

    def __repr__(self) -> str:
        return f"Tree(depth={self.get_depth()}, leaves={self.get_n_leaves()})"

    def __getattr__(self, name: str) -> Any:
        """Read parameters such as `max_depth` from the unfitted tree that describes this one."""
        if name.startswith("_") or name == "template" or name not in self.get_params():
            raise AttributeError(f"A fastbag tree has no {name!r}. Try tree.to_sklearn().")
        return getattr(self.template, name)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(self.template.get_params(deep))

    def __sklearn_clone__(self) -> "Tree":
        return replace(self)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "Tree":
        """Grow this tree again on other rows, with its own random numbers, outside the forest."""
        training = Training.read(X, y, bool(self.outputs.classes), raw_text=False)
        matrix, ranks = training.ranked(1)
        draws = Draws(
            self.seed, Bags.whole(len(matrix)), None, read_weights(sample_weight, len(matrix))
        )
        recipe, number = read_recipe(self.template, training, draws), self.number
        self.forest = grow_forest(
            matrix, ranks, training.targets, recipe, slice(number, number + 1), 1
        )
        self.schema, self.outputs = training.schema, training.outputs
        self.__dict__.pop("tree_", None)
        return self

    @cached_property
    def tree_(self) -> TreeArrays:
        return TreeArrays(self.forest, self.outputs, self.schema)

    @property
    def n_features_in_(self) -> int:
        return self.schema.width

    @property
    def n_outputs_(self) -> int:
        return self.outputs.count

    @property
    def max_features_(self) -> int:
        return count_features(self.template.max_features, self.schema.width)

    @property
    def classes_(self) -> Any:
        return self.outputs.public_classes()

    @property
    def n_classes_(self) -> Any:
        return self.outputs.public_class_counts()

    @property
    def feature_importances_(self) -> F64:
        criterion = CRITERIA[self.template.criterion]
        return pruning.feature_importances(self.forest, criterion, self.schema.width)

    def get_depth(self) -> int:
        return int(self.forest.depths[0])

    def get_n_leaves(self) -> int:
        return (len(self.forest.trees.nodes) + 1) // 2

    def _encode(self, X: Any) -> Any:
        return self.schema.encode(X, None)

    def predict(self, X: Any, check_input: bool = True) -> Array:
        """Predict. Input is always checked, since kernels check no bounds."""
        return self.outputs.predictions(self.forest.mean(self._encode(X), 1))

    def predict_proba(self, X: Any, check_input: bool = True) -> Any:
        if not self.outputs.classes:
            raise AttributeError("A regression tree has no predict_proba.")
        return self.outputs.probabilities(self.forest.mean(self._encode(X), 1))

    def predict_log_proba(self, X: Any) -> Any:
        return logarithms(self.predict_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        metric = accuracy_score if self.outputs.classes else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    def apply(self, X: Any, check_input: bool = True) -> I64:
        return self.forest.leaves(self._encode(X), 1)[:, 0]

    def decision_path(self, X: Any, check_input: bool = True) -> Any:
        return decision_paths(self.forest, self._encode(X), 1)

    def to_sklearn(self) -> Any:
        """Return this tree as a fitted scikit-learn tree, for `plot_tree` and `export_text`.

        That tree rounds X to float32, so it may differ on values that float32 merges.
        """
        arrays = self.tree_
        nodes = np.zeros(arrays.node_count, NODE_DTYPE)
        aliases = {"left_child": "children_left", "right_child": "children_right"}
        for field in NODE_DTYPE.names:
            nodes[field] = getattr(arrays, aliases.get(field, field))
        tree = clone(self.template)
        tree.tree_ = SklearnNodes(arrays.n_features, arrays.n_classes, arrays.n_outputs)
        state = {"max_depth": arrays.max_depth, "node_count": arrays.node_count}
        tree.tree_.__setstate__({**state, "nodes": nodes, "values": arrays.value})
        tree.n_features_in_, tree.n_outputs_ = self.n_features_in_, self.n_outputs_
        tree.max_features_ = self.max_features_
        if self.outputs.classes:
            tree.classes_ = self.classes_
            tree.n_classes_ = arrays.n_classes[0] if arrays.n_outputs == 1 else arrays.n_classes
        return tree


class LazyTrees(Sequence[Tree]):
    """A forest's trees, each wrapped when it is asked for."""

    def __init__(self, count: int, make: Callable[[int], Tree]) -> None:
        self._indices, self._make = range(count), make

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> Tree: ...
    @overload
    def __getitem__(self, index: slice) -> list[Tree]: ...
    def __getitem__(self, index: int | slice) -> Tree | list[Tree]:
        if isinstance(index, slice):
            return [self._make(number) for number in self._indices[index]]
        return self._make(self._indices[index])

    def __repr__(self) -> str:
        return f"<{len(self)} fastbag trees>"


def logarithms(probabilities: Any) -> Any:
    with np.errstate(divide="ignore"):
        several = isinstance(probabilities, list)
        return [*map(np.log, probabilities)] if several else np.log(probabilities)


def decision_paths(forest: Forest, X: Any, n_jobs: int | None) -> Any:
    """Return a sparse (rows, nodes) matrix of the nodes that each row passes in all trees."""
    lefts, splits = forest.children()
    parents = np.empty(len(lefts), np.int64)
    parents[lefts[splits]] = parents[lefts[splits] + 1] = np.flatnonzero(splits)
    nodes = (forest.leaves(X, n_jobs) + forest.roots).ravel()
    lengths = pruning.node_depths(forest, lefts, splits)[nodes] + 1
    ends = np.cumsum(lengths)
    visited = np.empty(ends[-1], np.int64)
    pointers = np.append(0, ends[len(forest) - 1 :: len(forest)])
    while len(nodes):  # Fill each path from its leaf back to its root.
        ends, lengths = ends - 1, lengths - 1
        visited[ends] = nodes
        unfinished = lengths > 0
        nodes, ends, lengths = parents[nodes[unfinished]], ends[unfinished], lengths[unfinished]
    matrix = (
        sparse.csr_array if get_config()["sparse_interface"] == "sparray" else sparse.csr_matrix
    )
    return matrix((np.ones_like(visited), visited, pointers), shape=(X.shape[0], len(lefts)))
