"""Grow decision trees by recursive partitioning (CART: Breiman et al., 1984).

`grow_tree` is the main loop. It takes a node from the queue, summarises it, asks the splitter for
its best split, partitions its rows and queues its children. Numba compiles the loop once for each
type of splitter. Where it can, it hands a regression subtree to `presorted/` or to `batched/`.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.monotonic import clip_value, direction_of
from fastbag.kernels.criteria.summary import Criterion
from fastbag.kernels.growing.bag import bag_offset, fill_bag, partition
from fastbag.kernels.growing.batched.grow import (
    defer_subtree,
    finish_batches,
    start_batches,
)
from fastbag.kernels.growing.batched.output import GrowingTree
from fastbag.kernels.growing.compact import compact_rows, is_worth_compacting, max_rows_to_compact
from fastbag.kernels.growing.node_queue import (
    add_children,
    has_next,
    pop_node,
    push_root,
)
from fastbag.kernels.growing.presorted.choice import can_presort, note_leaf_size
from fastbag.kernels.growing.presorted.subtree import Subtree, grow_subtree
from fastbag.kernels.growing.sparse_values import SparseValueBuffer, append_classes
from fastbag.kernels.growing.steps import (
    gains_enough,
    sends_missing_right,
    write_children,
    write_leaf,
    write_summary,
)
from fastbag.kernels.growing.threshold_queue import flush_thresholds, queue_threshold
from fastbag.kernels.growing.workspace import GrowerWorkspace
from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import (
    F64,
    I32,
    I64,
    NO_SPLIT,
    U32,
    U64,
    Array,
    GrowthRules,
    Node,
    RankTiles,
    as_int,
)
from fastbag.kernels.matrix import Matrix
from fastbag.kernels.nodes import TreeNodes, has_sparse_values, write_node
from fastbag.kernels.splitters.features import reset_pool


class TrainingArrays(NamedTuple):
    """The training set, in the form that the grower reads."""

    tiles: RankTiles  # Empty if the splitter reads X in another form.
    X: Matrix
    weights: F64  # By row: its weight in the criterion. Empty if all weights are equal.
    criterion: Criterion


class TreeBatch(NamedTuple):
    """The trees to grow, with an element or a row for each. The last three fields are outputs."""

    keys: U64  # The random key of the root.
    counts: I32  # Shape (trees, rows): how often each row was drawn.
    features: U32  # Shape (trees, pool size): the features that the tree may use.
    sizes: I64  # The number of nodes.
    depths: I64
    value_ends: I64  # The size of the `SparseValueBuffer` once the tree is finished.


class TreeBuffers(NamedTuple):
    """The buffers to which finished trees are written."""

    trees: TreeNodes
    sparse_values: SparseValueBuffer


@inline
def bound_children(left: Array, right: Array, node: Node, direction: float, middle: float) -> None:
    """Give the children the node's range of predictions, divided at `middle` if constrained."""
    left["min_value"] = middle if direction < 0 else node.min_value
    left["max_value"] = middle if direction > 0 else node.max_value
    right["min_value"] = middle if direction > 0 else node.min_value
    right["max_value"] = middle if direction < 0 else node.max_value


@inline
def nodes_from(trees: TreeNodes, root: int) -> TreeNodes:
    """Return views of the node arrays that begin at `root`."""
    return TreeNodes(
        trees.nodes[root:],
        trees.values[root:],
        trees.sizes[root:],
        trees.weights[root:],
        trees.impurities[root:],
        trees.close_sides[root:],
    )


@inline
def grow_tree(
    data: TrainingArrays,
    rules: GrowthRules,
    workspace: GrowerWorkspace,
    key: np.uint64,
    counts: I32,
    buffers: TreeBuffers,
    root: int,
) -> tuple[int, int]:
    """Grow one tree into `buffers` from node `root` on, and return its node count and depth.

    The count is 0 if a buffer is full or the fit was cancelled.
    """
    out = nodes_from(buffers.trees, root)
    bag, queue, splitter = workspace.bag, workspace.queue, workspace.splitter
    thresholds, batches, presorted = workspace.thresholds, workspace.batches, workspace.presorted
    criterion, sparse_values = data.criterion, buffers.sparse_values
    bag_size, bag_weight = fill_bag(bag, counts, data.weights, criterion.targets)
    tiles, compact, column = data.tiles, workspace.compact, splitter.scan.column
    max_rows = max_rows_to_compact(tiles, rules, criterion)
    tree_depth = compacted_until = as_int(0)
    n_nodes = as_int(1)
    root_loss = root_unit = 1.0
    thresholds.size[0] = 0
    tree = GrowingTree(out, bag_weight, data.X, data.tiles, bag, thresholds)
    max_deferred = start_batches(batches, criterion)
    push_root(queue, rules, key, bag_size)
    while has_next(queue):
        position, may_split = pop_node(queue)
        entry = queue.entries[position]
        number, depth = as_int(entry["number"]), as_int(entry["depth"])
        start, size = as_int(entry["start"]), as_int(entry["size"])
        offset = bag_offset(bag, start, depth)
        if start >= compacted_until:  # The node is outside the last compacted subtree.
            tiles = data.tiles
            if is_worth_compacting(size, rules.max_depth - depth, max_rows):
                tiles = compact_rows(compact, tiles, bag.rows[offset:], size)
                compacted_until = start + size
        node = Node(
            key=entry["key"],
            start=start,
            size=size,
            tiles=tiles,
            rows=bag.rows[offset:],
            weights=bag.weights[offset:],
            targets=bag.targets[offset:],
            min_rows=rules.min_rows_leaf,
            min_weight=rules.min_weight_fraction * bag_weight,
            min_value=entry["min_value"],
            max_value=entry["max_value"],
            value=workspace.value if has_sparse_values(out) else out.values[number],
            residuals=workspace.residuals,
            classes=workspace.classes,
        )
        is_small = 2 <= size <= max_deferred
        if is_small or (max_deferred > 0 and can_presort(presorted, node)):
            rows_in_x = compact.rows[: tiles.n_rows if start < compacted_until else 0]
            if is_small:
                n_nodes, depth = defer_subtree(batches, rules, tree, entry, rows_in_x, n_nodes)
            else:
                subtree = Subtree(
                    node, queue.entries[position:], splitter.scan, splitter.cancel, rows_in_x
                )
                n_nodes, depth = grow_subtree(presorted, batches, rules, subtree, tree, n_nodes)
            if n_nodes == 0:
                return 0, 0
            tree_depth = max(tree_depth, depth)
            continue
        summary = splitter.sums.summarise(criterion, splitter.scan.sorter, node)
        if len(criterion.directions):
            clip_value(node)
        write_summary(out, number, size, summary)
        tree_depth = max(tree_depth, depth)
        if depth == 0:
            root_loss, root_unit = summary.loss, summary.unit

        split = NO_SPLIT
        may_split &= depth < rules.max_depth and size >= rules.min_rows_split
        if may_split and not summary.pure:
            split = splitter.find_split(criterion, rules, node, summary)
            if splitter.cancel[0] or n_nodes + 2 > len(out.nodes):
                return 0, 0
        is_leaf = not gains_enough(split, summary, rules, bag_weight)
        is_recorded = has_sparse_values(out) and (is_leaf or sparse_values.keep_inner)
        if is_recorded and not append_classes(sparse_values, root + number, node):
            return 0, 0
        if is_leaf:
            write_leaf(out, number)
            continue

        below, above = partition(bag, node, split, column.ranks, bag_offset(bag, start, depth + 1))
        if start < compacted_until:
            below, above = as_int(compact.rows[below]), as_int(compact.rows[above])
        out.close_sides[number] = column.close_sides[0]
        missing_right = sends_missing_right(split, summary)
        write_node(out.nodes[number], column.threshold[0], n_nodes, split.feature, missing_right)
        if not rules.random:
            queue_threshold(thresholds, out, data.X, number, below, above)
        relative_gain = split.gain / root_loss * (summary.unit / root_unit) ** 2
        children = add_children(queue, n_nodes, relative_gain)
        left, right = queue.entries[children[0]], queue.entries[children[1]]
        write_children(left, right, node, split, n_nodes, depth + 1)
        direction = direction_of(criterion, split.feature)
        bound_children(left, right, node, direction, column.middle_value[0])
        n_nodes += 2
    if max_deferred:
        n_nodes, depth = finish_batches(batches, rules, tree, n_nodes)
        tree_depth = max(tree_depth, depth)
    flush_thresholds(thresholds, out.nodes, out.close_sides, data.X)
    note_leaf_size(presorted, bag_size, n_nodes)
    return n_nodes, tree_depth


@kernel
def grow_trees(
    data: TrainingArrays,
    rules: GrowthRules,
    workspace: GrowerWorkspace,
    batch: TreeBatch,
    buffers: TreeBuffers,
) -> int:
    """Grow a batch of trees into `buffers`, end to end, and return how many were finished.

    That is fewer than asked for if a buffer is full or the fit was cancelled. The outputs in
    `batch` are filled in for the finished trees.
    """
    root = as_int(0)
    for tree in range(len(batch.keys)):
        if root == len(buffers.trees.nodes):
            return tree
        reset_pool(workspace.splitter.pool, batch.features[tree])
        key, counts = batch.keys[tree], batch.counts[tree]
        size, depth = grow_tree(data, rules, workspace, key, counts, buffers, root)
        if size == 0:
            return tree
        batch.sizes[tree], batch.depths[tree] = size, depth
        batch.value_ends[tree] = buffers.sparse_values.size[0]
        root += size
    return len(batch.keys)
