"""Sum the trees' predictions in place, always in tree order."""

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I64, U32, Array, as_int
from fastbag.kernels.nodes import Paths, feature_of, step
from fastbag.kernels.vectors.lanes import LANES, load, store, to_lanes, where
from fastbag.kernels.walking.blocks import Block
from fastbag.kernels.walking.walk import GROUP, Work, advance


@inline
def walk_tree(paths: Paths, tree: int, block: Block, work: Work, count: int) -> None:
    """Move the first `count` rows from a root to their leaves. The first step reads one node."""
    nodes, depth = paths.nodes[paths.roots[tree] :], paths.depths[tree]
    origins, at, root = work.all.origins, work.all.at, nodes[0]
    threshold, left, feature = root["threshold"], root["left"], feature_of(root)
    if block.has_missing:
        for row in range(count):
            at[row] = step(root, block.cell(origins[row], feature), True)
    else:
        for row in range(count):
            at[row] = left + (block.cell(origins[row], feature) > threshold)
    advance(nodes, block, work, count, depth - 1, depth - 1)


@inline
def add_stump(root: Array, leaves: F64, block: Block, origins: U32, sums: F64) -> None:
    """Add a stump with one output to a multiple of eight rows that have no NaN."""
    feature, threshold = feature_of(root), root["threshold"]
    left, right = to_lanes(leaves[1, 0], np.float64), leaves[2, 0]
    for first in range(0, len(sums), LANES):
        values = block.eight_cells(origins, first, feature)
        store(sums, first, load(sums, first) + where(values > threshold, right, left))


@inline
def add_leaves(leaves: F64, at: U32, sums: F64) -> None:
    count, width = sums.shape
    if width == 1 and leaves.shape[1] == 1:  # Tells the compiler both strides.
        for row in range(count):
            sums[row, 0] += leaves[at[row], 0]
    elif width == 2:
        for row in range(count):
            sums[row, 0] += leaves[at[row], 0]
            sums[row, 1] += leaves[at[row], 1]
    else:
        for row in range(count):
            for channel in range(width):
                sums[row, channel] += leaves[at[row], channel]


@kernel
def add_trees(paths: Paths, rows: Block, work: Work, sums: F64) -> None:
    """Add each tree's predictions to `sums`, for as many rows at a time as `work` has room for."""
    n_rows, width = sums.shape
    size = len(work.all.at) - GROUP
    for first in range(0, n_rows, size):
        count = min(size, n_rows - first)
        block = rows.part(first, count)
        totals = sums[first : first + count]
        for row in range(count):
            work.all.origins[row] = row * rows.stride
        for tree in range(len(paths.roots)):
            root = paths.roots[tree]
            leaves = paths.values[root:]
            if paths.depths[tree] == width == 1 and count % LANES == 0 and not block.has_missing:
                add_stump(paths.nodes[root], leaves, block, work.all.origins, totals)
            else:
                walk_tree(paths, tree, block, work, count)
                add_leaves(leaves, work.all.at, totals)


@kernel
def add_for_few_rows(paths: Paths, X: Array, at: U32, sums: F64) -> None:
    """The same for too few rows to fill a group: here it is the trees that step together."""
    for row in range(len(X)):
        cells = X[row]
        for first in range(0, len(paths.roots), GROUP):
            group = paths.roots[first : first + GROUP]
            for tree in range(len(group)):
                at[tree] = 0
            moved = 1
            while moved:
                moved = 0
                for tree in range(len(group)):
                    here = at[tree]
                    node = paths.nodes[np.uint64(group[tree] + here)]
                    at[tree] = step(node, cells[feature_of(node)], True)
                    moved |= at[tree] ^ here
            for tree in range(len(group)):
                for channel in range(sums.shape[1]):
                    sums[row, channel] += paths.values[group[tree] + at[tree], channel]


@kernel
def find_leaves(paths: Paths, rows: Block, work: Work, leaves: I64) -> None:
    """Write the leaf that each row reaches in each tree to `leaves`, which is (rows, trees)."""
    n_rows = len(leaves)
    for row in range(n_rows):
        work.all.origins[row] = row * rows.stride
    block = rows.part(as_int(0), n_rows)
    for tree in range(len(paths.roots)):
        walk_tree(paths, tree, block, work, n_rows)
        for row in range(n_rows):
            leaves[row, tree] = work.all.at[row]
