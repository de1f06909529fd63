"""Walk rows down a tree.

Rows step in groups, with arithmetic in place of branches. The steps of different rows are
independent, so the processor overlaps them and their cache misses.

`cells` is a block of X, flat. `origins` says where each row begins in it, and `at` which node
each row is at. Both have `SPARE` items at the end.
"""

import math

import numpy as np

from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.lanes import LANES, count_bits, lane_bits, load, lowest_bit, prefetch, store
from fastbag.kernels.layout import U32, Array

GROUP = 64  # One bit of an integer each.
SPARE = 2 * GROUP
# Beyond this many levels, paths differ enough in length that rows should not wait for each other.
_MAX_LOCKSTEP = 12


def allocate_work(n_rows: int) -> U32:
    """Return the memory that walking a block needs: `origins`, `at` and a list of rows."""
    return np.empty((3, n_rows + SPARE), np.uint32)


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
def step_group(
    nodes: Array, cells: Array, origins: U32, at: U32, has_missing: bool, fetch_ahead: bool
) -> None:
    """Take one step. Callers pass the flags as constants, so that each loop is compiled apart."""
    for row in range(GROUP):
        node = nodes[at[row]]
        at[row] = step(node, cells[np.uint64(origins[row] + (node["test"] >> 1))], has_missing)
        if fetch_ahead:
            prefetch(nodes, at[row])


@subroutine
def descend(
    nodes: Array, cells: Array, origins: U32, at: U32, count: int, steps: int, has_missing: bool
) -> None:
    """Move the first `count` rows `steps` levels down, all in lockstep."""
    for spare in range(count, (count + GROUP - 1) & -GROUP):
        origins[spare], at[spare] = origins[0], at[0]
    for first in range(0, count, GROUP):
        for _ in range(steps):
            if has_missing:
                step_group(nodes, cells, origins[first:], at[first:], True, False)
            else:
                step_group(nodes, cells, origins[first:], at[first:], False, False)


@subroutine
def finish(
    nodes: Array, cells: Array, origins: U32, at: U32, count: int, has_missing: bool
) -> None:
    """Move the first `count` rows to their leaves. When one arrives, the next takes its place."""
    spare = len(at) - SPARE
    rows, starts = origins[spare : spare + GROUP], origins[spare + GROUP :]
    before, now = at[spare : spare + GROUP], at[spare + GROUP :]
    for place in range(GROUP):
        row = min(place, count - 1)
        rows[place], starts[place], now[place] = row, origins[row], at[row]
    waiting = min(GROUP, count)
    while True:
        for first in range(0, GROUP, LANES):
            store(before, first, load(now, first))
        if has_missing:
            step_group(nodes, cells, starts, now, True, True)
        else:
            step_group(nodes, cells, starts, now, False, True)
        arrived = 0
        for first in range(0, GROUP, LANES):
            arrived |= lane_bits(load(now, first) == load(before, first)) << first
        if waiting == count and count_bits(arrived) == GROUP:
            break
        while arrived and waiting < count:
            free = np.uint32(lowest_bit(arrived))
            arrived &= arrived - 1
            at[rows[free]] = now[free]
            rows[free], starts[free], now[free] = waiting, origins[waiting], at[waiting]
            waiting += 1
    for place in range(GROUP):
        at[rows[place]] = now[place]


@inline
def advance(
    nodes: Array,
    cells: Array,
    origins: U32,
    at: U32,
    count: int,
    steps: int,
    levels_left: int,
    has_missing: bool,
) -> None:
    """Move the first `count` rows up to `steps` levels down a tree that has `levels_left`."""
    if steps >= levels_left > _MAX_LOCKSTEP and count > 0:
        finish(nodes, cells, origins, at, count, has_missing)
    elif levels_left > 0:
        descend(nodes, cells, origins, at, count, min(steps, levels_left), has_missing)
