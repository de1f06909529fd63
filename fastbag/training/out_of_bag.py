"""Score each training row by the members that left it out."""

import warnings
from typing import Any

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.kernels.layout import F64
from fastbag.model.errors import Metric, accuracy, r_squared, trace_errors
from fastbag.model.fitted import FittedModel

# Worded as in scikit-learn, so that existing warning filters keep working.
_NO_VOTES = (
    "Some inputs do not have OOB scores. This probably means too few estimators were used to "
    "compute any reliable oob estimates."
)
_CALLER_OF_FIT = 7


def out_of_bag_results(
    model: FittedModel, dataset: Dataset, metric: Metric | None, n_jobs: int | None
) -> dict[str, Any]:
    curve, means = trace_errors(model, dataset.X, dataset.y, n_jobs, bags=model.rows)
    results = {"oob_score_": _score(dataset, means, metric), "oob_error_curve_": curve}
    if model.outputs.classes:
        return results | {"oob_decision_function_": model.outputs.stacked(means)}
    return results | {"oob_prediction_": model.outputs.predictions(means)}


def _score(dataset: Dataset, means: F64, metric: Metric | None) -> Any:
    """Score the rows that have a vote. As in scikit-learn, a metric sees classes as numbers."""
    outputs, targets = dataset.outputs, dataset.targets
    scored = ~np.isnan(means[:, 0])
    if not scored.all():
        warnings.warn(
            f"{_NO_VOTES} {np.count_nonzero(~scored)} of {len(scored)} rows were in every bag, "
            "so they are NaN and are not scored.",
            stacklevel=_CALLER_OF_FIT,
        )
    if outputs.classes:
        unscored = np.setdiff1d(targets, targets[scored]).astype(np.intp)
        if len(unscored):
            names = np.concatenate(outputs.classes)[unscored].tolist()
            warnings.warn(
                f"oob_score_ is NaN, because no row of these classes was ever out of bag: {names}. "
                "Use more trees, a smaller max_samples or milder weights.",
                stacklevel=_CALLER_OF_FIT,
            )
            return np.nan
    if not scored.any():
        return np.nan
    metric = metric or (accuracy if outputs.classes else r_squared)
    return metric(outputs.numbered(targets[scored]), outputs.by_number().predictions(means[scored]))
