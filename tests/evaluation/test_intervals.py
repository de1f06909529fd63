"""The coverage, bounds and cost of prediction intervals."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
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


@pytest.mark.slow
@pytest.mark.parametrize("integers", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        RandomForestRegressor(),
        RandomForestRegressor(min_samples_leaf=10),
        ExtraTreesRegressor(max_samples=0.8),
    ],
)
def test_coverage_holds_among_ties_and_with_few_out_of_bag_trees(model, integers):
    random = np.random.default_rng(0)
    X = random.random((14_000, 5))
    y = 2 * X[:, 0] + X[:, 1] + random.normal(size=len(X)) / 2
    y = y.round() if integers else y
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


@pytest.mark.slow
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
