"""Quantiles against a naive twin, and the coverage of intervals."""

import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.linear_model import Ridge

from fastbag import (
    AutoForestRegressor,
    BaggingRegressor,
    ExtraTreesRegressor,
    RandomForestRegressor,
    load,
)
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
    votes = (shared / shared.sum(axis=2, keepdims=True)).mean(axis=1)
    np.testing.assert_allclose(votes @ y, model.predict(new), atol=1e-12)
    expected = [
        [min(v for v in y[row > 0] if row[y <= v].sum() >= level - 1e-12) for level in LEVELS]
        for row in votes
    ]
    assert_array_equal(model.predict_quantiles(new, LEVELS), expected)
    assert_array_equal(model.predict_quantiles(new[:1], 0.9), [expected[0][0]])


@pytest.fixture(scope="module")
def uneven():
    random = np.random.default_rng(0)
    X = random.random((12_000, 4))
    y = np.sin(6 * X[:, 1]) + random.normal(size=len(X)) * (0.1 + X[:, 0])
    model = RandomForestRegressor(quantiles=True, random_state=0).fit(X[:4000], y[:4000])
    return model, X[4000:], y[4000:]


def test_intervals_cover_new_rows_and_widen_with_the_noise(uneven):
    model, X, y = uneven
    lower, upper = model.predict_interval(X)
    assert 0.88 <= np.mean((lower <= y) & (y <= upper)) <= 0.92
    widths = upper - lower
    assert widths[X[:, 0] > 0.8].mean() > 2 * widths[X[:, 0] < 0.2].mean()


@pytest.mark.parametrize("coverage", [0.02, 0.5, 0.98])
def test_other_coverages_hold_too(uneven, coverage):
    model, X, y = uneven
    lower, upper = model.predict_interval(X, coverage)
    assert (lower <= upper).all()
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(coverage, abs=0.02)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        RandomForestRegressor(),
        RandomForestRegressor(min_samples_leaf=10),
        ExtraTreesRegressor(max_samples=0.8),
    ],
)
def test_coverage_holds_among_ties_and_with_few_votes_out_of_bag(model, whole):
    random = np.random.default_rng(0)
    X = random.random((14_000, 5))
    y = 2 * X[:, 0] + X[:, 1] + random.normal(size=len(X)) / 2
    y = y.round() if whole else y
    model.set_params(quantiles=True, random_state=0).fit(X[:6000], y[:6000])
    for coverage in (0.8, 0.9):
        lower, upper = model.predict_interval(X[6000:], coverage)
        covered = (lower <= y[6000:]) & (y[6000:] <= upper)
        assert covered.mean() == pytest.approx(coverage, abs=0.025)


def test_an_interval_costs_only_the_quantiles_of_its_own_rows(uneven):
    model, X, _ = uneven
    with mock.patch.object(quantiles, "find_quantiles", wraps=quantiles.find_quantiles) as spy:
        model.predict_interval(X[:1], 0.77)
    assert [len(call.args[2]) for call in spy.call_args_list] == [1]


def test_each_output_has_its_own_quantiles_and_intervals(friedman, tmp_path):
    X, y = friedman
    one = RandomForestRegressor(30, quantiles=True, random_state=0).fit(X, y)
    RandomForestRegressor(30, quantiles=True, random_state=0).fit(
        X, np.c_[y, X[:, 0].round(1), -y]
    ).save(tmp_path / "model")
    model = load(tmp_path / "model")
    found, (lower, upper) = model.predict_quantiles(X, [0, 0.5, 1]), model.predict_interval(X)
    assert found.shape == (400, 3, 3)
    assert_array_equal(model.predict_quantiles(X, 0.5), found[..., 1])
    assert_array_equal(found[:, 0, 0], -found[:, 2, 2])
    assert set(found[:, 1].ravel()) <= set(X[:, 0].round(1))
    assert (upper + lower[:, ::-1])[:, 0].mean() == pytest.approx(0, abs=0.3)
    widths = np.diff(one.predict_interval(X), axis=0)
    assert (upper - lower)[:, 0].mean() == pytest.approx(widths.mean(), rel=0.15)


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


def test_what_cannot_be_answered_is_refused(uneven):
    model, X, y = uneven
    for call, cause in [
        (lambda: model.predict_quantiles(X, [5, 95]), "from 0 to 1"),
        (lambda: model.predict_quantiles(X, np.nan), "from 0 to 1"),
        (lambda: model.predict_interval(X, 90), "between 0 and 1"),
        (lambda: model.predict_interval(X, 0.99999), "on 4000 out-of-bag rows"),
        (lambda: BaggingRegressor(Ridge(), quantiles=True).fit(X, y), "compiled trees"),
        (
            lambda: (
                RandomForestRegressor(1, quantiles=True, bootstrap=False)
                .fit(X, y)
                .predict_interval(X)
            ),
            "bootstrap=True",
        ),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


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


def test_large_leaves_are_searched_in_blocks_that_ctrl_c_can_part(monkeypatch):
    X = np.random.default_rng(0).random((4000, 2))
    model = RandomForestRegressor(max_depth=1, quantiles=True, n_jobs=1).fit(X, X[:, 0])
    with mock.patch.object(quantiles, "find_quantiles", wraps=quantiles.find_quantiles) as spy:
        model.predict_quantiles(X[:1000], np.linspace(0, 1, 50))
    assert len(spy.call_args_list) > 1


@pytest.mark.parametrize("kind", [RandomForestRegressor, AutoForestRegressor])
@pytest.mark.parametrize(
    ("target", "limits"),
    [
        (lambda signal, noise: 100 * np.exp(noise) * (noise > 2 - signal), (0, np.inf)),
        (lambda signal, noise: (4 * signal + noise + 9).clip(10, 12.5), (10, 12.5)),
        (lambda signal, noise: np.exp(3 * signal + noise), (0, np.inf)),
    ],
)
def test_bounds_do_not_pass_a_limit_of_the_targets(kind, target, limits):
    random = np.random.default_rng(0)
    X = random.random((6000, 3))
    y = target(X[:, 0], random.normal(size=6000))
    model = kind(quantiles=True, random_state=0).fit(X[:2000], y[:2000])
    for coverage in (0.9, 0.99):
        lower, upper = model.predict_interval(X[2000:], coverage)
        assert limits[0] <= lower.min() <= upper.max() <= limits[1]
        assert np.mean((lower <= y[2000:]) & (y[2000:] <= upper)) > coverage - 0.02


def test_an_end_of_the_range_that_later_rows_pass_is_no_limit():
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=600)})
    y = np.arange(600) // 40
    model = AutoForestRegressor(quantiles=True, random_state=0).fit(X, y)
    assert model.predict_interval(X[-1:] + pd.Timedelta(days=50))[1] > y.max()
