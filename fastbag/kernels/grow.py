"""Grow trees depth first, from left to right."""

import math

import numpy as np

from fastbag.kernels.features import column_start
from fastbag.kernels.hashing import random_bits
from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.lanes import LANES, where
from fastbag.kernels.layout import (
    I32,
    I64,
    LOW_32_BITS,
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
from fastbag.kernels.summary import summarise


@inline
def fill_bag(data: Data, scratch: Scratch, counts: I32) -> tuple[int, float]:
    """Put the drawn rows of positive weight first. Return their count and their weight."""
    size = 0
    for row in range(data.n_rows):
        weight = counts[row] * data.weights[row] if len(data.weights) else float(counts[row])
        position = np.uint32(size)
        scratch.rows[position] = row
        scratch.weights[position] = weight
        scratch.targets[position] = data.targets[row, 0]
        size += weight > 0
    total = 0.0
    for index in range(size):
        total += scratch.weights[index]
    return size, total


@inline
def partition(
    data: Data, scratch: Scratch, node: Node, split: Split, start: int
) -> tuple[int, int]:
    """Move the node's rows, in order, to two children that begin at `start`.

    Return the rows nearest to the cut, below and above it.
    """
    column = data.ranks[column_start(data, split.feature) :]
    mask = TOP_RANK if split.missing_right else -1
    left = start
    right = start + split.present_left + split.missing_left
    # As unsigned numbers, distances from the cut are least just above it and greatest just below.
    below, above = np.uint64(0), np.uint64(2**64 - 1)
    for position in range(node.start, node.start + node.size):
        row = scratch.rows[position]
        distance = (column[row * LANES] & mask) - split.rank - 1
        goes_left = distance < 0
        target = np.uint32(where(goes_left, left, right))
        scratch.rows[target] = row
        scratch.weights[target] = scratch.weights[position]
        scratch.targets[target] = scratch.targets[position]
        left += goes_left
        right += not goes_left
        key = np.uint64(distance << 32 | row)
        below = max(below, key)
        above = min(above, key)
    return as_int(below) & LOW_32_BITS, as_int(above) & LOW_32_BITS


@inline
def threshold_between(data: Data, feature: int, below: int, above: int) -> float:
    """Return the midpoint of two rows' values, or infinity if the second is missing."""
    if len(data.singles):
        low = np.float64(data.singles[below, feature])
        high = np.float64(data.singles[above, feature])
    else:
        low, high = data.doubles[below, feature], data.doubles[above, feature]
    if math.isnan(high):
        return math.inf
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


@inline
def push(
    pending: Array, top: int, key: np.uint64, index: int, start: int, size: int, depth: int
) -> None:
    entry = pending[top]
    entry["key"] = key
    entry["index"] = index
    entry["start"] = start
    entry["size"] = size
    entry["depth"] = depth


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
    half = len(scratch.rows) >> 1
    root = 0
    for tree in range(len(keys)):
        if root == len(trees.nodes):
            return tree
        bag_size, bag_weight = fill_bag(data, scratch, counts[tree])
        min_weight = rules.min_weight_fraction * bag_weight
        for slot in range(len(scratch.pool)):
            scratch.pool[slot] = pools[tree, slot]
            scratch.constant_until[pools[tree, slot]] = 0
        n_nodes = n_pending = 1
        deepest = 0
        entry = scratch.pending[0]
        entry["key"], entry["size"] = keys[tree], bag_size
        entry["index"] = entry["start"] = entry["depth"] = 0
        while n_pending:
            n_pending -= 1
            entry = scratch.pending[n_pending]
            index, depth = as_int(entry["index"]), as_int(entry["depth"])
            start, size = as_int(entry["start"]), as_int(entry["size"])
            node = Node(entry["key"], start, size, rules.min_rows_leaf, min_weight)
            value = trees.values[root + index]
            summary = summarise(data, rules, scratch, node, value)
            trees.sizes[root + index] = size
            trees.weights[root + index] = summary.weight
            trees.impurities[root + index] = summary.impurity
            deepest = max(deepest, depth)

            split = NO_SPLIT
            if not summary.pure and depth < rules.max_depth and size >= rules.min_rows_split:
                split = find_split(data, rules, scratch, node, summary, value)
                if scratch.cancel[0] or root + n_nodes + 2 > len(trees.nodes):
                    return tree
            record = trees.nodes[root + index]
            decrease = split.gain * summary.unit * summary.unit / bag_weight
            if split.gain < 0 or decrease < rules.min_decrease * (1 - 1e-12):
                record["threshold"], record["left"], record["test"] = math.inf, index, 0
                continue

            start += -half if start >= half else half
            below, above = partition(data, scratch, node, split, start)
            missing_right = split.missing_right > 0
            if split.missing_left + split.missing_right == 0:  # NaN follows the heavier child.
                missing_right = 2 * split.weight_left <= summary.weight
            record["threshold"] = threshold_between(data, split.feature, below, above)
            record["left"] = n_nodes
            record["test"] = 2 * split.feature + missing_right
            on_left = split.present_left + split.missing_left
            right_key, left_key = random_bits(node.key, 1), random_bits(node.key, 0)
            pending = scratch.pending
            push(
                pending,
                n_pending,
                right_key,
                n_nodes + 1,
                start + on_left,
                size - on_left,
                depth + 1,
            )
            push(pending, n_pending + 1, left_key, n_nodes, start, on_left, depth + 1)
            n_pending += 2
            n_nodes += 2
        shapes[tree, 0], shapes[tree, 1] = n_nodes, deepest
        root += n_nodes
    return len(keys)
