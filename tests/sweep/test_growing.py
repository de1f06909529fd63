"""A sweep does no work twice: not after its grid has changed, and not for equal settings."""

import joblib
import numpy as np
import pytest
from numpy.testing import assert_equal
from sklearn import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from fastbag import BaggingRegressor, RandomForestClassifier, SweepCV
from fastbag import RandomForestRegressor as Regressor
from fastbag.training.growing import TreeLearner
from tests.sweep.helpers import assert_same_search

GRID = {"n_estimators": [4, 12], "max_depth": [2, 5], "max_features": [2, 4]}
MODEL = Regressor(random_state=0)


@pytest.fixture
def grown(monkeypatch):
    """The trees and the depth of each fit, apart from the single trees that check a checkpoint."""
    fits, fit = [], TreeLearner.fit

    def recorded(learner, dataset, sampling, members, *others):
        if members.stop > 1:
            fits.append((members.stop - members.start, learner.settings.max_depth))
        return fit(learner, dataset, sampling, members, *others)

    monkeypatch.setattr(TreeLearner, "fit", recorded)
    return fits


def figures(search):
    results = {name: values for name, values in search.cv_results_.items() if "time" not in name}
    return results, list(search.summary())


@pytest.mark.parametrize("cv", [2, "oob", ShuffleSplit(1, test_size=0.3, random_state=0)])
@pytest.mark.parametrize(
    ("change", "new_fits"),
    [
        ({"max_depth": [2, 3, 5]}, [(12, 3), (12, 3)]),
        ({"max_depth": [5]}, []),
        ({"max_depth": [5, 2]}, []),
        ({"max_features": [1, 2, 4]}, [(12, 5)]),
        ({"max_features": [4]}, []),
        ({"max_features": [4], "max_depth": [2]}, []),
        ({"n_estimators": [4, 6, 12]}, [(6, 5), (6, 5)]),
        ({"n_estimators": [4, 12, 20]}, [(20, 5), (20, 5)]),
        ({"min_samples_split": [2]}, []),
        ({"min_samples_split": [2, 9], "max_depth": [2]}, [(12, 2), (12, 2)]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*candidates")
def test_another_grid_does_only_its_new_work(friedman, tmp_path, grown, cv, change, new_fits):
    search = SweepCV(MODEL, GRID, cv=cv, refit=False, checkpoint=tmp_path).fit(*friedman)
    grown.clear()
    search.set_params(param_grid=GRID | change).fit(*friedman)
    assert grown == new_fits * search.n_splits_
    assert search.n_fits_ - search.n_resumed_ == len(grown)
    fresh = clone(search).set_params(checkpoint=None).fit(*friedman)
    if (
        cv == "oob"
    ):  # Its count of out-of-bag trees comes from a sample of the bags that were drawn.
        votes = [each.cv_results_.pop("oob_votes") for each in (search, fresh)]
        assert votes[0] == pytest.approx(votes[1], rel=0.05)
    assert_equal(figures(search), figures(fresh))


def test_fewer_trees_keep_their_scores_and_get_standard_errors(friedman, tmp_path, grown):
    grid = {"n_estimators": [10, 40], "max_depth": [3, 6]}
    search = SweepCV(MODEL, grid, refit=False, checkpoint=tmp_path).fit(*friedman)
    grown.clear()
    search.set_params(param_grid=grid | {"n_estimators": [10]}).fit(*friedman)
    assert grown == []
    ours, fresh = (
        search.summary(),
        clone(search).set_params(checkpoint=None).fit(*friedman).summary(),
    )
    assert [row["score"] for row in ours] == [row["score"] for row in fresh]
    assert ours[1]["standard_error"] == pytest.approx(fresh[1]["standard_error"], rel=0.3)
    assert not any("seed" in line for line in ours.advice())


def test_a_single_setting_can_be_compared_later(friedman, tmp_path):
    search = SweepCV(MODEL, {"max_depth": [2]}, cv=2, refit=False, checkpoint=tmp_path)
    search.fit(*friedman).set_params(param_grid={"max_depth": [2, 4]}).fit(*friedman)
    assert_equal(figures(search), figures(clone(search).set_params(checkpoint=None).fit(*friedman)))


def test_more_seeds_reuse_the_first_ones(friedman, tmp_path):
    search = SweepCV(MODEL, GRID, cv=2, refit=False, checkpoint=tmp_path).fit(*friedman)
    search.set_params(n_seeds=3).fit(*friedman)
    assert (search.n_fits_, search.n_resumed_) == (12, 4)


def test_a_wrapper_repeats_only_its_first_split(friedman, tmp_path, grown):
    wrapper = type("Wrapper", (Pipeline,), {})([("m", Regressor(6, random_state=0))])
    search = SweepCV(wrapper, {"m__max_depth": [2, 5]}, cv=3, refit=False, checkpoint=tmp_path)
    search.fit(*friedman)
    grown.clear()
    search.set_params(param_grid={"m__max_depth": [3, 5]}).fit(*friedman)
    assert grown == [(6, 5), (6, 3), (6, 3)]
    assert_equal(figures(search), figures(clone(search).set_params(checkpoint=None).fit(*friedman)))


def test_a_changed_scorer_is_noticed_on_a_grid_that_has_changed_too(friedman, tmp_path):
    penalty = [0]

    def scorer(model, X, y):
        return model.score(X, y) - penalty[0] * (model.max_depth == 5)

    search = SweepCV(MODEL, GRID, cv=2, scoring=scorer, refit=False, checkpoint=tmp_path)
    search.fit(*friedman)
    penalty[0] = 1
    search.set_params(param_grid=GRID | {"max_depth": [3, 5]}).fit(*friedman)
    assert search.n_resumed_ == 0
    assert_equal(figures(search), figures(clone(search).set_params(checkpoint=None).fit(*friedman)))


def test_an_invalid_value_is_not_served_by_an_equal_valid_one(friedman, tmp_path):
    search = SweepCV(MODEL, {"min_samples_split": [1.0, 2]}, cv=2, checkpoint=tmp_path)
    search.fit(*friedman).set_params(param_grid={"min_samples_split": [1, 2]})
    with pytest.warns(Warning, match="2 fits or scores failed"):
        assert np.isnan(search.fit(*friedman).cv_results_["mean_test_score"][0])


@pytest.mark.parametrize(
    ("model", "grid", "n_distinct"),
    [
        (Regressor(), {"max_features": [2, 0.3, "sqrt", "log2", 0.4, 3, 7, 1.0, None]}, 3),
        (Regressor(), {"min_samples_leaf": [2, 0.01, 0.009, 3], "max_depth": [2, None]}, 2),
        (Regressor(), {"max_samples": [None, 1.0, 200, 0.5, 100]}, 2),
        (BaggingRegressor(), {"max_features": [0.3, 2, 0.5, 7, 1.0]}, 3),
        (BaggingRegressor(max_features=7), {"bootstrap_features": [False, True]}, 2),
        (BaggingRegressor(Ridge()), {"estimator__alpha": [1, 2]}, 2),
        (RandomForestClassifier(), {"criterion": ["gini", "entropy", "log_loss"]}, 2),
    ],
)
def test_settings_that_give_the_same_trees_share_a_fit(friedman, model, grid, n_distinct):
    X, y = friedman
    y = y > 14 if isinstance(model, RandomForestClassifier) else y
    model.set_params(n_estimators=3, random_state=0)
    assert_same_search(model, grid, X, y, fits=2 * n_distinct, cv=2)


def test_equal_settings_share_a_fit_in_a_pipeline_a_checkpoint_and_processes(friedman, tmp_path):
    model, values = Regressor(3, random_state=0), [2, "sqrt", 4]
    grid = {"randomforestregressor__max_features": values}
    assert_same_search(make_pipeline(StandardScaler(), model), grid, *friedman, fits=6)
    expected = assert_same_search(model, {"max_features": values}, *friedman, fits=6)
    for n_resumed in (0, 6):
        search = clone(expected).set_params(checkpoint=tmp_path).fit(*friedman)
        assert (search.n_fits_, search.n_resumed_) == (6, n_resumed)
        assert_equal(figures(search), figures(expected))
    for value in values:  # Each has its own copy of the scores.
        search.set_params(param_grid={"max_features": [value]}).fit(*friedman)
        assert (search.n_fits_, search.n_resumed_) == (3, 3)
    with joblib.parallel_config(backend="loky", n_jobs=2):
        assert SweepCV(model, {"max_features": values}, cv=3).fit(*friedman).n_fits_ == 6


def test_a_scorer_that_reads_the_parameters_gets_each_setting(friedman):
    def scorer(model, X, y):
        return float(model.max_features == "sqrt")

    grid = {"max_features": [2, "sqrt"]}
    assert_same_search(Regressor(2, random_state=0), grid, *friedman, fits=6, scoring=scorer)
