"""Record in a model how it scored on rows that it had not seen, and choose its threshold there."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.data.outputs import Outputs
from fastbag.evaluation.metrics import Predictions, mean_of_defined
from fastbag.evaluation.scores import Estimate, usual_scores
from fastbag.evaluation.splits import ValidationSplits
from fastbag.evaluation.thresholds import choose_threshold
from fastbag.kernels.layout import F64
from fastbag.model.fit_records import ValidationScores
from fastbag.model.fitted import FittedModel


def with_validation_scores(
    model: FittedModel,
    dataset: Dataset,
    splits: ValidationSplits,
    predictions: list[Predictions],
    *,
    threshold: float | str | None = None,
    weights: F64 | None = None,
    with_multiclass_auc: bool = False,
) -> FittedModel:
    """Return the model with the unweighted scores of each split's predictions, averaged.

    If `threshold` names a scorer, the model also gets the threshold that is best by it, under the
    training rows' `weights`.
    """
    predictions = [split for split in predictions if len(split.rows)]
    rows = np.concatenate([np.empty(0, np.int64), *(split.rows for split in predictions)])
    if isinstance(threshold, str) and len(np.unique(dataset.targets[rows])) < 2:
        raise ValueError(
            f'threshold="{threshold}" cannot be chosen, because {splits.description} do not have '
            "both classes. Use more rows or more trees, or give a number."
        )
    if not predictions:
        return model
    clusters, thresholds = splits.clusters([split.rows for split in predictions]), None
    if isinstance(threshold, str):
        probabilities = np.concatenate([means[:, 1] for _, means in predictions])
        row_weights = np.ones(len(rows)) if weights is None else weights[rows]
        is_positive = dataset.targets[rows, 0] == 1
        best, thresholds = choose_threshold(
            threshold, is_positive, probabilities, row_weights, clusters
        )
        model = model.with_threshold(best)
    estimates = _scores(
        model.outputs, dataset.targets, predictions, thresholds, with_multiclass_auc
    )
    values = _finite({name: estimate.value for name, estimate in estimates.items()})
    errors = _finite({name: estimates[name].standard_error(clusters) for name in values})
    return replace(model, validation=ValidationScores(splits.description, values, errors))


def _scores(
    outputs: Outputs,
    targets: F64,
    predictions: list[Predictions],
    thresholds: F64 | None,
    with_multiclass_auc: bool,
) -> dict[str, Estimate]:
    by_name, start = defaultdict(list), 0
    for rows, means in predictions:
        own = None if thresholds is None else thresholds[start : start + len(rows)]
        scores = usual_scores(
            outputs, targets[rows], means, np.ones(len(rows)),
            thresholds=own, with_multiclass_auc=with_multiclass_auc,
        )  # fmt: skip
        for name, score in scores.items():
            by_name[name].append(score)
        start += len(rows)
    return {name: _mean_over_splits(by_split) for name, by_split in by_name.items()}


def _mean_over_splits(by_split: list[Estimate]) -> Estimate:
    """Return the mean of the defined scores, with the influences of one split after another."""
    values = [score.value for score in by_split]
    n_defined = sum(not math.isnan(value) for value in values)
    influences = np.concatenate([score.influences for score in by_split]) / max(n_defined, 1)
    return Estimate(mean_of_defined(values), influences)


def _finite(by_name: dict[str, float]) -> dict[str, float]:
    return {name: float(value) for name, value in by_name.items() if math.isfinite(value)}


def mean_scores(outputs: Outputs, targets: F64, predictions: list[Predictions]) -> dict[str, float]:
    """Return the unweighted scores of each split's predictions, averaged over the splits."""
    return {name: e.value for name, e in _scores(outputs, targets, predictions, None, True).items()}
