"""Exact bagged trees and random forests, compiled and parallel.

`RandomForest*`, `ExtraTrees*` and `Bagging*` stand in for scikit-learn's classes, and read raw
frames. `AutoForest*` tune themselves, `SweepCV` scores a grid from few fits, and `load` reads what
`model.save` wrote.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fastbag.compat import pickled_classes

if TYPE_CHECKING:
    from fastbag.estimators.auto import AutoForestClassifier, AutoForestRegressor
    from fastbag.estimators.bagging import BaggingClassifier, BaggingRegressor
    from fastbag.estimators.extra_trees import ExtraTreesClassifier, ExtraTreesRegressor
    from fastbag.estimators.forests import RandomForestClassifier, RandomForestRegressor
    from fastbag.estimators.loading import load
    from fastbag.sweep.search import SweepCV

__version__ = "0.3.0"
__all__ = [
    "AutoForestClassifier",
    "AutoForestRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "SweepCV",
    "load",
]

# Imported on first use, so that `fastbag --help` does not wait for scikit-learn and Numba.
_MODULES = {
    "AutoForestClassifier": "estimators.auto",
    "AutoForestRegressor": "estimators.auto",
    "BaggingClassifier": "estimators.bagging",
    "BaggingRegressor": "estimators.bagging",
    "ExtraTreesClassifier": "estimators.extra_trees",
    "ExtraTreesRegressor": "estimators.extra_trees",
    "RandomForestClassifier": "estimators.forests",
    "RandomForestRegressor": "estimators.forests",
    "SweepCV": "sweep.search",
    "load": "estimators.loading",
    # What methods return. Pickles name them here, so that they outlive any move.
    "Importance": "explain.importance",
    "Tree": "estimators.tree",
    "TreeArrays": "estimators.tree",
    "LazyTrees": "estimators.tree",
}

pickled_classes.register()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fastbag' has no attribute {name!r}")
    return getattr(import_module(f"fastbag.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
