"""What regressors and classifiers each add to a model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from fastbag.engine.arrays import as_matrix
from fastbag.engine.forest import Forest
from fastbag.engine.quantiles import QuantileIndex
from fastbag.estimators.base import Model
from fastbag.estimators.fitted import Fitted
from fastbag.estimators.training import Training
from fastbag.estimators.tree import logarithms
from fastbag.kernels.layout import F64


class Regressor(RegressorMixin, Model):
    """A model that averages values."""

    _classifies = False
    quantiles: bool

    def _finish(self, state: Fitted, training: Training) -> Fitted:
        index = None
        if self.quantiles and isinstance(state.ensemble, Forest):
            X, y = as_matrix(training.X), training.targets[:, 0]
            index = QuantileIndex.build(
                state.ensemble, state.rows, X, y, state.weights, state.seed, self.n_jobs
            )
        return super()._finish(replace(state, quantiles=index), training)

    def _quantile_index(self) -> tuple[QuantileIndex, Forest]:
        if self._fitted.quantiles is None:
            raise ValueError("Quantiles and intervals need a model fitted with quantiles=True.")
        return self._fitted.quantiles, self._trees_for("Quantiles")

    def predict_quantiles(self, X: Any, quantiles: Any) -> F64:
        """Return quantiles of the target: (rows, quantiles) for a list, (rows,) for one number.

        Each tree weighs the in-bag rows of the leaf that a row reaches, as it does for its mean.
        """
        index, forest = self._quantile_index()
        levels = np.asarray(quantiles, np.float64)
        if levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"quantiles must be numbers from 0 to 1, not {quantiles!r}.")
        found = index.quantiles(forest, self._encode(X), levels.reshape(-1), self.n_jobs)
        return found if levels.ndim else found[:, 0]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[F64, F64]:
        """Return lower and upper bounds that hold about this share of new targets.

        They are quantiles, moved by the margin that gives out-of-bag rows that coverage.
        """
        index, forest = self._quantile_index()
        if not 0 < coverage < 1:
            raise ValueError(f"The coverage must be between 0 and 1, such as 0.9, not {coverage}.")
        return index.interval(forest, self._encode(X), coverage, self.n_jobs)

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
