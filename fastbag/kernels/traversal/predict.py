"""Predict with a forest: sum the predictions of its trees, or find the leaves that rows reach.

The output `sums` is (n_rows, n_values), and is added to in place. Trees are always added in order,
so the rounding of a sum does not depend on how the rows are divided among threads.
"""

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I64, U32, Array
from fastbag.kernels.nodes import (
    SparseValueArrays,
    TraversalArrays,
    feature_of,
    goes_right,
    has_sparse_values,
    next_node,
)
from fastbag.kernels.traversal.row_blocks import RowBlock
from fastbag.kernels.traversal.traverse import RowNodes, TraversalWorkspace, advance
from fastbag.kernels.vectors.lanes import LANES, lane_numbers, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import prefetch_range

_CACHED_NODES, _NODES_PER_ROW = 1024, 8  # Chosen on benchmarks/test_forests.py: see `add_trees`.


@inline
def prefetch_tree(trees: TraversalArrays, root: int, end: int) -> None:
    """Start to load one tree's nodes and values into the CPU's cache."""
    starts, class_indices, shares = trees.sparse_values
    n_values = trees.values.shape[1]
    prefetch_range(trees.values, root * n_values, end * n_values)
    if has_sparse_values(trees):
        prefetch_range(starts, root, end)
        prefetch_range(class_indices, starts[root], starts[end])
        prefetch_range(shares, starts[root], starts[end])
    prefetch_range(trees.nodes, root, end)


@inline
def traverse_tree(
    trees: TraversalArrays, tree: int, X: RowBlock, workspace: TraversalWorkspace, n_rows: int
) -> None:
    """Write the leaf that each of the first `n_rows` of X reaches in a tree to `workspace.all`."""
    for first in range(0, n_rows, LANES):
        store(workspace.all.rows, first, to_lanes(lane_numbers() + first, np.uint32))
        store(workspace.all.nodes, first, to_lanes(0, np.uint32))
    advance(trees.nodes[trees.roots[tree] :], X, workspace, n_rows, trees.depths[tree])


@inline
def add_stump(root: Array, values: F64, X: RowBlock, sums: F64) -> None:
    """Add the predictions of a tree with one split and one output, for a multiple of eight rows."""
    feature, threshold = feature_of(root), root["threshold"]
    tests = to_lanes(root["test"], np.uint32)
    left, right = to_lanes(values[1, 0], np.float64), values[2, 0]
    for first in range(0, len(sums), LANES):
        is_right = goes_right(threshold, tests, X.load_column(first, feature))
        store(sums, first, load(sums, first) + where(is_right, right, left))


@inline
def add_entries(values: SparseValueArrays, first: int, stop: int, sums: F64, row: int) -> None:
    """Add a range of entries of the sparse node values to one row of `sums`."""
    while first < stop:
        sums[row, values.class_indices[np.uint64(first)]] += values.shares[np.uint64(first)]
        first += 1


@inline
def add_sparse(
    values: SparseValueArrays, root: int, pairs: RowNodes, count: int, sums: F64
) -> None:
    """Do what `add_values` does, for sparse node values.

    Every node has at least one entry. The first loop adds those without a branch, so that their
    cache misses overlap. The second loop runs only if some node holds more than one class.
    """
    rows, nodes = pairs
    starts, longest = values.starts[root:], 0
    for i in range(count):
        entry = np.uint64(starts[nodes[i]])
        sums[rows[i], values.class_indices[entry]] += values.shares[entry]
        longest = max(longest, starts[np.uint64(nodes[i] + 1)] - starts[nodes[i]])
    for i in range(count if longest > 1 else 0):
        add_entries(values, starts[nodes[i]] + 1, starts[np.uint64(nodes[i] + 1)], sums, rows[i])


@inline
def add_values(trees: TraversalArrays, root: int, pairs: RowNodes, count: int, sums: F64) -> None:
    """Add the values of each row's node in one tree to `sums`, for the first `count` pairs."""
    rows, nodes = pairs
    values, n_values = trees.values[root:], sums.shape[1]
    if has_sparse_values(trees):
        add_sparse(trees.sparse_values, root, pairs, count, sums)
    elif n_values == 1 and values.shape[1] == 1:  # Testing both tells the compiler both strides.
        for i in range(count):
            sums[rows[i], 0] += values[nodes[i], 0]
    elif n_values == 2:
        for i in range(count):
            sums[rows[i], 0] += values[nodes[i], 0]
            sums[rows[i], 1] += values[nodes[i], 1]
    else:
        for i in range(count):
            for value_index in range(n_values):
                sums[rows[i], value_index] += values[nodes[i], value_index]


@kernel
def add_trees(
    trees: TraversalArrays, X: RowBlock, workspace: TraversalWorkspace, sums: F64
) -> None:
    """Add each tree's predictions to `sums`, for as many rows at a time as the workspace holds.

    A tree is prefetched if it has more than `_CACHED_NODES` nodes, but fewer than `_NODES_PER_ROW`
    for each row, so that the rows will read most of its cache lines.
    """
    n_rows, n_values = sums.shape
    capacity = len(workspace.all.nodes) - LANES
    for first in range(0, n_rows, capacity):
        count = min(capacity, n_rows - first)
        block, block_sums = X.rows_from(first), sums[first : first + count]
        for tree in range(len(trees.roots)):
            root = trees.roots[tree]
            if trees.depths[tree] == n_values == 1 and count % LANES == 0:
                add_stump(trees.nodes[root], trees.values[root:], block, block_sums)
            else:
                if _CACHED_NODES < trees.ends[tree] - root < _NODES_PER_ROW * count:
                    prefetch_tree(trees, root, trees.ends[tree])
                traverse_tree(trees, tree, block, workspace, count)
                add_values(trees, root, workspace.all, count, block_sums)


@kernel
def add_trees_for_few_rows(trees: TraversalArrays, X: Array, nodes: U32, sums: F64) -> None:
    """Do what `add_trees` does, for a dense matrix with too few rows to traverse together.

    Instead, each row descends `len(nodes)` trees at once, so that cache misses still overlap.
    `nodes` is a workspace for the row's current node in each of those trees.
    """
    for row in range(len(X)):
        cells = X[row]
        for first in range(0, len(trees.roots), len(nodes)):
            roots = trees.roots[first : first + len(nodes)]
            for tree in range(len(roots)):
                nodes[tree] = 0
            any_moved = 1
            while any_moved:
                any_moved = 0
                for tree in range(len(roots)):
                    current = nodes[tree]
                    node = trees.nodes[np.uint64(roots[tree] + current)]
                    nodes[tree] = next_node(node, cells[feature_of(node)])
                    any_moved |= nodes[tree] ^ current
            for tree in range(len(roots)):
                leaf, starts = roots[tree] + nodes[tree], trees.sparse_values.starts
                if has_sparse_values(trees):
                    add_entries(trees.sparse_values, starts[leaf], starts[leaf + 1], sums, row)
                for value_index in range(trees.values.shape[1]):
                    sums[row, value_index] += trees.values[leaf, value_index]


@kernel
def find_leaves(
    trees: TraversalArrays, X: RowBlock, workspace: TraversalWorkspace, out: I64
) -> None:
    """Write each row's leaf, counted from its tree's root, to `out` of shape (n_rows, n_trees)."""
    for tree in range(len(trees.roots)):
        traverse_tree(trees, tree, X, workspace, len(out))
        for i in range(len(out)):
            out[workspace.all.rows[i], tree] = workspace.all.nodes[i]
