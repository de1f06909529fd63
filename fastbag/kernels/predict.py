"""Sum the trees' predictions in place, always in tree order."""

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.lanes import LANES, gather, load, store, to_lanes, where
from fastbag.kernels.layout import F64, I64, U32, Array
from fastbag.kernels.walk import GROUP, SPARE, advance, any_missing, step


@inline
def walk_tree(
    nodes: Array, cells: Array, origins: U32, at: U32, count: int, depth: int, has_missing: bool
) -> None:
    """Write the leaf that each row reaches to `at`. The first step reads only the root."""
    root = nodes[0]
    threshold, left, column = root["threshold"], root["left"], cells[root["test"] >> 1 :]
    if has_missing:
        for row in range(count):
            at[row] = step(root, column[origins[row]], True)
    else:
        for row in range(count):
            at[row] = left + (column[origins[row]] > threshold)
    advance(nodes, cells, origins, at, count, depth - 1, depth - 1, has_missing)


@inline
def add_stump(root: Array, leaves: F64, cells: Array, origins: U32, count: int, sums: F64) -> None:
    """Add a stump with one output to a multiple of eight rows that have no NaN."""
    column, threshold = cells[root["test"] >> 1 :], root["threshold"]
    left, right = to_lanes(leaves[1, 0], np.float64), leaves[2, 0]
    for first in range(0, count, LANES):
        values = to_lanes(gather(column, load(origins, first)), np.float64)
        store(sums, first, load(sums, first) + where(values > threshold, right, left))


@kernel
def add_trees(
    nodes: Array, values: F64, roots: I64, depths: I64, cells: Array, work: U32, sums: F64
) -> None:
    """Add each tree's predictions to `sums`, for as many rows at a time as `work` has room for."""
    n_rows, width = sums.shape
    n_features = len(cells) // n_rows
    origins, at = work[0], work[1]
    size = len(at) - SPARE
    for first in range(0, n_rows, size):
        count = min(size, n_rows - first)
        some, totals = cells[first * n_features : (first + count) * n_features], sums[first:]
        has_missing = any_missing(some)
        for row in range(count):
            origins[row] = row * n_features
        for tree in range(len(roots)):
            leaves = values[roots[tree] :]
            if depths[tree] == width == 1 and count % LANES == 0 and not has_missing:
                add_stump(nodes[roots[tree]], leaves, some, origins, count, totals)
                continue
            walk_tree(nodes[roots[tree] :], some, origins, at, count, depths[tree], has_missing)
            if width == 1 and leaves.shape[1] == 1:  # Tells the compiler both strides.
                for row in range(count):
                    totals[row, 0] += leaves[at[row], 0]
            elif width == 2:
                for row in range(count):
                    totals[row, 0] += leaves[at[row], 0]
                    totals[row, 1] += leaves[at[row], 1]
            else:
                for row in range(count):
                    for channel in range(width):
                        totals[row, channel] += leaves[at[row], channel]


@kernel
def add_for_few_rows(nodes: Array, values: F64, roots: I64, X: Array, at: U32, sums: F64) -> None:
    """The same for too few rows to fill a group: here it is the trees that step together."""
    for row in range(len(X)):
        cells = X[row]
        for first in range(0, len(roots), GROUP):
            group = roots[first : first + GROUP]
            for tree in range(len(group)):
                at[tree] = 0
            moved = 1
            while moved:
                moved = 0
                for tree in range(len(group)):
                    here = at[tree]
                    node = nodes[np.uint64(group[tree] + here)]
                    at[tree] = step(node, cells[node["test"] >> 1], True)
                    moved |= at[tree] ^ here
            for tree in range(len(group)):
                for channel in range(sums.shape[1]):
                    sums[row, channel] += values[group[tree] + at[tree], channel]


@kernel
def find_leaves(
    nodes: Array, roots: I64, depths: I64, cells: Array, work: U32, leaves: I64
) -> None:
    """Write the leaf that each row reaches in each tree to `leaves`, which is (rows, trees)."""
    n_rows = len(leaves)
    origins, at = work[0], work[1]
    for row in range(n_rows):
        origins[row] = row * (len(cells) // n_rows)
    has_missing = any_missing(cells)
    for tree in range(len(roots)):
        walk_tree(nodes[roots[tree] :], cells, origins, at, n_rows, depths[tree], has_missing)
        for row in range(n_rows):
            leaves[row, tree] = at[row]
