"""Random forests: bagged trees that try a random subset of the features at each node."""

from collections.abc import Sequence
from typing import Any, ClassVar

from fastbag.estimators.docstrings import with_parameters
from fastbag.estimators.fitting import BaggedEnsemble
from fastbag.estimators.parameters import check_parameters, store_parameters, tree_constraints
from fastbag.estimators.sklearn_trees import tree_class
from fastbag.estimators.tasks import Classifier, Regressor
from fastbag.model.criteria import is_criterion
from fastbag.model.tree_settings import TreeSettings
from fastbag.warning import warn


def replace_deprecated_criterion(criterion: str) -> str:
    """Replace "friedman_mse" by its equivalent, with the warning that scikit-learn gives."""
    if isinstance(criterion, str) and criterion == "friedman_mse":
        message = 'Value `"friedman_mse"` for `criterion` is deprecated. Use "squared_error".'
        warn(message, FutureWarning)
        return "squared_error"
    return criterion


class ForestEnsemble(BaggedEnsemble):
    """The base of random forests and extra trees, whose parameters include those of their trees."""

    _extra: ClassVar[bool] = False  # Whether thresholds are random.
    shrinkage = 0.0  # For pickles from before this parameter existed.
    estimator_params = (
        "criterion",
        "max_depth",
        "min_samples_split",
        "min_samples_leaf",
        "min_weight_fraction_leaf",
        "max_features",
        "max_leaf_nodes",
        "min_impurity_decrease",
        "ccp_alpha",
        "monotonic_cst",
    )

    @property
    def estimator(self) -> Any:
        """scikit-learn's tree of the same kind, at its defaults. `estimator_` has this forest's."""
        return tree_class(self._classifies, self._extra)()

    def _check_parameters(self) -> None:
        presets = ("balanced", "balanced_subsample")
        check_parameters(self, tree_constraints(self._classifies, presets))

    def _tree_parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.estimator_params}

    def _tree_settings(self) -> TreeSettings | None:
        if not is_criterion(self.criterion, self._classifies):  # A scikit-learn `Criterion` object.
            return None
        return TreeSettings(splitter="random" if self._extra else "best", **self._tree_parameters())

    def _make_member(self) -> Any:
        return tree_class(self._classifies, self._extra)(**self._tree_parameters())

    def _sampling_options(self) -> dict[str, Any]:
        if not self.bootstrap and self.max_samples is not None and not self._extra:
            raise ValueError(
                "`max_sample` cannot be set if `bootstrap=False`. "
                "Either switch to `bootstrap=True` or set `max_sample=None`."
            )
        if self.warm_start and isinstance(self.class_weight, str):
            warn(
                'class_weight presets "balanced" or "balanced_subsample" are not recommended for '
                "warm_start, because each call balances only its own rows."
            )
        return {"class_weight": self.class_weight}


@with_parameters
class RandomForestRegressor(Regressor, ForestEnsemble):
    """A random forest for regression (Breiman, 2001).

    Each tree is grown on a bootstrap sample, and each of its nodes takes the best split among a
    random subset of the features. It can replace `sklearn.ensemble.RandomForestRegressor`.
    """

    __module__ = "fastbag"
    class_weight = None

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        quantiles: bool = False,
        shrinkage: float = 0.0,
        derive: str | Sequence[str] | None = None,
        categorical_features: Any = None,
    ) -> None:
        criterion = replace_deprecated_criterion(criterion)
        store_parameters(self, locals())


@with_parameters
class RandomForestClassifier(Classifier, ForestEnsemble):
    """A random forest for classification (Breiman, 2001).

    Each tree is grown on a bootstrap sample, and each of its nodes takes the best split among a
    random subset of the features. It can replace `sklearn.ensemble.RandomForestClassifier`.
    """

    __module__ = "fastbag"

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: Any = None,
        stratify: bool | str = False,
        shrinkage: float = 0.0,
        derive: str | Sequence[str] | None = None,
        categorical_features: Any = None,
        threshold: float | str | None = None,
    ) -> None:
        store_parameters(self, locals())
