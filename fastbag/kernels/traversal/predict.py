"""Predict with a forest: sum the predictions of its trees, or find the leaves that rows reach.

The output `sums` is (n_rows, n_values), and is added to in place. Trees are always added in order,
so the rounding of a sum does not depend on how the rows are divided among threads.
"""

import numpy as np

from fastbag.kernels.jit import inline, kernel, subroutine
from fastbag.kernels.layout import F64, I64, U32, Array, as_int
from fastbag.kernels.nodes import (
    SparseValueArrays,
    TraversalArrays,
    feature_of,
    goes_right,
    has_sparse_values,
    next_node,
    splits_of,
)
from fastbag.kernels.traversal.preloading import preload_nodes, preload_values
from fastbag.kernels.traversal.row_blocks import RowBlock
from fastbag.kernels.traversal.traverse import (
    STRIP_ROWS,
    TraversalWorkspace,
    copy_pairs,
    traverse,
)
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, load, store, to_lanes, where
from fastbag.kernels.vectors.selection import compress

_ROWS_PER_FINISHED = (
    8  # See `add_sparse`. Chosen on the repeated rows of benchmarks/test_forests.py.
)


@inline
def traverse_tree(
    trees: TraversalArrays, tree: int, X: RowBlock, workspace: TraversalWorkspace, n_rows: int
) -> None:
    """Write the leaf that each of the first `n_rows` of X reaches in a tree to `workspace.all`."""
    preload_nodes(trees, tree, n_rows)
    traverse(splits_of(trees, tree), X, workspace, n_rows, trees.depths[tree])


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
def add_next_entries(
    values: SparseValueArrays, n_added: int, workspace: TraversalWorkspace, count: int, sums: F64
) -> int:
    """Add one more entry of each active row's node to `sums`, after the `n_added` earlier ones.

    Remove the rows that have no further entry, and return how many remain.
    """
    rows, nodes = workspace.active
    indices, shares, n_remaining = workspace.sum_indices, workspace.thresholds, workspace.lefts
    for i in range(count):
        entry = values.starts[nodes[i]] + n_added
        indices[i] = rows[i] * sums.shape[1] + values.class_indices[np.uint64(entry)]
        shares[i] = values.shares[np.uint64(entry)]
        n_remaining[i] = values.starts[np.uint64(nodes[i] + 1)] - entry - 1
    store(indices, count, to_lanes(0, np.int64))  # The last vector is padded to have no effect.
    store(shares, count, to_lanes(0, np.float64))
    store(n_remaining, count, to_lanes(0, np.uint32))
    for first in range(0, count, LANES):
        simd.add_at(sums, load(indices, first), load(shares, first))
    n_kept = 0
    for first in range(0, count, LANES):
        kept = simd.mask_to_bits(load(n_remaining, first) > 0)
        store(rows, n_kept, compress(load(rows, first), kept))
        store(nodes, n_kept, compress(load(nodes, first), kept))
        n_kept += simd.count_bits(kept)
    return n_kept


@subroutine
def add_sparse(
    values: SparseValueArrays, workspace: TraversalWorkspace, count: int, sums: F64
) -> None:
    """Do what `add_values` does, for sparse node values whose `starts` begin at the tree's root.

    Every node has at least one entry, and most leaves have few. The end of a loop over so few would
    be mispredicted. So all rows of a strip add their first entry, then their second if they have
    one, and so on. Once a round finishes under one row in `_ROWS_PER_FINISHED`, the nodes that
    remain are taken to be large, and get a loop each.
    """
    rows, nodes = workspace.active
    for first in range(0, count, STRIP_ROWS):
        n_active, n_added = min(STRIP_ROWS, count - first), as_int(0)
        copy_pairs(workspace.all, first, n_active, workspace.active, as_int(0))
        while n_active:
            n_finished = n_active - add_next_entries(values, n_added, workspace, n_active, sums)
            n_active, n_added = n_active - n_finished, n_added + 1
            if n_finished * _ROWS_PER_FINISHED < n_active:
                break
        for i in range(n_active):
            start, stop = values.starts[nodes[i]], values.starts[np.uint64(nodes[i] + 1)]
            add_entries(values, start + n_added, stop, sums, rows[i])


@inline
def add_values(
    trees: TraversalArrays, root: int, workspace: TraversalWorkspace, count: int, sums: F64
) -> None:
    """Add the values of each row's node to `sums`, for the first `count` of `workspace.all`."""
    rows, nodes = workspace.all
    values, n_values = trees.values[root:], sums.shape[1]
    if has_sparse_values(trees):
        starts, class_indices, shares = trees.sparse_values
        add_sparse(SparseValueArrays(starts[root:], class_indices, shares), workspace, count, sums)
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
    """Add each tree's predictions to `sums`, for as many rows at a time as the workspace holds."""
    n_rows, n_values = sums.shape
    capacity = len(workspace.all.nodes) - LANES
    for first in range(0, n_rows, capacity):
        count = min(capacity, n_rows - first)
        block, block_sums = X.rows_from(first), sums[first : first + count]
        takes_stumps = n_values == 1 and count % LANES == 0 and not len(trees.list_starts)
        for tree in range(len(trees.roots)):
            root = trees.roots[tree]
            if trees.depths[tree] == 1 and takes_stumps:
                add_stump(trees.nodes[root], trees.values[root:], block, block_sums)
            else:
                traverse_tree(trees, tree, block, workspace, count)
                preload_values(trees, tree, count)
                add_values(trees, root, workspace, count, block_sums)


@inline
def descend_trees(
    trees: TraversalArrays, roots: I64, list_starts: I64 | None, cells: Array, nodes: U32
) -> None:
    """Write the leaf that one row reaches in each of the trees with these roots to `nodes`."""
    for tree in range(len(roots)):
        nodes[tree] = 0
    any_moved = 1
    while any_moved:
        any_moved = 0
        for tree in range(len(roots)):
            current = nodes[tree]
            node = trees.nodes[np.uint64(roots[tree] + current)]
            if list_starts is None:
                nodes[tree] = next_node(node, cells[feature_of(node)], None)
            else:
                lists = trees.level_lists[list_starts[tree] :]
                nodes[tree] = next_node(node, cells[feature_of(node)], lists)
            any_moved |= nodes[tree] ^ current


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
            if len(trees.list_starts):
                descend_trees(trees, roots, trees.list_starts[first:], cells, nodes)
            else:  # This is compiled without the code for sets.
                descend_trees(trees, roots, None, cells, nodes)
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
