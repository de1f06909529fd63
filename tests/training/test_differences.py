"""`derive="differences"`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastbag import RandomForestRegressor as Regressor
from tests.export.helpers import assert_same_answers


def prices(n_rows, seed=0):
    """The target is the spread between two columns that move together."""
    random = np.random.default_rng(seed)
    level, spread, other = random.normal(size=(3, n_rows))
    X = pd.DataFrame({"ask": level + spread / 20, "bid": level - spread / 20, "other": other})
    return X, spread


def forest(n_trees=20, **params):
    return Regressor(n_trees, derive="differences", random_state=0, **params)


def test_a_difference_is_named_exactly_and_lets_trees_follow_a_diagonal():
    (X, y), (new, truth) = prices(500), prices(500, seed=1)
    model = forest().fit(X.assign(bid=-10 * X.bid), y)
    [name] = model.encoded_names_[3:]
    new = new.assign(bid=-10 * new.bid)
    assert_allclose(model.encode(new)[:, 3], new.eval(name))
    assert model.score(new, truth) > 0.99 > 0.8 > Regressor(20).fit(X, y).score(*prices(500, 1))
    assert_allclose(model.feature_importances_, [0.5, 0.5, 0], atol=0.01)


def test_the_targets_and_rows_of_weight_zero_play_no_part_in_the_choice():
    X, y = prices(300)
    weights = np.arange(300) < 200
    expected = forest(1).fit(X[:200], y[:200]).encoded_names_
    X.loc[200:, "other"] = X.loc[200:, "ask"] = 9 * X.other[200:]
    assert_array_equal(forest(1).fit(X, y[::-1], weights).encoded_names_, expected)


@pytest.mark.parametrize("form", [np.float32, sparse.csr_array, np.asfortranarray])
def test_any_form_of_x_gives_the_same_model(form):
    X, y = prices(200)
    X = X.to_numpy(np.float32).astype(float)
    assert_array_equal(forest().fit(form(X), y).predict(form(X)), forest().fit(X, y).predict(X))


@pytest.mark.filterwarnings("error")
def test_missing_and_huge_values_go_through_to_onnx_as_well():
    X, y = prices(200)
    X.loc[:9, "ask"], X.loc[10, ["ask", "bid"]] = np.nan, [1.7e308, -1.7e308]
    model = forest().fit(X, y)
    assert np.isnan(model.encode(X)[:10, 3]).all()
    assert_same_answers(model, X)


def test_copies_few_values_text_and_constrained_columns_get_none():
    X, y = prices(200)
    for other in X.ask * 3, X.ask.round(), X.ask.round(1).astype("category"):
        assert len(forest(1).fit(X.assign(bid=other), y).encoded_names_) == 3
    assert len(forest(1, monotonic_cst=[0, 1, 0]).fit(X, y).encoded_names_) == 3


def test_a_warm_start_keeps_the_pairs():
    X, y = prices(200)
    model = forest(5, warm_start=True).fit(X, y)
    names, first = model.encoded_names_, model.predict(X)
    model.set_params(n_estimators=9).fit(X.assign(bid=X.other), y)
    assert_array_equal(model.encoded_names_, names)
    assert_array_equal(list(model.staged_predict(X))[4], first)
