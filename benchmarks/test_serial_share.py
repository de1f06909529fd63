"""The share of the CPU time of a task that more cores cannot speed up.

Only the calls that are known to release the GIL, and that run on a worker thread, count as
parallel. So each figure is an upper bound.
"""

import sys
import threading
import time

import pytest
from numba.core.dispatcher import Dispatcher

import fastbag
from benchmarks.libraries import THREADS
from benchmarks.workloads import SERIAL_TABLES, WORKLOADS, read_table
from fastbag.data import ranking
from fastbag.model.forest import Forest
from fastbag.model.sparse_values import SparseValues

GRID = {"n_estimators": range(1, 101), "max_depth": [4, 8, None], "max_features": [0.3, 0.6]}


@pytest.fixture
def clock_parallel_calls(monkeypatch):
    """Return a function that starts to record the CPU time of those calls in a list."""
    seconds, this_thread = [], threading.local()

    def clocked(function):
        def call(*arguments):
            is_main = threading.current_thread() is threading.main_thread()
            if is_main or getattr(this_thread, "is_clocked", False):
                return function(*arguments)
            this_thread.is_clocked, began = True, time.thread_time()
            result = function(*arguments)
            this_thread.is_clocked = False
            seconds.append(time.thread_time() - began)
            return result

        return call

    def start():
        for name, module in list(sys.modules.items()):
            for attribute, value in list(vars(module).items()) if "fastbag" in name else []:
                if isinstance(value, Dispatcher):
                    monkeypatch.setattr(module, attribute, clocked(value))
        # These spend their time in NumPy's sorts and copies of large arrays.
        monkeypatch.setattr(Forest, "copy_to", clocked(Forest.copy_to))
        monkeypatch.setattr(SparseValues, "of_entries", clocked(SparseValues.of_entries))
        map_threads = ranking.map_threads
        monkeypatch.setattr(
            ranking, "map_threads", lambda work, *others: map_threads(clocked(work), *others)
        )
        return seconds

    return start


@pytest.mark.parametrize("task", ["fit", "predict", "sweep", "tune"])
@pytest.mark.parametrize("name", SERIAL_TABLES)
def test_serial_share(benchmark, load, settings, clock_parallel_calls, name, task):
    load(name)
    X, y = read_table(name, settings)
    kind = "Classifier" if WORKLOADS[name].classifies else "Regressor"
    forest = getattr(fastbag, f"RandomForest{kind}")(n_jobs=THREADS, random_state=0).fit(X, y)
    tuned = getattr(fastbag, f"AutoForest{kind}")(n_jobs=THREADS, random_state=0)
    run = {
        "fit": lambda: forest.fit(X, y),
        "predict": lambda: forest.predict(X),
        "sweep": lambda: fastbag.SweepCV(forest, GRID, cv=3, refit=False, n_jobs=THREADS).fit(X, y),
        "tune": lambda: tuned.fit(X, y),
    }[task]
    run()  # Kernels must be compiled before they are wrapped.
    parallel, shares = clock_parallel_calls(), []

    def measure():
        parallel.clear()
        began = time.process_time()
        run()
        shares.append(1 - sum(parallel) / (time.process_time() - began))

    benchmark.group, benchmark.extra_info["library"] = f"serial {task} {name}", "fastbag"
    benchmark.pedantic(measure, rounds=5 if task in ("fit", "predict") else 1)
    benchmark.extra_info["share"] = sorted(shares)[len(shares) // 2]
    assert 0 < benchmark.extra_info["share"] <= 1
