"""Test whether a model beats the constant prediction: the mean, or the class frequencies."""

from typing import NamedTuple

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.evaluation.comparisons import Difference, paired_difference
from fastbag.evaluation.metrics import Predictions, mean_of_defined, squared_losses
from fastbag.evaluation.scores import one_vs_rest_auc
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

    def warning(self) -> str:
        """Return what to tell the user, or "" if the model has the lower loss."""
        if self.has_lower_loss:
            return ""
        if self.has_higher_auc:
            return (
                "The model ranks the rows better than chance, but its probabilities do not clearly "
                "beat the baseline's."
            )
        return "The model is no better than the baseline, allowing for chance."


def baseline_predictions(dataset: Dataset, splits: ValidationSplits) -> list[Predictions]:
    """Return the baseline's predictions for each split, which it learns from the training rows."""
    predictions = []
    for train, test in splits.baseline_pairs:
        constant = dataset.outputs.mean_of(dataset.targets[train])
        predictions.append(Predictions(test, np.broadcast_to(constant, (len(test), len(constant)))))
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
    area = np.nan
    if outputs.classes:
        labels = y[:, 0].astype(np.int64)
        area = mean_of_defined(
            one_vs_rest_auc(labels[rows], means, np.ones(len(rows))).value
            for rows, means in predictions
        )
    return judge_against_baseline(improvement, area, y[np.concatenate(test_rows), 0], clusters)


def judge_against_baseline(
    improvement: Difference, area: float, targets: F64, clusters: I64
) -> BaselineComparison:
    """Judge a fall in the loss, and an AUC or NaN, on rows with these targets and clusters."""
    has_higher_auc = not np.isnan(area) and _auc_beats_chance(area, targets, clusters)
    return BaselineComparison(improvement.exceeds(_STANDARD_ERRORS), has_higher_auc)


def _auc_beats_chance(area: float, targets: F64, clusters: I64) -> bool:
    """Test the AUC against one half, with the null variance of the Mann-Whitney statistic.

    For a class of m cases against n others, an uninformative score has an AUC with variance
    `(m + n + 1) / (12 * m * n)` (Mann and Whitney, 1947). Here a cluster counts as one case of
    each class that it holds, and the standard errors are averaged over the classes.
    """
    classes, labels = np.unique(targets, return_inverse=True)
    sizes = np.bincount(np.unique(clusters * len(classes) + labels) % len(classes))
    if len(sizes) < 2:
        return False
    errors = np.sqrt((sizes.sum() + 1) / (12 * sizes * (sizes.sum() - sizes)))
    return bool(area - 1 / 2 > _STANDARD_ERRORS_OF_AUC * errors.mean())
