"""Error curves and out-of-bag figures, compiled where the ensemble allows."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, mean_squared_error, r2_score

from fastbag.engine.bags import History
from fastbag.engine.curves import make_truth, trace_curves
from fastbag.engine.forest import Forest
from fastbag.estimators.averaging import Ensemble, average, running_sums
from fastbag.estimators.targets import Outputs
from fastbag.kernels.layout import F64, Array

Metric = Callable[..., float]

# Worded as in scikit-learn, so that existing warning filters keep working.
_NO_VOTES = (
    "Some inputs do not have OOB scores. This probably means too few estimators were used to "
    "compute any reliable oob estimates."
)


def trace_errors(
    ensemble: Ensemble,
    outputs: Outputs,
    X: Any,
    y: Array,
    n_jobs: int | None,
    *,
    weights: F64 | None = None,
    metric: Metric | None = None,
    bags: History | None = None,
) -> tuple[F64, F64]:
    """Return the error after each member, and the final means. y is as `read_y` returns it."""
    classes, targets = bool(outputs.classes), outputs.encode(y)
    if isinstance(ensemble, Forest) and metric is None and not (classes and outputs.count > 1):
        curves = trace_curves(ensemble, X, make_truth(targets, weights, classes), n_jobs, bags=bags)
        errors = curves.error_rate() if classes else curves.squared_error()
        return errors[:, 0], curves.final_means()[0]
    if metric is None:
        metric = _error_rate if classes else mean_squared_error
    truth = y[:, 0] if outputs.count == 1 else y
    errors = np.full(len(ensemble), np.nan)
    for index, (sums, votes) in enumerate(running_sums(ensemble, X, n_jobs, bags)):
        means, rows = average(sums, votes), votes[:, 0] > 0
        if rows.any():
            weighted = {} if weights is None else {"sample_weight": weights[rows]}
            errors[index] = metric(truth[rows], outputs.predictions(means[rows]), **weighted)
    return errors, means


def _error_rate(truth: Array, predicted: Array, sample_weight: F64 | None = None) -> float:
    """The share of rows with any wrong label. scikit-learn's refuses several multiclass outputs."""
    wrong = (truth != predicted).reshape(len(truth), -1).any(axis=1)
    return float(np.average(wrong, weights=sample_weight))


def score_out_of_bag(outputs: Outputs, targets: F64, means: F64, metric: Any) -> Any:
    """Score the rows that have a vote. As in scikit-learn, a metric sees classes as numbers."""
    scored = ~np.isnan(means[:, 0])
    if not scored.all():
        warnings.warn(
            f"{_NO_VOTES} {np.count_nonzero(~scored)} of {len(scored)} rows were in every bag, "
            "so they are NaN and are not scored.",
            stacklevel=4,
        )
    if outputs.classes:
        unscored = np.setdiff1d(targets, targets[scored]).astype(np.intp)
        if len(unscored):
            names = np.concatenate(outputs.classes)[unscored].tolist()
            warnings.warn(
                f"oob_score_ is NaN, because no row of these classes was ever out of bag: {names}. "
                "Use more trees, a smaller max_samples or milder weights.",
                stacklevel=4,
            )
            return np.nan
    if not scored.any():
        return np.nan
    truth = outputs.numbered(targets[scored])
    predicted = outputs.by_number().predictions(means[scored])
    if callable(metric):
        return metric(truth, predicted)
    if outputs.classes and outputs.count > 1:
        return 1 - _error_rate(truth, predicted)
    return (accuracy_score if outputs.classes else r2_score)(truth, predicted)
