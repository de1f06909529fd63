"""Walk rows down a tree.

Rows step in groups, with arithmetic in place of branches. The steps of different rows are
independent, so the processor overlaps them and their cache misses.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import U32, Array
from fastbag.kernels.nodes import feature_of, step
from fastbag.kernels.vectors.lanes import (
    LANES,
    count_bits,
    lane_bits,
    load,
    lowest_bit,
    prefetch,
    store,
)
from fastbag.kernels.walking.blocks import Block

GROUP = 64  # One bit of an integer each.
# Beyond this many levels, paths differ enough in length that rows should not wait for each other.
_MAX_LOCKSTEP = 12


class Places(NamedTuple):
    """Where some rows are."""

    origins: U32  # In the block.
    at: U32  # Its node.
    rows: U32  # Its number in the larger set that it was picked from, if any.


class Work(NamedTuple):
    """The working memory of a walk."""

    all: Places  # With room to fill the last group.
    moving: Places  # The group that is under way in a deep tree,
    before: U32  # and its nodes one step ago.


def allocate_work(n_rows: int) -> Work:
    return Work(
        all=Places(*np.empty((3, n_rows + GROUP), np.uint32)),
        moving=Places(*np.empty((3, GROUP), np.uint32)),
        before=np.empty(GROUP, np.uint32),
    )


@inline
def step_group(
    nodes: Array, block: Block, origins: U32, at: U32, has_missing: bool, fetch_ahead: bool
) -> None:
    """Take one step. Callers pass the flags as constants, so that each loop is compiled apart."""
    for row in range(GROUP):
        node = nodes[at[row]]
        at[row] = step(node, block.cell(origins[row], feature_of(node)), has_missing)
        if fetch_ahead:
            prefetch(nodes, at[row])


@subroutine
def descend(nodes: Array, block: Block, places: Places, count: int, steps: int) -> None:
    """Move the first `count` rows `steps` levels down, all in lockstep."""
    origins, at = places.origins, places.at
    for spare in range(count, (count + GROUP - 1) & -GROUP):
        origins[spare], at[spare] = origins[0], at[0]
    for first in range(0, count, GROUP):
        for _ in range(steps):
            if block.has_missing:
                step_group(nodes, block, origins[first:], at[first:], True, False)
            else:
                step_group(nodes, block, origins[first:], at[first:], False, False)


@subroutine
def finish(nodes: Array, block: Block, work: Work, count: int) -> None:
    """Move the first `count` rows to their leaves. When one arrives, the next takes its place."""
    origins, at = work.all.origins, work.all.at
    starts, now, rows = work.moving
    for place in range(GROUP):
        row = min(place, count - 1)
        rows[place], starts[place], now[place] = row, origins[row], at[row]
    waiting = min(GROUP, count)
    while True:
        for first in range(0, GROUP, LANES):
            store(work.before, first, load(now, first))
        if block.has_missing:
            step_group(nodes, block, starts, now, True, True)
        else:
            step_group(nodes, block, starts, now, False, True)
        arrived = 0
        for first in range(0, GROUP, LANES):
            arrived |= lane_bits(load(now, first) == load(work.before, first)) << first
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
    nodes: Array, block: Block, work: Work, count: int, steps: int, levels_left: int
) -> None:
    """Move the first `count` rows up to `steps` levels down a tree that has `levels_left`."""
    if steps >= levels_left > _MAX_LOCKSTEP and count > 0:
        finish(nodes, block, work, count)
    elif levels_left > 0:
        descend(nodes, block, work.all, count, min(steps, levels_left))
