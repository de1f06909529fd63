"""Partial dependence equals scikit-learn's, and predicting a frame with a column replaced."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.inspection import partial_dependence

import fastbag
from fastbag import RandomForestClassifier, RandomForestRegressor
from fastbag.explain import partial_dependence as module


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "x": np.where(random.random(300) < 0.1, np.nan, random.random(300)),
            "count": random.integers(6, size=300),
            "colour": random.choice(["red", "$green$", "blue", None], 300),
            "size": pd.Categorical.from_codes(random.integers(3, size=300), list("SML"), True),
            "day": pd.date_range("2024-02-01", periods=300, tz="Europe/Paris"),
            "wait": pd.to_timedelta(random.integers(500, size=300), "min"),
        }
    ).sample(frac=1, random_state=0)
    X["near"] = X.x + random.normal(size=300) / 5
    y = X.x.fillna(1) * X["count"] + 3 * (X.colour == "red") + 4 * (X.day.dt.day_of_week > 4)
    return X, y + random.random(300)


@pytest.mark.parametrize("columns", [[0], [3], [1, 3]])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_it_equals_scikit_learns_brute_force_result(friedman, columns, n_classes):
    X, y = friedman[0][:150], friedman[1][:150]
    X[:, 3] = (X[:, 3] * 8).round()
    model = RandomForestClassifier(8) if n_classes else RandomForestRegressor(8)
    model.fit(X, np.digitize(y, [12, 17][: n_classes - 1]) if n_classes else y)
    options = {} if len(columns) == 1 else {"grid_resolution": 12}
    expected = partial_dependence(model, X, columns, method="brute", kind="both", **options)
    found = model.partial_dependence(X, columns, individual=True, **options)
    grids = [found.values] if len(columns) == 1 else found.values
    for grid, of_scikit_learn in zip(grids, expected.grid_values, strict=True):
        assert_allclose(grid, of_scikit_learn)
    assert_allclose(found.mean, np.moveaxis(expected.average, 0, -1).squeeze())
    assert_allclose(found.individual, np.moveaxis(expected.individual, 0, -1).squeeze())


@pytest.mark.parametrize("name", ["x", "count", "colour", "size", "day", "wait", "near"])
@pytest.mark.parametrize("family", ["RandomForest", "BaggedBoosting"])
def test_derived_columns_move_with_their_source(table, name, family, tmp_path):
    (X, y), derive = table, ("calendar", "target_means", "differences")
    kind = getattr(fastbag, f"{family}Regressor")
    kind(5, derive=derive, random_state=0).fit(X, y).save(tmp_path / "model")
    model = fastbag.load(tmp_path / "model")
    assert len(model.encoded_names_) == 7 + 3 + 2 + 1
    curve = model.partial_dependence(pl.from_pandas(X), name, grid_resolution=8)
    assert_allclose(curve.mean, [model.predict(X.assign(**{name: v})).mean() for v in curve.values])
    again = model.partial_dependence(X, name, values=curve.values[::-1])
    assert_allclose(again.mean, curve.mean[::-1])
    assert curve.plot().get_xlabel().startswith(name)
    pyplot.close("all")


def test_grids_hold_the_columns_own_kind_of_values(table):
    X, y = table
    model = RandomForestRegressor(3).fit(X, y)
    grids = {name: model.partial_dependence(X[:250], name).values for name in X}
    assert grids["count"].tolist() == [0, 1, 2, 3, 4, 5]
    assert grids["colour"].tolist() == ["$green$", "blue", "red"]
    assert grids["size"].tolist() == ["S", "M", "L"]
    assert set(pd.DatetimeIndex(grids["day"]).tz_localize("Europe/Paris")) < set(X.day)
    assert set(pd.to_timedelta(grids["wait"])) < set(X.wait)
    assert X.x.min() < grids["x"][0] < grids["x"][-1] < X.x.max()


def test_a_pair_has_an_axis_for_each_column_in_any_size_of_batch(table, monkeypatch):
    X, y = table
    model = RandomForestClassifier(5, derive="calendar").fit(X, np.where(y > 4, "high", "low"))
    values = None, ["2024-03-01", "2024-03-02"]
    monkeypatch.setattr(module, "_CELLS_PER_BATCH", 50)
    found = model.partial_dependence(X[:20], ("colour", "day"), values=values, individual=True)
    expected = model.predict_proba(X[:20].assign(colour="red", day="2024-03-02"))
    assert found.mean.shape == (3, 2)
    assert_allclose(found.individual[:, 2, 1], expected[:, 1])
    assert_allclose(found.mean, found.individual.mean(axis=0))
    other = model.partial_dependence(X[:20], ("colour", "day"), values=values, target="high")
    assert_allclose(other.mean, 1 - found.mean)
    axes = other.plot()
    axes.figure.canvas.draw()
    assert axes.figure.axes[-1].get_ylabel() == "mean probability of high"
    pyplot.close("all")


def test_sparse_rows_give_the_same_curves_as_dense_ones(friedman):
    X, y = friedman[0] * (friedman[0] > 0.6), friedman[1]
    model = RandomForestRegressor(5).fit(sparse.csr_array(X), np.c_[y, -y])
    found, dense = (
        model.partial_dependence(rows, (3, 0), grid_resolution=5, target=1)
        for rows in (sparse.csc_array(X), X)
    )
    assert_array_equal(found.mean, dense.mean)
    assert found.mean.max() < 0


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ("color", {}, 'Did you mean "colour"'),
        (["x", "x"], {}, "more than once"),
        (["x", "count", "day"], {}, "one or two columns"),
        ("colour", {"values": ["red", "pink"]}, 'knows no value "pink"'),
        ("x", {"values": []}, "one or more values"),
        (pd.Index(["x", "day"]), {"values": 3}, "takes a pair"),
        ("x", {"grid_resolution": 1}, "grid_resolution"),
        (["x", "near"], {"values": [range(2000), range(2000)]}, "at most 1,000,000"),
        ("x", {"target": "yes"}, "predicts a number"),
    ],
)
def test_bad_arguments_get_a_message_that_names_the_cause(table, columns, options, message):
    with pytest.raises(ValueError, match=message):
        RandomForestRegressor(2).fit(*table).partial_dependence(table[0], columns, **options)
