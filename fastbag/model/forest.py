"""A forest of compiled trees, stored as flat, immutable arrays of nodes.

Outside the kernels, only this module knows how a node is packed (see `kernels/nodes.py`). Other
modules ask a `Forest` for the children, features and thresholds of its nodes.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fastbag.data.arrays import EncodedX, readonly
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.nodes import NODE, TraversalArrays, TreeNodes
from fastbag.kernels.statistics.shrinkage import shrink_values
from fastbag.kernels.traversal import structure
from fastbag.model.criteria import CRITERIA, SplitNodes
from fastbag.model.linear_term import LinearTerm
from fastbag.model.members import Members
from fastbag.model.prediction import Result, add_predictions, find_leaves, map_means
from fastbag.model.set_splits import NO_LEVEL_LISTS, LevelLists, LevelSets, decode_sets, encode_sets
from fastbag.model.sparse_values import NO_SPARSE_VALUES, SparseValues
from fastbag.parallel.memory import WORKING_SHARE, require_memory
from fastbag.parallel.threads import map_threads

_BYTES_PER_STEP = 10  # Copying this much into new memory takes about one step of `map_threads`.
UNKNOWN_SIDES = 4  # For splits from file formats 1 to 4, which did not store `close_sides`.


class Forest(Members):
    """Trees whose nodes lie one after another in shared arrays.

    Tree `t` consists of nodes `starts[t]` to `starts[t + 1] - 1`, and its root comes first. Methods
    number the nodes across the whole forest, unless they say otherwise.

    The stored node values are never shrunk, because gains are computed from them and because they
    compress well. The values under hierarchical shrinkage are computed when they are first needed.

    Attributes
    ----------
    starts, roots
        The first node of each tree. `starts` also ends with the number of nodes.
    tree_sizes
        The number of nodes in each tree.
    depths, shrinkage
        The depth of each tree, and the strength of its hierarchical shrinkage.
    sizes, weights, impurities, close_sides
        The arrays of `TreeNodes`, with an item for each node.
    sparse_values
        The class shares of the nodes if there are more than two classes. The dense values in
        `TreeNodes` then have no columns.
    level_lists
        The large sets of the set splits. `level_sets` returns all sets in a plain form.
    """

    engine = "compiled"
    linear_terms: Sequence[LinearTerm] = ()  # This and `trees` are for `CompiledMembers`.

    def __init__(
        self,
        trees: TreeNodes,
        starts: I64,
        depths: I64,
        criterion: str,
        sparse_values: SparseValues = NO_SPARSE_VALUES,
        shrinkage: F64 | float = 0.0,
        level_lists: LevelLists = NO_LEVEL_LISTS,
    ) -> None:
        self._trees = TreeNodes._make(map(readonly, trees))
        _, values, self.sizes, self.weights, self.impurities, self.close_sides = self._trees
        self.n_nodes, self.n_values = len(values), sparse_values.n_values or values.shape[1]
        self.starts = readonly(starts, np.int64)
        self.roots = self.starts[:-1]
        self.tree_sizes = self.starts[1:] - self.roots
        self.depths = readonly(depths, np.int64)
        self.criterion, self.sparse_values, self.level_lists = criterion, sparse_values, level_lists
        self.shrinkage = np.full(len(self.depths), shrinkage, np.float64)

    def _with(self, trees: TreeNodes, values: SparseValues, shrinkage: F64 | float) -> "Forest":
        """Return a forest whose trees have the same shapes as these, but other contents."""
        lists = self.level_lists
        return Forest(trees, self.starts, self.depths, self.criterion, values, shrinkage, lists)

    def __len__(self) -> int:
        return len(self.depths)

    def __getitem__(self, trees: slice) -> "Forest":
        starts = self.starts[trees.start : trees.stop + 1]
        nodes = slice(starts[0], starts[-1])
        arrays = TreeNodes._make(array[nodes] for array in self._trees)
        sparse_values = self.sparse_values.slice_nodes(nodes)
        depths, shrinkage = self.depths[trees], self.shrinkage[trees]
        starts, lists = starts - starts[0], self.level_lists.slice_trees(trees)
        return Forest(arrays, starts, depths, self.criterion, sparse_values, shrinkage, lists)

    def concatenate(self, later: "Forest", n_jobs: int | None) -> "Forest":
        return Forest.join([self, later], n_jobs)

    @classmethod
    def join(cls, parts: Sequence["Forest"], n_jobs: int | None) -> "Forest":
        """Return one forest with a copy of the trees of several, in order."""
        offsets = np.cumsum([0, *(part.n_nodes for part in parts)])
        trees = parts[0].allocate_nodes(offsets[-1])
        steps = sum(array.nbytes for array in trees) // _BYTES_PER_STEP
        map_threads(lambda k: parts[k].copy_to(trees, offsets[k]), range(len(parts)), n_jobs, steps)
        roots = [part.roots + offset for part, offset in zip(parts, offsets, strict=False)]
        starts = np.concatenate([*roots, offsets[-1:]])
        depths = np.concatenate([part.depths for part in parts])
        sparse_values = SparseValues.join([part.sparse_values for part in parts])
        shrinkage = np.concatenate([part.shrinkage for part in parts])
        lists = LevelLists.join([part.level_lists for part in parts], list(map(len, parts)))
        return cls(trees, starts, depths, parts[-1].criterion, sparse_values, shrinkage, lists)

    def allocate_nodes(self, n_nodes: int) -> TreeNodes:
        """Return uninitialised arrays for this many nodes, of the same kind as this forest's."""
        return empty_trees(n_nodes, self._trees.values.shape[1])

    def copy_to(self, target: TreeNodes, offset: int) -> None:
        """Copy all nodes into `target`, beginning at its node `offset`."""
        for old, new in zip(list(self._trees), list(target), strict=True):
            # As bytes, because NumPy copies records slowly, field by field.
            new[offset : offset + len(old)].view(np.uint8)[:] = old.view(np.uint8)

    @property
    def trees(self) -> "Forest":
        return self

    @property
    def is_classifier(self) -> bool:
        return CRITERIA[self.criterion].is_classification

    def tree_indices(self) -> I64:
        """Return the index of the tree that each node belongs to."""
        return np.repeat(np.arange(len(self)), self.tree_sizes)

    def children(self) -> tuple[I64, Array]:
        """Return each node's left child, and a mask of the nodes that are splits.

        The right child is the node after the left child. A leaf is its own left child.
        """
        lefts = self._trees.nodes["left"] + np.repeat(self.roots, self.tree_sizes)
        return lefts, lefts != np.arange(len(lefts))

    def features(self) -> I64:
        """Return the feature that each node splits on, or 0 for a leaf."""
        return self._trees.nodes["test"].astype(np.int64) >> 1

    def thresholds(self) -> F64:
        """Return each node's threshold, up to which values go left.

        It is infinity for a leaf, and NaN for a set split.
        """
        return self._trees.nodes["threshold"]

    @property
    def has_set_splits(self) -> bool:
        return len(self.level_lists.starts) > 0 and bool(np.isnan(self.thresholds()).any())

    def level_sets(self) -> LevelSets:
        """Return the set splits, with the values that each sends away from the missing ones."""
        return decode_sets(self.thresholds(), self.level_lists, self.roots)

    def missing_right(self) -> Array:
        """Return whether each node sends missing values to its right child."""
        return self._trees.nodes["test"] & 1 == 1

    def splits_by_feature(self) -> Iterator[tuple[int, I64]]:
        """Yield each feature that has finite thresholds, with the indices of their nodes."""
        nodes, features = np.flatnonzero(np.isfinite(self.thresholds())), self.features()
        nodes = nodes[np.argsort(features[nodes], kind="stable")]
        distinct, starts = np.unique(features[nodes], return_index=True)
        return zip(distinct.tolist(), np.split(nodes, starts)[1:], strict=True)

    def node_depths(self) -> I64:
        """Return the depth of each node. A root has depth 0."""
        return self._depths_through(*self.children())

    def _depths_through(self, lefts: I64, splits: Array) -> I64:
        """Return each node's depth, or -1 if one of its ancestors is not in the mask `splits`."""
        depths = np.full(self.n_nodes, -1)
        depths[self.roots] = 0
        structure.compute_depths(lefts, splits, depths)
        return depths

    def values(self) -> F64:
        """Return what each node predicts, after any shrinkage, as an (n_nodes, n_values) array.

        Sparse node values are made dense for this, which takes much memory with many classes.
        """
        if self.shrinkage.any() or not self.sparse_values.n_values:
            return self._traversal_arrays.values
        self._require_memory_for_dense_values()
        return self.sparse_values.to_dense(self.weights, self.children()[0])

    def _require_memory_for_dense_values(self, share_of_memory: float = 1.0) -> None:
        require_memory(
            self.n_nodes * self.sparse_values.n_values * np.float64().itemsize,
            f"shrinkage and exports give each node a share of all {self.n_values:,} classes",
            "Use fewer or smaller trees, or shrinkage=0.",
            share_of_memory,
        )

    def mean_of_leaves(self) -> F64:
        """Return the expected prediction, with shape (n_values,).

        Each tree's leaves are averaged by their training weights, and then the trees are averaged.
        """
        weights = np.where(self.children()[1], 0, self.weights)
        weights /= np.add.reduceat(weights, self.roots)[self.tree_indices()] * len(self)
        if self.shrinkage.any() or not self.sparse_values.n_values:
            return np.array([(column * weights).sum() for column in self.values().T])
        lengths, classes, shares = self.sparse_values.entries()
        weighted_shares = shares * np.repeat(weights, lengths)
        return np.bincount(classes, weighted_shares, self.n_values).astype(float)

    def with_shrinkage(self, shrinkage: float) -> "Forest":
        """Return the same trees with this hierarchical shrinkage, in place of any that they have.

        The shrunk values are dense, and are computed at the first prediction. Their memory is
        checked here already, so that it is the fit that fails if they are too large.
        """
        if shrinkage:
            self._require_memory_for_dense_values(WORKING_SHARE)
        return self._with(self._trees, self.sparse_values, shrinkage)

    @cached_property
    def unshrunk(self) -> "Forest":
        """The same trees without shrinkage."""
        return self.with_shrinkage(0)

    def shrinkage_units(self) -> F64:
        """Return, for each tree, the node weight that shrinkage counts as one row.

        Normally this is 1, the weight of one bootstrap draw. Fractional sample weights have no
        such unit, so there it is the mean weight of the tree's rows.
        """
        return np.minimum(self.weights[self.roots] / self.sizes[self.roots], 1)

    def _shrunk_values(self) -> F64:
        """Return the dense node values under hierarchical shrinkage (Agarwal et al., 2022).

        Sparse values of inner nodes are summed anew from the leaves, so that the result has the
        same bits whether or not the forest stores them.
        """
        values = np.require(self.unshrunk.without_inner_values().values(), requirements="W")
        by_node = np.repeat(self.shrinkage * self.shrinkage_units(), self.tree_sizes)
        shrink_values(self.children()[0], self.weights, by_node, values)
        return values.clip(0, 1, out=values) if self.is_classifier else values

    def split_gains(self) -> tuple[F64, F64]:
        """Return the gain of each node, or 0 for a leaf, and the scale of each tree's gains.

        The weighted impurity reduction is `gain * scale**2`. See `CriterionInfo`.
        """
        lefts, splits = self.children()
        parents = np.flatnonzero(splits)
        nodes = SplitNodes(parents, lefts[parents], self.tree_indices()[parents], len(self))
        gains = np.zeros(self.n_nodes)
        gains[splits], scales = CRITERIA[self.criterion].gains(self._trees, nodes)
        return gains, scales

    def keep_splits(self, keep: Array, children: tuple[I64, Array] | None = None) -> "Forest":
        """Return the pruned forest, in which each split outside the mask `keep` has become a leaf.

        If the node values are sparse, the forest must still have those of its inner nodes. A caller
        that has the result of `children` can pass it.
        """
        lefts, splits = children or self.children()
        depths = self._depths_through(lefts, splits & keep)
        new_indices = np.empty(self.n_nodes, np.int64)
        structure.renumber_reachable(depths, new_indices)
        return self._renumbered(lefts, depths, new_indices)

    def depth_first(self) -> "Forest":
        """Return the same trees, with the nodes in the order that depth-first growth gives them."""
        lefts, splits = self.children()
        depths = self._depths_through(lefts, splits)
        new_indices = np.empty(self.n_nodes, np.int64)
        workspace = np.empty((2, self.n_nodes), np.int64)
        structure.renumber_depth_first(lefts, depths, workspace, new_indices)
        return self._renumbered(lefts, depths, new_indices)

    def _renumbered(self, lefts: I64, depths: I64, new_indices: I64) -> "Forest":
        """Return a copy with the nodes at `new_indices`, and without those of depth -1."""
        trees = self.allocate_nodes(int(np.count_nonzero(depths >= 0)))
        structure.copy_reachable(self._trees, lefts, depths, new_indices, trees)
        starts = np.append(new_indices[self.roots], len(trees.nodes))
        tree_depths = np.maximum.reduceat(depths, self.roots)
        sparse_values = self.sparse_values.renumbered(depths >= 0, new_indices)
        shrinkage, lists = self.shrinkage, self.level_lists
        return Forest(trees, starts, tree_depths, self.criterion, sparse_values, shrinkage, lists)

    def without_inner_values(self) -> "Forest":
        """Return the same trees with sparse values for the leaves only.

        Such a forest is smaller, but can no longer be pruned. Dense values stay as they are.
        """
        if not self.sparse_values.n_values:
            return self
        is_leaf = ~self.children()[1]
        return self._with(self._trees, self.sparse_values.keep_nodes(is_leaf), self.shrinkage)

    def for_columns(self, columns: I64) -> "Forest":
        """Return the forest that predicts from `X[:, columns]` what this one predicts from X.

        `columns` must be ascending, and include every feature that the forest splits on.
        """
        nodes = self._trees.nodes.copy()
        nodes["test"] = 2 * np.searchsorted(columns, self.features()) + self.missing_right()
        return self._with(self._trees._replace(nodes=nodes), self.sparse_values, self.shrinkage)

    def recode_feature(self, feature: int, codes: I64) -> "Forest":
        """Return the forest for data in which each value `k` of a feature has become `codes[k]`.

        `codes` must be ascending. A warm start needs this when it inserts new levels.
        """
        nodes = self._trees.nodes.copy()
        splits = (self.features() == feature) & np.isfinite(self.thresholds())
        nodes["threshold"][splits] = np.interp(self.thresholds()[splits], range(len(codes)), codes)
        return self._with(self._trees._replace(nodes=nodes), self.sparse_values, self.shrinkage)

    @cached_property
    def _traversal_arrays(self) -> TraversalArrays:
        values, sparse_arrays = self._trees.values, self.sparse_values.arrays
        if self.shrinkage.any():
            values, sparse_arrays = readonly(self._shrunk_values()), NO_SPARSE_VALUES.arrays
        lists, by_tree = self.level_lists, (self.roots, self.starts[1:], self.depths)
        of_nodes = self._trees.nodes, values, sparse_arrays, lists.values
        return TraversalArrays(*of_nodes, *by_tree, lists.starts[:-1])

    def traversal_arrays(self, trees: slice) -> TraversalArrays:
        """Return the arrays that the kernels need to traverse some consecutive trees."""
        arrays = self._traversal_arrays
        if trees == slice(0, len(self.depths)):  # Slicing would add a tenth to predicting one row.
            return arrays
        return TraversalArrays(*arrays[:4], *(by_tree[trees] for by_tree in arrays[4:]))

    def add_predictions(self, sums: F64, X: EncodedX, members: slice, n_jobs: int | None) -> None:
        add_predictions(self.traversal_arrays(members), X, sums, n_jobs)

    def mean(self, X: EncodedX, n_jobs: int | None) -> F64:
        return self.map_means(lambda means: None, X, n_jobs)[0]

    def map_means(
        self, use: Callable[[F64], Result], X: EncodedX, n_jobs: int | None
    ) -> tuple[F64, list[Result]]:
        """Return the `mean`, and `use` of each block of its rows, which runs on threads too."""
        means = np.empty((X.shape[0], self.n_values))
        return means, map_means(use, self._traversal_arrays, X, means, n_jobs)

    def leaves(self, X: EncodedX, n_jobs: int | None) -> I64:
        return find_leaves(self._traversal_arrays, X, n_jobs)

    def decision_paths(self, X: EncodedX, n_jobs: int | None) -> tuple[sparse.csr_array, I64]:
        lefts, splits = self.children()
        parents = np.empty(self.n_nodes, np.int64)
        parents[lefts[splits]] = parents[lefts[splits] + 1] = np.flatnonzero(splits)
        nodes = (self.leaves(X, n_jobs) + self.roots).ravel()
        lengths = self.node_depths()[nodes] + 1
        ends = np.cumsum(lengths)
        visited = np.empty(ends[-1], np.int64)
        row_starts = np.append(0, ends[len(self) - 1 :: len(self)])
        while len(nodes):  # Fill all paths at once, from their leaves back to their roots.
            ends, lengths = ends - 1, lengths - 1
            visited[ends] = nodes
            unfinished = lengths > 0
            nodes, ends, lengths = parents[nodes[unfinished]], ends[unfinished], lengths[unfinished]
        visits = (np.ones_like(visited), visited, row_starts)
        return sparse.csr_array(visits, shape=(X.shape[0], self.n_nodes)), self.starts.copy()

    def feature_importances(self, n_features: int) -> F64:
        importances = np.zeros(n_features)
        for index in range(len(self)):
            tree = self[index : index + 1]
            gains = tree.split_gains()[0]
            if gains.any():
                importances += np.bincount(tree.features(), gains / gains.sum(), n_features)
        return importances / (importances.sum() or 1.0)

    def describe(self) -> tuple[dict[str, Any], dict[str, Array]]:
        arrays = {f"forest/{name}": array for name, array in self.to_arrays().items()}
        return {"template": {"tree": {"criterion": self.criterion}}}, arrays

    def to_arrays(self) -> dict[str, Array]:
        """Return the forest as the plain arrays that docs/model-file.md lists under `forest/`.

        Only splits store a child, a feature and a threshold, and integers take the smallest type
        that holds them.
        """
        nodes, splits = self._trees.nodes, self.children()[1]
        weights = self.weights
        if weights.max() < 2**32 and np.array_equal(weights, np.rint(weights)):
            weights = _as_smallest_integers(weights)
        thresholds, sets = nodes["threshold"][splits], {}
        if self.has_set_splits:
            is_set_split, (_, sizes, set_values) = np.isnan(thresholds), self.level_sets()
            set_sizes = np.zeros(len(thresholds), np.int64)
            set_sizes[is_set_split], thresholds[is_set_split] = sizes, 0
            sets = {"set_sizes": _as_smallest_integers(set_sizes), "set_values": set_values}
        return {
            "starts": self.starts,
            "depths": self.depths,
            "splits": splits,
            "lefts": _as_smallest_integers(nodes["left"][splits]),
            "tests": _as_smallest_integers(nodes["test"][splits]),
            "thresholds": thresholds,
            **sets,
            "close_sides": self.close_sides[splits],
            "values": self._trees.values,
            "sizes": _as_smallest_integers(self.sizes),
            "weights": weights,
            "impurities": self.impurities,
            **self.sparse_values.to_arrays(),
            **({"shrinkage": self.shrinkage} if self.shrinkage.any() else {}),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], criterion: str, n_values: int) -> "Forest":
        """Rebuild a forest from the result of `to_arrays`. The arrays are not checked here."""
        starts, splits = arrays["starts"], arrays["splits"]
        nodes = np.zeros(len(splits), NODE)
        nodes["threshold"] = np.inf
        nodes["left"] = np.arange(len(splits)) - np.repeat(starts[:-1], np.diff(starts))
        for field, key in [("left", "lefts"), ("test", "tests"), ("threshold", "thresholds")]:
            nodes[field][splits] = arrays[key]
        lists = NO_LEVEL_LISTS
        if "set_sizes" in arrays:
            has_set = (set_sizes := arrays["set_sizes"].astype(np.int64)) > 0
            sets = LevelSets(
                np.flatnonzero(splits)[has_set], set_sizes[has_set], arrays["set_values"]
            )
            nodes["threshold"][sets.nodes], lists = encode_sets(sets, starts)
        close_sides = np.zeros(len(splits), np.uint8)
        close_sides[splits] = arrays.get("close_sides", UNKNOWN_SIDES)
        sizes, weights = arrays["sizes"].astype(np.uint32), arrays["weights"].astype(np.float64)
        values, impurities = arrays["values"], arrays["impurities"]
        trees = TreeNodes(nodes, values, sizes, weights, impurities, close_sides)
        sparse_values = SparseValues.from_arrays(arrays, n_values)
        shrinkage = arrays.get("shrinkage", 0.0)
        return cls(trees, starts, arrays["depths"], criterion, sparse_values, shrinkage, lists)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the smaller form of `to_arrays`, since worker processes send their trees back."""
        return Forest.from_arrays, (self.to_arrays(), self.criterion, self.n_values)


def empty_trees(n_nodes: int, n_dense_values: int) -> TreeNodes:
    """Return uninitialised arrays for this many nodes."""
    return TreeNodes(
        nodes=np.empty(n_nodes, NODE),
        values=np.empty((n_nodes, n_dense_values)),
        sizes=np.empty(n_nodes, np.uint32),
        weights=np.empty(n_nodes),
        impurities=np.empty(n_nodes),
        close_sides=np.empty(n_nodes, np.uint8),
    )


def node_bytes(n_dense_values: int) -> int:
    """Return the memory that one node takes, apart from any sparse values."""
    return sum(array.nbytes for array in empty_trees(1, n_dense_values))


def _as_smallest_integers(array: Array) -> Array:
    return array.astype(np.min_scalar_type(int(array.max(initial=0))))
