"""`predict_standard_error` agrees with refits to fresh samples, and with its own definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LinearRegression

import fastbag
from benchmarks.standard_errors import CASES, variance_ratio
from fastbag import RandomForestClassifier, RandomForestRegressor
from fastbag.evaluation import jackknife

few_trees = pytest.mark.filterwarnings("ignore:These standard errors are only rough")


@pytest.mark.parametrize("case", CASES)
def test_with_1000_trees_on_300_rows_the_variance_is_within_a_factor_of_one_and_a_half(case):
    assert 1 / 1.5 < variance_ratio(CASES[case], 300, 1000, n_refits=30, n_estimates=8) < 1.5


@pytest.mark.parametrize(
    "params", [{}, {"max_samples": 0.3}, {"max_samples": 0.7, "bootstrap": False}]
)
def test_a_bagged_mean_has_the_standard_error_of_a_mean(params):
    y = np.random.default_rng(0).normal(size=100)
    model = fastbag.BaggingRegressor(n_estimators=8000, random_state=0, **params)
    [found] = model.fit(np.zeros((100, 1)), y).predict_standard_error([[0]])
    assert found == pytest.approx(y.std() / 10, rel=0.08)


def test_a_weighted_mean_has_the_sandwich_standard_error():
    y, weights = np.random.default_rng(0).normal(size=100), np.arange(100) % 4 * 1.0
    model = RandomForestRegressor(8000, random_state=0).fit(np.zeros((100, 1)), y, weights)
    influences = weights / weights.sum() * (y - np.average(y, weights=weights))
    assert model.predict_standard_error([[0]]) == pytest.approx(np.linalg.norm(influences), rel=0.1)


def test_members_that_scikit_learn_fits_get_the_error_of_a_linear_regression():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(100, 1)), random.normal(size=100)
    model = fastbag.BaggingRegressor(LinearRegression(), 400, random_state=0).fit(X, y)
    assert_allclose(model.predict_standard_error([[0], [3]]), [0.1, 0.1 * 10**0.5], rtol=0.3)


@few_trees
@pytest.mark.parametrize("n_trees", [10, 300])
def test_a_row_gets_a_positive_error_that_no_other_row_changes(friedman, n_trees, tmp_path):
    (X, y), new = friedman, np.random.default_rng(0).random((2000, 7))
    RandomForestRegressor(n_trees, random_state=0).fit(X, y).save(tmp_path / "model")
    model = fastbag.load(tmp_path / "model")
    errors = model.predict_standard_error(new)
    assert ((errors > 0) & (errors < 2 * y.std())).all()
    assert_allclose(model.predict_standard_error(new[:1]), errors[:1], rtol=1e-4)
    assert_allclose(model.predict_standard_error(sparse.csr_array(new[:9])), errors[:9], rtol=1e-4)


@few_trees
def test_errors_have_the_shape_and_the_scale_of_the_predictions(mixed_table, three_classes):
    X, y = mixed_table
    model = RandomForestRegressor(30, random_state=0).fit(X, np.c_[y * 2.0**900, np.ones(400)])
    errors = model.predict_standard_error(X)
    assert 0.01 < np.median(errors[:, 0]) / 2.0**900 < 1
    assert_array_equal(errors[:, 1], 0)
    model = RandomForestClassifier(30).fit(*three_classes)
    assert model.predict_standard_error(three_classes[0]).shape == (400, 3)
    errors = model.fit(X, y > 2).predict_standard_error(X)
    assert_array_equal(errors[:, 0], errors[:, 1])


@few_trees
def test_many_classes_get_the_same_errors_without_a_table_of_all_nodes(three_classes, monkeypatch):
    X, model = three_classes[0], RandomForestClassifier(30).fit(*three_classes)
    expected = model.predict_standard_error(X)
    monkeypatch.setattr(jackknife, "_MAX_DENSE_VALUES", 2)
    assert_allclose(model.predict_standard_error(X), expected, rtol=1e-4)


def test_the_number_of_trees_that_the_warning_names_is_enough(friedman, recwarn):
    X, y = friedman
    with pytest.warns(UserWarning, match="400 rows need about 600 trees, and the model has 100"):
        RandomForestRegressor(random_state=0).fit(X, y).predict_standard_error(X)
    RandomForestRegressor(600).fit(X, y).predict_standard_error(X)
    RandomForestRegressor(200).fit(X, y, groups=np.arange(400) // 10).predict_standard_error(X)
    assert not recwarn


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (RandomForestRegressor(2), "need about 600 trees, not 2"),
        (fastbag.ExtraTreesRegressor(5), "bootstrap=True"),
        (fastbag.BaggedBoostingRegressor(n_rounds=3), "independent bags"),
        (fastbag.AutoForestRegressor(10), "independent bags"),
    ],
)
def test_models_whose_bags_cannot_show_the_variance_are_refused(friedman, model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*friedman).predict_standard_error(friedman[0])


def test_a_warm_start_counts_only_on_the_same_rows(friedman):
    X, y = friedman[0][:50], friedman[1][:50]
    model = RandomForestRegressor(100, warm_start=True, random_state=0).fit(X, y)
    errors = model.set_params(n_estimators=300).fit(X, y).predict_standard_error(X)
    fresh = RandomForestRegressor(300, random_state=0).fit(X, y)
    assert_allclose(errors, fresh.predict_standard_error(X), rtol=1e-4)
    with pytest.raises(ValueError, match="same rows"):
        model.set_params(n_estimators=310).fit(*friedman).predict_standard_error(X)
