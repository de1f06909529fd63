"""Python and NumPy objects in records, object columns and categories."""

import datetime

import numpy as np
import pandas as pd
import pytest

from fastbag import RandomForestClassifier, RandomForestRegressor

FLAGS = [np.False_, np.True_, None, np.False_]


@pytest.mark.parametrize(
    "X", [[{"a": flag} for flag in FLAGS], pd.DataFrame({"a": pd.Series(FLAGS, dtype=object)})]
)
def test_numpy_false_is_zero_and_not_missing(X):
    model = RandomForestRegressor(1).fit(X, [0, 1, 2, 0])
    np.testing.assert_array_equal(model.encode(X)[:, 0], [0, 1, np.nan, 0])


def test_numpy_false_is_a_label_and_a_group():
    flags = np.array([np.False_, np.True_] * 4, object)
    model = RandomForestClassifier(2).fit(np.arange(8)[:, None], flags.astype(bool), groups=flags)
    assert model.classes_.tolist() == [False, True]


@pytest.mark.parametrize("zone", [None, datetime.UTC])
def test_a_category_of_dates_and_timestamps_is_in_time_order(zone):
    levels = [datetime.date(2020, 3, 1), datetime.datetime(2020, 2, 1, 12, tzinfo=zone)]
    levels.append(datetime.date(2020, 1, 1))
    X = pd.DataFrame({"a": pd.Categorical.from_codes([0, 1, 2], pd.Index(levels, dtype=object))})
    assert RandomForestRegressor(1).fit(X, [0, 1, 2]).encode(X)[:, 0].tolist() == [2, 1, 0]
