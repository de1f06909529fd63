"""Decide which subtrees to grow from presorted lists, and grow them."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.integer_sums import summarise_regression
from fastbag.kernels.criteria.summary import SQUARED_ERROR, Criterion, load_weights
from fastbag.kernels.growing.bag import Bag, bag_offset, partition, rank_mask
from fastbag.kernels.growing.compact import COMPACT_RANKS
from fastbag.kernels.growing.presorted.lists import (
    MAX_LIST_ROWS,
    SortedLists,
    allocate_lists,
    lists_of_node,
    partition_lists,
    select_root,
    sort_tiles,
)
from fastbag.kernels.growing.presorted.search import (
    MAX_ROW_WEIGHT,
    ListGains,
    allocate_gains,
    search_lists,
)
from fastbag.kernels.growing.presorted.small_subtree import (
    MAX_SMALL_ROWS,
    SmallBuffers,
    allocate_small,
    grow_small_subtree,
)
from fastbag.kernels.growing.steps import (
    gains_enough,
    needs_search,
    sends_missing_right,
    view_node,
    write_children,
    write_leaf,
    write_summary,
)
from fastbag.kernels.growing.thresholds import pending_threshold
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import (
    ALL_FEATURES,
    LOW_32_BITS,
    NO_LEAF_LIMIT,
    U8,
    U32,
    Array,
    GrowthRules,
    Node,
    RankTiles,
    Split,
    as_int,
)
from fastbag.kernels.matrix import DenseMatrix
from fastbag.kernels.nodes import TreeNodes, feature_of, write_node
from fastbag.kernels.splitters.window import ScanBuffers
from fastbag.kernels.vectors.lanes import LANES, float_bits, mask_to_bits, prefetch

_MAX_SORTED_CELLS = 1 << 20
_PREFETCH_ROWS = 48
_MIN_LEVELS = 1
_MAX_SORTED_PER_ROW = 4


class PresortedBuffers(NamedTuple):
    """The buffers of one thread. All are nearly empty if `max_sorted` is 0."""

    max_sorted: int  # The most rows that the tiles may have.
    holds_x: U8  # One element: 1 if the rows that were sorted last are all those of X.
    lists: SortedLists
    gains: ListGains
    small: SmallBuffers


class Subtree(NamedTuple):
    """A subtree to grow, and the parts of its tree that this needs."""

    root: Node
    bag_weight: float
    rows_in_x: U32  # By row of the root's tiles, if they are a compact copy. Otherwise empty.
    stack: Array  # The root's entry in the `NodeQueue`, followed by the free entries.
    bag: Bag
    out: TreeNodes
    X: DenseMatrix


def allocate_presorted(
    n_rows: int, n_features: int, n_values: int, rules: GrowthRules
) -> PresortedBuffers:
    """Return the buffers for bags of up to `n_rows` distinct rows."""
    applies = n_values == 1 and rules.max_features == ALL_FEATURES
    applies &= rules.max_leaves == NO_LEAF_LIMIT and rules.max_depth >= _MIN_LEVELS
    applies &= rules.screen and rules.max_pairwise_rows >= MAX_SMALL_ROWS
    max_sorted = min(MAX_LIST_ROWS, _MAX_SORTED_CELLS // n_features, _MAX_SORTED_PER_ROW * n_rows)
    if n_rows > max_sorted:  # X is too large, so only compact copies will be sorted.
        max_sorted = min(max_sorted, COMPACT_RANKS // n_features)
    if not applies or max_sorted <= MAX_SMALL_ROWS:
        max_sorted = n_features = 0
    n_rows = min(n_rows, max_sorted)
    return PresortedBuffers(
        max_sorted=max_sorted,
        holds_x=np.zeros(1, np.uint8),
        lists=allocate_lists(max_sorted, n_rows, n_features),
        gains=allocate_gains(n_rows, n_features),
        small=allocate_small(n_features),
    )


@inline
def can_presort(
    buffers: PresortedBuffers | None,
    criterion: Criterion,
    rules: GrowthRules,
    node: Node,
    depth: int,
) -> bool:
    """Return whether `grow_subtree` can grow the subtree of a node, and would be faster."""
    if buffers is None:
        return False
    if node.tiles.n_rows > min(buffers.max_sorted, _MAX_SORTED_PER_ROW * node.size):
        return False
    if criterion.kind != SQUARED_ERROR or rules.max_depth - depth < _MIN_LEVELS:
        return False
    too_heavy = 0
    for offset in range(0, node.size, LANES):
        too_heavy |= mask_to_bits(load_weights(node, offset) > MAX_ROW_WEIGHT)
    return too_heavy == 0


@inline
def renumber_rows(nodes: Array, rows_in_x: U32) -> None:
    """Make pending thresholds refer to rows of X, instead of rows of a compact copy."""
    for node in nodes:
        rows = float_bits(node["threshold"])
        below, above = rows_in_x[np.uint32(rows >> 32)], rows_in_x[np.uint32(rows & LOW_32_BITS)]
        node["threshold"] = pending_threshold(as_int(below), as_int(above))


@inline
def prefetch_cells(nodes: Array, X: DenseMatrix) -> None:
    """Start to load the cells that `set_thresholds` will read, since the lists have evicted X."""
    for node in nodes:
        rows = float_bits(node["threshold"])
        for row in rows >> 32, rows & LOW_32_BITS:
            if len(X.singles):
                prefetch(X.singles, row * X.n_features + feature_of(node))
            else:
                prefetch(X.doubles, row * X.n_features + feature_of(node))


@inline
def prefetch_ranks(tiles: RankTiles, rows: U32, size: int) -> None:
    """Start to load the ranks of some rows, which only their small subtrees will read."""
    for tile in range(0, tiles.n_features * tiles.n_rows, LANES * tiles.n_rows):
        for index in range(size):
            prefetch(tiles.ranks, tile + rows[index] * LANES)


@inline
def partition_node(lists: SortedLists, split: Split, start: int, size: int, depth: int) -> None:
    """Give a node's children their lists. `lists.by_row` must hold the split feature's ranks."""
    n_left, test = split.n_present_left + split.n_missing_left, (rank_mask(split), split.rank)
    parent = lists_of_node(lists, start, size, depth)
    left = lists_of_node(lists, start, n_left, depth + 1)
    right = lists_of_node(lists, start + n_left, size - n_left, depth + 1)
    counts = partition_lists(lists, test, parent, as_int(lists.counts[start]), left, right)
    lists.counts[start], lists.counts[start + n_left] = counts


@inline
def grow_nodes(
    buffers: PresortedBuffers,
    scan: ScanBuffers,
    cancel: U8,
    rules: GrowthRules,
    subtree: Subtree,
    n_nodes: int,
) -> tuple[int, int]:
    """Grow a subtree depth first, once its root has lists. Return as `grow_subtree` does."""
    root, bag_weight, _, stack, bag, out, _ = subtree
    lists, n_stacked, max_depth = buffers.lists, 1, as_int(0)
    while n_stacked:
        n_stacked -= 1
        entry = stack[np.uint32(n_stacked)]
        number, depth = entry["number"], as_int(entry["depth"])
        start, size = as_int(entry["start"]), as_int(entry["size"])
        offset = bag_offset(bag, start, depth)
        arrays = bag.rows[offset:], bag.weights[offset:], bag.targets[offset:]
        node = view_node(root, entry["key"], start, size, arrays, out.values[number])
        may_split = needs_search(rules, size, depth)
        if may_split and size <= MAX_SMALL_ROWS:
            n_nodes, depth = grow_small_subtree(
                buffers.small, rules, node, entry, bag_weight, out, n_nodes
            )
            if n_nodes == 0:
                return 0, 0
            max_depth = max(max_depth, depth)
            continue

        max_depth = max(max_depth, depth)
        summary = summarise_regression(node)
        write_summary(out, number, size, summary)
        write_leaf(out, number)
        if summary.pure or not may_split:
            continue
        start -= root.start
        place, count = lists_of_node(lists, start, size, depth), as_int(lists.counts[start])
        split = search_lists(lists, buffers.gains, scan, node, summary, place, count)
        if not gains_enough(split, summary, rules, bag_weight):
            continue
        if cancel[0] or n_nodes + 2 > len(out.nodes):
            return 0, 0

        offset = bag_offset(bag, node.start, depth + 1)
        below, above = partition(bag, node, split, scan.column.ranks, offset)
        threshold, missing_right = (
            pending_threshold(below, above),
            sends_missing_right(split, summary),
        )
        write_node(out.nodes[number], threshold, n_nodes, split.feature, missing_right)
        write_children(stack[np.uint32(n_stacked + 1)], entry, node, split, n_nodes, depth + 1)
        n_stacked += 2
        n_nodes += 2
        n_left = split.n_present_left + split.n_missing_left
        if size > _PREFETCH_ROWS >= n_left:
            prefetch_ranks(node.tiles, bag.rows[offset:], n_left)
        if size > _PREFETCH_ROWS >= size - n_left:
            prefetch_ranks(node.tiles, bag.rows[offset + n_left :], size - n_left)
        larger = max(n_left, size - n_left)
        if larger > MAX_SMALL_ROWS and needs_search(rules, larger, depth + 1):
            partition_node(lists, split, start, size, depth)
    return n_nodes, max_depth


@subroutine
def grow_subtree(
    buffers: PresortedBuffers | None,
    scan: ScanBuffers,
    cancel: U8,
    rules: GrowthRules,
    subtree: Subtree,
    n_nodes: int,
) -> tuple[int, int]:
    """Grow a subtree for which `can_presort` holds, in a tree that has `n_nodes` nodes so far.

    Return the tree's new number of nodes, and the depth of the subtree's deepest node. The number
    is 0 if the buffer for nodes is full or the fit was cancelled.
    """
    if buffers is None:
        return 0, 0
    root, nodes, is_copy = subtree.root, subtree.out.nodes, len(subtree.rows_in_x) > 0
    number, depth = subtree.stack[0]["number"], as_int(subtree.stack[0]["depth"])
    if is_copy or buffers.holds_x[0] != 1:
        sort_tiles(buffers.lists, root.tiles)
        buffers.holds_x[0] = not is_copy
    select_root(buffers.lists, root.tiles, root.rows, root.size, depth)
    end, max_depth = grow_nodes(buffers, scan, cancel, rules, subtree, n_nodes)
    if is_copy and end:
        renumber_rows(nodes[number : number + 1], subtree.rows_in_x)
        renumber_rows(nodes[n_nodes:end], subtree.rows_in_x)
    else:
        prefetch_cells(nodes[n_nodes:end], subtree.X)
    return end, max_depth
