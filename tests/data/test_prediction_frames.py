"""The fast ways in which `predict` encodes a frame give the numbers of the general one."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from fastbag import RandomForestClassifier
from fastbag.data.schema import Schema

CONVERSIONS = [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas]


def random_frame(n_rows, dtypes):
    random, columns = np.random.default_rng(0), {}
    for position, dtype in enumerate(dtypes):
        values = pd.Series(random.integers(0, 9, n_rows))
        if dtype in ("str", "string[python]", "category", "object"):
            values = "level " + values.astype(str)
        if dtype not in ("int64", "uint8", "bool"):
            values = values.mask(random.random(n_rows) < 0.1)
        columns[f"x{position}"] = values.astype(dtype)
    return pd.DataFrame(columns)


@pytest.mark.parametrize("convert", CONVERSIONS)
@pytest.mark.parametrize(
    "dtypes",
    [
        ["int64", "float64"],
        ["float32", "float32"],
        ["uint8", "float32", "int64"],
        ["Int64", "float64"],
        ["bool", "Float64"],
        ["str", "string[python]", "category", "object", "int64", "float32"],
    ],
)
def test_a_frame_for_trees_has_the_numbers_of_its_records(convert, dtypes):
    frame = random_frame(50, dtypes)
    schema = Schema.learn(frame)[0]
    expected = schema.encode(frame.to_dict("records"), None)
    for given in frame, frame[frame.columns[::-1]]:
        assert_array_equal(schema.encode(convert(given), None, for_trees=True), expected)


@pytest.mark.parametrize("convert", CONVERSIONS)
def test_large_integers_for_trees_are_rounded_like_those_of_records(convert):
    schema = Schema.learn(random_frame(50, ["int64", "float64"]))[0]
    frame = pd.DataFrame({"x0": [2**62 + 1, -(2**53) - 1], "x1": [0.5, 1.5]})
    expected = schema.encode(frame.to_dict("records"), None)
    assert_array_equal(schema.encode(convert(frame), None, for_trees=True), expected)


def test_a_frame_for_other_estimators_is_row_major():
    frame = random_frame(50, ["str", "int64"])
    assert Schema.learn(frame)[0].encode(frame, None).flags.c_contiguous


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_a_frame_that_is_encoded_on_threads_gets_the_predictions_of_its_parts(n_jobs):
    frame = random_frame(45_000, ["str", "float64", "str", "str"])
    labels = np.random.default_rng(1).choice(["a", "bb", "ccc"], 300)
    model = RandomForestClassifier(5, n_jobs=n_jobs).fit(frame[:300], labels)
    for method in model.predict, model.predict_proba:
        parts = [method(frame[first : first + 5000]) for first in range(0, len(frame), 5000)]
        assert_array_equal(method(frame), np.concatenate(parts))
