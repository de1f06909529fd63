"""`fastbag study`, and what it shares with `fastbag sweep`: growth, Ctrl-C and the manifest."""

import hashlib
import json
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import make_friedman1
from sklearn.model_selection import RepeatedKFold, cross_val_score

import fastbag
from fastbag.training.trainer import Trainer

QUICK = ("--depths", "2,none", "--trees", "3,6", "--cv", "2", "--jobs", "1")


@pytest.fixture
def tables(cli):
    """Write a table of each task, and return the data of the first."""
    X, y = make_friedman1(120, 5, noise=1, random_state=0)
    frame = pl.DataFrame(X, list("abcde"))
    frame.with_columns(y=y).write_csv("values.csv")
    frame.with_columns(label=np.where(y > 14, "high", "low")).write_parquet("classes.parquet")
    return X, y


def test_a_study_writes_tidy_results_ranks_and_plots(cli, tables):
    options = (
        "--family bagging,forest,extra --depths 2,none --trees 5,30 --cv 3x2 --seeds 2 --out d"
    )
    status, out, err = cli("study", "values.csv", "classes.parquet", *options.split())
    assert (status, err) == (0, "")
    assert all(words in out for words in ("2 times over", "Best single default", "Friedman test"))
    results = pl.read_csv("d/results.csv", schema_overrides={"max_depth": pl.String})
    assert results.columns == [
        "table",
        "family",
        "max_depth",
        "trees",
        "split",
        "seed",
        "metric",
        "value",
    ]
    assert len(results) == len(results.drop("value").unique()) == 2 * 3 * 4 * 6 * 2 * 2
    ours = results.filter(
        table="values", family="extra", max_depth="None", trees=5, seed=1, metric="r2"
    )
    folds = RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)
    expected = cross_val_score(fastbag.ExtraTreesRegressor(5, random_state=1), *tables, cv=folds)
    assert ours["value"].to_list() == pytest.approx(expected)
    assert (len(pl.read_csv("d/ranks.csv")), len(pl.read_csv("d/errors.csv"))) == (6, 12)
    assert all(
        Path(f"d/{name}.png").stat().st_size > 5000 for name in ("ranks", "errors", "curves")
    )


def test_a_table_that_fails_is_reported(cli, tables):
    Path("empty.csv").write_text("a,b\n")
    files = ["empty.csv", "values.csv", "gone.csv", "./values.csv"]
    status, out, _ = cli("study", *files, *QUICK, "--json", "--out", "d")
    report = json.loads(out)
    assert (status, report["tables"], list(report["failures"])) == (
        0,
        {"values": "regression"},
        ["empty", "gone"],
    )
    assert report["friedman_test"]["p_value"] is None
    assert json.loads(Path("d/study.json").read_text())["failures"] == report["failures"]
    assert (
        'Failed, and left out: gone. There is no file "gone.csv"' in cli("study", *files, *QUICK)[1]
    )


def test_targets_and_tasks_can_differ_between_tables(cli, tables):
    Path("more").mkdir()
    pl.DataFrame({"k": np.arange(60) % 3, "x": np.arange(60)}).write_csv("more/values.csv")
    options = "--target a --target more/values.csv=k --task more/values.csv=classification"
    out = cli("study", "values.csv", "more/values.csv", *QUICK, *options.split())[1]
    assert 'values.csv: 120 rows, regression of "a"' in out
    assert 'more/values.csv: 60 rows, classification of "k"' in out


def test_the_names_of_tables_stay_text(cli, tables):
    name = "=$\\frac$[red]"
    Path("values.csv").rename(f"{name}.csv")
    status, out, err = cli("study", f"{name}.csv", "classes.parquet", *QUICK, "--out", "d")
    assert (status, err, f"{name}:" in out) == (0, "", True)
    assert Path("d/results.csv").read_text().splitlines()[1].startswith(f"'{name},")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--family forest,boosting", 'no family "boosting"'),
        ("--depths 0", "max_depth"),
        ("--trees 0", "--trees"),
        ("--grid max_feature=1", 'Did you mean "max_features"?'),
        ("--family bagging --grid min_samples_leaf=2", 'cannot set "min_samples_leaf"'),
        ("--cv 3x0", "--cv takes"),
        ("--scoring r2,best", '"best"'),
        ("--task sorting", "--task takes"),
        ("--target y --target valuez=a", '"valuez=a"'),
        ("--plot-format gif", "--plot-format"),
        ("--jobs 0", "n_jobs=0"),
    ],
)
def test_a_mistake_gives_one_line_before_any_work(cli, tables, options, cause):
    status, out, err = cli("study", "values.csv", *options.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert not Path("fastbag-results").exists()


@pytest.mark.parametrize("command", ["sweep", "study"])
def test_a_changed_grid_uses_the_same_folder_and_only_does_what_is_new(cli, tables, command):
    def run(*options):
        report = json.loads(
            cli(command, "values.csv", "--family", "extra", *QUICK, "--json", *options)[1]
        )
        return report["fits"] - report["resumed_fits"], Path(
            report["files"]["results"]
        ).read_bytes()

    assert run()[0] == 2
    assert run("--depths", "2,4,none") == (2, run("--depths", "2,4,none", "--out", "fresh")[1])
    assert run("--depths", "4", "--trees", "3,3,6")[0] == 0
    assert run("--grid", "max_features=1.0,2")[0] == 2
    assert run("--seeds", "2")[0] == 2
    assert len(list(Path("fastbag-results").iterdir())) == 1


def test_a_study_can_gain_tables_but_does_not_replace_another(cli, tables):
    cli("study", "values.csv", *QUICK, "--out", "d")
    assert "other data" in cli("study", "classes.parquet", *QUICK, "--out", "d")[2]
    assert "other data" in cli("study", "values.csv", *QUICK, "--seed", "1", "--out", "d")[2]
    assert "already holds" in cli("sweep", "values.csv", *QUICK, "--out", "d")[2]
    out = cli("study", "classes.parquet", "values.csv", *QUICK, "--out", "d")[1]
    assert "Reused 6 fits from an earlier run, and made 6 more" in out


@pytest.mark.parametrize(
    ("command", "manifest"), [("sweep", "sweep.json"), ("study", "study.json")]
)
@pytest.mark.parametrize(("suffix", "start"), [("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_the_folder_records_how_it_was_made(cli, tables, command, manifest, suffix, start):
    arguments = [command, "values.csv", *QUICK, "--seed", "4", "--seeds", "2", "--out", "a b"]
    arguments += ["--plot-format", suffix]
    assert cli(*arguments)[0] == 0
    record = json.loads(Path("a b", manifest).read_text())
    assert shlex.split(record["command"]) == ["fastbag", *arguments]
    assert (record["grid"], record["seeds"]) == (
        {"max_depth": [2, None], "n_estimators": [3, 6]},
        [4, 5],
    )
    assert (
        record["data"][0]["sha256"] == hashlib.sha256(Path("values.csv").read_bytes()).hexdigest()
    )
    assert (record["versions"]["fastbag"], record["versions"]["numpy"]) == (
        fastbag.__version__,
        np.__version__,
    )
    plots = [name for name in record["files"] if not name.endswith(".csv")]
    assert [Path("a b", name).read_bytes().startswith(start) for name in plots] == [True] * 3


@pytest.mark.parametrize("command", ["sweep", "study"])
def test_ctrl_c_leaves_a_partial_table_and_says_how_to_resume(cli, tables, monkeypatch, command):
    fits, fit_model = [], Trainer.fit_model

    def interrupted(trainer):
        fits.append(trainer.settings.sampling.n_members)
        if fits.count(6) == 2:
            raise KeyboardInterrupt
        return fit_model(trainer)

    arguments = [command, "values.csv", *QUICK, "--out", "d"]
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "fit_model", interrupted)
        status, out, err = cli(*arguments)
    assert status == 130
    assert "So far" in out
    assert "full depth" in out
    assert "Run the same command again to resume" in err
    assert set(pl.read_csv("d/partial-results.csv")["split"]) == {0}
    assert "Reused 1 fit" in cli(*arguments)[1]
    assert not Path("d/partial-results.csv").exists()


@pytest.mark.parametrize(
    ("family", "kind"), [("bagging", "BaggingRegressor"), ("extra", "ExtraTreesRegressor")]
)
def test_a_sweep_takes_a_family_and_repeated_folds(cli, tables, family, kind):
    options = f"--family {family} --cv 3x2 --trees 4 --depths 3 --save m --json"
    report = json.loads(cli("sweep", "values.csv", *options.split())[1])
    model = getattr(fastbag, kind)(n_estimators=4, max_depth=3, random_state=0)
    folds = RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)
    scores = cross_val_score(model, *tables, cv=folds, scoring="neg_mean_squared_error")
    assert (report["best_score"], report["fits"]) == (pytest.approx(scores.mean()), 6)
    assert type(fastbag.load("m")) is type(model)


@pytest.mark.parametrize("command", ["fit", "tune"])
def test_the_other_commands_take_repeated_folds(cli, tables, command):
    status, out, err = cli(command, "values.csv", "--cv", "3x2", "--save", "m", "--intervals")
    assert status == 0, err
    assert "3 shuffled folds, 2 times over" in out


def test_extra_trees_need_a_bootstrap_to_be_scored_out_of_bag(cli, tables):
    options = ["sweep", "values.csv", "--family", "extra", "--cv", "oob", "--trees", "20"]
    assert "needs --grid bootstrap=true" in cli(*options)[2]
    assert cli(*options, "--grid", "bootstrap=true")[0] == 0


@pytest.mark.parametrize("file", ["values.csv", "classes.parquet"])
def test_a_sweep_races_and_splits_the_error(cli, tables, file):
    options = "--race --bias-variance --depths 1,none --trees 40 --grid min_samples_leaf=1,3,20,40"
    status, out, err = cli("sweep", file, "--family", "extra", *options.split(), "--out", "d")
    assert (status, err) == (0, "")
    assert all(
        words in out for words in ("The race dropped", "tree variance", "a third of the rows")
    )
    terms = pl.read_csv("d/bias-variance.csv", infer_schema_length=None)
    total = terms["bias"] + terms["data_variance"] + terms["tree_variance"]
    assert (len(terms), total.to_list()) == (320, pytest.approx(terms["error"].to_list()))
    assert Path("d/bias-variance.png").stat().st_size > 5000
