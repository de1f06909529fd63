"""Fit an ensemble: read the data, plan the bags, add members, score out of bag."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import check_random_state

from fastbag.engine.bags import Bags, Draws, History
from fastbag.engine.forest import Forest
from fastbag.engine.growing import grow_forest
from fastbag.estimators import sampling
from fastbag.estimators.averaging import Ensemble
from fastbag.estimators.committee import fit_committee
from fastbag.estimators.errors import score_out_of_bag, trace_errors
from fastbag.estimators.fitted import Fitted
from fastbag.estimators.progress import progress_bar
from fastbag.estimators.rules import is_compilable, read_recipe
from fastbag.estimators.training import Training
from fastbag.kernels.layout import F64


class Fitter(MetaEstimatorMixin, BaseEstimator, ABC):
    """The `fit` of all four estimators. Subclasses say what a member is."""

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
            raise ValueError("A warm start cannot change engine_. Fit afresh.")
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
