"""Hierarchical shrinkage (Agarwal, Tan, Ronen, Singh and Yu, 2022).

A root predicts its own value, and every other node predicts

    parent's prediction + (node's value - parent's value) / (1 + shrinkage / parent's weight),

which is a weighted mean of the values on its path. `shrink_values` applies one shrinkage to all
nodes. `add_shrunk_predictions` predicts out of bag with eight shrinkages at once, one in each SIMD
lane, so that the best can be chosen.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I32, I64, U32
from fastbag.kernels.matrix import Matrix
from fastbag.kernels.nodes import TraversalArrays, feature_of, next_node, splits_of
from fastbag.kernels.vectors.lanes import LANES, load, store, to_lanes
from fastbag.kernels.vectors.memory import aligned_empty

_STRIP_ROWS = 32  # The number of rows that descend a tree together.


class PredictionSums(NamedTuple):
    """Sums over each row's out-of-bag trees, for eight shrinkages."""

    sums: F64  # (n_rows, n_values, 8): the trees' predictions.
    squares: F64  # (n_rows, 8): the squared norms of those predictions.
    n_trees: I32  # (n_rows,)


class ShrinkageTrees(NamedTuple):
    """Trees with dense, unshrunk node values, together with their bags and eight shrinkages."""

    arrays: TraversalArrays
    weights: F64  # (n_nodes,)
    shrinkages: F64  # (n_trees, 8), in the same unit as the weights.
    bag_counts: I32  # (n_trees, n_rows). A tree predicts the rows whose count is 0.


class ShrinkageWorkspace(NamedTuple):
    """One thread's memory for a strip of rows that descend a tree together."""

    rows: U32
    nodes: U32  # The node that each row has reached.
    active: U32  # The positions in the strip of the rows that are not yet at a leaf.
    predictions: F64  # Flat (n_rows, n_values, 8).


def allocate_shrinkage(n_values: int) -> ShrinkageWorkspace:
    rows, nodes, active = np.empty((3, _STRIP_ROWS), np.uint32)
    return ShrinkageWorkspace(rows, nodes, active, aligned_empty(_STRIP_ROWS * n_values * LANES))


@kernel
def shrink_values(lefts: I64, weights: F64, shrinkages: F64, values: F64) -> None:
    """Replace each node's `values` by its shrunk prediction. All arrays are indexed by node.

    A bottom-up pass turns the values into differences from the parent's. A top-down pass then adds
    up the shrunk differences.
    """
    n_values = values.shape[1]
    for node in range(len(lefts) - 1, -1, -1):
        if lefts[node] != node and shrinkages[node] > 0:
            for k in range(n_values):
                values[lefts[node], k] -= values[node, k]
                values[lefts[node] + 1, k] -= values[node, k]
    for node in range(len(lefts)):
        if lefts[node] != node and shrinkages[node] > 0:
            factor = weights[node] / (weights[node] + shrinkages[node])
            for child in range(lefts[node], lefts[node] + 2):
                for k in range(n_values):
                    values[child, k] = values[node, k] + factor * values[child, k]


@inline
def predict_strip(
    trees: ShrinkageTrees, tree: int, X: Matrix, workspace: ShrinkageWorkspace, count: int
) -> None:
    """Write one tree's shrunk predictions for the first `count` rows of the workspace.

    The rows descend one level at a time, so that no step waits for the result of the one before.
    """
    root = trees.arrays.roots[tree]
    rows, current, active, predictions = workspace
    (nodes, lists, _), values = splits_of(trees.arrays, tree), trees.arrays.values[root:]
    weights, shrinkages = trees.weights[root:], load(trees.shrinkages, tree * LANES)
    n_values = values.shape[1]
    for i in range(count):
        current[i], active[i] = 0, i
        for k in range(n_values):
            store(predictions, (i * n_values + k) * LANES, to_lanes(values[0, k], np.float64))
    while count:
        n_active = 0
        for position in range(count):
            i = active[position]
            node = current[i]
            child = next_node(nodes[node], X.cell(rows[i], feature_of(nodes[node])), lists)
            factors = weights[node] / (shrinkages + weights[node])
            for k in range(n_values):
                index = (i * n_values + k) * LANES
                difference = values[child, k] - values[node, k]
                store(predictions, index, load(predictions, index) + factors * difference)
            current[i], active[np.uint32(n_active)] = child, i
            n_active += nodes[child]["left"] != child  # Keeps the row without a branch.
        count = n_active


@inline
def add_strip(workspace: ShrinkageWorkspace, count: int, totals: PredictionSums) -> None:
    """Add the predictions that `predict_strip` wrote to `totals`."""
    n_values = totals.sums.shape[1]
    for i in range(count):
        row = workspace.rows[i]
        squares = load(totals.squares, row * LANES)
        for k in range(n_values):
            prediction = load(workspace.predictions, (i * n_values + k) * LANES)
            index = (row * n_values + k) * LANES
            store(totals.sums, index, load(totals.sums, index) + prediction)
            squares = squares + prediction * prediction
        store(totals.squares, row * LANES, squares)
        totals.n_trees[row] += 1


@kernel
def add_shrunk_predictions(
    trees: ShrinkageTrees,
    X: Matrix,
    first: int,
    stop: int,
    workspace: ShrinkageWorkspace,
    totals: PredictionSums,
) -> None:
    """Add the out-of-bag predictions for rows `first` up to `stop` to `totals`, in tree order."""
    for tree in range(len(trees.arrays.roots)):
        count = 0
        for row in range(first, stop):
            workspace.rows[np.uint32(count)] = row
            count += trees.bag_counts[tree, row] == 0  # Keeps the row without a branch.
            if count == len(workspace.rows) or row == stop - 1:
                predict_strip(trees, tree, X, workspace, count)
                add_strip(workspace, count, totals)
                count = 0
