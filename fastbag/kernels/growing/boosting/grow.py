"""Grow the tree of one round, level by level. This finds its splits, and not yet its values."""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.growing.boosting.search import (
    GROWING_NODE,
    NO_SLOT,
    Residuals,
    SortedList,
    SplitRules,
    search_list,
    sum_of,
    weight_of,
)
from fastbag.kernels.growing.steps import write_leaf
from fastbag.kernels.growing.thresholds import set_threshold
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import F64, I32, I64, U8, U32, Array, as_int
from fastbag.kernels.nodes import TreeNodes, write_node
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANE_BITS, LANES, gather, load, store
from fastbag.kernels.vectors.selection import ALL_LANES, compress


class SortedColumns(NamedTuple):
    """X in the form that boosting reads. All members share it. Each array has padded rows."""

    values: F64  # (n_features, n_rows)
    rows: U32  # (n_features, n_rows): in ascending order of each feature, with missing values last.


class TreeWorkspace(NamedTuple):
    """One thread's memory for growing trees."""

    features: I64  # A permutation of all features. A tree tries the first, one for each slot.
    nodes: Array  # Of `GROWING_NODE` records.
    totals: F64  # (n_nodes, n_outputs): the sum of each node's quantised residuals.
    lists: U32  # (2, n_slots, capacity): the sorted lists of the even and of the odd levels.
    gathered: I32  # The quantised residuals of the list that is being partitioned.
    goes_left: U8  # A bit for each of its rows.
    residuals: I32  # (2, n_rows): those of its left and of its right part.
    carries: F64  # For `search_list`.


def allocate_tree_workspace(
    shape: tuple[int, int], n_slots: int, n_outputs: int, max_nodes: int
) -> TreeWorkspace:
    n_rows, n_features = shape
    padded = n_rows + 2 * LANES
    return TreeWorkspace(
        features=np.arange(n_features),
        nodes=np.empty(max_nodes, GROWING_NODE),
        totals=np.empty((max_nodes, n_outputs)),
        # Vector loads read past a list's end, so every item must be a valid row.
        lists=np.zeros((2, n_slots, padded + LANES * (max_nodes // 2)), np.uint32),
        gathered=np.empty(padded, np.int32),
        goes_left=np.empty(padded // LANES, np.uint8),
        residuals=np.zeros((2, padded), np.int32),
        carries=np.empty(n_outputs * LANES),
    )


@inline
def partition_list(
    rows: U32, size: int, quantised: I32, left_flag: int, out: tuple[U32, U32], work: TreeWorkspace
) -> None:
    """Write the rows that have `left_flag` to the first array of `out`, and the rest to the second.

    Their residuals go to `work.residuals`. The rest are dropped if the second array is empty. The
    gather has a loop of its own, so that it never waits for a store (see `vectors/selection.py`).
    """
    left, right = out
    left_residuals, right_residuals = work.residuals[0], work.residuals[1]
    for at in range(0, size, LANES):
        flagged = gather(quantised, load(rows, at))
        store(work.gathered, at, flagged >> 1)
        work.goes_left[np.uint64(at >> LANE_BITS)] = simd.mask_to_bits(flagged & 1 == left_flag)
    n_left = 0
    for at in range(0, size, LANES):
        bits = as_int(work.goes_left[np.uint64(at >> LANE_BITS)])
        of_rows, of_residuals = load(rows, at), load(work.gathered, at)
        store(left, n_left, compress(of_rows, bits))
        store(left_residuals, n_left, compress(of_residuals, bits))
        if len(right):
            store(right, at - n_left, compress(of_rows, bits ^ ALL_LANES))
            store(right_residuals, at - n_left, compress(of_residuals, bits ^ ALL_LANES))
        n_left += simd.count_bits(bits)


@inline
def begin_node(node: Array, size: int, weight: float, flag: int, limits: Array) -> None:
    """Set up a node that has no split yet, with the value limits of the node `limits`."""
    node["size"], node["weight"], node["flag"], node["slot"] = size, weight, flag, NO_SLOT
    node["min_value"], node["max_value"] = limits["min_value"], limits["max_value"]
    node["gain"] = size * size / weight  # Quantising equal residuals can give up to this much.


@inline
def make_children(
    work: TreeWorkspace, parent: int, left: int, rows: U32, residuals: Residuals
) -> None:
    """Set up the children of a split, given its feature's list, and give their rows unlike flags.

    Only the smaller child's rows are visited. The other's sums follow by subtraction.
    """
    node, (quantised, weights) = work.nodes[parent], residuals
    start, stop, size = node["right_start"], node["right_stop"], node["size"]
    right_is_smaller = 2 * (stop - start) < size
    smaller, larger = left + right_is_smaller, left + 1 - right_is_smaller
    parts = (rows[start:stop], rows[:0]) if right_is_smaller else (rows[:start], rows[stop:size])
    for output in range(len(quantised)):
        total = sum_of(quantised[output], parts[0]) + sum_of(quantised[output], parts[1])
        work.totals[smaller, output] = total
        work.totals[larger, output] = work.totals[parent, output] - total
    for part in parts:
        for row in part:
            quantised[0, row] ^= 1
    count = len(parts[0]) + len(parts[1])
    weight = weight_of(weights, parts[0]) + weight_of(weights, parts[1])
    begin_node(work.nodes[smaller], count, weight, node["flag"] ^ 1, node)
    begin_node(work.nodes[larger], size - count, node["weight"] - weight, node["flag"], node)


@inline
def divide_limits(work: TreeWorkspace, parent: int, left: int, direction: float) -> None:
    """Divide a node's range of values between its children, as `criteria/monotonic.py` does."""
    node, middle = work.nodes[parent], 0.0
    for child in (left, left + 1):
        middle += work.totals[child, 0] / work.nodes[child]["weight"] / 2
    middle = min(max(middle, node["min_value"]), node["max_value"])
    work.nodes[left + (direction < 0)]["max_value"] = middle
    work.nodes[left + (direction > 0)]["min_value"] = middle


@inline
def write_split(
    out: TreeNodes, work: TreeWorkspace, parent: int, left: int, column: F64, rows: U32
) -> None:
    """Write a node's split. If it has no missing values, they follow the heavier child."""
    node = work.nodes[parent]
    missing_right = node["right_stop"] == node["size"]
    if not math.isnan(column[rows[node["size"] - 1]]):
        missing_right = 2 * work.nodes[left]["weight"] <= node["weight"]
    write_node(out.nodes[parent], 0.0, left, work.features[node["slot"]], missing_right)
    low, high = column[rows[node["right_start"] - 1]], column[rows[node["right_start"]]]
    out.close_sides[parent] = set_threshold(out.nodes[parent], low, high)


@inline
def search_node(
    X: SortedColumns,
    work: TreeWorkspace,
    number: int,
    slot: int,
    level: U32,
    side: int,
    residuals: Residuals,
    rules: SplitRules,
) -> None:
    """Search the list that `partition_list` has just written for one of its sides."""
    node, feature = work.nodes[number], work.features[slot]
    if node["size"] >= 2 * rules.min_rows:
        rows = level[slot, node["start"] :]
        items = SortedList(slot, feature, X.values[feature], rows, work.residuals[side])
        search_list(node, work.totals[number], items, residuals, rules, work.carries)


@subroutine
def grow_tree(
    X: SortedColumns,
    n_rows: int,
    residuals: Residuals,
    rules: SplitRules,
    max_depth: int,
    work: TreeWorkspace,
    out: TreeNodes,
) -> tuple[int, int]:
    """Grow a tree on the rows whose flag is set. Return its number of nodes, and its depth.

    The caller has set up the root, in `work.nodes` and `work.totals`.
    """
    n_slots, flagged, nodes = work.lists.shape[1], residuals.quantised[0], work.nodes
    nodes[0]["start"], level = 0, work.lists[0]
    for slot in range(n_slots):
        only_left = level[slot], level[slot, :0]
        partition_list(X.rows[work.features[slot]], n_rows, flagged, as_int(1), only_left, work)
        search_node(X, work, as_int(0), slot, level, as_int(0), residuals, rules)
    n_nodes, level_stop, depth, start = as_int(1), 1, 0, 0
    for parent in range(len(nodes)):
        if parent == n_nodes:
            break
        if parent == level_stop:
            level_stop, depth, start = n_nodes, depth + 1, 0
        node, left = nodes[parent], n_nodes
        if node["slot"] == NO_SLOT:
            write_leaf(out, parent)
            continue
        n_nodes += 2
        level, next_level = work.lists[depth & 1], work.lists[~depth & 1]
        feature, rows = work.features[node["slot"]], level[node["slot"], node["start"] :]
        make_children(work, parent, left, rows, residuals)
        write_split(out, work, parent, left, X.values[feature], rows)
        if len(rules.directions) and rules.directions[feature]:
            divide_limits(work, parent, left, rules.directions[feature])
        n_left, n_right = nodes[left]["size"], nodes[left + 1]["size"]
        if depth + 1 == max_depth or max(n_left, n_right) < 2 * rules.min_rows:
            continue
        middle = start + n_left + LANES  # Vector stores overrun the left child's rows.
        nodes[left]["start"], nodes[left + 1]["start"] = start, middle
        for slot in range(n_slots):
            rows, parts = (
                level[slot, node["start"] :],
                (next_level[slot, start:], next_level[slot, middle:]),
            )
            partition_list(rows, node["size"], flagged, nodes[left]["flag"], parts, work)
            for side in range(2):
                search_node(X, work, left + side, slot, next_level, side, residuals, rules)
        start = middle + n_right
    return n_nodes, depth
