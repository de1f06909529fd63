"""Threads, forks and Ctrl-C."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from sklearn.datasets import make_friedman1

from fastbag import RandomForestRegressor
from fastbag.parallel.threads import (
    MIN_PARALLEL_STEPS,
    map_threads,
    new_cancel_flag,
    resolve_n_jobs,
)
from fastbag.training import grower

X, y = make_friedman1(5000, 10, random_state=0)


def fit_and_predict(_=None):
    return RandomForestRegressor(8, random_state=0, n_jobs=2).fit(X, y).predict(X)


def test_two_threads_fit_at_once():
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(
            list(pool.map(fit_and_predict, range(4))), [fit_and_predict()] * 4
        )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fit_fork_fit():
    expected = fit_and_predict()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(fit_and_predict).get(120), expected)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_the_kernels_midway(monkeypatch, n_jobs, ctrl_c):
    grow_trees, once, returned, finished = (
        grower.grow_trees,
        threading.Lock(),
        threading.Event(),
        [],
    )

    def interrupted(data, rules, workspace, *arguments):
        if once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        for _ in range(3000):
            if not workspace.splitter.cancel[0]:
                time.sleep(0.01)
        finished.append(grow_trees(data, rules, workspace, *arguments))
        returned.set()
        return finished[-1]

    monkeypatch.setattr(grower, "grow_trees", interrupted)
    model = RandomForestRegressor(100, n_jobs=n_jobs)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert returned.wait(120)
    assert set(finished) == {0}
    assert not hasattr(model, "estimators_")


def test_the_first_error_is_the_one_raised():
    cancel = new_cancel_flag()

    def work(item):
        while item == 0 and not cancel[0]:
            time.sleep(0.001)
        raise MemoryError if item else InterruptedError

    with pytest.raises(MemoryError):
        map_threads(work, [0, 1], 2, MIN_PARALLEL_STEPS, cancel)


def test_the_default_number_of_jobs():
    assert resolve_n_jobs(None) == resolve_n_jobs(-1) == joblib.cpu_count()
    with joblib.parallel_config(n_jobs=7):
        assert (resolve_n_jobs(None), resolve_n_jobs(3)) == (7, 3)
    nested = joblib.Parallel(2, prefer="threads")(
        joblib.delayed(resolve_n_jobs)(None) for _ in "ab"
    )
    assert nested == [1, 1]


def test_threads_take_each_item_once_even_if_they_switch_while_taking_it():
    class SlowItems(list):
        def __getitem__(self, index):
            time.sleep(0.001)
            return super().__getitem__(index)

        def __iter__(self):
            return (self[index] for index in range(len(self)))  # A generator cannot be shared.

    seen = []
    found = map_threads(
        lambda item: seen.append(threading.get_ident()) or item,
        SlowItems(range(50)),
        4,
        MIN_PARALLEL_STEPS,
    )
    assert (found, len(seen), len(set(seen))) == ([*range(50)], 50, 4)
