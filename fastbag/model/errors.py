"""The error after each member, compiled where the members allow."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastbag.kernels.layout import F64, Array
from fastbag.model.bags import History
from fastbag.model.curves import make_truth, trace_curves
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest

Metric = Callable[..., float]  # Of the truth, the mean votes and perhaps `sample_weight`.


def traceable_forest(model: FittedModel) -> Forest | None:
    """Return the model's trees if `trace_curves` can score them."""
    return None if model.outputs.classes and model.outputs.count > 1 else model.forest


def trace_errors(
    model: FittedModel,
    X: Any,
    y: Array,
    n_jobs: int | None,
    *,
    weights: F64 | None = None,
    metric: Metric | None = None,
    bags: History | None = None,
) -> tuple[F64, F64]:
    """Return the error after each member, and the final means. y is a (rows, outputs) table."""
    outputs, forest = model.outputs, traceable_forest(model)
    classes, targets = bool(outputs.classes), outputs.encode(y, X.shape[0])
    if forest is not None and metric is None:
        # The error rate needs no calibration, which leaves the likeliest class as it is.
        truth = make_truth(targets, weights, classes, line=model.line)
        curves = trace_curves(forest, X, truth, n_jobs, bags=bags)
        errors = curves.error_rate() if classes else curves.squared_error()
        return errors[:, 0], model.calibrated(curves.final_means()[0])
    default = error_rate if classes else squared_error
    metric = metric or (
        lambda y, means, **weights: default(y, outputs.predictions(means), **weights)
    )
    right = y[:, 0] if outputs.count == 1 else y
    errors = np.full(len(model.members), np.nan)
    for index, votes in enumerate(model.members.running_votes(X, n_jobs, bags)):
        means, rows = model.calibrated(votes.means()), votes.counts > 0
        if rows.any():
            weighted = {} if weights is None else {"sample_weight": weights[rows]}
            errors[index] = metric(right[rows], means[rows], **weighted)
    return errors, means


def error_rate(truth: Array, predicted: Array, sample_weight: F64 | None = None) -> float:
    """Return the share of rows with any wrong label."""
    wrong = (truth != predicted).reshape(len(truth), -1).any(axis=1)
    return float(np.average(wrong, weights=sample_weight))


def squared_error(truth: F64, predicted: F64, sample_weight: F64 | None = None) -> float:
    return float(np.average((truth - predicted) ** 2, axis=0, weights=sample_weight).mean())


def accuracy(truth: Array, predicted: Array) -> float:
    """Return the share of rows with no wrong label."""
    return float((truth == predicted).reshape(len(truth), -1).all(axis=1).mean())


def r_squared(truth: F64, predicted: F64) -> float:
    """Return the mean over the outputs. A constant one scores 1 if it is hit exactly, else 0."""
    if len(truth) < 2:
        return np.nan
    exponents = np.frexp(np.abs(truth).max(axis=0))[1]  # So that no square overflows or vanishes.
    truth, predicted = np.ldexp(truth, -exponents), np.ldexp(predicted, -exponents)
    errors = ((truth - predicted) ** 2).sum(axis=0)
    spreads = ((truth - truth.mean(axis=0)) ** 2).sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.where(spreads == 0, errors == 0, 1 - errors / spreads).mean())
