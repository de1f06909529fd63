"""Adapt scikit-learn's metrics and scorers to predictions that have already been computed."""

import inspect
from contextlib import suppress
from typing import Any

from sklearn.metrics import accuracy_score, get_scorer, r2_score
from sklearn.utils.metaestimators import available_if

from fastbag.data.arrays import RawX
from fastbag.data.dataset import Dataset
from fastbag.data.outputs import Outputs
from fastbag.evaluation.baselines import baseline_predictions
from fastbag.evaluation.metrics import Metric, Predictions, mean_of_defined, squared_losses
from fastbag.evaluation.splits import ValidationSplits
from fastbag.kernels.layout import F64, Array

# The names that scikit-learn's metrics give their second argument if it takes probabilities.
_PROBABILITY_NAMES = ("y_score", "y_proba", "y_prob", "y_pred_proba")


class PrecomputedPredictor:
    """Stands in for an estimator in a scorer. Whatever X is, it answers from the given means."""

    def __init__(self, estimator: Any, outputs: Outputs, means: F64) -> None:
        self._outputs, self._means = outputs, means
        self.__sklearn_tags__ = estimator.__sklearn_tags__
        if outputs.classes:
            self.classes_ = outputs.public_classes()

    @available_if(lambda self: hasattr(self, "classes_"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: RawX) -> Any:
        return self._outputs.probabilities(self._means)

    def predict(self, X: RawX) -> Array:
        return self._outputs.predictions(self._means)

    def score(self, X: RawX, y: Any, sample_weight: Any = None) -> float:
        metric = accuracy_score if self._outputs.classes else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))


def default_scoring(classifies: bool) -> str:
    """Return the name of the scorer that AutoForest and the commands choose by."""
    return "neg_brier_score" if classifies else "neg_mean_squared_error"


def as_metric(metric: Any, estimator: Any, outputs: Outputs) -> Metric:
    """Turn a metric, a scorer or a scorer's name into a function of the truth and the means."""
    arguments = [] if isinstance(metric, str) else _arguments(metric)
    if isinstance(metric, str) or arguments[:1] == ["estimator"]:
        scorer = get_scorer(metric)
        return lambda truth, means, **weights: scorer(
            PrecomputedPredictor(estimator, outputs, means), means, truth, **weights
        )
    if not (outputs.classes and len(arguments) > 1 and arguments[1] in _PROBABILITY_NAMES):
        return lambda truth, means, **weights: metric(truth, outputs.predictions(means), **weights)
    columns: int | slice = slice(None)
    if all(len(labels) == 2 for labels in outputs.classes):  # Scorers pass the positive class.
        columns = 1 if outputs.n_outputs == 1 else slice(1, None, 2)
    return lambda truth, means, **weights: metric(truth, means[:, columns], **weights)


def score_predictions(
    estimator: Any,
    dataset: Dataset,
    scoring: str,
    predictions: list[Predictions],
    outputs: Outputs | None = None,
) -> float:
    """Return the score of some predictions, averaged over the splits. Higher is better.

    Pass a model's `outputs` for its threshold to decide the labels.
    """
    outputs = outputs or dataset.outputs
    # With very few trees, there may be no out-of-bag rows.
    splits = [split for split in predictions if len(split.rows)]
    if scoring == default_scoring(bool(outputs.classes)):
        return -mean_of_defined(
            squared_losses(outputs, dataset.targets[rows], means).mean() for rows, means in splits
        )
    metric = as_metric(scoring, estimator, outputs)
    return mean_of_defined(metric(dataset.y[rows, 0], means) for rows, means in splits)


def score_baseline(
    estimator: Any, dataset: Dataset, splits: ValidationSplits, scoring: str
) -> float:
    """Return the score of always predicting the mean, or the share of each class."""
    return score_predictions(estimator, dataset, scoring, baseline_predictions(dataset, splits))


def _arguments(function: Any) -> list[str]:
    with suppress(ValueError):  # Some built-in functions have no signature.
        return list(inspect.signature(function).parameters)
    return []
