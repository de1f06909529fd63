"""`benchmarks.compare`, on a repository whose package is a stand-in with a known cost."""

import json
import subprocess

import pytest

from benchmarks import compare

PACKAGE = "SECONDS, MEGABYTES, ERROR = {seconds}, {megabytes}, {error}\n"
# It moves the clock of its own process, so that no result depends on the machine's speed.
WORKLOAD = """
import time
import fastbag

now = [0.0]
time.perf_counter = lambda: now[0]

def work():
    now[0] += fastbag.SECONDS
    return bytearray(fastbag.MEGABYTES << 20)

def bench_fit():
    return work, lambda result: fastbag.ERROR

def bench_new():
    return lambda: (fastbag.NEW, work())
"""


@pytest.fixture
def gate(tmp_path):
    """Return a function that changes the working tree, and gives the gate's status and steps."""
    source, report = tmp_path / "fastbag" / "__init__.py", tmp_path / "report.json"
    usual = {"seconds": 1, "megabytes": 10, "error": 0.5}
    source.parent.mkdir()
    source.write_text(PACKAGE.format(**usual))
    (tmp_path / "mine.py").write_text(WORKLOAD)
    git = ["git", "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for command in ("init", "add fastbag", "commit --no-gpg-sign -m first"):
        subprocess.run([*git, *command.split()], check=True, capture_output=True)

    def run(*arguments, extra="NEW = 1", **changes):
        source.write_text(PACKAGE.format(**usual | changes) + extra)
        options = ["--workload", str(tmp_path / "mine.py"), "--json", str(report), "--rounds", "3"]
        return compare.main([*arguments, *options], tmp_path), json.loads(report.read_text())[
            "steps"
        ]

    return run


@pytest.mark.parametrize(
    ("changes", "worse"),
    [
        ({"seconds": 1.1, "megabytes": 11, "error": 0.51}, []),
        ({"seconds": 1.3}, ["time"]),
        ({"megabytes": 13}, ["memory"]),
        ({"error": 0.6, "seconds": 0.5}, ["error"]),
        ({"error": 'float("nan")'}, ["error"]),
    ],
)
def test_more_time_memory_or_error_fails(gate, changes, worse):
    status, steps = gate(**changes)
    assert status == len(worse)
    assert [name for name, result in steps["fit"].items() if result["worse"]] == worse
    assert steps["fit"]["time"]["ratio"] == pytest.approx(changes.get("seconds", 1))
    assert "AttributeError" in steps["new"]["skipped"]


def test_comparing_nothing_and_a_broken_step_have_their_own_status(gate):
    assert gate("--only", "new")[0] == 3
    assert gate(extra="")[0] == 4
    assert gate(extra="import nothing_of_this_name")[0] == 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--only fti", "The steps are: fit, new"),
        ("v9", "not a revision"),
        ("--workload no.py", "no file"),
    ],
)
def test_a_mistake_has_the_status_of_a_usage_error(gate, capsys, arguments, cause):
    with pytest.raises(SystemExit) as exit_info:
        gate(*arguments.split())
    assert exit_info.value.code == 2
    assert cause in capsys.readouterr().err


def test_the_baseline_keeps_what_it_compiled(gate, tmp_path):
    gate()
    [package] = tmp_path.glob(".benchmarks/baselines/*/fastbag")
    (package / "machine code").touch()
    assert gate()[0] == 0
    assert list(tmp_path.glob(".benchmarks/baselines/*/fastbag/machine code")) == [
        package / "machine code"
    ]
