"""Printed tables explain their headings, and each column has one number format."""

import math
import re
import sys

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Ridge

from fastbag import BaggingRegressor, RandomForestRegressor, SweepCV
from fastbag.datasets import RED_WINE
from fastbag.text import format_counts, format_numbers

QUICK = ("--trees", "10", "--depths", "2,none")
COMPARISON = ["gap to best", "standard error", "nodes"]


def split_cells(line):
    return re.split(r"\s{2,}", line.strip())


def read_tables(output):
    """Return each table as a dict from its headings to their cells."""
    lines, tables = output.splitlines(), []
    for position, line in enumerate(lines):
        if "──" in line:
            end = next(k for k in range(position, len(lines)) if not lines[k].strip())
            columns = zip(*map(split_cells, lines[position + 1 : end]), strict=True)
            tables.append(dict(zip(split_cells(lines[position - 1]), columns, strict=True)))
    return tables


def explained_headings(output):
    return re.findall(r"^  ([a-zA-Z][\w ²]*): \w", output, re.MULTILINE)


def assert_one_format_in_each_column(table):
    for cells in list(table.values())[1:]:
        assert all(re.fullmatch(r"-?[\d,]+(\.\d+)?(e[+-]\d+)?", cell) for cell in cells)
        assert len({(len(cell.partition(".")[2]), "e" in cell) for cell in cells}) == 1


def write_table(scale=1.0):
    random = np.random.default_rng(0)
    X = random.random((200, 3))
    y = (X[:, 0] + X[:, 1] / 10 + random.normal(size=200) / 20) * scale
    pl.DataFrame(X).with_columns(y=y).write_csv("table.csv")


@pytest.mark.parametrize(
    ("values", "cells"),
    [
        ([0.1977, 0.009636, -0.0003013], ["0.1977", "0.0096", "-0.0003"]),
        ([0.00992, 12.5], ["0.009920", "12.500000"]),
        ([12345.6, 7.0], ["12,346", "7"]),
        ([0.5, 3e9], ["5.000e-01", "3.000e+09"]),
        ([2e-7, 0.0], ["2.000e-07", "0.000e+00"]),
        ([1e300, 5e-324], ["1.000e+300", "4.941e-324"]),
        ([math.nan, 0.0, 0.25, math.inf], ["-", "0.0000", "0.2500", "inf"]),
        ([1.0, -1e-9, -0.0], ["1.000", "0.000", "0.000"]),
        ([0.0, math.nan], ["0.000", "-"]),
    ],
)
def test_a_column_has_one_format(values, cells):
    assert format_numbers(values) == cells


def test_differences_take_the_format_of_their_scores():
    assert format_numbers([0.0, 0.00002, 0.031], like=[0.4]) == ["0.0000", "0.0000", "0.0310"]
    assert format_numbers([0.0, 250.0], like=[3e9]) == ["0.000e+00", "2.500e+02"]


def test_counts_are_rounded():
    assert format_counts([21104.6, 3, math.nan]) == ["21,105", "3", "-"]


@pytest.mark.parametrize(
    ("scoring", "name", "direction", "curve_headings"),
    [
        (
            "neg_mean_squared_error",
            "mean squared error",
            "lower",
            ["lowest error", "at trees", "error floor", "trees needed"],
        ),
        ("r2", "R²", "higher", ["highest score", "at trees"]),
    ],
)
def test_a_sweep_explains_every_heading(cli, scoring, name, direction, curve_headings):
    output = cli("sweep", *QUICK, "--scoring", scoring)[1]
    comparison, curves = read_tables(output)
    assert list(comparison) == ["setting", name, *COMPARISON]
    assert list(curves) == ["setting", *curve_headings]
    assert explained_headings(output) == [name, *COMPARISON, *curve_headings]
    assert f"{name}: {direction} is better" in output


@pytest.mark.parametrize("scale", [1e-6, 1.0, 300.0, 1e9])
@pytest.mark.parametrize("command", [["sweep", *QUICK], ["fit"], ["tune", "--trees", "30"]])
def test_every_table_has_one_format_in_each_column(cli, command, scale):
    write_table(scale)
    tables = read_tables(cli(*command, "table.csv", "--save", "model")[1])
    assert tables
    for table in tables:
        assert_one_format_in_each_column(table)
        assert float(list(table.values())[1][0].replace(",", "")) > 0


def test_tune_explains_its_scores_and_importances(cli):
    write_table()
    output = cli("tune", "table.csv", "--trees", "30", "--save", "model")[1]
    assert explained_headings(output) == ["mean squared error", "importance", "standard error"]


def test_the_confusion_matrix_has_a_row_for_each_true_class(cli):
    x = np.random.default_rng(0).random(100)
    pl.DataFrame({"x": x, "y": ["common"] * 80 + ["rare"] * 20}).write_csv("table.csv")
    output = cli("sweep", "table.csv", *QUICK)[1]
    *_, metrics, confusion = read_tables(output)
    assert_one_format_in_each_column(metrics)
    assert explained_headings(output)[-2:] == ["Brier score", "AUC"]
    assert confusion["true class"] == ("common", "rare")
    assert np.array([confusion["common"], confusion["rare"]], int).sum(axis=0).tolist() == [80, 20]


def test_each_row_stays_on_one_line_of_a_narrow_terminal(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TTY_COMPATIBLE", "0")  # No bold headings.
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output = cli("sweep", RED_WINE, *QUICK, "--grid", "max_features=0.3,1.0")[1]
    tables = output[output.index("Mean squared error") : output.index("Baseline")]
    assert max(map(len, tables.splitlines())) <= 80
    rows = [line for line in tables.splitlines() if "full depth, max_features=0.3" in line]
    assert [len(split_cells(row)) for row in rows] == [5, 5]


def read_summary(summary):
    rows = map(split_cells, str(summary).partition("\n\n")[0].splitlines())
    return {heading: cells for heading, *cells in zip(*rows, strict=True)}


def test_a_summary_explains_its_headings(friedman):
    grid = {"n_estimators": [5, 10], "max_depth": [1, 3, None]}
    summary = SweepCV(RandomForestRegressor(random_state=0), grid, cv=2).fit(*friedman).summary()
    table = read_summary(summary)
    assert list(table) == ["setting", "trees", "R²", *COMPARISON]
    assert explained_headings(str(summary)) == ["R²", *COMPARISON]
    assert_one_format_in_each_column(table)
    assert table["gap to best"] == [f"{abs(row['difference']):.4f}" for row in summary]


def test_a_summary_leaves_out_columns_that_are_unknown(friedman):
    model = BaggingRegressor(Ridge(), random_state=0)
    summary = SweepCV(model, {"estimator__alpha": [1, 100]}, cv=2).fit(*friedman).summary()
    assert list(read_summary(summary)) == ["setting", "R²", "gap to best", "standard error"]
    assert "nodes" not in str(summary)
