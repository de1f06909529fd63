"""Random forests: bagged trees that try a random subset of the features at each node."""

from collections.abc import Sequence
from typing import Any, ClassVar

from sklearn import ensemble
from sklearn.utils import Tags

from fastbag.data.dataset import Dataset
from fastbag.estimators.docstrings import described
from fastbag.estimators.fitting import BaggedEnsemble
from fastbag.estimators.sklearn_trees import tree_class
from fastbag.estimators.tasks import Classifier, Regressor
from fastbag.warning import warn

_FRIEDMAN_MSE = 'Value `"friedman_mse"` for `criterion` is deprecated. Use "squared_error".'


def current_name(criterion: str) -> str:
    if isinstance(criterion, str) and criterion == "friedman_mse":
        warn(_FRIEDMAN_MSE, FutureWarning)
        return "squared_error"
    return criterion


class ForestEnsemble(BaggedEnsemble):
    """Trees whose settings are the ensemble's own parameters."""

    _extra: ClassVar[bool] = False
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
        """The kind of tree, with default parameters. `estimator_` has this forest's."""
        return tree_class(self._classifies, self._extra)()

    def _make_member(self) -> Any:
        return type(self.estimator)(**{name: getattr(self, name) for name in self.estimator_params})

    def _plan_options(self, dataset: Dataset) -> dict[str, Any]:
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags


@described
class RandomForestRegressor(Regressor, ForestEnsemble):
    """A random forest of exact regression trees.

    It has all that `sklearn.ensemble.RandomForestRegressor` has, and adds what follows.
    """

    __module__ = "fastbag"
    _twin = ensemble.RandomForestRegressor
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
    ) -> None:
        criterion = current_name(criterion)
        self._store_parameters(locals())


@described
class RandomForestClassifier(Classifier, ForestEnsemble):
    """A random forest of exact classification trees.

    It has all that `sklearn.ensemble.RandomForestClassifier` has, and adds what follows.
    """

    __module__ = "fastbag"
    _twin = ensemble.RandomForestClassifier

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
    ) -> None:
        self._store_parameters(locals())
