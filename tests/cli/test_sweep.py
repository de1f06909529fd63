"""`fastbag sweep`, as a user runs it."""

import json
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.model_selection import KFold, cross_val_score

from fastbag import RandomForestRegressor
from fastbag.cli import cluster
from fastbag.data.tables.writing import as_csv
from fastbag.datasets import RED_WINE
from fastbag.plots.drawing import fonts_for
from fastbag.text import printable
from tests.helpers import ROOT, run_python

QUICK = ("--trees", "5", "--depths", "2,none")


def test_the_main_job_needs_no_arguments(tmp_path):
    result = run_python(ROOT / "scripts" / "sweep.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "300 candidates from 1 fit" in result.stdout
    assert "keeping 240 duplicate rows with the originals" in result.stdout
    [folder] = (tmp_path / "fastbag-results").iterdir()
    for name in ("results.csv", "curves.png", "heatmap.png", "effects.png"):
        assert str(folder.relative_to(tmp_path) / name) in result.stdout
        assert (folder / name).stat().st_size > 5000


def test_splitting_duplicates_gives_the_textbooks_errors(cli):
    printed = cli("sweep", "--split-copies", "--out", "wine")[1]
    results = pl.read_csv("wine/results.csv")
    lowest = results.group_by("max_depth").agg(-pl.col("mean_test_score").max()).sort("max_depth")
    # The means and deviations of scikit-learn's trees over 40 random splits.
    for (_, error), (mean, deviation) in zip(
        lowest.rows(), [(0.499, 0.04), (0.39, 0.024), (0.354, 0.021)], strict=True
    ):
        assert abs(error - mean) < 2 * deviation
        assert f"{error:.4f}" in printed


def test_the_line_problem_plots_its_steps(cli):
    assert cli("sweep", "--dataset", "line", "--out", "line")[0] == 0
    assert Path("line/steps.png").stat().st_size > 5000


def test_json_is_one_object_with_the_score_of_shuffled_folds(cli, wine):
    options = ("--grid", "max_features=1,1.0", "--split-copies", "--json")
    status, out, _ = cli("sweep", RED_WINE, *QUICK, *options)
    found = json.loads(out)
    assert (status, found["task"], found["rows"], found["fits"]) == (0, "regression", 1599, 10)
    model = RandomForestRegressor(random_state=0, **found["best_params"])
    folds = KFold(5, shuffle=True, random_state=0)
    expected = cross_val_score(model, *wine, cv=folds, scoring="neg_mean_squared_error").mean()
    assert found["best_score"] == pytest.approx(expected)
    assert found["baseline_score"] == pytest.approx(-wine[1].var(), rel=0.01)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--cv oob", "out-of-bag rows"),
        ("--seeds 2", "from 10 fits"),
        ("--cv 2", "--task classification"),
        ("--cv 2", "Smallest model within one standard error"),
        ("--cv time:3 --order-by alcohol", "3 splits in time order"),
        ("--cv holdout:0.2 --order-by alcohol", "the last 20%"),
        ("--cv group:density", "5 folds of whole groups"),
        ("--task classification --scoring neg_log_loss", "Log loss"),
        ("--target 10 --drop quality,pH --scoring r2", "9 number columns"),
        ("--grid min_samples_leaf=1,2,3,4,5,6,7", "best 12 of 14 settings"),
    ],
)
def test_options(cli, options, words):
    status, out, err = cli("sweep", RED_WINE, *QUICK, *options.split())
    assert status == 0, err
    assert words in out


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--target qualty", 'No column "qualty" in winequality-red.csv. Did you mean "quality"?'),
        ("--target 12", "positions are 0 to 11"),
        ("--depths 0", "max_depth"),
        ("--depths 1,deep", "'deep'"),
        ("--trees 0", "--trees"),
        ("--trees 1000000000", "1,000,000"),
        ("--grid n_estimators=1000000000", "1,000,000"),
        ("--trees 900000 --depths 1,2", "1,000,000"),
        ("--seeds 0", "--seeds"),
        ("--seeds 1000000", "1,000,000"),
        ("--grid max_feature=1", 'Did you mean "max_features"?'),
        ("--grid max_features=1,lots", "'lots'"),
        ("--grid max_features", "NAME=VALUE"),
        ("--grid bootstrap=true,false", "bootstrap=False"),
        ("--out d --save d/results.csv", "where the sweep keeps its results"),
        ("--out d --save d/fits/m", "where the sweep keeps its results"),
        ("--cv 1", "--cv takes"),
        ("--cv 5000", "n_splits=5000"),
        ("--cv 5 --order-by pH", "--order-by needs"),
        ("--scoring best", "--scoring takes"),
        ("--scoring roc_auc", "does not suit this regression"),
        ("--jobs 0", "n_jobs=0"),
        ("--task other", "--task"),
        ("--speed 3", "--speed"),
        ("nowhere.csv", 'no file "nowhere.csv"'),
    ],
)
def test_a_mistake_gives_one_line_before_any_work(cli, options, cause):
    status, out, err = cli("sweep", *options.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert not list(Path().iterdir())


def test_an_unreachable_scheduler_is_an_error(cli, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 1)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        status, _, err = cli("sweep", "--dask", f"tcp://127.0.0.1:{ours.getsockname()[1]}")
    assert status == 2
    assert "No Dask scheduler answers" in err


def test_other_results_are_never_overwritten(cli):
    cli("sweep", *QUICK, "--out", "kept")
    before = Path("kept/results.csv").read_bytes()
    assert "other data or settings" in cli("sweep", *QUICK, "--out", "kept", "--seed", "1")[2]
    assert "Reused 1 fit" in cli("sweep", *QUICK, "--out", "kept", "--jobs", "1")[1]
    assert Path("kept/results.csv").read_bytes() == before
    cli("sweep", RED_WINE, *QUICK, "--cv", "oob", "--split-copies", "--out", "rows")
    assert "other data" in cli("sweep", RED_WINE, *QUICK, "--cv", "oob", "--out", "rows")[2]
    Path("results.csv").write_text("mine")
    assert "already holds a results.csv" in cli("sweep", *QUICK, "--out", ".")[2]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_resumes_to_the_same_results(cli, ctrl_c, stop):
    arguments = ["sweep", str(RED_WINE), "--cv", "30", "--trees", "60", "--json", "--out"]
    process = subprocess.Popen([sys.executable, "-m", "fastbag", *arguments, "stopped"])
    while process.poll() is None and len(list(Path("stopped/fits").glob("*.json"))) < 2:
        time.sleep(0.01)
    process.send_signal(stop)
    assert process.wait(120) in (130, -signal.SIGKILL)
    assert 2 <= json.loads(cli(*arguments, "stopped")[1])["resumed_fits"] < 30
    cli(*arguments, "whole")
    assert Path("stopped/results.csv").read_bytes() == Path("whole/results.csv").read_bytes()


def test_names_stay_text(cli):
    names = ["[red]x[/bold]", "\x1b[2J", "価格 $\\frac$"]
    pl.DataFrame(np.random.default_rng(0).random((40, 3)), names).write_csv("odd.csv")
    status, out, err = cli("sweep", "odd.csv", *QUICK)
    assert status == 0, err
    assert all(text in out for text in ("[red]x[/bold]", "\\x1b[2J", names[2]))
    assert printable("a\u202eb") == "a\\u202eb"
    assert as_csv({"\x1b": ["\u202e"]}, on_screen=True) == b"\\x1b\n\\u202e\n"
    assert "Glyph" not in err
    assert fonts_for(["Цена \U0010fffd"])[1] == {0x10FFFD}
    written = as_csv({"=a": ["=1+1", "-2.5", "@x", "<=50K", None]})
    assert written.decode().splitlines() == ["'=a", "'=1+1", "-2.5", "'@x", "<=50K", ""]


def test_class_labels_stay_text_in_the_confusion_matrix(cli):
    labels = ["[red]x[/bold]", "\x1b[2J"]
    pl.DataFrame({"x": np.arange(40) * 7 % 13, "y": labels * 20}).write_parquet("odd.parquet")
    matrix = cli("sweep", "odd.parquet", *QUICK)[1].partition("Confusion matrix")[2]
    assert (matrix.count(labels[0]), matrix.count("\\x1b[2J")) == (2, 2)


def test_help_loads_no_compiler():
    result = run_python("-X", "importtime", "-m", "fastbag", "sweep", "--help")
    assert "--target" in result.stdout
    assert "numba" not in result.stderr
