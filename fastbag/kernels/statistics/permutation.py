"""How a tree's predictions change when one column is taken from another row."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I64
from fastbag.kernels.matrix import Matrix
from fastbag.kernels.nodes import TraversalArrays, feature_of, is_listed, step
from fastbag.kernels.vectors.lanes import where


class Permutation(NamedTuple):
    """A block of rows of X, each with the row that its permuted values come from."""

    X: Matrix
    sources: I64  # By feature: its input column. Those of one column are permuted together.
    rows: I64
    donors: I64


class PermutationSums(NamedTuple):
    """Sums over trees, for a block of rows."""

    predictions: F64  # Output: (rows, width).
    changes: F64  # Output: (rows, columns, width), the permuted prediction less the usual one.
    last_rows: I64  # Working memory, by column: the last row for which it was permuted.


@inline
def add_leaf(tree: TraversalArrays, leaf: np.uint32, sign: float, sums: F64) -> None:
    node = tree.roots[0] + leaf
    for channel in range(tree.values.shape[1]):
        sums[channel] += sign * tree.values[node, channel]
    if is_listed(tree):
        starts, channels, shares = tree.lists
        for entry in range(starts[node], starts[node + 1]):
            sums[channels[entry]] += sign * shares[entry]


@kernel
def add_permuted_predictions(
    tree: TraversalArrays, block: Permutation, voted: I64, sums: PermutationSums
) -> None:
    """Add one tree's predictions for the rows at the `voted` positions of a block.

    A row is traversed again only from the first node at which the donor's value takes the other
    side, so features off its path cost nothing.
    """
    nodes, X, sources = tree.nodes[tree.roots[0] :], block.X, block.sources
    for column in range(len(sums.last_rows)):
        sums.last_rows[column] = -1
    for position in voted:
        row, donor = block.rows[position], block.donors[position]
        leaf = np.uint32(0)
        while nodes[leaf]["left"] != leaf:
            leaf = step(nodes[leaf], X.cell(row, feature_of(nodes[leaf])))
        add_leaf(tree, leaf, 1.0, sums.predictions[position])
        here = np.uint32(0)
        while here != leaf:
            feature = feature_of(nodes[here])
            other = step(nodes[here], X.cell(donor, feature))
            here = step(nodes[here], X.cell(row, feature))
            column = sources[feature]
            if other != here and sums.last_rows[column] != position:
                sums.last_rows[column] = position
                while nodes[other]["left"] != other:
                    tested = feature_of(nodes[other])
                    giver = where(sources[tested] == column, donor, row)
                    other = step(nodes[other], X.cell(giver, tested))
                add_leaf(tree, other, 1.0, sums.changes[position, column])
                add_leaf(tree, leaf, -1.0, sums.changes[position, column])
