"""Error against the number of trees, from one pass over them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Flag, auto
from functools import partial
from typing import Any

import numpy as np

from fastbag.data.arrays import readonly, slices
from fastbag.data.outputs import Outputs
from fastbag.evaluation.metrics import Metric, error_rate, squared_error
from fastbag.evaluation.predictions import running_means
from fastbag.kernels.layout import F64, NO_DEPTH_LIMIT
from fastbag.kernels.statistics import auc
from fastbag.kernels.statistics import curves as kernel
from fastbag.kernels.statistics.curves import (
    CurveAccumulators,
    CurvePoints,
    CurveTargets,
    RunningSums,
)
from fastbag.kernels.traversal.traverse import allocate_traversal
from fastbag.model.bags import EnsembleBags
from fastbag.model.calibration import LinearCalibration
from fastbag.model.fitted import FittedModel
from fastbag.model.prediction import RowBlocks
from fastbag.parallel.threads import map_threads

# Blocks depend on the data alone, so that their totals add up to the same bits for any n_jobs.
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 256, 4096
_MIN_BLOCKS, _MAX_BLOCKS = 8, 256
_TREES_PER_BATCH = 256
_SHARES_PER_BATCH = 2**22
_CONSTANT_TOLERANCE = 1e-14  # A variance below this share of the mean square is only rounding.


class CurveExtras(Flag):
    """What a walk works out beside the plain errors."""

    NOTHING = 0
    FLOOR = auto()
    LOG_LOSS = auto()
    BY_CLASS = auto()  # Needs every label to be a known class.
    ORDER = auto()  # Needs two classes.


@dataclass(frozen=True)
class Curves:
    """Losses as (trees, depths) arrays. They are NaN where no row was scored."""

    totals: F64
    by_class: F64  # (trees, depths, class totals, classes)
    areas: F64  # (trees, depths, areas)
    running: RunningSums
    truth: CurveTargets
    outputs: Outputs

    def _mean(self, total: int) -> F64:
        with np.errstate(invalid="ignore"):
            means: F64 = self.totals[:, :, total] / self.totals[:, :, kernel.WEIGHT]
        return means

    def _squared_errors(self) -> F64:
        """Out of bag with `CurveExtras.FLOOR`, they are corrected to what all the trees would have.

        A row with v votes has one tree's variance over v in its error, where a new row has it over
        the number of trees. Rows with one vote are taken to have the mean variance of the others.
        """
        variance, one_vote = self._mean(kernel.VARIANCE), self._mean(kernel.ONE_VOTE)
        per_tree = 1 / np.arange(1, len(self.totals) + 1)[:, None, None]
        typical = np.divide(variance, 1 - one_vote, np.zeros_like(variance), where=one_vote < 1)
        excess = self._mean(kernel.VARIANCE_OF_MEAN) - variance * per_tree
        excess += one_vote * typical * (1 - per_tree)
        return np.maximum(self._mean(kernel.SQUARED) - excess, 0)

    def squared_error(self) -> F64:
        return np.asarray(self._squared_errors().mean(axis=-1))

    def root_squared_error(self) -> F64:
        return np.asarray(np.sqrt(self._squared_errors()).mean(axis=-1))

    def absolute_error(self) -> F64:
        return np.asarray(self._mean(kernel.ABSOLUTE).mean(axis=-1))

    def r_squared(self) -> F64:
        error, squares = self._squared_errors(), self._mean(kernel.TARGET_SQUARED)
        variance = squares - self._mean(kernel.TARGET) ** 2
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = np.where(
                variance <= _CONSTANT_TOLERANCE * squares, error == 0, 1 - error / variance
            )
        return np.asarray(scores.mean(axis=-1))

    def error_rate(self) -> F64:
        return self._mean(kernel.WRONG)[..., 0]

    def accuracy(self) -> F64:
        weights, wrong = self.totals[:, :, kernel.WEIGHT, 0], self.totals[:, :, kernel.WRONG, 0]
        with np.errstate(invalid="ignore"):
            return np.asarray((weights - wrong) / weights)

    def brier_score(self) -> F64:
        return self.squared_error() / self.outputs.error_terms

    def f1_by_class(self) -> F64:
        """It is NaN for a class that is neither present nor predicted."""
        actual, predicted, hits = np.moveaxis(self.by_class, 2, 0)
        with np.errstate(invalid="ignore"):
            return np.asarray(2 * hits / (actual + predicted))

    def macro_f1(self) -> F64:
        return _mean_of_known(self.f1_by_class())

    def balanced_accuracy(self) -> F64:
        actual, _, hits = np.moveaxis(self.by_class, 2, 0)
        with np.errstate(invalid="ignore"):
            return _mean_of_known(hits / actual)

    def roc_auc(self) -> F64:
        return self.areas[..., auc.AUC]

    def average_precision(self) -> F64:
        return self.areas[..., auc.AVERAGE_PRECISION]

    def log_loss(self) -> F64:
        return self._mean(kernel.LOG_LOSS)[..., 0]

    def scored_share(self) -> F64:
        return np.asarray(self.totals[:, :, kernel.WEIGHT, 0] / self.truth.weights.sum())

    def final_means(self) -> F64:
        """Return the (depths, rows, width) average of all votes, or NaN for rows without any."""
        with np.errstate(invalid="ignore"):
            return self.running.sums / self.running.votes[:, None]

    def floor_and_variance(self) -> tuple[F64, F64]:
        """Return, by depth, the squared error of infinitely many trees and the variance of one.

        The expected error of T trees is the first plus the second over T.
        """
        rows = self.running.votes > 1
        votes, weights = self.running.votes[rows], self.truth.weights[rows]
        right = targets = self.truth.targets[rows]
        if classes := not len(self.truth.centres):
            right = targets == np.arange(self.running.sums.shape[2])
        errors = ((self.final_means()[:, rows] - right) ** 2).sum(axis=-1)
        squares = self.running.squares[:, rows].sum(axis=-1)
        variances = np.maximum(squares - votes * errors, 0) / (votes - 1)
        errors += classes * (targets[:, 0] < 0)  # No tree gives an unknown class any share.
        total = weights.sum() * self.outputs.error_terms or np.nan
        floors = ((errors - variances / votes) * weights).sum(axis=1) / total
        return np.maximum(floors, 0), (variances * weights).sum(axis=1) / total


def _mean_of_known(values: F64) -> F64:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, axis=-1) / (~np.isnan(values)).sum(axis=-1))


def curve_targets(
    targets: F64,
    weights: F64 | None,
    classes: bool,
    wanted: CurveExtras = CurveExtras.NOTHING,
    line: LinearCalibration | None = None,
) -> CurveTargets:
    """Describe the rows to score: values, or a column of class numbers."""
    if weights is None:
        weights = np.ones(len(targets))
    elif not weights.any():
        raise ValueError("All the rows to score have a sample_weight of zero.")
    centres = np.empty(0) if classes else np.average(targets, axis=0, weights=weights)
    flags = (flag in wanted for flag in CurveExtras)
    lines = readonly(np.column_stack(line or LinearCalibration.identity(len(centres))))
    return CurveTargets(
        readonly(targets, np.float64), readonly(weights), readonly(centres), lines, *flags
    )


def compute_curves(
    model: FittedModel,
    X: Any,
    truth: CurveTargets,
    n_jobs: int | None,
    *,
    bags: EnsembleBags | None = None,
    depths: Sequence[int] = (NO_DEPTH_LIMIT,),
    tree_counts: Sequence[int] | None = None,
) -> Curves:
    """Score the first 1, 2... trees, or only `tree_counts` of them, cut at each rising depth.

    With `bags`, X is the training set and each tree votes on the rows that it left out.
    """
    forest, n_rows, X = model.require_forest("Curves"), X.shape[0], RowBlocks(X)
    running = RunningSums(
        sums=np.zeros((len(depths), n_rows, forest.n_values)),
        squares=np.zeros((len(depths), *truth.targets.shape)),
        votes=np.zeros(n_rows, np.int32),
    )
    scored = np.full(len(forest), tree_counts is None, np.uint8)
    scored[np.array(tree_counts or [], int) - 1] = 1
    totals = np.zeros((len(forest), len(depths), kernel.N_TOTALS, truth.targets.shape[1]))
    size = max(
        _MIN_BLOCK_ROWS, min(n_rows // _MIN_BLOCKS + 1, _MAX_BLOCK_ROWS), n_rows // _MAX_BLOCKS
    )
    blocks = slices(n_rows, min(size, X.most_rows))
    by_class = np.zeros(
        (*totals.shape[:2], kernel.N_CLASS_TOTALS, forest.n_values * truth.by_class)
    )
    areas = np.full((*totals.shape[:2], auc.N_AREAS), np.nan)

    def trace(trees: slice, stops: CurvePoints, shares: F64, rows: slice) -> CurveAccumulators:
        work = allocate_traversal(rows.stop - rows.start)
        own = np.zeros((len(shares), *by_class.shape[1:]))
        tally = CurveAccumulators(truth, running, np.zeros_like(totals[trees]), own, shares)
        kernel.accumulate_curves(
            forest.traversal_arrays(trees), stops, tally, rows.start, X[rows], work
        )
        return tally

    batch = _TREES_PER_BATCH
    if truth.order:
        gap = np.diff(np.flatnonzero(scored)).min(initial=batch)
        batch = min(batch, int(gap) * max(_SHARES_PER_BATCH // running.squares.size, 1))
    no_bags = readonly(np.empty((0, 0), np.int32))
    everyone = [(trees, no_bags) for trees in slices(len(forest), batch)]
    for trees, counts in everyone if bags is None else bags.batches(len(forest), batch):
        stops = CurvePoints(readonly(depths, np.int64), scored[trees], counts)
        own = trees.start + np.flatnonzero(stops.scored)
        shares = np.empty((len(own), len(depths), n_rows * truth.order))
        steps = n_rows * int(forest.depths[trees].sum() + len(depths))
        for found in map_threads(partial(trace, trees, stops, shares), blocks, n_jobs, steps):
            totals[trees] += found.totals
            by_class[own] += found.by_class
        if shares.size:
            areas[own] = _measure_areas(shares, truth)
    return Curves(totals, by_class, areas, running, truth, model.outputs)


def has_compiled_curves(model: FittedModel) -> bool:
    """Return whether `compute_curves` can score the model."""
    return model.forest is not None and not (model.outputs.classes and model.outputs.count > 1)


def compute_error_curve(
    model: FittedModel,
    X: Any,
    targets: F64,
    n_jobs: int | None,
    *,
    weights: F64 | None = None,
    metric: Metric | None = None,
    bags: EnsembleBags | None = None,
) -> tuple[F64, F64]:
    """Return the error after each member, and the final means.

    `targets` are encoded, or with a `metric` they are the truth in the form that it takes.
    """
    outputs, classes = model.outputs, bool(model.outputs.classes)
    if has_compiled_curves(model) and metric is None:
        # The error rate needs no calibration, which leaves the likeliest class as it is.
        truth = curve_targets(targets, weights, classes, line=model.line)
        curves = compute_curves(model, X, truth, n_jobs, bags=bags)
        errors = curves.error_rate() if classes else curves.squared_error()
        return errors[:, 0], model.calibrated(curves.final_means()[0])

    def usual_error(encoded: F64, means: F64, **weighted: F64) -> float:
        pair = outputs.numbered(encoded), outputs.by_number().predictions(means)
        return (error_rate if classes else squared_error)(*pair, **weighted)

    errors = np.full(len(model.members), np.nan)
    for index, votes in enumerate(running_means(model.members, X, n_jobs, bags)):
        means = model.calibrated(votes.means())
        rows = (votes.counts > 0) & (True if weights is None else weights > 0)
        if rows.any():
            weighted = {} if weights is None else {"sample_weight": weights[rows]}
            errors[index] = (metric or usual_error)(targets[rows], means[rows], **weighted)
    return errors, means


def _measure_areas(shares: F64, truth: CurveTargets) -> F64:
    areas = np.empty((*shares.shape[:2], auc.N_AREAS))
    cases, flat = shares.reshape(-1, shares.shape[2]), areas.reshape(-1, auc.N_AREAS)
    auc.measure_areas(cases, cases.argsort(), truth.targets.reshape(-1), truth.weights, flat)
    return areas
