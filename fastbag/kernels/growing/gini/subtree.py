"""Grow the whole subtree of a node of at most 32 rows, from one transposed copy of them."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.growing.gini.bag import NodeRows, Partition, class_of
from fastbag.kernels.growing.gini.node import NO_RANK_SPLIT, ClassSums, gain_unit, is_pure
from fastbag.kernels.growing.gini.sets import lanes_of_left_set, list_lanes, search_listed
from fastbag.kernels.growing.gini.small_search import (
    SmallSearch,
    allocate_small_search,
    search_best_lanes,
    search_random_lanes,
)
from fastbag.kernels.growing.gini.transposed import (
    ROW_LANES,
    TransposedRows,
    allocate_transposed,
    column_varies,
    lanes_on_left,
    list_classes,
    load_rows,
    lowest_rank,
    sum_sides,
    transpose,
)
from fastbag.kernels.growing.gini.writing import (
    GiniTree,
    append_share,
    append_shares,
    gini_node,
    may_split,
    write_class_leaf,
    write_rank_split,
    write_set_split,
)
from fastbag.kernels.growing.steps import decreases_enough
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import Array, as_int
from fastbag.kernels.nodes import has_sparse_values
from fastbag.kernels.ranking.rank_rows import NAN_RANK
from fastbag.kernels.sampling.hashing import random_bits
from fastbag.kernels.splitters.features import FeaturePool, choose_varying
from fastbag.kernels.splitters.level_table import (
    LevelTable,
    count_levels,
    has_categories,
    set_aside_categorical,
)
from fastbag.kernels.splitters.ties import LEFT_KEY, RIGHT_KEY
from fastbag.kernels.vectors import lanes as simd


class LaneNode(NamedTuple):
    """A node of the subtree."""

    key: np.uint64
    lanes: int
    number: int
    depth: int


class SubtreeBuffers(NamedTuple):
    """The buffers for one subtree."""

    rows: TransposedRows
    search: SmallSearch
    stack: Array  # Of records like `LaneNode`: the nodes that are waiting for a search.


def allocate_subtree(n_features: int, n_slots: int, is_random: bool) -> SubtreeBuffers:
    record = np.dtype([("key", np.uint64), *((name, np.int64) for name in LaneNode._fields[1:])])
    rows = allocate_transposed(n_features, with_values=is_random)
    return SubtreeBuffers(rows, allocate_small_search(n_slots), np.empty(ROW_LANES + 1, record))


@inline
def put_node(stack: Array, position: int, node: LaneNode) -> None:
    entry = stack[np.uint32(position)]
    entry["key"], entry["lanes"], entry["number"], entry["depth"] = node


@inline
def add_child(
    buffers: SubtreeBuffers,
    tree: GiniTree,
    top: int,
    child: LaneNode,
    sums: ClassSums,
    last_class: int,
) -> int:
    """Write a child as a leaf, and stack it unless it is pure. Return the new size of the stack.

    `sums.last` is the weight of `last_class`. Purity is unpredictable, so it causes no branch.
    """
    if has_sparse_values(tree.nodes):
        class_index = as_int(buffers.rows.class_indices[np.uint32(simd.lowest_bit(child.lanes))])
        append_share(tree, child.number, class_index, 1.0, is_pure(sums))
    write_class_leaf(tree, child.number, simd.count_bits(child.lanes), sums, last_class)
    put_node(buffers.stack, top, child)
    return top + (not is_pure(sums))


@inline
def grow_small_subtree(
    buffers: SubtreeBuffers,
    pool: FeaturePool,
    levels: LevelTable,
    tree: GiniTree,
    view: NodeRows,
    root: LaneNode,
    n_nodes: int,
) -> tuple[int, int]:
    """Grow the subtree of an impure node that is already written as a leaf, depth first.

    The result is the new number of nodes in the tree, or 0 if they do not fit, and the depth of the
    subtree's deepest node.
    """
    rows, rules = buffers.rows, tree.rules
    transpose(rows, tree.ranks, view)
    put_node(buffers.stack, as_int(0), root)
    top, max_depth = as_int(1), root.depth
    while top:
        top -= 1
        entry = buffers.stack[np.uint32(top)]
        key, lanes, number, depth = entry["key"], entry["lanes"], entry["number"], entry["depth"]
        sums, n_classes, class_span = list_classes(rows, lanes)
        size = simd.count_bits(lanes)
        node = gini_node(tree, key, size, sums, n_classes, class_span)
        split = NO_RANK_SPLIT
        if may_split(rules, size, depth):
            subset = choose_varying(
                pool, key, rules.max_features, column_varies, (rows.ranks, lanes)
            )
            n_categorical = as_int(0)
            if has_categories(levels):
                subset, n_categorical = set_aside_categorical(levels, subset, pool.varying)
            if rules.random:
                split = search_random_lanes(buffers.search, rows, tree.ranks, node, lanes, subset)
            else:
                split = search_best_lanes(buffers.search, rows, node, lanes, subset)
            for feature in levels.features[:n_categorical]:
                count = list_lanes(levels, rows, lanes, as_int(feature))
                split = search_listed(levels, count, node, as_int(feature), rules.random, split)
        is_leaf = not decreases_enough(split.gain, gain_unit(node), rules, float(tree.sums.weight))
        append_shares(tree, number, rows.classes[:n_classes], sums.weight, is_leaf)
        if is_leaf:
            continue
        if n_nodes + 2 > len(tree.nodes.nodes):
            return as_int(0), max_depth

        place = split.place
        is_set_split = count_levels(levels, place.feature) > 0
        if is_set_split:
            left_lanes = lanes_of_left_set(levels, rows, place.feature) & lanes
        else:
            left_lanes = lanes_on_left(rows, place) & lanes
        left, right = sum_sides(rows, node, left_lanes)
        if is_set_split:
            write_set_split(tree, levels, number, n_nodes, place.feature)
        else:
            ranks = load_rows(rows.ranks, place.feature)
            has_missing = simd.mask_to_bits(ranks == NAN_RANK) & lanes != 0
            above = lowest_rank(ranks, lanes ^ left_lanes)
            sides = Partition(simd.count_bits(left_lanes), place.rank, above, has_missing)
            write_rank_split(tree, number, n_nodes, place, sides, left.weight <= right.weight)
        last_class = as_int(class_of(rows.classes[np.uint32(n_classes - 1)]))
        right_lanes = lanes ^ left_lanes
        child = LaneNode(random_bits(key, as_int(RIGHT_KEY)), right_lanes, n_nodes + 1, depth + 1)
        top = add_child(buffers, tree, top, child, right, last_class)
        child = LaneNode(random_bits(key, as_int(LEFT_KEY)), left_lanes, n_nodes, depth + 1)
        top = add_child(buffers, tree, top, child, left, last_class)
        n_nodes, max_depth = n_nodes + 2, max(max_depth, depth + 1)
    return n_nodes, max_depth
