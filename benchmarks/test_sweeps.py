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
SCORERS = ("roc_auc", "average_precision", "f1", "f1_macro", "balanced_accuracy")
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


REALISTIC = {
    "n_estimators": [10, 25, 50, 100, 200],
    "max_depth": [3, 5, 8, 12, None],
    "min_samples_split": [2, 10, 30],
    "ccp_alpha": [0.0, 0.001, 0.01],
    "max_features": ["sqrt", 1.0],
}


@pytest.mark.parametrize("library", ["fastbag", "scikit-learn"])
def test_realistic_grid(benchmark, timed, settings, library):
    if settings.tables is None:
        pytest.skip("mammographic needs --tables")
    X, y = read_table("mammographic", settings)
    counts = sorted({max(round(n * settings.scale), 1) for n in REALISTIC["n_estimators"]})
    ours = library == "fastbag"
    model = (fastbag if ours else ensemble).RandomForestClassifier(random_state=0)
    search = (fastbag.SweepCV if ours else GridSearchCV)(
        model, {**REALISTIC, "n_estimators": counts}, scoring="roc_auc", **SEARCH
    )
    timed("sweep realistic", library, lambda: search.fit(X, y), rounds=9 if ours else 1)
    benchmark.extra_info["auc"] = search.best_score_
    assert search.best_score_ > 0.6


@pytest.mark.parametrize("scoring", ["accuracy", *SCORERS])
def test_scorers(timed, settings, scoring):
    X, y = read_table("wine", settings)
    grid = {"n_estimators": range(1, 101), "max_depth": [1, 5, 12, None]}
    model = fastbag.RandomForestClassifier(random_state=0)
    search = fastbag.SweepCV(model, grid, scoring=scoring, **{**SEARCH, "cv": 5})
    timed(f"scorer {scoring}", "fastbag", lambda: search.fit(X, y > 5), rounds=9)
    assert search.best_score_ > 0.5
