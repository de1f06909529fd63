"""What every estimator offers once it is fitted."""

import inspect
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from fastbag.data.arrays import EncodedX, RawX, as_matrix
from fastbag.estimators.docstrings import with_parameters
from fastbag.estimators.evaluating import EvaluationMixin
from fastbag.estimators.explaining import ExplanationMixin
from fastbag.estimators.metrics import as_metric
from fastbag.estimators.pickling import ModelPicklingMixin
from fastbag.estimators.saving import save_model
from fastbag.estimators.sklearn_members import SklearnMembers
from fastbag.estimators.sklearn_trees import with_listed_constraints
from fastbag.estimators.to_sklearn import sklearn_forest
from fastbag.estimators.tree import LazyTrees, as_configured
from fastbag.estimators.validation import read_y
from fastbag.evaluation.curves import compute_error_curve
from fastbag.evaluation.predictions import blend_means, running_means
from fastbag.export.onnx import to_onnx
from fastbag.kernels.layout import F64, I32, I64, Array
from fastbag.model.fitted import FittedModel
from fastbag.sklearn_private import CachedParameterNamesMixin
from fastbag.training.weights import read_weights


class Ensemble(
    EvaluationMixin,
    ExplanationMixin,
    ModelPicklingMixin,
    CachedParameterNamesMixin,
    MetaEstimatorMixin,
    BaseEstimator,
):
    """The base of all estimators. Its fitted state is one immutable `FittedModel`."""

    _classifies: ClassVar[bool]

    def _store(self, model: FittedModel, member: Any) -> Self:
        """Replace all fitted state at once, so that a failed fit loses nothing."""
        self._model, self._member = model, with_listed_constraints(member, model.schema)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in self.__dict__

    @property
    def _fitted(self) -> FittedModel:
        if "_model" not in self.__dict__:  # Checked first, since `check_is_fitted` is slow.
            check_is_fitted(self)
        return self._model

    def _out_of_bag_result(self, name: str) -> Any:
        if name not in self._fitted.out_of_bag:
            raise AttributeError(f"{name} needs a fit with oob_score=True.")
        return self._fitted.out_of_bag[name]

    def _encode(self, X: RawX) -> EncodedX:
        return self._fitted.schema.encode(X, type(self).__name__)

    def _encode_to_predict(self, X: RawX) -> EncodedX:
        """Encode X for a single pass through all members."""
        model = self._fitted
        return model.schema.encode(X, type(self).__name__, model.is_compiled, self.n_jobs)

    def _staged_means(self, X: RawX) -> Iterator[F64]:
        model, X = self._fitted, self._encode(X)
        boosted = blend_means(model, X, self.n_jobs)
        stages = running_means(model.members, X, self.n_jobs)
        return (model.calibrated(stage.means(), boosted) for stage in stages)

    @with_parameters
    def predict(self, X: RawX) -> Array:
        """Predict the members' mean, or the class with the highest mean probability.

        An AutoForest first blends the mean with that of its boosted members, and calibrates it. A
        classifier with a `threshold` predicts the second class wherever its probability reaches it.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
        """
        return self._fitted.predict(self._encode_to_predict(X), self.n_jobs)

    @with_parameters
    def staged_predict(self, X: RawX) -> Iterator[Array]:
        """Predict with the first member, then with the first two, and so on.

        Yields
        ------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
        """
        return (self._fitted.outputs.predictions(means) for means in self._staged_means(X))

    @with_parameters
    def error_curve(self, X: RawX, y: Any, sample_weight: Any = None, *, metric: Any = None) -> F64:
        """Compute the error for each number of members, in one pass over them.

        Parameters
        ----------
        sample_weight : array-like of shape (n_samples,)
            The rows' weights in the error.
        metric : str or callable
            A scorer, a scorer's name, or a function of the true and the predicted values. A
            function gets probabilities if its second argument is named `y_score` or `y_proba`. The
            default is the mean squared error for a regressor, and the error rate for a classifier.

        Returns
        -------
        ndarray of shape (n_estimators,)
            Item k is the error, or the value of `metric`, for the first k + 1 members.
        """
        model, X, y = self._fitted, self._encode(X), read_y(y, self._classifies)
        weights = read_weights(sample_weight, X.shape[0])
        truth = model.outputs.encode(y, X.shape[0])
        if metric is not None:
            truth = y[:, 0] if model.outputs.n_outputs == 1 else y
            metric = as_metric(metric, self, model.outputs)
        return compute_error_curve(model, X, truth, self.n_jobs, weights=weights, metric=metric)[0]

    @with_parameters
    def apply(self, X: RawX) -> I64:
        """Find the leaf that each row reaches in each tree.

        Returns
        -------
        ndarray of shape (n_samples, n_trees)
            Node indices, counted from each tree's root. Bagged boosting lists the trees of one
            member after another. An AutoForest lists those of its forest.
        """
        return self._fitted.members.leaves(self._encode_to_predict(X), self.n_jobs)

    @with_parameters
    def decision_path(self, X: RawX) -> tuple[Any, I64]:
        """Find the nodes that each row passes through.

        Returns
        -------
        indicator : sparse matrix of shape (n_samples, n_nodes)
            Non-zero where a row passes through a node, for the nodes of all trees.
        n_nodes_ptr : ndarray of shape (n_trees + 1,)
            The first column of each tree.
        """
        visits, starts = self._fitted.members.decision_paths(self._encode(X), self.n_jobs)
        return as_configured(visits), starts

    @with_parameters
    def encode(self, X: RawX) -> F64:
        """Convert X to the numbers that the trees split.

        Returns
        -------
        ndarray of shape (n_samples, len(encoded_names_))
            Float64 values, with NaN for missing cells and for levels that were not seen in
            training.
        """
        return np.array(as_matrix(self._encode(X)), np.float64)

    def to_onnx(self) -> Any:
        """Export the whole model, from raw columns to the prediction. It needs the `onnx` extra.

        Returns
        -------
        onnx.ModelProto
            docs/deploying.md describes its inputs and outputs.
        """
        return to_onnx(self._fitted)

    @with_parameters
    def to_sklearn(self, X: "RawX | None" = None) -> Any:
        """Convert the model to a fitted scikit-learn forest, which predicts from `encode(X)`.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            Rows that the two models must split alike. scikit-learn rounds X to float32, and the
            thresholds are adjusted so that rounding takes none of these values across one.

        Returns
        -------
        estimator
            A random forest or extra-trees estimator from `sklearn.ensemble`.

        Raises
        ------
        ValueError
            If scikit-learn cannot express the model, or if float32 would change its splits.
        """
        return sklearn_forest(self._fitted, self._member, None if X is None else self.encode(X))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, without pickle. `fastbag.load` reads it.

        Parameters
        ----------
        path : str or path-like
            The file to write. An existing file is replaced only once the new one is complete.
        """
        cls = next(cls for cls in type(self).__mro__ if cls.__module__ == "fastbag")
        params = {name: getattr(self, name) for name in inspect.signature(cls).parameters}
        save_model(Path(path), self._fitted, cls.__name__, params, self._member)

    @property
    def engine_(self) -> str:
        """What fitted the members: "compiled" for fastbag's own trees, or "scikit-learn"."""
        return self._fitted.members.engine

    @property
    def estimator_(self) -> Any:
        """An unfitted scikit-learn estimator with the members' parameters."""
        check_is_fitted(self)
        return self._member

    @property
    def estimators_(self) -> Sequence[Any]:
        """The sequence of fitted members."""
        if self._fitted.forest is None:
            return cast(SklearnMembers, self._fitted.members).estimators
        return LazyTrees(self._fitted, self._member)

    @property
    def estimators_samples_(self) -> list[I32]:
        """For each member, the indices of the rows that it drew, sorted and with repeats."""
        return [self._fitted.row_bags.indices(index).astype(np.int32) for index in range(len(self))]

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X in `fit`, without derived columns."""
        return self._fitted.schema.n_columns

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns of X in `fit`. It exists only if they all had text names."""
        if self._fitted.schema.names is None:
            raise AttributeError("feature_names_in_ needs a fit on a frame with named columns.")
        return np.array(self._fitted.schema.names, object)

    @property
    def is_categorical_(self) -> Array | None:
        """A mask of the columns that are split on sets of levels, or None if there are none."""
        return self._fitted.schema.categorical_mask(self.n_features_in_)

    @property
    def encoded_names_(self) -> Array:
        """The names of the columns of `encode(X)`: the inputs, and then the derived columns."""
        return np.array(self._fitted.schema.feature_names(), object)

    @property
    def n_outputs_(self) -> int:
        """The number of columns of y in `fit`."""
        return self._fitted.outputs.n_outputs

    @property
    def oob_score_(self) -> Any:
        """The R², accuracy or chosen metric on the out-of-bag rows, if they were scored."""
        return self._out_of_bag_result("oob_score_")

    @property
    def oob_error_curve_(self) -> Any:
        """The out-of-bag error of the first 1, 2, ... members. It comes with `oob_score_`."""
        return self._out_of_bag_result("oob_error_curve_")

    def __len__(self) -> int:
        return len(self._fitted.members)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)


def draw_seed(random_state: Any) -> int:
    """Return the seed of one fit, from which all its random numbers are computed."""
    return int(check_random_state(random_state).randint(2**63, dtype=np.int64))


def model_of(estimator: Ensemble) -> FittedModel:
    """Return a fitted estimator's model."""
    return estimator._fitted


def update_model(estimator: Ensemble, **fields: Any) -> None:
    """Replace some fields of a fitted estimator's model."""
    estimator._model = replace(estimator._fitted, **fields)
