"""An estimator's out-of-bag attributes: each training row, scored by the members that lack it."""

from typing import Any

import numpy as np

from fastbag.data.outputs import Outputs
from fastbag.evaluation.curves import compute_error_curve
from fastbag.evaluation.duplicates import count_duplicates
from fastbag.evaluation.folds import Fold
from fastbag.evaluation.metrics import Metric, accuracy, r_squared
from fastbag.evaluation.out_of_bag_bias import measure_bias
from fastbag.kernels.layout import F64, I64
from fastbag.warning import warn

# Worded as in scikit-learn, so that existing warning filters keep working.
_NO_VOTES = (
    "Some inputs do not have OOB scores. This probably means too few estimators were used to "
    "compute any reliable oob estimates."
)
_HARMLESS_DUPLICATES = 0.02  # Of the rows.


def out_of_bag_results(
    fold: Fold, metric: Metric | None, n_jobs: int | None, quiet: bool = False
) -> dict[str, Any]:
    """Return the attributes by name. `quiet` is for results that the user did not ask for."""
    model, n_rows, problems = fold.model, len(fold.targets), []
    counted = np.isin(np.arange(n_rows), fold.scored, kind="table")
    weights = None if counted.all() else counted.astype(np.float64)
    curve, means = compute_error_curve(
        model, fold.X, fold.targets, n_jobs, weights=weights, bags=model.rows
    )
    bias, scored = measure_bias(model, fold.targets, fold.scored), counted & ~np.isnan(means[:, 0])
    if unscored := len(fold.scored) - np.count_nonzero(scored):
        problems.append(
            f"{_NO_VOTES} {unscored} of {len(fold.scored)} rows were in every bag, so they are NaN "
            "and are not scored."
        )
    curve[bias.skewed], score = np.nan, np.nan
    if bias.misleads[-1]:
        curve[bias.lacking] = np.nan
        problems.append(f"oob_score_ is NaN, because {bias.cause(len(curve))}")
    elif scored.any():
        score = _score(model.outputs, fold.targets[scored], means[scored], metric)
    for problem in () if quiet else problems:
        warn(problem)
    results = {"oob_score_": score, "oob_error_curve_": curve}
    if model.outputs.classes:
        return results | {"oob_decision_function_": model.outputs.stacked(means)}
    return results | {"oob_prediction_": model.outputs.predictions(means)}


def warn_of_duplicates(duplicates: I64 | None) -> None:
    repeats = count_duplicates(duplicates)
    if duplicates is not None and repeats > _HARMLESS_DUPLICATES * len(duplicates):
        warn(
            f"oob_score_ is too good for new rows, because {repeats:,} rows are duplicates and are "
            "drawn apart, as in scikit-learn. Drop them, pass groups, or use an AutoForest."
        )


def _score(outputs: Outputs, targets: F64, means: F64, metric: Metric | None) -> Any:
    """As in scikit-learn, a metric sees classes as numbers."""
    truth = outputs.numbered(targets)
    if metric is not None:
        return metric(truth, means)
    return (accuracy if outputs.classes else r_squared)(
        truth, outputs.by_number().predictions(means)
    )
