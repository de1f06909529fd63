"""What regressors and classifiers each add to a model."""

from collections.abc import Iterator
from typing import Any

from sklearn.base import ClassifierMixin, RegressorMixin

from fastbag.estimators.base import Model
from fastbag.estimators.tree import logarithms


class Regressor(RegressorMixin, Model):
    """A model that averages values."""

    _classifies = False

    @property
    def oob_prediction_(self) -> Any:
        """Each row's mean over the members that left it out, or NaN if none did."""
        return self._result("oob_prediction_")


class Classifier(ClassifierMixin, Model):
    """A model that averages class probabilities."""

    _classifies = True

    def predict_proba(self, X: Any) -> Any:
        """Return the mean probabilities in the order of `classes_`; a list for several outputs."""
        return self._fitted.outputs.probabilities(self._mean(X))

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of `predict_proba`."""
        return logarithms(self.predict_proba(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Any]:
        """Yield the probabilities of the first 1, 2, ... members."""
        return (self._fitted.outputs.probabilities(means) for means in self._staged_means(X))

    @property
    def classes_(self) -> Any:
        return self._fitted.outputs.public_classes()

    @property
    def n_classes_(self) -> Any:
        return self._fitted.outputs.public_class_counts()

    @property
    def oob_decision_function_(self) -> Any:
        """Each row's probabilities from the members that left it out, or NaN if none did."""
        return self._result("oob_decision_function_")
