"""A race gives the full sweep's scores for the candidates that it reaches, from far fewer trees."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import clone
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.random_projection import GaussianRandomProjection

from fastbag import BaggingRegressor, RandomForestClassifier, RandomForestRegressor, SweepCV
from fastbag.sweep import execution
from fastbag.training.growing import TreeLearner

GRID = {"n_estimators": [5, 100], "max_features": [1, 3, 7], "min_samples_leaf": [1, 5, 20, 60]}
MODEL = RandomForestRegressor(random_state=0)


@pytest.fixture
def grown(monkeypatch):
    """The first and the last index of the trees of each call to the learner."""
    calls, fit = [], TreeLearner.fit

    def recorded(learner, dataset, sampling, members, *others):
        calls.append((members.start, members.stop))
        return fit(learner, dataset, sampling, members, *others)

    monkeypatch.setattr(TreeLearner, "fit", recorded)
    return calls


def assert_same_where_scored(raced, X, y, name="score"):
    full = clone(raced).set_params(race=False, checkpoint=None).fit(X, y)
    ours, theirs = (search.cv_results_[f"mean_test_{name}"] for search in (raced, full))
    is_scored, dropped_at = ~np.isnan(ours), raced.cv_results_["dropped_at"]
    assert_array_equal(ours[is_scored], theirs[is_scored])
    assert is_scored[dropped_at == 0].all()
    assert 0 < np.mean(dropped_at == 0) < 1
    return full


@pytest.mark.parametrize("cv", [3, "oob", ShuffleSplit(1, test_size=0.3, random_state=0)])
@pytest.mark.filterwarnings("ignore:.*candidates")
def test_a_race_finds_the_best_setting_and_never_grows_a_tree_twice(friedman, grown, cv):
    raced = SweepCV(MODEL, GRID, cv=cv, race=True, refit=False, choose="settings").fit(*friedman)
    calls = list(grown)
    full = assert_same_where_scored(raced, *friedman)
    assert raced.best_params_ == full.best_params_
    assert sum(start == 0 for start, _ in calls) == raced.n_fits_ == full.n_fits_
    assert sum(stop - start for start, stop in calls) < 100 * full.n_fits_ / 2.6
    assert not np.isnan(raced.cv_results_["mean_test_score"][::2]).any()  # Those of 5 trees.
    assert not any(np.isnan(record["value"]) for record in raced.results())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc", "neg_log_loss", "neg_brier_score"])
def test_the_winner_is_within_a_standard_error_of_the_best(scoring, seed):
    X, y = make_friedman1(500, 7, noise=2, random_state=seed)
    model = RandomForestClassifier(random_state=seed)
    raced = SweepCV(model, GRID, scoring=scoring, race=True, refit=False, choose="settings")
    full = assert_same_where_scored(raced.fit(X, y > 14), X, y > 14)
    assert raced.summary().best["params"] in [r["params"] for r in full.summary() if r["as_good"]]


def test_few_trees_do_not_handicap_the_settings_that_need_many():
    """With 8 trees, one feature for each node is far worse than it ends up."""
    X, y = make_friedman1(600, 5, noise=4, random_state=0)
    grid = {"n_estimators": [8, 100], "max_features": [1, 5], "min_samples_leaf": [1, 12, 14, 16]}
    raced = SweepCV(MODEL, grid, race=True, refit=False, choose="settings").fit(X, y)
    full = assert_same_where_scored(raced, X, y)
    early = full.cv_results_["mean_test_score"][::2]
    assert np.sum(early > early[full.best_index_ // 2]) >= 2
    assert raced.best_params_ == full.best_params_


def test_trees_that_do_not_fit_in_memory_are_grown_again(friedman, grown, monkeypatch):
    free = iter([1000])
    monkeypatch.setattr(execution, "free_memory", lambda: next(free, 10))
    monkeypatch.setattr(execution, "_NODES_PER_MEMORY_CHECK", 1)
    raced = SweepCV(MODEL, GRID, cv=2, race=True, refit=False).fit(*friedman)
    assert {start for start, _ in grown} == {0}
    assert_same_where_scored(raced, *friedman)


def test_trees_of_other_random_features_are_not_continued(friedman, grown):
    pipeline = make_pipeline(GaussianRandomProjection(5), MODEL)
    grid = {"randomforestregressor__min_samples_leaf": [1, 5, 20, 60]}
    SweepCV(pipeline, grid, cv=2, race=True, refit=False).fit(*friedman)
    assert {start for start, _ in grown} == {0}


def test_an_unseeded_forest_is_continued_with_its_own_bags(friedman):
    search = SweepCV(RandomForestRegressor(), GRID | {"n_estimators": [100]}, cv="oob", race=True)
    X, y = friedman[0], np.random.default_rng(0).normal(size=400)
    assert search.fit(X, y).best_score_ < 0.03  # Other bags would score rows that were fitted.


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (BaggingRegressor(Ridge(), 20, random_state=0), {"estimator__alpha": [1, 30, 300, 3000]}),
        (
            type("Wrapper", (Pipeline,), {})([("m", RandomForestRegressor(40, random_state=0))]),
            {"m__min_samples_leaf": [1, 20, 40, 60], "m__max_depth": [1, 6]},
        ),
    ],
)
def test_other_members_and_wrappers_race_too(friedman, model, grid):
    raced = SweepCV(model, grid, cv=2, race=True).fit(*friedman)
    assert raced.best_params_ == assert_same_where_scored(raced, *friedman).best_params_


def test_the_refit_scorer_decides(friedman):
    def large_leaves(model, X, y):
        return model.min_samples_leaf

    scoring = {"r2": "r2", "leaves": large_leaves}
    grid = {"min_samples_leaf": [1, 2, 3, 30, 60]}
    for refit, best in (("r2", [1, 2, 3]), ("leaves", [60])):
        search = SweepCV(MODEL, grid, cv=2, scoring=scoring, refit=refit, race=True).fit(*friedman)
        assert search.best_params_["min_samples_leaf"] in best


def test_a_failing_setting_is_reported_and_does_not_stop_the_race(friedman):
    grid = {"min_samples_leaf": [0, 1, 5, 50]}
    with pytest.warns(Warning, match="min_samples_leaf"):
        search = SweepCV(MODEL, grid, cv=2, race=True).fit(*friedman)
    assert search.best_params_ == {"min_samples_leaf": 1}


def test_a_race_resumes_and_a_full_sweep_can_complete_it(friedman, tmp_path, grown):
    raced = SweepCV(MODEL, GRID, cv=2, race=True, refit=False, checkpoint=tmp_path)
    first = raced.fit(*friedman).cv_results_["mean_test_score"]
    grown.clear()
    assert_array_equal(raced.fit(*friedman).cv_results_["mean_test_score"], first)
    assert (set(grown), raced.n_resumed_) == ({(0, 1)}, raced.n_fits_)
    n_dropped = np.count_nonzero(raced.cv_results_["dropped_at"][::2])
    full = assert_same_where_scored(raced, *friedman)
    raced.set_params(race=False).fit(*friedman)
    assert_array_equal(raced.cv_results_["mean_test_score"], full.cv_results_["mean_test_score"])
    assert raced.n_fits_ - raced.n_resumed_ == 2 * n_dropped


def test_the_summary_and_the_plots_allow_for_dropped_settings(friedman):
    from matplotlib.figure import Figure

    raced = SweepCV(MODEL, GRID, cv=2, race=True, n_seeds=2).fit(*friedman)
    text, n_dropped = repr(raced.summary()), np.count_nonzero(raced.cv_results_["dropped_at"][::2])
    assert f"The race dropped {n_dropped} settings" in text
    assert " - " not in text
    for plot in (raced.plot_curves, raced.plot_heatmap, raced.plot_effects):
        assert plot(ax=Figure().subplots()).has_data()
