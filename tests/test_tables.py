"""Data frames, and arrays of every layout."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy import nan
from numpy.testing import assert_array_equal
from scipy import sparse

from fastbag import RandomForestClassifier, RandomForestRegressor
from fastbag.kernels.growing import grow
from fastbag.kernels.ranking import keys
from fastbag.kernels.walking import predict

DAYS = [datetime.datetime(2020, 1, day) for day in (3, 1, 2)]
DAY = 86_400e9


def encoded(column, new=None):
    frame = pl.DataFrame if isinstance(column, pl.Series) else pd.DataFrame
    model = RandomForestRegressor(1).fit(frame({"x": column}), np.arange(len(column)))
    return model.encode(frame({"x": column}) if new is None else new)[:, 0]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.Series(["b", "c", "c", None, "a"]), [2, 0, 0, nan, 1]),
        (pd.Series(["b", 1, 1, pd.NA, nan], dtype=object), [1, 0, 0, nan, nan]),
        (pl.Series(["b", "c", "c", None]), [1, 0, 0, nan]),
        (pl.Series(["b", "c", "c", None], dtype=pl.Categorical), [1, 0, 0, nan]),
        (pl.Series(["lo", "hi", "hi", None], dtype=pl.Enum(["lo", "hi"])), [0, 1, 1, nan]),
        (pd.Categorical(["lo", "hi", "hi", None], ["lo", "mid", "hi"], True), [0, 1, 1, nan]),
        (pd.Categorical(["lo", "hi", "hi", None], ["lo", "mid", "hi"]), [1, 0, 0, nan]),
        (pd.Categorical([30, 30, 4, None]), [1, 1, 0, nan]),
        (pd.Series(["1.5", "-2", None]), [1.5, -2, nan]),
        (pd.Series([Decimal("1.5"), None]), [1.5, nan]),
        (pd.array([True, None, False], "boolean"), [1, nan, 0]),
        (pl.Series([True, None, False]), [1, nan, 0]),
        (pd.array([5, None], "Int64"), [5, nan]),
        (pd.array([5, None], "int32[pyarrow]"), [5, nan]),
        (pd.array([0.5, None], "Float32"), [0.5, nan]),
        (pl.Series([0.5, None, nan]), [0.5, nan, nan]),
        (pd.array([2**60 + 1, None, 2**60], "Int64"), [1, nan, 0]),
        (pl.Series([2**60 + 1, None, 2**60]), [1, nan, 0]),
        (pd.Series([*DAYS, None]), [2 * DAY, 0, DAY, nan]),
        (pd.Series([*DAYS, None], dtype=object), [2 * DAY, 0, DAY, nan]),
        (pd.Series([*DAYS, None], dtype="timestamp[ms][pyarrow]"), [2 * DAY, 0, DAY, nan]),
        (pd.Series(DAYS).dt.tz_localize("Asia/Tokyo"), [2 * DAY, 0, DAY]),
        (pd.Series([day.date() for day in DAYS]), [2 * DAY, 0, DAY]),
        (pl.Series([*DAYS, None]).cast(pl.Date), [2 * DAY, 0, DAY, nan]),
        (pd.to_datetime(1_700_000_000 * 10**9 + np.arange(3)), [0, 1, 2]),
        (pd.Series(["2020-01-02T09:00+09:00", "2020-01-01", "2020-01-01", None]), [DAY, 0, 0, nan]),
        (pd.Series(["2020-01-02", "soon", "soon"]), [1, 0, 0]),
        (pd.to_timedelta([2, 1, None], "D"), [DAY, 0, nan]),
        (pd.Series([None, None]), [nan, nan]),
    ],
)
def test_each_kind_of_column_becomes_the_right_numbers(column, expected):
    assert_array_equal(encoded(column), expected)


@pytest.mark.parametrize(
    ("column", "new", "expected"),
    [
        (
            pd.Series(DAYS),
            pl.DataFrame({"x": pl.Series(DAYS[:1]).dt.cast_time_unit("ns")}),
            2 * DAY,
        ),
        (pd.Series(DAYS), pd.DataFrame({"x": ["2020-01-02"]}), DAY),
        (pd.Series(DAYS), pd.DataFrame({"x": [nan]}), nan),
        (pd.Series(["a", "b"]), pd.DataFrame({"x": [nan]}), nan),
        (pd.Series(["a", "b"]), pd.DataFrame({"x": pd.Categorical(["b"])}), 1),
        (pd.Series(["7", "x", "x"]), pd.DataFrame({"x": [7]}), 1),
        (pd.Categorical([3, 4]), pd.DataFrame({"x": [4.0]}), 1),
        (pd.Series([2**60, 2**60 + 1]), pd.DataFrame({"x": [-(2**63)]}), -(2.0**63) - 2**60),
    ],
)
def test_a_value_is_read_as_at_fit_whatever_its_type_now(column, new, expected):
    assert_array_equal(encoded(column, new), [expected])


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": pd.array(
                np.where(random.random(200) < 0.1, nan, random.random(200)), "Float64"
            ),
            "colour": random.choice(["red", "green", "blue", None], 200),
            "when": pd.to_datetime(random.integers(0, 10**9, 200), unit="s"),
            "flag": random.random(200) < 0.5,
        }
    )
    y = np.where((frame.colour == "red") ^ frame.flag, "yes", "no")
    return frame, y, RandomForestClassifier(20, random_state=0).fit(frame, y)


def test_columns_are_matched_by_name_in_either_library(table):
    frame, y, model = table
    assert list(model.feature_names_in_) == list(frame)
    assert model.score(frame, y) > 0.98
    shuffled = frame[frame.columns[::-1]].assign(extra="ignored")
    for other in (shuffled, pl.from_pandas(shuffled)):
        assert_array_equal(model.predict_proba(other), model.predict_proba(frame))


def test_a_row_predicts_the_same_alone(table):
    frame, _, model = table
    alone = [model.predict_proba(pd.DataFrame([row]))[0] for row in frame[:30].to_dict("records")]
    assert_array_equal(alone, model.predict_proba(frame)[:30])


def test_mismatched_columns_are_named(table):
    frame, _, model = table
    with pytest.raises(ValueError, match=r"lacks columns .*'colour'"):
        model.predict(frame.drop(columns="colour"))
    with pytest.raises(ValueError, match=r"Column 'size' held numbers at fit.*'big'"):
        model.predict(frame.assign(size="big"))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert_array_equal(model.predict(frame.to_numpy()), model.predict(frame))


def test_lists_and_masked_arrays_keep_their_missing_cells():
    model = RandomForestRegressor(1, bootstrap=False).fit([["a", 1], [nan, 1], ["a", 1]], [0, 1, 0])
    assert_array_equal(model.predict([["unseen", 1], ["a", 1]]), [1, 0])
    masked = np.ma.masked_array([[1], [1], [2]], [[0], [1], [0]])
    assert_array_equal(model.fit(masked, [0, 1, 0]).predict([[nan], [1]]), [1, 0])


def test_every_layout_gives_the_same_model_from_the_same_compiled_code(tmp_path):
    X = np.random.default_rng(0).integers(0, 50, (300, 4)).astype(float)
    y = X[:, 0] * X[:, 1]
    model = RandomForestRegressor(3, random_state=0)
    model.fit(X.astype(np.float32), y).predict(X.astype(np.float32))
    expected = model.fit(X, y).predict(X)
    kernels = (grow.grow_trees, keys.pack_keys, keys.write_ranks, predict.add_trees)
    np.save(tmp_path / "X.npy", X)
    unaligned = np.frombuffer(b"." + X.tobytes(), offset=1).reshape(X.shape)
    layouts = [
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        unaligned,
        *(X.astype(dtype) for dtype in (np.int8, np.uint64, np.float16, ">f8", object)),
    ]
    for given in layouts:
        writeable = given.flags.writeable
        assert_array_equal(model.fit(given, np.repeat(y, 2)[::2]).predict(given), expected)
        assert_array_equal(given, X)
        assert given.flags.writeable == writeable
    assert_array_equal(model.predict(sparse.csr_array(X)), expected)
    assert model.fit(X[:1], y[:1]).predict(X[:2]).tolist() == [y[0], y[0]]
    assert model.fit(X[:, :1], X[:, 0]).score(X[:, :1], X[:, 0]) > 0.99
    assert X.flags.writeable
    assert [len(kernel.signatures) for kernel in kernels] == [1, 2, 1, 2]


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        (np.broadcast_to(np.float32(0), (10**9 + 1, 1)), [0], "at most 1,000,000,000"),
        (np.broadcast_to(np.float32(0), (2, 10**7 + 1)), [0, 1], "at most 10,000,000"),
        (np.ones((10_001, 1)), np.arange(10_001), "10,001 classes"),
        (np.ones((3, 1)), [0.5, 1, 2], "continuous"),
        (np.ones((3, 1)), ["a", None, "b"], "missing label"),
        (np.ones((3, 1)), np.array(["a", 1, "b"], object), "mixes labels"),
    ],
)
def test_input_past_a_limit_is_refused(X, y, cause):
    with pytest.raises(ValueError, match=cause):
        RandomForestClassifier().fit(X, y)
