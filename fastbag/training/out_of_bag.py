"""Score each training row by the members that left it out."""

import warnings
from typing import Any

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.data.outputs import Outputs
from fastbag.kernels.layout import F64
from fastbag.model.coverage import measure_coverage
from fastbag.model.errors import Metric, accuracy, r_squared, trace_errors
from fastbag.model.fitted import FittedModel

# Worded as in scikit-learn, so that existing warning filters keep working.
_NO_VOTES = (
    "Some inputs do not have OOB scores. This probably means too few estimators were used to "
    "compute any reliable oob estimates."
)
_CALLER_OF_FIT = 6


def out_of_bag_results(
    model: FittedModel, dataset: Dataset, metric: Metric | None, n_jobs: int | None, quiet: bool
) -> dict[str, Any]:
    curve, means = trace_errors(model, dataset.X, dataset.y, n_jobs, bags=model.rows)
    coverage, scored = measure_coverage(model, dataset), ~np.isnan(means[:, 0])
    if not scored.all() and not quiet:
        warnings.warn(
            f"{_NO_VOTES} {np.count_nonzero(~scored)} of {len(scored)} rows were in every bag, "
            "so they are NaN and are not scored.",
            stacklevel=_CALLER_OF_FIT,
        )
    curve[coverage.skewed], score = np.nan, np.nan
    if coverage.misleads[-1]:
        curve[coverage.lacking] = np.nan
        message = f"oob_score_ is NaN, because {coverage.cause(len(curve))}"
        if not quiet:
            warnings.warn(message, stacklevel=_CALLER_OF_FIT)
    elif scored.any():
        score = _score(dataset.outputs, dataset.targets[scored], means[scored], metric)
    results = {"oob_score_": score, "oob_error_curve_": curve}
    if model.outputs.classes:
        return results | {"oob_decision_function_": model.outputs.stacked(means)}
    return results | {"oob_prediction_": model.outputs.predictions(means)}


def _score(outputs: Outputs, targets: F64, means: F64, metric: Metric | None) -> Any:
    """As in scikit-learn, a metric sees classes as numbers."""
    truth = outputs.numbered(targets)
    if metric is not None:
        return metric(truth, means)
    return (accuracy if outputs.classes else r_squared)(
        truth, outputs.by_number().predictions(means)
    )
