"""Extremely randomised trees. scikit-learn reads an estimator's parameters from its signature."""

from collections.abc import Sequence
from typing import Any

from sklearn import ensemble

from fastbag.estimators.docstrings import described
from fastbag.estimators.forests import ForestEnsemble, current_name
from fastbag.estimators.tasks import Classifier, Regressor


@described
class ExtraTreesRegressor(Regressor, ForestEnsemble):
    """A forest of regression trees that try one random threshold for each feature.

    It has all that `sklearn.ensemble.ExtraTreesRegressor` has, and adds what follows.

    Parameters
    ----------
    max_samples : int or float, optional
        It also goes with `bootstrap=False`. The rows that a tree lacks are then out of its bag.
    """

    __module__ = "fastbag"
    _extra = True
    _twin = ensemble.ExtraTreesRegressor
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
        bootstrap: bool = False,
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
class ExtraTreesClassifier(Classifier, ForestEnsemble):
    """A forest of classification trees that try one random threshold for each feature.

    It has all that `sklearn.ensemble.ExtraTreesClassifier` has, and adds what follows.

    Parameters
    ----------
    max_samples : int or float, optional
        It also goes with `bootstrap=False`. The rows that a tree lacks are then out of its bag.
    """

    __module__ = "fastbag"
    _extra = True
    _twin = ensemble.ExtraTreesClassifier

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
        bootstrap: bool = False,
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
