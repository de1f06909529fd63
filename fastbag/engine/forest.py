"""The fitted trees as flat, immutable arrays, and prediction with them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastbag.engine.arrays import as_matrix, frozen, spans
from fastbag.engine.threads import SMALL_JOB, count_jobs, map_threads
from fastbag.kernels.layout import F64, I64, NODE, Array, Trees
from fastbag.kernels.walk import add_trees, allocate_work, average_row, find_leaves

# A block of X is read once per tree, and a tree once per block. Small trees leave the cache to a
# small block; large trees are worth fetching only for many rows (benchmarks/test_forests.py).
_SMALL_BLOCK_CELLS = 1 << 15
MAX_BLOCK_CELLS = 1 << 22


class Forest:
    """Trees end to end: tree `t` is nodes `starts[t]` to `starts[t + 1]`."""

    def __init__(self, trees: Trees, starts: I64, depths: I64) -> None:
        self.trees = Trees._make(map(frozen, trees))
        self.starts = frozen(starts, np.int64)
        self.roots = self.starts[:-1]
        self.depths = frozen(depths, np.int64)
        self.width: int = self.trees.values.shape[1]

    def __len__(self) -> int:
        return len(self.depths)

    def __getitem__(self, trees: slice) -> "Forest":
        """Return consecutive trees, sharing memory with these."""
        starts = self.starts[trees.start : trees.stop + 1]
        arrays = Trees._make(array[starts[0] : starts[-1]] for array in self.trees)
        return Forest(arrays, starts - starts[0], self.depths[trees])

    @classmethod
    def join(cls, parts: Sequence["Forest"], n_jobs: int | None) -> "Forest":
        """Return a copy of the trees of several forests, as one."""
        offsets = np.cumsum([0, *(part.starts[-1] for part in parts)])
        whole = Trees._make(np.empty((offsets[-1], *a.shape[1:]), a.dtype) for a in parts[0].trees)

        def copy(index: int) -> None:
            copy_nodes(parts[index].trees, whole, offsets[index])

        map_threads(copy, range(len(parts)), n_jobs, whole.values.size * 4)
        roots = [part.roots + offset for part, offset in zip(parts, offsets, strict=False)]
        depths = np.concatenate([part.depths for part in parts])
        return cls(whole, np.concatenate([*roots, offsets[-1:]]), depths)

    def tree_of_node(self) -> I64:
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def children(self) -> tuple[I64, Array]:
        """Return each node's left child, counted across the forest, and whether it has one."""
        lefts = self.trees.nodes["left"] + np.repeat(self.roots, np.diff(self.starts))
        return lefts, lefts != np.arange(len(lefts))

    def mean(self, X: Any, n_jobs: int | None) -> F64:
        """Return the mean prediction of all trees, as (rows, width)."""
        sums = np.zeros((X.shape[0], self.width))
        if len(sums) == 1:
            at = np.zeros(len(self), np.uint32)
            nodes, values = self.trees[:2]
            average_row(nodes, values, self.roots, as_matrix(X)[0], at, sums[0])
        else:
            self.add_to(sums, X, slice(0, len(self)), n_jobs)
            sums /= len(self)
        return sums

    def add_to(self, sums: F64, X: Any, trees: slice, n_jobs: int | None) -> None:
        """Add the predictions of some trees to `sums`, in tree order."""
        nodes, values = self.trees[:2]
        roots, depths = self.roots[trees], self.depths[trees]

        def add(rows: slice, cells: Array, work: Array) -> None:
            add_trees(nodes, values, roots, depths, cells, work, sums[rows])

        self._each_block(add, X, int(depths.sum()), n_jobs)

    def leaves(self, X: Any, n_jobs: int | None) -> I64:
        """Return the leaf that each row reaches in each tree, counted from the tree's root."""
        leaves = np.empty((X.shape[0], len(self)), np.int64)

        def find(rows: slice, cells: Array, work: Array) -> None:
            find_leaves(self.trees.nodes, self.roots, self.depths, cells, work, leaves[rows])

        self._each_block(find, X, int(self.depths.sum()), n_jobs)
        return leaves

    def _each_block(
        self, action: Callable[[slice, Array, Array], None], X: Any, levels: int, n_jobs: int | None
    ) -> None:
        n_rows, n_features = X.shape
        size = max(_SMALL_BLOCK_CELLS // n_features, int(self.starts[-1]) // len(self) // 2, 64)
        size = min(size, max(MAX_BLOCK_CELLS // n_features, 1))
        steps = n_rows * (levels + n_features)
        if steps >= SMALL_JOB:  # Give every thread the same number of blocks.
            n_jobs = count_jobs(n_jobs)
            size = -(-n_rows // (-(-n_rows // (size * n_jobs)) * n_jobs))

        def run(rows: slice) -> None:
            block = as_matrix(X[rows])
            action(rows, block.reshape(-1), allocate_work(len(block)))

        map_threads(run, spans(n_rows, size), n_jobs, steps)

    def to_arrays(self) -> dict[str, Array]:
        """Return the forest as plain arrays, with nothing stored for the tests of leaves."""
        nodes, values, sizes, weights, impurities = self.trees
        splits = self.children()[1]
        whole = weights.max() < 2**32 and np.array_equal(weights, np.rint(weights))
        return {
            "starts": self.starts,
            "depths": self.depths,
            "splits": splits,
            "lefts": _narrowed(nodes["left"][splits]),
            "tests": _narrowed(nodes["test"][splits]),
            "thresholds": nodes["threshold"][splits],
            "values": values,
            "sizes": _narrowed(sizes),
            "weights": _narrowed(weights) if whole else weights,
            "impurities": impurities,
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> "Forest":
        """Undo `to_arrays`. The arrays are trusted."""
        starts, splits = arrays["starts"], arrays["splits"]
        nodes = np.zeros(len(splits), NODE)
        nodes["threshold"] = np.inf
        nodes["left"] = np.arange(len(splits)) - np.repeat(starts[:-1], np.diff(starts))
        for field in ("left", "test", "threshold"):
            nodes[field][splits] = arrays[f"{field}s"]
        sizes, weights = arrays["sizes"].astype(np.uint32), arrays["weights"].astype(np.float64)
        trees = Trees(nodes, arrays["values"], sizes, weights, arrays["impurities"])
        return cls(trees, starts, arrays["depths"])

    def __reduce__(self) -> tuple[Any, ...]:
        return Forest.from_arrays, (self.to_arrays(),)


def copy_nodes(source: Trees, target: Trees, offset: int) -> None:
    for old, new in zip(list(source), list(target), strict=True):
        # As bytes, because NumPy copies records field by field.
        new[offset : offset + len(old)].view(np.uint8)[:] = old.view(np.uint8)


def _narrowed(whole_numbers: Array) -> Array:
    return whole_numbers.astype(np.min_scalar_type(int(whole_numbers.max(initial=0))))
