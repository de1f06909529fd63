"""The main loop of the Gini grower.

It takes a node from the queue, finds the ranges of its features, searches a contingency table for
its best split, partitions its rows and queues its children. A small node's whole subtree is grown
at once by `subtree.py`.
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
from fastbag.kernels.growing.gini.node import (
    NO_RANK_SPLIT,
    GiniNode,
    RankSplit,
    gain_unit,
    is_pure,
    loss_of,
)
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
    grow_small_subtree,
)
from fastbag.kernels.growing.gini.transposed import MAX_TRANSPOSED_WEIGHT, ROW_LANES
from fastbag.kernels.growing.gini.writing import (
    GiniTree,
    append_shares,
    gini_node,
    may_split,
    write_class_leaf,
    write_rank_split,
    write_set_split,
)
from fastbag.kernels.growing.node_queue import (
    NodeQueue,
    add_children,
    allocate_node_queue,
    has_next,
    pop_node,
    push_root,
)
from fastbag.kernels.growing.steps import decreases_enough, write_children
from fastbag.kernels.growing.trees import TrainingArrays, TreeTask
from fastbag.kernels.jit import inline, with_methods
from fastbag.kernels.layout import NO_LEAF_LIMIT, U8, GrowthRules, as_int
from fastbag.kernels.level_sets import has_overflowed
from fastbag.kernels.ranking.rank_rows import RankRows
from fastbag.kernels.splitters.features import (
    FeaturePool,
    FeatureSubset,
    choose_varying,
    reset_pool,
)
from fastbag.kernels.splitters.floating.gains import SUM_ROUNDING
from fastbag.kernels.splitters.level_table import (
    LevelTable,
    count_levels,
    has_categories,
    set_aside_categorical,
)


@with_methods
class GiniGrower(NamedTuple):
    """The `TreeGrower` for Gini impurity: the ranks that it reads, and one thread's buffers."""

    ranks: RankRows
    pool: FeaturePool
    cancel: U8
    bag: LabelledBag
    queue: NodeQueue
    ranges: RankRanges
    search: TableSearch
    subtree: SubtreeBuffers
    random: RandomSearch
    levels: LevelTable  # It has categories only with two classes.

    def grow_tree(
        self, data: TrainingArrays, rules: GrowthRules, task: TreeTask
    ) -> tuple[int, int]:
        return grow_gini_tree(self, data, rules, task)


def allocate_gini_grower(
    ranks: RankRows,
    pool: FeaturePool,
    levels: LevelTable,
    cancel: U8,
    n_rows: int,
    n_classes: int,
    rules: GrowthRules,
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
        levels=levels,
    )


@inline
def start_tree(
    grower: GiniGrower, data: TrainingArrays, rules: GrowthRules, task: TreeTask
) -> GiniTree:
    """Fill the bag, and queue the root."""
    bag, ranks, criterion = grower.bag, grower.ranks, data.criterion
    size = fill_labelled_bag(bag, task.counts, data.weights, criterion.targets, ranks.stride)
    list_root_classes(bag, size, criterion.class_ends[0])
    reset_pool(grower.pool, task.features)
    push_root(grower.queue, rules, task.key, size)
    sums = read_classes(bag, as_int(0), size)[1]
    min_weight = rules.min_weight_fraction * sums.weight
    if rules.random:  # As the floating-point splitters do.
        min_weight *= 1 - SUM_ROUNDING
    min_weight = max(rules.min_rows_leaf, math.ceil(min_weight))
    return GiniTree(
        task.out, task.sparse_values, task.root, ranks, rules, sums, min_weight, task.level_lists
    )


@inline
def find_split(grower: GiniGrower, rules: GrowthRules, node: GiniNode, view: NodeRows) -> RankSplit:
    """Draw the features of a node outside any small subtree, and return its best split."""
    ranks, ranges, cancel = grower.ranks, grower.ranges, grower.cancel
    find_ranges(ranks, view.rows[: view.size], ranges)
    subset = choose_varying(grower.pool, node.key, rules.max_features, range_varies, ranges)
    levels, best = grower.levels, NO_RANK_SPLIT
    if rules.random:
        n_categorical = as_int(0)
        if has_categories(levels):
            subset, n_categorical = set_aside_categorical(levels, subset, grower.pool.varying)
        best = search_random(grower.random, node, ranks, view, ranges, subset, cancel)
        subset = FeatureSubset(n_categorical, True, levels.features)  # Sets need a count by level.
    return search_tables(
        grower.search, levels, node, ranks, view, ranges, subset, cancel, rules.random, best
    )


@inline
def grow_gini_tree(
    grower: GiniGrower, data: TrainingArrays, rules: GrowthRules, task: TreeTask
) -> tuple[int, int]:
    """Do what `TreeGrower.grow_tree` describes."""
    bag, queue, tree = grower.bag, grower.queue, start_tree(grower, data, rules, task)
    # Best-first growth interleaves many subtrees.
    max_subtree_rows = ROW_LANES if rules.max_leaves == NO_LEAF_LIMIT else 0
    n_nodes, tree_depth = as_int(1), as_int(0)
    while has_next(queue):
        position, is_open = pop_node(queue)
        entry = queue.entries[position]
        key, number, depth = entry["key"], as_int(entry["number"]), as_int(entry["depth"])
        start, size = as_int(entry["start"]), as_int(entry["size"])
        offset = bag_offset(bag.rows, start, depth)
        classes, sums = read_classes(bag, as_int(offset), size)
        lowest, highest = as_int(class_of(classes[0])), as_int(class_of(classes[-1]))
        write_class_leaf(tree, number, size, sums, highest)
        tree_depth = max(tree_depth, depth)
        view = NodeRows(bag.rows[offset:], bag.labels[offset:], classes, size)
        node = gini_node(tree, key, size, sums, len(classes), highest - lowest)
        split = NO_RANK_SPLIT
        if is_open and may_split(rules, size, depth) and not is_pure(sums):
            if size <= max_subtree_rows and sums.weight <= MAX_TRANSPOSED_WEIGHT:
                root = LaneNode(key, (1 << size) - 1, number, depth)
                n_nodes, depth = grow_small_subtree(
                    grower.subtree, grower.pool, grower.levels, tree, view, root, n_nodes
                )
                tree_depth = max(tree_depth, depth)
                if n_nodes == 0 or grower.cancel[0]:
                    return 0, 0
                continue
            split = find_split(grower, rules, node, view)
            if grower.cancel[0] or n_nodes + 2 > len(task.out.nodes):
                return 0, 0
        is_leaf = not decreases_enough(split.gain, gain_unit(node), rules, float(tree.sums.weight))
        append_shares(tree, number, classes, sums.weight, is_leaf)
        if is_leaf:
            continue

        destination = as_int(bag_offset(bag.rows, start, depth + 1))
        place, levels = split.place, grower.levels
        is_set_split = count_levels(levels, place.feature) > 0
        if is_set_split:
            sides = partition_rows(grower.ranks, bag, view, place, destination, levels.sides)
        else:
            sides = partition_rows(grower.ranks, bag, view, place, destination, None)
        left_weight = list_child_classes(bag, classes, destination, sides.n_left, size)
        if is_set_split:
            write_set_split(tree, levels, number, n_nodes, place.feature)
        else:
            write_rank_split(tree, number, n_nodes, place, sides, 2 * left_weight <= sums.weight)
        children = add_children(
            queue, n_nodes, split.gain * gain_unit(node) ** 2 / loss_of(tree.sums)
        )
        left, right = queue.entries[children[0]], queue.entries[children[1]]
        write_children(
            left, right, key, range(start, start + size), sides.n_left, n_nodes, depth + 1
        )
        n_nodes += 2
    has_lost_values = task.sparse_values.size[0] > len(task.sparse_values.nodes)
    return 0 if has_lost_values or has_overflowed(task.level_lists) else n_nodes, tree_depth
