"""The forests that tune themselves."""

import pickle
import re
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import clone
from sklearn.base import is_classifier
from sklearn.datasets import make_classification, make_friedman1
from sklearn.metrics import brier_score_loss, log_loss, mean_squared_error
from sklearn.model_selection import TimeSeriesSplit

import fastbag
from fastbag import AutoForestClassifier, AutoForestRegressor
from fastbag.data import features
from fastbag.estimators.base import model_of
from fastbag.evaluation.predictions import OutOfBagPredictions
from fastbag.training.growing import TreeLearner
from fastbag.tuning.candidates import SHRINKAGES
from tests.helpers import assert_same_trees, examples, problems, slow_except

pytestmark = pytest.mark.filterwarnings("error")
AUTO = {False: AutoForestRegressor, True: AutoForestClassifier}
PLAIN = {False: fastbag.RandomForestRegressor, True: fastbag.RandomForestClassifier}


def table(classes, n_rows, seed=0, noise=1.0):
    if classes:
        return make_classification(
            n_rows, 8, n_informative=5, n_classes=3, flip_y=noise / 20, random_state=seed
        )
    return make_friedman1(n_rows, 7, noise=noise, random_state=seed)


def error(model, X, y):
    if is_classifier(model):
        return brier_score_loss(y, model.predict_proba(X), labels=model.classes_)
    return mean_squared_error(y, model.predict(X))


@pytest.fixture(scope="module", params=["regression", "classification"])
def tuned(request):
    """A forest alone. test_blending.py has the same checks for a blend."""
    classes = request.param == "classification"
    X, y = table(classes, 3000)
    settings = {} if classes else {"quantiles": True}
    model = AUTO[classes](boosting=False, random_state=0, **settings).fit(X[:800], y[:800])
    return model, X[:800], y[:800], X[800:], y[800:]


def test_it_beats_a_default_forest_and_knows_about_how_good_it_is(tuned):
    model, X, y, *new = tuned
    default = PLAIN[is_classifier(model)](random_state=0).fit(X, y)
    assert error(model, *new) < 0.92 * error(default, *new)
    assert -model.best_score_ == pytest.approx(error(model, *new), rel=0.2)
    results = pd.DataFrame(model.search_results_)
    assert results.params[0] == model.best_params_
    assert results.trees.is_monotonic_decreasing
    assert results.trees.sum() < 100 * len(results) / 2


def test_the_winner_is_the_forest_of_its_parameters(tuned):
    model, X, y, *_ = tuned
    params, task = model.best_params_, "Classifier" if is_classifier(model) else "Regressor"
    family = {"best": "RandomForest", "random": "ExtraTrees"}[params.pop("splitter")]
    assert_same_trees(model, getattr(fastbag, family + task)(**params, random_state=0).fit(X, y))


def test_ranks_are_shared_and_no_tree_is_grown_twice(friedman):
    with (
        mock.patch.object(features, "rank_columns", side_effect=features.rank_columns) as ranked,
        mock.patch.object(TreeLearner, "fit", autospec=True, side_effect=TreeLearner.fit) as grown,
    ):
        model = AutoForestRegressor(random_state=0).fit(*friedman)
    assert ranked.call_count == 1
    batches = [call.args[3] for call in grown.call_args_list]
    assert sum(b.stop - b.start for b in batches) == sum(model.search_results_["trees"])


def test_every_answer_is_calibrated(tuned):
    model, X, y, new, truth = tuned
    if is_classifier(model):
        final, stages = model.predict_proba(new), model.staged_predict_proba(new)
        raw = np.mean([tree.predict_proba(new) for tree in model], axis=0)
        raised = raw ** model_of(model).calibration.exponent
        assert_allclose(final, raised / raised.sum(axis=1, keepdims=True))
        assert model.error_curve(new, truth)[-1] == pytest.approx(1 - model.score(new, truth))
        curve = model.error_curve(new, truth, metric=log_loss)
        assert curve[-1] == pytest.approx(log_loss(truth, final))
        assert brier_score_loss(y, model.oob_decision_function_) == pytest.approx(
            -model.best_score_
        )
    else:
        final, stages = model.predict(new), model.staged_predict(new)
        raw = np.mean([tree.predict(new) for tree in model], axis=0)
        errors = [mean_squared_error(truth, stage) for stage in model.staged_predict(new)]
        assert_allclose(model.error_curve(new, truth), errors)
        assert_allclose(np.polyfit(model.oob_prediction_, y, 1), [1, 0], atol=0.01)
        assert model.oob_error_curve_[-1] == pytest.approx(-model.best_score_)
        lower, upper = model.predict_interval(new, 0.8)
        assert np.mean((lower <= truth) & (truth <= upper)) == pytest.approx(0.8, abs=0.06)
    assert np.abs(final - raw).max() > 0.05
    assert_array_equal(list(stages)[-1], final)
    assert model.oob_permutation_importance(X, y).mean.shape == model.feature_importances_.shape


def test_it_saves_pickles_and_predicts_from_a_shell(tuned, cli):
    model, *_, new, _ = tuned
    model.save("model")
    for copy in (fastbag.load("model"), pickle.loads(pickle.dumps(model))):
        assert type(copy) is type(model)
        assert copy.get_params() == model.get_params()
        assert copy.search_results_ == model.search_results_
        assert error(copy, *tuned[3:]) == error(model, *tuned[3:])
    np.savetxt("new.csv", new[:50], delimiter=",")
    found = cli("predict", "model", "new.csv")[1].split()[1:]
    assert_allclose([*map(float, found)], model.predict(new[:50]))


@pytest.mark.parametrize("cv", ["oob", 3])
@pytest.mark.parametrize("n_rows", slow_except([300, 20_000], 300))
def test_any_number_of_threads_and_any_form_of_x_give_the_same_model(n_rows, cv):
    X, y = table(False, n_rows)
    X = X * (X > 0.5)
    models = [
        AutoForestRegressor(9, cv=cv, n_jobs=n_jobs, random_state=1).fit(form(X), y)
        for n_jobs, form in [(1, np.array), (3, np.array), (2, sparse.coo_array)]
    ]
    for model in models[1:]:
        assert model.search_results_ == models[0].search_results_
        assert_array_equal(model.predict(X), models[0].predict(X))


@examples(30)
@given(problems([12, 150]))
def test_out_of_bag_predictions_are_those_of_the_shrunk_trees(problem):
    model, X, y, weights = problem
    forest = model_of(model.set_params(n_estimators=3).fit(X, y, weights)).forest
    counts, every = np.zeros((3, len(X)), np.int32), np.ones(len(X), bool)
    counts[1, ::2] = 1
    out_of_bag, centre = counts[:, :, None] == 0, 0 if is_classifier(model) else y.mean()
    scale = 1 if is_classifier(model) else np.abs(y - centre).max() or 1
    for shrinkages in (SHRINKAGES, SHRINKAGES[:1]):
        found = OutOfBagPredictions(
            len(X), forest.n_values, shrinkages, lambda v: (v - centre) / scale
        )
        found.add(forest, X, slice(0, len(X)), counts, 2)
        means = found.means(every)
        variances = found.excess_loss(every, means, np.inf) * found.tree_counts
        for shrinkage, mean, variance in zip(shrinkages, means, variances, strict=True):
            trees = [forest[k : k + 1].with_shrinkage(shrinkage) for k in range(3)]
            per_tree = (np.array([tree.mean(X, 1) for tree in trees]) - centre) / scale
            assert_allclose(mean.T, per_tree.mean(axis=0, where=out_of_bag), atol=1e-8)
            assert_allclose(
                variance, per_tree.var(axis=0, ddof=1, where=out_of_bag).sum(axis=1), atol=1e-8
            )


def test_predictions_stay_within_the_targets_that_have_weight():
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 6))
    y, weights = np.clip(X.sum(axis=1), -3, 3), np.ones(600)
    y[0], weights[0] = 50, 0
    model = AutoForestRegressor(random_state=0).fit(X, y, weights)
    found = model.predict(np.r_[X, np.full((1, 6), 9), np.full((1, 6), -9)])
    assert (found.min(), found.max()) == (-3, 3)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_size_of_the_targets_changes_no_choice(friedman, scale):
    X, y = friedman
    usual, scaled = (AutoForestRegressor(20, random_state=0).fit(X, y * k) for k in (1, scale))
    assert scaled.best_params_ == usual.best_params_
    assert scaled.oob_score_ == pytest.approx(usual.oob_score_, abs=0.01)


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize(
    "related", ["duplicates", "duplicates in folds", "groups", "groups in folds"]
)
def test_duplicate_and_related_rows_do_not_steer_it_to_overfit(classes, related):
    X, y = table(classes, 3300, noise=14)
    rows = np.random.default_rng(0).permutation(np.arange(1500) // 5)
    is_grouped = "groups" in related
    jitter = np.random.default_rng(1).normal(size=(1500, X.shape[1])) * 1e-6 * is_grouped
    model = AUTO[classes](cv=4 if "folds" in related else "oob", random_state=0)
    model.fit(X[rows] + jitter, y[rows], groups=rows if is_grouped else None)
    found = error(model, X[300:], y[300:])
    assert found < error(PLAIN[classes](random_state=0).fit(X[:300], y[:300]), X[300:], y[300:])
    assert -model.best_score_ > 0.75 * found


@pytest.mark.parametrize("light", [1e-3, 1.3e-3])
def test_weights_decide_which_rows_it_serves(light):
    X, y = table(False, 1500)
    is_light = np.arange(1500) % 2 == 0
    weights = np.where(is_light, light, 1) * 5
    model = AutoForestRegressor(random_state=0).fit(X, np.where(is_light, -y, y), weights)
    assert model.score(*table(False, 500, seed=1)) > 0.7
    assert np.isfinite(model.oob_score_)


def test_a_scorer_chooses_and_gets_rows_labels_and_weights(three_classes):
    X, y = pd.DataFrame(three_classes[0]), np.array(list("abc"))[three_classes[1]]

    def least_sure(estimator, rows, labels, sample_weight):
        assert_array_equal(labels, y[rows.index])
        assert_allclose(sample_weight, (1 + rows.index % 2) / 2)
        return -estimator.predict_proba(rows).max(axis=1).mean()

    model = AutoForestClassifier(scoring=least_sure, random_state=0).fit(X, y, 1 + X.index % 2)
    assert model.best_params_["shrinkage"] >= SHRINKAGES[-1]
    assert model.predict_proba(X).max(axis=1).mean() == pytest.approx(-model.best_score_, abs=0.02)
    with pytest.raises(ValueError, match="takes no sample_weight"):
        model.set_params(scoring=lambda estimator, X, y: 0).fit(X, y, 1 + X.index % 2)


def test_rows_in_time_order_are_scored_on_their_future(tmp_path):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"when": pd.date_range("2024-01-01", periods=2400, freq="h")})
    y = 3 * (X.when.dt.hour > 8) + np.repeat(random.normal(size=240), 10)
    by_time, by_bag = (
        AutoForestRegressor(cv=cv, random_state=0).fit(X[:1800], y[:1800])
        for cv in (TimeSeriesSplit(4), "oob")
    )
    found = error(by_time, X[1800:], y[1800:])
    assert by_time.best_params_["derive"] == ("calendar",)
    assert found < 0.9 * error(by_bag, X[1800:], y[1800:])
    assert -by_time.best_score_ == pytest.approx(found, rel=0.3)
    by_time.save(tmp_path / "model")
    with pytest.raises(ValueError, match="TimeSeriesSplit, which was not saved"):
        clone(fastbag.load(tmp_path / "model")).fit(X, y)


def test_target_means_are_taken_where_they_help():
    random = np.random.default_rng(0)
    levels = random.integers(300, size=(4000, 2))
    X = pd.DataFrame({name: [f"k{k}" for k in levels[:, at]] for at, name in enumerate("ab")})
    y = random.normal(size=300)[levels].sum(axis=1) + random.normal(size=4000) / 3
    assert AutoForestRegressor(random_state=0).fit(X, y).best_params_["derive"] == ("target_means",)
    assert AutoForestRegressor(random_state=0).fit(X, random.normal(size=4000)).oob_score_ < 0.005


@pytest.mark.parametrize("n_rows", [1, 2, 5, 19, 21, 40])
def test_tiny_tables_work(n_rows):
    X, y = table(False, n_rows)
    values = AutoForestRegressor(random_state=0).fit(X, y)
    assert np.isnan(values.best_score_) == (n_rows < 20)
    assert np.mean((values.predict(X) - y) ** 2) <= y.var() + 1e-20
    shares = AutoForestClassifier(random_state=0).fit(X, y > y.mean()).predict_proba(X)
    assert_allclose(shares.sum(axis=1), 1)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss", "roc_auc_ovr"])
def test_rare_classes_keep_their_column_and_their_order(scoring):
    X = np.random.default_rng(0).random((2000, 4))
    y = (X[:, 0] > 0.985).astype(int)
    y[0] = 2
    model = AutoForestClassifier(scoring=scoring, random_state=0).fit(X[:1000], y[:1000])
    shares = model.predict_proba(X[1000:])
    assert shares.shape == (1000, 3)
    assert shares[y[1000:] == 1, 1].mean() > 20 * shares[y[1000:] == 0, 1].mean()


def test_many_classes_and_several_outputs_work(friedman):
    X, y = friedman
    many = AutoForestClassifier(20, random_state=0).fit(X, (X[:, 0] * 40).astype(int))
    assert many.best_params_["shrinkage"] == 0
    assert many.best_score_ > -0.5
    labels = np.c_[y > 14, (X[:, 0] * 3).astype(int)]
    shares = AutoForestClassifier(20, random_state=0).fit(X, labels).predict_proba(X)
    assert_allclose([part.sum(axis=1) for part in shares], 1)
    assert AutoForestRegressor(20, random_state=0).fit(X, np.c_[y, -9 * y]).oob_score_ > 0.6


def test_progress_is_shown_to_its_end(friedman, capsys, terminal):
    model = AutoForestRegressor(boosting=False, verbose=1, random_state=0).fit(*friedman)
    total = sum(model.search_results_["trees"])
    assert f"{total}/{total}" in capsys.readouterr().err
    model.set_params(boosting=True).fit(*friedman)
    [(done, of)] = re.findall(r"100%.* (\d+)/(\d+)", capsys.readouterr().err)[-1:]
    assert int(done) == int(of) > total


def test_bad_settings_are_refused_and_the_fit_is_kept(friedman):
    model = AutoForestRegressor(5, random_state=0).fit(*friedman)
    before = model.predict(friedman[0])
    for settings, cause in [
        ({"cv": "time"}, "'cv' parameter"),
        ({"cv": []}, "at least one split"),
        ({"cv": "oob", "scoring": "mse"}, "'scoring' parameter"),
        ({"scoring": None, "n_estimators": 10**7}, "at most 1,000,000"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.set_params(**settings).fit(*friedman)
    assert_array_equal(model.predict(friedman[0]), before)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("cv", ["oob", TimeSeriesSplit()])
def test_the_default_forest_is_a_finalist_and_never_has_the_better_score(cv, seed):
    X, y = table(False, 300, seed)
    model = AutoForestRegressor(cv=cv, random_state=seed).fit(X, y)
    results = pd.DataFrame(model.search_results_)
    [default] = results[
        [p["splitter"] == "best" and p["max_features"] == 1 for p in results.params]
    ].score
    assert model.best_score_ >= default


def test_dated_rows_are_split_in_time_by_default():
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=360)})
    y = np.random.default_rng(0).normal(size=360).cumsum()
    auto, in_time, out_of_bag = (
        AutoForestRegressor(20, random_state=0, **settings).fit(X, y).search_results_
        for settings in ({}, {"cv": TimeSeriesSplit()}, {"cv": "oob"})
    )
    assert auto == in_time != out_of_bag
