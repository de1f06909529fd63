"""What a fitted estimator says of its columns."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fastbag.data.arrays import as_matrix
from fastbag.data.dataset import Dataset
from fastbag.data.features import Features
from fastbag.estimators.validation import read_like_model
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
    n_jobs: int | None
    verbose: int

    @property
    @abstractmethod
    def _fitted(self) -> FittedModel: ...

    @abstractmethod
    def _encode(self, X: Any) -> Any: ...

    def shap_values(self, X: Any) -> F64:
        """Return each input column's part in each prediction: exact, path-dependent SHAP values.

        They are (rows, columns), with a last axis for several outputs or for the classes. With
        `expected_value_` they add up to the prediction or the probabilities, before any
        calibration of probabilities or clipping to the targets' range. `verbose` shows progress.
        """
        return self._shap_values(self._encode(X))

    def _shap_values(self, X: Any) -> F64:
        with progress_bar(X.shape[0], "row", self.verbose) as report:
            return self._by_channel(shap_values(self._fitted, X, self.n_jobs, report))

    @property
    def expected_value_(self) -> Any:
        """What SHAP values start from: a number, or one for each output or class."""
        if self._fitted.forest is None:
            raise AttributeError("expected_value_ needs compiled trees.")
        return self._by_channel(expected_values(self._fitted))

    def _by_channel(self, array: F64) -> Any:
        outputs = self._fitted.outputs
        return array if outputs.classes or outputs.count > 1 else array.take(0, axis=-1)

    def explain(self, X: Any) -> Any:
        """Return `shap_values` as a `shap.Explanation` with names and cells, for shap's plots."""
        try:
            from shap import Explanation
        except ImportError:
            raise ImportError("explain needs the shap package. shap_values does not.") from None
        schema, outputs, encoded = self._fitted.schema, self._fitted.outputs, self._encode(X)
        values, (data, shown) = self._shap_values(encoded), feature_values(schema, X, encoded)
        channels = outputs.class_labels() or range(outputs.count)
        return Explanation(
            values,
            base_values=np.full((len(values), *values.shape[2:]), self.expected_value_),
            data=data,
            display_data=shown,
            feature_names=schema.feature_names()[: schema.n_columns],
            output_names=[*map(str, channels)] if values.ndim > 2 else None,
        )

    def to_shap(self, X: Any = None) -> dict[str, Any]:
        """Return the model for `shap.TreeExplainer`, which then explains `model.encode(X)`.

        With background data, shap rounds thresholds to float32. Given those rows and the ones to
        explain as X, the thresholds part them alike even so. A warning names any that may not.
        """
        return to_shap(self._fitted, None if X is None else as_matrix(self._encode(X)))

    def oob_permutation_importance(self, X: Any, y: Any) -> Importance:
        """Return how much shuffling each column raises the forest's error on out-of-bag rows.

        X and y are the training data. The error is the squared error or the Brier score.
        The result has a `mean` and a `standard_error` for each column, and a `plot` method.
        """
        model = self._fitted
        model.require_forest("oob_permutation_importance")
        given = read_like_model(X, y, model, type(self).__name__)
        if not model.was_fitted_on(given):
            raise ValueError(
                "X and y must be the rows that the model was fitted on, in that order."
            )
        X = training_matrix(given, given.X, model.weighted_rows(), model.groups)
        dataset = Dataset(Features(model.schema, X), model.outputs, given.y)
        return out_of_bag_importance(self._out_of_bag_fold(dataset), self.n_jobs)

    def _out_of_bag_fold(self, dataset: Dataset) -> Fold:
        return out_of_bag_fold(self._fitted, dataset, duplicates_drawn_apart(self._fitted, dataset))

    @property
    def feature_importances_(self) -> F64:
        """Each column's share of the impurity that a tree removes, averaged over the trees."""
        return self._fitted.feature_importances()
