"""Metrics of final predictions, in plain NumPy.

`scores.py` adds standard errors, and `curves.py` computes metrics for every number of trees.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastbag.data.outputs import Outputs
from fastbag.kernels.layout import F64, I64, Array

Metric = Callable[..., float]  # It takes y, the mean predictions and perhaps `sample_weight`.


class Predictions(NamedTuple):
    """The test rows of one split, and a model's (n_rows, n_values) predictions for them."""

    rows: I64
    means: F64

    @classmethod
    def of(cls, rows: I64, means: F64) -> "Predictions":
        """Return the predictions without the rows that were in every bag, whose means are NaN."""
        is_predicted = ~np.isnan(means[:, 0])
        return cls(rows[is_predicted], means[is_predicted])


def as_value_vectors(outputs: Outputs, targets: F64) -> F64:
    """Return encoded targets as an (n_rows, n_values) array, with the classes one-hot.

    An unknown class is all 0.
    """
    if not outputs.classes:
        return targets
    return (targets[:, :, None] == np.arange(outputs.n_values)).any(axis=1).astype(np.float64)


def squared_losses(outputs: Outputs, targets: F64, means: F64) -> F64:
    """Return each row's squared error or Brier score."""
    if outputs.n_values <= 2 * outputs.n_outputs:
        residuals = means - as_value_vectors(outputs, targets)
        return (residuals**2).sum(axis=1) / outputs.error_divisor
    # Expanding the square spares the memory of one-hot targets for many classes.
    of_truth = np.take_along_axis(means, targets.astype(np.intp), axis=1)
    products = ((2 * of_truth - 1) * (targets >= 0)).sum(axis=1)
    return (np.einsum("rv,rv->r", means, means) - products).clip(0) / outputs.error_divisor


def error_rate(y_true: Array, y_pred: Array, sample_weight: F64 | None = None) -> float:
    """Return the weighted share of the rows that have a wrong label in any output."""
    wrong = (y_true != y_pred).reshape(len(y_true), -1).any(axis=1)
    return float(np.average(wrong, weights=sample_weight))


def squared_error(y_true: F64, y_pred: F64, sample_weight: F64 | None = None) -> float:
    """Return the weighted mean squared error, averaged over the outputs."""
    return float(np.average((y_true - y_pred) ** 2, axis=0, weights=sample_weight).mean())


def accuracy(y_true: Array, y_pred: Array) -> float:
    """Return the share of the rows whose labels are right in every output."""
    return float((y_true == y_pred).reshape(len(y_true), -1).all(axis=1).mean())


def r_squared(y_true: F64, y_pred: F64, weights: F64 | None = None) -> float:
    """Return R², averaged over the outputs, or NaN for fewer than two rows.

    A constant output scores 1 if it is predicted exactly, and otherwise 0. Each output is first
    scaled by a power of two, so that no square overflows or underflows.
    """
    if len(y_true) < 2:
        return np.nan
    exponents = np.frexp(np.abs(y_true).max(axis=0))[1]
    y_true, y_pred = np.ldexp(y_true, -exponents), np.ldexp(y_pred, -exponents)
    average = partial(np.average, axis=0, weights=weights)
    errors, totals = average((y_true - y_pred) ** 2), average((y_true - average(y_true)) ** 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.where(totals == 0, errors == 0, 1 - errors / totals).mean())


def mean_of_defined(scores: Iterable[float]) -> float:
    """Return the mean of the scores that are not NaN, or NaN if there are none."""
    defined = [score for score in scores if not np.isnan(score)]
    return float(np.mean(defined)) if defined else np.nan


def confusion_matrix(outputs: Outputs, targets: F64, splits: list[Predictions]) -> I64:
    """Return the counts of known classes over all the splits, with a row for each true class."""
    counts = np.zeros((outputs.n_values, outputs.n_values), np.int64)
    for rows, means in splits:
        truth = targets[rows, 0].astype(np.int64)
        predicted = outputs.with_integer_labels().predictions(means)
        np.add.at(counts, (truth[truth >= 0], predicted[truth >= 0]), 1)
    return counts
