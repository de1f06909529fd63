"""What all four estimators share: fitting, averaging, curves and fitted attributes."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fastbag.engine import pruning
from fastbag.engine.arrays import as_matrix
from fastbag.engine.bags import Bags, Draws, History
from fastbag.engine.forest import Forest
from fastbag.engine.growing import grow_forest
from fastbag.engine.importance import Importance, permutation_importance
from fastbag.estimators import sampling
from fastbag.estimators.averaging import Ensemble, average, running_sums
from fastbag.estimators.committee import Committee, fit_committee
from fastbag.estimators.errors import Metric, score_out_of_bag, trace_errors
from fastbag.estimators.export import to_shap
from fastbag.estimators.fitted import Fitted
from fastbag.estimators.progress import progress_bar
from fastbag.estimators.rules import CRITERIA, is_compilable, read_recipe
from fastbag.estimators.targets import read_y
from fastbag.estimators.training import Training
from fastbag.estimators.tree import LazyTrees, decision_paths
from fastbag.kernels.layout import F64, I32, I64, Array
from fastbag.storage.saving import save_model


class Model(MetaEstimatorMixin, BaseEstimator, ABC):
    """An ensemble of members that are fitted on random bags of rows and averaged."""

    __metadata_request__fit: ClassVar = {"groups": False, "inbag": False}
    _classifies: ClassVar[bool]

    n_estimators: int
    max_samples: float | None
    bootstrap: bool
    oob_score: Any
    warm_start: bool
    n_jobs: int | None
    random_state: Any
    verbose: int

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Keep each of the constructor's arguments, unchanged, under its own name."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    @abstractmethod
    def _template(self) -> Any:
        """Return the unfitted member."""

    def _takes_raw_text(self) -> bool:
        return False

    def _class_weights(self, training: Training, weights: F64 | None) -> tuple[F64 | None, bool]:
        """Return what multiplies the sample weights, and whether each bag balances its classes."""
        return None, False

    def _feature_bags(self, seed: int, n_features: int) -> Bags | None:
        return None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, inbag: Any = None
    ) -> Self:
        """Fit the ensemble.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, features)
            Numbers, text, categories, booleans and times. Cells may be missing.
        y : array of shape (rows,) or (rows, outputs)
        sample_weight : array of shape (rows,), optional
            Draw probabilities when drawing with replacement, otherwise weights in the criterion.
        groups : array of shape (rows,), optional
            Whole groups are drawn in place of rows.
        inbag : array of shape (rows, n_estimators), optional
            Draw counts that replace the bootstrap.
        """
        training = self._read_training(X, y)
        self._state = self._finish(self._grow(training, sample_weight, groups, inbag), training)
        return self

    def _previous(self) -> Fitted | None:
        return self.__dict__.get("_state") if self.warm_start else None

    def _read_training(self, X: Any, y: Any) -> Training:
        self._validate_params()
        if previous := self._previous():
            return Training.read_more(X, y, previous.schema, previous.outputs, type(self).__name__)
        return Training.read(X, y, self._classifies, self._takes_raw_text())

    def _grow(
        self,
        training: Training,
        sample_weight: Any = None,
        groups: Any = None,
        inbag: Any = None,
        fit_params: dict[str, Any] | None = None,
    ) -> Fitted:
        """Return the state with all members fitted. The model itself is left as it is."""
        previous = self._previous()
        members = slice(len(previous.ensemble) if previous else 0, int(self.n_estimators))
        if members.stop < members.start:
            raise ValueError(
                f"n_estimators={members.stop} must be larger or equal to "
                f"len(estimators_)={members.start} when warm_start==True"
            )
        if self.oob_score and not self.bootstrap and inbag is None:
            raise ValueError("Out of bag estimation only available if bootstrap=True")
        remembers = self.oob_score or getattr(self, "quantiles", False)
        if remembers and previous and not previous.was_fitted_on(training):
            raise ValueError("oob_score and quantiles need warm starts on the same rows and y.")
        if previous and members.stop == members.start:
            message = "Warm-start fitting without increasing n_estimators does not fit new trees."
            warnings.warn(message, stacklevel=3)
            return previous
        draws = self._plan_draws(training, self._seed(previous), sample_weight, groups, inbag)
        return self._add_members(previous, training, draws, members, fit_params or {})

    def _seed(self, previous: Fitted | None) -> int:
        if previous and not isinstance(self.random_state, Integral):
            return previous.seed
        return int(check_random_state(self.random_state).randint(2**63, dtype=np.int64))

    def _plan_draws(
        self, training: Training, seed: int, sample_weight: Any, groups: Any, inbag: Any
    ) -> Draws:
        n_rows, n_features = training.X.shape
        weights = sampling.read_weights(sample_weight, n_rows)
        class_weights, balance = self._class_weights(training, weights)
        weights = sampling.combine_weights(weights, class_weights)
        labels = training.targets if getattr(self, "stratify", False) else None
        if inbag is None:
            rows, weights = sampling.plan_bags(
                seed, n_rows, self.max_samples, self.bootstrap, weights, groups, labels
            )
        elif groups is None and labels is None:
            rows = sampling.given_bags(seed, inbag, n_rows, self.n_estimators, weights)
        else:
            raise ValueError("inbag replaces the draw, so it cannot go with groups or stratify.")
        return Draws(seed, rows, self._feature_bags(seed, n_features), weights, balance)

    def _add_members(
        self,
        previous: Fitted | None,
        training: Training,
        draws: Draws,
        members: slice,
        fit_params: dict[str, Any],
    ) -> Fitted:
        template, X, targets = self._template(), training.X, training.targets
        compiled = is_compilable(template, self._classifies) and not (
            sparse.issparse(X) or fit_params
        )
        if previous and isinstance(previous.ensemble, Forest) != compiled:
            raise ValueError(f"A warm start cannot leave the {self.engine_} engine. Fit afresh.")
        if getattr(self, "quantiles", False) and not (compiled and training.outputs.count == 1):
            raise ValueError("quantiles=True needs one output, dense data and the compiled trees.")
        ensemble: Ensemble
        with progress_bar(members.stop - members.start, "tree", self.verbose) as report:
            if compiled:
                recipe = read_recipe(template, training, draws)
                matrix, ranks = training.ranked(self.n_jobs)
                ensemble = grow_forest(matrix, ranks, targets, recipe, members, self.n_jobs, report)
            else:
                ensemble = fit_committee(
                    template, X, targets, training.outputs, draws, members, fit_params,
                    self.n_jobs, report,
                )  # fmt: skip
        if previous:
            ensemble = type(ensemble).join([previous.ensemble, ensemble], self.n_jobs)  # type: ignore[list-item]
        return Fitted(
            schema=training.schema,
            outputs=training.outputs,
            ensemble=ensemble,
            template=template,
            seed=draws.seed,
            rows=(previous.rows if previous else History()).then(members, draws.rows),
            features=(previous.features if previous else History()).then(
                members, draws.features or Bags.whole(X.shape[1])
            ),
            checksums=(previous.checksums if previous else frozenset()) | {training.checksum},
            results={},
            weights=recipe.draws.weights if compiled else None,
        )

    def _finish(self, state: Fitted, training: Training) -> Fitted:
        """Return the state with what is computed from the whole ensemble."""
        state = replace(state, results={})
        if not self.oob_score:
            return state
        outputs = state.outputs
        curve, means = trace_errors(
            state.ensemble, outputs, training.X, training.y, self.n_jobs, bags=state.rows
        )
        score = score_out_of_bag(outputs, training.targets, means, self.oob_score)
        results = {"oob_score_": score, "oob_error_curve_": curve}
        if self._classifies:
            results["oob_decision_function_"] = outputs.stacked(means)
        else:
            results["oob_prediction_"] = outputs.predictions(means)
        return replace(state, results=results)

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
