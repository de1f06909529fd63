"""The main loop of the Gini grower.

It takes a node from the queue, finds the ranges of its features, searches a contingency table for
its best split, partitions its rows and queues its children. A small node's whole subtree is grown at
once by `subtree.py`.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.growing.bag import bag_offset
from fastbag.kernels.growing.gini.bag import (
    LabelledBag,
    NodeRows,
    RankRanges,
    allocate_labelled_bag,
    allocate_ranges,
    class_of,
    fill_labelled_bag,
    find_ranges,
    list_child_classes,
    list_root_classes,
    partition_rows,
    range_varies,
    read_classes,
)
from fastbag.kernels.growing.gini.node import NO_CANDIDATE, GiniNode, is_pure, loss_of
from fastbag.kernels.growing.gini.random_search import (
    RandomSearch,
    allocate_random_search,
    search_random,
)
from fastbag.kernels.growing.gini.search import TableSearch, allocate_table_search, search_tables
from fastbag.kernels.growing.gini.subtree import (
    LaneNode,
    SubtreeBuffers,
    allocate_subtree,
    grow_subtree,
)
from fastbag.kernels.growing.gini.transposed import MAX_TRANSPOSED_WEIGHT, ROW_LANES
from fastbag.kernels.growing.gini.writing import (
    GrowingTree,
    append_shares,
    gains_enough,
    loss_reduction,
    may_split,
    write_leaf,
    write_split,
)
from fastbag.kernels.growing.grow import TrainingArrays, TreeBatch, TreeBuffers, nodes_from
from fastbag.kernels.growing.node_queue import (
    NodeQueue,
    add_children,
    allocate_node_queue,
    has_next,
    pop_node,
    push_root,
    write_entry,
)
from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import I32, NO_LEAF_LIMIT, U8, GrowthRules, as_int
from fastbag.kernels.ranking.rank_rows import RankRows
from fastbag.kernels.sampling.hashing import random_bits
from fastbag.kernels.splitters.features import FeaturePool, choose_varying, reset_pool
from fastbag.kernels.splitters.ties import LEFT_KEY, RIGHT_KEY


class GiniGrower(NamedTuple):
    """The ranks that the Gini grower reads, and the buffers of one thread."""

    ranks: RankRows
    pool: FeaturePool
    cancel: U8
    bag: LabelledBag
    queue: NodeQueue
    ranges: RankRanges
    search: TableSearch
    subtree: SubtreeBuffers
    random: RandomSearch


def allocate_gini_grower(
    ranks: RankRows, pool: FeaturePool, cancel: U8, n_rows: int, n_classes: int, rules: GrowthRules
) -> GiniGrower:
    """Return a grower for bags of up to `n_rows` distinct rows."""
    return GiniGrower(
        ranks=ranks,
        pool=pool,
        cancel=cancel,
        bag=allocate_labelled_bag(n_rows),
        queue=allocate_node_queue(n_rows, rules),
        ranges=allocate_ranges(ranks.stride),
        search=allocate_table_search(n_rows, n_classes, int(np.diff(ranks.starts).max())),
        subtree=allocate_subtree(len(pool.multiplicity), len(pool.varying), rules.random),
        random=allocate_random_search(),
    )


@inline
def grow_gini_tree(
    grower: GiniGrower,
    data: TrainingArrays,
    rules: GrowthRules,
    key: np.uint64,
    counts: I32,
    buffers: TreeBuffers,
    root: int,
) -> tuple[int, int]:
    bag, queue, ranks, zero = grower.bag, grower.queue, grower.ranks, as_int(0)
    bag_size = fill_labelled_bag(bag, counts, data.weights, data.criterion.targets, ranks.stride)
    list_root_classes(bag, bag_size, data.criterion.class_ends[0])
    sums = read_classes(bag, zero, bag_size)[1]
    root_loss = loss_of(sums)
    min_weight = max(rules.min_rows_leaf, math.ceil(rules.min_weight_fraction * sums.weight))
    out = nodes_from(buffers.trees, root)
    tree = GrowingTree(
        out, buffers.sparse_values, root, ranks, rules, float(sums.weight), min_weight
    )
    max_subtree_rows = ROW_LANES if rules.max_leaves == NO_LEAF_LIMIT else 0
    n_nodes, tree_depth = zero + 1, zero
    push_root(queue, rules, key, bag_size)
    while has_next(queue):
        position, is_open = pop_node(queue)
        entry = queue.entries[position]
        key, number, depth = entry["key"], as_int(entry["number"]), as_int(entry["depth"])
        start, size = as_int(entry["start"]), as_int(entry["size"])
        offset = bag_offset(bag, start, depth)
        classes, sums = read_classes(bag, as_int(offset), size)
        lowest, highest = as_int(class_of(classes[0])), as_int(class_of(classes[len(classes) - 1]))
        write_leaf(tree, number, size, sums, highest)
        tree_depth = max(tree_depth, depth)
        view = NodeRows(bag.rows[offset:], bag.labels[offset:], classes, size)
        node = GiniNode(
            key, size, sums, len(classes), highest - lowest, rules.min_rows_leaf, min_weight
        )
        split = NO_CANDIDATE
        if is_open and may_split(tree, size, depth) and not is_pure(sums):
            if size <= max_subtree_rows and sums.weight <= MAX_TRANSPOSED_WEIGHT:
                n_nodes, depth = grow_subtree(
                    grower.subtree,
                    grower.pool,
                    tree,
                    view,
                    LaneNode(key, (1 << size) - 1, number, depth),
                    n_nodes,
                )
                tree_depth = max(tree_depth, depth)
                if n_nodes == 0 or grower.cancel[0]:
                    return 0, 0
                continue
            find_ranges(ranks, view.rows[:size], grower.ranges)
            subset = choose_varying(
                grower.pool, key, rules.max_features, range_varies, grower.ranges
            )
            if rules.random:
                split = search_random(
                    grower.random, node, ranks, view, grower.ranges, subset, grower.cancel
                )
            else:
                split = search_tables(
                    grower.search, node, ranks, view, grower.ranges, subset, grower.cancel
                )
            if grower.cancel[0] or n_nodes + 2 > len(out.nodes):
                return 0, 0
        is_leaf = not gains_enough(tree, node, split)
        append_shares(tree, number, classes, sums.weight, is_leaf)
        if is_leaf:
            continue

        destination = as_int(bag_offset(bag, start, depth + 1))
        sides = partition_rows(ranks, bag, as_int(offset), size, split.place, destination)
        left_weight = list_child_classes(bag, classes, destination, sides.n_left, size)
        write_split(tree, number, n_nodes, split.place, sides, 2 * left_weight <= sums.weight)
        left, right = add_children(queue, n_nodes, loss_reduction(node, split) / root_loss)
        left_key, right_key = (
            random_bits(key, as_int(LEFT_KEY)),
            random_bits(key, as_int(RIGHT_KEY)),
        )
        write_entry(queue.entries[left], left_key, n_nodes, start, sides.n_left, depth + 1)
        write_entry(
            queue.entries[right],
            right_key,
            n_nodes + 1,
            start + sides.n_left,
            size - sides.n_left,
            depth + 1,
        )
        n_nodes += 2
    if buffers.sparse_values.size[0] > len(buffers.sparse_values.nodes):
        return 0, 0
    return n_nodes, tree_depth


@kernel
def grow_gini_trees(
    data: TrainingArrays,
    rules: GrowthRules,
    workspace: GiniGrower,
    batch: TreeBatch,
    buffers: TreeBuffers,
) -> int:
    root = as_int(0)
    for tree in range(len(batch.keys)):
        if root == len(buffers.trees.nodes):
            return tree
        reset_pool(workspace.pool, batch.features[tree])
        key, counts = batch.keys[tree], batch.counts[tree]
        size, depth = grow_gini_tree(workspace, data, rules, key, counts, buffers, root)
        if size == 0:
            return tree
        batch.sizes[tree], batch.depths[tree] = size, depth
        batch.value_ends[tree] = buffers.sparse_values.size[0]
        root += size
    return len(batch.keys)
