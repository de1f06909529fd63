"""Short benchmarks of fastbag alone. Each function sets one up and returns the call to time.

It may return a pair instead, of that call and a function that gives the test error of its result.
They use documented names only, so that they run in any revision that has those.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import fastbag
from benchmarks.libraries import THREADS, Contender
from benchmarks.options import OPTIONS
from benchmarks.workloads import Settings, Split, classes, friedman, held_out, read_table

Call = Callable[[], Any]
ScoredCall = tuple[Call, Callable[[Any], float]]


def forest(trees: int, **params: Any) -> Any:
    return fastbag.RandomForestRegressor(trees, n_jobs=THREADS, random_state=0, **params)


def scored_fit(model: Any, data: Split) -> ScoredCall:
    """Return a fit, with its mean squared error or its Brier score, summed over the classes."""

    def error(fitted: Any) -> float:
        if not hasattr(fitted, "classes_"):
            return float(np.mean((fitted.predict(data.X_test) - data.y_test) ** 2))
        truth = data.y_test[:, None] == fitted.classes_
        return float(((fitted.predict_proba(data.X_test) - truth) ** 2).sum(axis=1).mean())

    return partial(model.fit, data.X, data.y), error


def bootstrap(settings: Settings) -> Call:
    """Trees that may not split, on one column, do little but draw their bags."""
    X, y = friedman(settings)[:2]
    return partial(forest(50, min_samples_split=len(y) + 1).fit, X[:, :1].copy(), y)


def ranking(settings: Settings) -> Call:
    X, y = friedman(settings)[:2]
    return partial(forest(1, min_samples_split=len(y) + 1).fit, X, y)


def stumps(settings: Settings) -> ScoredCall:
    return scored_fit(forest(100, max_depth=1), friedman(settings, 30_000))


def trees(settings: Settings) -> ScoredCall:
    return scored_fit(forest(16), friedman(settings, 15_000))


def classification(settings: Settings) -> ScoredCall:
    model = fastbag.RandomForestClassifier(16, n_jobs=THREADS, random_state=0)
    return scored_fit(model, classes(settings, 15_000, 5))


def prediction(settings: Settings) -> ScoredCall:
    data = friedman(settings, 15_000)
    predict = partial(forest(20).fit(data.X, data.y).predict, data.X_test)
    return predict, lambda predicted: np.mean((predicted - data.y_test) ** 2)


def averaging(settings: Settings) -> Call:
    data = friedman(settings, 15_000)
    model = forest(100, max_depth=3).fit(data.X, data.y)
    return partial(model.error_curve, data.X_test, data.y_test)


def sweep(settings: Settings) -> ScoredCall:
    grid = {"n_estimators": range(1, 101), "max_depth": [1, 5, 12, None]}
    search = fastbag.SweepCV(forest(100), grid, cv=3, refit=False)
    return partial(search.fit, *read_table("wine", settings)), lambda done: 1 - done.best_score_


def digits(settings: Settings) -> ScoredCall:
    model = fastbag.RandomForestClassifier(100, n_jobs=THREADS, random_state=0)
    return scored_fit(model, held_out(*load_digits(return_X_y=True)))


def probabilities(settings: Settings) -> Call:
    return partial(digits(settings)[0]().predict_proba, load_digits().data.repeat(8, axis=0))


def option(name: str, settings: Settings) -> ScoredCall:
    workload = OPTIONS[name]
    data = workload.load(replace(settings, scale=settings.scale / 3))
    fit = partial(Contender("fastbag", workload).fit, data.X, data.y)
    return fit, lambda fitted: fitted.error(data.X_test, data.y_test)


_PLAIN = (bootstrap, ranking, stumps, trees, classification, prediction, averaging, sweep)
_OPTIONS = (
    *(f"{name}_synthetic" for name in ("extra", "weights", "outputs", "leaves")),
    *(f"{name}_synthetic" for name in ("poisson", "monotonic", "absolute")),
    *("entropy_five", "balanced_two", "sparse_rare_classes"),
)
STEPS = {step.__name__: step for step in (*_PLAIN, digits, probabilities)} | {
    name.partition("_")[0]: partial(option, name) for name in _OPTIONS
}
