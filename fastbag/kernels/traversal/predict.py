"""Sum the trees' predictions in place, always in tree order."""

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I64, U32, Array
from fastbag.kernels.nodes import (
    SparseValueArrays,
    TraversalArrays,
    feature_of,
    go_right,
    is_listed,
    step,
)
from fastbag.kernels.traversal.row_blocks import RowBlock
from fastbag.kernels.traversal.traverse import Places, TraversalWorkspace, advance
from fastbag.kernels.vectors.lanes import LANES, lane_numbers, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import fetch_ahead

# A tree is fetched ahead if it is not small, and the rows will read most of its cache lines
# (benchmarks/test_forests.py).
_CACHED_NODES = 1024
_NODES_PER_ROW = 8


@inline
def fetch_tree(paths: TraversalArrays, root: int, end: int) -> None:
    (starts, channels, shares), width = paths.lists, paths.values.shape[1]
    fetch_ahead(paths.values, root * width, end * width)
    if is_listed(paths):
        fetch_ahead(starts, root, end)
        fetch_ahead(channels, starts[root], starts[end])
        fetch_ahead(shares, starts[root], starts[end])
    fetch_ahead(paths.nodes, root, end)


@inline
def walk_tree(
    paths: TraversalArrays, tree: int, block: RowBlock, work: TraversalWorkspace, count: int
) -> None:
    """Move the first `count` rows from a root to their leaves."""
    for first in range(0, count, LANES):
        store(work.all.rows, first, to_lanes(lane_numbers() + first, np.uint32))
        store(work.all.at, first, to_lanes(0, np.uint32))
    advance(paths.nodes[paths.roots[tree] :], block, work, count, paths.depths[tree])


@inline
def add_stump(root: Array, leaves: F64, block: RowBlock, sums: F64) -> None:
    """Add a stump with one output to a multiple of eight rows."""
    feature, threshold = feature_of(root), root["threshold"]
    tests = to_lanes(root["test"], np.uint32)
    left, right = to_lanes(leaves[1, 0], np.float64), leaves[2, 0]
    for first in range(0, len(sums), LANES):
        is_right = go_right(threshold, tests, block.eight_rows(first, feature))
        store(sums, first, load(sums, first) + where(is_right, right, left))


@inline
def add_entries(lists: SparseValueArrays, first: int, stop: int, sums: F64, row: int) -> None:
    while first < stop:
        sums[row, lists.channels[np.uint64(first)]] += lists.shares[np.uint64(first)]
        first += 1


@inline
def add_listed(lists: SparseValueArrays, root: int, places: Places, count: int, sums: F64) -> None:
    """Every list has a first entry. Reading those without a branch overlaps the cache misses."""
    (rows, at), starts, longest = places, lists.starts[root:], 0
    for item in range(count):
        entry = np.uint64(starts[at[item]])
        sums[rows[item], lists.channels[entry]] += lists.shares[entry]
        longest = max(longest, starts[np.uint64(at[item] + 1)] - starts[at[item]])
    for item in range(count * (longest > 1)):
        add_entries(lists, starts[at[item]] + 1, starts[np.uint64(at[item] + 1)], sums, rows[item])


@inline
def add_values(paths: TraversalArrays, root: int, places: Places, count: int, sums: F64) -> None:
    """Add to each row of `sums` what its node in one tree predicts."""
    (rows, at), values, width = places, paths.values[root:], sums.shape[1]
    if is_listed(paths):
        add_listed(paths.lists, root, places, count, sums)
    elif width == 1 and values.shape[1] == 1:  # Tells the compiler both strides.
        for item in range(count):
            sums[rows[item], 0] += values[at[item], 0]
    elif width == 2:
        for item in range(count):
            sums[rows[item], 0] += values[at[item], 0]
            sums[rows[item], 1] += values[at[item], 1]
    else:
        for item in range(count):
            for channel in range(width):
                sums[rows[item], channel] += values[at[item], channel]


@kernel
def add_trees(paths: TraversalArrays, rows: RowBlock, work: TraversalWorkspace, sums: F64) -> None:
    """Add each tree's predictions to `sums`, for as many rows at a time as `work` has room for."""
    n_rows, width = sums.shape
    size = len(work.all.at) - LANES
    for first in range(0, n_rows, size):
        count = min(size, n_rows - first)
        block, totals = rows.part(first), sums[first : first + count]
        for tree in range(len(paths.roots)):
            root = paths.roots[tree]
            if paths.depths[tree] == width == 1 and count % LANES == 0:
                add_stump(paths.nodes[root], paths.values[root:], block, totals)
            else:
                if _CACHED_NODES < paths.ends[tree] - root < _NODES_PER_ROW * count:
                    fetch_tree(paths, root, paths.ends[tree])
                walk_tree(paths, tree, block, work, count)
                add_values(paths, root, work.all, count, totals)


@kernel
def add_for_few_rows(paths: TraversalArrays, X: Array, at: U32, sums: F64) -> None:
    """The same for too few rows to fill a strip: here `len(at)` trees step together."""
    for row in range(len(X)):
        cells = X[row]
        for first in range(0, len(paths.roots), len(at)):
            group = paths.roots[first : first + len(at)]
            for tree in range(len(group)):
                at[tree] = 0
            moved = 1
            while moved:
                moved = 0
                for tree in range(len(group)):
                    here = at[tree]
                    node = paths.nodes[np.uint64(group[tree] + here)]
                    at[tree] = step(node, cells[feature_of(node)])
                    moved |= at[tree] ^ here
            for tree in range(len(group)):
                leaf, starts = group[tree] + at[tree], paths.lists.starts
                if is_listed(paths):
                    add_entries(paths.lists, starts[leaf], starts[leaf + 1], sums, row)
                for channel in range(paths.values.shape[1]):
                    sums[row, channel] += paths.values[leaf, channel]


@kernel
def find_leaves(
    paths: TraversalArrays, rows: RowBlock, work: TraversalWorkspace, leaves: I64
) -> None:
    """Write the leaf that each row reaches in each tree to `leaves`, which is (rows, trees)."""
    for tree in range(len(paths.roots)):
        walk_tree(paths, tree, rows, work, len(leaves))
        for item in range(len(leaves)):
            leaves[work.all.rows[item], tree] = work.all.at[item]
