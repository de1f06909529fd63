"""The constant guess that a model must beat: the mean, or the class shares."""

from typing import NamedTuple

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.evaluation.comparisons import paired_difference
from fastbag.evaluation.metrics import Predictions, auc, mean_of_defined, squared_losses
from fastbag.evaluation.splits import ValidationSplits

_STANDARD_ERRORS = 2
# Out-of-bag predictions share their trees, which makes their AUC vary more than the formula says.
_STANDARD_ERRORS_OF_AUC = 3


class BaselineComparison(NamedTuple):
    """What a model does clearly better than the baseline."""

    has_lower_loss: bool  # By squared error or Brier score.
    ranks_classes: bool  # By AUC.


def baseline_predictions(dataset: Dataset, splits: ValidationSplits) -> list[Predictions]:
    found = []
    for train, test in splits.baseline_pairs:
        targets, width = dataset.targets[train], dataset.outputs.n_values
        if dataset.outputs.classes:
            guess = np.bincount(targets.astype(np.intp).ravel(), minlength=width) / len(train)
        else:
            guess = targets.mean(axis=0)
        found.append(Predictions(test, np.broadcast_to(guess, (len(test), width))))
    return found


def compare_with_baseline(
    dataset: Dataset, splits: ValidationSplits, found: list[Predictions]
) -> BaselineComparison:
    outputs, targets = dataset.outputs, dataset.targets
    if not any(len(split.rows) for split in found):
        return BaselineComparison(False, False)
    guessed = np.zeros(dataset.n_rows)
    for rows, means in baseline_predictions(dataset, splits):
        guessed[rows] = squared_losses(outputs, targets[rows], means)
    gains = [guessed[rows] - squared_losses(outputs, targets[rows], means) for rows, means in found]
    clusters = splits.clusters([split.rows for split in found])
    gain = paired_difference(np.concatenate(gains), clusters)
    ranks_classes = bool(outputs.classes) and _ranks_classes(dataset, splits, found)
    return BaselineComparison(gain.exceeds(_STANDARD_ERRORS), ranks_classes)


def _ranks_classes(dataset: Dataset, splits: ValidationSplits, found: list[Predictions]) -> bool:
    """Test the AUC against chance, with the variance of the Mann-Whitney statistic."""
    labels, tested = dataset.targets[:, 0].astype(np.int64), [split.rows for split in found]
    area = mean_of_defined(auc(labels[rows], means) for rows, means in found)
    pairs = np.column_stack([labels[np.concatenate(tested)], splits.clusters(tested)])
    sizes = np.unique(np.unique(pairs, axis=0)[:, 0], return_counts=True)[1]  # In clusters.
    if len(sizes) < 2:
        return False
    errors = np.sqrt((sizes.sum() + 1) / (12 * sizes * (sizes.sum() - sizes)))
    return bool(area - 1 / 2 > _STANDARD_ERRORS_OF_AUC * errors.mean())
