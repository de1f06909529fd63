"""A warm start learns the levels that the earlier fits did not see."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

import fastbag
from fastbag import RandomForestRegressor
from tests.helpers import NEW_YORK


@pytest.mark.parametrize(
    "as_column",
    [
        lambda codes: np.array(list("abcd"))[codes],
        lambda codes: pd.Categorical(np.array(list("dcab"))[codes], list("dcab"), ordered=True),
        lambda codes: pd.Categorical(codes * 2.5),
        lambda codes: pd.Categorical(
            pd.to_datetime(codes, unit="D", utc=True).tz_convert(NEW_YORK)
        ),
    ],
)
@pytest.mark.parametrize("derive", [None, "target_means"])
def test_a_warm_start_learns_new_levels_and_earlier_trees_keep_theirs(as_column, derive, tmp_path):
    def batch(codes):
        return pd.DataFrame({"x": as_column(np.repeat(codes, 40))}), np.repeat(codes, 40) * 10.0

    model = RandomForestRegressor(2, warm_start=True, derive=derive, random_state=0)
    model.fit(*batch([0, 2]))
    with warnings.catch_warnings(action="error"):
        model.set_params(n_estimators=4).fit(*batch([0, 1, 2, 3]))
    model.save(tmp_path / "model")
    model, (X, y) = fastbag.load(tmp_path / "model"), batch([0, 1, 2, 3])
    stages = list(model.staged_predict(X))
    assert not np.isnan(model.encode(X)).any()
    assert_array_equal(stages[1][y % 20 == 0], y[y % 20 == 0])
    assert_array_equal(2 * stages[3] - stages[1], y)
    if X.x.dtype == "category":
        assert_array_equal(model.encode(X)[:, 0], y / 10)


def test_a_warm_start_learns_a_column_that_was_empty_but_no_ids():
    X = pd.DataFrame({"late": [None] * 60, "town": ["Lyon", "Oslo"] * 30})
    model = RandomForestRegressor(1, warm_start=True).fit(X, np.arange(60) % 2)
    later = pd.DataFrame({"late": ["a", "b", "b"] * 20, "town": [f"t{k}" for k in range(60)]})
    with pytest.warns(UserWarning, match='"town" are new levels'):
        found = model.set_params(n_estimators=2).fit(later, np.arange(60) % 3).encode(later)
    assert_array_equal(found, [[1, nan], [0, nan], [0, nan]] * 20)
