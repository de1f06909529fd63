"""Which tests run by default, what keeps them independent, and the fixtures that they share."""

import os
import signal
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis.internal.conjecture import providers
from sklearn.datasets import make_classification, make_friedman1

from fastbag.cli.app import main
from fastbag.data.tables import body, delimited
from fastbag.datasets import load_red_wine

QUICK = "not slow and not wheel"


def pytest_configure(config):
    # Whoever names a path, a marker or a keyword gets all the tests that match.
    no_path = config.args_source == pytest.Config.ArgsSource.TESTPATHS
    if no_path and not config.option.markexpr and not config.option.keyword:
        config.option.markexpr = QUICK

    # The workers of pytest-xdist already use every core, and they inherit these settings.
    if config.getoption("numprocesses", None):
        for library in ("OMP", "OPENBLAS", "MKL"):
            os.environ.setdefault(f"{library}_NUM_THREADS", "1")

    # Hypothesis mixes constants from the project's imported modules into its examples, which would
    # make them depend on what earlier tests have imported. It has no setting to turn that off.
    providers._get_local_constants = providers.Constants  # noqa: SLF001


def pytest_report_header(config):
    if config.option.markexpr == QUICK:
        return 'quick tests only: name a path, or use -m "slow or wheel", for the others'
    return None


@pytest.fixture(autouse=True)
def _seed_global_generator():
    """Give models with `random_state=None` the same seeds, whichever tests ran before."""
    np.random.seed(0)


@pytest.fixture
def wine():
    return load_red_wine()


@pytest.fixture
def friedman():
    return make_friedman1(400, 7, noise=1, random_state=0)


@pytest.fixture
def three_classes():
    return make_classification(400, 8, n_informative=5, n_classes=3, flip_y=0.1, random_state=0)


@pytest.fixture
def ctrl_c():
    """Hear SIGINT, here and in child processes, even if a shell started the tests ignoring it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def small_chunks(monkeypatch):
    """Make even a short file come in many blocks and chunks."""
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 64)
    monkeypatch.setattr(body, "CELLS_PER_CHUNK", 40)
    monkeypatch.setattr(body, "_MIN_CHUNK_ROWS", 0)
    monkeypatch.setattr(body, "MAX_FOOTER_ROWS", 6)


@pytest.fixture
def terminal(capsys, monkeypatch):
    """Make the captured output claim to be a terminal."""
    monkeypatch.setattr(type(sys.stderr), "isatty", lambda stream: True)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run `fastbag` in an empty folder. Return its exit status, output and error output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return exit_info.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def table_with_id():
    """Two columns that decide y, one of them beyond float32's precision, an id and noise."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "x": np.where(random.random(1500) < 0.1, np.nan, 1e9 + random.random(1500)),
            "colour": random.choice(list("abcdef"), 1500),
            "id": [f"row {number}" for number in range(1500)],
            "noise": random.random(1500),
        }
    )
    y = 3 * (X.x - 1e9).fillna(1.5) + 2 * X.colour.isin(["a", "d"]) + random.normal(size=1500) / 2
    return X, y.to_numpy()


@pytest.fixture
def mixed_table():
    """A number, a text and a time column that all affect y. The first two have missing values."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "x": np.where(random.random(400) < 0.1, np.nan, random.random(400)),
            "colour": random.choice(["red", "green", "blue", None], 400),
            "when": pd.date_range("2024-01-01", periods=400, freq="5h"),
        }
    )
    y = X.x.fillna(1) * (X.colour == "red") * 3 + (X.when.dt.hour > 11) + random.random(400)
    return X, y.to_numpy()
