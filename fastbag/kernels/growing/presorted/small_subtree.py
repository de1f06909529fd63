"""Grow a subtree of at most eight rows, in which a node is a bit mask and no row is ever moved.

Most splits of a full tree lie in such subtrees, where mispredicted branches cost more than sums do.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.integer_sums import pure_int_summary, summarise_regression
from fastbag.kernels.growing.presorted.output import GrowingTree, write_split
from fastbag.kernels.growing.presorted.small_search import (
    SplitMasks,
    allocate_masks,
    read_subtree,
    search_masks,
)
from fastbag.kernels.growing.steps import (
    gains_enough,
    needs_search,
    view_node,
    write_leaf,
    write_summary,
)
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, U32, Array, GrowthRules, Node, as_int
from fastbag.kernels.nodes import TreeNodes
from fastbag.kernels.sampling.hashing import random_bits
from fastbag.kernels.splitters.ties import LEFT_KEY, RIGHT_KEY
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, store
from fastbag.kernels.vectors.memory import aligned_empty
from fastbag.kernels.vectors.selection import ALL_LANES, compress

MAX_SMALL_ROWS = LANES
_FIELDS = [(name, np.uint32) for name in ("number", "members", "depth")]
_PENDING = np.dtype([("key", np.uint64), *_FIELDS], align=True)


class SmallBuffers(NamedTuple):
    """The buffers for growing a small subtree."""

    masks: SplitMasks
    stack: Array  # The nodes that are waiting.
    rows: U32  # By index in the current node, like the next two.
    weights: F64
    targets: F64


def allocate_small(n_features: int) -> SmallBuffers:
    return SmallBuffers(
        masks=allocate_masks(n_features),
        stack=np.empty(MAX_SMALL_ROWS, _PENDING),
        rows=aligned_empty(LANES, np.uint32),
        weights=aligned_empty(LANES),
        targets=aligned_empty(LANES),
    )


@inline
def write_pending(entry: Array, key: np.uint64, number: int, members: int, depth: int) -> None:
    entry["key"], entry["number"], entry["members"], entry["depth"] = key, number, members, depth


@inline
def write_single_row(out: TreeNodes, number: int, root: Node, members: int) -> None:
    """Write the leaf that holds just the first of `members`."""
    index, at = np.uint32(simd.lowest_bit(members)), np.uint32(number)
    write_summary(out, at, as_int(1), pure_int_summary(root.weights[index]))
    out.values[at, 0] = root.targets[index]
    write_leaf(out, at)


@inline
def grow_small_subtree(
    buffers: SmallBuffers,
    rules: GrowthRules,
    root: Node,
    entry: Array,
    tree: GrowingTree,
    n_nodes: int,
) -> tuple[int, int]:
    """Grow the subtree of `root`, whose queue entry is `entry`. Return as `grow_subtree` does."""
    subtree, stack, out = read_subtree(buffers.masks, root), buffers.stack, tree.out
    max_depth = as_int(entry["depth"])
    write_pending(stack[0], root.key, as_int(entry["number"]), (1 << root.size) - 1, max_depth)
    n_stacked = 1
    while n_stacked:
        n_stacked -= 1
        pending = stack[np.uint32(n_stacked)]
        number, depth = pending["number"], as_int(pending["depth"])
        members = as_int(pending["members"]) & ALL_LANES  # So LLVM knows that loops run once.
        # The rows are summed in the same lanes as in any other node, which gives the same bits.
        store(buffers.rows, 0, compress(subtree.rows, members))
        store(buffers.weights, 0, compress(subtree.weights, members))
        store(buffers.targets, 0, compress(subtree.targets, members))
        size, arrays = simd.count_bits(members), (buffers.rows, buffers.weights, buffers.targets)
        node = view_node(root, pending["key"], root.start, size, arrays, out.values[number])
        summary = summarise_regression(node)
        write_summary(out, number, size, summary)
        write_leaf(out, number)
        if summary.pure or not needs_search(rules, size, depth):
            continue
        split, left, below, above = search_masks(buffers.masks, subtree, node, summary, members)
        if not gains_enough(split, summary, rules, tree.bag_weight):
            continue
        if n_nodes + 2 > len(out.nodes):
            return 0, 0
        rows = as_int(root.rows[np.uint32(below)]), as_int(root.rows[np.uint32(above)])
        write_split(tree, number, n_nodes, split, summary, rows)
        # To avoid a branch, each child is both written as a single row and put on the stack. It
        # stays there, and is written again later, only if it has more rows.
        for child, side, stream in (
            (n_nodes + 1, members ^ left, as_int(RIGHT_KEY)),
            (n_nodes, left, as_int(LEFT_KEY)),
        ):
            write_single_row(out, child, root, side)
            key = random_bits(node.key, stream)
            write_pending(stack[np.uint32(n_stacked)], key, child, side, depth + 1)
            n_stacked += side & (side - 1) != 0
        n_nodes += 2
        max_depth = max(max_depth, depth + 1)
    return n_nodes, max_depth
