"""Exact bagged trees and random forests, compiled and parallel."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastbag.estimators.bagging import BaggingClassifier, BaggingRegressor
    from fastbag.estimators.forests import RandomForestClassifier, RandomForestRegressor
    from fastbag.storage.loading import load
    from fastbag.sweep.search import SweepCV

__version__ = "0.1.0"
__all__ = [
    "BaggingClassifier",
    "BaggingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "SweepCV",
    "load",
]

# Imported on first use, so that `fastbag --help` does not wait for scikit-learn and Numba.
_MODULES = {
    "BaggingClassifier": "estimators.bagging",
    "BaggingRegressor": "estimators.bagging",
    "RandomForestClassifier": "estimators.forests",
    "RandomForestRegressor": "estimators.forests",
    "SweepCV": "sweep.search",
    "load": "storage.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'fastbag' has no attribute {name!r}")
    return getattr(import_module(f"fastbag.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
