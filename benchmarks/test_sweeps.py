"""SweepCV against GridSearchCV over scikit-learn's forest."""

import pytest
from sklearn import ensemble
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import OrdinalEncoder

import fastbag
from benchmarks.libraries import THREADS
from benchmarks.workloads import read_table

GRID = {
    "n_estimators": [10, 20, 50, 100, 200],
    "max_depth": [1, 2, 3, 5, 8, 12, None],
    "max_samples": [0.5, 1.0],
}
SEARCH = {"cv": 3, "refit": False, "n_jobs": THREADS}


@pytest.mark.parametrize("variant", ["fastbag", "every count", "scikit-learn"])
@pytest.mark.parametrize("name", ["wine", "california"])
def test_sweep(benchmark, timed, load, settings, name, variant):
    load(name)
    X, y = read_table(name, settings)
    counts = range(1, 201) if variant == "every count" else GRID["n_estimators"]
    grid = {**GRID, "n_estimators": sorted({max(round(n * settings.scale), 1) for n in counts})}
    if variant == "scikit-learn":
        text = (OrdinalEncoder(), make_column_selector(dtype_exclude="number"))
        encode = make_column_transformer(text, remainder="passthrough").fit_transform
        search = GridSearchCV(ensemble.RandomForestRegressor(random_state=0), grid, **SEARCH)
        timed(f"sweep {name}", variant, lambda: search.fit(encode(X), y), rounds=1)
    else:
        search = fastbag.SweepCV(fastbag.RandomForestRegressor(random_state=0), grid, **SEARCH)
        work = f"sweep {name}" + (" every count" if variant == "every count" else "")
        timed(work, "fastbag", lambda: search.fit(X, y), rounds=7 if name == "wine" else 1)
    benchmark.extra_info["r2"] = search.best_score_
    assert search.best_score_ > 0
