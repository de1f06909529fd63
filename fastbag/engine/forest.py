"""The fitted trees as flat, immutable arrays, and prediction with them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastbag.engine.arrays import as_matrix, frozen, spans
from fastbag.engine.threads import SMALL_JOB, count_jobs, map_threads
from fastbag.kernels.layout import F64, I64, NODE, Array, Trees
from fastbag.kernels.predict import add_for_few_rows, add_trees, find_leaves
from fastbag.kernels.walk import GROUP, allocate_work

_FEW_ROWS = 24  # Fewer would leave most of a group idle.
# Chosen on the prediction benchmarks in benchmarks/test_forests.py.
_MIN_BATCH = 2 * GROUP
_CACHED_CELLS = 1 << 12
_BLOCK_ROWS = 1 << 13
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
        whole = empty_trees(offsets[-1], parts[0].width)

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
        if len(sums) < _FEW_ROWS:
            nodes, values = self.trees[:2]
            at = np.empty(GROUP, np.uint32)
            add_for_few_rows(nodes, values, self.roots, as_matrix(X), at, sums)
        else:
            self.add_to(sums, X, slice(0, len(self)), n_jobs)
        sums /= len(self)
        return sums

    def add_to(self, sums: F64, X: Any, trees: slice, n_jobs: int | None) -> None:
        """Add the predictions of some trees to `sums`, in tree order."""
        nodes, values = self.trees[:2]
        roots, depths = self.roots[trees], self.depths[trees]
        # Rows are read once per tree, and a tree once per batch of rows. Small trees leave the
        # cache to the rows; large ones are worth fetching only for many rows.
        batch = max(_CACHED_CELLS // X.shape[1], len(nodes) // len(self) // 4, _MIN_BATCH) & -GROUP

        def add(rows: slice, cells: Array) -> None:
            work = allocate_work(min(batch, rows.stop - rows.start))
            add_trees(nodes, values, roots, depths, cells, work, sums[rows])

        _each_block(add, X, max(batch, _BLOCK_ROWS), int(depths.sum()), n_jobs)

    def leaves(self, X: Any, n_jobs: int | None) -> I64:
        """Return the leaf that each row reaches in each tree, counted from the tree's root."""
        leaves = np.empty((X.shape[0], len(self)), np.int64)

        def find(rows: slice, cells: Array) -> None:
            work = allocate_work(rows.stop - rows.start)
            find_leaves(self.trees.nodes, self.roots, self.depths, cells, work, leaves[rows])

        _each_block(find, X, _BLOCK_ROWS, int(self.depths.sum()), n_jobs)
        return leaves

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


def _each_block(
    action: Callable[[slice, Array], None], X: Any, size: int, levels: int, n_jobs: int | None
) -> None:
    """Call `action` with blocks of X as flat floats. Only a block at a time is ever converted."""
    n_rows, n_features = X.shape
    size = max(min(size, MAX_BLOCK_CELLS // n_features), 1)
    steps = n_rows * (levels + n_features)
    if steps >= SMALL_JOB:  # Give every thread the same number of blocks.
        n_jobs = count_jobs(n_jobs)
        size = -(-n_rows // (-(-n_rows // (size * n_jobs)) * n_jobs))
    blocks = spans(n_rows, size)
    map_threads(lambda rows: action(rows, as_matrix(X[rows]).reshape(-1)), blocks, n_jobs, steps)


def empty_trees(n_nodes: int, width: int) -> Trees:
    return Trees(
        nodes=np.empty(n_nodes, NODE),
        values=np.empty((n_nodes, width)),
        sizes=np.empty(n_nodes, np.uint32),
        weights=np.empty(n_nodes),
        impurities=np.empty(n_nodes),
    )


def copy_nodes(source: Trees, target: Trees, offset: int) -> None:
    for old, new in zip(list(source), list(target), strict=True):
        # As bytes, because NumPy copies records field by field.
        new[offset : offset + len(old)].view(np.uint8)[:] = old.view(np.uint8)


def _narrowed(whole_numbers: Array) -> Array:
    return whole_numbers.astype(np.min_scalar_type(int(whole_numbers.max(initial=0))))
