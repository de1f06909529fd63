"""Quantiles against quantile-forest, importance against scikit-learn, and SHAP against shap."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.inspection import permutation_importance

from benchmarks.libraries import THREADS, Contender
from benchmarks.steps import forest
from benchmarks.workloads import WORKLOADS, friedman

EXPLAINED = {"california": 10, "wine": 100, "adult": 10, "letter": 10}  # Trees, as shap allows.


@pytest.mark.parametrize("library", ["fastbag", "quantile-forest"])
def test_fit_and_quantiles(benchmark, timed, settings, library):
    data, levels = friedman(settings, 20_000), [0.05, 0.5, 0.95]
    X, y = data.X_test[: len(data.y)], data.y_test[: len(data.y)]
    if library == "fastbag":
        model = forest(40, quantiles=True)
        predict = model.predict_quantiles
    else:
        peer = pytest.importorskip(
            "quantile_forest", reason="quantile-forest is in the bench extra"
        )
        model = peer.RandomForestQuantileRegressor(40, n_jobs=THREADS, random_state=0)
        predict = model.predict
    found = timed("quantiles", library, lambda: model.fit(data.X, data.y) and predict(X, levels))
    misses = y[:, None] - found
    pinball = np.maximum(misses * levels, misses * (np.array(levels) - 1)).mean()
    benchmark.extra_info["error"] = float(pinball)
    assert pinball < y.std() / 2


@pytest.mark.parametrize("library", ["fastbag", "scikit-learn"])
def test_permutation_importance(timed, settings, library):
    X, y = friedman(settings, 20_000)[:2]
    if library == "fastbag":
        model = forest(40).fit(X, y)
        means = timed("importance", library, lambda: model.oob_permutation_importance(X, y)).mean
    else:
        model = ensemble.RandomForestRegressor(40, n_jobs=THREADS, random_state=0).fit(X, y)
        scored = round(len(y) / np.e)  # As many rows as each of our trees leaves out.
        call = partial(permutation_importance, model, X[:scored], y[:scored], n_repeats=1)
        found = timed("importance", library, call)
        means = found.importances_mean
    assert means.argmax() < 5


@pytest.mark.parametrize("library", ["fastbag", "shap"])
@pytest.mark.parametrize("name", EXPLAINED)
def test_shap_values(timed, load, name, library):
    shap = pytest.importorskip("shap", reason="shap is in the bench extra")
    data, workload = load(name), replace(WORKLOADS[name], trees=EXPLAINED[name])
    model, X = Contender("fastbag", workload, 1).fit(data.X, data.y).model, data.X_test[:256]
    explainer, encoded = shap.TreeExplainer(model.to_shap()), model.encode(X)
    theirs = partial(explainer.shap_values, check_additivity=False)
    call = partial(model.shap_values, X) if library == "fastbag" else partial(theirs, encoded)
    found, expected = timed(f"shap {name}", library, call), theirs(encoded[:4])
    np.testing.assert_allclose(found[:4], expected, atol=1e-9 * np.abs(expected).max())


def test_one_interval(timed, settings):
    X, y = friedman(settings, 20_000)[:2]
    model = forest(100, quantiles=True).fit(X, y)
    lower, upper = timed("one interval", "fastbag", lambda: model.predict_interval(X[:1]), 50)
    assert lower < upper
