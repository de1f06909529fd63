"""Fits and sweeps on a real cluster of two worker processes."""

import gc
import itertools
import os
import signal
import threading
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker
from sklearn import clone, config_context, get_config
from sklearn.datasets import make_friedman1

from fastbag import RandomForestRegressor, Study, SweepCV
from fastbag.parallel import workers
from tests.helpers import assert_same_trees

X, y = make_friedman1(3000, 8, random_state=0)
MODEL = RandomForestRegressor(10, random_state=0)
GRID = {"max_depth": [2, None], "max_features": [1, 2, 3]}


@pytest.fixture(autouse=True)
def _collect_garbage():
    """Finalise what a cluster leaves behind now, so that its warnings do not reach a later test."""
    yield
    gc.collect()


@pytest.fixture
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.slow
def test_a_cluster_gives_the_same_bits_and_gets_the_data_once(client):
    client.amm.stop()  # It may drop an idle worker's copy, which a stolen task then fetches again.
    search = SweepCV(MODEL, GRID, cv=3, refit=False)
    expected = clone(search).fit(X, y).cv_results_["mean_test_score"]
    with joblib.parallel_config(backend="dask"):
        np.testing.assert_array_equal(search.fit(X, y).cv_results_["mean_test_score"], expected)
        transfers = client.run(lambda dask_worker: len(dask_worker.transfer_incoming_log))
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
        # The data starts on one worker. The other fetches it once, if Dask gives it any task.
        assert sum(transfers.values()) == sum(count > 0 for count in done.values()) - 1
        assert sum(done.values()) == 10
        forest = clone(MODEL).fit(X, y)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 11
        predictions = forest.predict(X)
    assert_same_trees(forest, clone(MODEL).fit(X, y))
    np.testing.assert_array_equal(predictions, forest.predict(X))


@pytest.mark.slow
def test_one_worker_thread_is_enough(client):
    client.retire_workers(list(client.nthreads())[:1])
    with joblib.parallel_config(backend="dask"):
        forest = clone(MODEL).fit(X, y)
        score = SweepCV(MODEL, GRID, cv=2).fit(X, y).best_score_
    assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
    assert score == SweepCV(MODEL, GRID, cv=2).fit(X, y).best_score_
    assert_same_trees(forest, clone(MODEL).fit(X, y))


@pytest.mark.slow
def test_scikit_learns_configuration_reaches_the_workers(client):
    def is_configured(model, X, y):
        get_worker()
        return float(get_config()["transform_output"] == "pandas")

    with config_context(transform_output="pandas"), joblib.parallel_config(backend="dask"):
        search = SweepCV(MODEL, GRID, cv=2, scoring=is_configured, refit=False).fit(X, y)
    assert search.cv_results_["mean_test_score"].tolist() == [1] * 6


@pytest.mark.slow
def test_a_worker_killed_midway_changes_no_bit(client, tmp_path):
    def dying_once(model, X, y):
        get_worker()
        try:
            (tmp_path / "killed").touch(exist_ok=False)
        except FileExistsError:
            return model.score(X, y)
        os.kill(os.getpid(), signal.SIGKILL)

    with joblib.parallel_config(backend="dask"):
        search = SweepCV(MODEL, GRID, cv=2, scoring=dying_once, refit=False).fit(X, y)
    expected = SweepCV(MODEL, GRID, cv=2, scoring=lambda m, X, y: m.score(X, y)).fit(X, y)
    np.testing.assert_array_equal(*(s.cv_results_["mean_test_score"] for s in (search, expected)))


@pytest.mark.slow
def test_a_cluster_that_loses_all_workers_gives_an_error(client):
    for nanny in client.cluster.workers.values():
        nanny.process.on_exit = None  # So that no nanny starts another worker.

    def dying(model, X, y):
        os.kill(os.getpid(), signal.SIGKILL)

    backend = joblib.parallel_config(backend="dask", wait_for_workers_timeout=2)
    with backend, pytest.raises(ConnectionError, match="no workers"):
        SweepCV(MODEL, GRID, cv=2, scoring=dying).fit(X, y)


def test_a_timeout_of_zero_waits_for_workers_without_limit(monkeypatch):
    clock = itertools.count(step=100)
    monkeypatch.setattr(workers, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    with (
        LocalCluster(n_workers=0, processes=False, dashboard_address=None) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask", wait_for_workers_timeout=0),
    ):
        threading.Timer(1.5, cluster.scale, [1]).start()
        assert len(clone(MODEL).fit(X, y)) == 10


@pytest.mark.slow
def test_a_study_and_a_race_on_a_cluster_give_the_local_results(client, tmp_path):
    tables = {"all": (X, y), "classes": (X[:300], y[:300] > 14)}
    grid = {"n_estimators": [40], "max_features": [1, 2, 0.25, 8], "max_depth": [3]}

    def run(checkpoint):
        study = Study(["forest", "extra"], grid, cv=2, checkpoint=checkpoint).run(tables)
        race = SweepCV(MODEL, grid, cv=2, race=True, refit=False).fit(X, y)
        return study.errors(), study.n_fits_, race.cv_results_["mean_test_score"]

    with joblib.parallel_config(backend="dask"):
        on_cluster = run(tmp_path)
    assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 24
    np.testing.assert_equal(on_cluster, run(None))
