"""Walk rows down trees, and sum the trees' predictions in place.

Rows step through a tree in groups, with arithmetic in place of branches. The steps of different
rows are independent, so the processor overlaps their cache misses.
"""

import math

import numpy as np

from fastbag.kernels.jit import inline, kernel, subroutine
from fastbag.kernels.lanes import LANES, lane_sum, load, to_lanes
from fastbag.kernels.layout import F64, I64, U32, Array

GROUP = 32
_UNCHECKED_LEVELS = 8


def allocate_work(n_rows: int) -> U32:
    """Return the memory that the walking kernels need for a block: three padded numbers a row."""
    return np.empty((3, n_rows + GROUP), np.uint32)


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
def step_rows(
    nodes: Array, cells: Array, origins: U32, at: U32, first: int, last: int, has_missing: bool
) -> None:
    for row in range(np.uint64(first), np.uint64(last)):
        node = nodes[at[row]]
        at[row] = step(node, cells[np.uint64(origins[row] + (node["test"] >> 1))], has_missing)


@inline
def checksum(at: U32, first: int) -> int:
    """Return a sum that grows whenever a row of the group moves, since children follow parents."""
    total = to_lanes(0, np.int64)
    for offset in range(0, GROUP, LANES):
        total += to_lanes(load(at, first + offset), np.int64)
    return lane_sum(total)


@subroutine
def descend(
    nodes: Array, cells: Array, origins: U32, at: U32, count: int, steps: int, has_missing: bool
) -> None:
    """Move `count` rows up to `steps` levels down a tree, from the nodes that `at` holds.

    `cells` is a block of X, flat, and `origins` says where each row begins in it. That and `at`
    have room for a whole last group, which is filled with copies.
    """
    for spare in range(count, (count + GROUP - 1) & -GROUP):
        origins[spare], at[spare] = origins[0], at[0]
    for first in range(0, count, GROUP):
        reached = -1
        for level in range(steps):
            # Two calls, so that each loop is compiled with the flag as a constant.
            if has_missing:
                step_rows(nodes, cells, origins, at, first, first + GROUP, True)
            else:
                step_rows(nodes, cells, origins, at, first, first + GROUP, False)
            if level >= _UNCHECKED_LEVELS and level & 1:
                before, reached = reached, checksum(at, first)
                if reached == before:
                    break


@inline
def walk_tree(
    nodes: Array, cells: Array, origins: U32, at: U32, count: int, depth: int, has_missing: bool
) -> None:
    """Write the leaf that each row reaches to `at`."""
    root = nodes[0]
    threshold, left, column = root["threshold"], root["left"], cells[root["test"] >> 1 :]
    if has_missing:
        for row in range(count):
            at[row] = step(root, column[origins[row]], True)
    else:
        for row in range(count):
            at[row] = left + (column[origins[row]] > threshold)
    if depth > 1:
        descend(nodes, cells, origins, at, count, depth - 1, has_missing)


@kernel
def add_trees(
    nodes: Array, values: F64, roots: I64, depths: I64, cells: Array, work: U32, sums: F64
) -> None:
    """Add each tree's predictions to `sums`, in tree order."""
    n_rows, width = sums.shape
    origins, at = work[0], work[1]
    for row in range(n_rows):
        origins[row] = row * (len(cells) // n_rows)
    has_missing = any_missing(cells)
    for tree in range(len(roots)):
        walk_tree(nodes[roots[tree] :], cells, origins, at, n_rows, depths[tree], has_missing)
        leaves = values[roots[tree] :]
        if width == 1:
            for row in range(n_rows):
                sums[row, 0] += leaves[at[row], 0]
        elif width == 2:
            for row in range(n_rows):
                sums[row, 0] += leaves[at[row], 0]
                sums[row, 1] += leaves[at[row], 1]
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
    origins, at = work[0], work[1]
    for row in range(n_rows):
        origins[row] = row * (len(cells) // n_rows)
    has_missing = any_missing(cells)
    for tree in range(len(roots)):
        walk_tree(nodes[roots[tree] :], cells, origins, at, n_rows, depths[tree], has_missing)
        for row in range(n_rows):
            leaves[row, tree] = at[row]
