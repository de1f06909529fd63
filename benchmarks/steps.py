"""Short benchmarks of fastbag alone. Each function sets one up and returns the call to time.

They use documented names only, so that they run in any revision that has those.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from sklearn.datasets import load_digits

import fastbag
from benchmarks.libraries import THREADS, Contender
from benchmarks.options import OPTIONS
from benchmarks.workloads import Settings, classes, friedman, read_table

Call = Callable[[], Any]


def forest(trees: int, **params: Any) -> Any:
    return fastbag.RandomForestRegressor(trees, n_jobs=THREADS, random_state=0, **params)


def bootstrap(settings: Settings) -> Call:
    """Trees that may not split, on one column, do little but draw their bags."""
    X, y = friedman(settings)[:2]
    return partial(forest(50, min_samples_split=len(y) + 1).fit, X[:, :1].copy(), y)


def ranking(settings: Settings) -> Call:
    X, y = friedman(settings)[:2]
    return partial(forest(1, min_samples_split=len(y) + 1).fit, X, y)


def stumps(settings: Settings) -> Call:
    return partial(forest(100, max_depth=1).fit, *friedman(settings, 30_000)[:2])


def trees(settings: Settings) -> Call:
    return partial(forest(16).fit, *friedman(settings, 15_000)[:2])


def classification(settings: Settings) -> Call:
    model = fastbag.RandomForestClassifier(16, n_jobs=THREADS, random_state=0)
    return partial(model.fit, *classes(settings, 15_000, 5)[:2])


def prediction(settings: Settings) -> Call:
    data = friedman(settings, 15_000)
    return partial(forest(20).fit(data.X, data.y).predict, data.X_test)


def averaging(settings: Settings) -> Call:
    data = friedman(settings, 15_000)
    model = forest(100, max_depth=3).fit(data.X, data.y)
    return partial(model.error_curve, data.X_test, data.y_test)


def sweep(settings: Settings) -> Call:
    grid = {"n_estimators": range(1, 101), "max_depth": [1, 5, 12, None]}
    search = fastbag.SweepCV(forest(100), grid, cv=3, refit=False)
    return partial(search.fit, *read_table("wine", settings))


def digits(settings: Settings) -> Call:
    model = fastbag.RandomForestClassifier(100, n_jobs=THREADS, random_state=0)
    return partial(model.fit, *load_digits(return_X_y=True))


def probabilities(settings: Settings) -> Call:
    return partial(digits(settings)().predict_proba, load_digits().data.repeat(8, axis=0))


def option(name: str, settings: Settings) -> Call:
    workload = OPTIONS[name]
    data = workload.load(replace(settings, scale=settings.scale / 3))
    return partial(Contender("fastbag", workload).fit, data.X, data.y)


_PLAIN = (bootstrap, ranking, stumps, trees, classification, prediction, averaging, sweep)
_OPTIONS = (
    *(f"{name}_synthetic" for name in ("extra", "weights", "outputs", "leaves")),
    *(f"{name}_synthetic" for name in ("poisson", "monotonic", "absolute")),
    *("entropy_five", "balanced_two", "sparse_rare_classes"),
)
STEPS = {step.__name__: step for step in (*_PLAIN, digits, probabilities)} | {
    name.partition("_")[0]: partial(option, name) for name in _OPTIONS
}
