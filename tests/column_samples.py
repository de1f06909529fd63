"""Write the sample of a model with columns whose reading has changed, and what it answers.

Run with the release whose format is wanted: python tests/column_samples.py tests/samples/NAME
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import fastbag

ROWS = np.arange(120)
X = pd.DataFrame(
    {
        "rate": [f"{row % 50}%" for row in ROWS],
        "when": pd.date_range("2024-01-01", periods=120, freq="41h", tz="America/New_York"),
        "day": pd.Categorical(pd.to_datetime(ROWS % 4, unit="D")),
    }
)
Y = np.where(ROWS % 3 == 0, ROWS % 50 + 9.0 * (ROWS % 4) + X.when.dt.hour, 0)
LATER = X.assign(when=X.when.dt.tz_localize(None), day=X.day.dt.strftime("%Y-%m-%d"))[:20]


def answers(model):
    with warnings.catch_warnings(action="ignore"):
        found = [model.encode(LATER), model.predict(LATER), *model.predict_interval(LATER, 0.98)]
    return json.dumps([array.tolist() for array in found])


if __name__ == "__main__":
    settings = {"min_samples_leaf": 3, "derive": "calendar", "quantiles": True, "random_state": 0}
    model = fastbag.RandomForestRegressor(6, **settings).fit(X, Y)
    model.save(f"{sys.argv[1]}.fastbag")
    Path(f"{sys.argv[1]}.json").write_text(answers(model))
