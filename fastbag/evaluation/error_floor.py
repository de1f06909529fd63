"""Estimate the error of infinitely many members from the spread between a few.

The expected squared error or Brier score of T members is `floor + variance / T`, where the variance
is that between the predictions of single members.
"""

from typing import NamedTuple

import numpy as np

from fastbag.data.arrays import slices
from fastbag.data.outputs import Outputs
from fastbag.evaluation.metrics import as_value_vectors
from fastbag.evaluation.predictions import RunningMean
from fastbag.kernels.layout import F64
from fastbag.kernels.statistics.curves import CurveTargets, RunningSums
from fastbag.parallel.threads import map_threads

_BLOCK_ROWS = 4096
_STEPS_PER_SUM = 4  # For `map_threads`: the cost of scoring one running sum with NumPy.


class ErrorFloor(NamedTuple):
    """The floor and the variance of a single member, with an item for each depth."""

    floors: F64
    variances: F64


def estimate_floor(
    running: RunningSums, truth: CurveTargets, outputs: Outputs, n_jobs: int | None
) -> ErrorFloor:
    """Return the floor and the variance, as means over the rows that have v > 1 members.

    If a row's mean prediction has the squared error e, and the squared errors of its single members
    add up to S, then

        variance = (S - v * e) / (v - 1)    and    floor = e - variance / v
    """
    sums, rows = running.sums, np.flatnonzero(running.n_trees > 1)
    counts, weights, targets = running.n_trees[rows], truth.weights[rows], truth.targets[rows]
    # `take` keeps each depth contiguous, so its sums round alike whichever others there are.
    member_errors = running.squared_errors.take(rows, axis=1).sum(axis=-1)
    errors = np.empty_like(member_errors)

    def measure_errors(block: slice) -> None:
        means = sums.take(rows[block], axis=1) / counts[block, None]
        errors[:, block] = ((means - as_value_vectors(outputs, targets[block])) ** 2).sum(axis=-1)

    blocks = slices(len(rows), _BLOCK_ROWS // len(sums) + 1)
    map_threads(measure_errors, blocks, n_jobs, sums.size * _STEPS_PER_SUM)
    variances = np.maximum(member_errors - counts * errors, 0) / (counts - 1)
    if outputs.classes:  # Every member gives an unknown class 0, which adds an error of 1.
        errors += (targets < 0).sum(axis=1)
    total = weights.sum() * outputs.error_divisor or np.nan
    floors = ((errors - variances / counts) * weights).sum(axis=1) / total
    return ErrorFloor(np.maximum(floors, 0), (variances * weights).sum(axis=1) / total)


def floor_of_members(mean: RunningMean, truth: CurveTargets, outputs: Outputs) -> ErrorFloor:
    """Return the error floor of any members, from a mean that has kept their `scatter`."""
    is_predicted = mean.counts > 0
    errors = ((mean.means() - as_value_vectors(outputs, truth.targets)) ** 2).sum(axis=-1)
    member_errors = np.where(is_predicted, mean.scatter + mean.counts * errors, 0)
    running = RunningSums(
        mean.sums[None], member_errors[None, :, None], mean.counts.astype(np.int32)
    )
    return estimate_floor(running, truth, outputs, n_jobs=1)
