"""Calendar columns and target means: their values, their use, and that they leak nothing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fastbag
from fastbag import BaggingRegressor, SweepCV
from fastbag import RandomForestClassifier as Classifier
from fastbag import RandomForestRegressor as Regressor
from tests.helpers import assert_same_trees
from tests.sweep.helpers import assert_same_search

BOTH = ("calendar", "target_means")


@pytest.fixture(scope="module")
def shop():
    """Hourly sales that follow the hour, the weekday and which of 150 tills it was."""
    random = np.random.default_rng(0)
    when = pd.date_range("2024-01-01", periods=3000, freq="h")
    till = random.integers(150, size=3000)
    X = pd.DataFrame({"when": when, "till": [f"t{k}" for k in till], "noise": random.random(3000)})
    y = 3.0 * (when.hour > 8) + 2.0 * (when.day_of_week > 4) + random.normal(size=150)[till]
    return X, np.asarray(y) + random.normal(size=3000) / 4


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_calendar_columns_are_the_hour_the_weekday_and_the_day_of_the_year(unit):
    seconds = np.random.default_rng(0).integers(-(10**9), 2 * 10**9, 200)
    when = pd.Series(pd.to_datetime(seconds, unit="s").as_unit(unit)).mask(seconds % 9 == 0)
    X = pd.DataFrame({"when": when, "wait": pd.to_timedelta(seconds % 99, unit="s")})
    model = Regressor(1, derive="calendar").fit(X[:50], seconds[:50])
    cycles = [f"when (time of {cycle})" for cycle in ("day", "week", "year")]
    assert model.encoded_names_.tolist() == ["when", "wait", *cycles]
    hours, days, year = model.encode(X)[:, 2:].T
    assert_allclose(hours, when.dt.hour + when.dt.minute / 60 + when.dt.second / 3600, atol=1e-9)
    assert_allclose(days, when.dt.day_of_week + hours / 24, atol=1e-9)
    assert np.nanmax(np.abs((year - (when.dt.day_of_year - 1 + hours / 24) + 9) % 365.25 - 9)) < 1.5


def test_each_kind_of_column_improves_a_forecast(shop):
    X, y = shop
    models = (Regressor(30, derive=derive, random_state=0) for derive in (None, "calendar", BOTH))
    plain, calendar, both = (m.fit(X[:2400], y[:2400]).score(X[2400:], y[2400:]) for m in models)
    assert plain < 0.2
    assert 0.7 < calendar < both - 0.03


def test_a_mean_is_smoothed_and_weighted_and_a_new_level_gets_that_of_the_missing():
    X, y = pd.DataFrame({"town": ["a", "a", "b", None]}), np.array([1.0, 3, 9, 5])
    weights = np.array([0.5, 1.5, 1, 1])
    model = Regressor(1, derive="target_means").fit(X, y, weights * 7)
    overall = weights @ y / 4
    expected = [(5 + 3 * overall) / 5, (9 + 3 * overall) / 4, (5 + 3 * overall) / 4]
    assert_allclose(model.encode([{"town": town} for town in "abz"])[:, 1], expected)


def test_classes_get_a_share_each_up_to_eight(shop):
    X, y = shop[0][["till"]], shop[1]
    names = Classifier(1, derive=BOTH).fit(X, np.where(y > 2, "up", "down")).encoded_names_
    assert names.tolist() == ["till", "till (share of up)"]
    assert len(Classifier(1, derive=BOTH).fit(X, np.arange(len(y)) % 20).encoded_names_) == 9
    assert len(Regressor(1, derive=BOTH).fit(X, np.c_[y, -y]).encoded_names_) == 3


@pytest.mark.parametrize("rows_each", [1, 2, 5, 30, 120])
@pytest.mark.parametrize("classes", [False, True])
def test_an_id_tells_nothing_of_a_noise_target(rows_each, classes):
    random = np.random.default_rng(rows_each)
    X = pd.DataFrame({"id": [f"k{k}" for k in random.permutation(3600) // rows_each]})
    X, y = X.assign(x=random.random(3600)), random.normal(size=3600)
    y = 1.0 * (y > 1) if classes else y
    model = Regressor(60, derive=BOTH, min_samples_leaf=5, oob_score=True, random_state=0).fit(X, y)
    assert model.oob_score_ < 0.01
    assert np.corrcoef(model.oob_prediction_, y)[0, 1] < 0.05
    mean, error = model.oob_permutation_importance(X, y)
    assert mean[0] == 0 if rows_each == 1 else mean[0] < 3 * error[0]


@pytest.mark.parametrize("rows_each", [10, 150])
def test_means_keep_a_group_out_of_its_own_rows(rows_each):
    random = np.random.default_rng(0)
    groups = np.arange(100 * rows_each) // rows_each
    X, y = pd.DataFrame({"id": [f"k{k}" for k in groups]}), random.normal(size=100)[groups]
    model = Regressor(60, derive=BOTH, oob_score=True, random_state=0)
    assert model.fit(X, y, groups=groups).oob_score_ < 0.01
    assert model.fit(X, y).oob_score_ > 0.9


def test_importances_are_for_the_input_columns_and_trees_take_the_encoded_ones(shop):
    X, y = shop
    model = Regressor(30, derive=BOTH, random_state=0).fit(X, y)
    assert model.n_features_in_ == 3
    by_feature = np.mean([tree.feature_importances_ for tree in model], axis=0)
    assert_allclose(model.feature_importances_, np.bincount([0, 1, 2, 0, 0, 0, 1], by_feature))
    when, till, noise = model.oob_permutation_importance(X, y).mean
    assert_allclose([when, till, noise], [2 * (9 * 15 / 64 + 4 * 10 / 49), 1.9, 0], atol=0.4)
    encoded = model.encode(X)
    assert_allclose(np.mean([tree.predict(encoded) for tree in model], axis=0), model.predict(X))


def test_a_constrained_column_gets_no_derived_ones(shop):
    model = Regressor(5, derive=BOTH, monotonic_cst=[1, 0, 0]).fit(*shop)
    assert model.encoded_names_[3:].tolist() == ["till (mean)"]
    assert (np.diff(model.predict(shop[0].assign(till="t1", noise=0.5))) >= 0).all()


def test_files_and_warm_starts_keep_the_columns(shop, tmp_path):
    X, y = shop
    model = BaggingRegressor(None, 3, max_features=5, derive=BOTH, random_state=0).fit(X, y)
    model.save(tmp_path / "model")
    loaded = fastbag.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.predict(X[:40].to_dict("records")), model.predict(X[:40]))
    assert_array_equal(loaded.encoded_names_, model.encoded_names_)
    loaded.set_params(n_estimators=6, warm_start=True).fit(X, y)
    assert_same_trees(loaded, model.set_params(n_estimators=6).fit(X, y))
    loaded.set_params(n_estimators=7).fit(X[:500], y[:500])
    assert_array_equal(loaded.encode(X), model.encode(X))
    with pytest.raises(ValueError, match="cannot change the columns"):
        loaded.set_params(n_estimators=8, derive="calendar").fit(X, y)


def test_sweeps_derive_from_each_split_alone(shop):
    X, y = shop[0][:600], shop[1][:600]
    model = Regressor(random_state=0)
    grid = {"derive": [None, "calendar", BOTH], "n_estimators": [20, 40]}
    weights = {"sample_weight": np.arange(600) % 3 + 1}
    assert_same_search(model, grid, X, y, 9, weights, return_train_score=True)
    scoring = "neg_mean_absolute_error"
    search = SweepCV(model, grid, cv="oob", scoring=scoring).fit(X, y)
    alone = Regressor(40, derive=BOTH, oob_score=scoring, random_state=0).fit(X, y)
    assert search.cv_results_["mean_test_score"][-1] == pytest.approx(alone.oob_score_)


def test_the_commands_use_the_calendar(shop, cli):
    X, y = shop
    X.assign(sales=y)[:2400].to_csv("past.csv", index=False)
    X[2400:].to_csv("future.csv", index=False)
    for setting, helps in [((), True), (("--set", "derive=none"), False)]:
        assert cli("fit", "past.csv", "--save", "model", "--trees", 30, *setting)[0] == 0
        assert cli("predict", "model", "future.csv", "-o", "out.csv")[0] == 0
        error = np.mean((pd.read_csv("out.csv").prediction - y[2400:]) ** 2)
        assert (error < 0.3 * y.var()) == helps


def test_what_cannot_be_derived_is_refused(shop):
    for value in ("dates", ["calendar", 1], True):
        with pytest.raises(ValueError, match="derive takes"):
            Regressor(derive=value).fit(*shop)
    with pytest.raises(ValueError, match="reads text itself"):
        BaggingRegressor(make_pipeline(OneHotEncoder(), Ridge()), derive=BOTH).fit(*shop)
