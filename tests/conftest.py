import signal

import pytest
from sklearn.datasets import make_classification, make_friedman1

from fastbag.cli.app import main
from fastbag.data.tables import body, delimited
from fastbag.datasets import load_red_wine


@pytest.fixture(scope="session")
def wine():
    return load_red_wine()


@pytest.fixture(scope="session")
def friedman():
    return make_friedman1(400, 7, noise=1, random_state=0)


@pytest.fixture(scope="session")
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
def cli(capsys, tmp_path, monkeypatch):
    """Run `fastbag` in an empty folder. Return its exit status, output and error output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return exit_info.value.code, *capsys.readouterr()

    return run
