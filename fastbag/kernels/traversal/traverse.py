"""Move many rows down one tree together, without branches.

The rows are taken in *strips* of up to `STRIP_ROWS`. A strip descends one level at a time: one loop
loads the node of each row, and a second loads the cells that those nodes test. No load depends on
another in the same loop, so their cache misses overlap. The idea is that of VPred (Asadi, Lin and
de Vries, 2014).

A row that has reached its leaf stays there at each further step. Such rows are removed from the
strip once they make up one in `_ROWS_PER_FINISHED` of it. Both constants were chosen on the
prediction benchmarks in benchmarks/test_forests.py.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import F64, I64, U8, U32, Array, as_int
from fastbag.kernels.nodes import TreeSplits, gather_nodes, goes_right_with_sets
from fastbag.kernels.traversal.row_blocks import RowBlock
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANE_BITS, LANES, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty
from fastbag.kernels.vectors.selection import ALL_LANES, compress

STRIP_ROWS = 512  # It must be a multiple of `top_levels.COLUMN_LANES`.
_ROWS_PER_FINISHED = 6


class RowNodes(NamedTuple):
    """Pairs of a row and the node that it has reached, as parallel arrays."""

    rows: U32  # Counted from the start of the block.
    nodes: U32  # Counted from the tree's root.


class TraversalWorkspace(NamedTuple):
    """One thread's memory for a traversal.

    The four arrays after `active` are parallel to it. They hold the fields of each row's node, and
    the index of the cell that the node tests.
    """

    all: RowNodes  # The input and output of `advance`, which reorders the pairs.
    active: RowNodes  # The rows of the current strip that have not been removed.
    thresholds: F64
    lefts: U32
    tests: U32
    cell_indices: U32
    finished: U8  # A bit for each active row, which is set if the last step did not move it.
    sum_indices: I64  # Used only to add sparse node values: see `predict.add_next_entries`.


def allocate_traversal(n_rows: int) -> TraversalWorkspace:
    size = STRIP_ROWS + 2 * LANES
    rows, nodes, lefts, tests, indices = aligned_empty(5 * size, np.uint32).reshape(5, size)
    pairs = RowNodes(np.empty(n_rows + LANES, np.uint32), np.empty(n_rows + LANES, np.uint32))
    finished, sum_indices = np.empty(size // LANES, np.uint8), np.empty(size, np.int64)
    active, thresholds = RowNodes(rows, nodes), aligned_empty(size)
    return TraversalWorkspace(
        pairs, active, thresholds, lefts, tests, indices, finished, sum_indices
    )


@inline
def step_down(
    tree: Array, level_lists: F64 | None, X: RowBlock, workspace: TraversalWorkspace, count: int
) -> int:
    """Move the `count` active rows one level down. Return how many were at a leaf already."""
    rows, nodes = workspace.active
    for first in range(0, count, LANES):
        thresholds, lefts, tests = gather_nodes(tree, load(nodes, first))
        store(workspace.thresholds, first, thresholds)
        store(workspace.lefts, first, lefts)
        store(workspace.tests, first, tests)
        store(workspace.cell_indices, first, X.index_cells(load(rows, first), tests >> 1))
    n_finished = 0
    for first in range(0, count, LANES):
        cells = X.load_cells(rows, workspace.tests, workspace.cell_indices, first)
        thresholds, tests = load(workspace.thresholds, first), load(workspace.tests, first)
        lefts = load(workspace.lefts, first)
        is_right = goes_right_with_sets(thresholds, tests, cells, level_lists)
        children = where(is_right, lefts + 1, lefts)
        stayed = children == load(nodes, first)
        finished = simd.mask_to_bits(stayed & (simd.lane_numbers() < count - first))
        workspace.finished[np.uint32(first >> LANE_BITS)] = finished
        n_finished += simd.count_bits(finished)
        store(nodes, first, children)
    return n_finished


@inline
def remove_finished(workspace: TraversalWorkspace, count: int, end: int) -> None:
    """Append the finished rows to `workspace.all` at position `end`, and compact the others."""
    n_kept = 0
    for first in range(0, count, LANES):
        finished = as_int(workspace.finished[np.uint32(first >> LANE_BITS)])
        rows, nodes = load(workspace.active.rows, first), load(workspace.active.nodes, first)
        store(workspace.all.rows, end, compress(rows, finished))
        store(workspace.all.nodes, end, compress(nodes, finished))
        store(workspace.active.rows, n_kept, compress(rows, finished ^ ALL_LANES))
        store(workspace.active.nodes, n_kept, compress(nodes, finished ^ ALL_LANES))
        end += simd.count_bits(finished)
        n_kept += LANES - simd.count_bits(finished)


@inline
def copy_pairs(source: RowNodes, first: int, count: int, target: RowNodes, start: int) -> None:
    """Copy `count` pairs from position `first` of `source` to position `start` of `target`.

    The last vector is padded with row 0 at the root, which is always safe to traverse.
    """
    for offset in range(0, count, LANES):
        valid = simd.lane_numbers() < count - offset
        store(target.rows, start + offset, where(valid, load(source.rows, first + offset), 0))
        store(target.nodes, start + offset, where(valid, load(source.nodes, first + offset), 0))


@subroutine
def descend_strip(
    tree: TreeSplits,
    X: RowBlock,
    workspace: TraversalWorkspace,
    n_active: int,
    stop: int,
    steps: int,
) -> None:
    """Move the active rows down by at most `steps` levels, and write them to `workspace.all`.

    They end at position `stop` there, and the vector of pairs after that is overwritten.
    """
    for _ in range(steps):
        if tree.may_have_sets:
            n_finished = step_down(tree.nodes, tree.level_lists, X, workspace, n_active)
        else:  # This is compiled without the code for sets.
            n_finished = step_down(tree.nodes, None, X, workspace, n_active)
        if n_finished == n_active:
            break
        if n_finished * _ROWS_PER_FINISHED >= n_active:
            remove_finished(workspace, n_active, stop - n_active)
            n_active -= n_finished
    copy_pairs(workspace.active, as_int(0), n_active, workspace.all, stop - n_active)


@inline
def advance(
    tree: TreeSplits, X: RowBlock, workspace: TraversalWorkspace, count: int, steps: int
) -> None:
    """Move the first `count` rows of `workspace.all` down by at most `steps` levels."""
    for first in range(0, count if steps > 0 else 0, STRIP_ROWS):
        stop = min(first + STRIP_ROWS, count)
        # Vector stores overrun the end of the strip, so the pairs there are saved and restored.
        saved_rows, saved_nodes = load(workspace.all.rows, stop), load(workspace.all.nodes, stop)
        copy_pairs(workspace.all, first, stop - first, workspace.active, as_int(0))
        descend_strip(tree, X, workspace, stop - first, stop, steps)
        store(workspace.all.rows, stop, saved_rows)
        store(workspace.all.nodes, stop, saved_nodes)


@subroutine
def traverse(
    tree: TreeSplits, X: RowBlock, workspace: TraversalWorkspace, n_rows: int, depth: int
) -> None:
    """Write each of the first `n_rows` of X, with the leaf that it reaches, to `workspace.all`."""
    rows, nodes = workspace.active
    # The faster ways down the top of a tree know only thresholds.
    n_levels = X.begin_tree(tree.nodes, 0 if tree.may_have_sets else depth, n_rows)
    for first in range(0, n_rows, STRIP_ROWS):
        count = min(STRIP_ROWS, n_rows - first)
        for offset in range(0, count, LANES):  # The last vector is padded with the last row.
            numbers = simd.minimum(simd.lane_numbers() + first + offset, n_rows - 1)
            store(rows, offset, to_lanes(numbers, np.uint32))
        X.preload_strip(first, count, n_rows)
        X.begin_strip(tree.nodes, n_levels, first, count, nodes)
        descend_strip(tree, X, workspace, count, first + count, depth - n_levels)
