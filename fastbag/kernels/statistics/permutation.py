"""Compute how the trees' predictions change when one input column is permuted.

This is the inner loop of permutation importance (Breiman, 2001). Each row has a *donor*, which is
the row that it takes the permuted column's value from. All columns use the same permutation.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I64
from fastbag.kernels.matrix import Matrix
from fastbag.kernels.nodes import TraversalArrays, feature_of, has_sparse_values, next_node
from fastbag.kernels.vectors.lanes import where


class Permutation(NamedTuple):
    """A block of rows of X, and the donor of each."""

    X: Matrix
    sources: I64  # The input column of each feature. A column's features are permuted together.
    rows: I64
    donors: I64


class PermutationSums(NamedTuple):
    """Sums over trees, for a block of rows."""

    predictions: F64  # Output, (n_rows, n_values): the predictions with nothing permuted.
    changes: F64  # Output, (n_rows, n_columns, n_values): what permuting each column adds to those.
    last_rows: I64  # Workspace, (n_columns,): the last row for which each column was permuted.


@inline
def add_leaf(tree: TraversalArrays, node: int, sign: float, sums: F64) -> None:
    """Add `sign` times a leaf's values to `sums`, which is (n_values,)."""
    for value_index in range(tree.values.shape[1]):
        sums[value_index] += sign * tree.values[node, value_index]
    if has_sparse_values(tree):
        starts, class_indices, shares = tree.sparse_values
        for entry in range(starts[node], starts[node + 1]):
            sums[class_indices[entry]] += sign * shares[entry]


@kernel
def add_permuted_predictions(
    trees: TraversalArrays, block: Permutation, positions: I64, sums: PermutationSums
) -> None:
    """Add the trees' predictions and their changes to `sums`, for some `positions` in a block."""
    for root in trees.roots:
        add_permuted_tree(trees, root, block, positions, sums)


@inline
def add_permuted_tree(
    tree: TraversalArrays, root: int, block: Permutation, positions: I64, sums: PermutationSums
) -> None:
    """Add the tree that has this root.

    A column changes a prediction only if the donor's value takes the other side at some node on the
    row's path. The row is traversed again from the first such node, so other columns cost nothing.
    """
    nodes, X, sources = tree.nodes[root:], block.X, block.sources
    for column in range(len(sums.last_rows)):
        sums.last_rows[column] = -1
    for position in positions:
        row, donor = block.rows[position], block.donors[position]
        leaf = np.uint32(0)
        while nodes[leaf]["left"] != leaf:
            leaf = next_node(nodes[leaf], X.cell(row, feature_of(nodes[leaf])))
        add_leaf(tree, root + int(leaf), 1.0, sums.predictions[position])
        node = np.uint32(0)
        while node != leaf:
            feature = feature_of(nodes[node])
            permuted = next_node(nodes[node], X.cell(donor, feature))
            node = next_node(nodes[node], X.cell(row, feature))
            column = sources[feature]
            if permuted != node and sums.last_rows[column] != position:
                sums.last_rows[column] = position
                while nodes[permuted]["left"] != permuted:
                    tested = feature_of(nodes[permuted])
                    source_row = where(sources[tested] == column, donor, row)
                    permuted = next_node(nodes[permuted], X.cell(source_row, tested))
                add_leaf(tree, root + int(permuted), 1.0, sums.changes[position, column])
                add_leaf(tree, root + int(leaf), -1.0, sums.changes[position, column])
