"""Give each metric what it measures: labels, values or probabilities."""

import inspect
from contextlib import suppress
from typing import Any

from sklearn.metrics import accuracy_score, get_scorer, r2_score
from sklearn.utils.metaestimators import available_if

from fastbag.data.outputs import Outputs
from fastbag.evaluation.metrics import Metric
from fastbag.kernels.layout import F64, Array

# What scikit-learn's metrics call a second argument that is no label.
_PROBABILITY_NAMES = ("y_score", "y_proba", "y_prob", "y_pred_proba")


class PrecomputedPredictor:
    """Stands in for an estimator whose mean votes on the rows to score are already known."""

    def __init__(self, estimator: Any, outputs: Outputs, means: F64) -> None:
        self._outputs, self._means = outputs, means
        self.__sklearn_tags__ = estimator.__sklearn_tags__
        if outputs.classes:
            self.classes_ = outputs.public_classes()

    @available_if(lambda answers: hasattr(answers, "classes_"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        return self._outputs.probabilities(self._means)

    def predict(self, X: Any) -> Array:
        return self._outputs.predictions(self._means)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        metric = accuracy_score if self._outputs.classes else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))


def as_metric(given: Any, estimator: Any, outputs: Outputs) -> Metric:
    """Return a function of the mean votes, from a metric, a scorer or a scorer's name."""
    if isinstance(given, str) or _arguments(given)[:1] == ["estimator"]:
        scorer = get_scorer(given)
        return lambda truth, means, **weights: scorer(
            PrecomputedPredictor(estimator, outputs, means), means, truth, **weights
        )
    if not outputs.classes or not set(_arguments(given)[1:2]) & set(_PROBABILITY_NAMES):
        return lambda truth, means, **weights: given(truth, outputs.predictions(means), **weights)
    # As scorers do, give only the second probability of two classes.
    binary = all(len(labels) == 2 for labels in outputs.classes)
    columns = (1 if outputs.count == 1 else slice(1, None, 2)) if binary else slice(None)
    return lambda truth, means, **weights: given(truth, means[:, columns], **weights)


def _arguments(function: Any) -> list[str]:
    with suppress(ValueError):  # Some built-in functions have no signature.
        return list(inspect.signature(function).parameters)
    return []
