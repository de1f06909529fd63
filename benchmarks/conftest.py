import functools
from pathlib import Path

import pytest

from benchmarks.libraries import AT_DEFAULTS, PEERS, unsuitable
from benchmarks.options import OPTIONS
from benchmarks.workloads import WORKLOADS, Settings


def pytest_addoption(parser):
    parser.addoption("--tables", type=Path, help="the folder of real tables")
    parser.addoption("--scale", type=float, default=1.0, help="use this share of the rows")
    parser.addoption("--peers", action="store_true", help="time the libraries of the bench extra")


@pytest.fixture(scope="session")
def settings(request):
    return Settings(request.config.getoption("scale"), request.config.getoption("tables"))


@pytest.fixture(scope="session")
def load(request, settings):
    """Return a workload's data, or skip if the library cannot run it."""
    workloads, read = WORKLOADS | OPTIONS, functools.cache(lambda source: source(settings))

    def load(name, library="fastbag"):
        if library in PEERS + AT_DEFAULTS and not request.config.getoption("peers"):
            pytest.skip("peers need --peers")
        if reason := unsuitable(library, workloads[name]):
            pytest.skip(f"{library} {reason}")
        try:
            return read(workloads[name].load)
        except FileNotFoundError as error:
            pytest.skip(str(error))

    return load


@pytest.fixture
def timed(benchmark):
    """Time a call, and label it for the report. Only fastbag has compilation to keep out."""

    def timed(work, library, call, rounds=3):
        benchmark.group = work
        benchmark.extra_info["library"] = library
        ours = library == "fastbag"
        return benchmark.pedantic(call, rounds=rounds + 2 * ours, warmup_rounds=int(ours))

    return timed
