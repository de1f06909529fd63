"""An AutoForest's blend of its forest with bagged boosting."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone
from sklearn.base import is_classifier
from sklearn.metrics import brier_score_loss, log_loss, mean_squared_error
from sklearn.model_selection import TimeSeriesSplit

import fastbag
from fastbag import AutoForestClassifier, AutoForestRegressor
from fastbag.estimators.base import model_of
from fastbag.training.boosting.learner import BoostingLearner
from tests.helpers import answers, assert_same_trees, slow_except
from tests.training.test_differences import prices
from tests.tuning.test_tuning import AUTO, error, table

pytestmark = pytest.mark.filterwarnings("error")


def additive(classes, n_rows, seed=0):
    """Many small effects, of which a forest's trees can follow only a few."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 10))
    y = X[:, :5].sum(axis=1) + 2 * (np.abs(X[:, 5:]) > 0.7).sum(axis=1) + random.normal(size=n_rows)
    return X, y > 5 if classes else y


@pytest.fixture(scope="module", params=["regression", "classification"])
def blended(request):
    classes = request.param == "classification"
    X, y = additive(classes, 5000)
    settings = {} if classes else {"quantiles": True}
    model = AUTO[classes](random_state=0, **settings).fit(X[:1000], y[:1000])
    return model, X[:1000], y[:1000], X[1000:], y[1000:]


def test_it_beats_the_forest_alone_and_knows_about_how_good_it_is(blended):
    model, X, y, *new = blended
    alone = clone(model).set_params(boosting=False).fit(X, y)
    assert error(model, *new) < 0.85 * error(alone, *new)
    assert -model.best_score_ == pytest.approx(error(model, *new), rel=0.2)
    assert alone.blend_weights_ == {"forest": 1, "boosting": 0}
    assert len(alone.n_rounds_) == 0 < len(model.n_rounds_)
    assert sum(model.blend_weights_.values()) == pytest.approx(1)


def test_the_model_is_the_calibrated_weighted_mean_of_its_parts(blended):
    model, X, y, new, _ = blended
    params, task = model.best_params_, "Classifier" if is_classifier(model) else "Regressor"
    family = {"best": "RandomForest", "random": "ExtraTrees"}[params.pop("splitter")]
    forest = getattr(fastbag, family + task)(**params, random_state=0).fit(X, y)
    assert_same_trees(model, forest)
    fitted, weights = model_of(model), model.blend_weights_
    boosted = np.mean([member.predict(new, 1) for member in fitted.blend.members.sequences], axis=0)
    mean = weights["forest"] * answers(forest, new) + weights["boosting"] * boosted
    assert_allclose(answers(model, new), fitted.calibration.apply(mean))


def test_every_answer_includes_the_boosted_members(blended):
    model, _, y, new, truth = blended
    if is_classifier(model):
        assert_allclose(list(model.staged_predict_proba(new))[-1], model.predict_proba(new))
        assert model.error_curve(new, truth)[-1] == pytest.approx(1 - model.score(new, truth))
        curve = model.error_curve(new, truth, metric=log_loss)
        assert curve[-1] == pytest.approx(log_loss(truth, model.predict_proba(new)))
        reported = brier_score_loss(y, model.oob_decision_function_)
    else:
        errors = [mean_squared_error(truth, stage) for stage in model.staged_predict(new)]
        assert_allclose(model.error_curve(new, truth), errors)
        assert errors[-1] == pytest.approx(error(model, new, truth))
        reported = mean_squared_error(y, model.oob_prediction_)
        assert model.oob_error_curve_[-1] == pytest.approx(reported)
    assert reported == pytest.approx(-model.best_score_)


@pytest.mark.parametrize("cv", slow_except(["auto", 4, TimeSeriesSplit()], "auto"))
def test_intervals_keep_their_coverage_and_narrow_with_the_error(cv):
    coverages, widths = np.empty((2, 2, 5))
    for boosting, seed in np.ndindex(2, 5):
        X, y = additive(False, 4000, seed)
        model = AutoForestRegressor(cv=cv, boosting=boosting > 0, quantiles=True, random_state=0)
        lower, upper = model.fit(X[:1000], y[:1000]).predict_interval(X[1000:], 0.8)
        coverages[boosting, seed] = np.mean((lower <= y[1000:]) & (y[1000:] <= upper))
        widths[boosting, seed] = np.mean(upper - lower)
    # Splits train on fewer rows, so their intervals are cautious, with or without boosting.
    assert 0.775 < coverages[1].mean() < coverages[0].mean() + 0.04
    assert widths[1].mean() < 0.85 * widths[0].mean()


@pytest.mark.slow
@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("is_noise", [False, True])
def test_stopping_and_blending_do_not_flatter_the_score(classes, is_noise):
    reported, fresh = [], []
    for seed in range(20):
        X, y = additive(classes, 3400, seed)
        y = y[::-1] if is_noise else y
        model = AUTO[classes](random_state=seed).fit(X[:400], y[:400])
        reported.append(-model.best_score_)
        fresh.append(error(model, X[400:], y[400:]))
    assert 0.95 < np.mean(reported) / np.mean(fresh) < 1.15


def test_where_boosting_loses_only_its_pilot_is_fitted():
    X, y = table(True, 800)
    with mock.patch.object(
        BoostingLearner, "fit", autospec=True, side_effect=BoostingLearner.fit
    ) as fit:
        model = AutoForestClassifier(random_state=0).fit(X, y)
        assert [call.args[3] for call in fit.call_args_list] == [slice(0, 2)]
        assert model.blend_weights_["boosting"] == 0
        AutoForestClassifier(20, random_state=0).fit(X, np.arange(800) % 12)
        assert fit.call_count == 1


@pytest.mark.parametrize(
    "arguments",
    [{"groups": np.arange(600) // 3}, {"sample_weight": np.arange(600) % 3}, {}],
    ids=["groups", "weights", "scorer"],
)
def test_groups_weights_and_a_scorer_blend_too(arguments):
    X, y = additive(False, 2600)
    scoring = None if arguments else "neg_mean_absolute_error"
    model = AutoForestRegressor(scoring=scoring, random_state=0).fit(X[:600], y[:600], **arguments)
    assert model.blend_weights_["boosting"] > 0.5
    assert model.oob_score_ == pytest.approx(model.score(X[600:], y[600:]), abs=0.06)
    for member in range(len(model.n_rounds_)):
        bag = model_of(model).blend.row_bags.indices(member)
        if "groups" in arguments:
            assert set(np.bincount(bag // 3)) == {0, 3}
        elif arguments:
            assert (bag % 3).all()


def test_the_trees_of_its_forest_take_the_input_columns_or_the_encoded_ones():
    X, spread = prices(500)
    model = AutoForestClassifier(random_state=0).fit(X, spread > 0)
    assert model.best_params_["derive"] == ("differences",)
    assert_array_equal(model[0].predict_proba(X), model[0].predict_proba(model.encode(X)))
    assert_array_equal(model[3].tree_.apply(X), model.apply(X)[:, 3])


def test_the_command_says_what_the_blend_holds(cli):
    X, y = additive(False, 500)
    frame = pd.DataFrame(X).add_prefix("x")
    frame.assign(y=y).to_csv("table.csv", index=False)
    output, model = cli("tune", "table.csv", "--save", "model")[1], fastbag.load("model")
    assert f"{model.blend_weights_['boosting']:.0%} bagged boosting (6 members" in output
    found = cli("predict", "model", "table.csv")[1].split()[1:]
    assert_allclose([*map(float, found)], model.predict(frame))
    assert "boosting" not in cli("tune", "table.csv", "--save", "alone", "--no-boosting")[1]
    assert fastbag.load("alone").blend_weights_["forest"] == 1
