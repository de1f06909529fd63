"""SweepCV against GridSearchCV over scikit-learn's forest, and races against full sweeps."""

import statistics
import timeit

import numpy as np
import pytest
from sklearn import ensemble
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import OrdinalEncoder

import fastbag
from benchmarks.libraries import THREADS
from benchmarks.workloads import WORKLOADS, read_table

GRID = {
    "n_estimators": [10, 20, 50, 100, 200],
    "max_depth": [1, 2, 3, 5, 8, 12, None],
    "max_samples": [0.5, 1.0],
}
SCORERS = ("roc_auc", "average_precision", "f1", "f1_macro", "balanced_accuracy")
RACED_TABLES = ("wine", "phoneme", "pendigits", "california")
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


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("classes", ["two classes", "a class of one row"])
def test_accuracy_with_a_rare_class(timed, settings, classes):
    X, y = read_table("wine", settings)
    labels = np.where(np.arange(len(y)) < (classes != "two classes"), 2, y > 5)
    grid = {"n_estimators": range(1, 101), "max_depth": [1, 5, 12, None]}
    search = fastbag.SweepCV(fastbag.RandomForestClassifier(random_state=0), grid, **SEARCH)
    timed(f"accuracy {classes}", "fastbag", lambda: search.fit(X, labels), rounds=9)
    assert search.best_score_ > 0.5


SEPARATE_FITS = {
    "max_features": [1, 2, 3, 5],
    "min_samples_leaf": [1, 2, 4, 8, 16],
    "max_samples": [0.5, None],
}


@pytest.mark.parametrize("name", RACED_TABLES)
def test_race(benchmark, timed, load, settings, name):
    """40 settings that share no fit. The winner's gap is in standard errors of the full sweep."""
    load(name)
    X, y = read_table(name, settings)
    kind = "Classifier" if WORKLOADS[name].classifies else "Regressor"
    model = getattr(fastbag, f"RandomForest{kind}")(random_state=0)
    options = {**SEARCH, "cv": KFold(5, shuffle=True, random_state=0)}
    full, raced = (fastbag.SweepCV(model, SEPARATE_FITS, race=r, **options) for r in (False, True))
    timed(f"race {name}", "fastbag", lambda: raced.fit(X, y), rounds=1)
    seconds = timeit.repeat(lambda: full.fit(X, y), number=1, repeat=3 if benchmark.enabled else 1)
    [winner] = [row for row in full.summary() if row["params"] == raced.best_params_]
    gap = -winner["difference"] and -winner["difference"] / winner["standard_error"]
    benchmark.extra_info.update(full_seconds=statistics.median(seconds), gap=abs(gap))
    assert raced.best_score_ == winner["score"]
