"""Grow trees depth first, from left to right."""

import math

import numpy as np

from fastbag.kernels.compact import compact, original_rows, rows_worth_compacting, view_of
from fastbag.kernels.features import fetch_column
from fastbag.kernels.hashing import random_bits
from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.lanes import (
    LANES,
    bits_float,
    float_bits,
    lane_max,
    lane_min,
    lane_numbers,
    load,
    to_lanes,
    where,
)
from fastbag.kernels.layout import (
    I32,
    I64,
    MISSING,
    NO_SPLIT,
    TOP_RANK,
    U32,
    U64,
    Array,
    Data,
    Node,
    Rules,
    Scratch,
    Split,
    Trees,
    as_int,
)
from fastbag.kernels.search import find_split
from fastbag.kernels.selection import append_chosen
from fastbag.kernels.summary import summarise

_MIN_COMPACT_ROWS = 32


@inline
def fill_bag(data: Data, scratch: Scratch, counts: I32) -> tuple[int, float]:
    """Put the drawn rows of positive weight first. Return their count and their weight."""
    drawn = 0
    tail = data.n_rows & -LANES
    for first in range(0, tail, LANES):
        drawn = append_chosen(scratch.indices, drawn, load(counts, first) > 0, first)
    for row in range(tail, data.n_rows):
        scratch.indices[drawn] = row
        drawn += counts[row] > 0
    size, total = 0, 0.0
    for item in range(drawn):
        row = as_int(np.uint32(scratch.indices[item]))
        weight = counts[row] * data.weights[row] if len(data.weights) else float(counts[row])
        if weight > 0:
            scratch.rows[size] = row
            scratch.weights[size] = weight
            scratch.targets[size] = data.targets[row, 0]
            size += 1
            total += weight
    return size, total


@inline
def partition(data: Data, scratch: Scratch, node: Node, split: Split, start: int) -> int:
    """Move the node's rows, in order, to two children that begin at `start`.

    Return `below << 32 | above`: the rows nearest to the cut on each side.
    """
    if scratch.fetched[0] != split.feature:
        fetch_column(data, scratch, node, split.feature)
    mask = TOP_RANK if split.missing_right else -1
    on_left = split.present_left + split.missing_left
    left, right = as_int(0), on_left + LANES  # The gap takes the spare lanes of the left list.
    highest_left = to_lanes(MISSING, np.int32)
    lowest_right = to_lanes(TOP_RANK, np.int32)
    below = above = to_lanes(-1, np.int32)
    for offset in range(0, node.size, LANES):
        indices = lane_numbers() + offset
        ranks = load(scratch.column, offset) & mask
        goes_left = (indices < node.size) & (ranks <= split.rank)
        goes_right = (indices < node.size) & (ranks > split.rank)
        left = append_chosen(scratch.indices, left, goes_left, offset)
        right = append_chosen(scratch.indices, right, goes_right, offset)
        nearer = goes_left & (ranks > highest_left)
        highest_left, below = where(nearer, ranks, highest_left), where(nearer, indices, below)
        nearer = goes_right & (ranks <= lowest_right)
        lowest_right, above = where(nearer, ranks, lowest_right), where(nearer, indices, above)
    for place in range(node.size):
        item = np.uint32(where(place < on_left, place, place + LANES))
        source = np.uint32(node.start + scratch.indices[item])
        target = np.uint32(start + place)
        scratch.rows[target] = scratch.rows[source]
        scratch.weights[target] = scratch.weights[source]
        scratch.targets[target] = scratch.targets[source]
    first = lane_max(where(highest_left == lane_max(highest_left), below, -1))
    second = lane_max(where(lowest_right == lane_min(lowest_right), above, -1))
    return (
        scratch.rows[np.uint32(node.start + first)] << 32
        | scratch.rows[np.uint32(node.start + second)]
    )


@inline
def set_thresholds(data: Data, nodes: Array) -> None:
    """Replace the two rows that each split holds in place of a threshold with their midpoint.

    It is a pass of its own so that the reads of X, which mostly miss the cache, overlap.
    """
    for index in range(len(nodes)):
        node = nodes[index]
        rows, feature = float_bits(node["threshold"]), node["test"] >> 1
        below, above = np.uint32(rows >> 32), np.uint32(rows)
        if len(data.singles):
            low = np.float64(data.singles[below, feature])
            high = np.float64(data.singles[above, feature])
        else:
            low, high = data.doubles[below, feature], data.doubles[above, feature]
        middle = low / 2 + high / 2
        bits = where((low <= middle) & (middle < high), float_bits(middle), float_bits(low))
        unbounded = (node["left"] == index) | math.isnan(high)  # A leaf, or only NaN goes right.
        node["threshold"] = bits_float(where(unbounded, float_bits(math.inf), bits))


@inline
def push(entry: Array, key: np.uint64, index: int, start: int, size: int, depth: int) -> None:
    entry["key"] = key
    entry["index"] = index
    entry["start"] = start
    entry["size"] = size
    entry["depth"] = depth


@inline
def grow_tree(
    data: Data,
    rules: Rules,
    scratch: Scratch,
    key: np.uint64,
    counts: I32,
    trees: Trees,
    root: int,
) -> tuple[int, int]:
    """Write a tree from node `root` on. Return its size, or 0 if it stopped, and its depth."""
    half = len(scratch.rows) >> 1
    bag_size, bag_weight = fill_bag(data, scratch, counts)
    min_weight = rules.min_weight_fraction * bag_weight
    compact_limit = rows_worth_compacting(data, rules)
    deepest = compact_size = compact_until = zero = as_int(0)
    n_nodes = n_pending = zero + 1
    push(scratch.pending[0], key, zero, zero, bag_size, zero)
    while n_pending:
        n_pending -= 1
        entry = scratch.pending[n_pending]
        index, depth = as_int(entry["index"]), as_int(entry["depth"])
        start, size = as_int(entry["start"]), as_int(entry["size"])
        node = Node(entry["key"], start, size, rules.min_rows_leaf, min_weight)
        place = start - half if start >= half else start
        if place >= compact_until:  # No longer below the node that was last compacted.
            compact_size = 0
            if _MIN_COMPACT_ROWS <= size <= compact_limit and depth + 2 < rules.max_depth:
                compact(data, scratch, start, size)
                compact_size, compact_until = size, place + size
        view = view_of(data, scratch, compact_size)

        value = trees.values[root + index]
        summary = summarise(view, rules, scratch, node, value)
        trees.sizes[root + index] = size
        trees.weights[root + index] = summary.weight
        trees.impurities[root + index] = summary.impurity
        deepest = max(deepest, depth)
        split = NO_SPLIT
        if not summary.pure and depth < rules.max_depth and size >= rules.min_rows_split:
            split = find_split(view, rules, scratch, node, summary, value)
            if scratch.cancel[0] or root + n_nodes + 2 > len(trees.nodes):
                return 0, 0
        record = trees.nodes[root + index]
        decrease = split.gain * summary.unit * summary.unit / bag_weight
        if split.gain < 0 or decrease < rules.min_decrease * (1 - 1e-12):
            record["threshold"], record["left"], record["test"] = 0.0, index, 0
            continue

        start = place if start >= half else place + half
        nearest = partition(view, scratch, node, split, start)
        missing_right = split.missing_right > 0
        if split.missing_left + split.missing_right == 0:  # NaN follows the heavier child.
            missing_right = 2 * split.weight_left <= summary.weight
        record["threshold"] = bits_float(
            original_rows(scratch, nearest) if compact_size else nearest
        )
        record["left"] = n_nodes
        record["test"] = 2 * split.feature + missing_right
        on_left = split.present_left + split.missing_left
        right, left = scratch.pending[n_pending], scratch.pending[n_pending + 1]
        push(left, random_bits(node.key, zero), n_nodes, start, on_left, depth + 1)
        push(
            right,
            random_bits(node.key, zero + 1),
            n_nodes + 1,
            start + on_left,
            size - on_left,
            depth + 1,
        )
        n_pending += 2
        n_nodes += 2
    set_thresholds(data, trees.nodes[root : root + n_nodes])
    return n_nodes, deepest


@kernel
def grow_trees(
    data: Data,
    rules: Rules,
    scratch: Scratch,
    keys: U64,
    counts: I32,
    pools: U32,
    trees: Trees,
    shapes: I64,
) -> int:
    """Grow a tree for each key, from its row of draw `counts` and its row of usable features.

    Write the trees end to end, and the node count and depth of each to its row of `shapes`.
    Return how many were finished: fewer than asked if `trees` is full or the fit is cancelled.
    """
    root = as_int(0)
    for tree in range(len(keys)):
        if root == len(trees.nodes):
            return tree
        for slot in range(len(scratch.pool)):
            scratch.pool[slot] = pools[tree, slot]
            scratch.constant_until[pools[tree, slot]] = 0
        n_nodes, depth = grow_tree(data, rules, scratch, keys[tree], counts[tree], trees, root)
        if n_nodes == 0:
            return tree
        shapes[tree, 0], shapes[tree, 1] = n_nodes, depth
        root += n_nodes
    return len(keys)
