"""What all four estimators offer once they are fitted."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from fastbag.engine import pruning
from fastbag.engine.arrays import as_matrix
from fastbag.engine.forest import Forest
from fastbag.engine.importance import Importance, permutation_importance
from fastbag.estimators import sampling
from fastbag.estimators.averaging import average, running_sums
from fastbag.estimators.committee import Committee
from fastbag.estimators.errors import Metric, trace_errors
from fastbag.estimators.export import to_shap
from fastbag.estimators.fitted import Fitted
from fastbag.estimators.fitting import Fitter
from fastbag.estimators.rules import CRITERIA
from fastbag.estimators.targets import read_y
from fastbag.estimators.training import Training
from fastbag.estimators.tree import LazyTrees, decision_paths
from fastbag.kernels.layout import F64, I32, I64, Array
from fastbag.storage.saving import save_model


class Model(Fitter):
    """An ensemble of members that are fitted on random bags of rows and averaged."""

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in self.__dict__

    @property
    def _fitted(self) -> Fitted:
        if "_state" not in self.__dict__:
            check_is_fitted(self)
        return self._state

    def _result(self, name: str) -> Any:
        if name not in self._fitted.results:
            raise AttributeError(f"{name} needs a fit with oob_score=True.")
        return self._fitted.results[name]

    def _trees_for(self, purpose: str) -> Forest:
        ensemble = self._fitted.ensemble
        if not isinstance(ensemble, Forest):
            raise ValueError(f"{purpose} needs compiled trees, but engine_ is 'scikit-learn'.")
        return ensemble

    def _encode(self, X: Any) -> Any:
        return self._fitted.schema.encode(X, type(self).__name__)

    def _mean(self, X: Any) -> F64:
        return self._fitted.ensemble.mean(self._encode(X), self.n_jobs)

    def _staged_means(self, X: Any) -> Iterator[F64]:
        stages = running_sums(self._fitted.ensemble, self._encode(X), self.n_jobs)
        return (average(sums, votes) for sums, votes in stages)

    def predict(self, X: Any) -> Array:
        """Return the members' mean, or the class with the highest mean probability."""
        return self._fitted.outputs.predictions(self._mean(X))

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Yield the prediction of the first 1, 2, ... members."""
        return (self._fitted.outputs.predictions(means) for means in self._staged_means(X))

    def error_curve(
        self, X: Any, y: Any, sample_weight: Any = None, *, metric: Metric | None = None
    ) -> F64:
        """Return the error of the first 1, 2, ... members, from one pass over them.

        The default is mean squared error for regressors and error rate for classifiers.
        `metric(y_true, y_predicted)` replaces it.
        """
        state, X = self._fitted, self._encode(X)
        y = read_y(y, X.shape[0], self._classifies)
        weights = sampling.read_weights(sample_weight, len(y))
        return trace_errors(
            state.ensemble, state.outputs, X, y, self.n_jobs, weights=weights, metric=metric
        )[0]

    def apply(self, X: Any) -> I64:
        """Return the leaf that each row reaches in each tree, as (rows, trees)."""
        ensemble, X = self._fitted.ensemble, self._encode(X)
        if isinstance(ensemble, Forest):
            return ensemble.leaves(X, self.n_jobs)
        return np.column_stack(list(ensemble.call_all("apply", X, self.n_jobs)))

    def decision_path(self, X: Any) -> tuple[Any, I64]:
        """Return a sparse (rows, nodes) matrix of visits, and where each tree's columns begin."""
        ensemble, X = self._fitted.ensemble, self._encode(X)
        if isinstance(ensemble, Forest):
            return decision_paths(ensemble, X, self.n_jobs), ensemble.starts.copy()
        paths = list(ensemble.call_all("decision_path", X, self.n_jobs))
        return sparse.hstack(paths).tocsr(), np.cumsum([0, *(path.shape[1] for path in paths)])

    def encode(self, X: Any) -> F64:
        """Return X as the float64 matrix that the trees split, with NaN for what is missing."""
        return np.array(as_matrix(self._encode(X)), np.float64)

    def oob_permutation_importance(self, X: Any, y: Any) -> Importance:
        """Return how much shuffling each column raises a tree's error on the rows it left out.

        X and y are the training data. The error is the squared error or the error rate.
        The result has a `mean` and a `standard_error` for each column.
        """
        forest, state = self._trees_for("oob_permutation_importance"), self._fitted
        training = Training.read_more(X, y, state.schema, state.outputs, type(self).__name__)
        if not state.was_fitted_on(training):
            raise ValueError(
                "X and y must be the rows that the model was fitted on, in that order."
            )
        matrix, class_ends = as_matrix(training.X), np.cumsum([*map(len, state.outputs.classes)])
        return permutation_importance(
            forest, state.rows, matrix, training.targets, class_ends, state.seed, self.n_jobs
        )

    def to_shap(self) -> dict[str, Any]:
        """Return the model for `shap.TreeExplainer`, which then explains `model.encode(X)`."""
        return to_shap(self._trees_for("to_shap"), self._fitted)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically and without pickle. `fastbag.load` reads it."""
        kind = next(k for k in type(self).__mro__ if k.__module__.startswith("fastbag."))
        params = {name: getattr(self, name) for name in kind._get_param_names()}  # type: ignore[attr-defined]
        save_model(Path(path), kind.__name__, params, self._fitted)

    @property
    def engine_(self) -> str:
        """What fitted the members: "compiled" or "scikit-learn"."""
        return "compiled" if isinstance(self._fitted.ensemble, Forest) else "scikit-learn"

    @property
    def estimator_(self) -> Any:
        """The unfitted member."""
        return self._fitted.template

    @property
    def estimators_(self) -> Sequence[Any]:
        """The fitted members."""
        state = self._fitted
        if isinstance(state.ensemble, Committee):
            return state.ensemble.members
        return LazyTrees(len(state.ensemble), state.tree)

    @property
    def estimators_samples_(self) -> list[I32]:
        """The rows that each member drew, in rising order and with repeats."""
        return [self._fitted.rows.indices(index).astype(np.int32) for index in range(len(self))]

    @property
    def n_features_in_(self) -> int:
        return self._fitted.schema.width

    @property
    def feature_names_in_(self) -> Array:
        if self._fitted.schema.names is None:
            raise AttributeError("feature_names_in_ needs a fit on a frame with named columns.")
        return np.array(self._fitted.schema.names, object)

    @property
    def n_outputs_(self) -> int:
        return self._fitted.outputs.count

    @property
    def feature_importances_(self) -> F64:
        """Each feature's share of the impurity that a tree removes, averaged over the trees."""
        state = self._fitted
        if isinstance(state.ensemble, Committee):
            return state.ensemble.feature_importances(state.schema.width)
        criterion = CRITERIA[state.template.criterion]
        return pruning.feature_importances(state.ensemble, criterion, state.schema.width)

    @property
    def oob_score_(self) -> Any:
        """R², accuracy or the given metric, on the rows that some member left out."""
        return self._result("oob_score_")

    @property
    def oob_error_curve_(self) -> Any:
        """The error of the first 1, 2, ... members, each on the rows that one of them left out."""
        return self._result("oob_error_curve_")

    def __len__(self) -> int:
        return len(self._fitted.ensemble)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)
