"""What regressors and classifiers each add to an ensemble."""

from collections.abc import Iterator
from typing import Any

from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from fastbag.estimators.base import Ensemble
from fastbag.estimators.tree import logarithms
from fastbag.kernels.layout import F64


class Regressor(RegressorMixin, Ensemble):
    """An ensemble that averages values."""

    _classifies = False

    def predict_quantiles(self, X: Any, quantiles: Any) -> F64:
        """Return quantiles of the target: (rows, quantiles) for a list, (rows,) for one number.

        Several outputs add an axis after the rows. Each tree weighs the in-bag rows of the leaf
        that a row reaches, as it does for its mean.
        """
        return self._fitted.predict_quantiles(self._encode(X), quantiles, self.n_jobs)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[F64, F64]:
        """Return lower and upper bounds that hold about this share of new targets.

        They are quantiles, moved so that out-of-bag rows have that coverage, for each output on
        its own.
        """
        return self._fitted.predict_interval(self._encode(X), coverage, self.n_jobs)

    @property
    def oob_prediction_(self) -> Any:
        """Each row's mean over the members that left it out, or NaN if none did."""
        return self._result("oob_prediction_")


class Classifier(ClassifierMixin, Ensemble):
    """An ensemble that averages class probabilities."""

    _classifies = True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output
        return tags

    def predict_proba(self, X: Any) -> Any:
        """Return the mean probabilities in the order of `classes_`; a list for several outputs."""
        means = self._fitted.means(self._encode(X), self.n_jobs)
        return self._fitted.outputs.probabilities(means)

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of `predict_proba`."""
        return logarithms(self.predict_proba(X))

    def staged_predict_proba(self, X: Any) -> Iterator[Any]:
        """Yield the probabilities of the first 1, 2, ... members."""
        return (self._fitted.outputs.probabilities(means) for means in self._staged_means(X))

    @property
    def classes_(self) -> Any:
        """The labels in rising order, or a list of those for several outputs."""
        return self._fitted.outputs.public_classes()

    @property
    def n_classes_(self) -> Any:
        """The number of labels, or a list for several outputs."""
        return self._fitted.outputs.public_class_counts()

    @property
    def oob_decision_function_(self) -> Any:
        """Each row's probabilities from the members that left it out, or NaN if none did."""
        return self._result("oob_decision_function_")
