"""Every warning points at the line of the user's code that caused it."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from fastbag import AutoForestRegressor, BaggingRegressor, RandomForestRegressor, SweepCV
from fastbag.parallel.threads import MIN_PARALLEL_STEPS, map_threads
from fastbag.warning import warn

X = pd.DataFrame({"x": np.arange(60.0), "town": ["Lyon", "Oslo", "Bern"] * 20})
Y = np.arange(60.0) % 7


@pytest.mark.parametrize(
    "call",
    [
        lambda: RandomForestRegressor(1).fit(X, Y).predict(X.to_numpy()),
        lambda: RandomForestRegressor(1).fit(X, Y).score(X.to_numpy(), Y),
        lambda: next(RandomForestRegressor(1).fit(X.to_numpy(), Y).staged_predict(X)),
        lambda: BaggingRegressor(n_estimators=1, oob_score=True).fit(X, Y),
        lambda: BaggingRegressor().fit(X, Y[:, None]),
        lambda: RandomForestRegressor(1, warm_start=True).fit(X, Y).fit(X, Y),
        lambda: RandomForestRegressor(criterion="friedman_mse"),
        lambda: AutoForestRegressor(9).fit(X.assign(key=[f"k{k}" for k in range(60)]), Y),
        lambda: make_pipeline(RandomForestRegressor(1)).fit(X.replace("Bern", "LYON"), Y),
        lambda: cross_val_score(RandomForestRegressor(1, oob_score=True), X, Y, cv=2),
        lambda: SweepCV(RandomForestRegressor(), {"n_estimators": [1, 30]}, cv="oob").fit(X, Y),
        lambda: SweepCV(RandomForestRegressor(2), {"max_depth": [-1, 2]}).fit(X, Y),
    ],
)
def test_a_warning_points_at_the_users_line(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call()
    assert {warning.filename for warning in caught} == {__file__}


def test_a_warning_in_a_thread_points_at_the_call_that_started_it():
    with pytest.warns(UserWarning, match="careful") as caught:
        map_threads(warn, ["careful"] * 2, 2, MIN_PARALLEL_STEPS)
    assert {warning.filename for warning in caught} == {__file__}
