"""Set splits on generated data. `set_splits.py` has the comparisons on real tables."""

import numpy as np
import pytest
from sklearn import ensemble

import fastbag
from benchmarks.libraries import THREADS
from benchmarks.set_splits import compare_tuning, time_forests
from benchmarks.traps import level_slopes
from benchmarks.workloads import held_out
from fastbag.sklearn_private import sklearn_has_set_splits


@pytest.mark.parametrize("library", ["fastbag", "scikit-learn"])
def test_fit(benchmark, timed, settings, library):
    if library != "fastbag" and not sklearn_has_set_splits():
        pytest.skip("scikit-learn has set splits from 1.10")
    data = held_out(*level_slopes(np.random.default_rng(0), max(settings.rows(30_000), 1000))[:2])
    kind = (fastbag if library == "fastbag" else ensemble).RandomForestRegressor
    model = kind(20, n_jobs=THREADS, random_state=0, categorical_features=["shop"])
    timed("fit set splits", library, lambda: model.fit(data.X, data.y))
    error = benchmark.extra_info["error"] = time_forests({0: model}, data, False, 1)[0][2]
    assert error < data.y_test.var()


def test_sets_lower_the_error_of_a_tuned_forest():
    X, y, *_ = level_slopes(np.random.default_rng(0), 1500)
    assert compare_tuning(X, y, False, 2)[0] < 1
