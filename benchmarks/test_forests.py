"""Fitting and predicting, beside the other libraries."""

import pickle

import numpy as np
import pytest

from benchmarks.libraries import LIBRARIES, PEERS, Contender
from benchmarks.workloads import WORKLOADS, Workload

PREDICTED = ("stumps", "depth8", "full")
CONTESTS = [
    (name, library)
    for name, workload in WORKLOADS.items()
    for library in LIBRARIES
    if workload.with_peers or library not in PEERS
]


@pytest.fixture(scope="module")
def fitted():
    """The models of the fit benchmarks, which are too slow to fit again for predicting."""
    return {}


@pytest.mark.parametrize(("name", "library"), CONTESTS)
def test_fit(benchmark, timed, load, fitted, name, library):
    data, model = load(name, library), Contender(library, WORKLOADS[name])
    timed(f"fit {name}", library, lambda: model.fit(data.X, data.y))
    error = benchmark.extra_info["error"] = model.error(data.X_test, data.y_test)
    assert np.isfinite(error)
    if name in PREDICTED:
        fitted[name, library] = model
    if library == "fastbag":
        trees = [tree.tree_ for tree in model.model]
        rows = sum(tree.n_node_samples[tree.children_left > 0].sum() for tree in trees)
        benchmark.extra_info["visits"] = int(rows * model.model[0].max_features_)
    if name == "full" and library not in PEERS:
        benchmark.extra_info["pickle_bytes"] = len(pickle.dumps(model.model))


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("name", PREDICTED)
def test_predict(benchmark, timed, load, fitted, name, library):
    data = load(name, library)
    model = fitted.get((name, library)) or Contender(library, WORKLOADS[name]).fit(data.X, data.y)
    found = timed(f"predict {name}", library, lambda: model.predict(data.X_test), rounds=15)
    benchmark.extra_info["error"] = float(np.mean((found - data.y_test) ** 2))
    assert benchmark.extra_info["error"] < data.y_test.var()


@pytest.mark.parametrize("library", ["fastbag", "scikit-learn"])
def test_predict_one_row(timed, load, library):
    data = load("float64")
    model = Contender(library, Workload("", None, 100)).fit(data.X[:5000], data.y[:5000]).model
    model.set_params(n_jobs=1)
    rows = iter(np.resize(data.X_test, (1000, 1, 20)))  # A new row each time, as in service.
    assert len(timed("predict one row", library, lambda: model.predict(next(rows)), 300)) == 1
