"""Models with set splits can be stored, exported, explained, swept and tuned like any other."""

import json
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import fastbag
from benchmarks.traps import level_slopes
from fastbag import (
    AutoForestRegressor,
    BaggedBoostingRegressor,
    BaggingRegressor,
    ExtraTreesClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
    SweepCV,
)
from fastbag.estimators.base import model_of
from fastbag.model.file.reading import from_contents
from fastbag.model.file.writing import to_contents
from fastbag.sklearn_private import sklearn_has_set_splits
from tests.explain.test_shapley import brute_force
from tests.helpers import SAMPLES, answers, assert_same_trees, categorical_problems, examples
from tests.set_splits.test_parameter import needs_sklearn_sets
from tests.sweep.helpers import assert_same_search

SETS = {"categorical_features": ["shop", "postcode"], "random_state": 0}
MODELS = {
    "forest": (RandomForestRegressor(5, ccp_alpha=1e-3, shrinkage=2, **SETS), np.asarray),
    "two classes": (RandomForestClassifier(5, max_leaf_nodes=50, **SETS), np.signbit),
    "many classes": (ExtraTreesClassifier(5, **SETS), lambda y: np.digitize(y, [-1, 0, 1])),
    "some features": (BaggingRegressor(max_features=2, **SETS), np.asarray),
    "boosting": (BaggedBoostingRegressor(2, n_rounds=30, init="ridge", **SETS), np.asarray),
}


@pytest.fixture(params=MODELS)
def fitted(request, shops):
    """A fitted model, and its rows followed by some with levels that it has not seen."""
    (model, to_target), (X, y) = MODELS[request.param], shops
    model = clone(model).fit(X, to_target(y))
    return model, pd.concat([X, X[:3].assign(shop="new"), X[:3].assign(postcode=[0, 1001, 9999])])


def test_files_and_pickles_keep_the_sets(fitted, tmp_path):
    model, X = fitted
    model.save(tmp_path / "model")
    for copy in fastbag.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(answers(copy, X), answers(model, X))
        assert_array_equal(copy.is_categorical_, model.is_categorical_)
        assert copy.get_params() == model.get_params()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["forest", "boosting"])
def test_worker_processes_grow_the_same_sets(shops, name):
    model = clone(MODELS[name][0]).set_params(n_jobs=2)
    expected = model.fit(*shops).predict(shops[0])
    with joblib.parallel_config(backend="loky"):
        assert_array_equal(model.fit(*shops).predict(shops[0]), expected)


@examples(40)
@given(categorical_problems(rows=(3, 60)))
def test_a_file_keeps_every_set(tmp_path_factory, problem):
    model, X, y, weights = problem
    model.fit(X, y, weights).save(path := tmp_path_factory.mktemp("models") / "model")
    assert_same_trees(fastbag.load(path), model)


def test_a_stored_file_predicts_as_it_did():
    """Bagged trees of scikit-learn 1.10 wrote it. It must open with 1.9 too."""
    model = fastbag.load(SAMPLES / "version-6-sets.fastbag")
    expected = json.loads((SAMPLES / "version-6-sets.json").read_text())
    assert model.predict(pd.DataFrame(expected["rows"])).tolist() == expected["predictions"]
    again = clone(model).fit(pd.DataFrame(expected["rows"]), expected["predictions"])
    assert again.is_categorical_.tolist() == model.is_categorical_.tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("set_values", lambda values: values[::-1]),
        ("set_values", lambda values: values[:-1]),
        ("set_values", lambda values: values + np.nan),
        ("set_sizes", lambda sizes: sizes[:-1]),
        ("set_sizes", lambda sizes: sizes + 1),
        ("thresholds", lambda thresholds: thresholds + np.nan),
    ],
)
def test_damaged_sets_are_refused(shops, name, change):
    contents = to_contents(model_of(RandomForestRegressor(2, **SETS).fit(*shops)))
    contents.arrays[f"forest/{name}"] = change(contents.arrays[f"forest/{name}"])
    with pytest.raises(ValueError, match="damaged"):
        from_contents(contents, "It")


def test_memory_depends_on_the_rows_and_not_on_the_levels():
    random = np.random.default_rng(0)
    X, y = random.integers(0, 5000, (20_000, 1)), random.normal(size=20_000)
    forest = model_of(RandomForestRegressor(1, categorical_features=[0]).fit(X, y)).forest
    assert len(forest.level_lists.values) < 5000 * np.log2(5000)


@examples(30)
@given(categorical_problems(rows=(12, 60)))
def test_shap_values_equal_those_of_all_coalitions(problem):
    model, X, y, weights = problem
    model.set_params(categorical_features=model.categorical_features[-4:], monotonic_cst=None)
    model.fit(X := X[:, -4:], y, weights)
    rows, tolerance = np.r_[X[:2], X[:1] + 0.25], 1e-11 * np.abs(y).max()
    for row, found in zip(rows, model.shap_values(rows), strict=True):
        values = brute_force(model, row, range(X.shape[1]))[0]
        assert_allclose(found.reshape(values.shape), values, atol=tolerance)


def test_shap_values_add_up_and_the_shap_package_is_refused(shops):
    model, X = clone(MODELS["boosting"][0]).fit(*shops), shops[0]
    assert_allclose(model.shap_values(X).sum(axis=1) + model.expected_value_, model.predict(X))
    with pytest.raises(ValueError, match="shap takes only thresholds"):
        model.to_shap()


def test_permuting_a_column_is_predicting_with_it_permuted(shops):
    (X, y), random = shops, np.random.default_rng(0)
    model = RandomForestRegressor(30, **SETS).fit(X[:1000], y[:1000])
    X, y = X[1000:], y[1000:]
    error = np.mean((model.predict(X) - y) ** 2)
    for name, found in zip(X, model.permutation_importance(X, y)[0], strict=True):
        shuffles = (X.assign(**{name: random.permutation(X[name])}) for _ in range(10))
        rise = np.mean([(model.predict(rows) - y) ** 2 for rows in shuffles]) - error
        assert found == pytest.approx(rise, rel=0.25)


@needs_sklearn_sets
@pytest.mark.filterwarnings("error::UserWarning")
def test_scikit_learn_predicts_the_same(fitted):
    model, X = fitted
    if isinstance(model, BaggedBoostingRegressor):
        model.set_params(init="mean").fit(X, X["size"] * (X.postcode % 3))
    converted = pickle.loads(pickle.dumps(model.to_sklearn(X)))
    assert_allclose(answers(converted, model.encode(X)), answers(model, X), atol=1e-12)
    if isinstance(model, RandomForestRegressor):
        assert_allclose(model[0].to_sklearn().predict(model.encode(X)), model[0].predict(X))


def test_to_sklearn_names_what_it_cannot_express():
    X = np.arange(1200)[:, None] % 600
    model = RandomForestRegressor(1, categorical_features=[0]).fit(X, X[:, 0] * 7 % 11)
    with pytest.raises(ValueError, match="at most 256" if sklearn_has_set_splits() else "1.10"):
        model.to_sklearn()


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_sweep_scores_as_a_grid_search_does(shops, is_wrapped):
    model = RandomForestRegressor(random_state=0)
    grid = {
        "categorical_features": [None, "from_dtype", ["shop", "postcode"]],
        "n_estimators": [1, 5],
        "max_depth": [1, 3, None],
        "ccp_alpha": [0, 0.01],
    }
    if is_wrapped:
        model = make_pipeline(FunctionTransformer(), make_pipeline(model))
        grid = {f"pipeline__randomforestregressor__{name}": grid[name] for name in grid}
    assert_same_search(model, grid, *shops, fits=9)


def test_a_checkpoint_tells_sets_from_thresholds(shops, tmp_path):
    search = SweepCV(RandomForestRegressor(3, random_state=0), {"max_depth": [1]}, cv=2)
    plain = search.set_params(checkpoint=tmp_path).fit(*shops).best_score_
    search.set_params(estimator__categorical_features=[1]).fit(*shops)
    assert search.n_resumed_ == 0
    assert search.best_score_ > plain
    assert search.fit(*shops).n_resumed_ == 2


@pytest.mark.parametrize("boosting", [False, True])
def test_a_tuned_forest_uses_sets_where_they_help(boosting, tmp_path):
    X, y, *fresh = level_slopes(np.random.default_rng(0), 1200)[:4]
    model = AutoForestRegressor(boosting=boosting, random_state=0).fit(X, y)
    plain = clone(model).set_params(categorical_features=None).fit(X, y)
    assert X.columns[model.is_categorical_].tolist() == ["shop"]
    assert plain.is_categorical_ is None
    assert 1 - model.score(*fresh) < 0.95 * (1 - plain.score(*fresh))
    model.save(tmp_path / "model")
    assert fastbag.load(tmp_path / "model").search_results_ == model.search_results_


def test_a_tuned_forest_tries_no_sets_on_two_levels_very_many_or_constrained_ones(shops):
    X, y = shops
    X = X.assign(postcode="P" + X.postcode.astype(str), is_large=np.where(X["size"] > 0, "y", "n"))
    X["grade"] = pd.cut(X["size"], 4, labels=list("abcd"))
    model = AutoForestRegressor(10, monotonic_cst={"grade": 1}, random_state=0).fit(X, y)
    tried = {params["categorical_features"] for params in model.search_results_["params"]}
    assert tried == {None, ("shop",)}


def test_the_commands_take_it(cli, shops):
    shops[0].assign(y=shops[1]).to_csv("shops.csv", index=False)
    fit = ("fit", "shops.csv", "--trees", 20, "--save", "model", "--set")
    for value, expected in [("from_dtype", [1, 0, 0]), ("Shop,postcode", [1, 1, 0])]:
        assert cli(*fit, f"categorical_features={value}")[0] == 0
        assert fastbag.load("model").is_categorical_.tolist() == expected
    assert cli("info", "model")[1].count("split on sets") == 2
    for command in [("predict",), ("score",), ("explain", "--out", "explained")]:
        assert cli(command[0], "model", "shops.csv", *command[1:])[0] == 0
    status, _, message = cli(*fit, "categorical_features=shops")
    assert status == 2
    assert 'Did you mean "shop"' in message

    grid = "categorical_features=none,shop+postcode"
    sweep = ("sweep", "shops.csv", "--trees", 5, "--depths", 2, "--grid", grid, "--out", "out")
    assert cli(*sweep, "--save", "best")[0] == 0
    assert fastbag.load("best").is_categorical_.tolist() == [True, True, False]


def test_the_tune_command_names_its_set_splits_and_can_do_without(cli):
    X, y = level_slopes(np.random.default_rng(0), 1200)[:2]
    X.assign(y=y).to_csv("slopes.csv", index=False)
    tune = ("tune", "slopes.csv", "--save", "model")
    assert "sets of levels in" in cli(*tune)[1]
    assert "sets of levels" not in cli(*tune, "--no-set-splits")[1]
    assert fastbag.load("model").is_categorical_ is None
