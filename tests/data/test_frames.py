"""Data frames, and arrays of every layout."""

import datetime
import json
from decimal import Decimal
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy import nan
from numpy.testing import assert_array_equal
from scipy import sparse

import fastbag
from fastbag import RandomForestClassifier, RandomForestRegressor
from fastbag.kernels.growing.trees import grow_trees
from fastbag.kernels.ranking import keys
from fastbag.kernels.traversal import predict

DAYS = [datetime.datetime(2020, 1, day) for day in (3, 1, 2)]
DAY, HOUR = 86_400e9, 3600e9
CLOCKS = [datetime.time(8, 30), datetime.time(7, 30)]
ORDERED = pa.DictionaryArray.from_arrays([0, 1, 1, None], ["lo", "hi"], ordered=True)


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
        (pd.Series(["1.5", " ", "-", "/", "#DIV/0!", "NA", " 2 "]), [1.5, *[nan] * 5, 2]),
        (pd.Series(["$1,200.50", "(3)", "45%", "1,20,000", "7-"]), [1200.5, -3, 45, 120000, -7]),
        (pd.Series(["1.200", "3,5", "1 000"]), [1200, 3.5, 1000]),
        (pd.Series([6.125, "3,5", "6.000"], dtype=object), [6.125, 3.5, 6000]),
        (pd.Series(["250.1", "250.10", "038.9", "38.9"]), [1, 2, 0, 3]),
        (pd.Series(["01", "02", "12"]), [1, 2, 12]),
        (pd.Series(["1", "2", "3", "A/5 21171"] * 2), [0, 1, 2, 3] * 2),
        (pd.Series([" b", "b ", "'a'", "?", " NA"]), [0, 0, 1, nan, nan]),
        (pd.Series(["DE", "NA", "NA", None]), [1, 0, 0, nan]),
        (pd.Series([str(2**60 + 1), str(2**60)]), [1, 0]),
        (pd.Series([str(2**70 + 1), str(2**70)]), [1, 0]),
        (pd.Series([2**70 + 3, None, 2**70], dtype=object), [3, nan, 0]),
        (pl.Series([2**70 + 3, None, 2**70], dtype=pl.Int128), [3, nan, 0]),
        (pl.Series([3, None], dtype=pl.Int128), [3, nan]),
        (pl.Series([Decimal("1.5"), None]), [1.5, nan]),
        (pd.Series([*CLOCKS, None]), [HOUR, 0, nan]),
        (pl.Series([*CLOCKS, None]), [HOUR, 0, nan]),
        (pd.Series([*CLOCKS, None], dtype="time32[s][pyarrow]"), [HOUR, 0, nan]),
        (pd.Series([*DAYS, None], dtype="date64[pyarrow]"), [2 * DAY, 0, DAY, nan]),
        (pd.Series([*DAYS, None], dtype="period[D]"), [2 * DAY, 0, DAY, nan]),
        (pd.Series([np.datetime64("2020-01-02"), DAYS[1]], dtype=object), [DAY, 0]),
        (pd.Categorical([DAYS[0], DAYS[0], DAYS[1]]), [1, 1, 0]),
        (pd.Series(ORDERED, dtype=pd.ArrowDtype(ORDERED.type)), [0, 1, 1, nan]),
        (pd.Series(["2020-01-01 00:00:00.000000007", "2020-01-01"]), [7, 0]),
        (pd.Series(["24-01-31", "24-02-01", "99-12-31"]), [(8797 + k) * DAY for k in (0, 1)] + [0]),
        *[
            (pd.Series(clocks), [11 * HOUR, 0])
            for clocks in [
                ["18:30", "07:30"],
                ["18.00.00", "07.00.00"],
                ["6:30:00 PM", "7:30 a.m."],
                ["1 days 01:00:00", "0 days 14:00:00"],
                ["125:30:00", "114:30:00"],
            ]
        ],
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
        (pd.Series(["13-08-2019", "08-08-2019"]), [{"x": "09-08-2019"}], DAY),
        (pd.Series(["13-08-2019", "08-08-2019"]), [{"x": "08/13/2019"}], 5 * DAY),
        (pd.Series(["3,5", "1.000"]), [{"x": "6.000"}], 6000),
        (pd.Series(["3,5", "1.000"]), [{"x": "6.5"}], 6.5),
        (pd.Series(["07:30", "18.00.00"]), [{"x": datetime.time(8, 30)}], HOUR),
        (pd.Series(["Lyon", "Oslo"]), [{"x": " OSLO"}], 1),
        (pd.Series(["Lyon", "Zürich"]), [{"x": "zu\u0308rich"}], 1),
        (pd.Series(["A", "a"]), [{"x": "a "}], 1),
        (pd.Categorical(["LYON", "Lyon"]), [{"x": "Lyon"}], 1),
        (pd.Categorical(["LYON", "Lyon"]), [{"x": "lyon"}], nan),
        (pd.Series(["01067", "02139", "K1A0B1"]), pd.DataFrame({"x": [2139]}), 1),
        (pd.Series(["01067", "02139", "K1A0B1"]), [{"x": "2139"}], 1),
        (pd.Series(["01067", "02139", "K1A0B1"]), [{"x": 99999}], nan),
        (pd.Categorical([3, 4]), [{"x": 0}], nan),
        (pd.Series([None, None], dtype=object), [{"x": "new"}], nan),
        (pd.Series([nan, nan]), [{"x": "new"}], nan),
        (pd.Categorical([3, 4]), pd.DataFrame({"x": [4.0]}), 1),
        (pd.Series([2**60, 2**60 + 1]), pd.DataFrame({"x": [-(2**63)]}), -(2.0**63) - 2**60),
    ],
)
def test_a_value_is_read_as_at_fit_whatever_its_type_now(column, new, expected):
    assert_array_equal(encoded(column, new), [expected])


@pytest.mark.parametrize(
    "text",
    [
        *("01-Jan-20", "Jan 1 2020", "2020-01", "01 JAN 2020", "1st January, 2020", "Jan-20"),
        *("01JAN2020:00:00:00", "01jan2020", "Wednesday, January 1, 2020", "2020Q1", "2020m1"),
        *("2020-01-01 00:00:00 UTC", "2020-01-01T00:00Z", "2020/1/1 12:00 AM", "1/1/20 0:00"),
        *("Wed, 01 Jan 2020 01:00:00 +0100", "Wed Jan  1 00:00:00 2020", "2019-12-31 19:00 EST"),
        *("20200101T000000", "2020-W01-3", "01.01.2020 00.00.00", "2020年1月1日", "01/2020"),
        *("2020-01-01T05:30:00.000+05:30[Asia/Kolkata]", "2020.01.01", "January 2020"),
    ],
)
def test_each_text_form_of_a_date_is_that_date(text):
    assert_array_equal(encoded(pd.Series([text, "2020-01-02"])), [0, DAY])


@pytest.mark.parametrize(
    "words", [["May", "June"], ["10-20", "20-30"], ["2011-12", "2012-13"] * 2, ["1.2.3", "1.2.4"]]
)
def test_what_only_resembles_a_date_is_text(words):
    assert_array_equal(encoded(pd.Series(words))[:2], np.argsort(words[:2]))


@pytest.mark.parametrize(
    ("column", "new", "cause"),
    [
        (
            ["1", "2", "tree", "4", "5"],
            None,
            "'tree' in column 'x', at position 2, is not a number",
        ),
        ([*map(str, range(30)), *["unknown"] * 40], None, "'unknown'"),
        (["250.1", "250.10"], None, "or a code"),
        (["1,200", "2,500"], None, "decimal mark or a thousands mark"),
        (["1,5", "2.5", "3.5"], None, "'1,5'"),
        (["01/02/2024", "03/04/2024"], None, "the day or the month first"),
        (["24-01-30", "24-02-13"], None, "the year first"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], None, "'01/15/2024'"),
        (["a", "b", "c"], [0.0, 1.0, 2.0], "held text at fit"),
        (["1", "2", "north", "south"], [0.0, 1.0, 2.0], "held text at fit"),
        (["yes", "no"], [True], "held text at fit"),
        (["a", "b"], DAYS, "held text at fit"),
        (["038.9", "38.9"], [38.9], "'038.9' or '38.9'"),
        (DAYS, [5], "is not a date"),
        (DAYS, CLOCKS, "is not a date"),
        ([1, 2], DAYS, "is not a number"),
    ],
)
def test_what_would_be_a_guess_is_refused(column, new, cause):
    with pytest.raises(ValueError, match=cause):
        encoded(pd.Series(column), new and pd.DataFrame({"x": new}))


def test_variants_of_a_level_are_merged_and_reported():
    with pytest.warns(UserWarning, match='read "LYON" as "Lyon" in column "x"'):
        assert_array_equal(encoded(pd.Series(["Lyon", "LYON", "Lyon", "Oslo"])), [0, 0, 0, 1])


def test_arrow_tables_and_numpy_strings_are_encoded_like_pandas_columns():
    strings = np.array([["b"], ["a"], ["a"], [None]], np.dtypes.StringDType(na_object=None))
    for X, expected in [(pa.table({"x": ORDERED}), [0, 1, 1, nan]), (strings, [1, 0, 0, nan])]:
        assert_array_equal(RandomForestRegressor(1).fit(X, range(4)).encode(X)[:, 0], expected)


@pytest.mark.parametrize(
    "labels", [[0, 1, 2], [7, 2.5, 3], ["a", 1, None], [("a", 1), ("a", 2), ("b", 1)]]
)
def test_labels_of_any_type_are_matched(tmp_path, labels):
    X = pd.DataFrame(
        np.arange(12.0).reshape(4, 3), columns=pd.Index(labels, object, tupleize_cols=False)
    )
    RandomForestRegressor(1).fit(X, range(4)).save(tmp_path / "model")
    model = fastbag.load(tmp_path / "model")
    for given in (X.iloc[:, ::-1], X.iloc[:, ::-1].to_dict("records"), X.to_numpy()):
        assert_array_equal(model.encode(given), X)
    assert not hasattr(model, "feature_names_in_")
    with pytest.raises(ValueError, match="lacks columns"):
        model.encode(X.iloc[:, 1:])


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


def test_records_predict_like_their_frame(table):
    frame, _, model = table
    records = [
        {key: value for key, value in reversed(row.items()) if not pd.isna(value)} | {"extra": 1}
        for row in frame.to_dict("records")
    ]
    assert_array_equal(model.predict_proba(records), model.predict_proba(frame))
    assert_array_equal(list(model.staged_predict(records))[-1], model.predict(frame))
    as_json = json.loads(frame.to_json(orient="records", date_format="iso", double_precision=15))
    assert_array_equal(model.predict(as_json), model.predict(frame))
    with pytest.raises(ValueError, match=r"lacks columns .*'colour'"):
        model.predict([{"size": 1, "color": "red", "when": None, "flag": True}])
    with pytest.raises(TypeError, match="list of dicts"):
        model.predict(records[0])


def test_mismatched_columns_are_named(table):
    frame, _, model = table
    with pytest.raises(ValueError, match=r"lacks columns .*'colour'"):
        model.predict(frame.drop(columns="colour"))
    with pytest.raises(ValueError, match=r"'big' in column 'size', at position 0, is not a number"):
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
    kernels = (grow_trees, keys.pack_keys, keys.write_ranks, predict.add_trees)
    compiled = [list(kernel.signatures) for kernel in kernels]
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
    assert model.fit(X[:1], y[:1]).predict(X[:2]).tolist() == [y[0], y[0]]
    assert model.fit(X[:, :1], X[:, 0]).score(X[:, :1], X[:, 0]) > 0.99
    assert X.flags.writeable
    assert [kernel.signatures for kernel in kernels] == compiled
    assert len(keys.pack_keys.signatures) == 2
    assert_array_equal(model.fit(X, y).predict(sparse.csr_array(X)), expected)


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


@pytest.mark.parametrize("library", [pd, pl])
def test_one_row_is_read_as_it_is_among_others(library):
    rows = np.arange(12)
    when = np.datetime64("2024-01-01", "ns") + rows * 5_000_000_000_001
    columns = {
        "x": np.where(rows % 4, rows / 7, np.nan),
        "count": rows,
        "flag": rows % 2 == 0,
        "town": [None, "Lyon", "Nice", "new", " lyon", "NA"] * 2,
        "day": when.astype("M8[us]"),
    }
    for more in ({}, {"instant": when}, {"id": 2**60 + rows}, {"empty": rows * np.nan}):
        X = library.DataFrame(columns | more)
        model = RandomForestRegressor(1, derive=("calendar", "target_means")).fit(X[:3], rows[:3])
        records = pd.DataFrame(columns | more).assign(other=1).to_dict("records")
        for row, expected in enumerate(model.encode(X)):
            np.testing.assert_array_equal(model.encode(X[row : row + 1]), [expected])
            np.testing.assert_array_equal(model.encode([records[row]]), [expected])
    with mock.patch("fastbag.data.schema.open_table", side_effect=AssertionError):
        model.encode([records[1]])
