"""The estimators' methods for SHAP values and feature importances."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fastbag.data.arrays import EncodedX, RawX, as_matrix
from fastbag.data.dataset import Dataset
from fastbag.estimators.docstrings import with_parameters
from fastbag.estimators.validation import read_with_schema
from fastbag.evaluation.folds import Fold
from fastbag.explain.feature_values import feature_values
from fastbag.explain.importance import Importance, out_of_bag_importance
from fastbag.explain.shapley import expected_values, shap_values
from fastbag.export.shap import to_shap
from fastbag.kernels.layout import F64
from fastbag.model.fitted import FittedModel
from fastbag.parallel.progress import progress_bar
from fastbag.training.derived_columns import training_matrix
from fastbag.training.folds import duplicates_drawn_apart, out_of_bag_fold


class ExplanationMixin(ABC):
    """Explains the predictions of an `Ensemble`."""

    n_jobs: int | None
    verbose: int

    @property
    @abstractmethod
    def _fitted(self) -> FittedModel: ...

    @abstractmethod
    def _encode(self, X: RawX) -> EncodedX: ...

    @with_parameters
    def shap_values(self, X: RawX) -> F64:
        """Compute each input column's contribution to each prediction.

        These are the exact values of path-dependent TreeSHAP (Lundberg et al., 2020). Together with
        `expected_value_` they add up to the prediction or the probabilities. For an AutoForest
        or bagged boosting, that is before probabilities are calibrated or predictions are clipped
        to the targets' range.

        Returns
        -------
        ndarray of shape (n_samples, n_features_in_)
            A classifier, or a regressor with several outputs, adds one last axis. It lists the
            outputs of a regressor, or the classes of each output of a classifier in turn.
        """
        return self._shap_values(self._encode(X))

    def _shap_values(self, X: EncodedX) -> F64:
        with progress_bar(X.shape[0], "row", self.verbose) as report:
            return self._squeeze_output(shap_values(self._fitted, X, self.n_jobs, report))

    @property
    def expected_value_(self) -> Any:
        """The baseline of the SHAP values: a number, or one for each output or class."""
        if not self._fitted.is_compiled:
            raise AttributeError("expected_value_ needs compiled trees.")
        return self._squeeze_output(expected_values(self._fitted))

    def _squeeze_output(self, array: F64) -> Any:
        """Drop the last axis for a regressor with one output."""
        outputs = self._fitted.outputs
        return array if outputs.classes or outputs.n_outputs > 1 else array.take(0, axis=-1)

    @with_parameters
    def explain(self, X: RawX) -> Any:
        """Compute SHAP values in the form that the shap package plots. It needs that package.

        Returns
        -------
        shap.Explanation
            The result of `shap_values`, with the baseline, the column names and the cells of X.
        """
        try:
            from shap import Explanation
        except ImportError:
            raise ImportError("explain needs the shap package. shap_values does not.") from None
        schema, outputs, encoded = self._fitted.schema, self._fitted.outputs, self._encode(X)
        values = self._shap_values(encoded)
        data, display_data = feature_values(schema, X, encoded)
        output_names = [str(name) for name in outputs.class_labels() or range(outputs.n_outputs)]
        return Explanation(
            values,
            base_values=np.full((len(values), *values.shape[2:]), self.expected_value_),
            data=data,
            display_data=display_data,
            feature_names=schema.feature_names()[: schema.n_columns],
            output_names=output_names if values.ndim > 2 else None,
        )

    @with_parameters
    def to_shap(self, X: "RawX | None" = None) -> dict[str, Any]:
        """Convert the model for `shap.TreeExplainer`, which then explains `model.encode(X)`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            The background rows together with the rows to explain. With background data, shap rounds
            thresholds to float32, and they are adjusted so that these rows are still split alike.
            A warning names any column where that may fail. A linear term becomes a step function,
            which is exact only on these rows.

        Returns
        -------
        dict
            The model in the format that `shap.TreeExplainer` takes for custom tree ensembles.
        """
        return to_shap(self._fitted, None if X is None else as_matrix(self._encode(X)))

    def oob_permutation_importance(self, X: RawX, y: Any) -> Importance:
        """Measure how much shuffling each column increases the model's out-of-bag error.

        The error is the mean squared error, or the Brier score for a classifier.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            The rows that the model was fitted on, in the same order.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their targets.

        Returns
        -------
        Importance
            It has a `mean` and a `standard_error` for each column, and a `plot` method.
        """
        model = self._fitted
        model.components("oob_permutation_importance")
        dataset = read_with_schema(X, y, model.schema, model.outputs, type(self).__name__)
        return importance_on_training_set(self, dataset)

    def _out_of_bag_fold(self, dataset: Dataset) -> Fold:
        return out_of_bag_fold(self._fitted, dataset, duplicates_drawn_apart(self._fitted, dataset))

    @property
    def feature_importances_(self) -> F64:
        """The mean decrease in impurity: each column's share of it, averaged over the members."""
        return self._fitted.feature_importances()


def importance_on_training_set(estimator: ExplanationMixin, dataset: Dataset) -> Importance:
    """Return the out-of-bag permutation importance, for training rows that are already encoded."""
    model = estimator._fitted
    if not model.was_fitted_on(dataset):
        raise ValueError("X and y must be the rows that the model was fitted on, in that order.")
    dataset = dataset.with_features(model.schema, model.schema.recode(dataset.X, dataset.schema))
    X = training_matrix(dataset, dataset.X, model.weighted_rows(), model.groups)
    fold = estimator._out_of_bag_fold(dataset.with_features(model.schema, X))
    return out_of_bag_importance(fold, estimator.n_jobs)
