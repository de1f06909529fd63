"""SweepCV against GridSearchCV, and what it adds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import clone
from sklearn.callback import ProgressBar
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import make_scorer, median_absolute_error, zero_one_loss
from sklearn.model_selection import GroupKFold, RandomizedSearchCV, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

from fastbag import (
    BaggingClassifier,
    BaggingRegressor,
    ExtraTreesRegressor,
    RandomForestRegressor,
    SweepCV,
)
from fastbag import RandomForestClassifier as Classifier
from fastbag import RandomForestRegressor as Regressor
from fastbag.data import features
from tests.sweep.helpers import assert_same_search

GRID = {"n_estimators": [1, 4, 7], "max_depth": [1, 3, None], "min_samples_split": [2, 9, 0.2]}
SMALL = {"n_estimators": [2, 5], "max_depth": [2, None]}
MSE = "neg_mean_squared_error"


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("weighted", [False, True])
def test_regression_scores_equal_a_grid_search(friedman, weighted, outputs):
    X, y = friedman
    y = y if outputs == 1 else np.column_stack([y, X[:, 0]])
    scoring = [
        MSE,
        "r2",
        "neg_mean_absolute_error",
        "neg_root_mean_squared_error",
        "explained_variance",
    ]
    metadata = {"sample_weight": np.arange(400) % 5} if weighted else {}
    model = Regressor(max_features=0.6, random_state=0)
    assert_same_search(model, GRID, X, y, 3, metadata, scoring=scoring, refit="r2")


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("weighted", [False, True])
def test_classification_scores_equal_a_grid_search(three_classes, weighted, n_classes):
    X, y = three_classes
    scoring = ["accuracy", "neg_log_loss", "neg_brier_score", "roc_auc_ovr", "f1_macro"]
    metadata = {"sample_weight": 1 + np.arange(400) % 3} if weighted else {}
    model, grid = Classifier(random_state=0), {**SMALL, "max_samples": [0.5, None]}
    assert_same_search(model, grid, X, y % n_classes, 6, metadata, scoring=scoring, refit=False)


@pytest.mark.parametrize("weights", [np.full(400, 3.0), 1 + np.arange(400) % 3])
def test_a_scorer_that_sums_weights_gets_them_unscaled(three_classes, weights):
    scoring = make_scorer(zero_one_loss, greater_is_better=False, normalize=False)
    metadata, model = {"sample_weight": weights}, Classifier(random_state=0)
    assert_same_search(model, SMALL, *three_classes, 3, metadata, scoring=scoring, refit=False)


def count_leaves(model, X, y):
    return {"leaves": sum(tree.get_n_leaves() for tree in model), "r2": model.score(X, y)}


@pytest.mark.parametrize(
    ("estimator", "grid", "fits", "settings"),
    [
        (Regressor(), {"n_estimators": [3], "max_depth": range(1, 13)}, 3, {}),
        (Regressor(3), [SMALL, {"max_features": [1, 1.0]}], 9, {}),
        (Regressor(max_leaf_nodes=9), SMALL, 3, {}),
        (Regressor(3), {"max_leaf_nodes": [None, 2, 30], "ccp_alpha": [0, 0.05, 1]}, 3, {}),
        (Regressor(ccp_alpha=0.1), GRID, 3, {"scoring": count_leaves, "refit": False}),
        (Regressor(), {**SMALL, "ccp_alpha": [0, 0.1]}, 3, {}),
        (Regressor(), {**SMALL, "min_impurity_decrease": [0.3, 0.02]}, 3, {}),
        (Regressor(3), {"max_leaf_nodes": [5, 2, 30], "ccp_alpha": [0, 0.05]}, 3, {}),
        (Regressor(criterion="absolute_error"), {**SMALL, "ccp_alpha": [0, 0.02]}, 3, {}),
        (Regressor(monotonic_cst=[1, 1, 0, 1, -1, 0, 0]), {**SMALL, "ccp_alpha": [0, 0.1]}, 3, {}),
        (ExtraTreesRegressor(), {**SMALL, "max_leaf_nodes": [None, 6]}, 3, {}),
        (BaggingRegressor(ExtraTreeRegressor()), {"estimator__max_depth": [1, 4]}, 3, {}),
        (Regressor(), GRID, 3, {"scoring": count_leaves, "refit": "r2"}),
        (Regressor(), SMALL, 3, {"scoring": make_scorer(median_absolute_error)}),
        (BaggingRegressor(max_features=0.5), SMALL, 3, {}),
        (BaggingRegressor(DecisionTreeRegressor()), {"estimator__max_depth": [1, 4]}, 3, {}),
        (BaggingRegressor(), {"estimator": [None, Ridge()], "n_estimators": [2, 4]}, 6, {}),
    ],
)
def test_every_kind_of_grid_equals_a_grid_search(friedman, estimator, grid, fits, settings):
    assert_same_search(estimator.set_params(random_state=0), grid, *friedman, fits, **settings)


def test_text_labels_frames_groups_and_decision_functions(three_classes):
    X, y = (
        pd.DataFrame(three_classes[0]).add_prefix("x"),
        pd.Series(three_classes[1]).map("abb".__getitem__),
    )
    X["text"] = np.where(X.x0 > 0, "high", "low")
    groups = {"groups": np.arange(400) % 9}
    assert_same_search(Classifier(random_state=0), SMALL, X, y, 3, groups, cv=GroupKFold(3))
    model = BaggingClassifier(RidgeClassifier(), random_state=0)
    assert_same_search(model, {"n_estimators": [1, 3]}, X, y, 3, scoring="roc_auc")


def test_a_pipeline_fits_its_steps_and_ranks_once_a_split(friedman, monkeypatch):
    steps = [("select", SelectKBest(f_regression)), ("forest", Regressor(random_state=0))]
    grid = {f"forest__{name}": values for name, values in SMALL.items()}
    grid |= {"select__k": [2, 5], "forest__max_features": [1, 2]}
    assert_same_search(Pipeline(steps), grid, *friedman, 12)
    calls = []
    for owner, name in ((SelectKBest, "fit"), (features, "rank_columns")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, n=name, f=real: calls.append(n) or f(*a))
    SweepCV(Pipeline(steps), grid, cv=3, refit=False).fit(*friedman)
    assert calls == ["fit", "rank_columns"] * 6


def test_a_pipeline_that_makes_sparse_data_shares_its_fits(friedman):
    encoder = OneHotEncoder(handle_unknown="ignore")
    steps = [
        ("round", FunctionTransformer(np.round)),
        ("hot", encoder),
        ("m", Regressor(random_state=0)),
    ]
    grid = {f"m__{name}": values for name, values in SMALL.items()}
    assert_same_search(Pipeline(steps), grid, *friedman, 3)


def test_n_iter_samples_like_a_randomized_search(friedman):
    grid = {"n_estimators": stats.randint(1, 9), "max_depth": [1, 2, 5]}
    model, settings = Regressor(random_state=0), {"n_iter": 6, "random_state": 1, "cv": 2}
    ours = SweepCV(model, grid, **settings).fit(*friedman)
    theirs = RandomizedSearchCV(model, grid, **settings).fit(*friedman)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert ours.n_fits_ == 2


def test_a_sweep_is_itself_an_estimator(friedman):
    search = clone(SweepCV(Regressor(random_state=0), SMALL, cv=2))
    assert cross_val_score(search, *friedman, cv=2).min() > 0.3


@pytest.mark.parametrize("name", ["max_depth", "n_estimators", "min_samples_split", "max_features"])
@pytest.mark.parametrize("bad", [-1, "many"])
def test_a_bad_candidate_fails_alone(friedman, name, bad):
    search = SweepCV(Regressor(3), {name: [bad, 3]}, cv=2, error_score=-9)
    with pytest.warns(FitFailedWarning, match=name):
        search.fit(*friedman)
    assert search.cv_results_["mean_test_score"][0] == -9
    assert search.best_params_ == {name: 3}
    with pytest.raises(ValueError, match=name):
        search.set_params(error_score="raise").fit(*friedman)
    with pytest.raises(ValueError, match="All the 2 fits failed"):
        SweepCV(Regressor(3), {name: [bad]}, cv=2).fit(*friedman)


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize(
    ("scoring", "own"),
    [("neg_mean_absolute_error",) * 2, (lambda model, X, y: model.score(X, y), True)],
)
def test_uncorrected_out_of_bag_scores_equal_each_models_own(friedman, scoring, own):
    model, groups = Regressor(random_state=0), np.arange(400) // 2
    grid = {"n_estimators": [2, 30], "max_depth": [2, None]}
    with pytest.warns(UserWarning, match="2 candidates have too few trees"):
        search = SweepCV(model, grid, cv="oob", scoring=scoring).fit(*friedman, groups=groups)
    results = search.cv_results_
    for params, score in zip(results["params"], results["mean_test_score"], strict=True):
        alone = clone(model).set_params(oob_score=own, **params).fit(*friedman, groups=groups)
        assert score == pytest.approx(alone.oob_score_, abs=1e-10)
    assert search.n_fits_ == 1
    assert_array_equal(results["rank_test_score"] > 2, results["oob_share"] < 0.7)
    assert_array_equal(search.predict(friedman[0]), alone.predict(friedman[0]))


@pytest.mark.filterwarnings("ignore:.*too few trees")
@pytest.mark.parametrize("scoring", [MSE, "r2", "neg_brier_score"])
def test_out_of_bag_squared_errors_are_corrected_to_all_the_trees(three_classes, scoring):
    X, y = three_classes
    model, truth = Classifier(9, random_state=0), np.eye(3)[y]
    if scoring != "neg_brier_score":
        model, y = Regressor(9, random_state=0), (truth := np.c_[X[:, 0] ** 2, 9 * X[:, 1]])
    found = SweepCV(model, {"n_estimators": [4, 9]}, cv="oob", scoring=scoring).fit(X, y)
    answers = [
        getattr(tree, "predict_proba" if y.ndim == 1 else "predict") for tree in model.fit(X, y)
    ]
    per_tree = np.ma.masked_array([answer(X) for answer in answers])
    for tree, bag in enumerate(model.estimators_samples_):
        per_tree[tree, bag] = np.ma.masked
    for n_trees, score in zip([4, 9], found.cv_results_["mean_test_score"], strict=True):
        own = per_tree[:n_trees]
        count, variances = own.count(axis=0), own.var(axis=0, ddof=1)
        variances = np.where(count > 1, variances, variances.mean(axis=0))
        excess = variances * (1 / np.maximum(count, 1) - 1 / n_trees)
        errors = ((own.mean(axis=0) - truth) ** 2 - excess).mean(axis=0)
        expected = {
            MSE: -errors.mean(),
            "r2": np.mean(1 - errors / truth[count[:, 0] > 0].var(axis=0)),
            "neg_brier_score": -errors.sum(),
        }
        assert score == pytest.approx(expected[scoring])


def test_out_of_bag_refuses_what_would_mislead(friedman):
    with pytest.raises(ValueError, match="leak"):
        SweepCV(make_pipeline(StandardScaler(), Regressor()), {}, cv="oob").fit(*friedman)
    with pytest.raises(ValueError, match="bootstrap=True"):
        SweepCV(Regressor(bootstrap=False), {}, cv="oob").fit(*friedman)
    search = SweepCV(Classifier(20, random_state=0), {"class_weight": ["balanced", None]}, cv="oob")
    with pytest.warns(UserWarning, match=r"ever out of bag: \[True\]"):
        search.fit(friedman[0], np.arange(400) < 4)
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [True, False]


@pytest.mark.parametrize("cv", [2, "oob"])
def test_the_error_floor_is_the_error_of_a_very_large_ensemble(friedman, cv):
    def sweep(counts, seed):
        grid = {"n_estimators": counts, "max_depth": [2, None]}
        search = SweepCV(Regressor(random_state=seed), grid, cv=cv, scoring=MSE, refit=False)
        return search.fit(*friedman).cv_results_

    huge = sweep([4000], 0)
    limit = -huge["mean_test_score"]
    small = [sweep([15], seed) for seed in range(1, 31)]
    assert_allclose(np.mean([run["error_floor"] for run in small], axis=0), limit, rtol=0.015)
    assert -np.mean([run["mean_test_score"][1] for run in small]) > 1.04 * limit[1]


@pytest.mark.slow
def test_the_reported_number_of_trees_comes_within_one_percent(friedman):
    X, y = friedman
    split, model = [(np.arange(200), np.arange(200, 400))], Regressor(8000, random_state=0)
    search = SweepCV(model, {}, cv=split, scoring=MSE).fit(X, y)
    per_tree = np.array([tree.predict(X[200:]) for tree in model.fit(X[:200], y[:200])])
    size = int(search.trees_to_floor_)
    ensembles = per_tree[: 8000 // size * size].reshape(-1, size, 200).mean(axis=1)
    error = np.mean((ensembles - y[200:]) ** 2)
    assert error / search.error_floor_ == pytest.approx(1.01, abs=0.002)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_error_floor_covers_the_brier_score(three_classes, n_classes):
    def sweep(trees, seed):
        search = SweepCV(Classifier(trees, random_state=seed), {}, cv=2, scoring="neg_brier_score")
        return search.set_params(refit=False).fit(three_classes[0], three_classes[1] % n_classes)

    limit, small = -sweep(4000, 0).best_score_, [sweep(10, seed) for seed in range(1, 41)]
    assert np.mean([search.error_floor_ for search in small]) == pytest.approx(limit, rel=0.015)
    assert -np.mean([search.best_score_ for search in small]) > 1.04 * limit


def test_threads_change_no_bit(three_classes):
    grid = {**SMALL, "max_features": [1, 2], "ccp_alpha": [0, 0.01]}
    search = SweepCV(Classifier(random_state=0), grid, scoring="f1_macro", n_seeds=2)
    one, three = (search.set_params(n_jobs=n).fit(*three_classes).cv_results_ for n in (1, 3))
    assert_array_equal(one["mean_test_score"], three["mean_test_score"])


def test_a_sweep_refuses_callbacks():
    search = SweepCV(RandomForestRegressor(), {})
    assert not hasattr(search, "set_callbacks")
    with pytest.raises(AttributeError, match="takes no callbacks"):
        search.set_callbacks(ProgressBar())
