"""Short benchmarks of fastbag alone. Each function sets one up and returns the call to time.

They use documented names only, so that they run in any revision.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import fastbag
from benchmarks.libraries import THREADS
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


STEPS = {
    step.__name__: step
    for step in (bootstrap, ranking, stumps, trees, classification, prediction, averaging, sweep)
}
