"""Exact bagged trees and random forests, compiled and parallel.

`RandomForest*`, `ExtraTrees*` and `Bagging*` stand in for scikit-learn's classes, and read raw
frames. `BaggedBoosting*` average boosted trees, and `AutoForest*` tune a forest and blend it with
those. `SweepCV` scores a grid from few fits, and `load` reads what `model.save` wrote. `Study`
compares ensembles over many tables, and `bias_variance` splits their error into its parts.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastbag.compat import pickled_classes
from fastbag.version import __version__ as __version__

if TYPE_CHECKING:
    from fastbag.estimators.auto import AutoForestClassifier, AutoForestRegressor
    from fastbag.estimators.bagging import BaggingClassifier, BaggingRegressor
    from fastbag.estimators.boosting import BaggedBoostingClassifier, BaggedBoostingRegressor
    from fastbag.estimators.extra_trees import ExtraTreesClassifier, ExtraTreesRegressor
    from fastbag.estimators.forests import RandomForestClassifier, RandomForestRegressor
    from fastbag.estimators.loading import load
    from fastbag.studies.bias_variance import bias_variance
    from fastbag.studies.study import Study
    from fastbag.sweep.search import SweepCV

__all__ = [
    "AutoForestClassifier",
    "AutoForestRegressor",
    "BaggedBoostingClassifier",
    "BaggedBoostingRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "Study",
    "SweepCV",
    "bias_variance",
    "load",
]

# Imported on first use, so that `fastbag --help` does not wait for scikit-learn and Numba.
_NAMES_BY_MODULE = {
    "estimators.auto": ["AutoForestClassifier", "AutoForestRegressor"],
    "estimators.bagging": ["BaggingClassifier", "BaggingRegressor"],
    "estimators.boosting": ["BaggedBoostingClassifier", "BaggedBoostingRegressor"],
    "estimators.extra_trees": ["ExtraTreesClassifier", "ExtraTreesRegressor"],
    "estimators.forests": ["RandomForestClassifier", "RandomForestRegressor"],
    "estimators.loading": ["load"],
    "studies.bias_variance": ["bias_variance"],
    "studies.study": ["Study"],
    "sweep.search": ["SweepCV"],
    # Classes that methods return. Pickles name them here, so that their modules are free to move.
    "explain.importance_result": ["Importance"],
    "explain.partial_dependence": ["PartialDependence"],
    "reports.report": ["Report"],
    "studies.decomposition": ["BiasVariance"],
    "estimators.tree": ["Tree", "TreeArrays", "LazyTrees"],
}

pickled_classes.register()


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"fastbag.{module}"), name)
    raise AttributeError(f"module 'fastbag' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
