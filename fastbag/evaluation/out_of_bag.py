"""An estimator's out-of-bag attributes, such as `oob_score_` (Breiman, 2001).

Each training row is predicted by the members whose bags do not contain it.
"""

from typing import Any

import numpy as np

from fastbag.data.outputs import Outputs
from fastbag.evaluation.curves import compute_error_curve
from fastbag.evaluation.duplicates import count_duplicates
from fastbag.evaluation.folds import Fold
from fastbag.evaluation.metrics import Metric, Predictions, accuracy, r_squared
from fastbag.evaluation.out_of_bag_bias import measure_bias
from fastbag.kernels.layout import F64, I64
from fastbag.warning import warn

_HARMLESS_DUPLICATE_SHARE = 0.02


def out_of_bag_results(
    fold: Fold, metric: Metric | None, n_jobs: int | None, quiet: bool = False
) -> tuple[dict[str, Any], list[Predictions]]:
    """Return the out-of-bag score, error curve and predictions, by the names of their attributes.

    Also return the predictions that were scored, as one split, or as none if there is no score.

    The score is `metric`, or by default accuracy or R². A score or a point of the curve is NaN if
    it would come from an unrepresentative part of the rows (see `out_of_bag_bias.py`). `quiet`
    turns off the warnings, for results that the user did not ask for.
    """
    model, X, y, rows = fold.model, fold.X, fold.targets, fold.scored_rows
    is_wanted = np.isin(np.arange(len(y)), rows, kind="table")
    weights = None if is_wanted.all() else is_wanted.astype(np.float64)
    curve, means = compute_error_curve(model, X, y, n_jobs, weights=weights, bags=model.row_bags)
    is_scored = is_wanted & ~np.isnan(means[:, 0])
    n_unscored = len(rows) - np.count_nonzero(is_scored)
    if n_unscored and not quiet:
        warn(  # It begins as scikit-learn's does, so that the same warning filters match it.
            "Some inputs do not have OOB scores. This probably means too few estimators were used "
            f"to compute any reliable oob estimates. {n_unscored} of {len(rows)} rows were "
            "in every bag, so they are NaN and are not scored."
        )
    bias = measure_bias(model, y, rows)
    curve[bias.is_biased if bias.is_biased[-1] else bias.is_skewed] = np.nan
    results = {"oob_score_": np.nan, "oob_error_curve_": curve}
    if bias.is_biased[-1] and not quiet:
        warn(f"oob_score_ is NaN, because {bias.explain(len(curve))}")
    scored = []
    if is_scored.any() and not bias.is_biased[-1]:
        scored = [Predictions(np.flatnonzero(is_scored), means[is_scored])]
        results["oob_score_"] = _score(model.outputs, y[is_scored], scored[0].means, metric)
    if model.outputs.classes:
        results["oob_decision_function_"] = model.outputs.stacked_probabilities(means)
    else:
        results["oob_prediction_"] = model.outputs.predictions(means)
    return results, scored


def without_duplicates(predictions: Predictions, duplicates: I64) -> list[Predictions]:
    """Return the predictions of the rows that have no duplicate, or none if those are a minority.

    The other rows were predicted by members that had seen their duplicates.
    """
    is_single = np.bincount(duplicates)[duplicates[predictions.rows]] == 1
    kept = Predictions(predictions.rows[is_single], predictions.means[is_single])
    return [kept] if is_single.mean() >= 1 / 2 else []


def warn_of_duplicates(duplicates: I64 | None) -> None:
    """Warn if so many rows are duplicates that `oob_score_` is too optimistic."""
    n_duplicates = count_duplicates(duplicates)
    if duplicates is not None and n_duplicates > _HARMLESS_DUPLICATE_SHARE * len(duplicates):
        warn(
            f"oob_score_ is too good for new rows, because {n_duplicates:,} rows are duplicates "
            "and are drawn apart, as in scikit-learn. Drop them, pass groups, or use an AutoForest."
        )


def _score(outputs: Outputs, targets: F64, means: F64, metric: Metric | None) -> float:
    """Score mean predictions. As in scikit-learn, a metric gets class indices, not labels."""
    y_true = outputs.label_encoded(targets)
    if metric is not None:
        return metric(y_true, means)
    default_metric = accuracy if outputs.classes else r_squared
    return default_metric(y_true, outputs.with_integer_labels().predictions(means))
