"""Walk rows down a tree.

A strip of rows goes down level by level, with arithmetic in place of branches. One loop reads the
rows' nodes, and a second their cells. No read waits for another, so the cache misses overlap.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import F64, U8, U32, Array, as_int
from fastbag.kernels.nodes import eight_nodes, eight_steps
from fastbag.kernels.traversal.row_blocks import RowBlock
from fastbag.kernels.vectors.lanes import (
    LANE_BITS,
    LANES,
    count_bits,
    lane_bits,
    lane_numbers,
    load,
    store,
    where,
)
from fastbag.kernels.vectors.memory import aligned
from fastbag.kernels.vectors.selection import ALL_LANES, chosen_first

# Chosen on the prediction benchmarks in benchmarks/test_forests.py.
STRIP = 512
_ROWS_PER_IDLE = 6  # Rows at leaves step on the spot, until one in this many does.


class Places(NamedTuple):
    """Where some rows are."""

    rows: U32  # In the block.
    at: U32  # Its node.


class TraversalWorkspace(NamedTuple):
    """The working memory of a walk."""

    all: Places  # Input and output. A walk changes their order.
    moving: Places  # The rows of one strip that are still under way.
    # By place in `moving`: what its node holds, and where the block has the cell that it tests.
    thresholds: F64
    lefts: U32
    tests: U32
    spots: U32
    idle: U8  # For each eight: a bit for each row that stayed where it was.


def allocate_traversal(n_rows: int) -> TraversalWorkspace:
    size = STRIP + 2 * LANES
    rows, at, lefts, tests, spots = aligned(5 * size, np.uint32).reshape(5, size)
    every = Places(aligned(n_rows + LANES, np.uint32), aligned(n_rows + LANES, np.uint32))
    idle = np.empty(size // LANES, np.uint8)
    return TraversalWorkspace(every, Places(rows, at), aligned(size), lefts, tests, spots, idle)


@inline
def step_down(nodes: Array, block: RowBlock, work: TraversalWorkspace, count: int) -> int:
    """Move the moving rows one level down. Return how many were at leaves already."""
    rows, at = work.moving
    for first in range(0, count, LANES):
        thresholds, lefts, tests = eight_nodes(nodes, load(at, first))
        store(work.thresholds, first, thresholds)
        store(work.lefts, first, lefts)
        store(work.tests, first, tests)
        store(work.spots, first, block.locate(load(rows, first), tests >> 1))
    n_idle = 0
    for first in range(0, count, LANES):
        cells = block.eight_cells(rows, work.spots, first)
        thresholds, tests = load(work.thresholds, first), load(work.tests, first)
        after = eight_steps(thresholds, load(work.lefts, first), tests, cells)
        idle = lane_bits((after == load(at, first)) & (lane_numbers() < count - first))
        work.idle[np.uint32(first >> LANE_BITS)] = idle
        n_idle += count_bits(idle)
        store(at, first, after)
    return n_idle


@inline
def retire_idle(work: TraversalWorkspace, count: int, done: int) -> None:
    """Move the idle rows to `all`, from place `done` on, and close up the others."""
    kept = 0
    for first in range(0, count, LANES):
        idle = as_int(work.idle[np.uint32(first >> LANE_BITS)])
        rows, at = load(work.moving.rows, first), load(work.moving.at, first)
        store(work.all.rows, done, chosen_first(rows, idle))
        store(work.all.at, done, chosen_first(at, idle))
        store(work.moving.rows, kept, chosen_first(rows, idle ^ ALL_LANES))
        store(work.moving.at, kept, chosen_first(at, idle ^ ALL_LANES))
        done += count_bits(idle)
        kept += LANES - count_bits(idle)


@inline
def copy_places(source: Places, first: int, count: int, target: Places, start: int) -> None:
    """Spare lanes get the first row at the root, which any walk can read."""
    for offset in range(0, count, LANES):
        real = lane_numbers() < count - offset
        store(target.rows, start + offset, where(real, load(source.rows, first + offset), 0))
        store(target.at, start + offset, where(real, load(source.at, first + offset), 0))


@subroutine
def advance(
    nodes: Array, block: RowBlock, work: TraversalWorkspace, count: int, steps: int
) -> None:
    """Move the first `count` rows up to `steps` levels down."""
    zero = as_int(0)
    for first in range(0, count * (steps > 0), STRIP):
        stop = min(first + STRIP, count)
        n_moving = stop - first
        # Vectors write past the strip's end.
        next_rows, next_at = load(work.all.rows, stop), load(work.all.at, stop)
        copy_places(work.all, first, n_moving, work.moving, zero)
        for _ in range(steps):
            n_idle = step_down(nodes, block, work, n_moving)
            if n_idle == n_moving:
                break
            if n_idle * _ROWS_PER_IDLE >= n_moving:
                retire_idle(work, n_moving, stop - n_moving)
                n_moving -= n_idle
        copy_places(work.moving, zero, n_moving, work.all, stop - n_moving)
        store(work.all.rows, stop, next_rows)
        store(work.all.at, stop, next_at)
