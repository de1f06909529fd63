"""Bagging of any estimator, with a random subset of the features for each member."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

from sklearn import clone, ensemble, get_config
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if

from fastbag.data.dataset import Dataset
from fastbag.estimators.docstrings import described
from fastbag.estimators.fitting import BaggedEnsemble
from fastbag.estimators.sklearn_members import SklearnMembers
from fastbag.estimators.sklearn_trees import tree_class
from fastbag.estimators.tasks import Classifier, Regressor
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.members import Members


class _Bagging(BaggedEnsemble):
    # As in scikit-learn, it is the base estimator's request that routes weights here.
    __metadata_request__fit: ClassVar = {"sample_weight": False}
    estimator_params = ()

    def _base_estimator(self) -> Any:
        kind = tree_class(self._classifies)
        return kind(max_depth=self.max_depth) if self.estimator is None else self.estimator

    def _make_member(self) -> Any:
        if self.estimator is not None and self.max_depth is not None:
            raise ValueError("max_depth is for estimator=None. Set the depth on the estimator.")
        return clone(self._base_estimator())

    def _takes_raw_text(self) -> bool:
        base = self._base_estimator()
        return isinstance(base, Pipeline) or get_tags(base).input_tags.string

    def _plan_options(self, dataset: Dataset) -> dict[str, Any]:
        if self._classifies and dataset.outputs.count > 1:
            raise ValueError(
                "y should be a 1d array. RandomForestClassifier takes several outputs."
            )
        return {"max_features": self.max_features, "bootstrap_features": self.bootstrap_features}

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        inbag: Any = None,
        **fit_params: Any,
    ) -> Self:
        routed = dict(self._route("fit", fit_params).get("fit", {}))
        return self._fit(X, y, routed, sample_weight=sample_weight, groups=groups, inbag=inbag)

    fit.__doc__ = f"""{BaggedEnsemble.fit.__doc__}**fit_params
            Routed to the members' `fit`, when metadata routing is enabled.
        """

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

    def predict(self, X: Any, **params: Any) -> Array:
        """Return the members' mean, or the class with the highest mean probability."""
        routed = replace(self._fitted, members=self._members("predict", params))
        return routed.predict(self._encode(X), self.n_jobs)

    @property
    def estimators_features_(self) -> list[I64]:
        """The features that each member drew, in rising order. It takes those columns of X."""
        return [self._fitted.features.indices(index) for index in range(len(self))]

    def get_metadata_routing(self) -> MetadataRouter:
        base = self._base_estimator()
        voting = (
            "predict_proba" if self._classifies and hasattr(base, "predict_proba") else "predict"
        )
        logging = "predict_log_proba" if hasattr(base, "predict_log_proba") else voting
        mapping = MethodMapping()
        for caller, callee in {
            "fit": "fit",
            "decision_function": "decision_function",
            "predict": voting,
            "predict_proba": voting,
            "predict_log_proba": logging,
        }.items():
            mapping.add(caller=caller, callee=callee)
        router = MetadataRouter(owner=self).add_self_request(self)
        return router.add(estimator=base, method_mapping=mapping)

    def __sklearn_tags__(self) -> Tags:
        tags, base = super().__sklearn_tags__(), get_tags(self._base_estimator())
        tags.input_tags.sparse = base.input_tags.sparse
        tags.input_tags.allow_nan = base.input_tags.allow_nan
        return tags


@described
class BaggingRegressor(Regressor, _Bagging):
    """The mean of regressors that are fitted on random bags of rows and features.

    It has all that `sklearn.ensemble.BaggingRegressor` has, the forests' `apply`,
    `decision_path`, `feature_importances_` and `n_outputs_`, and what follows.

    Parameters
    ----------
    max_depth : int, optional
        The depth of the trees when `estimator` is None.
    """

    __module__ = "fastbag"
    _twin = ensemble.BaggingRegressor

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
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = get_tags(self._base_estimator()).target_tags.multi_output
        return tags


@described
class BaggingClassifier(Classifier, _Bagging):
    """The mean probabilities, or votes, of classifiers fitted on random bags of rows and features.

    It has all that `sklearn.ensemble.BaggingClassifier` has, the forests' `apply`,
    `decision_path`, `feature_importances_` and `n_outputs_`, and what follows.

    Parameters
    ----------
    max_depth : int, optional
        The depth of the trees when `estimator` is None.
    """

    __module__ = "fastbag"
    _twin = ensemble.BaggingClassifier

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
    ) -> None:
        self._store_parameters(locals())

    def predict_proba(self, X: Any, **params: Any) -> Any:
        """Return the members' mean probabilities, or shares of their votes if they have none."""
        return self._members("predict_proba", params).mean(self._encode(X), self.n_jobs)

    def predict_log_proba(self, X: Any, **params: Any) -> Any:
        """Return the logarithm of `predict_proba`, from the members' own if they have it."""
        return self._members("predict_log_proba", params).log_mean(self._encode(X), self.n_jobs)

    def _can_decide(self) -> bool:
        return hasattr(self._base_estimator(), "decision_function")

    @available_if(_can_decide)  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any, **params: Any) -> F64:
        """Return the mean of the members' decision functions."""
        members = cast(SklearnMembers, self._members("decision_function", params))
        return members.mean_decision(self._encode(X), self.n_jobs)
