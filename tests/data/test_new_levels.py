"""Predictions warn of columns with many new levels, or many more missing values than at fit."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy import nan

from fastbag import RandomForestRegressor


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


def test_columns_of_mostly_new_levels_or_newly_missing_values_are_named(shops, cli):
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
