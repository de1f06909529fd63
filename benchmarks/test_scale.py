"""How time and memory grow with threads and rows."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

from benchmarks.libraries import THREADS
from benchmarks.steps import forest
from benchmarks.workloads import friedman
from fastbag.data.arrays import as_matrix
from fastbag.estimators.validation import InputReader


@pytest.mark.parametrize("threads", [1, THREADS])
def test_threads(timed, load, threads):
    data, model = load("full"), forest(20).set_params(n_jobs=threads)
    assert len(timed(f"threads {threads}", "fastbag", lambda: model.fit(data.X, data.y))) == 20


@pytest.mark.parametrize("depth", [12, None])
@pytest.mark.parametrize("rows", [100_000, 1_000_000])
def test_rows(timed, settings, rows, depth):
    data, model = friedman(settings, rows), forest(10, max_depth=depth)
    timed(f"rows {rows} depth {depth}", "fastbag", lambda: model.fit(data.X, data.y), rounds=1)
    assert model.score(data.X_test, data.y_test) > 0.5


# In a new process, since a process's peak cannot be lowered. Linux alone can reset it.
MEASURE_FIT = """
import re, sys, time
from pathlib import Path
import numpy as np
from scipy import sparse
from benchmarks.steps import forest

def kilobytes(name):
    return int(re.search(name + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

random, rows = np.random.default_rng(0), int(sys.argv[1])
{setup}
model.fit(X[:100], y[:100])
Path("/proc/self/clear_refs").write_text("5")
before, began = kilobytes("VmRSS"), time.perf_counter()
model.fit(X, y)
print(time.perf_counter() - began, (kilobytes("VmHWM") - before) * 1024)
"""
DENSE = """
X, model = random.random((rows, 20), np.float32), forest(10, max_depth=12)
y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + X[:, 3:5] @ [10, 5]
y += random.normal(size=rows)
"""
THREADS_AT_ONCE = """
X = random.random((rows, 8), np.float32)
y, model = X[:, 0] + random.normal(size=rows), forest(32, max_depth=12).set_params(n_jobs={})
"""
CLASSES = """
from fastbag import RandomForestClassifier
y = np.arange(rows) // 3
X = random.normal(size=(rows // 3 + 1, 20))[y] + random.normal(size=(rows, 20)) / 3
model = RandomForestClassifier(100, n_jobs=2)
"""
SPARSE = """
X = sparse.random_array((rows, 100_000), density=0.0005, format="csr", rng=random)
y, model = X @ random.normal(size=100_000), forest(10, max_features="sqrt")
"""
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def measure_fit(setup, rows):
    command = [sys.executable, "-Wignore", "-c", MEASURE_FIT.format(setup=setup), str(rows)]
    return subprocess.check_output(command).split()


def peak_bytes(benchmark, name, setup, rows):
    """Return how far a fit raises the process's memory, with the model."""
    benchmark.group = f"memory {name}"
    seconds, peak = map(float, benchmark.pedantic(measure_fit, [setup, rows]))
    benchmark.extra_info.update(library="fastbag", seconds=seconds, peak=peak)
    return peak


@needs_proc
@pytest.mark.parametrize("rows", [1_000_000, 10_000_000])
def test_peak_memory(benchmark, settings, rows):
    peak = peak_bytes(benchmark, rows, DENSE, settings.rows(rows))
    times_x = benchmark.extra_info["times_x"] = peak / (settings.rows(rows) * 20 * 4)
    assert times_x <= 4 or settings.scale < 1


@needs_proc
def test_working_memory_of_a_thread(benchmark, settings):
    rows = settings.rows(3_000_000)
    alone = float(measure_fit(THREADS_AT_ONCE.format(1), rows)[1])
    many = peak_bytes(benchmark, "threads", THREADS_AT_ONCE.format(16), rows)
    benchmark.extra_info["each"] = (many - alone) / 15 / rows
    assert benchmark.extra_info["each"] <= 58 or settings.scale < 1


@needs_proc
def test_peak_memory_of_10000_classes(benchmark, settings):
    assert peak_bytes(benchmark, "classes", CLASSES, settings.rows(30_000)) < 2e9


@needs_proc
def test_peak_memory_of_sparse_data(benchmark, settings):
    assert peak_bytes(benchmark, "sparse", SPARSE, settings.rows(100_000)) < 2e9


@pytest.mark.parametrize(
    ("convert", "copies"),
    [
        (np.asarray, 0),
        (np.asfortranarray, 1),
        (lambda X: X.astype(int), 1),
        (lambda X: np.ma.masked_array(X.astype(int), X == 0), 1),
        (pd.DataFrame, 1),
        (lambda X: pd.DataFrame(X).astype("Float64"), 1),
        (lambda X: pd.DataFrame(X).astype({0: str}), 1),
        (pl.DataFrame, 1),
        (lambda X: pl.DataFrame(X.astype(int)), 1),
    ],
)
def test_x_reaches_the_ranks_in_at_most_one_copy(convert, copies):
    X = np.random.default_rng(0).integers(0, 9, (60_000, 40)).astype(float)
    given, reading = convert(X), InputReader(classifies=False)
    reading.read(given[:9], X[:9, 0]).features.ranked(1)
    tracemalloc.start()
    try:
        dataset = reading.read(given, X[:, 0])
        as_matrix(dataset.X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert int(peak / X.nbytes) == copies
