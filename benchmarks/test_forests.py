"""Fitting and predicting, beside the other libraries."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest

from benchmarks.libraries import AT_DEFAULTS, LIBRARIES, PEERS, Contender
from benchmarks.workloads import DEFAULTS_TABLES, PREDICTED, WORKLOADS, Workload

MAX_ONNX_NODES = 15_000_000  # With the forest of flights, which has more, a run takes 17 GB.
COMPARISONS = [
    (name, library)
    for name in WORKLOADS
    for library in [*LIBRARIES, *AT_DEFAULTS * (name in DEFAULTS_TABLES)]
    if library != "onnxruntime"
]
PREDICTIONS = [
    (name, library, method)
    for name, workload in PREDICTED.items()
    for library in ["fastbag", "scikit-learn", *PEERS[::-1]]  # ONNX Runtime follows scikit-learn.
    for method in ("predict", "predict_proba")[: 1 + workload.classifies]
]


@pytest.mark.parametrize(("name", "library"), COMPARISONS)
def test_fit(benchmark, timed, load, tmp_path, name, library):
    data, model = load(name, library), Contender(library, WORKLOADS[name])
    rounds = 1 if library in AT_DEFAULTS else 3
    timed(f"fit {name}", library, lambda: model.fit(data.X, data.y), rounds)
    error = benchmark.extra_info["error"] = model.error(data.X_test, data.y_test)
    assert np.isfinite(error)
    if library == "fastbag":
        trees = [(tree.children_left > 0, tree.n_node_samples) for tree in _arrays(model.model)]
        rows = sum(sizes[splits].sum() for splits, sizes in trees)
        benchmark.extra_info["visits"] = int(rows * model.model[0].max_features_)
        model.model.save(tmp_path / "model")
        n_nodes = sum(len(splits) for splits, _ in trees)
        benchmark.extra_info["node_bytes"] = (tmp_path / "model").stat().st_size / n_nodes
    if name == "full" and library in ("fastbag", "scikit-learn"):
        benchmark.extra_info["pickle_bytes"] = len(pickle.dumps(model.model))


def _arrays(forest):
    return (tree.tree_ for tree in forest)


@pytest.fixture(scope="module")
def fitted(load):
    @functools.lru_cache(1)
    def fitted(name, library):
        data = load(name, library)
        if library == "onnxruntime":
            source = fitted(name, "scikit-learn")
            if sum(tree.tree_.node_count for tree in source.model) > MAX_ONNX_NODES:
                pytest.skip("the forest is too large to convert to ONNX")
            converted, rows = source.in_onnx(data.X_test), (data.X_test, data.y_test)
            assert converted.error(*rows) == pytest.approx(source.error(*rows), rel=0.02)
            return converted
        return Contender(library, PREDICTED[name]).fit(data.X, data.y)

    return fitted


@pytest.mark.parametrize(("name", "library", "method"), PREDICTIONS)
def test_predict(benchmark, timed, load, fitted, name, library, method):
    data, model = load(name, library), fitted(name, library)
    found = timed(f"{method} {name}", library, lambda: getattr(model, method)(data.X_test), 9)
    benchmark.extra_info["error"] = model.error(data.X_test, data.y_test)
    assert len(found) == len(data.y_test)


@pytest.mark.parametrize("library", ["fastbag", "scikit-learn"])
def test_predict_one_row(timed, load, library):
    data = load("float64")
    model = Contender(library, Workload("", None, 100)).fit(data.X[:5000], data.y[:5000]).model
    model.set_params(n_jobs=1)
    rows = iter(np.resize(data.X_test, (1000, 1, 20)))  # A new row each time, as in service.
    assert len(timed("predict one row", library, lambda: model.predict(next(rows)), 300)) == 1


@pytest.mark.parametrize("library", ["fastbag", "scikit-learn"])
@pytest.mark.parametrize("form", ["record", "frame"])
def test_predict_one_row_with_text(timed, settings, library, form):
    random, n_rows = np.random.default_rng(0), settings.rows(500_000)
    X = pd.DataFrame(random.random((n_rows, 6))).rename(columns=str)
    X = X.assign(id=np.arange(n_rows).astype(str), town=random.choice(list("abcde"), n_rows))
    X["id"] = "k" + X["id"]
    contender = Contender(library, Workload("", None, 100, 12, params={"max_samples": 0.01}), 1)
    model = contender.fit(X, X["0"] + (X.town == "b"))
    rows = (X[row : row + 1] for row in range(200))
    rows = iter([row.to_dict("records") if form == "record" else row for row in rows])
    needs_frame = form == "record" and library != "fastbag"

    def predict():
        return model.predict(pd.DataFrame(next(rows)) if needs_frame else next(rows))

    assert (
        len(timed(f"predict one {form}", library, predict, 150 if library == "fastbag" else 9)) == 1
    )
