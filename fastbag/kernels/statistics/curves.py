"""Error curves: score the mean of the first 1, 2, ... trees, at several depths, in one traversal.

The kernel accumulates *totals*. These are weighted sums over the rows that at least one tree has
predicted, and `evaluation/curves.py` turns them into metrics.

WEIGHT                  The rows' weights.
SQUARED_ERROR           For classification, it is summed over the probabilities of all classes.
ABSOLUTE_ERROR          Regression only.
TARGET, TARGET_SQUARED  Regression only: the centred target and its square, for R².
WRONG, LOG_LOSS         Classification only: the misclassified rows, and the log loss.
VARIANCE                Out of bag only: the variance between the predictions of a row's trees.
VARIANCE_OF_MEAN        Out of bag only: that variance, divided by the row's number of trees.
ONE_TREE                Out of bag only: the rows with a single tree, whose variance is unknown.

The *class totals* are the weights of each class's ACTUAL rows, PREDICTED rows and TRUE_POSITIVES.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I32, I64, U8
from fastbag.kernels.nodes import TraversalArrays, has_sparse_values, splits_of
from fastbag.kernels.traversal.predict import add_values
from fastbag.kernels.traversal.row_blocks import RowBlock
from fastbag.kernels.traversal.traverse import TraversalWorkspace, advance
from fastbag.kernels.vectors.lanes import LANES

N_TOTALS, N_CLASS_TOTALS = 10, 3
WEIGHT, SQUARED_ERROR, ABSOLUTE_ERROR, TARGET, TARGET_SQUARED, WRONG, LOG_LOSS = range(7)
VARIANCE, VARIANCE_OF_MEAN, ONE_TREE = range(7, N_TOTALS)
ACTUAL, PREDICTED, TRUE_POSITIVES = range(N_CLASS_TOTALS)
_EPSILON = float(np.finfo(np.float64).eps)


class CurveTargets(NamedTuple):
    """The targets that predictions are scored against, and which optional results to compute."""

    targets: F64  # (n_rows, n_outputs). For classification, the class index, or -1 if unknown.
    weights: F64
    target_means: F64  # (n_outputs,). It is empty for classification.
    calibration: F64  # (n_outputs, 4): the intercept, slope and bounds of a linear calibration.
    # In a blend, the prediction is `forest_weight * mean + offsets[row]` before its calibration.
    forest_weight: float
    offsets: F64  # (n_rows, n_values). It is empty for a forest alone.
    with_variance: bool
    with_log_loss: bool
    with_class_totals: bool
    with_auc: bool


class RunningSums(NamedTuple):
    """Sums over the trees so far, which carry over from one batch of trees to the next."""

    sums: F64  # (n_depths, n_rows, n_values): the trees' predictions.
    squared_errors: F64  # (n_depths, n_rows, n_outputs): the errors of the single trees.
    n_trees: I32  # (n_rows,): how many trees have predicted each row.


class CurveAccumulators(NamedTuple):
    """The targets, and all the outputs of `accumulate_curves` for one batch of trees."""

    truth: CurveTargets
    running: RunningSums
    totals: F64  # (n_trees, n_depths, N_TOTALS, n_outputs)
    class_totals: F64  # (n_scored_trees, n_depths, N_CLASS_TOTALS, n_classes)
    probabilities: F64  # (n_scored_trees, n_depths, n_rows): of the second class, for the AUC.


class CurvePoints(NamedTuple):
    """The depths and trees at which to score, and the rows that each tree predicts.

    If `bag_counts` is empty, each tree predicts all rows. Otherwise it predicts only its out-of-bag
    rows, whose count is 0.
    """

    depths: I64  # Ascending. Every tree is truncated at each of them.
    is_scored: U8  # (n_trees,): whether to score the mean after adding this tree.
    bag_counts: I32  # (n_trees, n_rows)


@inline
def score_regression(
    truth: CurveTargets, sums: F64, n_trees: I32, rows: range, totals: F64
) -> None:
    """Add the regression errors of some rows to `totals`, which is (N_TOTALS, n_outputs)."""
    for output in range(sums.shape[1]):
        weight = squared = absolute = target = target_squared = 0.0
        line = truth.calibration[output]
        intercept, slope, lower, upper = line[0], line[1], line[2], line[3]
        for row in rows:
            if n_trees[row]:
                prediction = sums[row, output] / n_trees[row]
                if len(truth.offsets):
                    prediction = truth.forest_weight * prediction + truth.offsets[row, output]
                if lower > -math.inf:  # Skips the identity calibration, which would slow the loop.
                    prediction = min(max(intercept + slope * prediction, lower), upper)
                error = prediction - truth.targets[row, output]
                centred = truth.targets[row, output] - truth.target_means[output]
                weight += truth.weights[row]
                squared += truth.weights[row] * error * error
                absolute += truth.weights[row] * abs(error)
                target += truth.weights[row] * centred
                target_squared += truth.weights[row] * centred * centred
        totals[WEIGHT, output] += weight
        totals[SQUARED_ERROR, output] += squared
        totals[ABSOLUTE_ERROR, output] += absolute
        totals[TARGET, output] += target
        totals[TARGET_SQUARED, output] += target_squared


@inline
def score_classification(
    truth: CurveTargets, sums: F64, n_trees: I32, rows: range, totals: F64, class_totals: F64
) -> None:
    """Add the classification errors of some rows to `totals` and `class_totals`.

    An unknown class has a predicted probability of zero, which adds 1 to its row's squared error.
    """
    weight = wrong = squared = log_loss = 0.0
    for row in rows:
        if n_trees[row]:
            label = int(truth.targets[row, 0])
            predicted = 0
            highest, squared_error = 0.0, 1.0 * (label < 0)
            for class_index in range(sums.shape[1]):
                probability = sums[row, class_index] / n_trees[row]
                if len(truth.offsets):
                    probability = (
                        truth.forest_weight * probability + truth.offsets[row, class_index]
                    )
                squared_error += (probability - (class_index == label)) ** 2
                predicted = class_index if probability > highest else predicted
                highest = max(highest, probability)
            weight += truth.weights[row]
            wrong += truth.weights[row] * (predicted != label)
            squared += truth.weights[row] * squared_error
            if truth.with_class_totals:
                class_totals[PREDICTED, predicted] += truth.weights[row]
            if truth.with_class_totals and label >= 0:
                class_totals[ACTUAL, label] += truth.weights[row]
                class_totals[TRUE_POSITIVES, label] += truth.weights[row] * (predicted == label)
            if truth.with_log_loss:
                p_true = sums[row, label] / n_trees[row] if label >= 0 else 0.0
                log_loss -= truth.weights[row] * math.log(min(max(p_true, _EPSILON), 1 - _EPSILON))
    totals[WEIGHT, 0] += weight
    totals[WRONG, 0] += wrong
    totals[SQUARED_ERROR, 0] += squared
    totals[LOG_LOSS, 0] += log_loss


@inline
def add_tree_error(
    truth: CurveTargets, trees: TraversalArrays, node: int, row: int, out: F64
) -> None:
    """Add the squared error of one node's prediction for a row to `out[row]`.

    For classification, it is summed over the known classes only.
    """
    if len(truth.target_means):
        for output in range(trees.values.shape[1]):
            out[row, output] += (trees.values[node, output] - truth.targets[row, output]) ** 2
        return
    label, total = truth.targets[row, 0], 0.0
    for class_index in range(trees.values.shape[1]):
        total += (trees.values[node, class_index] - (label == class_index)) ** 2
    if has_sparse_values(trees):
        starts, class_indices, shares = trees.sparse_values
        is_absent = label >= 0
        for entry in range(starts[node], starts[node + 1]):
            total += (shares[entry] - (class_indices[entry] == label)) ** 2
            is_absent &= class_indices[entry] != label
        total += is_absent
    out[row, 0] += total


@inline
def add_variances(
    truth: CurveTargets, sums: F64, tree_errors: F64, n_trees: I32, rows: range, totals: F64
) -> None:
    """Add the variance between the trees of each row to `totals`.

    For n trees, the sum of their squared errors is n times the squared error of their mean, plus
    n - 1 times their sample variance.
    """
    for output in range(tree_errors.shape[1]):
        variances = variances_of_means = one_tree = 0.0
        for row in rows:
            one_tree += truth.weights[row] * (n_trees[row] == 1)
            if n_trees[row] > 1:
                inverse_n, target, error = 1 / n_trees[row], truth.targets[row, output], 0.0
                if len(truth.target_means):
                    error = (sums[row, output] * inverse_n - target) ** 2
                else:
                    for class_index in range(sums.shape[1]):
                        error += (sums[row, class_index] * inverse_n - (class_index == target)) ** 2
                scatter = max(tree_errors[row, output] - n_trees[row] * error, 0.0)
                variance = scatter / (n_trees[row] - 1)
                variances += truth.weights[row] * variance
                variances_of_means += truth.weights[row] * variance * inverse_n
        totals[VARIANCE, output] += variances
        totals[VARIANCE_OF_MEAN, output] += variances_of_means
        totals[ONE_TREE, output] += one_tree


@kernel
def accumulate_curves(
    trees: TraversalArrays,
    points: CurvePoints,
    accumulators: CurveAccumulators,
    first: int,
    X: RowBlock,
    workspace: TraversalWorkspace,
) -> None:
    """Add a batch of trees to the running sums of a block of rows, and score them at the `points`.

    The block X starts at row `first` of the data, and has as many rows as the workspace was
    allocated for. The traversal of each tree pauses at each depth, to add the nodes reached so far.
    """
    truth, running, totals, class_totals, probabilities = accumulators
    rows, nodes = workspace.all
    n_rows = len(rows) - LANES
    n_trees = running.n_trees
    is_regression = len(truth.target_means) > 0
    block, n_scored = range(first, first + n_rows), 0
    for tree in range(len(trees.roots)):
        count = 0
        for offset in range(n_rows):  # Without a branch, as bag membership is unpredictable.
            predicts = len(points.bag_counts) == 0 or points.bag_counts[tree, first + offset] == 0
            rows[count], nodes[count] = offset, 0
            n_trees[first + offset] += predicts
            count += predicts
        root = trees.roots[tree]
        for point in range(len(points.depths)):
            previous_depth = points.depths[point - 1] if point else 0
            steps = min(points.depths[point], trees.depths[tree]) - previous_depth
            advance(splits_of(trees, tree), X, workspace, count, steps)
            sums, errors = running.sums[point], running.squared_errors[point]
            add_values(trees, root, workspace, count, sums[first:])
            for i in range(count if truth.with_variance else 0):
                row = first + rows[i]
                add_tree_error(truth, trees, root + nodes[i], row, errors)
            if points.is_scored[tree] and truth.with_variance and len(points.bag_counts):
                add_variances(truth, sums, errors, n_trees, block, totals[tree, point])
            if points.is_scored[tree] and is_regression:
                score_regression(truth, sums, n_trees, block, totals[tree, point])
            elif points.is_scored[tree]:
                by_class = class_totals[n_scored, point]
                score_classification(truth, sums, n_trees, block, totals[tree, point], by_class)
                for row in range(first, first + (n_rows if truth.with_auc else 0)):
                    probabilities[n_scored, point, row] = sums[row, 1] / n_trees[row]
        n_scored += points.is_scored[tree]
