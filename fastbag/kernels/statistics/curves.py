"""Score the running average after every tree, at several depths, in one walk."""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I32, I64, U8
from fastbag.kernels.nodes import TraversalArrays, is_listed
from fastbag.kernels.traversal.predict import add_values
from fastbag.kernels.traversal.row_blocks import RowBlock
from fastbag.kernels.traversal.traverse import TraversalWorkspace, advance
from fastbag.kernels.vectors.lanes import LANES

# The weighted sums over scored rows, for each output. Regression uses the first five.
WEIGHT, SQUARED, ABSOLUTE, TARGET, TARGET_SQUARED, WRONG, LOG_LOSS = range(7)
# Out of bag: the variance between a row's trees, the same over their number, and the weight of the
# rows that have one tree and so no variance.
VARIANCE, VARIANCE_OF_MEAN, ONE_VOTE = range(7, N_TOTALS := 10)
ACTUAL, PREDICTED, HITS = range(N_CLASS_TOTALS := 3)  # The weight of such rows, for each class.
_EPSILON = float(np.finfo(np.float64).eps)


class CurveTargets(NamedTuple):
    """What predictions are scored against."""

    targets: F64  # (rows, outputs). For classes: the class's column, or -1 for an unknown one.
    weights: F64
    centres: F64  # The mean of each output, or empty for classes.
    lines: F64  # (outputs, 4): the intercept, slope and bounds that turn a mean into a value.
    # What is worked out only where it is asked for.
    floor: bool
    log_loss: bool
    by_class: bool
    order: bool


class RunningSums(NamedTuple):
    """The state that carries over from one batch of trees to the next."""

    sums: F64  # (depths, rows, width)
    squares: F64  # (depths, rows, outputs): the trees' own squared errors, for their variance.
    votes: I32


class CurveAccumulators(NamedTuple):
    """What a block of rows is scored against, and adds to."""

    truth: CurveTargets
    running: RunningSums  # Output.
    totals: F64  # Output: (trees, depths, totals, outputs).
    by_class: F64  # Output: (scored trees, depths, class totals, classes).
    shares: F64  # Output: (scored trees, depths, rows), the second class's, to be put in order.


class CurvePoints(NamedTuple):
    """Who votes, and where the running average is scored."""

    depths: I64  # Rising. Each tree is read at each of them.
    scored: U8  # By tree: whether to score after it.
    counts: I32  # The trees' bags, if each votes only on the rows that it left out. Else empty.


@inline
def score_values(truth: CurveTargets, sums: F64, votes: I32, rows: range, totals: F64) -> None:
    for output in range(sums.shape[1]):
        weight = squared = absolute = target = target_squared = 0.0
        line = truth.lines[output]
        intercept, slope, lowest, highest = line[0], line[1], line[2], line[3]
        for row in rows:
            if votes[row]:
                value = sums[row, output] / votes[row]
                if lowest > -math.inf:  # Only a calibration has bounds, and it slows this loop.
                    value = min(max(intercept + slope * value, lowest), highest)
                error = value - truth.targets[row, output]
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
def score_classes(
    truth: CurveTargets, sums: F64, votes: I32, rows: range, totals: F64, by_class: F64
) -> None:
    weight = wrong = squared = log_loss = 0.0
    for row in rows:
        if votes[row]:
            label = int(truth.targets[row, 0])
            choice = 0
            highest, distance = 0.0, 1.0 * (label < 0)
            for channel in range(sums.shape[1]):
                share = sums[row, channel] / votes[row]
                distance += (share - (channel == label)) ** 2
                choice = channel if share > highest else choice
                highest = max(highest, share)
            weight += truth.weights[row]
            wrong += truth.weights[row] * (choice != label)
            squared += truth.weights[row] * distance
            if truth.by_class:
                by_class[ACTUAL, label] += truth.weights[row]
                by_class[PREDICTED, choice] += truth.weights[row]
                by_class[HITS, label] += truth.weights[row] * (choice == label)
            if truth.log_loss:
                share = sums[row, label] / votes[row] if label >= 0 else 0.0
                log_loss -= truth.weights[row] * math.log(min(max(share, _EPSILON), 1 - _EPSILON))
    totals[WEIGHT, 0] += weight
    totals[WRONG, 0] += wrong
    totals[SQUARED, 0] += squared
    totals[LOG_LOSS, 0] += log_loss


@inline
def add_squared_errors(
    truth: CurveTargets, paths: TraversalArrays, node: int, row: int, squares: F64
) -> None:
    """Add how far a node's prediction is from a row's truth. An unknown class is left out."""
    if len(truth.centres):
        for output in range(paths.values.shape[1]):
            squares[row, output] += (paths.values[node, output] - truth.targets[row, output]) ** 2
        return
    label, total = truth.targets[row, 0], 0.0
    for channel in range(paths.values.shape[1]):
        total += (paths.values[node, channel] - (label == channel)) ** 2
    if is_listed(paths):
        starts, channels, shares = paths.lists
        is_absent = label >= 0
        for entry in range(starts[node], starts[node + 1]):
            total += (shares[entry] - (channels[entry] == label)) ** 2
            is_absent &= channels[entry] != label
        total += is_absent
    squares[row, 0] += total


@inline
def add_variances(
    truth: CurveTargets, sums: F64, squares: F64, votes: I32, rows: range, totals: F64
) -> None:
    """The trees' own squared errors exceed that of their mean by the variance between them."""
    for output in range(squares.shape[1]):
        variances = variances_of_means = one_vote = 0.0
        for row in rows:
            one_vote += truth.weights[row] * (votes[row] == 1)
            if votes[row] > 1:
                share, target, error = 1 / votes[row], truth.targets[row, output], 0.0
                if len(truth.centres):
                    error = (sums[row, output] * share - target) ** 2
                else:
                    for channel in range(sums.shape[1]):
                        error += (sums[row, channel] * share - (channel == target)) ** 2
                variance = max(squares[row, output] - votes[row] * error, 0.0) / (votes[row] - 1)
                variances += truth.weights[row] * variance
                variances_of_means += truth.weights[row] * variance * share
        totals[VARIANCE, output] += variances
        totals[VARIANCE_OF_MEAN, output] += variances_of_means
        totals[ONE_VOTE, output] += one_vote


@kernel
def accumulate_curves(
    paths: TraversalArrays,
    stops: CurvePoints,
    tally: CurveAccumulators,
    first: int,
    X: RowBlock,
    work: TraversalWorkspace,
) -> None:
    """Add trees to the running sums of the block of rows that begins at `first`, and score them."""
    truth, running, totals, by_class, shares = tally
    rows, at = work.all
    n_rows = len(rows) - LANES
    regression = len(truth.centres) > 0
    own_rows, n_scored = range(first, first + n_rows), 0
    for tree in range(len(paths.roots)):
        count = 0
        for offset in range(n_rows):
            votes = len(stops.counts) == 0 or stops.counts[tree, first + offset] == 0
            rows[count], at[count] = offset, 0
            running.votes[first + offset] += votes
            count += votes
        root = paths.roots[tree]
        for stop in range(len(stops.depths)):
            level = stops.depths[stop - 1] if stop else 0
            steps = min(stops.depths[stop], paths.depths[tree]) - level
            advance(paths.nodes[root:], X, work, count, steps)
            sums, squares = running.sums[stop], running.squares[stop]
            add_values(paths, root, work.all, count, sums[first:])
            for item in range(count * truth.floor):
                row = first + rows[item]
                add_squared_errors(truth, paths, root + at[item], row, squares)
            if stops.scored[tree] and truth.floor and len(stops.counts):
                add_variances(truth, sums, squares, running.votes, own_rows, totals[tree, stop])
            if stops.scored[tree] and regression:
                score_values(truth, sums, running.votes, own_rows, totals[tree, stop])
            elif stops.scored[tree]:
                own = by_class[n_scored, stop]
                score_classes(truth, sums, running.votes, own_rows, totals[tree, stop], own)
                for row in range(first, first + n_rows * truth.order):
                    shares[n_scored, stop, row] = sums[row, 1] / running.votes[row]
        n_scored += stops.scored[tree]
