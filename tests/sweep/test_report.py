"""From a sweep's scores to a choice: settings, seeds, the summary and the plots."""

import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV

import fastbag
from fastbag import RandomForestClassifier as Classifier
from fastbag import RandomForestRegressor as Regressor
from fastbag import SweepCV

MSE = "neg_mean_squared_error"
GRID = {"n_estimators": range(1, 31), "max_depth": [1, 3, 9, 14], "max_features": [1, 4]}


@pytest.fixture
def search(friedman):
    return SweepCV(Regressor(random_state=0), GRID, scoring=MSE, choose="settings").fit(*friedman)


def at_most_trees(search, params):
    return search.cv_results_["params"].index({**params, "n_estimators": 30})


def test_settings_are_compared_at_their_most_trees():
    X, y = make_classification(600, weights=[0.95], class_sep=0.3, random_state=0)
    search = SweepCV(
        Classifier(random_state=0), {"n_estimators": range(1, 41), "max_depth": [1, 6]}
    )
    assert search.fit(X, y).best_params_["n_estimators"] < 40
    results = search.set_params(choose="settings").fit(X, y).cv_results_
    assert len(search.best_estimator_) == 40
    assert (
        search.best_score_ == results["mean_test_score"][results["param_n_estimators"] == 40].max()
    )


def test_seeds_are_averaged(friedman):
    grid = {"n_estimators": [1, 4], "max_depth": [2, 5]}
    search = SweepCV(Regressor(random_state=7), grid, cv=2, n_seeds=3).fit(*friedman)
    alone = [GridSearchCV(Regressor(random_state=s), grid, cv=2).fit(*friedman) for s in (7, 8, 9)]
    for name in ("split1_test_score", "mean_test_score"):
        assert_allclose(search.cv_results_[name], np.mean([s.cv_results_[name] for s in alone], 0))
    assert (search.n_fits_, search.best_estimator_.random_state) == (6, 7)
    listed = SweepCV(Regressor(), {**grid, "random_state": [7, 8, 9]}, cv=2, choose="settings")
    assert listed.fit(*friedman).best_score_ == pytest.approx(search.best_score_)
    assert [row["params"] for row in listed.summary()] == [{"max_depth": 5}, {"max_depth": 2}]


def test_the_summary_pairs_each_setting_with_the_best(search):
    summary, results = search.summary(), search.cv_results_
    splits = np.array([results[f"split{k}_test_score"] for k in range(5)])
    assert len(summary) == 8
    assert at_most_trees(search, summary.best["params"]) == search.best_index_
    for row in summary:
        own = splits[:, at_most_trees(search, row["params"])]
        differences = own - splits[:, search.best_index_]
        assert row["score"] == pytest.approx(own.mean())
        over_splits = differences.std(ddof=1) * (1 / 5 + 1 / 4) ** 0.5
        assert (
            over_splits
            <= row["standard_error"]
            <= over_splits + 0.15 * (row is not summary.best) * -row["score"]
        )
        assert row["as_good"] == (-differences.mean() <= row["standard_error"])
        if row["params"]["max_depth"] == 1:
            assert row["nodes"] == 90
    assert summary.cheapest["nodes"] == min(row["nodes"] for row in summary if row["as_good"])
    assert "Smallest model within one standard error" in str(summary)


def test_the_size_of_a_candidate_is_that_of_its_own_fit(friedman):
    X, y = friedman
    grid = {"n_estimators": [2, 5], "max_depth": [4, None], "ccp_alpha": [0, 0.1]}
    split = [(np.arange(300), np.arange(300, 400))]
    results = SweepCV(Regressor(random_state=0), grid, cv=split).fit(X, y).cv_results_
    for params, nodes in zip(results["params"], results["nodes"], strict=True):
        model = Regressor(random_state=0, **params).fit(X[:300], y[:300])
        assert nodes == sum(tree.tree_.node_count for tree in model)


@pytest.mark.parametrize(
    ("grid", "edges"),
    [
        ({"max_depth": [1, 2, 3]}, {"max_depth": "highest"}),
        ({"max_depth": [1, 2, None]}, {}),
        ({"min_samples_leaf": [30, 90]}, {"min_samples_leaf": "lowest"}),
        ({"min_samples_leaf": [1, 90]}, {}),
    ],
)
def test_a_best_value_on_the_edge_is_named(friedman, grid, edges):
    summary = SweepCV(Regressor(20, random_state=0), grid, cv=2).fit(*friedman).summary()
    assert summary.edges == edges
    assert ("edge of the grid" in str(summary)) == bool(edges)


def test_the_curves_are_seen_whole_and_the_best_close_up(friedman):
    grid = {**GRID, "max_depth": range(1, 21), "min_samples_split": [2, 4, 8, 16, 32]}
    search = SweepCV(Regressor(random_state=0), grid, scoring=MSE, cv=2).fit(*friedman)
    axes = Figure().subplots()
    assert search.plot_curves(axes) is axes
    errors, counts = (
        -search.cv_results_["mean_test_score"],
        search.cv_results_["param_n_estimators"],
    )
    assert axes.get_ylim()[0] < errors.min() < axes.get_ylim()[1]
    assert all(line.get_ydata()[0] < axes.get_ylim()[1] for line in axes.lines if line.zorder > 2)
    low, high = axes.figure.axes[1].get_ylim()
    assert low < errors.min() < high < errors[counts == 1].min()
    assert "192 worse settings" in [text.get_text() for text in axes.get_legend().get_texts()]


def test_the_heat_map_holds_the_scores_of_any_two_parameters(search):
    axes = search.plot_heatmap("max_features", "max_depth", ax=Figure().subplots())
    scores = search.cv_results_["mean_test_score"]
    expected = [
        [-scores[at_most_trees(search, {"max_depth": d, "max_features": f})] for f in (1, 4)]
        for d in GRID["max_depth"]
    ]
    assert_allclose(axes.images[0].get_array(), expected)
    with pytest.raises(ValueError, match="not 'depth'"):
        search.plot_heatmap("depth")


def test_the_effects_show_what_each_value_loses(search):
    axes = search.plot_effects(Figure().subplots())
    lost = [
        min(-row["difference"] for row in search.summary() if row["params"]["max_depth"] == depth)
        for depth in GRID["max_depth"]
    ]
    assert_allclose(axes.containers[0][0].get_xdata().astype(float), lost)
    assert axes.containers[0].has_xerr


def test_the_effects_of_one_setting_are_those_of_the_number_of_trees(friedman):
    search = SweepCV(Regressor(random_state=0), {"n_estimators": range(1, 31)}).fit(*friedman)
    axes, scores = search.plot_effects(Figure().subplots()), search.cv_results_["mean_test_score"]
    assert [axes.get_yticklabels()[k].get_text() for k in (0, -1)] == ["1 tree", "30 trees"]
    assert axes.containers[0][0].get_xdata()[0] == pytest.approx(scores[-1] - scores[0])


def test_a_random_search_shows_the_tree_counts(friedman):
    grid = {"n_estimators": stats.randint(1, 40), "max_features": stats.uniform(0.3, 0.7)}
    search = SweepCV(Regressor(random_state=0), grid, n_iter=6, random_state=0, cv=2)
    summary = search.fit(*friedman).summary()
    for line, row in zip(str(summary).splitlines()[1:], summary, strict=False):
        assert line.split()[1] == str(row["trees"])
    assert "differ in their numbers of trees" in str(summary)
    assert summary.edges == {}
    labels = search.plot_effects(Figure().subplots()).get_yticklabels()
    assert f"n_estimators={summary.best['trees']}" in [label.get_text() for label in labels]


def test_the_search_passes_on_the_best_models_methods(search, friedman, tmp_path):
    X, y = friedman
    search.save(tmp_path / "best.fastbag")
    assert_array_equal(fastbag.load(tmp_path / "best.fastbag").predict(X), search.predict(X))
    copy = pickle.loads(pickle.dumps(search))
    assert_array_equal(copy.error_curve(X, y), search.best_estimator_.error_curve(X, y))
    assert not any(hasattr(search, name) for name in ("predict_proba", "n_estimators", "sav"))
    assert not hasattr(SweepCV(Regressor(), {}), "save")


@pytest.mark.parametrize(
    ("model", "grid", "settings"),
    [
        (Regressor(), {"n_estimators": [1, 10**9]}, {}),
        (Regressor(10**9), {}, {}),
        (Regressor(), {"n_estimators": range(1, 10**9)}, {}),
        (Regressor(), {"max_depth": range(1, 5001), "min_samples_leaf": range(1, 10001)}, {}),
        (Regressor(), {"max_depth": range(2**32), "min_samples_leaf": range(2**32)}, {}),
        (Regressor(), {"max_depth": range(2**64)}, {}),
        (Regressor(), {"max_depth": [1]}, {"n_seeds": 10**9}),
    ],
)
def test_too_much_is_refused_at_a_stated_limit(friedman, model, grid, settings):
    with pytest.raises(ValueError, match="1,000,000"):
        SweepCV(model, grid, **settings).fit(*friedman)
