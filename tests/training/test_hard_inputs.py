"""Small inputs that have broken tree libraries."""

import numpy as np
import pandas as pd
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

from fastbag import BaggingClassifier, BaggingRegressor
from fastbag import RandomForestClassifier as Classifier
from fastbag import RandomForestRegressor as Regressor
from tests.helpers import assert_same_trees

STEP = np.array([0, 0, 0, 0, 0, 1, 1, 1.0])
AFTER_ONE = np.nextafter(1, 2)


def column(x):
    return np.asarray(x).reshape(len(x), -1)


def one_tree(x, y, sample_weight=None, **settings):
    return Regressor(1, bootstrap=False, **settings).fit(column(x), y, sample_weight)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([1e-9, 2e-9, 3e-9, 4e-9], [0, 0, 1, 1]),
        (1_700_000_000 + np.arange(4), [0, 0, 1, 1]),
        (1_700_000_000 * 10**9 + np.arange(4), [0, 0, 1, 1]),
        (np.arange(4, dtype=np.uint64) + np.uint64(2**63 + 5), [0, 1, 0, 1]),
        ([AFTER_ONE, np.nextafter(AFTER_ONE, 2)], [0, 1]),
        ([1e308, 1.6e308], [0, 1]),
        ([-1.7e308, 5e-324, 1e-323, 1.7e308], [0, 1, 2, 3]),
        *[(np.arange(8), y) for y in (STEP * 1e-170, STEP * 1e-9, STEP * 1e160, STEP + 1e12)],
        (np.arange(8), STEP * 5e-324),
        ([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]),
        ([7, 7, 7, nan, nan, nan], [0, 0, 0, 1, 1, 1]),
        (np.arange(5000), np.arange(5000) % 2),
    ],
)
def test_one_tree_reproduces_y(x, y):
    model = one_tree(x, y)
    assert_array_equal(model.predict(column(x)), y)
    assert np.isnan(x).any() or np.isfinite(model[0].tree_.threshold).all()


@pytest.mark.parametrize("y", [STEP * 1e-170, STEP * 1e160, STEP + 1e12])
@pytest.mark.parametrize("weights", [None, np.linspace(1, 1.1, 8)])
def test_a_stump_finds_the_step_at_any_scale(y, weights):
    assert_array_equal(one_tree(range(8), y, weights, max_depth=1).predict(column(range(8))), y)


def test_equal_targets_make_one_leaf():
    model = one_tree(range(50), [100.1] * 50)
    assert model[0].get_n_leaves() == 1
    assert model.predict([[3]]) == 100.1


def test_infinity_is_accepted_at_predict():
    assert_array_equal(one_tree([1, 2, 3, 4], [0, 0, 1, 1]).predict([[-inf], [inf]]), [0, 1])


def test_the_threshold_is_the_midpoint():
    assert_array_equal(one_tree([0, 1, 100, 101], [0, 0, 1, 1]).predict([[50], [51]]), [0, 1])


def test_two_levels_make_four_even_leaves():
    predictions = one_tree(range(8), range(8), max_depth=2).predict(column(range(8)))
    assert_array_equal(predictions, np.repeat([0.5, 2.5, 4.5, 6.5], 2))


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        ([[1], [2]], [0, nan], "y contains NaN"),
        ([[1], [2]], [0, inf], "y contains infinity"),
        ([[1], [2]], [0, 1e300], "would overflow"),
        ([[1, 1], [2, -inf]], [0, 1], "infinity, in the column at position 1"),
        (np.empty((0, 1)), [], "0 sample"),
        ([[1], [2]], [0, 1, 2], "X has 2 rows and y has 3"),
        (column([0, 2**62, 2**62 + 1]), [0, 1, 2], "would merge"),
    ],
)
def test_bad_training_data_is_refused_with_the_cause(X, y, cause):
    with pytest.raises(ValueError, match=cause):
        Regressor().fit(X, y)


def test_a_wrong_column_count_is_refused():
    with pytest.raises(ValueError, match=r"X has 2 features, but .* is expecting 1"):
        one_tree([1, 2], [0, 1]).predict(np.ones((1, 2)))


def test_missing_rows_go_where_they_fit():
    x = [nan, nan, 10, 20, 30, 40]
    model = one_tree(x, [1, 3, 2, 2, 10, 10], max_depth=1)
    assert_array_equal(model.predict(column(x)), [2, 2, 2, 2, 10, 10])


@pytest.mark.parametrize(
    ("y", "weights", "expected"), [(STEP, None, 0), (STEP[::-1], None, 0), (STEP, 1 + 9 * STEP, 1)]
)
def test_unseen_nan_follows_the_heavier_child(y, weights, expected):
    assert one_tree(range(8), y, weights).predict([[nan]]) == expected


def test_text_is_split_and_an_unseen_level_is_missing():
    X, y = pd.DataFrame({"x": list("abcd") * 2}), [0, 1, 0, 1] * 2
    model = Regressor(1, bootstrap=False).fit(X, y)
    assert_array_equal(model.predict(X), y)
    assert model.predict(pd.DataFrame({"x": ["d"]})) == 1
    assert model.predict(pd.DataFrame({"x": ["e"]})) == model.predict(pd.DataFrame({"x": [None]}))


def test_a_unique_id_does_not_flatter_the_out_of_bag_score():
    X = pd.DataFrame({"id": [f"row {number}" for number in range(500)]})
    y = np.random.default_rng(0).normal(size=500)
    assert Regressor(oob_score=True, random_state=0).fit(X, y).oob_score_ < 0.02


@pytest.mark.parametrize("kind", [Regressor, BaggingRegressor])
@pytest.mark.parametrize("weight", [None, np.full(100, 0.01), np.linspace(0.01, 0.02, 100)])
@pytest.mark.parametrize(("share", "draws"), [(0.001, 1), (0.29, 29), (1.0, 100), (0.505, 50)])
def test_max_samples_is_a_share_of_the_rows(kind, weight, share, draws):
    model = kind(n_estimators=2, max_samples=share).fit(column(range(100)), range(100), weight)
    assert [len(rows) for rows in model.estimators_samples_] == [draws, draws]


def test_large_bootstrap_counts_do_not_overflow():
    model = Regressor(3, max_samples=2000, random_state=0).fit([[0], [1]], [0, 1])
    for tree, rows in zip(model, model.estimators_samples_, strict=True):
        assert_array_equal(tree.tree_.weighted_n_node_samples, [2000, *np.bincount(rows)])


def test_weights_are_applied_once():
    model = Regressor(2000, random_state=0).fit([[0], [0]], [0, 10], [9, 1])
    assert model.predict([[0]]) == pytest.approx(1, abs=0.2)


def test_a_row_of_no_weight_has_no_effect():
    model = one_tree(range(1, 6), [1, 1, 1, 1, 1000], [1, 1, 1, 1, 0])
    assert_array_equal(model.predict(column(range(8))), 1)


def test_constant_columns_do_not_use_up_max_features():
    y = np.arange(40) % 2
    X = np.column_stack([np.ones((40, 9)), y])
    model = Classifier(20, max_features=1, bootstrap=False).fit(X, y)
    assert_array_equal(model.predict_proba(X)[:, 1], y)


def test_the_last_feature_is_drawn_as_often_as_any():
    random = np.random.default_rng(0)
    y = random.integers(0, 2, 100)
    X = np.column_stack([random.random((100, 9)), y])
    model = Classifier(2000, max_features=5, max_depth=1, random_state=0).fit(X, y)
    assert 0.45 < np.mean([tree.tree_.feature[0] == 9 for tree in model]) < 0.55


def test_tied_features_are_chosen_equally_often():
    x = np.arange(100.0)
    model = Regressor(300, random_state=0).fit(np.column_stack([x, -x, x]), np.sin(x / 20))
    np.testing.assert_allclose(model.feature_importances_, 1 / 3, atol=0.06)


def test_a_class_that_some_bags_lack_keeps_its_column():
    X = column(range(21))
    model = BaggingClassifier(n_estimators=15, random_state=0).fit(
        X, ["z"] * 10 + ["a"] * 10 + ["m"]
    )
    assert_array_equal(model.classes_, ["a", "m", "z"])
    assert_array_equal(model.predict_proba(X).argmax(axis=1)[[0, 15, 20]], [2, 0, 1])
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_rows_in_every_bag_are_nan_and_unscored():
    x = np.arange(20)
    with pytest.warns(UserWarning, match="in every bag"):
        model = Regressor(2, oob_score=True, random_state=0).fit(column(x), 100 + x)
    in_both = np.isin(x, np.intersect1d(*model.estimators_samples_))
    assert_array_equal(np.isnan(model.oob_prediction_), in_both)
    assert ((model.oob_prediction_ >= 100) & (model.oob_prediction_ <= 119))[~in_both].all()
    assert model.oob_score_ > 0.5


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
def test_a_class_that_is_never_out_of_bag_is_named():
    X, y = np.random.default_rng(0).random((300, 3)), ["rare"] * 6 + ["usual"] * 294
    with pytest.warns(UserWarning, match=r"\['rare'\]"):
        model = Classifier(40, class_weight="balanced", oob_score=True, random_state=0).fit(X, y)
    assert np.isnan(model.oob_score_)


def test_no_group_is_both_in_and_out_of_a_bag():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), 5)
    X, y = random.random((40, 3))[groups], random.random(40)[groups]
    model = Regressor(oob_score=True, random_state=0).fit(X, y, groups=groups)
    for rows in model.estimators_samples_:
        assert not np.ptp(np.bincount(rows, minlength=200).reshape(40, 5), axis=1).any()
    assert model.oob_score_ < 0.3 < model.fit(X, y).oob_score_


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize("kind", [Regressor, BaggingRegressor])
@pytest.mark.parametrize("seed", [lambda: 4, lambda: np.random.RandomState(4)])
def test_a_warm_start_equals_a_fresh_fit(friedman, kind, seed):
    settings = {"oob_score": True, "max_features": 0.5}
    warm = kind(n_estimators=3, warm_start=True, random_state=seed(), **settings).fit(*friedman)
    warm.set_params(n_estimators=8).fit(*friedman)
    fresh = kind(n_estimators=8, random_state=seed(), **settings).fit(*friedman)
    assert_same_trees(warm, fresh)
    for name in ("oob_score_", "oob_prediction_", "oob_error_curve_", "estimators_samples_"):
        assert_array_equal(getattr(warm, name), getattr(fresh, name))
