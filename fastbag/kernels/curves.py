"""Score the running average after every tree, at several depths, in one walk."""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I32, I64, U8, U32, Array
from fastbag.kernels.walk import SPARE, advance, any_missing

# The weighted sums over scored rows, for each output. Regression uses the first five.
WEIGHT, SQUARED, ABSOLUTE, TARGET, TARGET_SQUARED, WRONG, LOG_LOSS = range(7)
N_TOTALS = 7
_EPSILON = float(np.finfo(np.float64).eps)


class Truth(NamedTuple):
    """What predictions are scored against."""

    targets: F64  # (rows, outputs). For classes: the class's column, or -1 for an unknown one.
    weights: F64
    centres: F64  # The mean of each output, or empty for classes.
    log_loss: bool


class Running(NamedTuple):
    """The state that carries over from one batch of trees to the next."""

    sums: F64  # (depths, rows, width)
    squares: F64  # (depths, rows): the trees' own squared errors, for the error floor.
    votes: I32


@inline
def score_values(truth: Truth, sums: F64, votes: I32, first: int, last: int, totals: F64) -> None:
    for output in range(sums.shape[1]):
        weight = squared = absolute = target = target_squared = 0.0
        for row in range(first, last):
            if votes[row]:
                error = sums[row, output] / votes[row] - truth.targets[row, output]
                centred = truth.targets[row, output] - truth.centres[output]
                weight += truth.weights[row]
                squared += truth.weights[row] * error * error
                absolute += truth.weights[row] * abs(error)
                target += truth.weights[row] * centred
                target_squared += truth.weights[row] * centred * centred
        totals[WEIGHT, output] += weight
        totals[SQUARED, output] += squared
        totals[ABSOLUTE, output] += absolute
        totals[TARGET, output] += target
        totals[TARGET_SQUARED, output] += target_squared


@inline
def score_classes(truth: Truth, sums: F64, votes: I32, first: int, last: int, totals: F64) -> None:
    weight = wrong = squared = log_loss = 0.0
    for row in range(first, last):
        if votes[row]:
            label = int(truth.targets[row, 0])
            choice = 0
            highest = distance = 0.0
            for channel in range(sums.shape[1]):
                share = sums[row, channel] / votes[row]
                distance += (share - (channel == label)) ** 2
                choice = channel if share > highest else choice
                highest = max(highest, share)
            weight += truth.weights[row]
            wrong += truth.weights[row] * (choice != label)
            squared += truth.weights[row] * distance
            if truth.log_loss:
                share = sums[row, label] / votes[row] if label >= 0 else 0.0
                log_loss -= truth.weights[row] * math.log(min(max(share, _EPSILON), 1 - _EPSILON))
    totals[WEIGHT, 0] += weight
    totals[WRONG, 0] += wrong
    totals[SQUARED, 0] += squared
    totals[LOG_LOSS, 0] += log_loss


@kernel
def trace_trees(
    nodes: Array,
    values: F64,
    roots: I64,
    tree_depths: I64,
    depths: I64,
    cells: Array,
    first: int,
    counts: I32,
    truth: Truth,
    running: Running,
    scored: U8,
    work: U32,
    totals: F64,
) -> None:
    """Add trees to the running sums of the block of rows that begins at `first`.

    Each tree is read at each of the rising `depths`. If `counts` holds the trees' bags, a tree
    votes only on the rows it left out. After each tree marked in `scored`, the rows' losses are
    added to `totals`, which is (trees, depths, totals, outputs).
    """
    rows, origins, at = work[0], work[1], work[2]
    n_rows = len(rows) - SPARE
    n_features = len(cells) // n_rows
    regression = len(truth.centres) > 0
    has_missing = any_missing(cells)
    for tree in range(len(roots)):
        count = 0
        for offset in range(n_rows):
            votes = len(counts) == 0 or counts[tree, first + offset] == 0
            rows[count] = first + offset
            origins[count] = offset * n_features
            at[count] = 0
            running.votes[first + offset] += votes
            count += votes
        leaves = values[roots[tree] :]
        for cut in range(len(depths)):
            level = depths[cut - 1] if cut else 0
            steps, left = depths[cut] - level, tree_depths[tree] - level
            advance(nodes[roots[tree] :], cells, origins, at, count, steps, left, has_missing)
            sums, squares = running.sums[cut], running.squares[cut]
            for item in range(count):
                row = rows[item]
                for channel in range(values.shape[1]):
                    sums[row, channel] += leaves[at[item], channel]
                    if regression:
                        squares[row] += (
                            leaves[at[item], channel] - truth.targets[row, channel]
                        ) ** 2
            if scored[tree] and regression:
                score_values(truth, sums, running.votes, first, first + n_rows, totals[tree, cut])
            elif scored[tree]:
                score_classes(truth, sums, running.votes, first, first + n_rows, totals[tree, cut])
