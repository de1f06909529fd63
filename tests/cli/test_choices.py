"""What the commands choose when they are not told: scores, splits and the model to save."""

import datetime
import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import make_classification
from sklearn.model_selection import StratifiedKFold, TimeSeriesSplit, cross_val_score

import fastbag
from benchmarks import traps
from fastbag import RandomForestClassifier, RandomForestRegressor
from fastbag.cli.validation import Validation
from fastbag.data.problem import ColumnRoles, read_problem
from fastbag.data.tables.source import TableSource
from fastbag.datasets import RED_WINE

QUICK = ("--trees", "20", "--depths", "1,6")
X, y = make_classification(800, 6, weights=[0.95], class_sep=0.5, random_state=0)


def write_rare(name="rare.csv"):
    pl.DataFrame(X).with_columns(ill=np.where(y, "yes", "no")).write_csv(name)
    return name


def test_rare_classes_are_scored_by_brier_and_all_trees_are_saved(cli):
    found = json.loads(cli("sweep", write_rare(), *QUICK, "--save", "m.fastbag", "--json")[1])
    assert len(fastbag.load("m.fastbag")) == 20
    model = RandomForestClassifier(random_state=0, **found["best_params"])
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for key, scoring in {
        "best_score": "neg_brier_score",
        "accuracy": None,
        "auc": "roc_auc",
    }.items():
        assert found[key] == pytest.approx(
            cross_val_score(model, X, y, cv=folds, scoring=scoring).mean()
        )
    assert np.sum(found["confusion_matrix"], axis=1).tolist() == np.bincount(y).tolist()
    assert found["baseline_score"] == pytest.approx(-y.var(), rel=0.01)
    out = cli("sweep", "rare.csv", *QUICK)[1]
    assert all(words in out for words in ("Brier score", "AUC", "baseline", "Confusion matrix"))


def test_fit_cross_validates_where_out_of_bag_rows_are_skewed(cli):
    status, out, _ = cli(
        "fit", write_rare(), "--set", "class_weight=balanced", "--save", "m.fastbag"
    )
    model = RandomForestClassifier(random_state=0, class_weight="balanced")
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    assert status == 0
    assert f"accuracy {cross_val_score(model, X, y, cv=folds).mean():.4f}" in out
    assert "On 5 shuffled folds" in out


@pytest.mark.parametrize("order", ["ascending", "descending", "shuffled"])
def test_rows_in_date_order_are_split_in_time(cli, order):
    random = np.random.default_rng(0)
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(k) for k in range(300)]
    table = pl.DataFrame({"day": days, "sales": random.normal(size=300).cumsum()})
    rows = {"ascending": np.arange(300), "descending": np.arange(300)[::-1]}
    table[rows.get(order, random.permutation(300))].write_csv("days.csv")
    assert ('time order, because the rows follow "day"' in cli("sweep", "days.csv", *QUICK)[1]) == (
        order in rows
    )
    if order == "ascending":
        found = json.loads(cli("sweep", "days.csv", *QUICK, "--json")[1])
        model = RandomForestRegressor(derive="calendar", random_state=0, **found["best_params"])
        settings = {"cv": TimeSeriesSplit(5), "scoring": "neg_mean_squared_error"}
        expected = cross_val_score(model, table[["day"]], table["sales"], **settings).mean()
        assert found["best_score"] == pytest.approx(expected)


@pytest.mark.parametrize("cv", [None, "3", "holdout:0.3"])
def test_duplicate_rows_stay_on_one_side_of_a_split(wine, cv):
    problem = read_problem(TableSource(RED_WINE), ColumnRoles())
    splits = Validation.parse(cv, ColumnRoles()).split(problem, 0, otherwise="folds").splits
    assert "240 duplicate rows" in splits.description
    assert splits.pairs
    for train, test in splits.pairs:
        assert sorted([*train, *test]) == list(range(1599))
        assert not {*map(tuple, wine[0][train])} & {*map(tuple, wine[0][test])}


def test_fit_scores_without_the_help_of_duplicates(cli):
    noise = np.random.default_rng(0).random((300, 3))
    pl.DataFrame(np.r_[noise, noise[:200]]).write_csv("duplicates.csv")
    pl.DataFrame(noise).write_csv("plain.csv")
    printed = cli("fit", "duplicates.csv", "--save", "model")[1]
    assert fastbag.load("model").oob_score_ < 0.05
    _, split, note = cli("fit", "duplicates.csv", "--save", "model", "--split-copies")
    grouped, leaked = map(float, re.findall(r"R² (\S+),", printed + split))
    assert grouped < 0.05 < 0.5 < leaked
    assert "keeping 200 duplicate rows" in printed
    assert "too good for new rows" in note
    assert "duplicate" not in cli("fit", "plain.csv", "--save", "model")[1]


def test_rows_that_are_merely_common_are_not_kept_together(cli):
    pl.DataFrame(np.random.default_rng(0).integers(0, 3, (300, 3))).write_csv("few.csv")
    assert "scored on 5 shuffled folds." in cli("sweep", "few.csv", *QUICK)[1]


def test_the_saved_model_draws_what_the_scored_ones_drew(cli):
    pl.DataFrame(X).with_columns(site=np.arange(800) // 40, y=X[:, 0]).write_csv("sites.csv")
    options = "--target y --cv group:site --grid max_samples=5 --save m.fastbag"
    assert cli("sweep", "sites.csv", *QUICK, *options.split())[0] == 0
    assert {tree.tree_.weighted_n_node_samples[0] for tree in fastbag.load("m.fastbag")} == {5}


def test_seeds_in_the_grid_are_averaged(cli):
    listed = json.loads(cli("sweep", *QUICK, "--grid", "random_state=0,1,2", "--json")[1])
    counted = json.loads(cli("sweep", *QUICK, "--seeds", "3", "--json")[1])
    assert listed["best_params"] == counted["best_params"]
    assert listed["best_score"] == pytest.approx(counted["best_score"])


@pytest.mark.parametrize("command", [["fit"], ["tune"], ["sweep", "--trees", "30"]])
def test_each_command_says_when_a_model_is_no_better_than_the_baseline(cli, command):
    for trap, is_better in (traps.sorted_ids, True), (traps.correlated_noise, False):
        X, y, *_ = trap(np.random.default_rng(0), 400)
        X.assign(y=y).to_csv("table.csv", index=False)
        status, printed, notes = cli(*command, "table.csv", "--save", "model")
        assert status == 0
        assert ("no better than the baseline" in printed) != is_better
        assert Path("model.importance.png").exists() == (is_better and "sweep" not in command)
        assert notes.count('id column "id"') == is_better


def test_fit_leads_with_later_rows_and_with_the_brier_score(cli):
    X, y, *_ = traps.trend(np.random.default_rng(0), 400)
    X.assign(y=y).to_csv("days.csv", index=False)
    printed = cli("fit", "days.csv", "--save", "model")[1]
    later, between = map(float, re.findall(r"R² (\S+),", printed))
    assert later < between - 0.15
    assert 'follow "day": R²' in printed
    assert "On out-of-bag rows" in cli("fit", "days.csv", "--save", "model", "--cv", "oob")[1]
    X, y, *_ = traps.rare_class(np.random.default_rng(0), 1000)
    X.assign(y=y).to_csv("rare.csv", index=False)
    printed = cli("fit", "rare.csv", "--save", "model")[1]
    assert re.search(r"rows: Brier score \S+, AUC 0\.[6-9]", printed)
    assert f"the class shares: Brier score {y.var():.4g}" in printed
