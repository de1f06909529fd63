"""Error against the number of trees, from one pass over them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastbag.data.arrays import as_matrix, frozen, spans
from fastbag.kernels.layout import F64, NO_DEPTH_LIMIT, Array
from fastbag.kernels.statistics import curves as kernel
from fastbag.kernels.statistics.curves import Running, Stops, Tally, Truth
from fastbag.kernels.walking.walk import allocate_work
from fastbag.model.bags import History
from fastbag.model.forest import Forest
from fastbag.model.prediction import MAX_BLOCK_CELLS
from fastbag.parallel.threads import map_threads

# Blocks depend on the data alone, so that their totals add up to the same bits for any n_jobs.
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 256, 4096
_MIN_BLOCKS, _MAX_BLOCKS = 8, 256
_TREES_PER_BATCH = 256
_CONSTANT_TOLERANCE = 1e-14  # A variance below this share of the mean square is only rounding.


@dataclass(frozen=True)
class Curves:
    """Losses as (trees, depths) arrays. They are NaN where no row was scored."""

    totals: F64
    running: Running
    truth: Truth

    def _mean(self, total: int) -> F64:
        with np.errstate(invalid="ignore"):
            means: F64 = self.totals[:, :, total] / self.totals[:, :, kernel.WEIGHT]
        return means

    def squared_error(self) -> F64:
        return np.asarray(self._mean(kernel.SQUARED).mean(axis=-1))

    def root_squared_error(self) -> F64:
        return np.asarray(np.sqrt(self._mean(kernel.SQUARED)).mean(axis=-1))

    def absolute_error(self) -> F64:
        return np.asarray(self._mean(kernel.ABSOLUTE).mean(axis=-1))

    def r_squared(self) -> F64:
        error, squares = self._mean(kernel.SQUARED), self._mean(kernel.TARGET_SQUARED)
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
        """By convention, that of two classes counts one of them."""
        return self.squared_error() / (2 if self.running.sums.shape[2] <= 2 else 1)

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
        errors = ((self.final_means()[:, rows] - self.truth.targets[rows]) ** 2).sum(axis=-1)
        variances = np.maximum(self.running.squares[:, rows] - votes * errors, 0) / (votes - 1)
        total = weights.sum() * self.truth.targets.shape[1] or np.nan
        floors = ((errors - variances / votes) * weights).sum(axis=1) / total
        return np.maximum(floors, 0), (variances * weights).sum(axis=1) / total


def make_truth(targets: F64, weights: F64 | None, classes: bool, log_loss: bool = False) -> Truth:
    """Describe the rows to score: values, or a column of class numbers."""
    if weights is None:
        weights = np.ones(len(targets))
    elif not weights.any():
        raise ValueError("All the rows to score have a sample_weight of zero.")
    centres = np.empty(0) if classes else np.average(targets, axis=0, weights=weights)
    return Truth(frozen(targets, np.float64), frozen(weights), frozen(centres), log_loss)


def trace_curves(
    forest: Forest,
    X: Any,
    truth: Truth,
    n_jobs: int | None,
    *,
    bags: History | None = None,
    depths: Sequence[int] = (NO_DEPTH_LIMIT,),
    tree_counts: Sequence[int] | None = None,
) -> Curves:
    """Score the first 1, 2... trees, or only `tree_counts` of them, cut at each rising depth.

    With `bags`, X is the training set and each tree votes on the rows that it left out.
    """
    n_rows, n_features = X.shape
    running = Running(
        sums=np.zeros((len(depths), n_rows, forest.width)),
        squares=np.zeros((len(depths), n_rows)),
        votes=np.zeros(n_rows, np.int32),
    )
    scored = np.full(len(forest), tree_counts is None, np.uint8)
    scored[np.array(tree_counts or [], int) - 1] = 1
    totals = np.zeros((len(forest), len(depths), kernel.N_TOTALS, truth.targets.shape[1]))
    size = max(
        _MIN_BLOCK_ROWS, min(n_rows // _MIN_BLOCKS + 1, _MAX_BLOCK_ROWS), n_rows // _MAX_BLOCKS
    )
    size = max(min(size, MAX_BLOCK_CELLS // n_features), 1)
    blocks = spans(n_rows, size)

    def trace(trees: slice, stops: Stops, rows: slice) -> Array:
        cells, work = as_matrix(X[rows]).reshape(-1), allocate_work(rows.stop - rows.start)
        tally = Tally(truth, running, np.zeros_like(totals[trees]))
        kernel.trace_trees(forest.paths(trees), stops, tally, rows.start, cells, work)
        return tally.totals

    no_bags = frozen(np.empty((0, 0), np.int32))
    everyone = [(trees, no_bags) for trees in spans(len(forest), _TREES_PER_BATCH)]
    for trees, counts in everyone if bags is None else bags.batches(len(forest), _TREES_PER_BATCH):
        stops = Stops(frozen(depths, np.int64), scored[trees], counts)
        steps = n_rows * int(forest.depths[trees].sum() + len(depths))
        for found in map_threads(partial(trace, trees, stops), blocks, n_jobs, steps):
            totals[trees] += found
    return Curves(totals, running, truth)
