"""A sweep reads every number of members and of rounds off one fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastbag import BaggedBoostingClassifier, BaggedBoostingRegressor, SweepCV, bias_variance
from tests.sweep.helpers import assert_same_search

GRID = {"n_estimators": [1, 2, 6], "n_rounds": [1, 7, 20, 60]}
MSE = "neg_mean_squared_error"


def regressor(**params):
    return BaggedBoostingRegressor(learning_rate=0.5, n_iter_no_change=4, random_state=0, **params)


@pytest.mark.parametrize("weights", [None, np.arange(400) % 5])
def test_regression_scores_equal_a_grid_search(friedman, weights):
    grid, metadata = GRID | {"max_depth": [1, 3]}, {"sample_weight": weights}
    scoring = [MSE, "r2", "neg_median_absolute_error"]
    model = regressor(init="ridge")
    assert_same_search(model, grid, *friedman, 6, metadata, scoring=scoring, refit="r2")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classification_scores_equal_a_grid_search(three_classes, n_classes):
    X, y = three_classes
    model = BaggedBoostingClassifier(learning_rate=0.5, n_iter_no_change=4, random_state=0)
    scoring = ["accuracy", "neg_log_loss", "neg_brier_score", "roc_auc_ovr"]
    assert_same_search(model, GRID, X, y % n_classes, 3, scoring=scoring, refit=False)


def test_a_pipeline_and_a_custom_scorer_share_fits_too(friedman):
    grid = {f"baggedboostingregressor__{name}": values for name, values in GRID.items()}
    assert_same_search(make_pipeline(StandardScaler(), regressor()), grid, *friedman, 3)
    assert_same_search(regressor(), GRID, *friedman, 3, scoring=lambda m, X, y: m.n_rounds_.sum())


def test_out_of_bag_scores_equal_those_of_separate_fits(friedman):
    grid = GRID | {"n_estimators": [5, 10]}
    search = SweepCV(regressor(), grid, cv="oob").fit(*friedman)
    fits = [regressor(**params).fit(*friedman) for params in search.cv_results_["params"]]
    assert_allclose(search.cv_results_["mean_test_score"], [fit.oob_score_ for fit in fits])
    assert search.n_fits_ == 1


def test_a_checkpoint_resumes_and_tells_other_settings_apart(friedman, tmp_path):
    search = SweepCV(regressor(), GRID, cv=3, refit=False, checkpoint=tmp_path / "sweep")
    expected = search.fit(*friedman).cv_results_["mean_test_score"]
    again = clone(search).fit(*friedman)
    assert again.n_resumed_ == again.n_fits_ == 3
    assert_allclose(again.cv_results_["mean_test_score"], expected)
    for change in {"subsample": 0.5}, {"n_folds": 3}, {"init": "ridge"}, {"n_iter_no_change": 2}:
        other = clone(search).set_params(estimator=regressor().set_params(**change))
        fresh = clone(other).set_params(checkpoint=None).fit(*friedman)
        assert_allclose(*(s.cv_results_["mean_test_score"] for s in (other.fit(*friedman), fresh)))


@pytest.mark.parametrize("options", [{}, {"race": True}, {"n_seeds": 2}, {"choose": "settings"}])
def test_the_summary_and_the_records_cover_rounds(friedman, options):
    grid = {"n_estimators": [1, 3, 5], "n_rounds": [2, 60], "max_depth": [1, 2]}
    search = SweepCV(regressor(), grid, scoring=MSE, cv=3, **options).fit(*friedman)
    assert search.best_params_["n_rounds"] == 60
    assert "n_rounds" in str(search.summary())
    assert "nan" not in str(search.summary())
    assert {record["n_rounds"] for record in search.results()} == {2, 60}


def test_bias_and_variance_need_independent_members(friedman):
    with pytest.raises(TypeError, match="independent"):
        bias_variance(regressor(), {"n_estimators": [2]}, *friedman)
