"""What every estimator offers once it is fitted."""

import inspect
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fastbag.data.arrays import as_matrix
from fastbag.estimators.explaining import ExplanationMixin
from fastbag.estimators.metrics import as_metric
from fastbag.estimators.pickling import ModelPicklingMixin
from fastbag.estimators.saving import save_model
from fastbag.estimators.sklearn_members import SklearnMembers
from fastbag.estimators.to_sklearn import sklearn_forest
from fastbag.estimators.tree import LazyTrees, as_configured
from fastbag.estimators.validation import read_y
from fastbag.evaluation.curves import compute_error_curve
from fastbag.evaluation.predictions import running_means
from fastbag.export.onnx import to_onnx
from fastbag.kernels.layout import F64, I32, I64, Array
from fastbag.model.fitted import FittedModel
from fastbag.training.weights import read_weights


def draw_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**63, dtype=np.int64))


class Ensemble(ExplanationMixin, ModelPicklingMixin, MetaEstimatorMixin, BaseEstimator):
    """Members that are fitted on random bags of rows and averaged."""

    _classifies: ClassVar[bool]

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Keep each of the constructor's arguments, unchanged, under its own name."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _adopt(self, model: FittedModel, member: Any) -> Self:
        """Replace all fitted state at once, so that a failed fit loses nothing."""
        self._model, self._member = model, member
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in self.__dict__

    @property
    def _fitted(self) -> FittedModel:
        if "_model" not in self.__dict__:
            check_is_fitted(self)
        return self._model

    def _result(self, name: str) -> Any:
        if name not in self._fitted.out_of_bag:
            raise AttributeError(f"{name} needs a fit with oob_score=True.")
        return self._fitted.out_of_bag[name]

    def _encode(self, X: Any) -> Any:
        return self._fitted.schema.encode(X, type(self).__name__)

    def _staged_means(self, X: Any) -> Iterator[F64]:
        stages = running_means(self._fitted.members, self._encode(X), self.n_jobs)
        return (self._fitted.calibrated(votes.means()) for votes in stages)

    def predict(self, X: Any) -> Array:
        """Return the members' mean, or the class with the highest mean probability."""
        return self._fitted.predict(self._encode(X), self.n_jobs)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Yield the prediction of the first 1, 2, ... members."""
        return (self._fitted.outputs.predictions(means) for means in self._staged_means(X))

    def error_curve(self, X: Any, y: Any, sample_weight: Any = None, *, metric: Any = None) -> F64:
        """Return the error of the first 1, 2, ... members, from one pass over them.

        The default is mean squared error for regressors and error rate for classifiers.
        `metric` replaces it: a scorer's name, or a function of the truth and the predictions,
        which are probabilities if it calls them `y_score` or `y_proba`.
        """
        X, y = self._encode(X), read_y(y, self._classifies)
        weights = read_weights(sample_weight, X.shape[0])
        model = self._fitted
        truth = model.outputs.encode(y, X.shape[0])
        if metric is not None:
            truth = y[:, 0] if model.outputs.count == 1 else y
            metric = as_metric(metric, self, model.outputs)
        return compute_error_curve(model, X, truth, self.n_jobs, weights=weights, metric=metric)[0]

    def apply(self, X: Any) -> I64:
        """Return the leaf that each row reaches in each tree, as (rows, trees)."""
        return self._fitted.members.leaves(self._encode(X), self.n_jobs)

    def decision_path(self, X: Any) -> tuple[Any, I64]:
        """Return a sparse (rows, nodes) matrix of visits, and where each tree's columns begin."""
        visits, starts = self._fitted.members.decision_paths(self._encode(X), self.n_jobs)
        return as_configured(visits), starts

    def encode(self, X: Any) -> F64:
        """Return X as the float64 matrix that the trees split, with NaN for what is missing."""
        return np.array(as_matrix(self._encode(X)), np.float64)

    def to_onnx(self) -> Any:
        """Return the whole model, from raw columns to prediction, as an `onnx.ModelProto`.

        It needs the `onnx` extra. docs/deploying.md has the inputs and outputs.
        """
        return to_onnx(self._fitted)

    def to_sklearn(self, X: Any = None) -> Any:
        """Return a fitted scikit-learn forest that predicts from `encode(X)`, for other tools.

        It raises if scikit-learn cannot express the model, or if its float32 would take values
        across thresholds. Given X, it fits the thresholds to those rows, which mends most of that.
        """
        return sklearn_forest(self._fitted, self._member, None if X is None else self.encode(X))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically and without pickle. `fastbag.load` reads it."""
        kind = next(kind for kind in type(self).__mro__ if kind.__module__ == "fastbag")
        params = {name: getattr(self, name) for name in inspect.signature(kind).parameters}
        save_model(Path(path), self._fitted, kind.__name__, params, self._member)

    @property
    def engine_(self) -> str:
        """What fitted the members: "compiled" or "scikit-learn"."""
        return self._fitted.members.engine

    @property
    def estimator_(self) -> Any:
        """The unfitted member."""
        check_is_fitted(self)
        return self._member

    @property
    def estimators_(self) -> Sequence[Any]:
        """The fitted members."""
        if self._fitted.forest is None:
            return cast(SklearnMembers, self._fitted.members).estimators
        return LazyTrees(self._fitted, self._member)

    @property
    def estimators_samples_(self) -> list[I32]:
        """The rows that each member drew, in rising order and with repeats."""
        return [self._fitted.rows.indices(index).astype(np.int32) for index in range(len(self))]

    @property
    def n_features_in_(self) -> int:
        """The number of columns at fit, without derived ones."""
        return self._fitted.schema.n_columns

    @property
    def feature_names_in_(self) -> Array:
        """The names of those columns, if X had any."""
        if self._fitted.schema.names is None:
            raise AttributeError("feature_names_in_ needs a fit on a frame with named columns.")
        return np.array(self._fitted.schema.names, object)

    @property
    def encoded_names_(self) -> Array:
        """The names of the columns of `encode(X)`: the inputs, and then the derived ones."""
        return np.array(self._fitted.schema.feature_names(), object)

    @property
    def n_outputs_(self) -> int:
        """The number of columns of y."""
        return self._fitted.outputs.count

    @property
    def oob_score_(self) -> Any:
        """R², accuracy or the given metric, on the rows that some member left out."""
        return self._result("oob_score_")

    @property
    def oob_error_curve_(self) -> Any:
        """The error of the first 1, 2, ... members, each on the rows that one of them left out."""
        return self._result("oob_error_curve_")

    def __len__(self) -> int:
        return len(self._fitted.members)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)
