"""Hierarchical shrinkage (Agarwal, Tan, Ronen, Singh and Yu, 2022).

A node predicts what its parent does, plus the step between their own values over
`1 + shrinkage / parent's weight`. That is a weighted mean of the values on its path.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I32, I64
from fastbag.kernels.matrix import Matrix
from fastbag.kernels.nodes import Paths, feature_of, step
from fastbag.kernels.vectors.lanes import LANES, load, store, to_lanes


class Tally(NamedTuple):
    """Some trees' votes on some rows, under eight shrinkages at once."""

    sums: F64  # Output: (rows, channels, 8).
    squares: F64  # Output: (rows, 8), the squared length of each vote, summed.
    votes: I32  # Output.


class Voters(NamedTuple):
    """Trees with a table of values that are not shrunk."""

    paths: Paths
    weights: F64  # By node.
    shrinkages: F64  # (trees, 8), in the unit of the weights.
    counts: I32  # (trees, rows). A tree votes on the rows for which it has 0.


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
def cast_vote(voters: Voters, tree: int, X: Matrix, row: int, vote: F64) -> None:
    """Write what one tree predicts for one row to `vote`, which is flat (channels, 8)."""
    root = voters.paths.roots[tree]
    nodes, values = voters.paths.nodes[root:], voters.paths.values[root:]
    weights, shrinkages = voters.weights[root:], load(voters.shrinkages, tree * LANES)
    for channel in range(values.shape[1]):
        store(vote, channel * LANES, to_lanes(values[0, channel], np.float64))
    node = np.uint32(0)
    while nodes[node]["left"] != node:
        child = step(nodes[node], X.cell(row, feature_of(nodes[node])))
        kept = weights[node] / (shrinkages + weights[node])
        for channel in range(values.shape[1]):
            change = values[child, channel] - values[node, channel]
            store(vote, channel * LANES, load(vote, channel * LANES) + kept * change)
        node = child


@kernel
def add_votes(voters: Voters, X: Matrix, first: int, stop: int, tally: Tally, vote: F64) -> None:
    """Add the votes on some rows, in tree order. `vote` is working memory."""
    width = voters.paths.values.shape[1]
    for tree in range(len(voters.paths.roots)):
        for row in range(first, stop):
            if voters.counts[tree, row]:
                continue
            cast_vote(voters, tree, X, row, vote)
            square = load(tally.squares, row * LANES)
            for channel in range(width):
                own, at = load(vote, channel * LANES), (row * width + channel) * LANES
                store(tally.sums, at, load(tally.sums, at) + own)
                square = square + own * own
            store(tally.squares, row * LANES, square)
            tally.votes[row] += 1
