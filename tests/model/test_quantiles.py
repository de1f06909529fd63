"""Quantile predictions, against a naive implementation."""

import pickle
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastbag import BaggingRegressor, ExtraTreesRegressor, RandomForestRegressor
from fastbag.model import quantiles
from tests.helpers import SEEDS, columns, examples

LEVELS = [0.9, 0, 0.05, 0.5, 1 / 3, 1]


@examples(16)
@given(
    columns(330, 4), st.sampled_from([1, 4, None]), st.sampled_from([1, 9]), st.booleans(), SEEDS
)
def test_quantiles_are_those_of_the_leaves_weighted_rows(table, depth, digits, bootstrap, seed):
    random = np.random.default_rng(seed)
    X, new = np.split(table, [300])
    y = random.normal(size=300).round(digits)
    weights = random.random(300) * (random.random(300) < 0.9)
    model = BaggingRegressor(
        n_estimators=7, max_depth=depth, max_samples=0.7,
        bootstrap=bootstrap, quantiles=True, random_state=seed,
    ).fit(X, y, weights)  # fmt: skip
    counts = np.array([np.bincount(rows, minlength=300) for rows in model.estimators_samples_])
    shared = (
        (model.apply(new)[:, :, None] == model.apply(X).T) * counts * (1 if bootstrap else weights)
    )
    row_weights = (shared / shared.sum(axis=2, keepdims=True)).mean(axis=1)
    np.testing.assert_allclose(row_weights @ y, model.predict(new), atol=1e-12)
    expected = [
        [min(v for v in y[row > 0] if row[y <= v].sum() >= level - 1e-12) for level in LEVELS]
        for row in row_weights
    ]
    assert_array_equal(model.predict_quantiles(new, LEVELS), expected)
    assert_array_equal(model.predict_quantiles(new[:1], 0.9), [expected[0][0]])


@pytest.mark.parametrize("from_the_start", [False, True])
def test_a_warm_start_leaves_old_trees_their_weights(friedman, from_the_start):
    X, y = friedman
    first, second = np.random.default_rng(0).lognormal(size=(2, len(y)))
    levels = (np.arange(4000) + 0.5) / 4000
    for weights in (None, first):
        model = ExtraTreesRegressor(4, max_depth=2, quantiles=from_the_start, warm_start=True)
        model.fit(X, y, weights).set_params(n_estimators=8, quantiles=True)
        if weights is not None and not from_the_start:
            with pytest.raises(ValueError, match="had other weights"):
                model.fit(X, y, second)
            continue
        means = model.fit(X, y, second).predict_quantiles(X[:20], levels).mean(axis=1)
        np.testing.assert_allclose(means, model.predict(X[:20]), atol=0.005)


def test_quantiles_change_no_tree_and_follow_a_warm_start(friedman):
    X, y = friedman
    model = RandomForestRegressor(9, quantiles=True, warm_start=True, random_state=0).fit(X, y)
    model = pickle.loads(pickle.dumps(model)).set_params(n_estimators=20, n_jobs=1).fit(X, y)
    fresh = RandomForestRegressor(20, quantiles=True, random_state=0).fit(X, y)
    assert_array_equal(model.predict_interval(X), fresh.predict_interval(X))
    assert_array_equal(model.predict(X), fresh.set_params(quantiles=False).fit(X, y).predict(X))
    with pytest.raises(ValueError, match="quantiles=True"):
        fresh.predict_quantiles(X, 0.5)


@examples(12)
@given(st.sampled_from([1, 3, None]), st.sampled_from([0, 1, 9]), st.booleans(), SEEDS)
def test_bisection_finds_the_quantiles_that_merging_does(depth, digits, weighted, seed):
    random = np.random.default_rng(seed)
    X = random.integers(0, 4, (3000, 2))
    y = (X + random.normal(size=X.shape)).round(digits)
    model = RandomForestRegressor(5, max_depth=depth, quantiles=True, bootstrap=not weighted)
    model.set_params(random_state=seed).fit(X, y, random.random(3000) if weighted else None)
    with mock.patch.object(quantiles, "BISECTION_STEPS", 3000):
        merged = pickle.loads(pickle.dumps(model)).predict_quantiles(X[:50], LEVELS)
    assert_array_equal(np.stack([model.predict_quantiles(X[:50], q) for q in LEVELS], -1), merged)


def test_large_leaves_are_searched_in_blocks_so_that_ctrl_c_can_stop_it(monkeypatch):
    X = np.random.default_rng(0).random((4000, 2))
    model = RandomForestRegressor(max_depth=1, quantiles=True, n_jobs=1).fit(X, X[:, 0])
    with mock.patch.object(quantiles, "find_quantiles", wraps=quantiles.find_quantiles) as spy:
        model.predict_quantiles(X[:1000], np.linspace(0, 1, 50))
    assert len(spy.call_args_list) > 1
