"""Bagging of any estimator, with a random subset of the features for each member."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

from sklearn import clone, get_config
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if

from fastbag.data.arrays import RawX
from fastbag.data.categorical import CategoricalFeatures, read_categorical_features
from fastbag.estimators import parameters
from fastbag.estimators.docstrings import with_parameters
from fastbag.estimators.fitting import BaggedEnsemble
from fastbag.estimators.sklearn_members import SklearnMembers
from fastbag.estimators.sklearn_trees import tree_class, tree_settings
from fastbag.estimators.tasks import Classifier, Regressor
from fastbag.estimators.validation import InputReader
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.members import Members
from fastbag.model.tree_settings import TreeSettings

_CONSTRAINTS = {
    "estimator": [parameters.with_methods("fit", "predict"), parameters.NONE],
    "max_samples": [parameters.NONE, parameters.integer(1), parameters.FRACTION],
    "max_features": [parameters.integer(1), parameters.FRACTION],
}
_PARAMETERS = """Parameters
    ----------
    estimator : estimator or None
        The base estimator, by default a decision tree. scikit-learn's decision trees and extra
        trees are grown by fastbag's compiled code, and any other estimator by its own `fit`.
    max_depth : int or None
        The maximum depth of the trees when `estimator` is None.
    max_features : int or float
        How many features each member draws, once for all its nodes. A float is a fraction of them.
    max_samples : int, float or None
        How many rows, or groups, each member draws. A float is a fraction of them, and None means
        as many as there are."""


class _Bagging(BaggedEnsemble):
    # As in scikit-learn, it is the base estimator's request that routes weights here.
    __metadata_request__fit: ClassVar = {"sample_weight": False}
    estimator_params = ()
    shrinkage = 0.0  # For pickles from before this parameter existed.

    def _base_estimator(self) -> Any:
        default = tree_class(self._classifies)
        return default(max_depth=self.max_depth) if self.estimator is None else self.estimator

    def _check_parameters(self) -> None:
        parameters.check_parameters(self, _CONSTRAINTS)
        if tree_settings(self.estimator, self._classifies) is not None:
            parameters.check_parameters(
                self.estimator, parameters.tree_constraints(self._classifies)
            )

    def _tree_settings(self) -> TreeSettings | None:
        if self.estimator is None:
            return TreeSettings("gini" if self._classifies else "squared_error", self.max_depth)
        if self.max_depth is not None:
            raise ValueError("max_depth is for estimator=None. Set the depth on the estimator.")
        return tree_settings(self.estimator, self._classifies)

    def _categorical_features(self) -> CategoricalFeatures:
        of_tree = getattr(self.estimator, "categorical_features", None)
        if of_tree is None or tree_settings(self.estimator, self._classifies) is None:
            return super()._categorical_features()
        if self.categorical_features is not None:
            raise ValueError("Set categorical_features on the ensemble or on its tree, not both.")
        return read_categorical_features(of_tree)

    def _make_member(self) -> Any:
        return clone(self._base_estimator())

    def _input_reader(self) -> InputReader:
        base = self._base_estimator()
        raw_text = isinstance(base, Pipeline) or get_tags(base).input_tags.string
        return (
            super()._input_reader()._replace(raw_text=raw_text, multi_output=not self._classifies)
        )

    def _sampling_options(self) -> dict[str, Any]:
        return {"max_features": self.max_features, "bootstrap_features": self.bootstrap_features}

    @with_parameters
    def fit(
        self,
        X: RawX,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        inbag: Any = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the ensemble. If the fit fails, the estimator is left as it was.

        Parameters
        ----------
        **fit_params : dict
            Passed to the members' `fit`, if metadata routing is enabled.

        Returns
        -------
        self
        """
        routed = dict(self._route("fit", fit_params).get("fit", {}))
        return self._fit(X, y, routed, sample_weight=sample_weight, groups=groups, inbag=inbag)

    def _route(self, method: str, params: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """Return the metadata for each method of the members."""
        if not params:
            return {}
        if not get_config()["enable_metadata_routing"]:
            raise ValueError(
                f"Passing extra keyword arguments to {type(self).__name__}.{method} is only "
                f"supported if enable_metadata_routing=True. Extra parameters: {set(params)}"
            )
        return dict(process_routing(self, method, **params)["estimator"])

    def _members(self, method: str, params: dict[str, Any]) -> Members:
        """Return the fitted members, set to pass on this call's metadata."""
        return self._fitted.members.with_metadata(self._route(method, params))

    @with_parameters
    def predict(self, X: RawX, **params: Any) -> Array:
        """Predict the members' mean, or the class with the highest mean probability.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
        """
        routed = replace(self._fitted, members=self._members("predict", params))
        return routed.predict(self._encode_to_predict(X), self.n_jobs)

    @property
    def estimators_features_(self) -> list[I64]:
        """For each member, the sorted indices of the features that it drew and takes as input."""
        return [self._fitted.feature_bags.indices(index) for index in range(len(self))]

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe how metadata is routed to the members, as scikit-learn's User Guide explains.

        Returns
        -------
        MetadataRouter
        """
        base = self._base_estimator()
        has_proba = self._classifies and hasattr(base, "predict_proba")
        predict = "predict_proba" if has_proba else "predict"
        predict_log = "predict_log_proba" if hasattr(base, "predict_log_proba") else predict
        mapping = MethodMapping().add(caller="fit", callee="fit")
        mapping.add(caller="decision_function", callee="decision_function")
        mapping.add(caller="predict", callee=predict)
        mapping.add(caller="predict_proba", callee=predict)
        mapping.add(caller="predict_log_proba", callee=predict_log)
        router = MetadataRouter(owner=self).add_self_request(self)
        return router.add(estimator=base, method_mapping=mapping)

    def __sklearn_tags__(self) -> Tags:
        tags, base = super().__sklearn_tags__(), get_tags(self._base_estimator())
        tags.input_tags.sparse = base.input_tags.sparse
        tags.input_tags.allow_nan = base.input_tags.allow_nan
        tags.target_tags.multi_output = base.target_tags.multi_output and not self._classifies
        return tags


@with_parameters
class BaggingRegressor(Regressor, _Bagging):
    __doc__ = f"""Bagging for regression (Breiman, 1996).

    It averages clones of a regressor that are fitted on random samples of the rows, and optionally
    of the features. It can replace `sklearn.ensemble.BaggingRegressor`.

    {_PARAMETERS}"""

    __module__ = "fastbag"

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_depth: int | None = None,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        oob_score: Any = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        quantiles: bool = False,
        shrinkage: float = 0.0,
        derive: str | Sequence[str] | None = None,
        categorical_features: Any = None,
    ) -> None:
        parameters.store_parameters(self, locals())


@with_parameters
class BaggingClassifier(Classifier, _Bagging):
    __doc__ = f"""Bagging for classification (Breiman, 1996).

    It averages the probabilities, or the votes, of clones of a classifier that are fitted on random
    samples of the rows, and optionally of the features. It can replace
    `sklearn.ensemble.BaggingClassifier`.

    {_PARAMETERS}"""

    __module__ = "fastbag"

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_depth: int | None = None,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        oob_score: Any = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        stratify: bool | str = False,
        shrinkage: float = 0.0,
        derive: str | Sequence[str] | None = None,
        categorical_features: Any = None,
        threshold: float | str | None = None,
    ) -> None:
        parameters.store_parameters(self, locals())

    @with_parameters
    def predict_proba(self, X: RawX, **params: Any) -> Any:
        """Predict the members' mean probabilities, or if they have none their shares of votes.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return self._members("predict_proba", params).mean(self._encode_to_predict(X), self.n_jobs)

    @with_parameters
    def predict_log_proba(self, X: RawX, **params: Any) -> Any:
        """Predict the logarithm of `predict_proba`, from the members' own if they have it.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return self._members("predict_log_proba", params).log_mean(self._encode(X), self.n_jobs)

    def _has_decision_function(self) -> bool:
        return hasattr(self._base_estimator(), "decision_function")

    @available_if(_has_decision_function)  # type: ignore[untyped-decorator]
    @with_parameters
    def decision_function(self, X: RawX, **params: Any) -> F64:
        """Average the members' decision functions. It exists only if the base estimator has one.

        Returns
        -------
        ndarray of shape (n_samples,) for two classes, or else (n_samples, n_classes)
        """
        members = cast(SklearnMembers, self._members("decision_function", params))
        return members.mean_decision(self._encode(X), self.n_jobs)
