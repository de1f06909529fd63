"""The estimators' methods for SHAP values, partial dependence and feature importances."""

from typing import Any

import numpy as np

from fastbag.data.arrays import EncodedX, RawX, as_matrix
from fastbag.data.dataset import Dataset
from fastbag.estimators.docstrings import with_parameters
from fastbag.estimators.model_holder import ModelHolder
from fastbag.estimators.parameters import NONE, check_parameter, integer
from fastbag.estimators.validation import read_with_schema, read_y
from fastbag.evaluation.folds import Fold
from fastbag.evaluation.new_rows import TRAINING_ROWS, NewRows
from fastbag.explain.feature_values import feature_values
from fastbag.explain.importance import ColumnGroups, held_out_importance, out_of_bag_importance
from fastbag.explain.importance_result import Importance
from fastbag.explain.partial_dependence import PartialDependence, make_grids, partial_dependence
from fastbag.explain.shapley import expected_values, shap_values
from fastbag.export.shap import to_shap
from fastbag.kernels.layout import F64
from fastbag.parallel.progress import progress_bar
from fastbag.training.derived_columns import training_matrix
from fastbag.training.folds import duplicates_drawn_apart, out_of_bag_fold
from fastbag.training.training_set import number_groups
from fastbag.warning import warn

_RESOLUTIONS = [integer(2), NONE]


class ExplanationMixin(ModelHolder):
    """Explains the predictions of an `Ensemble`."""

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
            feature_names=schema.column_names(),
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

    @with_parameters
    def partial_dependence(
        self,
        X: RawX,
        columns: Any,
        *,
        values: Any = None,
        grid_resolution: int | None = None,
        individual: bool = False,
        target: Any = None,
    ) -> PartialDependence:
        """Compute the mean prediction with one or two columns set to each point of a grid.

        Derived columns move with their source. The time is that of predicting X once for each
        point, so a sample of a few thousand rows is the usual X.

        Parameters
        ----------
        columns : str, int, or a pair of them
            The column or the two columns, by name or by position.
        values : array-like, or a pair of them
            The grid, in the column's own numbers, levels or times. By default it is the distinct
            values in X, or if there are many an even grid from the 5th to the 95th percentile.
        grid_resolution : int
            The most points of a default grid. It is 100 for one column, and 30 for each of two.
        individual : bool
            Whether to keep each row's own curve, its individual conditional expectation.
        target : class label, or name or position of an output
            What to explain. By default it is the second of two classes, and otherwise all.

        Returns
        -------
        PartialDependence
            It has `values`, `mean` and `individual`, and a `plot` method.
        """
        model, is_list = self._fitted, np.ndim(columns) > 0
        check_parameter("partial_dependence", "grid_resolution", grid_resolution, _RESOLUTIONS)
        positions = model.schema.positions_of(list(columns) if is_list else [columns])
        given = [values] * len(positions) if values is None or len(positions) == 1 else values
        X = self._encode(X)
        grids = make_grids(model.schema, X, positions, given, grid_resolution)
        with progress_bar(X.shape[0], "row", self.verbose) as report:
            return partial_dependence(
                model, X, positions, grids, self.n_jobs,
                target=target, individual=individual, report=report,
            )  # fmt: skip

    @with_parameters
    def permutation_importance(
        self, X: RawX, y: Any, *, groups: Any = None, column_groups: Any = None
    ) -> Importance:
        """Measure how much shuffling each column increases the model's error on new rows.

        The error is the mean squared error, or the Brier score for a classifier.

        Parameters
        ----------
        groups : array-like of shape (n_samples,)
            Labels of related rows, which count as one observation in the standard errors.

        Returns
        -------
        Importance
            It has a `mean` and a `standard_error` for each column, and a `plot` method.
        """
        model = self._fitted
        sets, X = ColumnGroups.of(model.schema, column_groups), self._encode(X)
        y, groups = read_y(y, bool(model.outputs.classes)), number_groups(groups, X.shape[0])
        rows = NewRows.of(model, X, y, groups)
        if rows.are_training_rows:
            warn(f"{TRAINING_ROWS}, on which even noise looks important. Use new rows, or "
                 "oob_permutation_importance.")  # fmt: skip
        with progress_bar(X.shape[0], "row", self.verbose) as report:
            return held_out_importance(model, rows, self.n_jobs, sets, report)

    @with_parameters
    def oob_permutation_importance(
        self, X: RawX, y: Any, *, column_groups: Any = None
    ) -> Importance:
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
        return importance_on_training_set(self, dataset, column_groups)

    def _out_of_bag_fold(self, dataset: Dataset) -> Fold:
        return out_of_bag_fold(self._fitted, dataset, duplicates_drawn_apart(self._fitted, dataset))

    @property
    def feature_importances_(self) -> F64:
        """The mean decrease in impurity: each column's share of it, averaged over the members."""
        return self._fitted.feature_importances()


def importance_on_training_set(
    estimator: ExplanationMixin, dataset: Dataset, column_groups: Any = None
) -> Importance:
    """Return the out-of-bag permutation importance, for training rows that are already encoded."""
    model = estimator._fitted
    sets = ColumnGroups.of(model.schema, column_groups)
    if not model.was_fitted_on(dataset):
        raise ValueError("X and y must be the rows that the model was fitted on, in that order.")
    dataset = dataset.with_features(model.schema, model.schema.recode(dataset.X, dataset.schema))
    X = training_matrix(dataset, dataset.X, model.weighted_rows(), model.groups)
    fold = estimator._out_of_bag_fold(dataset.with_features(model.schema, X))
    with progress_bar(len(fold.scored_rows), "row", estimator.verbose) as report:
        return out_of_bag_importance(fold, estimator.n_jobs, sets, report)
