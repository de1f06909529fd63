"""`categorical_features` has the forms and the meaning that it has in scikit-learn 1.10."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import clone
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import fastbag
from fastbag import BaggingClassifier, BaggingRegressor, RandomForestRegressor
from fastbag.sklearn_private import sklearn_has_set_splits
from tests.helpers import answers, assert_same_trees

needs_sklearn_sets = pytest.mark.skipif(not sklearn_has_set_splits(), reason="needs 1.10")
FAMILIES = ("RandomForest", "ExtraTrees", "Bagging", "BaggedBoosting", "AutoForest")
KINDS = [getattr(fastbag, name + task) for name in FAMILIES for task in ("Regressor", "Classifier")]


@pytest.mark.parametrize("kind", KINDS)
def test_every_estimator_takes_it_and_treats_a_new_level_as_missing(shops, kind):
    X, y = shops
    model = kind(n_estimators=6, categorical_features=["shop", "postcode"], random_state=0)
    model.fit(X, y > 0 if "Classifier" in kind.__name__ else y)
    assert model.is_categorical_.tolist() == [True, True, False]
    rows = X[:4]
    missing = answers(model, rows.assign(shop=None, postcode=np.nan))
    assert_array_equal(answers(model, rows.assign(shop="new", postcode=1001)), missing)
    assert not np.allclose(answers(model, rows), missing)


def test_a_stump_parts_levels_that_no_threshold_does():
    X = pd.DataFrame({"level": np.repeat(list("abcd"), [40, 30, 20, 10])})
    y = X.level.isin(["a", "c"])
    stump = RandomForestRegressor(1, max_depth=1, bootstrap=False)
    assert stump.fit(X, y).score(X, y) < 0.6
    assert stump.is_categorical_ is None
    assert stump.set_params(categorical_features="from_dtype").fit(X, y).score(X, y) == 1
    assert stump[0].is_categorical_.tolist() == [True]
    assert stump[0].fit(X, ~y).score(X, ~y) == 1


@pytest.mark.parametrize(
    "form",
    [
        [0, 1],
        (1, 0, 1),
        np.array([1, 0]),
        [True, True, False],
        np.array([True, True, False]),
        np.array(["postcode", "shop"]),
        pd.Index(["shop", "postcode"]),
    ],
    ids=str,
)
def test_all_forms_give_the_same_trees(shops, form):
    model = RandomForestRegressor(2, categorical_features=["shop", "postcode"], random_state=0)
    other = clone(model).set_params(categorical_features=form)
    assert_same_trees(model.fit(*shops), other.fit(*shops))


@pytest.mark.parametrize("form", [None, [], [False] * 3])
def test_an_empty_form_changes_nothing(shops, form):
    model = RandomForestRegressor(2, categorical_features=form, random_state=0).fit(*shops)
    assert model.is_categorical_ is None
    assert_same_trees(model, RandomForestRegressor(2, random_state=0).fit(*shops))


def test_from_dtype_takes_categories_and_text(shops):
    X, y = shops
    model = RandomForestRegressor(1, categorical_features="from_dtype")
    assert model.fit(X, y).is_categorical_.tolist() == [True, False, False]
    ordered = X.assign(postcode=pd.Categorical(X.postcode, ordered=True))
    assert model.fit(ordered, y).is_categorical_.tolist() == [True, True, False]
    polars = pl.from_pandas(X).with_columns(pl.col("shop").cast(pl.Categorical))
    assert model.fit(polars, y).is_categorical_.tolist() == [True, False, False]
    assert model.fit(X[["postcode", "size"]].to_numpy(), y).is_categorical_ is None


def test_text_in_a_listed_column_is_taken_as_it_is():
    levels = [*map(str, range(30)), "other", "1.0", "NA", "na"]
    X, y = np.array(levels * 3, object)[:, None], np.tile(np.arange(34), 3)
    model = RandomForestRegressor(1, bootstrap=False, categorical_features=[0]).fit(X, y)
    assert_array_equal(model.predict(X), y)


def test_rows_of_weight_zero_and_the_numbering_of_levels_change_nothing(shops):
    X, y = shops[0][["postcode", "size"]], shops[1]
    model = RandomForestRegressor(1, bootstrap=False, max_depth=4, categorical_features=[0])
    kept = X.postcode.to_numpy() % 5 > 0
    expected = model.fit(X[kept], y[kept]).predict(X)
    assert_allclose(model.fit(X, y, kept).predict(X), expected)
    renumbered = X.assign(postcode=X.postcode * 31 % 1009)
    assert_allclose(model.fit(renumbered, y, kept).predict(renumbered), expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"categorical_features": "shop"}, "must be an array-like, a str among"),
        ({"categorical_features": [0.0]}, "bool, int or str, got: float"),
        ({"categorical_features": [0, "shop"]}, "got: int, str"),
        ({"categorical_features": [[0]]}, "bool, int or str"),
        ({"categorical_features": {"shop"}}, "bool, int or str"),
        ({"categorical_features": [3]}, "has 3, and X has 3 columns"),
        ({"categorical_features": [-1]}, r"must be in \[0, n_features - 1\]"),
        ({"categorical_features": [True]}, "must have shape"),
        ({"categorical_features": ["shops"]}, 'Did you mean "shop"'),
        ({"categorical_features": [1], "monotonic_cst": [0, 1, 0]}, '"postcode" is in both'),
        ({"categorical_features": [1], "criterion": "absolute_error"}, "not supported with crit"),
    ],
)
def test_a_wrong_value_is_refused(shops, settings, message):
    with pytest.raises(ValueError, match=message):
        RandomForestRegressor(1, **settings).fit(*shops)


def test_what_cannot_go_with_it_is_refused_and_loses_no_model(shops):
    X, y = shops[0][["postcode", "size"]].to_numpy(), shops[1]
    model = RandomForestRegressor(2, categorical_features=[0], warm_start=True).fit(X, y)
    expected = model.predict(X)
    for features in [0], None:
        with pytest.raises(ValueError, match="warm_start is not supported"):
            model.set_params(n_estimators=3, categorical_features=features).fit(X, y)
    model.set_params(warm_start=False, categorical_features=[0])
    for call in model.predict, lambda X: model.fit(X, y):
        with pytest.raises(NotImplementedError, match="sparse"):
            call(sparse.csr_array(X))
    with pytest.raises(ValueError, match="without feature names"):
        model.set_params(categorical_features=["postcode"]).fit(X, y)
    assert_array_equal(model.predict(X), expected)
    with pytest.raises(ValueError, match="needs compiled trees"):
        BaggingRegressor(Ridge(), categorical_features=[0]).fit(X, y)


def test_numeric_levels_get_no_linear_term_difference_or_point_between_them(shops):
    X, y = shops
    X = X.assign(twin=X.postcode + X["size"] * 50)
    model = fastbag.BaggedBoostingRegressor(2, init="ridge", derive="differences", n_rounds=3)
    assert len(model.fit(X, y).encoded_names_) > 4
    model.set_params(categorical_features=["postcode"]).fit(X, X.postcode)
    assert not any("postcode" in name for name in model.encoded_names_[4:])
    new = [model.predict(X[:1].assign(postcode=code)) for code in (1001, 1400.5)]
    assert new[0] == new[1]
    assert set(model.partial_dependence(X, "postcode").values) <= set(X.postcode)


@needs_sklearn_sets
@pytest.mark.parametrize("with_nan", [False, True])
@pytest.mark.parametrize("criterion", ["squared_error", "poisson", "gini", "entropy"])
def test_bagged_trees_of_scikit_learn_are_compiled_and_split_alike(criterion, with_nan):
    random = np.random.default_rng(1)
    X = np.c_[random.integers(0, 40, (6000, 2)), random.random(6000)].astype(np.float32)
    y = random.random(40)[X[:, 0].astype(int)] + random.random(40)[X[:, 1].astype(int)] + X[:, 2]
    y += random.random(6000)
    X[random.random(X.shape) < 0.05 * with_nan] = np.nan
    bagging, kind = BaggingRegressor, DecisionTreeRegressor
    if criterion in ("gini", "entropy"):
        bagging, kind, y = BaggingClassifier, DecisionTreeClassifier, y > 2
    template = kind(criterion=criterion, max_depth=2, categorical_features=[0, 1])
    model = bagging(template, 3, random_state=0).fit(X, y)
    assert model.engine_ == "compiled"
    for tree, rows in zip(model, model.estimators_samples_, strict=True):
        reference = clone(template).fit(X[rows], y[rows])
        assert_allclose(tree.tree_.impurity[0], reference.tree_.impurity[0])
        gains = [each.tree_.compute_feature_importances(False).sum() for each in (tree, reference)]
        assert gains[0] == pytest.approx(gains[1], rel=1e-9)
    with pytest.raises(ValueError, match="not both"):
        model.set_params(categorical_features=[0]).fit(X, y)
