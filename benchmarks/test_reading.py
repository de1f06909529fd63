"""Reading and predicting a table file beside Polars, memory on awkward input, and model files."""

import gzip
import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import make_friedman1

from fastbag import RandomForestClassifier, RandomForestRegressor, load
from fastbag.cli.app import main
from fastbag.data.problem import ColumnRoles, read_problem
from fastbag.data.tables.source import TableSource

DATA_LIMIT = 3 << 29  # 1.5 GB, of which Polars and Numba reserve much and use little.


@pytest.mark.parametrize("library", ["fastbag", "polars"])
def test_reading_flights(timed, settings, library):
    if settings.tables is None:
        pytest.skip("flights needs --tables")
    path = settings.tables / "flights.csv.gz"
    read = {
        "fastbag": lambda: read_problem(TableSource(path), ColumnRoles("distance")).X,
        "polars": lambda: pl.read_csv(path, infer_schema_length=None),
    }
    assert len(timed("reading", library, read[library], rounds=5)) == 336_776


@pytest.fixture(scope="module")
def floats(settings, tmp_path_factory):
    """A clean CSV file of 400,000 × 16 floats."""
    path = tmp_path_factory.mktemp("floats") / "floats.csv"
    pl.DataFrame(np.random.default_rng(0).normal(size=(settings.rows(400_000), 16))).write_csv(path)
    return path


@pytest.mark.parametrize("library", ["fastbag", "polars"])
def test_reading_floats(timed, floats, library):
    read = {
        "fastbag": lambda: read_problem(TableSource(floats), ColumnRoles()),
        "polars": lambda: pl.read_csv(floats),
    }
    timed("reading floats", library, read[library], rounds=5)


@pytest.mark.parametrize("library", ["fastbag", "polars"])
def test_predicting_floats(timed, floats, tmp_path, library):
    """The command runs in this process, to leave out its start-up. Polars only reads the file."""
    X, model = pl.read_csv(floats, n_rows=3000), tmp_path / "model"
    RandomForestRegressor(20, max_depth=4, random_state=0).fit(X, X.sum_horizontal()).save(model)

    def predict():
        with pytest.raises(SystemExit, match="0"):
            main(["predict", str(model), str(floats), "-o", str(tmp_path / "out.csv")])

    run = {"fastbag": predict, "polars": lambda: pl.read_csv(floats)}
    timed("predicting floats", library, run[library], rounds=5)


@pytest.mark.parametrize("name", ["with intervals", "without intervals"])
def test_loading_a_model_file(benchmark, timed, settings, tmp_path, name):
    X, y = make_friedman1(settings.rows(22_000), noise=1, random_state=0)
    model = RandomForestRegressor(quantiles=name == "with intervals", random_state=0).fit(X, y)
    model.save(path := tmp_path / "model")
    timed(f"model file {name}", "fastbag", lambda: load(path))
    benchmark.extra_info["megabytes"] = path.stat().st_size / 1e6


PREDICT_UNDER_A_CAP = f"""
import atexit, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, ({DATA_LIMIT}, {DATA_LIMIT}))
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
from fastbag.cli.app import main
main(sys.argv[1:])
"""

# The line that is repeated and how often, the model's classes, options, and what is printed.
AWKWARD = {
    "one endless line": ("7" * 1000, 4_000_000, 2, "-o out.csv", "longer than the limit"),
    "empty rows": (",\n", 8_000_000, 2, "-o out.csv", "Wrote"),
    "many rows": ("0.5,0.25\n", 8_000_000, 2, "-o out.parquet", "Wrote"),
    "many classes": ("0.5,0.25\n", 300_000, 1000, "--proba -o out.parquet", "Wrote"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", AWKWARD)
def test_predict_under_a_memory_cap(benchmark, settings, tmp_path, name):
    line, count, classes, options, printed = AWKWARD[name]
    X = pl.DataFrame(np.random.default_rng(0).random((3000, 2)), ["a", "b"])
    model = RandomForestClassifier(3).fit(X, np.arange(3000) % classes)
    model.predict(X)  # Compiles, which is not what is measured.
    model.save(tmp_path / "model")
    piece = gzip.compress((line * 1000).encode())  # A gzip file may be many, end to end.
    pieces = [gzip.compress(b"a,b\n1,1\n"), piece * (settings.rows(count) // 1000)]
    (tmp_path / "new.csv.gz").write_bytes(b"".join([*pieces, gzip.compress(b"1,1\n")]))
    command = [sys.executable, "-c", PREDICT_UNDER_A_CAP, "predict", "model", "new.csv.gz"]
    benchmark.group = f"capped {name}"
    result = benchmark.pedantic(
        subprocess.run,
        [command + options.split()],
        {"cwd": tmp_path, "capture_output": True, "text": True},
    )
    assert printed in result.stdout + result.stderr, result.stderr
    peak = int(re.search(r"VmHWM:\s+(\d+)", result.stderr)[1]) // 1024
    benchmark.extra_info.update(library="fastbag", megabytes=peak)
