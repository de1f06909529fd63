"""Reports, importances on new rows and partial dependence, the last two against scikit-learn."""

from functools import partial

import numpy as np
import pytest
from sklearn import ensemble, inspection

from benchmarks.libraries import THREADS
from benchmarks.steps import forest
from benchmarks.workloads import friedman

LIBRARIES = ["fastbag", "scikit-learn"]


def fitted(library, X, y):
    theirs = ensemble.RandomForestRegressor(40, n_jobs=THREADS, random_state=0)
    return (forest(40) if library == "fastbag" else theirs).fit(X, y)


def test_evaluate(timed, settings):
    data = friedman(settings, 20_000)
    model = forest(40, oob_score=True).fit(data.X, data.y)
    report = timed("evaluate", "fastbag", lambda: model.evaluate(data.X_test, data.y_test))
    assert report.better_than_baseline


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("n_columns", [20, 80])  # On either side of `_MAX_PREDICTIONS`.
def test_importance_on_new_rows(timed, settings, library, n_columns):
    X, y = friedman(settings, 10_000)[:2]
    X = np.hstack([X, np.random.default_rng(0).random((len(X), n_columns))])[:, :n_columns]
    model, group = fitted(library, X[::2], y[::2]), f"importance of {n_columns} columns"
    if library == "fastbag":
        means = timed(group, library, lambda: model.permutation_importance(X[1::2], y[1::2])).mean
    else:
        call = partial(inspection.permutation_importance, model, X[1::2], y[1::2], n_repeats=1)
        means = timed(group, library, call).importances_mean
    assert means.argmax() < 5


@pytest.mark.parametrize("library", LIBRARIES)
def test_partial_dependence(timed, settings, library):
    X, y = friedman(settings, 20_000)[:2]
    model, group = fitted(library, X, y), "partial dependence"
    if library == "fastbag":
        curve = timed(group, library, lambda: model.partial_dependence(X[:1000], 3)).mean
    else:
        call = partial(inspection.partial_dependence, model, X[:1000], [3], method="brute")
        [curve] = timed(group, library, call).average
    assert curve[-1] > curve[0]
