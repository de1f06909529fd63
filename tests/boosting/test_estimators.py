"""What `BaggedBoostingRegressor` and `BaggedBoostingClassifier` promise their users."""

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_friedman1
from sklearn.metrics import log_loss, r2_score

from fastbag import BaggedBoostingClassifier, BaggedBoostingRegressor, RandomForestRegressor
from fastbag.estimators.base import model_of
from fastbag.parallel import memory
from tests.helpers import answers


def left_out(model, n_rows):
    """An (n_members, n_rows) mask of the out-of-bag rows."""
    return np.array([~np.isin(np.arange(n_rows), bag) for bag in model.estimators_samples_])


def test_boosting_removes_bias_that_a_forest_keeps():
    X, y = make_friedman1(3000, noise=0.5, random_state=0)
    errors = [
        1 - kind(random_state=0).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
        for kind in (BaggedBoostingRegressor, RandomForestRegressor)
    ]
    assert errors[0] < 0.5 * errors[1]


def test_the_model_is_the_mean_of_its_members(friedman):
    X, y = friedman
    model = BaggedBoostingRegressor(7, n_rounds=20, init="ridge", random_state=0).fit(X, y)
    by_member, is_out = np.array([member.predict(X) for member in model]), left_out(model, len(X))
    assert_allclose(model.predict(X), by_member.mean(axis=0))
    assert_allclose(list(model.staged_predict(X)), (by_member.cumsum(axis=0).T / range(1, 8)).T)
    assert_allclose(model.oob_prediction_, by_member.mean(axis=0, where=is_out))
    assert model.oob_score_ == pytest.approx(r2_score(y, model.oob_prediction_))
    assert_array_equal(model[3].estimators_samples_[0], model.estimators_samples_[3])
    assert model.apply(X).shape == (len(X), model.n_rounds_.sum())


def test_each_set_of_members_leaves_every_row_out_once_and_spreads_the_classes(three_classes):
    X, y = three_classes
    model = BaggedBoostingClassifier(8, n_folds=4, n_rounds=1, random_state=0).fit(X, y)
    is_out = left_out(model, len(X))
    assert (is_out.reshape(2, 4, -1).sum(axis=1) == 1).all()
    assert not np.array_equal(is_out[:4], is_out[4:])
    assert np.ptp([np.bincount(y[rows]) for rows in is_out], axis=0).max() <= 1


def test_a_member_stops_three_rounds_after_its_lowest_out_of_bag_error(friedman):
    X, y = friedman
    weights = np.random.default_rng(0).random(len(y))
    settings = {"n_estimators": 1, "n_rounds": 400, "learning_rate": 0.5, "random_state": 0}
    full = BaggedBoostingRegressor(n_iter_no_change=None, **settings).fit(X, y, weights)
    [rows] = left_out(full, len(X))
    start = np.full(rows.sum(), np.average(y[~rows], weights=weights[~rows]))
    stages = np.cumsum([start, *(tree.predict(X[rows]) for tree in full.trees_[0])], axis=0)
    losses, best = (stages - y[rows]) ** 2 @ weights[rows], 0
    while (later := best + losses[best : best + 11].argmin()) > best:
        best = later
    stopped = BaggedBoostingRegressor(n_iter_no_change=10, **settings).fit(X, y, weights)
    assert (full.n_rounds_, stopped.n_rounds_) == (400, best + 3)
    assert_allclose(stopped.predict(X[rows]), stages[best + 3])


@pytest.mark.parametrize("kind", [BaggedBoostingRegressor, BaggedBoostingClassifier])
def test_same_bits_for_any_threads_backend_or_form_of_x(kind, three_classes):
    X, y = three_classes[0].astype(np.float32), three_classes[1]
    X[X < 0] = 0
    weights = np.random.default_rng(0).random(len(y))
    model = kind(3, n_rounds=60, max_features=0.5, init="ridge", random_state=1, n_jobs=1)
    expected = answers(model.fit(X, y, weights), X)
    assert_array_equal(answers(model, X[:1]), expected[:1])
    for n_jobs, form in [(2, np.asfortranarray(X, float)), (3, sparse.csr_array(X))]:
        assert_array_equal(
            answers(model.set_params(n_jobs=n_jobs).fit(form, y, weights), X), expected
        )
    assert_array_equal(model.predict(sparse.csc_array(X)), model.predict(X))
    with joblib.parallel_config("loky"):
        assert_array_equal(answers(model.set_params(n_jobs=2).fit(X, y, weights), X), expected)


def test_raw_frames_with_text_dates_and_gaps():
    random = np.random.default_rng(0)
    shop, size = random.choice(list("abcdef"), 900), random.normal(size=900)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 700, 900), "D")
    y = 3 * np.isin(shop, ["a", "e"]) + 2 * (day.day_of_week == 5) + np.where(size > 1, 4, size)
    X = pd.DataFrame({"shop": shop, "day": day, "size": np.where(size > 1, np.nan, size)})
    model = BaggedBoostingRegressor(derive=("calendar", "target_means"), init="ridge")
    assert model.set_params(random_state=0).fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.98
    assert 0 not in model_of(model).members.linear_terms[0].features  # Codes have no order.
    assert np.isfinite(model.predict([{"shop": "new", "day": None, "size": 1e300}])).all()


def test_groups_and_duplicate_rows_stay_in_one_fold(friedman):
    X, y = friedman
    groups = np.arange(len(y)) % 23
    is_out = left_out(BaggedBoostingRegressor(n_rounds=1).fit(X, y, groups=groups), len(y))
    assert_array_equal(is_out, is_out[:, groups])
    twice = BaggedBoostingRegressor(n_rounds=1).fit(np.tile(X, (2, 1)), np.tile(y, 2))
    assert_array_equal(*np.split(left_out(twice, 2 * len(y)), 2, axis=1))


def test_rows_of_weight_zero_have_no_effect(friedman):
    X, y = friedman
    weights = (np.arange(len(y)) % 3).astype(float)
    model = BaggedBoostingRegressor(n_rounds=30, init="ridge", random_state=0)
    expected = model.fit(X, y, weights).predict(X)
    other_X, other_y = np.where(weights[:, None], X, 99), np.where(weights, y, 1e200)
    assert_allclose(model.fit(other_X, other_y, 7 * weights).predict(X), expected, rtol=1e-9)


@pytest.mark.parametrize(("scale", "shift"), [(2.0**900, 0), (2.0**-900, 0), (1, 2.0**20)])
def test_the_units_of_the_data_do_not_matter(friedman, scale, shift):
    X, y = friedman[0], np.rint(friedman[1] * 64)
    model = BaggedBoostingRegressor(2, n_rounds=20, init="ridge", oob_score=False, random_state=0)
    expected, importances = model.fit(X, y).predict(X), model.feature_importances_
    model.fit(X / scale, y * scale + shift)
    assert_allclose((model.predict(X / scale) - shift) / scale, expected)
    assert_allclose(model.feature_importances_, importances, atol=1e-9)


def test_a_ridge_start_follows_a_line_and_stays_out_of_noise():
    random = np.random.default_rng(0)
    X = random.normal(size=(2400, 120))
    y = X[:, 100:] @ random.normal(size=20) + 0.1 * random.normal(size=2400)
    model = BaggedBoostingRegressor(init="ridge", n_rounds=5, random_state=0)
    assert model.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.995
    assert model.feature_importances_[100:].sum() > 0.99
    noise = random.normal(size=2400)
    assert model.fit(X[:60], noise[:60]).score(X[60:], noise[60:]) > -0.15


def test_probabilities_are_positive_even_where_the_classes_are_separate():
    X = np.random.default_rng(0).normal(size=(900, 3))
    y = np.array(["low", "middle", "high"])[np.digitize(X[:, 0], [-1, 1])]
    model = BaggedBoostingClassifier(init="ridge", random_state=0).fit(X[:600], y[:600])
    probabilities = model.predict_proba(X[600:])
    assert probabilities.min() > 0
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(model.predict(X[600:]), model.classes_[probabilities.argmax(axis=1)])
    assert log_loss(y[600:], probabilities) < 0.05


def test_balanced_class_weights_move_the_probabilities_to_a_half():
    X, y = np.zeros((200, 1)), np.arange(200) < 20
    for class_weight, expected in [(None, 0.1), ("balanced", 0.5)]:
        model = BaggedBoostingClassifier(class_weight=class_weight, subsample=1).fit(X, y)
        assert model.predict_proba(X[:1])[0, 1] == pytest.approx(expected)


@pytest.mark.parametrize("n_rows", [1, 2, 3])
def test_fewer_rows_than_folds(n_rows):
    X, y = np.arange(n_rows)[:, None], np.full(n_rows, 5.0)
    assert_array_equal(BaggedBoostingRegressor(n_rounds=4, init="ridge").fit(X, y).predict(X), y)
    assert_array_equal(BaggedBoostingClassifier(n_rounds=4).fit(X, y).predict_proba(X), 1)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_rounds": 0}, "'n_rounds' parameter"),
        ({"n_rounds": 10**9}, "at most 1,000,000"),
        ({"learning_rate": 0}, "'learning_rate' parameter"),
        ({"subsample": 1.5}, "'subsample' parameter"),
        ({"n_folds": 1}, "'n_folds' parameter"),
        ({"init": "zero"}, "'init' parameter"),
        ({"monotonic_cst": [1]}, "monotonic_cst has shape 1"),
    ],
)
def test_bad_parameters_are_named(friedman, params, message):
    with pytest.raises(ValueError, match=message):
        BaggedBoostingRegressor(**params).fit(*friedman)


def test_infinity_and_huge_sparse_x_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="infinity, in the column at position 1"):
        BaggedBoostingRegressor().fit([[0, 1], [1, np.inf]], [0, 1])
    monkeypatch.setattr(memory, "free_memory", lambda: 10**9)
    with pytest.raises(MemoryError, match=r"Boosting .* or a forest"):
        BaggedBoostingRegressor().fit(sparse.eye_array(20_000), np.arange(20_000))
