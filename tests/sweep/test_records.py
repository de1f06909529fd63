"""`SweepCV.results`, and the scores of awkward classes and of other members."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier

from fastbag import BaggingClassifier, BaggingRegressor, RandomForestClassifier, SweepCV
from fastbag import RandomForestRegressor as Regressor
from fastbag.sweep import scoring
from tests.helpers import SAMPLES
from tests.sweep.helpers import assert_same_search


def test_each_record_is_the_score_of_its_own_model(friedman):
    grid = {"n_estimators": [2, 5], "max_depth": [None, 2]}
    metrics = ["r2", "neg_mean_absolute_error"]
    search = SweepCV(Regressor(random_state=7), grid, cv=2, n_seeds=2, scoring=metrics, refit=False)
    records = search.fit(*friedman).results()
    assert len(records) == len({tuple(r.values())[:5] for r in records}) == 32
    assert list(records[0]) == [
        "max_depth", "trees", "split", "seed", "metric", "value", "fit_time", "score_time",
    ]  # fmt: skip
    for record in records:
        model = Regressor(
            record["trees"], max_depth=record["max_depth"], random_state=record["seed"]
        )
        expected = cross_val_score(model, *friedman, cv=2, scoring=record["metric"])
        assert record["value"] == pytest.approx(expected[record["split"]])
        assert min(record["fit_time"], record["score_time"]) > 0


def test_data_frames_take_the_records_as_they_are(friedman):
    grid = {
        "n_estimators": range(1, 121),
        "max_depth": [None, np.int64(2)],
        "monotonic_cst": [[0] * 7],
    }
    search = SweepCV(Regressor(random_state=0), grid, cv=2, return_train_score=True)
    records = search.fit(*friedman).results()
    assert pl.DataFrame(records).shape == pd.DataFrame(records).shape == (960, 9)
    assert {record["metric"] for record in records} == {"r2", "train_r2"}
    assert pickle.loads(pickle.dumps(search)).results() == records


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_search_of_an_earlier_release_has_records():
    search = pickle.loads((SAMPLES / "search-0.2.0.pickle").read_bytes())
    records = search.results()
    assert len(records) == search.n_splits_ * len(search.cv_results_["params"])
    expected = search.cv_results_["mean_test_score"].mean()
    assert np.mean([record["value"] for record in records]) == pytest.approx(expected)


@pytest.mark.parametrize("grid", [{"random_state": [0, 1, 2]}, {}])
def test_curves_have_a_band_from_the_lowest_seed_to_the_highest(friedman, grid):
    grid = grid | {"n_estimators": [1, 2, 3]}
    n_seeds = 1 if "random_state" in grid else 3
    search = SweepCV(Regressor(random_state=0), grid, cv=2, n_seeds=n_seeds).fit(*friedman)
    by_seed = pd.DataFrame(search.results()).groupby(["trees", "seed"]).value.mean()
    band = search.plot_curves(Figure().subplots()).collections[0].get_paths()[0].vertices
    for n_trees in (1, 2, 3):
        heights = band[band[:, 0] == n_trees, 1]
        assert [heights.min(), heights.max()] == pytest.approx(
            by_seed[n_trees].agg(["min", "max"]).tolist()
        )


@pytest.mark.parametrize("name", ["accuracy", "balanced_accuracy", "f1_macro"])
@pytest.mark.parametrize("labels", [np.arange(5), np.array(list("vwxyz"), object)])
@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_classes_of_one_row_are_scored_without_calls(three_classes, monkeypatch, name, labels):
    X, y = three_classes
    y = labels[np.concatenate([[3, 4], y[2:]])]
    monkeypatch.delattr(scoring.GroupScorer, "_score_by_calls")
    grid = {"n_estimators": [1, 6], "max_depth": [2, None]}
    model = RandomForestClassifier(random_state=0)
    assert_same_search(model, grid, X, y, fits=3, cv=KFold(3), scoring=name)


@pytest.mark.parametrize("cv", [2, "oob"])
@pytest.mark.parametrize("classifies", [False, True])
@pytest.mark.filterwarnings("ignore:.*candidates")
def test_the_floor_of_other_members_is_the_error_of_very_many(friedman, cv, classifies):
    X, y = friedman[0][:200], friedman[1][:200]
    if classifies:
        model = BaggingClassifier(LogisticRegression(C=100, solver="liblinear"), max_samples=15)
        y, name = y > 14, "neg_brier_score"
    else:
        model, name = (
            BaggingRegressor(KNeighborsRegressor(1), max_samples=0.5),
            "neg_mean_squared_error",
        )
    search = SweepCV(
        model.set_params(random_state=0, n_jobs=1),
        {"n_estimators": [250]},
        cv=cv,
        scoring=name,
        refit=False,
    )
    limit = -search.fit(X, y).best_score_
    search.set_params(param_grid={"n_estimators": [4]}, n_seeds=30).fit(X, y)
    assert search.error_floor_ == pytest.approx(limit, rel=0.06)
    assert -search.best_score_ > 1.1 * limit


def test_the_floor_of_scikit_learns_trees_is_that_of_the_same_compiled_trees(three_classes):
    """The trees are stumps without ties, so both engines grow the same ones."""
    stump = type("Stump", (DecisionTreeClassifier,), {})(max_depth=1)
    models = (
        BaggingClassifier(stump, random_state=0),
        BaggingClassifier(max_depth=1, random_state=0),
    )
    theirs, ours = (
        SweepCV(model, {"n_estimators": [5]}, cv=2).fit(*three_classes) for model in models
    )
    assert theirs.best_estimator_.engine_ != ours.best_estimator_.engine_
    assert theirs.error_floor_ == pytest.approx(ours.error_floor_, rel=1e-3)
