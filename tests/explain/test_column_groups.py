"""Permutation importance on new rows, and of columns that are shuffled together."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingRegressor

import fastbag
from fastbag import RandomForestRegressor
from fastbag.estimators.base import model_of
from fastbag.explain import importance
from fastbag.model.bags import SHUFFLE_STREAM

SIZE = {"size": ["weight", "height"]}


def bodies(n_rows, seed, signal=1):
    random = np.random.default_rng(seed)
    size = random.normal(size=n_rows)
    X = pd.DataFrame(
        {
            "noise": random.normal(size=n_rows),
            "height": size + random.normal(size=n_rows) / 4,
            "town": random.choice(list("abc"), n_rows),
            "weight": size + random.normal(size=n_rows) / 4,
        }
    )
    return X, signal * (2 * size + (X.town == "b")) + random.normal(size=n_rows)


def donors(model, n_rows):
    return np.random.default_rng([model_of(model).seed, SHUFFLE_STREAM]).permutation(n_rows)


@pytest.mark.parametrize(
    "model",
    [
        RandomForestRegressor(9, derive=("target_means", "differences")),
        fastbag.BaggedBoostingRegressor(n_rounds=20, init="ridge", derive="differences"),
        fastbag.AutoForestRegressor(20, random_state=0),
        fastbag.BaggingRegressor(HistGradientBoostingRegressor(max_iter=5), 2),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("groups", [None, SIZE, {"mixed": ["town", 1]}])
@pytest.mark.parametrize("max_predictions", [0, 64])
def test_it_equals_predicting_with_the_columns_shuffled(
    model, groups, max_predictions, monkeypatch
):
    monkeypatch.setattr(importance, "_MAX_PREDICTIONS", max_predictions)
    (X, y), shuffled = bodies(200, 1), donors(model.fit(*bodies(400, 0)), 200)
    found = model.permutation_importance(X, y, column_groups=groups)
    expected = {None: list(X), "size": ["noise", "size", "town"]}
    assert found.names == expected.get(groups and next(iter(groups)), ["noise", "mixed", "weight"])
    for name, mean, error in zip(found.names, *found, strict=True):
        columns = {"size": SIZE["size"], "mixed": ["town", "height"]}.get(name, [name])
        changed = X.assign(**{column: X[column].to_numpy()[shuffled] for column in columns})
        rises = (model.predict(changed) - y) ** 2 - (model.predict(X) - y) ** 2
        assert (mean, error) == pytest.approx((rises.mean(), rises.sem()))


def test_groups_of_wide_sparse_columns_score_as_dense_ones_do():
    X = sparse.random_array((400, 900), density=0.002, format="csr", rng=0)
    y = X[:, :200].sum(axis=1)
    model, groups = RandomForestRegressor(10).fit(X[:300], y[:300]), {"first": range(200)}
    found, dense = (
        model.permutation_importance(rows, y[100:], column_groups=groups)
        for rows in (X[100:], X[100:].toarray())
    )
    assert (len(found.mean), found.mean.argmax()) == (701, 0)
    assert_allclose(found, dense, atol=1e-12)


def test_out_of_bag_importance_of_a_group_holds_on_fresh_rows():
    X, y = bodies(2000, 0)
    model = RandomForestRegressor(max_features=2, random_state=0).fit(X, y)
    together = model.oob_permutation_importance(X, y, column_groups=SIZE)
    fresh = model.permutation_importance(*bodies(20_000, 1), column_groups=SIZE)
    assert together.names == fresh.names
    assert (np.abs(together.mean - fresh.mean) < 3 * together.standard_error).all()
    assert together.mean[1] > 1.5 * model.oob_permutation_importance(X, y).mean[[1, 3]].sum()


@pytest.mark.parametrize("signal", [0, 1])
def test_standard_errors_are_the_spread_over_fresh_rows(signal):
    model = RandomForestRegressor(30, random_state=0).fit(*bodies(300, 0, signal))
    runs = [
        model.permutation_importance(*bodies(300, seed, signal), column_groups=SIZE)
        for seed in range(1, 121)
    ]
    means, errors = np.swapaxes(runs, 0, 1)
    assert_allclose(errors.mean(axis=0), means.std(axis=0), rtol=0.25)
    useless = [0] if signal else [0, 1, 2]
    assert (means > 2 * errors)[:, useless].mean() < 0.05


def test_training_rows_get_a_warning():
    X, y = bodies(100, 0)
    with pytest.warns(UserWarning, match="even noise looks important"):
        RandomForestRegressor(5).fit(X, y).permutation_importance(X, y)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"size": ["hight"]}, 'Did you mean "height"'),
        ({"a": ["height"], "b": ["height", "town"]}, '"height" is given more than once'),
        ({"size": []}, "has no columns"),
        ({"size": "height"}, "a dict of lists"),
        ([["height", "weight"]], "a dict of lists"),
        ({"town": ["height", "weight"]}, "name of a column outside it"),
    ],
)
def test_bad_groups_are_refused(groups, message):
    X, y = bodies(50, 0)
    with pytest.raises(ValueError, match=message):
        RandomForestRegressor(5).fit(X, y).oob_permutation_importance(X, y, column_groups=groups)
