"""Models with boosted trees, linear terms, blends and derived columns, on one raw table."""

import numpy as np
import pandas as pd
import pytest

from fastbag import (
    AutoForestClassifier,
    AutoForestRegressor,
    BaggedBoostingClassifier,
    BaggedBoostingRegressor,
)

ALL_DERIVED = ("calendar", "target_means", "differences")
SETTINGS = {"n_estimators": 5, "n_rounds": 15, "init": "ridge", "derive": ALL_DERIVED}
MODELS = {
    "constant start": lambda y: (BaggedBoostingRegressor(n_rounds=15), y),
    "values": lambda y: (BaggedBoostingRegressor(**SETTINGS), y),
    "outputs": lambda y: (BaggedBoostingRegressor(**SETTINGS), np.c_[y, y**2]),
    "two classes": lambda y: (BaggedBoostingClassifier(**SETTINGS), np.where(y > 1, "yes", "no")),
    "many classes": lambda y: (BaggedBoostingClassifier(**SETTINGS), np.digitize(y, range(-6, 7))),
    "labels": lambda y: (
        BaggedBoostingClassifier(**SETTINGS),
        np.c_[y > 1, np.digitize(y, [0, 3])],
    ),
    "blended values": lambda y: (AutoForestRegressor(30, quantiles=True), y),
    "blended classes": lambda y: (AutoForestClassifier(30), y > 1),
}


def raw_table(n_rows, seed=0):
    """Only `noise` is useless. `high` and `low` matter through their difference."""
    random = np.random.default_rng(seed)
    level, x = random.normal(size=(2, n_rows))
    X = pd.DataFrame(
        {
            "x": np.where(random.random(n_rows) < 0.05, np.nan, x),
            "high": level + random.random(n_rows),
            "low": level - random.random(n_rows),
            "colour": random.choice(["red", "green", "blue", None], n_rows),
            "when": pd.Timestamp("2024") + pd.to_timedelta(random.integers(9000, size=n_rows), "h"),
            "noise": random.random(n_rows),
        }
    )
    y = 2 * X.x.fillna(0) + 4 * (X.high - X.low - 1) + 2 * (X.colour == "red")
    return X, (y + 2 * (X.when.dt.hour > 11) + random.normal(size=n_rows) / 2).to_numpy()


@pytest.fixture(scope="session", params=list(MODELS))
def fitted(request):
    """A fitted model, its training X and y, and new rows, some of them out of range."""
    X, y = raw_table(700)
    model, y = MODELS[request.param](y)
    model.set_params(random_state=0).fit(X, y)
    assert model.n_rounds_.sum() > 0
    new = raw_table(60, seed=1)[0]
    new.loc[:3, "x"], new.loc[3:5, "low"], new.loc[5, "colour"] = 1e6, np.nan, "new"
    return model, X, y, new
