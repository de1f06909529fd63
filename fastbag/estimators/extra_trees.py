"""Extremely randomised trees. scikit-learn reads signatures, so parameters are listed in full."""

from collections.abc import Sequence
from typing import Any

from fastbag.estimators.docstrings import with_parameters
from fastbag.estimators.forests import ForestEnsemble, replace_deprecated_criterion
from fastbag.estimators.parameters import store_parameters
from fastbag.estimators.tasks import Classifier, Regressor


@with_parameters
class ExtraTreesRegressor(Regressor, ForestEnsemble):
    """Extremely randomised trees for regression (Geurts, Ernst and Wehenkel, 2006).

    Each node draws one random threshold for each feature that it tries, and takes the best of those
    splits. It can replace `sklearn.ensemble.ExtraTreesRegressor`.

    Parameters
    ----------
    max_samples : int, float or None
        How many rows, or groups, each tree draws. A float is a fraction of them. Unlike in
        scikit-learn it also works with `bootstrap=False`, and the other rows are then out of bag.
    """

    __module__ = "fastbag"
    _extra = True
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
        categorical_features: Any = None,
    ) -> None:
        criterion = replace_deprecated_criterion(criterion)
        store_parameters(self, locals())


@with_parameters
class ExtraTreesClassifier(Classifier, ForestEnsemble):
    """Extremely randomised trees for classification (Geurts, Ernst and Wehenkel, 2006).

    Each node draws one random threshold for each feature that it tries, and takes the best of those
    splits. It can replace `sklearn.ensemble.ExtraTreesClassifier`.

    Parameters
    ----------
    max_samples : int, float or None
        How many rows, or groups, each tree draws. A float is a fraction of them. Unlike in
        scikit-learn it also works with `bootstrap=False`, and the other rows are then out of bag.
    """

    __module__ = "fastbag"
    _extra = True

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
        categorical_features: Any = None,
        threshold: float | str | None = None,
    ) -> None:
        store_parameters(self, locals())
