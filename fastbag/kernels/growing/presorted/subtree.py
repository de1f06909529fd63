"""The main loop of a presorted subtree. It hands its small nodes to `batched/`."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.integer_sums import summarise_regression
from fastbag.kernels.growing.bag import bag_offset, partition, rank_mask
from fastbag.kernels.growing.batched.grow import Batches, defer_subtree
from fastbag.kernels.growing.batched.output import GrowingTree, write_split
from fastbag.kernels.growing.presorted.choice import PresortedBuffers
from fastbag.kernels.growing.presorted.lists import (
    SortedLists,
    lists_of_node,
    partition_lists,
    select_root,
    sort_tiles,
)
from fastbag.kernels.growing.presorted.search import (
    search_lists,
)
from fastbag.kernels.growing.steps import (
    gains_enough,
    rows_on_left,
    view_node,
    write_children,
    write_leaf,
    write_summary,
)
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import (
    U8,
    U32,
    Array,
    GrowthRules,
    Node,
    Split,
    as_int,
)
from fastbag.kernels.splitters.window import ScanBuffers


class Subtree(NamedTuple):
    """A subtree to grow, and the general grower's buffers that it borrows."""

    root: Node
    stack: Array  # The root's entry in the `NodeQueue`, followed by the free entries.
    scan: ScanBuffers
    cancel: U8
    rows_in_x: U32  # By row of the root's tiles, if they are a compact copy. Otherwise empty.


@inline
def partition_node(lists: SortedLists, split: Split, start: int, size: int, depth: int) -> None:
    """Give a node's children their lists. `lists.by_row` must hold the split feature's ranks."""
    n_left, test = rows_on_left(split), (rank_mask(split), split.rank)
    parent = lists_of_node(lists, start, size, depth)
    left = lists_of_node(lists, start, n_left, depth + 1)
    right = lists_of_node(lists, start + n_left, size - n_left, depth + 1)
    counts = partition_lists(lists, test, parent, as_int(lists.counts[start]), left, right)
    lists.counts[start], lists.counts[start + n_left] = counts


@inline
def grow_nodes(
    buffers: PresortedBuffers,
    batches: Batches,
    rules: GrowthRules,
    subtree: Subtree,
    tree: GrowingTree,
    n_nodes: int,
) -> tuple[int, int]:
    """Grow a subtree depth first, once its root has lists. Return as `grow_subtree` does."""
    root, stack, scan, cancel, rows_in_x = subtree
    lists, bag, out = buffers.lists, tree.bag, tree.out
    n_stacked, max_depth = 1, as_int(0)
    while n_stacked:
        n_stacked -= 1
        entry = stack[np.uint32(n_stacked)]
        number, depth = entry["number"], as_int(entry["depth"])
        start, size = as_int(entry["start"]), as_int(entry["size"])
        if 2 <= size <= batches.max_rows:
            n_nodes, depth = defer_subtree(batches, rules, tree, entry, rows_in_x, n_nodes)
            if n_nodes == 0:
                return 0, 0
            max_depth = max(max_depth, depth)
            continue

        max_depth, offset = max(max_depth, depth), bag_offset(bag.rows, start, depth)
        arrays = bag.rows[offset:], bag.weights[offset:], bag.targets[offset:]
        node = view_node(root, entry["key"], start, size, arrays, out.values[number])
        summary = summarise_regression(node)
        write_summary(out, number, size, summary)
        write_leaf(out, number)
        if summary.pure or depth >= rules.max_depth:
            continue
        start -= root.start
        place, count = lists_of_node(lists, start, size, depth), as_int(lists.counts[start])
        split = search_lists(lists, buffers.gains, scan, node, summary, place, count)
        if not gains_enough(split, summary, rules, tree.bag_weight):
            continue
        if cancel[0] or n_nodes + 2 > len(out.nodes):
            return 0, 0

        offset = bag_offset(bag.rows, node.start, depth + 1)
        nearest_rows = partition(bag, node, split, scan.column.ranks, offset)
        if len(rows_in_x):
            nearest_rows = as_int(rows_in_x[nearest_rows[0]]), as_int(rows_in_x[nearest_rows[1]])
        write_split(tree, number, n_nodes, split, summary, nearest_rows)
        rows, n_left = range(node.start, node.start + size), rows_on_left(split)
        write_children(
            stack[np.uint32(n_stacked + 1)], entry, node.key, rows, n_left, n_nodes, depth + 1
        )
        n_stacked += 2
        n_nodes += 2
        larger = max(n_left, size - n_left)
        if larger > batches.max_rows and depth + 1 < rules.max_depth:
            partition_node(lists, split, start, size, depth)
    return n_nodes, max_depth


@subroutine
def grow_subtree(
    buffers: PresortedBuffers | None,
    batches: Batches | None,
    rules: GrowthRules,
    subtree: Subtree,
    tree: GrowingTree,
    n_nodes: int,
) -> tuple[int, int]:
    """Grow a subtree for which `can_presort` holds, in a tree that has `n_nodes` nodes so far.

    Return the tree's new number of nodes, and the depth of the subtree's deepest node. The number
    is 0 if the buffer for nodes is full or the fit was cancelled.
    """
    if buffers is None or batches is None:
        return 0, 0
    root, is_copy = subtree.root, len(subtree.rows_in_x) > 0
    if is_copy or buffers.holds_x[0] != 1:
        sort_tiles(buffers.lists, root.tiles)
        buffers.holds_x[0] = not is_copy
    select_root(buffers.lists, root.tiles, root.rows, root.size, as_int(subtree.stack[0]["depth"]))
    return grow_nodes(buffers, batches, rules, subtree, tree, n_nodes)
