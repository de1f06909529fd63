"""Scores of finished predictions. `curves.py` has the compiled forms, for every number of trees."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from fastbag.data.outputs import Outputs
from fastbag.kernels.layout import F64, I64, Array

Metric = Callable[..., float]  # Of the truth, the mean votes and perhaps `sample_weight`.


class Predictions(NamedTuple):
    """What a model predicted for the test rows of one split."""

    rows: I64
    means: F64  # (rows, outputs or classes)

    @classmethod
    def of(cls, rows: I64, means: F64) -> "Predictions":
        """Leave out the rows that were in every bag."""
        has_votes = ~np.isnan(means[:, 0])
        return cls(rows[has_votes], means[has_votes])


def as_table(outputs: Outputs, targets: F64) -> F64:
    """Return encoded targets in the shape of predictions: values, or one-hot classes."""
    if not outputs.classes:
        return targets
    table = np.zeros((len(targets), outputs.n_values))
    np.put_along_axis(table, targets.astype(np.intp), 1, axis=1)
    return table


def squared_losses(outputs: Outputs, targets: F64, means: F64) -> F64:
    """Return each row's squared error or Brier score."""
    return ((means - as_table(outputs, targets)) ** 2).sum(axis=1) / outputs.error_terms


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


def auc(labels: I64, probabilities: F64) -> float:
    """Return the AUC of each class against the rest, averaged, or NaN if there is one class."""
    present, areas = np.unique(labels), []
    for label in present if len(present) > 1 else ():
        own, others = probabilities[labels == label, label], probabilities[labels != label, label]
        others.sort()
        beaten = (others.searchsorted(own, "left") + others.searchsorted(own, "right")) / 2
        areas.append(beaten.mean() / len(others))
    return mean_of_defined(areas)


def mean_of_defined(scores: Iterable[float]) -> float:
    defined = [score for score in scores if not np.isnan(score)]
    return float(np.mean(defined)) if defined else np.nan


def usual_metrics(outputs: Outputs, targets: F64, splits: list[Predictions]) -> dict[str, float]:
    """Return the task's metrics by name, each as a mean over the splits. There is one output."""

    def of_split(rows: I64, means: F64) -> dict[str, float]:
        loss = float(squared_losses(outputs, targets[rows], means).mean())
        if not outputs.classes:
            return {"R²": r_squared(targets[rows], means), "mean squared error": loss}
        labels = targets[rows, 0].astype(np.int64)
        right = accuracy(labels, means.argmax(axis=1))
        return {"Brier score": loss, "AUC": auc(labels, means), "accuracy": right}

    found = [of_split(*split) for split in splits]
    return {name: mean_of_defined(scores[name] for scores in found) for name in found[0]}


def confusion_matrix(outputs: Outputs, targets: F64, splits: list[Predictions]) -> I64:
    """Return the counts by true and by predicted class, summed over the splits."""
    counts = np.zeros((outputs.n_values, outputs.n_values), np.int64)
    for rows, means in splits:
        np.add.at(counts, (targets[rows, 0].astype(np.int64), means.argmax(axis=1)), 1)
    return counts
