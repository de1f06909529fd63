"""Random forests: bagged trees that try a random subset of the features at each node."""

import warnings
from typing import Any, ClassVar

import numpy as np
from sklearn import ensemble
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_sample_weight

from fastbag.engine.bags import Draws
from fastbag.estimators.base import Model
from fastbag.estimators.tasks import Classifier, Regressor
from fastbag.estimators.training import Training
from fastbag.kernels.layout import F64

_FRIEDMAN_MSE = 'Value `"friedman_mse"` for `criterion` is deprecated. Use "squared_error".'


class _RandomForest(Model):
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
        return DecisionTreeClassifier() if self._classifies else DecisionTreeRegressor()

    def _template(self) -> Any:
        return type(self.estimator)(**{name: getattr(self, name) for name in self.estimator_params})

    def _plan_draws(self, training: Training, *args: Any) -> Draws:
        if self.criterion == "poisson" and not training.targets.any():
            raise ValueError(
                "Sum of y is not strictly positive which is necessary for Poisson regression."
            )
        if not self.bootstrap and self.max_samples is not None:
            raise ValueError(
                "`max_sample` cannot be set if `bootstrap=False`. "
                "Either switch to `bootstrap=True` or set `max_sample=None`."
            )
        return super()._plan_draws(training, *args)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags


class RandomForestRegressor(Regressor, _RandomForest):
    """A random forest of exact regression trees.

    It takes the parameters of `sklearn.ensemble.RandomForestRegressor`, with the same meanings
    apart from the differences in docs/migration.md, and one more.

    Parameters
    ----------
    quantiles : bool, default=False
        Keep the training targets, for `predict_quantiles` and `predict_interval`.
    """

    _parameter_constraints: ClassVar = {
        **ensemble.RandomForestRegressor._parameter_constraints,
        "quantiles": ["boolean"],
    }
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
    ) -> None:
        if isinstance(criterion, str) and criterion == "friedman_mse":
            warnings.warn(_FRIEDMAN_MSE, FutureWarning, stacklevel=2)
            criterion = "squared_error"
        self._store_parameters(locals())


class RandomForestClassifier(Classifier, _RandomForest):
    """A random forest of exact classification trees.

    It takes the parameters of `sklearn.ensemble.RandomForestClassifier`, with the same meanings
    apart from the differences in docs/migration.md, and one more.

    Parameters
    ----------
    stratify : bool, default=False
        Keep the class shares in every bag.
    """

    _parameter_constraints: ClassVar = {
        **ensemble.RandomForestClassifier._parameter_constraints,
        "stratify": ["boolean"],
    }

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
        stratify: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def _class_weights(self, training: Training, weights: F64 | None) -> tuple[F64 | None, bool]:
        if self.class_weight is None:
            return None, False
        if not isinstance(self.class_weight, str):
            return compute_sample_weight(self.class_weight, training.y), False
        if self.warm_start:
            warnings.warn(
                'class_weight presets "balanced" or "balanced_subsample" are not recommended for '
                "warm_start, because each call balances only its own rows.",
                stacklevel=5,
            )
        if self.class_weight == "balanced_subsample" and self.bootstrap:
            return None, True
        balanced = np.ones(len(training.y))
        for labels in training.targets.astype(np.intp).T:
            totals = np.bincount(labels, weights)
            balanced /= np.where(totals > 0, totals, 1)[labels]
        return balanced, False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
