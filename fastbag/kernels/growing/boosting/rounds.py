"""The loop over the rounds of one member, which its out-of-bag rows stop.

Each round fits a tree to the residuals of a random subsample of the bag (Friedman, 2002), on a
random subset of the features, and adds it to the predictions of all rows.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.growing.boosting.grow import (
    SortedColumns,
    TreeWorkspace,
    begin_node,
    grow_tree,
)
from fastbag.kernels.growing.boosting.search import Residuals, SplitRules
from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I64, TINY, U8, as_int
from fastbag.kernels.nodes import TreeNodes
from fastbag.kernels.sampling.hashing import random_below, random_bits
from fastbag.kernels.traversal.row_blocks import DenseBlock
from fastbag.kernels.traversal.traverse import TraversalWorkspace, traverse
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, load, store, to_lanes, where

SUBSAMPLE_STEPS = 256  # A row's random draw is one byte.
_MAX_QUANTISED = 2.0**28 - 1  # Eight of them add up within an int32.
# A lighter side's weight could be mostly rounding error, since it comes from a subtraction.
_MIN_WEIGHT_FRACTION = 1e-9
_ROW_KEY, _FEATURE_KEY = range(2)


class BoostingRules(NamedTuple):
    """The settings of a member, in the form that kernels read."""

    learning_rate: float
    max_depth: int
    min_rows_leaf: int
    subsample: int  # The chance that a round takes a row of the bag, in `SUBSAMPLE_STEPS`.
    patience: int  # Stop after this many rounds without a new lowest out-of-bag loss.
    lowest: float  # Predictions are clipped to this range, before they are compared with targets.
    highest: float
    directions: F64  # See `SplitRules`.


class MemberRows(NamedTuple):
    """A member's rows and its state between rounds. Rows are padded with ones of no weight."""

    key: np.uint64
    n_rows: int
    targets: F64  # (n_outputs, n_rows)
    predictions: F64  # (n_outputs, n_rows): input and output.
    bag_weights: F64  # Zero out of bag.
    out_of_bag_weights: F64  # Zero in the bag.
    losses: F64  # Output: the out-of-bag squared error after 0, 1, 2, ... rounds.


class RoundWorkspace(NamedTuple):
    """One thread's memory for the rounds."""

    errors: F64  # (n_outputs, n_rows): the residuals, unweighted and not quantised.
    sample_weights: F64  # The bag's weights, or zero for the rows that this round leaves out.
    residuals: Residuals
    tree: TreeWorkspace
    traversal: TraversalWorkspace


class GrownTrees(NamedTuple):
    """The output of `boost`."""

    trees: TreeNodes
    starts: I64  # Each tree's first node, and then the number of nodes.
    depths: I64


@inline
def update_errors(rows: MemberRows, rules: BoostingRules, errors: F64) -> tuple[float, float]:
    """Write the residuals. Return the out-of-bag loss, and the largest weighted in-bag residual."""
    loss = largest = to_lanes(0, np.float64)
    for output in range(len(errors)):
        targets, predictions, out = rows.targets[output], rows.predictions[output], errors[output]
        for at in range(0, rows.n_rows, LANES):
            clipped = simd.minimum(simd.maximum(load(predictions, at), rules.lowest), rules.highest)
            error = load(targets, at) - clipped
            store(out, at, error)
            loss += error * error * load(rows.out_of_bag_weights, at)
            weighted = error * load(rows.bag_weights, at)
            largest = simd.maximum(largest, simd.maximum(weighted, 0 - weighted))
    return simd.lane_sum(loss), simd.lane_max(largest)


@inline
def draw_rows(rows: MemberRows, key: np.uint64, subsample: int, out: F64) -> tuple[int, float]:
    """Write the weights of a round's subsample. Return its size and its weight."""
    size, total, shifts = 0, to_lanes(0, np.float64), to_lanes(simd.lane_numbers() * 8, np.int64)
    for at in range(0, rows.n_rows, LANES):
        draws = to_lanes(as_int(random_bits(key, at)), np.int64) >> shifts & (SUBSAMPLE_STEPS - 1)
        weights = where(draws < subsample, load(rows.bag_weights, at), 0)
        store(out, at, weights)
        size, total = size + simd.count_bits(simd.mask_to_bits(weights > 0)), total + weights
    return size, simd.lane_sum(total)


@inline
def draw_features(key: np.uint64, n_slots: int, features: I64) -> None:
    """Begin `features` with a random subset. Its order is random too, since that breaks ties."""
    for slot in range(n_slots):
        other = slot + random_below(key, slot, len(features) - slot)
        features[slot], features[other] = features[other], features[slot]


@inline
def quantise(work: RoundWorkspace, n_rows: int, scale: float) -> None:
    """Write the quantised residuals and the root's totals, and flag the rows of the subsample."""
    for output in range(len(work.errors)):
        errors, out = work.errors[output], work.residuals.quantised[output]
        total = to_lanes(0, np.float64)
        for at in range(0, n_rows, LANES):
            weights = load(work.sample_weights, at)
            integers = simd.rounded(load(errors, at) * weights * scale)
            store(out, at, to_lanes(integers, np.int32) << 1 | to_lanes(weights > 0, np.int32))
            total += integers
        work.tree.totals[0, output] = simd.lane_sum(total)


@inline
def summarise_nodes(work: RoundWorkspace, n_rows: int, n_nodes: int, out: TreeNodes) -> None:
    """Write each node's size, weight, mean and variance, given the leaf of each row."""
    (rows, leaves), n_outputs = work.traversal.all, len(work.errors)
    sums = out.values.reshape(-1)
    for node in range(n_nodes):
        out.sizes[node] = out.weights[node] = out.impurities[node] = 0
        out.values[node] = 0
    for output in range(n_outputs):
        errors, of_output = work.errors[output], sums[output:]
        for i in range(n_rows):
            leaf, weight, error = leaves[i], work.sample_weights[rows[i]], errors[rows[i]]
            of_output[leaf * np.uint64(n_outputs)] += weight * error
            out.impurities[leaf] += weight * error * error
    for node in range(n_nodes - 1, -1, -1):
        out.sizes[node] = work.tree.nodes[node]["size"]
        out.weights[node] = work.tree.nodes[node]["weight"]
        left = as_int(out.nodes[node]["left"])
        if left != node:
            out.impurities[node] = out.impurities[left] + out.impurities[left + 1]
            for output in range(n_outputs):
                out.values[node, output] = out.values[left, output] + out.values[left + 1, output]
    for node in range(n_nodes):
        variance = out.impurities[node] / out.weights[node]
        for output in range(n_outputs):
            out.values[node, output] /= out.weights[node]
            variance -= out.values[node, output] ** 2
        out.impurities[node] = max(variance, 0.0) / n_outputs


@inline
def scale_values(
    work: TreeWorkspace, n_nodes: int, scale: float, rate: float, out: TreeNodes
) -> None:
    """Clip the means to their limits, and apply the learning rate."""
    for number in range(n_nodes):
        node = work.nodes[number]
        lower, upper = node["min_value"] / scale, node["max_value"] / scale
        for output in range(out.values.shape[1]):
            out.values[number, output] = rate * min(max(out.values[number, output], lower), upper)
        out.impurities[number] *= rate * rate


@inline
def add_tree(traversal: TraversalWorkspace, n_rows: int, values: F64, predictions: F64) -> None:
    rows, leaves = traversal.all
    for output in range(len(predictions)):
        for i in range(n_rows):
            predictions[output, rows[i]] += values[leaves[i], output]


@inline
def nodes_from(trees: TreeNodes, first: int) -> TreeNodes:
    nodes, values, sizes, weights, impurities, sides = trees
    return TreeNodes(
        nodes[first:],
        values[first:],
        sizes[first:],
        weights[first:],
        impurities[first:],
        sides[first:],
    )


@kernel
def boost(
    X: SortedColumns,
    block: DenseBlock,
    rows: MemberRows,
    rules: BoostingRules,
    first_round: int,
    work: RoundWorkspace,
    out: GrownTrees,
    cancel: U8,
) -> int:
    """Grow a tree for each item of `out.depths`, from `first_round` on. Return how many it grew.

    They are fewer if the member stops, or if `cancel` is set. `block` is X, for the traversal.
    """
    n_rows, root = rows.n_rows, work.tree.nodes[0]
    best_round = int(np.argmin(rows.losses[: max(first_round, 1)]))
    out.starts[0] = 0
    for index in range(len(out.depths) + 1):
        n_rounds = first_round + index
        rows.losses[n_rounds], largest = update_errors(rows, rules, work.errors)
        if rows.losses[n_rounds] < rows.losses[best_round]:
            best_round = n_rounds
        if index == len(out.depths) or n_rounds - best_round >= rules.patience or cancel[0]:
            break
        key = random_bits(rows.key, n_rounds)
        row_key = random_bits(key, _ROW_KEY)
        size, weight = draw_rows(rows, row_key, rules.subsample, work.sample_weights)
        if not size:
            size, weight = draw_rows(rows, row_key, as_int(SUBSAMPLE_STEPS), work.sample_weights)
        draw_features(random_bits(key, _FEATURE_KEY), work.tree.lists.shape[1], work.tree.features)
        scale = _MAX_QUANTISED / max(largest, TINY * _MAX_QUANTISED)
        quantise(work, n_rows, scale)
        root["min_value"], root["max_value"] = -math.inf, math.inf
        begin_node(root, size, weight, as_int(1), root)
        tree = nodes_from(out.trees, out.starts[index])
        splits = SplitRules(rules.min_rows_leaf, weight * _MIN_WEIGHT_FRACTION, rules.directions)
        n_nodes, depth = grow_tree(
            X, n_rows, work.residuals, splits, rules.max_depth, work.tree, tree
        )
        out.starts[index + 1], out.depths[index] = out.starts[index] + n_nodes, depth
        traverse(tree.nodes, block, work.traversal, n_rows, depth)
        summarise_nodes(work, n_rows, n_nodes, tree)
        scale_values(work.tree, n_nodes, scale, rules.learning_rate, tree)
        add_tree(work.traversal, n_rows, tree.values, rows.predictions)
    return index
