"""Hierarchical shrinkage (Agarwal, Tan, Ronen, Singh and Yu, 2022).

A node predicts what its parent does, plus the step between their own values over
`1 + shrinkage / parent's weight`. That is a weighted mean of the values on its path.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I32, I64, U32
from fastbag.kernels.matrix import Matrix
from fastbag.kernels.nodes import TraversalArrays, feature_of, step
from fastbag.kernels.vectors.lanes import LANES, load, store, to_lanes
from fastbag.kernels.vectors.memory import aligned

_ROWS_TOGETHER = 32


class PredictionSums(NamedTuple):
    """Some trees' votes on some rows, under eight shrinkages at once."""

    sums: F64  # Output: (rows, channels, 8).
    squares: F64  # Output: (rows, 8), the squared length of each vote, summed.
    votes: I32  # Output.


class ShrinkageTrees(NamedTuple):
    """Trees with a table of values that are not shrunk."""

    paths: TraversalArrays
    weights: F64  # By node.
    shrinkages: F64  # (trees, 8), in the unit of the weights.
    counts: I32  # (trees, rows). A tree votes on the rows for which it has 0.


class ShrinkageWorkspace(NamedTuple):
    """One thread's working memory, for the rows that walk a tree together."""

    rows: U32
    at: U32  # Each one's node.
    moving: U32  # The places of those that are not yet at a leaf.
    votes: F64  # Flat (rows, channels, 8).


def allocate_workspace(width: int) -> ShrinkageWorkspace:
    rows, at, moving = np.empty((3, _ROWS_TOGETHER), np.uint32)
    return ShrinkageWorkspace(rows, at, moving, aligned(_ROWS_TOGETHER * width * LANES))


@kernel
def shrink_values(lefts: I64, weights: F64, shrinkages: F64, values: F64) -> None:
    """Turn each node's own values into its prediction. Children come after their parent."""
    width = values.shape[1]
    for node in range(len(lefts) - 1, -1, -1):
        if lefts[node] != node and shrinkages[node] > 0:
            for channel in range(width):
                values[lefts[node], channel] -= values[node, channel]
                values[lefts[node] + 1, channel] -= values[node, channel]
    for node in range(len(lefts)):
        if lefts[node] != node and shrinkages[node] > 0:
            kept = weights[node] / (weights[node] + shrinkages[node])
            for child in range(lefts[node], lefts[node] + 2):
                for channel in range(width):
                    values[child, channel] = values[node, channel] + kept * values[child, channel]


@inline
def cast_votes(
    trees: ShrinkageTrees, tree: int, X: Matrix, work: ShrinkageWorkspace, count: int
) -> None:
    """Walk some rows down one tree, a level at a time so that no step waits for the last."""
    root, (rows, at, moving, votes) = trees.paths.roots[tree], work
    nodes, values = trees.paths.nodes[root:], trees.paths.values[root:]
    weights, shrinkages = trees.weights[root:], load(trees.shrinkages, tree * LANES)
    width = values.shape[1]
    for item in range(count):
        at[item], moving[item] = 0, item
        for channel in range(width):
            store(votes, (item * width + channel) * LANES, to_lanes(values[0, channel], np.float64))
    while count:
        still_moving = 0
        for place in range(count):
            item = moving[place]
            node = at[item]
            child = step(nodes[node], X.cell(rows[item], feature_of(nodes[node])))
            kept = weights[node] / (shrinkages + weights[node])
            for channel in range(width):
                spot = (item * width + channel) * LANES
                change = values[child, channel] - values[node, channel]
                store(votes, spot, load(votes, spot) + kept * change)
            at[item], moving[np.uint32(still_moving)] = child, item
            still_moving += nodes[child]["left"] != child
        count = still_moving


@inline
def count_votes(work: ShrinkageWorkspace, count: int, totals: PredictionSums) -> None:
    width = totals.sums.shape[1]
    for item in range(count):
        row = work.rows[item]
        square = load(totals.squares, row * LANES)
        for channel in range(width):
            vote = load(work.votes, (item * width + channel) * LANES)
            spot = (row * width + channel) * LANES
            store(totals.sums, spot, load(totals.sums, spot) + vote)
            square = square + vote * vote
        store(totals.squares, row * LANES, square)
        totals.votes[row] += 1


@kernel
def add_shrunk_predictions(
    trees: ShrinkageTrees,
    X: Matrix,
    first: int,
    stop: int,
    work: ShrinkageWorkspace,
    totals: PredictionSums,
) -> None:
    """Add the votes on some rows, in tree order."""
    for tree in range(len(trees.paths.roots)):
        count = 0
        for row in range(first, stop):
            work.rows[np.uint32(count)] = row
            count += trees.counts[tree, row] == 0
            if count == len(work.rows) or row == stop - 1:
                cast_votes(trees, tree, X, work, count)
                count_votes(work, count, totals)
                count = 0
