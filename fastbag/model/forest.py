"""Compiled trees as flat, immutable arrays. Others ask here for features, thresholds and sides."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fastbag.data.arrays import readonly
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.nodes import NODE, TraversalArrays, TreeNodes
from fastbag.kernels.statistics.shrinkage import shrink_values
from fastbag.kernels.traversal.structure import (
    copy_reached,
    measure_depths,
    number_depth_first,
    number_reached,
)
from fastbag.model.criteria import CRITERIA, SplitNodes
from fastbag.model.members import Members
from fastbag.model.prediction import add_predictions, find_leaves
from fastbag.model.sparse_values import NO_SPARSE_VALUES, SparseValues
from fastbag.parallel.memory import WORKING_SHARE, require_memory
from fastbag.parallel.threads import map_threads

_BYTES_PER_STEP = 10  # Of a copy into fresh pages.
UNKNOWN = 4  # The `close_sides` of a split that was stored without it.


class Forest(Members):
    """Trees end to end: tree `t` is nodes `starts[t]` to `starts[t + 1]`.

    Nodes keep their own values, which gains are read from and which pack well. What they predict
    under `shrinkage` is worked out when it is first needed.
    """

    engine = "compiled"

    def __init__(
        self,
        trees: TreeNodes,
        starts: I64,
        depths: I64,
        criterion: str,
        classes: SparseValues = NO_SPARSE_VALUES,
        shrinkage: F64 | float = 0.0,
    ) -> None:
        self._trees = TreeNodes._make(map(readonly, trees))
        _, values, self.sizes, self.weights, self.impurities, self.close_sides = self._trees
        self.n_nodes, self.n_values = len(values), classes.n_values or values.shape[1]
        self.starts = readonly(starts, np.int64)
        self.roots = self.starts[:-1]
        self.depths = readonly(depths, np.int64)
        self.criterion, self.sparse_values = criterion, classes
        self.shrinkage = np.full(len(self.depths), shrinkage, np.float64)  # By tree.

    def _with(self, trees: TreeNodes, classes: SparseValues, shrinkage: F64 | float) -> "Forest":
        return Forest(trees, self.starts, self.depths, self.criterion, classes, shrinkage)

    @cached_property
    def _all_paths(self) -> TraversalArrays:
        values, lists = self._trees.values, self.sparse_values.lists
        if self.shrinkage.any():
            values, lists = readonly(self._shrunk_values()), NO_SPARSE_VALUES.lists
        return TraversalArrays(
            self._trees.nodes, values, lists, self.roots, self.starts[1:], self.depths
        )

    def shrunk(self, shrinkage: float) -> "Forest":
        """Return the same trees with this hierarchical shrinkage, in the place of any they have."""
        if shrinkage:  # The table is made at the first prediction, but a fit should fail first.
            self._require_table(WORKING_SHARE)
        return self._with(self._trees, self.sparse_values, shrinkage)

    def _require_table(self, share: float = 1.0) -> None:
        require_memory(
            self.n_nodes * self.sparse_values.n_values * np.float64().itemsize,
            f"shrinkage and exports give each node a share of all {self.n_values:,} classes",
            "Use fewer or smaller trees, or shrinkage=0.",
            share,
        )

    @cached_property
    def unshrunk(self) -> "Forest":
        return self.shrunk(0)

    @property
    def of_classes(self) -> bool:
        return CRITERIA[self.criterion].of_classes

    def row_weights(self) -> F64:
        """Return the weight that shrinkage counts as one row, in each tree.

        That is one draw. Fractional weights have no such unit, and take that of the mean row.
        """
        return np.minimum(self.weights[self.roots] / self.sizes[self.roots], 1)

    def _shrunk_values(self) -> F64:
        # From the leaves alone, so that the bits do not depend on which inner nodes have lists.
        values = np.require(self.without_inner_lists().shrunk(0).values(), requirements="W")
        by_node = np.repeat(self.shrinkage * self.row_weights(), np.diff(self.starts))
        shrink_values(self.children()[0], self.weights, by_node, values)
        return values.clip(0, 1, values) if self.of_classes else values

    def __len__(self) -> int:
        return len(self.depths)

    def __getitem__(self, trees: slice) -> "Forest":
        starts = self.starts[trees.start : trees.stop + 1]
        nodes = slice(starts[0], starts[-1])
        arrays = TreeNodes._make(array[nodes] for array in self._trees)
        own = (
            self.depths[trees],
            self.criterion,
            self.sparse_values.between(nodes),
            self.shrinkage[trees],
        )
        return Forest(arrays, starts - starts[0], *own)

    def followed_by(self, later: "Forest", n_jobs: int | None) -> "Forest":
        return Forest.join([self, later], n_jobs)

    @classmethod
    def join(cls, parts: Sequence["Forest"], n_jobs: int | None) -> "Forest":
        """Return a copy of the trees of several forests, as one."""
        offsets = np.cumsum([0, *(part.n_nodes for part in parts)])
        whole = parts[0].room_for(offsets[-1])
        steps = sum(array.nbytes for array in whole) // _BYTES_PER_STEP
        map_threads(lambda k: parts[k].copy_to(whole, offsets[k]), range(len(parts)), n_jobs, steps)
        roots = [part.roots + offset for part, offset in zip(parts, offsets, strict=False)]
        starts, depths = np.concatenate([*roots, offsets[-1:]]), [part.depths for part in parts]
        classes = SparseValues.join([part.sparse_values for part in parts])
        shrinkage = np.concatenate([part.shrinkage for part in parts])
        return cls(whole, starts, np.concatenate(depths), parts[-1].criterion, classes, shrinkage)

    def room_for(self, n_nodes: int) -> TreeNodes:
        return empty_trees(n_nodes, self._trees.values.shape[1])

    def copy_to(self, target: TreeNodes, offset: int) -> None:
        for old, new in zip(list(self._trees), list(target), strict=True):
            # As bytes, because NumPy copies records field by field.
            new[offset : offset + len(old)].view(np.uint8)[:] = old.view(np.uint8)

    def traversal_arrays(self, trees: slice) -> TraversalArrays:
        """Return some trees in the form that kernels walk."""
        if trees == slice(0, len(self.depths)):  # Slicing is a tenth of one row's prediction.
            return self._all_paths
        return TraversalArrays(
            *self._all_paths[:3], *(by_tree[trees] for by_tree in self._all_paths[3:])
        )

    def owners(self) -> I64:
        """Return each node's tree."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def children(self) -> tuple[I64, Array]:
        """Return each node's left child, counted across the forest, and whether it has one.

        The right child follows the left.
        """
        lefts = self._trees.nodes["left"] + np.repeat(self.roots, np.diff(self.starts))
        return lefts, lefts != np.arange(len(lefts))

    def features(self) -> I64:
        """Return the feature that each node tests, or 0 for a leaf."""
        return self._trees.nodes["test"].astype(np.int64) >> 1

    def thresholds(self) -> F64:
        return self._trees.nodes["threshold"]

    def missing_right(self) -> Array:
        """Return whether each node sends NaN to its right child."""
        return self._trees.nodes["test"] & 1 == 1

    def values(self) -> F64:
        """Return what each node predicts, as (nodes, channels). With many classes that is large."""
        if self.shrinkage.any() or not self.sparse_values.n_values:
            return self._all_paths.values
        self._require_table()
        return self.sparse_values.as_table(self.weights, self.children()[0])

    def mean_of_leaves(self) -> F64:
        """Return each channel's mean over the trees, with leaves weighted as they were grown."""
        weights = np.where(self.children()[1], 0, self.weights)
        weights /= np.add.reduceat(weights, self.roots)[self.owners()] * len(self)
        if self.shrinkage.any() or not self.sparse_values.n_values:
            return np.array([(column * weights).sum() for column in self.values().T])
        lengths, channels, shares = self.sparse_values.plain()
        return np.bincount(channels, shares * np.repeat(weights, lengths), self.n_values).astype(
            float
        )

    def node_depths(self) -> I64:
        return self._reach(*self.children(), True)

    def _reach(self, lefts: I64, splits: Array, wanted: Array | bool) -> I64:
        """Return each node's depth, or -1 if it is not reached through the `wanted` splits."""
        depths = np.full(self.n_nodes, -1)
        depths[self.roots] = 0
        measure_depths(lefts, splits & wanted, depths)
        return depths

    def split_gains(self) -> tuple[F64, F64]:
        """Return each node's gain and each tree's unit for it, as `Impurity.gains` defines them."""
        lefts, splits = self.children()
        found = SplitNodes(np.flatnonzero(splits), lefts[splits], self.owners()[splits], len(self))
        gains = np.zeros(self.n_nodes)
        gains[splits], units = CRITERIA[self.criterion].gains(self._trees, found)
        return gains, units

    def keep_splits(self, wanted: Array) -> "Forest":
        """Return the forest without the other splits, and without all that lies below them.

        Where classes are listed, the inner nodes must have lists too.
        """
        lefts, splits = self.children()
        depths, places = self._reach(lefts, splits, wanted), np.empty(self.n_nodes, np.int64)
        number_reached(depths, places)
        return self._copied(lefts, depths, places)

    def depth_first(self) -> "Forest":
        """Return the same trees, with their nodes numbered as growing depth first does."""
        lefts, splits = self.children()
        depths, places = self._reach(lefts, splits, True), np.empty(self.n_nodes, np.int64)
        number_depth_first(lefts, depths, np.empty((2, self.n_nodes), np.int64), places)
        return self._copied(lefts, depths, places)

    def _copied(self, lefts: I64, depths: I64, places: I64) -> "Forest":
        trees = self.room_for(int(np.count_nonzero(depths >= 0)))
        copy_reached(self._trees, lefts, depths, places, trees)
        starts = np.append(places[self.roots], len(trees.nodes))
        deepest = np.maximum.reduceat(depths, self.roots)
        classes = self.sparse_values.moved(depths >= 0, places)
        return Forest(trees, starts, deepest, self.criterion, classes, self.shrinkage)

    def without_inner_lists(self) -> "Forest":
        """Return the same trees, in a form that is smaller but cannot be cut."""
        classes = (
            self.sparse_values.only(~self.children()[1])
            if self.sparse_values.n_values
            else NO_SPARSE_VALUES
        )
        return self._with(self._trees, classes, self.shrinkage)

    def for_columns(self, columns: I64) -> "Forest":
        """Return the forest for a matrix of only these rising columns, which hold all it tests."""
        nodes = self._trees.nodes.copy()
        places = np.searchsorted(columns, self.features())
        nodes["test"] = 2 * places + self.missing_right()
        return self._with(self._trees._replace(nodes=nodes), self.sparse_values, self.shrinkage)

    def with_codes(self, feature: int, codes: I64) -> "Forest":
        """Return the forest for a feature whose values 0, 1, ... have become these rising codes."""
        nodes = self._trees.nodes.copy()
        own = (self.features() == feature) & np.isfinite(self.thresholds())
        nodes["threshold"][own] = np.interp(self.thresholds()[own], range(len(codes)), codes)
        return self._with(self._trees._replace(nodes=nodes), self.sparse_values, self.shrinkage)

    def add_to(self, sums: F64, X: Any, members: slice, n_jobs: int | None) -> None:
        add_predictions(self.traversal_arrays(members), X, sums, n_jobs)

    def leaves(self, X: Any, n_jobs: int | None) -> I64:
        return find_leaves(self._all_paths, X, n_jobs)

    def decision_paths(self, X: Any, n_jobs: int | None) -> tuple[Any, I64]:
        lefts, splits = self.children()
        parents = np.empty(self.n_nodes, np.int64)
        parents[lefts[splits]] = parents[lefts[splits] + 1] = np.flatnonzero(splits)
        nodes = (self.leaves(X, n_jobs) + self.roots).ravel()
        lengths = self.node_depths()[nodes] + 1
        ends = np.cumsum(lengths)
        visited = np.empty(ends[-1], np.int64)
        pointers = np.append(0, ends[len(self) - 1 :: len(self)])
        while len(nodes):  # Fill each path from its leaf back to its root.
            ends, lengths = ends - 1, lengths - 1
            visited[ends] = nodes
            unfinished = lengths > 0
            nodes, ends, lengths = parents[nodes[unfinished]], ends[unfinished], lengths[unfinished]
        visits = (np.ones_like(visited), visited, pointers)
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
        """Return the forest as plain arrays, with nothing stored for the tests of leaves."""
        nodes, weights, splits = self._trees.nodes, self.weights, self.children()[1]
        whole = weights.max() < 2**32 and np.array_equal(weights, np.rint(weights))
        return {
            "starts": self.starts,
            "depths": self.depths,
            "splits": splits,
            "lefts": _narrowed(nodes["left"][splits]),
            "tests": _narrowed(nodes["test"][splits]),
            "thresholds": nodes["threshold"][splits],
            "close_sides": self.close_sides[splits],
            "values": self._trees.values,
            "sizes": _narrowed(self.sizes),
            "weights": _narrowed(weights) if whole else weights,
            "impurities": self.impurities,
            **self.sparse_values.to_arrays(),
            **({"shrinkage": self.shrinkage} if self.shrinkage.any() else {}),
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], criterion: str, width: int) -> "Forest":
        """Undo `to_arrays`. The arrays are trusted."""
        starts, splits = arrays["starts"], arrays["splits"]
        nodes = np.zeros(len(splits), NODE)
        nodes["threshold"] = np.inf
        nodes["left"] = np.arange(len(splits)) - np.repeat(starts[:-1], np.diff(starts))
        for field in ("left", "test", "threshold"):
            nodes[field][splits] = arrays[f"{field}s"]
        sizes, weights = arrays["sizes"].astype(np.uint32), arrays["weights"].astype(np.float64)
        close_sides = np.zeros(len(splits), np.uint8)
        close_sides[splits] = arrays.get("close_sides", UNKNOWN)
        trees = TreeNodes(
            nodes, arrays["values"], sizes, weights, arrays["impurities"], close_sides
        )
        classes, shrinkage = SparseValues.from_arrays(arrays, width), arrays.get("shrinkage", 0.0)
        return cls(trees, starts, arrays["depths"], criterion, classes, shrinkage)

    def __reduce__(self) -> tuple[Any, ...]:
        """Workers send their trees in the smaller form."""
        return Forest.from_arrays, (self.to_arrays(), self.criterion, self.n_values)


def empty_trees(n_nodes: int, width: int) -> TreeNodes:
    return TreeNodes(
        nodes=np.empty(n_nodes, NODE),
        values=np.empty((n_nodes, width)),
        sizes=np.empty(n_nodes, np.uint32),
        weights=np.empty(n_nodes),
        impurities=np.empty(n_nodes),
        close_sides=np.empty(n_nodes, np.uint8),
    )


def node_bytes(width: int) -> int:
    return sum(array.nbytes for array in empty_trees(1, width))


def _narrowed(whole_numbers: Array) -> Array:
    return whole_numbers.astype(np.min_scalar_type(int(whole_numbers.max(initial=0))))
