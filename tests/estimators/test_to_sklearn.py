"""Forests as scikit-learn's, run by scikit-learn and by Treelite."""

import pickle

import numpy as np
import pandas as pd
import pytest
import treelite
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.base import is_classifier
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.linear_model import Ridge
from sklearn.tree import export_text, plot_tree

import fastbag
from fastbag import (
    AutoForestClassifier,
    AutoForestRegressor,
    BaggingRegressor,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from fastbag import RandomForestClassifier as Classifier
from fastbag import RandomForestRegressor as Regressor
from fastbag.estimators.base import model_of, update_model
from fastbag.export.sklearn_thresholds import thresholds_for_float32
from fastbag.export.thresholds import as_float32
from fastbag.model.calibration import LinearCalibration
from fastbag.model.file.reading import from_contents
from fastbag.model.file.writing import to_contents
from tests.compat.helpers import VERSION_1
from tests.helpers import answers, examples, problems
from tests.released import X as STORED_X


def assert_same_answers(model, converted, X):
    encoded, expected = model.encode(X), answers(model, X)
    close = {"rtol": 0, "atol": 1e-12 * np.abs(expected).max()}
    assert_allclose(answers(converted, encoded), expected, **close)
    assert_array_equal(converted.apply(encoded), model.apply(X))
    if is_classifier(model):
        assert_array_equal(converted.predict(encoded), model.predict(X))
    if model.n_outputs_ == 1 or not is_classifier(model):
        imported = treelite.sklearn.import_model(converted)
        for cells in encoded, encoded.astype(np.float32).astype(np.float64):
            found = treelite.gtil.predict(imported, cells).reshape(expected.shape)
            assert_allclose(found, expected, **close)


@examples(80)
@given(problems([3, 60]), st.sampled_from([0, 0, 4]))
def test_any_forest_of_float32_predicts_the_same_on_any_float32(problem, shrinkage):
    model, X, y, weights = problem
    X = X.clip(-1e38, 1e38).astype(np.float32)
    converted = model.set_params(shrinkage=shrinkage).fit(X, y, weights).to_sklearn()
    near = [np.nextafter(X, np.float32(side)) for side in (-np.inf, np.inf)]
    assert_same_answers(
        model, converted, np.vstack([X, *near, X / 2 + X[::-1] / 2, X[:1] * np.nan])
    )


@examples(150)
@given(st.booleans().flatmap(lambda zeros: problems([12, 60], mostly_zero=zeros)), st.booleans())
def test_a_split_records_the_sides_of_the_rows_that_round_to_its_threshold(problem, as_sparse):
    model, X, y, weights = problem
    X = X + (X != 0) * 1e6 * (np.arange(X.shape[1]) % 2)
    model.set_params(bootstrap=False).fit(sparse.csr_array(X) if as_sparse else X, y, weights)
    X = X if weights is None else X[weights > 0]
    forest = model_of(model).forest
    for tree, root in zip(model, forest.roots, strict=True):
        paths, arrays = tree.decision_path(X).toarray() > 0, tree.tree_
        for node in np.flatnonzero((arrays.children_left > 0) & np.isfinite(arrays.threshold)):
            values, threshold = X[paths[:, node], arrays.feature[node]], arrays.threshold[node]
            close = values[as_float32(values) == as_float32(threshold)]
            sides = any(close <= threshold) + 2 * any(close > threshold)
            assert forest.close_sides[root + node] == sides


@pytest.mark.parametrize(
    "model",
    [
        Regressor(30, monotonic_cst=[0] * 10 + [1]),
        Classifier(30, stratify=True),
        BaggingRegressor(n_estimators=30, max_features=0.5, bootstrap_features=True),
    ],
)
def test_typed_decimals_that_lie_on_thresholds_keep_their_side(wine, model):
    X, y = wine
    converted = model.set_params(random_state=0).fit(X[:800], y[:800]).to_sklearn()
    assert type(converted).__module__.startswith("sklearn.ensemble")
    assert_same_answers(model, pickle.loads(pickle.dumps(converted)), X)
    assert_allclose(converted.feature_importances_, model.feature_importances_, atol=0.02)


def test_raw_columns_and_several_outputs():
    random, n = np.random.default_rng(0), 400
    X = pd.DataFrame({"town": random.choice([None, *"abcdefghijklmnop"], n), "x": random.random(n)})
    y = np.c_[np.where(X.town.isin([*"adg"]), "in", "out"), random.choice([*"uvw"], n)]
    model = fastbag.ExtraTreesClassifier(9, max_depth=6, derive="target_means", random_state=0)
    converted = model.fit(X, y).to_sklearn()
    assert (type(converted), converted.max_depth, len(converted)) == (
        ensemble.ExtraTreesClassifier,
        6,
        9,
    )
    assert converted.n_features_in_ > 2
    assert_same_answers(model, converted, X)


STEPS = np.arange(300)
TOO_FINE = {
    "two values": 0.123456789 + STEPS % 2 * 1e-12,
    "a cluster": np.where(STEPS < 290, STEPS, 1000 + STEPS * 1e-9),
    "seconds": 1.7e9 + STEPS,
    "latitudes": (48.85 + np.random.default_rng(0).random(300) / 200).round(7),
    "tiny": STEPS * 1e-60,
    "huge": STEPS * 1e60,
    "times": pd.to_datetime(STEPS // 2 * 10**7 + STEPS % 2, unit="s"),
}


@pytest.mark.parametrize("kind", [Regressor, ExtraTreesRegressor])
@pytest.mark.parametrize("name", TOO_FINE)
def test_values_that_float32_merges_are_refused(tmp_path, kind, name):
    X = pd.DataFrame({"plain": STEPS // 100, name: TOO_FINE[name]})
    kind(5, random_state=0).fit(X, STEPS % 2).save(tmp_path / "model")
    model = fastbag.load(tmp_path / "model")
    with pytest.raises(ValueError, match=f"float32, which would take values of '{name}' across"):
        model.to_sklearn()
    with pytest.raises(ValueError, match=f"cannot hold apart .* in '{name}'\\."):
        model.to_sklearn(X)


def test_a_split_that_was_pruned_away_is_no_cause_to_refuse():
    X, y = (STEPS // 100 + TOO_FINE["two values"])[:, None], STEPS // 100 + STEPS % 2 / 100
    with pytest.raises(ValueError, match="float32"):
        Regressor(3, random_state=0).fit(X, y).to_sklearn()
    model = Regressor(3, ccp_alpha=0.01, random_state=0).fit(X, y)
    assert_same_answers(model, model.to_sklearn(), X)


@pytest.mark.parametrize("name", ["scaled", "large", "calendar"])
def test_values_on_a_grid_that_is_not_decimal_need_x(name):
    X, y = load_diabetes(return_X_y=True)
    hours = pd.DataFrame({"when": pd.date_range("2020-03-01", periods=len(y), freq="7h")})
    X = {"scaled": X, "large": 123456789.0 + 101 * np.arange(len(y))[:, None]}.get(name, hours)
    model = Regressor(20, derive="calendar", random_state=0).fit(X, y)
    with pytest.raises(ValueError, match=r"Call to_sklearn\(X\)"):
        model.to_sklearn()
    assert_same_answers(model, model.to_sklearn(X), X)


def test_a_warm_start_on_float64_is_no_longer_trusted_as_float32():
    X, y = load_diabetes(return_X_y=True)
    model = Regressor(1, warm_start=True, random_state=0).fit(X, y)
    model.set_params(n_estimators=20).fit(X, y)
    model.set_params(n_estimators=21).fit(X.astype(np.float32), y)
    with pytest.raises(ValueError, match="float32"):
        model.to_sklearn()


def test_a_calibration_goes_into_the_leaves_or_is_refused():
    X, y = make_friedman1(2000, random_state=0)
    alone = {"n_estimators": 20, "boosting": False, "random_state": 0}
    model = AutoForestRegressor(**alone).fit(X, y)
    # Whether a tuned line needs clipping depends on the winner. This one never does.
    update_model(model, calibration=LinearCalibration(*np.array([[-1.5], [1.1], [-99], [99]])))
    assert_same_answers(model, model.to_sklearn(X), X)
    for model, cause in [
        (AutoForestRegressor(**alone).fit(X, y.clip(10, 18)), "clipped"),
        (AutoForestClassifier(**alone).fit(X, y > 14), "calibrates"),
        (AutoForestRegressor(20, random_state=0).fit(X, y), "boosting=False"),
        (BaggingRegressor(Ridge()).fit(X, y), "needs compiled trees"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.to_sklearn(X)


def test_a_model_of_an_earlier_format_is_checked_by_its_thresholds():
    model = fastbag.load(VERSION_1)
    assert_same_answers(model, model.to_sklearn(), STORED_X)
    contents = to_contents(model_of(Regressor(2).fit(TOO_FINE["seconds"][:, None], STEPS % 2)))
    del contents.arrays["forest/close_sides"], contents.description["float32"]
    with pytest.raises(ValueError, match="Call to_sklearn"):
        thresholds_for_float32(from_contents(contents._replace(format=4), "old"), None)


def test_a_random_threshold_beside_a_decimal_keeps_it_on_its_side():
    model = ExtraTreesRegressor(1, random_state=0).fit([[0.0], [1]], [0, 1])
    share = model[0].tree_.threshold[0]
    for gap in -1e-12, 1e-12:
        model.fit([[0.0], [(0.3 + gap) / share]], [0, 1])
        assert model[0].tree_.threshold[0] == pytest.approx(0.3, abs=2e-12)
        assert model.to_sklearn().predict([[0.3]]) == model.predict([[0.3]]) == (gap < 0)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_random_thresholds_beside_drawn_rows_keep_them_on_their_sides(form):
    random = np.random.default_rng(0)
    X = (1000 + random.permutation(300) / 300 + random.random(300) / 1000)[:, None]
    model = ExtraTreesRegressor(20, random_state=0).fit(form(X), STEPS)
    assert (model.apply(as_float32(X)) != model.apply(X)).any()
    assert_same_answers(model, model.to_sklearn(), X)


@pytest.mark.parametrize("kind", [RandomForestRegressor, RandomForestClassifier])
def test_scikit_learn_draws_and_runs_a_converted_tree(three_classes, kind):
    X, y = three_classes[0].astype(np.float32), three_classes[1]
    X[::5, :4] = np.nan
    tree = kind(2, max_depth=3, random_state=0).fit(X, y).estimators_[1]
    converted = tree.to_sklearn()
    np.testing.assert_array_equal(converted.predict(X), tree.predict(X))
    assert (converted.decision_path(X) != tree.decision_path(X)).nnz == 0
    assert f"feature_{tree.tree_.feature[0]} <= {tree.tree_.threshold[0]:.2f}" in export_text(
        converted
    )
    assert (
        len(plot_tree(converted, ax=FigureCanvasAgg(Figure()).figure.subplots()))
        >= tree.tree_.node_count
    )
