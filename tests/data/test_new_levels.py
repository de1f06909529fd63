"""New levels and new gaps: predictions warn of them, and a warm start learns the levels."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

import fastbag
from fastbag import RandomForestRegressor
from tests.data.test_forms import NEW_YORK


@pytest.fixture
def shops():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "town": random.choice(["Lyon", "Oslo", "Bern"], 400),
            "size": random.random(400),
            "note": np.where(random.random(400) < 0.9, nan, 1),
            "street": [f"s{k}" for k in random.integers(0, 900, 400)],
        }
    )
    return RandomForestRegressor(3).fit(X, random.random(400)), X


def test_columns_of_mostly_new_levels_or_new_gaps_are_named(shops, cli):
    model, X = shops
    changed = X.assign(town=X.town.replace({"Lyon": "Rome", "Oslo": "Riga"}), size=nan)
    with pytest.warns(UserWarning, match="cells of column") as caught:
        model.predict(changed)
    towns, sizes = (str(warning.message) for warning in caught)
    assert all(word in towns for word in ['"town"', "new levels", '"Rome"', '"Riga"'])
    assert sizes == '100% of the cells of column "size" are missing, against 0% at fit.'
    assert {warning.filename for warning in caught} == {__file__}
    model.save("model")
    changed.to_csv("new.csv", index=False)
    assert cli("predict", "model", "new.csv")[2].endswith(f"Warning: {towns}\nWarning: {sizes}\n")
    numbers = X[["size", "note"]].to_numpy()
    with pytest.warns(UserWarning, match='column "0" are missing'):
        RandomForestRegressor(1).fit(numbers, X["size"]).predict(numbers * [nan, 1])


def test_what_the_training_rows_also_showed_stays_quiet(shops):
    model, X = shops
    with warnings.catch_warnings(action="error"):
        model.predict(X.assign(town=X.town.mask(X.index < 100, "Rome"), note=nan))
        model.predict(X.assign(street=[f"t{k}" for k in range(400)]))
        model.predict(X[:3].assign(town="Rome", size=nan))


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
