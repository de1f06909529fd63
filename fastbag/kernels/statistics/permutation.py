"""Compute how the trees' predictions change when one input column is permuted.

This is the inner loop of permutation importance (Breiman, 2001). Each row has a *donor*, which is
the row that it takes the permuted column's value from. All columns use the same permutation.
The columns of a *group* are permuted together. By default, each column is a group of its own.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I64
from fastbag.kernels.matrix import Matrix
from fastbag.kernels.nodes import (
    TraversalArrays,
    feature_of,
    has_sparse_values,
    next_node,
    splits_of,
)
from fastbag.kernels.vectors.lanes import where


class Permutation(NamedTuple):
    """A block of rows of X, and the donor of each."""

    X: Matrix
    sources: I64  # The input column of each feature. A column's features are permuted together.
    others: I64  # The second column of each feature that is a difference, or else -1.
    factors: F64  # What that column is multiplied by.
    groups: I64  # The group of each input column.
    rows: I64
    donors: I64


class PermutationSums(NamedTuple):
    """Sums over trees, for a block of rows."""

    predictions: F64  # Output, (n_rows, n_values): the predictions with nothing permuted.
    changes: F64  # Output, (n_rows, n_groups, n_values): what permuting each group adds to those.
    last_rows: I64  # Workspace, (n_groups,): the last row for which each group was permuted.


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
    for index in range(len(trees.roots)):
        add_permuted_tree(trees, index, block, positions, sums)


@inline
def add_permuted_tree(
    tree: TraversalArrays, index: int, block: Permutation, positions: I64, sums: PermutationSums
) -> None:
    """Add the tree that has this index.

    A column changes a prediction only if the donor's value takes the other side at some node on the
    row's path. The row is traversed again from the first such node, so other columns cost nothing.
    """
    (nodes, lists, _), root, X = splits_of(tree, index), tree.roots[index], block.X
    for group in range(len(sums.last_rows)):
        sums.last_rows[group] = -1
    for position in positions:
        row, leaf = block.rows[position], np.uint32(0)
        while nodes[leaf]["left"] != leaf:
            leaf = next_node(nodes[leaf], X.cell(row, feature_of(nodes[leaf])), lists)
        add_leaf(tree, root + int(leaf), 1.0, sums.predictions[position])
        node = np.uint32(0)
        while node != leaf:
            parent, feature = nodes[node], feature_of(nodes[node])
            node = next_node(parent, X.cell(row, feature), lists)
            for column in (block.sources[feature], block.others[feature]):
                if column < 0:
                    continue
                group = block.groups[column]
                permuted = next_node(parent, permuted_cell(block, position, feature, group), lists)
                if permuted == node or sums.last_rows[group] == position:
                    continue
                sums.last_rows[group] = position
                while nodes[permuted]["left"] != permuted:
                    cell = permuted_cell(block, position, feature_of(nodes[permuted]), group)
                    permuted = next_node(nodes[permuted], cell, lists)
                add_leaf(tree, root + int(permuted), 1.0, sums.changes[position, group])
                add_leaf(tree, root + int(leaf), -1.0, sums.changes[position, group])


@inline
def permuted_cell(block: Permutation, position: int, feature: int, group: int) -> float:
    """Return a feature's value for a row that takes one group of input columns from its donor."""
    row, donor = block.rows[position], block.donors[position]
    source, other = block.sources[feature], block.others[feature]
    source_row = where(block.groups[source] == group, donor, row)
    if other < 0:
        return block.X.cell(source_row, feature)
    other_row = where(block.groups[other] == group, donor, row)
    return block.X.cell(source_row, source) - block.factors[feature] * block.X.cell(
        other_row, other
    )
