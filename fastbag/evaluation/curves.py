"""Error as a function of the number of trees, from one pass over a forest.

The kernel keeps a running sum of the trees' predictions for each row, and scores the running mean
after every tree. It can do so at several depths in the same traversal, so one deep forest gives the
curve for every `max_depth` of a sweep.

Out of bag, a row is predicted by only some of the trees. If single trees predict a row with
variance s2, the mean of v of them has

    expected squared error = floor + s2 / v

where the *error floor* is the error of infinitely many trees. `Curves` uses this to
correct out-of-bag squared errors to the full number of trees.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Flag, auto
from functools import partial

import numpy as np

from fastbag.data.arrays import EncodedX, readonly, slices
from fastbag.data.outputs import Outputs
from fastbag.evaluation.error_floor import ErrorFloor, estimate_floor
from fastbag.evaluation.metrics import Metric, error_rate, squared_error
from fastbag.evaluation.predictions import blend_means, running_means
from fastbag.kernels.layout import F64, NO_DEPTH_LIMIT, Array
from fastbag.kernels.statistics import auc
from fastbag.kernels.statistics import curves as kernel
from fastbag.kernels.statistics.curves import CurveAccumulators, CurvePoints, CurveTargets
from fastbag.kernels.traversal.traverse import allocate_traversal
from fastbag.model.bags import EnsembleBags
from fastbag.model.calibration import LinearCalibration
from fastbag.model.fitted import FittedModel
from fastbag.model.row_blocks import RowBlocks
from fastbag.parallel.threads import map_threads

# Blocks depend on the data alone, so that their totals add up to the same bits for any n_jobs.
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 256, 4096
_MIN_BLOCKS, _MAX_BLOCKS = 8, 256
_TREES_PER_BATCH = 256
_SHARES_PER_BATCH = 2**22  # The most probabilities that are held at once, to sort for the AUC.
_CONSTANT_TOLERANCE = 1e-14  # A variance below this share of the mean square is only rounding.


class CurveExtras(Flag):
    """The optional statistics of a pass, which cost extra time.

    They are in the order of the last four fields of `CurveTargets`.

    Attributes
    ----------
    FLOOR
        The variance between trees, for the error floor and the out-of-bag correction.
    LOG_LOSS
        The log loss.
    BY_CLASS
        The totals of each class, for F1 and balanced accuracy.
    AUC
        The ROC AUC and the average precision. There must be two classes.
    """

    NOTHING = 0
    FLOOR = auto()
    LOG_LOSS = auto()
    BY_CLASS = auto()
    AUC = auto()


@dataclass(frozen=True)
class Curves:
    """The totals from one pass over a forest, and the metrics that follow from them.

    A metric is an (n_trees, n_depths) array, in which item [t, d] scores the first t + 1 trees,
    truncated at the d-th depth. It is NaN where no row was scored. Metrics of several outputs are
    averaged, and some metrics need their `CurveExtras`.

    Attributes
    ----------
    totals
        Weighted sums over the rows, with shape (n_trees, n_depths, N_TOTALS, n_outputs).
    by_class
        Those of each class, with shape (n_trees, n_depths, N_CLASS_TOTALS, n_classes).
    areas
        The ROC AUC and the average precision, with shape (n_trees, n_depths, N_AREAS).
    running
        Each row's sums after the last tree.
    truth
        The targets and weights of the rows.
    n_unknown_classes
        How many distinct labels of the rows the model lacks. `truth` gives them all one code.
    """

    totals: F64
    by_class: F64
    areas: F64
    running: kernel.RunningSums
    truth: CurveTargets
    outputs: Outputs
    n_unknown_classes: int = 0

    def _mean(self, total: int) -> F64:
        """Return one of the totals as a weighted mean, with a last axis for the outputs."""
        return _divide(self.totals[:, :, total], self.totals[:, :, kernel.WEIGHT])

    def _squared_errors(self) -> F64:
        """Return the mean squared error of each output.

        Out of bag with `CurveExtras.FLOOR`, it is corrected to what new rows would have. Of the
        first t trees, a row has only v, so its error is too high by `s2 * (1 / v - 1 / t)`. A row
        with one tree has no estimate of s2, and takes the mean of the other rows'.
        """
        variance, single = self._mean(kernel.VARIANCE), self._mean(kernel.ONE_TREE)
        per_tree = 1 / np.arange(1, len(self.totals) + 1)[:, None, None]
        imputed = np.divide(variance, 1 - single, out=np.zeros_like(variance), where=single < 1)
        excess = self._mean(kernel.VARIANCE_OF_MEAN) - variance * per_tree
        excess += single * imputed * (1 - per_tree)
        return np.maximum(self._mean(kernel.SQUARED_ERROR) - excess, 0)

    def squared_error(self) -> F64:
        return self._squared_errors().mean(axis=-1)

    def root_squared_error(self) -> F64:
        return np.sqrt(self._squared_errors()).mean(axis=-1)

    def absolute_error(self) -> F64:
        return self._mean(kernel.ABSOLUTE_ERROR).mean(axis=-1)

    def r_squared(self) -> F64:
        """Return R². A constant output scores 1 if it is predicted exactly, and otherwise 0."""
        error, squares = self._squared_errors(), self._mean(kernel.TARGET_SQUARED)
        variance = squares - self._mean(kernel.TARGET) ** 2
        is_constant = variance <= _CONSTANT_TOLERANCE * squares
        return np.where(is_constant, error == 0, 1 - _divide(error, variance)).mean(axis=-1)

    def error_rate(self) -> F64:
        return self._mean(kernel.WRONG)[..., 0]

    def accuracy(self) -> F64:
        weights = self.totals[:, :, kernel.WEIGHT, 0]
        return _divide(weights - self.totals[:, :, kernel.WRONG, 0], weights)

    def brier_score(self) -> F64:
        return self.squared_error() / self.outputs.error_divisor

    def f1_by_class(self) -> F64:
        """Return each class's F1 on a last axis, or NaN if it is neither present nor predicted."""
        actual, predicted, correct = np.moveaxis(self.by_class, 2, 0)
        return _divide(2 * correct, actual + predicted)

    def macro_f1(self) -> F64:
        return self._mean_over_classes(self.f1_by_class())

    def balanced_accuracy(self) -> F64:
        actual, _, correct = np.moveaxis(self.by_class, 2, 0)
        return self._mean_over_classes(_divide(correct, actual))

    def _mean_over_classes(self, scores: F64) -> F64:
        """Return the mean over the last axis, ignoring NaN. Each unknown class scores 0."""
        n_classes = (~np.isnan(scores)).sum(axis=-1) + self.n_unknown_classes
        return _divide(np.nansum(scores, axis=-1), n_classes)

    def roc_auc(self) -> F64:
        return self.areas[..., auc.AUC]

    def average_precision(self) -> F64:
        return self.areas[..., auc.AVERAGE_PRECISION]

    def log_loss(self) -> F64:
        return self._mean(kernel.LOG_LOSS)[..., 0]

    def scored_share(self) -> F64:
        """Return the weighted share of the rows that at least one tree has predicted."""
        return self.totals[:, :, kernel.WEIGHT, 0] / self.truth.weights.sum()

    def final_means(self) -> F64:
        """Return the (n_depths, n_rows, n_values) mean of all trees, or NaN if a row has none."""
        return _divide(self.running.sums, self.running.n_trees[:, None])

    def error_floor(self, n_jobs: int | None) -> ErrorFloor:
        """Return the error floor at each depth."""
        return estimate_floor(self.running, self.truth, self.outputs, n_jobs)


def _divide(numerators: Array, denominators: Array) -> F64:
    """Divide without a warning where the denominator is zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return numerators / denominators


def curve_targets(
    targets: F64,
    weights: F64 | None,
    is_classification: bool,
    extras: CurveExtras = CurveExtras.NOTHING,
    calibration: LinearCalibration | None = None,
) -> CurveTargets:
    """Return what `compute_curves` scores predictions against.

    `targets` has shape (n_rows, n_outputs). For classification it is one column of class indices,
    with -1 for an unknown class. A regression's predictions are scored after any `calibration`.
    """
    if weights is None:
        weights = np.ones(len(targets))
    elif not weights.any():
        raise ValueError("All the rows to score have a sample_weight of zero.")
    centres = np.empty(0) if is_classification else np.average(targets, axis=0, weights=weights)
    lines = np.column_stack(calibration or LinearCalibration.identity(len(centres)))
    arrays = readonly(targets, np.float64), readonly(weights), readonly(centres), readonly(lines)
    return CurveTargets(
        *arrays, 1.0, readonly(np.empty((0, 0))), *(flag in extras for flag in CurveExtras)
    )


def compute_curves(
    model: FittedModel,
    X: EncodedX,
    truth: CurveTargets,
    n_jobs: int | None,
    *,
    bags: EnsembleBags | None = None,
    depths: Sequence[int] = (NO_DEPTH_LIMIT,),
    tree_counts: Sequence[int] | None = None,
) -> Curves:
    """Score the first 1, 2, ... trees of a forest, truncated at each of the ascending `depths`.

    With `tree_counts`, only those numbers of trees are scored. With `bags`, X is the training set,
    and each tree predicts only its out-of-bag rows.

    Trees are taken in batches, to bound the memory of their bags and of the probabilities for the
    AUC. Within a batch, threads take blocks of rows.
    """
    forest, matrix = model.require_forest("Curves"), RowBlocks(X)
    n_rows, n_outputs = X.shape[0], truth.targets.shape[1]
    running = kernel.RunningSums(
        sums=np.zeros((len(depths), n_rows, forest.n_values)),
        squared_errors=np.zeros((len(depths), n_rows, n_outputs)),
        n_trees=np.zeros(n_rows, np.int32),
    )
    shape = len(forest), len(depths)
    totals = np.zeros((*shape, kernel.N_TOTALS, n_outputs))
    n_classes = forest.n_values if truth.with_class_totals else 0
    by_class = np.zeros((*shape, kernel.N_CLASS_TOTALS, n_classes))
    areas = np.full((*shape, auc.N_AREAS), np.nan)
    is_scored = np.full(len(forest), tree_counts is None, np.uint8)
    is_scored[np.array(tree_counts or [], int) - 1] = 1
    block_rows = min(n_rows // _MIN_BLOCKS + 1, _MAX_BLOCK_ROWS)
    block_rows = max(block_rows, _MIN_BLOCK_ROWS, n_rows // _MAX_BLOCKS)
    blocks = slices(n_rows, min(block_rows, matrix.max_rows))

    def score(trees: slice, points: CurvePoints, shares: F64, rows: slice) -> CurveAccumulators:
        class_totals = np.zeros((len(shares), *by_class.shape[1:]))
        sums = CurveAccumulators(truth, running, np.zeros_like(totals[trees]), class_totals, shares)
        arrays = forest.traversal_arrays(trees)
        workspace = allocate_traversal(rows.stop - rows.start)
        kernel.accumulate_curves(arrays, points, sums, rows.start, matrix[rows], workspace)
        return sums

    batch_size = _TREES_PER_BATCH
    if truth.with_auc:
        spacing = int(np.diff(np.flatnonzero(is_scored)).min(initial=batch_size))
        points_per_batch = max(_SHARES_PER_BATCH // running.squared_errors.size, 1)
        batch_size = min(batch_size, spacing * points_per_batch)
    no_counts = readonly(np.empty((0, 0), np.int32))
    without_bags = [(trees, no_counts) for trees in slices(len(forest), batch_size)]
    for trees, counts in without_bags if bags is None else bags.batches(len(forest), batch_size):
        points = CurvePoints(readonly(depths, np.int64), is_scored[trees], counts)
        scored = trees.start + np.flatnonzero(is_scored[trees])
        shares = np.empty((len(scored), len(depths), n_rows if truth.with_auc else 0))
        steps = n_rows * int(forest.depths[trees].sum() + len(depths))
        for of_block in map_threads(partial(score, trees, points, shares), blocks, n_jobs, steps):
            totals[trees] += of_block.totals
            by_class[scored] += of_block.class_totals
        if shares.size:
            areas[scored] = _measure_areas(shares, truth)
    return Curves(totals, by_class, areas, running, truth, model.outputs)


def _measure_areas(probabilities: F64, truth: CurveTargets) -> F64:
    """Return the ROC AUC and the average precision of each curve point.

    `probabilities` are those of the second class, with shape (n_scored, n_depths, n_rows).
    """
    by_point = probabilities.reshape(-1, probabilities.shape[2])
    areas = np.empty((len(by_point), auc.N_AREAS))
    auc.compute_areas(by_point, by_point.argsort(), truth.targets.reshape(-1), truth.weights, areas)
    return areas.reshape(*probabilities.shape[:2], auc.N_AREAS)


def has_compiled_curves(model: FittedModel) -> bool:
    """Return whether `compute_curves` applies.

    As a classifier's label, its kernel can only predict the most probable class of a single output.
    """
    outputs = model.outputs
    has_other_labels = outputs.threshold is not None or len(outputs.classes) > 1
    return model.forest is not None and not has_other_labels


def compute_error_curve(
    model: FittedModel,
    X: EncodedX,
    targets: F64,
    n_jobs: int | None,
    *,
    weights: F64 | None = None,
    metric: Metric | None = None,
    bags: EnsembleBags | None = None,
) -> tuple[F64, F64]:
    """Return the error after each member, and the final (n_rows, n_values) predictions.

    This works for any model, and uses the kernel where it can. The error is `metric`, or by default
    the error rate or the mean squared error. `targets` are encoded, unless there is a `metric`, in
    which case they are passed to it as they are. With `bags`, the rows are scored out of bag. In a
    blend, only the forest grows along the curve.
    """
    outputs, classifies = model.outputs, bool(model.outputs.classes)
    boosted = blend_means(model, X, n_jobs, out_of_bag=bags is not None)
    if has_compiled_curves(model) and metric is None:
        # Temperature scaling is left out, since it does not change the most probable class.
        truth = curve_targets(targets, weights, classifies, calibration=model.linear_calibration)
        if model.blend is not None:
            offsets = readonly(model.blend.weight * np.asarray(boosted))
            truth = truth._replace(forest_weight=1 - model.blend.weight, offsets=offsets)
        curves = compute_curves(model, X, truth, n_jobs, bags=bags)
        errors = curves.error_rate() if classifies else curves.squared_error()
        return errors[:, 0], model.calibrated(curves.final_means()[0], boosted)

    def default_metric(encoded: F64, means: F64, sample_weight: F64 | None = None) -> float:
        y_true = outputs.label_encoded(encoded)
        y_pred = outputs.with_integer_labels().predictions(means)
        return (error_rate if classifies else squared_error)(y_true, y_pred, sample_weight)

    errors = np.full(len(model.members), np.nan)
    for index, running in enumerate(running_means(model.members, X, n_jobs, bags)):
        means = model.calibrated(running.means(), boosted)
        rows = running.counts > 0 if weights is None else (running.counts > 0) & (weights > 0)
        if rows.any():
            options = {} if weights is None else {"sample_weight": weights[rows]}
            errors[index] = (metric or default_metric)(targets[rows], means[rows], **options)
    return errors, means
