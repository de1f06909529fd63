"""Test whether a model beats the constant prediction: the mean, or the class frequencies."""

from typing import NamedTuple

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.evaluation.comparisons import paired_difference
from fastbag.evaluation.metrics import Predictions, auc, mean_of_defined, squared_losses
from fastbag.evaluation.splits import ValidationSplits
from fastbag.kernels.layout import F64, I64

_STANDARD_ERRORS = 2
# Out-of-bag predictions share their trees, which makes their AUC vary more than the formula says.
_STANDARD_ERRORS_OF_AUC = 3


class BaselineComparison(NamedTuple):
    """The ways in which a model is significantly better than the baseline.

    Attributes
    ----------
    has_lower_loss
        Its squared error or Brier score is lower by over two cluster-robust standard errors.
    has_higher_auc
        Its AUC is over three standard errors above one half.
    """

    has_lower_loss: bool
    has_higher_auc: bool


def baseline_predictions(dataset: Dataset, splits: ValidationSplits) -> list[Predictions]:
    """Return the baseline's predictions for each split, which it learns from the training rows."""
    predictions = []
    for train, test in splits.baseline_pairs:
        targets, n_values = dataset.targets[train], dataset.outputs.n_values
        if dataset.outputs.classes:
            constant = np.bincount(targets.astype(np.intp).ravel(), minlength=n_values) / len(train)
        else:
            constant = targets.mean(axis=0)
        predictions.append(Predictions(test, np.broadcast_to(constant, (len(test), n_values))))
    return predictions


def compare_with_baseline(
    dataset: Dataset, splits: ValidationSplits, predictions: list[Predictions]
) -> BaselineComparison:
    """Compare a model's predictions for each split with the baseline's, on the same rows."""
    outputs, y = dataset.outputs, dataset.targets
    test_rows = [split.rows for split in predictions]
    if not any(map(len, test_rows)):
        return BaselineComparison(False, False)
    baseline = np.zeros(dataset.n_rows)
    for rows, means in baseline_predictions(dataset, splits):
        baseline[rows] = squared_losses(outputs, y[rows], means)
    by_row = [baseline[rows] - squared_losses(outputs, y[rows], p) for rows, p in predictions]
    clusters = splits.clusters(test_rows)
    improvement = paired_difference(np.concatenate(by_row), clusters)
    has_higher_auc = bool(outputs.classes) and _auc_beats_chance(y[:, 0], predictions, clusters)
    return BaselineComparison(improvement.exceeds(_STANDARD_ERRORS), has_higher_auc)


def _auc_beats_chance(targets: F64, predictions: list[Predictions], clusters: I64) -> bool:
    """Test the AUC against one half, with the null variance of the Mann-Whitney statistic.

    For a class of m cases against n others, an uninformative score has an AUC with variance
    `(m + n + 1) / (12 * m * n)` (Mann and Whitney, 1947). Here a cluster counts as one case of
    each class that it holds, and the standard errors are averaged over the classes.
    """
    labels = targets.astype(np.int64)
    area = mean_of_defined(auc(labels[rows], means) for rows, means in predictions)
    test_labels = np.concatenate([labels[rows] for rows, _ in predictions])
    cases = np.unique(np.column_stack([test_labels, clusters]), axis=0)
    sizes = np.unique(cases[:, 0], return_counts=True)[1]
    if len(sizes) < 2:
        return False
    errors = np.sqrt((sizes.sum() + 1) / (12 * sizes * (sizes.sum() - sizes)))
    return bool(area - 1 / 2 > _STANDARD_ERRORS_OF_AUC * errors.mean())
