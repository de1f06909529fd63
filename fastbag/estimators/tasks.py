"""The methods that only regressors have, and those that only classifiers have."""

from collections.abc import Iterator
from typing import Any

from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from fastbag.data.arrays import RawX
from fastbag.estimators.base import Ensemble
from fastbag.estimators.docstrings import with_parameters
from fastbag.estimators.tree import log_probabilities
from fastbag.kernels.layout import F64
from fastbag.model.fitted import FittedModel


class Regressor(RegressorMixin, Ensemble):
    """An ensemble that averages its members' predictions."""

    _classifies = False

    @with_parameters
    def predict_quantiles(self, X: RawX, quantiles: Any) -> F64:
        """Predict quantiles of the target. The model must be fitted with `quantiles=True`.

        This is a quantile regression forest (Meinshausen, 2006): each tree contributes the training
        targets in the leaf that a row reaches. Unlike intervals, quantiles are not calibrated.

        Parameters
        ----------
        quantiles : float or array-like of shape (n_quantiles,)
            The quantiles to predict, from 0 to 1.

        Returns
        -------
        ndarray of shape (n_samples, n_quantiles), or (n_samples,) for a single number
            Several outputs add an axis after the first.
        """
        return self._fitted.predict_quantiles(self._encode(X), quantiles, self.n_jobs)

    @with_parameters
    def predict_interval(self, X: RawX, coverage: float = 0.9) -> tuple[F64, F64]:
        """Predict an interval for each target. The model must be fitted with `quantiles=True`.

        The bounds are quantiles with a conformal calibration, which was made at fit on rows that
        the trees had not seen. Each output is calibrated separately.

        Parameters
        ----------
        coverage : float
            The share of new targets that should fall inside their intervals, between 0 and 1. It
            holds on average over rows like the training rows, and not for each row.

        Returns
        -------
        lower, upper : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        """
        return self._fitted.predict_interval(self._encode(X), coverage, self.n_jobs)

    @property
    def oob_prediction_(self) -> Any:
        """Each training row's out-of-bag prediction, or NaN if every member drew the row."""
        return self._out_of_bag_result("oob_prediction_")


class Classifier(ClassifierMixin, Ensemble):
    """An ensemble that averages its members' class probabilities."""

    _classifies = True
    threshold: Any = None  # Pickles from before this parameter existed get its value from here.

    @property
    def _fitted(self) -> FittedModel:
        """The model. A number or None as `threshold` needs no fit, so it applies at once."""
        model = super()._fitted
        return model if isinstance(self.threshold, str) else model.with_threshold(self.threshold)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = tags.target_tags.multi_output
        return tags

    @with_parameters
    def predict_proba(self, X: RawX) -> Any:
        """Predict the probability of each class, as the mean over the members.

        Bagged boosting and AutoForests then calibrate that mean.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or a list with one for each output
            The columns are in the order of `classes_`.
        """
        means = self._fitted.means(self._encode_to_predict(X), self.n_jobs)
        return self._fitted.outputs.probabilities(means)

    @with_parameters
    def predict_log_proba(self, X: RawX) -> Any:
        """Predict the natural logarithm of each class's probability.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or a list with one for each output
        """
        return log_probabilities(self.predict_proba(X))

    @with_parameters
    def staged_predict_proba(self, X: RawX) -> Iterator[Any]:
        """Predict probabilities with the first member, then with the first two, and so on.

        Yields
        ------
        ndarray of shape (n_samples, n_classes), or a list with one for each output
        """
        return (self._fitted.outputs.probabilities(means) for means in self._staged_means(X))

    @property
    def classes_(self) -> Any:
        """The sorted class labels, or a list with those of each output."""
        return self._fitted.outputs.public_classes()

    @property
    def threshold_(self) -> float | None:
        """The threshold that `predict` uses, or None if it predicts the most probable class."""
        return self._fitted.outputs.threshold

    @property
    def n_classes_(self) -> Any:
        """The number of classes, or a list with that of each output."""
        return self._fitted.outputs.public_class_counts()

    @property
    def oob_decision_function_(self) -> Any:
        """Each training row's out-of-bag probabilities, or NaN if every member drew the row."""
        return self._out_of_bag_result("oob_decision_function_")
