"""Take the rows of sparse X down a tree by visiting only their non-zeros.

A *zero path* leads from a node to a leaf, and always takes the side to which a zero goes. Trees
that were grown on sparse data have very long ones. All rows on a zero path move down it together at
no cost, and a node examines only the non-zeros in its feature's column. Those that go to the other
child start a new path there. XGBoost finds splits by the same idea (Chen and Guestrin, 2016).

This pays while a path has many rows, so it stops early, and the ordinary traversal does the rest.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import kernel, subroutine
from fastbag.kernels.layout import U32, Array
from fastbag.kernels.matrix import SparseMatrix
from fastbag.kernels.nodes import feature_of, next_node
from fastbag.kernels.vectors.lanes import LANES, where

# What a node, and one step of the ordinary traversal, cost in units of an examined non-zero. Chosen
# on the sparse workloads in benchmarks/options.py, at densities from 0.01% to 10%.
_NODE_COST, _STEP_COST = 16, 4


class ZeroPaths(NamedTuple):
    """The paths that rows have taken in one tree, numbered in the order in which they began."""

    of_rows: U32  # Each row's path.
    nodes: U32  # The node that each path has reached.
    sizes: U32  # The number of rows with which each path began.


def allocate_zero_paths(n_rows: int) -> ZeroPaths:
    """Return paths that have every row at the root, with padding for vector loads."""
    return ZeroPaths(*np.zeros((len(ZeroPaths._fields), n_rows + LANES), np.uint32))


@kernel
def transpose(X: SparseMatrix, out: SparseMatrix) -> None:
    """Write the transpose of X to `out`, by a counting sort. `out.starts` must begin as zeros.

    Unlike SciPy's, it takes a range of rows without a copy, and releases the GIL throughout.
    """
    starts, rows, values = out
    for feature in X.features[X.starts[0] : X.starts[-1]]:
        starts[np.uint32(feature)] += 1
    total = 0
    for column in range(len(starts)):  # Each column is filled from its end.
        total += starts[column]
        starts[column] = total
    for row in range(len(X.starts) - 2, -1, -1):
        for entry in range(np.uint64(X.starts[row]), np.uint64(X.starts[row + 1])):
            position = np.uint64(starts[np.uint32(X.features[entry])] - 1)
            starts[np.uint32(X.features[entry])] = position
            rows[position], values[position] = row, X.values[entry]


@subroutine
def follow_zero_paths(tree: Array, columns: SparseMatrix, n_rows: int, paths: ZeroPaths) -> None:
    """Move all rows of X down from the root, and write where they stop to `paths`.

    `columns` is the transpose of X. There are at most as many paths as rows.
    """
    starts, rows, values = columns
    for i in range(n_rows):
        paths.of_rows[i] = 0
    paths.nodes[0], paths.sizes[0] = 0, n_rows
    path, n_paths = 0, 1
    while path < n_paths:
        index, size = paths.nodes[path], np.int64(paths.sizes[path])
        while n_paths < n_rows:
            node = tree[index]
            first, stop = starts[feature_of(node)], starts[feature_of(node) + 1]
            is_threshold = node["left"] != index and not math.isnan(node["threshold"])
            if not is_threshold or _NODE_COST + stop - first > _STEP_COST * size:
                break
            index, n_leaving = next_node(node, 0.0, None), 0
            for entry in range(np.uint64(first), np.uint64(stop)):
                row = np.uint32(rows[entry])
                is_leaving = (paths.of_rows[row] == path) & (
                    next_node(node, values[entry], None) != index
                )
                paths.of_rows[row] = where(is_leaving, n_paths, paths.of_rows[row])
                n_leaving += is_leaving
            sibling = 2 * node["left"] + 1 - index
            paths.nodes[n_paths], paths.sizes[n_paths] = sibling, n_leaving
            n_paths += n_leaving > 0
            size -= n_leaving
        paths.nodes[path] = index
        path += 1
