"""Grow trees depth first, from left to right."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.interface import summarise
from fastbag.kernels.criteria.summary import Criterion, Summary
from fastbag.kernels.growing.bag import fill_bag, partition, start_of
from fastbag.kernels.growing.compact import compact_rows, is_worth_compacting, most_rows_to_compact
from fastbag.kernels.growing.scratch import Scratch
from fastbag.kernels.growing.thresholds import pending_threshold, set_thresholds
from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import (
    F32,
    F64,
    I32,
    I64,
    NO_SPLIT,
    U32,
    U64,
    Array,
    Node,
    Rules,
    Split,
    Tiles,
    as_int,
)
from fastbag.kernels.nodes import Trees, write_node
from fastbag.kernels.sampling.hashing import random_bits
from fastbag.kernels.search.features import LEFT_KEY, RIGHT_KEY, fetch_column, fill_pool
from fastbag.kernels.search.methods import find_split

# A decrease that equals `min_decrease` must not fail by rounding.
_DECREASE_TOLERANCE = 1e-12


class Data(NamedTuple):
    """The training set."""

    tiles: Tiles
    singles: F32  # Of these two, one is X and one is empty.
    doubles: F64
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


@inline
def push(entry: Array, key: np.uint64, number: int, first: int, size: int, depth: int) -> None:
    entry["key"] = key
    entry["number"] = number
    entry["first"] = first
    entry["size"] = size
    entry["depth"] = depth


@inline
def is_worth_making(split: Split, summary: Summary, rules: Rules, bag_weight: float) -> bool:
    decrease = split.gain * summary.unit * summary.unit / bag_weight
    return not (split.gain < 0 or decrease < rules.min_decrease * (1 - _DECREASE_TOLERANCE))


@inline
def sends_missing_right(split: Split, summary: Summary) -> bool:
    if split.missing_left + split.missing_right == 0:  # NaN follows the heavier child.
        return 2 * split.weight_left <= summary.weight
    return split.missing_right > 0


@inline
def grow_tree(
    data: Data, rules: Rules, scratch: Scratch, key: np.uint64, counts: I32, out: Trees
) -> tuple[int, int]:
    """Write one tree. Return its size, or 0 if it stopped, and its depth."""
    bag, pending, column = scratch.bag, scratch.pending, scratch.search.scan.column
    bag_size, bag_weight = fill_bag(bag, counts, data.weights, data.criterion.targets)
    most_rows = most_rows_to_compact(data.tiles, rules, data.criterion.targets.shape[1])
    tiles = data.tiles
    deepest = compacted_until = zero = as_int(0)
    n_nodes = n_pending = zero + 1
    push(pending[0], key, zero, zero, bag_size, zero)
    while n_pending:
        n_pending -= 1
        entry = pending[n_pending]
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
            value=out.values[number],
            residuals=scratch.residuals,
            classes=scratch.classes,
        )
        summary = summarise(data.criterion, node)
        out.sizes[number] = size
        out.weights[number] = summary.weight
        out.impurities[number] = summary.impurity
        deepest = max(deepest, depth)

        split = NO_SPLIT
        if not summary.pure and depth < rules.max_depth and size >= rules.min_rows_split:
            split = find_split(data.criterion, rules, scratch.search, node, summary)
            if scratch.search.cancel[0] or n_nodes + 2 > len(out.nodes):
                return 0, 0
        if not is_worth_making(split, summary, rules, bag_weight):
            write_node(out.nodes[number], pending_threshold(zero, zero), number, zero, False)
            continue

        if column.feature[0] != split.feature:
            fetch_column(node, split.feature, column)
        below, above = partition(bag, node, split, column.ranks, start_of(bag, first, depth + 1))
        if first < compacted_until:
            below, above = as_int(scratch.compact.rows[below]), as_int(scratch.compact.rows[above])
        threshold = pending_threshold(below, above)
        missing_right = sends_missing_right(split, summary)
        write_node(out.nodes[number], threshold, n_nodes, split.feature, missing_right)
        on_left = split.present_left + split.missing_left
        left_key = random_bits(node.key, as_int(LEFT_KEY))
        right_key = random_bits(node.key, as_int(RIGHT_KEY))
        push(pending[n_pending], right_key, n_nodes + 1, first + on_left, size - on_left, depth + 1)
        push(pending[n_pending + 1], left_key, n_nodes, first, on_left, depth + 1)
        n_pending += 2
        n_nodes += 2
    set_thresholds(out.nodes[:n_nodes], data.singles, data.doubles)
    return n_nodes, deepest


@inline
def nodes_from(trees: Trees, root: int) -> Trees:
    nodes, values, sizes, weights, impurities = trees
    return Trees(nodes[root:], values[root:], sizes[root:], weights[root:], impurities[root:])


@kernel
def grow_trees(data: Data, rules: Rules, scratch: Scratch, batch: Batch, out: Trees) -> int:
    """Write a batch's trees end to end.

    Return how many were finished: fewer than asked if `out` is full or the fit is cancelled.
    """
    root = as_int(0)
    for tree in range(len(batch.keys)):
        if root == len(out.nodes):
            return tree
        fill_pool(scratch.search.pool, batch.features[tree])
        key, counts = batch.keys[tree], batch.counts[tree]
        size, depth = grow_tree(data, rules, scratch, key, counts, nodes_from(out, root))
        if size == 0:
            return tree
        batch.sizes[tree], batch.depths[tree] = size, depth
        root += size
    return len(batch.keys)
