"""Decide which subtrees to grow from presorted lists, and allocate the buffers for them.

The choice changes only the speed. Lists beat histograms in small nodes and lose in large ones, so
they pay if a tree has small leaves. A thread's first tree is taken to have them, and each later one
to be like the one before.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.summary import load_weights
from fastbag.kernels.growing.batched.grow import Batches
from fastbag.kernels.growing.compact import COMPACT_RANKS
from fastbag.kernels.growing.presorted.lists import (
    LIST_OVERHEAD,
    MAX_LIST_ROWS,
    SortedLists,
    allocate_lists,
)
from fastbag.kernels.growing.presorted.search import (
    MAX_ROW_WEIGHT,
    ListGains,
    allocate_gains,
)
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import (
    F64,
    U8,
    GrowthRules,
    Node,
)
from fastbag.kernels.vectors.lanes import LANES, mask_to_bits

# These were chosen on the real tables and on benchmarks/test_growers.py: see docs/growers.md.
MAX_LEAF_SIZE = 4.0  # The mean number of distinct rows.
_MAX_SORTED_CELLS = 1 << 20
_MAX_SORTED_PER_ROW = 4  # Each subtree filters its rows out of all those that were sorted.


class PresortedBuffers(NamedTuple):
    """The buffers of one thread. All are nearly empty if `max_sorted` is 0."""

    max_sorted: int  # The most rows that the tiles may have.
    max_leaf_size: float
    leaf_size: F64  # One element: the expected mean size of the next tree's leaves.
    holds_x: U8  # One element: 1 if the rows that were sorted last are all those of X.
    lists: SortedLists
    gains: ListGains


def allocate_presorted(
    n_rows: int, n_features: int, rules: GrowthRules, batches: Batches
) -> PresortedBuffers:
    """Return the buffers for bags of up to `n_rows` distinct rows."""
    # The nodes that are too small to have lists must be grown in batches.
    applies = batches.max_rows >= LIST_OVERHEAD - 1 and rules.screen
    max_sorted = min(MAX_LIST_ROWS, _MAX_SORTED_CELLS // n_features, _MAX_SORTED_PER_ROW * n_rows)
    if n_rows > max_sorted:  # X is too large, so only compact copies will be sorted.
        max_sorted = min(max_sorted, COMPACT_RANKS // n_features)
    if not applies or max_sorted <= batches.max_rows:
        max_sorted = n_features = 0
    n_rows = min(n_rows, max_sorted)
    return PresortedBuffers(
        max_sorted=max_sorted,
        max_leaf_size=MAX_LEAF_SIZE,
        leaf_size=np.ones(1),
        holds_x=np.zeros(1, np.uint8),
        lists=allocate_lists(max_sorted, n_rows, n_features),
        gains=allocate_gains(n_rows, n_features),
    )


@inline
def note_leaf_size(buffers: PresortedBuffers | None, n_rows: int, n_nodes: int) -> None:
    """Record the mean size of a finished tree's leaves."""
    if buffers is not None:
        buffers.leaf_size[0] = 2 * n_rows / (n_nodes + 1)


@inline
def can_presort(buffers: PresortedBuffers | None, node: Node) -> bool:
    """Return whether `grow_subtree` can grow the subtree of a node, and is likely to be faster."""
    if buffers is None:
        return False
    if node.tiles.n_rows > min(buffers.max_sorted, _MAX_SORTED_PER_ROW * node.size):
        return False
    if buffers.leaf_size[0] > buffers.max_leaf_size:
        return False
    too_heavy = 0
    for offset in range(0, node.size, LANES):
        too_heavy |= mask_to_bits(load_weights(node, offset) > MAX_ROW_WEIGHT)
    return too_heavy == 0
