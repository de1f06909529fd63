"""Walk rows down trees, and sum the trees' predictions in place.

Rows step through a tree in groups, with arithmetic in place of branches. The steps of different
rows are independent, so the processor overlaps their cache misses.
"""

import math

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I64, U32, Array

GROUP = 32


@inline
def any_missing(cells: Array) -> bool:
    found = False
    for index in range(len(cells)):
        found |= math.isnan(cells[index])
    return found


@inline
def step(node: Array, value: float, has_missing: bool) -> np.uint32:
    """Return the child that a value goes to, or the node itself if it is a leaf."""
    right = value > node["threshold"]
    if has_missing:
        right |= math.isnan(value) & (node["test"] & 1 == 1)
    return np.uint32(node["left"] + right)


@inline
def descend(
    nodes: Array, cells: Array, origins: U32, at: U32, count: int, steps: int, has_missing: bool
) -> None:
    """Move `count` rows up to `steps` levels down a tree, from the nodes that `at` holds.

    `cells` is a block of X, flat, and `origins` says where each row begins in it.
    """
    for first in range(0, count, GROUP):
        size = min(GROUP, count - first)
        for _ in range(steps):
            moved = 0
            for offset in range(size):
                row = np.uint32(first + offset)
                here = at[row]
                node = nodes[here]
                at[row] = step(node, cells[origins[row] + (node["test"] >> 1)], has_missing)
                moved |= at[row] ^ here
            if not moved:
                break


@inline
def walk_tree(
    nodes: Array, cells: Array, origins: U32, at: U32, depth: int, has_missing: bool
) -> None:
    """Write the leaf that each row reaches to `at`."""
    root = nodes[0]
    for row in range(len(at)):
        at[row] = step(root, cells[origins[row] + (root["test"] >> 1)], has_missing)
    descend(nodes, cells, origins, at, len(at), depth - 1, has_missing)


@kernel
def add_trees(
    nodes: Array, values: F64, roots: I64, depths: I64, cells: Array, work: U32, sums: F64
) -> None:
    """Add each tree's predictions to `sums`, in tree order. `work` has two items a row."""
    n_rows, width = sums.shape
    origins, at = work[:n_rows], work[n_rows:]
    for row in range(n_rows):
        origins[row] = row * (len(cells) // n_rows)
    has_missing = any_missing(cells)
    for tree in range(len(roots)):
        walk_tree(nodes[roots[tree] :], cells, origins, at, depths[tree], has_missing)
        leaves = values[roots[tree] :]
        if width == 1:
            for row in range(n_rows):
                sums[row, 0] += leaves[at[row], 0]
        else:
            for row in range(n_rows):
                for channel in range(width):
                    sums[row, channel] += leaves[at[row], channel]


@kernel
def average_row(nodes: Array, values: F64, roots: I64, row: Array, at: U32, mean: F64) -> None:
    """Write the mean prediction for one row to zeroed `mean`. Here the trees step together."""
    for first in range(0, len(roots), GROUP):
        moved = 1
        while moved:
            moved = 0
            for tree in range(first, min(first + GROUP, len(roots))):
                here = at[tree]
                node = nodes[roots[tree] + here]
                at[tree] = step(node, row[node["test"] >> 1], True)
                moved |= at[tree] ^ here
    for tree in range(len(roots)):
        for channel in range(len(mean)):
            mean[channel] += values[roots[tree] + at[tree], channel]
    for channel in range(len(mean)):
        mean[channel] /= len(roots)


@kernel
def find_leaves(
    nodes: Array, roots: I64, depths: I64, cells: Array, work: U32, leaves: I64
) -> None:
    """Write the leaf that each row reaches in each tree to `leaves`, which is (rows, trees)."""
    n_rows = len(leaves)
    origins, at = work[:n_rows], work[n_rows:]
    for row in range(n_rows):
        origins[row] = row * (len(cells) // n_rows)
    has_missing = any_missing(cells)
    for tree in range(len(roots)):
        walk_tree(nodes[roots[tree] :], cells, origins, at, depths[tree], has_missing)
        for row in range(n_rows):
            leaves[row, tree] = at[row]
