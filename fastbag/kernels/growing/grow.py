"""Grow trees, node by node."""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.monotonic import clip_value, direction_of
from fastbag.kernels.criteria.summary import Criterion, Summary
from fastbag.kernels.growing.bag import fill_bag, partition, start_of
from fastbag.kernels.growing.compact import compact_rows, is_worth_compacting, most_rows_to_compact
from fastbag.kernels.growing.node_queue import (
    add_children,
    begin_agenda,
    has_next,
    place_node,
    take_next,
)
from fastbag.kernels.growing.sparse_values import Listing, list_classes
from fastbag.kernels.growing.thresholds import pending_threshold, set_thresholds
from fastbag.kernels.growing.workspace import Scratch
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
    Split,
    as_int,
)
from fastbag.kernels.matrix import Matrix
from fastbag.kernels.nodes import TreeNodes, is_listed, write_node
from fastbag.kernels.sampling.hashing import random_bits
from fastbag.kernels.splitters.features import LEFT_KEY, RIGHT_KEY, fill_pool

# A decrease that equals `min_decrease` must not fail by rounding.
_DECREASE_TOLERANCE = 1e-12


class Data(NamedTuple):
    """The training set."""

    tiles: RankTiles
    X: Matrix
    weights: F64  # In the criterion, or empty.
    criterion: Criterion


class Batch(NamedTuple):
    """The trees to grow, with an item or a row for each."""

    keys: U64
    counts: I32  # How often it drew each row.
    features: U32  # Those that it may use.
    # Outputs.
    sizes: I64  # In nodes.
    depths: I64
    entries: I64  # The size of the listing after it.


class Room(NamedTuple):
    """Where the trees go."""

    trees: TreeNodes
    listing: Listing


@inline
def is_worth_making(split: Split, summary: Summary, rules: GrowthRules, bag_weight: float) -> bool:
    decrease = split.gain * summary.unit * summary.unit / bag_weight
    return not (split.gain < 0 or decrease < rules.min_decrease * (1 - _DECREASE_TOLERANCE))


@inline
def sends_missing_right(split: Split, summary: Summary) -> bool:
    if split.missing_left + split.missing_right == 0:  # NaN follows the heavier child.
        return 2 * split.weight_left <= summary.weight
    return split.missing_right > 0


@inline
def place_children(
    left: Array, right: Array, node: Node, split: Split, number: int, depth: int
) -> None:
    on_left = split.present_left + split.missing_left
    left_key = random_bits(node.key, as_int(LEFT_KEY))
    right_key = random_bits(node.key, as_int(RIGHT_KEY))
    place_node(left, left_key, number, node.first, on_left, depth)
    place_node(right, right_key, number + 1, node.first + on_left, node.size - on_left, depth)


@inline
def part_range(left: Array, right: Array, node: Node, direction: float, middle: float) -> None:
    left["floor"] = middle if direction < 0 else node.floor
    left["ceiling"] = middle if direction > 0 else node.ceiling
    right["floor"] = middle if direction > 0 else node.floor
    right["ceiling"] = middle if direction < 0 else node.ceiling


@inline
def nodes_from(trees: TreeNodes, root: int) -> TreeNodes:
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
    data: Data,
    rules: GrowthRules,
    scratch: Scratch,
    key: np.uint64,
    counts: I32,
    room: Room,
    root: int,
) -> tuple[int, int]:
    """Write one tree from node `root` on. Return its size, or 0 if it stopped, and its depth."""
    out = nodes_from(room.trees, root)
    bag, agenda, search, criterion = scratch.bag, scratch.agenda, scratch.search, data.criterion
    bag_size, bag_weight = fill_bag(bag, counts, data.weights, criterion.targets)
    tiles, column = data.tiles, search.scan.column
    most_rows = most_rows_to_compact(tiles, rules, criterion)
    deepest = compacted_until = zero = as_int(0)
    n_nodes, root_loss, root_unit = zero + 1, 1.0, 1.0
    begin_agenda(agenda, rules, key, bag_size)
    while has_next(agenda):
        place, may_split = take_next(agenda)
        entry = agenda.entries[place]
        number, depth = as_int(entry["number"]), as_int(entry["depth"])
        first, size = as_int(entry["first"]), as_int(entry["size"])
        start = start_of(bag, first, depth)
        if first >= compacted_until:  # No longer below the node that was last compacted.
            tiles = data.tiles
            if is_worth_compacting(size, rules.max_depth - depth, most_rows):
                tiles = compact_rows(scratch.compact, tiles, bag.rows[start:], size)
                compacted_until = first + size
        node = Node(
            key=entry["key"],
            first=first,
            size=size,
            tiles=tiles,
            rows=bag.rows[start:],
            weights=bag.weights[start:],
            targets=bag.targets[start:],
            min_rows=rules.min_rows_leaf,
            min_weight=rules.min_weight_fraction * bag_weight,
            floor=entry["floor"],
            ceiling=entry["ceiling"],
            value=scratch.value if is_listed(out) else out.values[number],
            residuals=scratch.residuals,
            classes=scratch.classes,
        )
        summary = search.summarise(criterion, node)
        if len(criterion.directions):
            clip_value(node)
        out.sizes[number] = size
        out.weights[number] = summary.weight
        out.impurities[number] = summary.impurity
        deepest = max(deepest, depth)
        if depth == 0:
            root_loss, root_unit = summary.loss, summary.unit

        split = NO_SPLIT
        may_split &= depth < rules.max_depth and size >= rules.min_rows_split
        if may_split and not summary.pure:
            split = search.find_split(criterion, rules, node, summary)
            if search.cancel[0] or n_nodes + 2 > len(out.nodes):
                return 0, 0
        is_leaf = not is_worth_making(split, summary, rules, bag_weight)
        lists = is_listed(out) and (is_leaf or room.listing.inner)
        if lists and not list_classes(room.listing, root + number, node):
            return 0, 0
        if is_leaf:
            threshold = math.inf if rules.random else pending_threshold(zero, zero)
            write_node(out.nodes[number], threshold, number, zero, False)
            continue

        below, above = partition(bag, node, split, column.ranks, start_of(bag, first, depth + 1))
        if first < compacted_until:
            below, above = as_int(scratch.compact.rows[below]), as_int(scratch.compact.rows[above])
        threshold = column.threshold[0] if rules.random else pending_threshold(below, above)
        out.close_sides[number] = column.close_sides[0]
        missing_right = sends_missing_right(split, summary)
        write_node(out.nodes[number], threshold, n_nodes, split.feature, missing_right)
        share = split.gain / root_loss * (summary.unit / root_unit) ** 2
        places = add_children(agenda, n_nodes, share)
        left, right = agenda.entries[places[0]], agenda.entries[places[1]]
        place_children(left, right, node, split, n_nodes, depth + 1)
        part_range(left, right, node, direction_of(criterion, split.feature), column.middle[0])
        n_nodes += 2
    if not rules.random:
        set_thresholds(out.nodes[:n_nodes], out.close_sides, data.X)
    return n_nodes, deepest


@kernel
def grow_trees(data: Data, rules: GrowthRules, scratch: Scratch, batch: Batch, room: Room) -> int:
    """Write a batch's trees end to end.

    Return how many were finished: fewer than asked if the room is full or the fit is cancelled.
    """
    root = as_int(0)
    for tree in range(len(batch.keys)):
        if root == len(room.trees.nodes):
            return tree
        fill_pool(scratch.search.pool, batch.features[tree])
        key, counts = batch.keys[tree], batch.counts[tree]
        size, depth = grow_tree(data, rules, scratch, key, counts, room, root)
        if size == 0:
            return tree
        batch.sizes[tree], batch.depths[tree] = size, depth
        batch.entries[tree] = room.listing.size[0]
        root += size
    return len(batch.keys)
