"""Grow the tree of one round, and add it to the predictions of all rows.

Nodes wait on a stack, with their statistics and histograms at the same index. The smaller child is
taken first, so the stack is never deeper than the logarithm of the number of rows.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.growing.boosting.histograms import (
    COUNT,
    GROUP,
    SQUARES,
    SUMS,
    WEIGHT,
    BinnedColumns,
    HistogramWorkspace,
    allocate_histograms,
    build_histograms,
    subtract_histograms,
)
from fastbag.kernels.growing.boosting.search import (
    NO_SLOT,
    PENDING_NODE,
    SearchWorkspace,
    SplitRules,
    allocate_search,
    search_node,
)
from fastbag.kernels.growing.steps import write_leaf
from fastbag.kernels.growing.thresholds import set_threshold
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import F64, I32, U8, U32, Array, as_int
from fastbag.kernels.level_sets import ListBuffer, has_overflowed
from fastbag.kernels.nodes import TreeNodes, goes_right_with_sets, write_node
from fastbag.kernels.splitters.level_table import (
    Categories,
    LevelTable,
    allocate_level_table,
    count_levels,
    write_best_set,
)
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANE_BITS, LANES, gather, load, store, to_lanes
from fastbag.kernels.vectors.selection import ALL_LANES, compress


class TreeWorkspace(NamedTuple):
    """One thread's memory for growing trees."""

    stack: Array  # Of `PENDING_NODE` records.
    totals: F64  # (len(stack), n_statistics)
    rows: U32  # The rows of the sample, and later on the others. Each node has a part of both.
    spare_rows: U32
    sides: U8  # A bit for each row of the part that is being partitioned.
    sums: HistogramWorkspace
    search: SearchWorkspace
    levels: LevelTable


def allocate_tree_workspace(
    X: BinnedColumns, categories: Categories, n_slots: int, n_outputs: int, max_depth: int
) -> TreeWorkspace:
    n_rows = X.values.shape[1]
    n_pending, padded = min(max_depth, n_rows.bit_length()) + 1, n_rows + 2 * LANES
    sums = allocate_histograms(X, n_slots, n_outputs, n_pending)
    levels = allocate_level_table(categories, n_rows, n_slots, n_outputs)
    return TreeWorkspace(
        stack=np.empty(n_pending, PENDING_NODE),
        totals=np.empty((n_pending, sums.histograms.shape[2])),
        rows=np.zeros(2 * padded, np.uint32),  # Vector loads read on, so all must be valid rows.
        spare_rows=np.zeros(padded, np.uint32),
        sides=np.empty(padded // LANES, np.uint8),
        sums=sums,
        search=allocate_search(n_rows, sums, len(levels.levels)),
        levels=levels,
    )


@inline
def sum_rows(rows: U32, statistics: F64, out: F64) -> None:
    for group in range(len(statistics)):
        total = to_lanes(0, np.float64, 4)
        for row in rows:
            total += load(statistics[group], as_int(row) * GROUP, 4)
        store(out, group * GROUP, total)


@inline
def scatter_of(totals: F64, n_outputs: int) -> float:
    """Return a node's weighted sum of squared deviations from its mean."""
    scatter = totals[SQUARES]
    for sums in range(SUMS, SUMS + n_outputs):
        scatter -= totals[sums] * totals[sums] / totals[WEIGHT]
    return max(float(scatter), 0.0)


@inline
def can_split(work: TreeWorkspace, index: int, n_outputs: int, rules: SplitRules) -> bool:
    totals = work.totals[index]
    has_room = work.stack[index]["depth"] < rules.max_depth and totals[COUNT] >= 2 * rules.min_rows
    return bool(has_room and scatter_of(totals, n_outputs) > rules.min_gain)


@inline
def write_statistics(out: TreeNodes, node: Array, totals: F64, learning_rate: float) -> None:
    """Write a node's size, weight, impurity and value. The last two include the learning rate."""
    number, weight, n_outputs = node["number"], totals[WEIGHT], out.values.shape[1]
    out.sizes[number], out.weights[number] = totals[COUNT], weight
    out.impurities[number] = learning_rate**2 * scatter_of(totals, n_outputs) / weight / n_outputs
    for output in range(n_outputs):
        mean = min(max(totals[SUMS + output] / weight, node["min_value"]), node["max_value"])
        out.values[number, output] = learning_rate * mean


@inline
def next_with_label(order: U32, position: int, step: int, labels: I32, label: int) -> np.uint32:
    while labels[order[position]] != label:
        position += step
    return np.uint32(order[position])


@inline
def write_split(X: BinnedColumns, work: TreeWorkspace, top: int, left: int, out: TreeNodes) -> None:
    """Write a node's split, with its threshold between the nearest rows on either side."""
    node, labels = work.stack[top], work.search.labels
    feature, counts = (
        work.sums.features[node["slot"]],
        work.sums.histograms[top, node["slot"], COUNT],
    )
    order, values, starts = X.order[feature], X.values[feature], X.bin_starts[feature]
    position, next_bin = node["position"], node["bin"] + 1
    below = next_with_label(order, position - 1, as_int(-1), labels, node["label"])
    if position == starts[next_bin]:  # Skip the bins in which the node has no rows.
        while counts[next_bin + 1] == counts[next_bin]:
            next_bin += 1
        position = starts[next_bin]
    above = next_with_label(order, position, as_int(1), labels, node["label"])
    split = out.nodes[node["number"]]
    write_node(split, 0.0, left, feature, not node["missing_left"])
    out.close_sides[node["number"]] = set_threshold(split, values[below], values[above])


@inline
def find_sides(
    values: F64, split: Array, level_lists: F64 | None, rows: U32, size: int, sides: U8
) -> None:
    """Write a bit to `sides` for each of `size` rows, which is set if the row goes right."""
    thresholds, tests = to_lanes(split["threshold"], np.float64), to_lanes(split["test"], np.uint32)
    for at in range(0, size, LANES):
        cells = gather(values, load(rows, at))
        is_right = goes_right_with_sets(thresholds, tests, cells, level_lists)
        is_past_end = simd.lane_numbers() >= size - at
        sides[np.uint64(at >> LANE_BITS)] = simd.mask_to_bits(is_right | is_past_end)


@inline
def partition(
    X: BinnedColumns, split: Array, level_lists: F64, start: int, stop: int, work: TreeWorkspace
) -> int:
    """Move the rows that go left to the front of a part of `work.rows`. Return where they end."""
    values, rows = X.values[split["test"] >> 1], work.rows[start:]
    n_left = partition_rows(
        values, split, level_lists, rows, stop - start, work.sides, work.spare_rows
    )
    return start + n_left


@subroutine
def partition_rows(
    values: F64, split: Array, level_lists: F64, rows: U32, size: int, sides: U8, spare: U32
) -> int:
    """Partition the first `size` rows by their `values`, and return how many go left.

    The gather has a loop of its own, so that it never waits for a store.
    """
    if math.isnan(split["threshold"]):
        find_sides(values, split, level_lists, rows, size, sides)
    else:
        find_sides(values, split, None, rows, size, sides)
    following, n_left = load(rows, size), 0  # Vector stores overwrite the rows that follow.
    for at in range(0, size, LANES):
        bits, eight = as_int(sides[np.uint64(at >> LANE_BITS)]), load(rows, at)
        store(spare, at - n_left, compress(eight, bits))
        store(rows, n_left, compress(eight, bits ^ ALL_LANES))
        n_left += simd.count_bits(bits ^ ALL_LANES)
    for at in range(0, size - n_left, LANES):
        store(rows, n_left + at, load(spare, at))
    store(rows, size, following)
    return n_left


@inline
def push_children(
    X: BinnedColumns, work: TreeWorkspace, top: int, left: int, out: TreeNodes, level_lists: F64
) -> None:
    """Replace the node on top of the stack by its larger child, and put the smaller one above it.

    Only the smaller child's rows are summed and labelled. If the node has no missing values, those
    of other rows follow the heavier child.
    """
    larger, smaller = work.stack[top], work.stack[top + 1]
    split, slot = out.nodes[larger["number"]], larger["slot"]
    start, stop = larger["start"], larger["stop"]
    middle = partition(X, split, level_lists, start, stop, work)
    right_is_smaller = stop - middle < middle - start
    rows = work.rows[middle:stop] if right_is_smaller else work.rows[start:middle]
    sum_rows(rows, work.sums.statistics, work.totals[top + 1])
    for statistic in range(work.totals.shape[1]):
        work.totals[top, statistic] -= work.totals[top + 1, statistic]
    for row in rows:
        work.search.labels[row] = left
    left_index, right_index = top + 1 - right_is_smaller, top + right_is_smaller
    counts, n_bins = work.sums.histograms[top, slot, COUNT], X.n_bins[split["test"] >> 1]
    if counts[n_bins + 1] == counts[n_bins] and not math.isnan(split["threshold"]):
        missing_right = work.totals[right_index, WEIGHT] >= work.totals[left_index, WEIGHT]
        write_node(split, split["threshold"], left, split["test"] >> 1, missing_right)
    others_middle = partition(
        X, split, level_lists, larger["others_start"], larger["others_stop"], work
    )
    larger["depth"] += 1
    work.stack[top + 1] = larger
    smaller["label"], on_left, on_right = left, work.stack[left_index], work.stack[right_index]
    on_left["number"], on_left["stop"], on_left["others_stop"] = left, middle, others_middle
    on_right["number"], on_right["start"], on_right["others_start"] = (
        left + 1,
        middle,
        others_middle,
    )


@inline
def divide_limits(work: TreeWorkspace, top: int, direction: float) -> None:
    """Divide the range of values between two siblings, as `criteria/monotonic.py` does."""
    first, second, totals = work.stack[top], work.stack[top + 1], work.totals
    middle = (
        totals[top, SUMS] / totals[top, WEIGHT] + totals[top + 1, SUMS] / totals[top + 1, WEIGHT]
    )
    middle = min(max(middle / 2, first["min_value"]), first["max_value"])
    first_is_lower = (first["number"] < second["number"]) == (direction > 0)
    work.stack[top + 1 - first_is_lower]["max_value"] = middle
    work.stack[top + first_is_lower]["min_value"] = middle


@inline
def add_leaf(rows: U32, value: F64, predictions: F64) -> None:
    for output in range(len(value)):
        of_output, amount = predictions[output], value[output]
        for row in rows:
            of_output[row] += amount


@subroutine
def grow_tree(
    X: BinnedColumns,
    rules: SplitRules,
    learning_rate: float,
    work: TreeWorkspace,
    predictions: F64,
    out: TreeNodes,
    level_lists: ListBuffer,
) -> tuple[int, int]:
    """Grow a tree from the root on the stack. Return its number of nodes, and its depth.

    The number is 0 if `level_lists` is full.
    """
    top, n_nodes, depth, n_outputs = as_int(0), as_int(1), 0, len(predictions)
    histograms, root = work.sums.histograms, work.stack[0]
    build_histograms(X, work.rows[root["start"] : root["stop"]], work.sums, histograms[0])
    while top >= 0:
        node, totals = work.stack[top], work.totals[top]
        write_statistics(out, node, totals, learning_rate)
        node["slot"], depth = NO_SLOT, max(depth, node["depth"])
        if can_split(work, top, n_outputs, rules):
            rows = work.rows[node["start"] : node["stop"]]
            search_node(
                X,
                work.levels,
                node,
                rows,
                totals,
                histograms[top],
                n_outputs,
                rules,
                work.sums,
                work.search,
            )
        if node["slot"] == NO_SLOT:
            write_leaf(out, node["number"])
            value = out.values[node["number"]]
            add_leaf(work.rows[node["start"] : node["stop"]], value, predictions)
            add_leaf(work.rows[node["others_start"] : node["others_stop"]], value, predictions)
            top -= 1
            continue
        feature = work.sums.features[node["slot"]]
        if count_levels(work.levels, feature):
            threshold, missing_right = write_best_set(work.levels, feature, level_lists)
            write_node(out.nodes[node["number"]], threshold, n_nodes, feature, missing_right)
            out.close_sides[node["number"]] = 0
            if has_overflowed(level_lists):
                return 0, 0
        else:
            write_split(X, work, top, n_nodes, out)
        push_children(X, work, top, n_nodes, out, level_lists.values)
        if len(rules.directions) and rules.directions[feature]:
            divide_limits(work, top, rules.directions[feature])
        n_nodes, top = n_nodes + 2, top + 1
        if can_split(work, top - 1, n_outputs, rules) or can_split(work, top, n_outputs, rules):
            smaller = work.rows[work.stack[top]["start"] : work.stack[top]["stop"]]
            build_histograms(X, smaller, work.sums, histograms[top])
            subtract_histograms(X, work.sums.features, histograms[top], histograms[top - 1])
    return n_nodes, depth
