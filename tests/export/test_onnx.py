"""Exported models, run by ONNX Runtime."""

import numpy as np
import onnx
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.linear_model import Ridge

import fastbag
from fastbag import AutoForestClassifier, AutoForestRegressor, BaggingRegressor
from fastbag import RandomForestClassifier as Classifier
from fastbag import RandomForestRegressor as Regressor
from fastbag.estimators.base import model_of
from fastbag.export import onnx_trees
from tests.export.helpers import assert_same_answers, run
from tests.helpers import categorical_problems, examples, problems, run_python


@examples(60)
@given(problems([3, 60]), st.sampled_from([0, 0, 4]))
def test_any_forest_predicts_the_same(problem, shrinkage):
    model, X, y, weights = problem
    model.set_params(shrinkage=shrinkage, n_estimators=3).fit(X, y, weights)
    assert_same_answers(model, np.r_[X, X[::-1] * 1.01, np.full((1, X.shape[1]), np.nan)])


@examples(40)
@given(categorical_problems(rows=[3, 60]))
def test_set_splits_predict_the_same(problem):
    model, X, y, weights = problem
    model.set_params(n_estimators=3).fit(X, y, weights)
    others = [X[::-1] * 1.01, -X, *(np.full((1, X.shape[1]), v) for v in (np.nan, np.inf, -np.inf))]
    assert_same_answers(model, np.vstack([X, *others]))


@pytest.mark.parametrize("kind", [Regressor, fastbag.BaggedBoostingClassifier, AutoForestRegressor])
def test_deep_trees_on_thousands_of_levels_predict_the_same(kind):
    random = np.random.default_rng(0)
    shops, codes = random.integers(0, 1500, 9000), random.integers(0, 90, 9000)
    X = pd.DataFrame({"shop": [f"shop {k}" for k in shops], "code": codes * 1.0})
    y = np.digitize(random.normal(size=1500)[shops] + codes % 3, [0, 1.5])
    model = kind(3, categorical_features=["shop", "code"], random_state=0).fit(X[:8000], y[:8000])
    assert_same_answers(model, X[7500:])
    assert run(model.to_onnx(), X[:0])[0].shape == (0,)


@pytest.fixture(scope="module")
def frame():
    random, n = np.random.default_rng(0), 900
    when = pd.Series(pd.date_range("1969-12-01", periods=n, freq="4500000000123ns"))
    X = pd.DataFrame(
        {
            "prediction": np.where(random.random(n) < 0.1, np.nan, random.random(n)),
            "_0": random.choice([None, *"abcdéfghijklmnopqrst"], n),
            "when": when.mask(random.random(n) < 0.1),
            "wait": pd.to_timedelta(random.integers(-99, 99, n), unit="s"),
            "id": 2**60 + random.integers(0, 9, n),
            "flag": random.random(n) < 0.5,
        }
    )
    y = X.prediction.fillna(1) + X["_0"].isin(list("aéh")) * 2 + (when.dt.hour > 11) + X.id % 2
    return X, (y + X.flag + (X.wait.dt.total_seconds() > 0)).to_numpy()


@pytest.mark.parametrize("name", ["derived", "labels", "line", "power", "powers"])
def test_raw_columns_give_the_same_answers(frame, name):
    X, y = frame
    both = ("calendar", "target_means")
    model, y = {
        "derived": (Regressor(derive=both), y),
        "labels": (
            Classifier(derive=both),
            np.array(["low", "mïd", "top"])[(y // 2.5).astype(int)],
        ),
        "line": (AutoForestRegressor(), np.c_[y, -y]),
        "power": (AutoForestClassifier(cv="oob"), y > 3),
        "powers": (AutoForestClassifier(cv="oob"), np.c_[y // 2, y > 3]),
    }[name]
    model.set_params(n_estimators=20, random_state=0).fit(X[300:], y[300:])
    assert (model_of(model).calibration is None) == (name in ("derived", "labels"))
    assert_same_answers(model, X.replace({"_0": {"b": "new"}}))


LEVELS = ["Lyon", "LYON", "New York", "Zürich", "école", "a", "A", "B", "3", "NA", "US", " x ", "-"]
VARIATIONS = [str, str.upper, str.lower, str.title, " {}".format, "  {} ".format, "{}x".format]


@examples(60)
@given(st.lists(st.sampled_from(LEVELS), min_size=3, unique=True), st.booleans())
@pytest.mark.filterwarnings("ignore:Most cells")
def test_levels_are_found_whatever_their_spaces_and_case(levels, as_category):
    X = pd.DataFrame({"town": [*levels, "word", None]}, dtype="category" if as_category else object)
    model = Regressor(1, bootstrap=False).fit(X, np.arange(len(X)) ** 2)
    once = [vary(level) for level in LEVELS for vary in VARIATIONS]
    cells = [vary(cell) for cell in once for vary in VARIATIONS]
    cells += ["3.0", " 3.0", "Zu\u0308rich", "", "  "]
    assert_same_answers(model, pd.DataFrame({"town": cells}))
    for few in [], [""], [" ", ""]:
        [found] = run(model.to_onnx(), pd.DataFrame({"town": few}, dtype=object))
        assert found.tolist() == model.predict([{"town": ""}]).tolist() * len(few)


def test_the_command_exports_a_model_with_its_markers_of_missing_cells(cli):
    X = pd.DataFrame({"x": np.arange(60.0) % 20, "town": np.tile(list("abc"), 20)})
    X.loc[::4, "x"] = -999
    X.assign(y=np.where(X.x < 0, 30, X.x)).to_csv("table.csv", index=False)
    assert cli("fit", "table.csv", "--missing", -999, "--save", "model")[0] == 0
    assert "2 inputs" in cli("export", "model", "-o", "model.onnx")[1]
    [found] = run(onnx.load("model.onnx"), X)
    assert_allclose(found, fastbag.load("model").predict(X))
    assert found[0] == 30
    assert "is an input" in cli("export", "model", "-o", "model")[2]


def test_what_onnx_cannot_hold_is_refused(frame):
    X, y = frame
    for model, cause in [
        (BaggingRegressor(Ridge()).fit(X[["flag"]], y), "needs compiled trees"),
        (Regressor(1).fit(X[["flag", "_0"]].to_numpy(), y), "Fit on a frame"),
        (Regressor(1).fit(X.rename(columns={"id": ""}), y), "has no name"),
        (Regressor(1).fit(X.assign(id=X.id.astype("uint64") + 2**63), y), "too large"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.to_onnx()


def test_without_the_package_the_command_names_the_extra(tmp_path):
    Regressor(1).fit([[1], [2]], [1, 2]).save(tmp_path / "model")
    code = (
        "import sys; sys.modules['onnx'] = None; from fastbag.cli.app import main;"
        "main(['export', 'model', '-o', 'out'])"
    )
    result = run_python("-c", code, cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "onnx extra" in result.stderr


@pytest.mark.parametrize("seed", range(4))
def test_a_default_forest_on_iris(seed):
    """Its roots often have a leaf and a split as children, which early runtimes could confuse."""
    X, y = load_iris(return_X_y=True)
    assert_same_answers(Classifier(random_state=seed).fit(X, y), X)
    assert_same_answers(Regressor(random_state=seed, max_samples=2).fit(X, y), X)


@pytest.mark.parametrize(
    "settings", [{}, {"min_samples_leaf": 3}, {"max_depth": 1}, {"shrinkage": 2}]
)
@pytest.mark.parametrize("n_rows", [0, 1, 50, 400])
def test_many_classes_in_blocks_of_rows(monkeypatch, settings, n_rows):
    monkeypatch.setattr(onnx_trees, "_CELLS_PER_BLOCK", 2000)
    X = np.random.default_rng(0).random((400, 3))
    model = Classifier(5, random_state=0, **settings).fit(X, np.arange(400) % 40)
    _, found = run(model.to_onnx(), X[:n_rows])
    assert_allclose(found, model.predict_proba(X)[:n_rows], atol=1e-15)


@pytest.mark.parametrize("leaf", [1, 3])
def test_the_size_of_the_file_does_not_follow_the_number_of_classes(leaf):
    X = np.random.default_rng(0).random((4000, 3))
    few, many = (
        Classifier(2, min_samples_leaf=leaf, random_state=0).fit(X, np.arange(4000) % n).to_onnx()
        for n in (50, 2000)
    )
    assert many.ByteSize() < 1.5 * few.ByteSize()


@pytest.mark.slow
@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "Etc/GMT-9"])
def test_the_calendar_is_local(zone):
    random = np.random.default_rng(0)
    when = pd.to_datetime(random.integers(-9e5, 3e6, 3000) * 30, unit="m", utc=True)
    X = pd.DataFrame({"when": when.tz_convert(zone)})
    model = Regressor(5, derive="calendar").fit(X, X.when.dt.hour + X.when.dt.minute / 60)
    X.loc[0, "when"] = pd.NaT
    [found] = run(model.to_onnx(), X.assign(when=X.when.dt.tz_convert(None)))
    assert_allclose(found, model.predict(X))


def test_levels_that_are_dates_are_found_in_iso_8601():
    X = pd.DataFrame({"day": pd.Categorical(pd.date_range("2024-01-01", periods=3))})
    model = Regressor(1, bootstrap=False).fit(X, [5, 6, 7])
    days = pd.DataFrame({"day": ["2024-01-01", "2024-01-02T00:00:00", "2024-01-03 00:00:00"]})
    assert run(model.to_onnx(), days)[0].tolist() == [5, 6, 7]
