"""The shortcuts for long, clean files give the results and the errors of the general rules."""

import numpy as np
import polars as pl
import pytest

from fastbag.data.columns.plain_numbers import as_floats
from fastbag.data.problem import ColumnRoles, read_problem
from fastbag.data.schema import Schema
from fastbag.data.tables import body, delimited
from fastbag.data.tables.matching import ModelInput
from fastbag.data.tables.source import TableSource
from fastbag.data.tables.table import TableChunk

N_ROWS, LATE = 400, 330
SCHEMA = Schema(2, ("float", "integer"), {}, named=True)
ODD_CELLS = [
    *(
        "",
        "NA",
        "nan",
        "-nan",
        "inf",
        "1e999",
        "-",
        "#DIV/0!",
        "-999",
        "-999.0",
        "12O",
        "1_0",
        "1e",
    ),
    *("+5", "-0", "007", "07.25", "1.", ".5", "1.500", "1,5", "1E5", "45%", "true", " 3", "3 "),
    *(str(2**53 + 1), "9" * 30, '"3"', '"a\nb"', '"open'),
]
ODD_LINES = ["", " ", ";;", "1", "1;2;3;", "1;2;3;4", "1;2;3;;5", ";2;3", "float;integer;y"]


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 500)
    monkeypatch.setattr(body, "_MIN_CHUNK_ROWS", 170)


def clean_rows():
    return [[str(row % 90 + 0.25), str(row % 70), str(row / 8)] for row in range(N_ROWS)]


def write(tmp_path, rows, **options):
    lines = ["float;integer;y", *map(";".join, rows)]
    (tmp_path / "table.csv").write_text("\n".join(lines), "utf-8")
    return TableSource(tmp_path / "table.csv", **options)


def for_training(source):
    problem = read_problem(source, ColumnRoles(task="regression"))
    return (
        problem.dataset.X.tobytes(),
        problem.dataset.schema,
        problem.X.schema,
        problem.y,
        problem.notes,
    )


def for_prediction(source):
    inputs = ModelInput(source, SCHEMA)
    return [(chunk.lines, X + 0.0) for chunk, X in inputs.chunks()], inputs.table.notes


def outcomes(source):
    for read in for_training, for_prediction:
        try:
            yield read(source)
        except ValueError as error:
            yield str(error)


def assert_shortcuts_change_nothing(source, monkeypatch):
    found = list(outcomes(source))
    monkeypatch.setattr(delimited.Dialect, "can_split", lambda *_: False)
    monkeypatch.setattr(TableChunk, "plain_numbers", lambda *_: None)
    np.testing.assert_equal(found, list(outcomes(source)))


@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize("cell", ODD_CELLS)
def test_a_late_odd_cell_follows_the_general_rules(tmp_path, monkeypatch, cell, column):
    rows = clean_rows()
    rows[LATE][column] = cell
    assert_shortcuts_change_nothing(write(tmp_path, rows, missing=["-999"]), monkeypatch)


@pytest.mark.parametrize("line", ODD_LINES)
def test_a_late_odd_line_follows_the_general_rules(tmp_path, monkeypatch, line):
    rows = clean_rows()
    rows[LATE] = [line]
    assert_shortcuts_change_nothing(write(tmp_path, rows), monkeypatch)


@pytest.mark.parametrize("decimal", [None, ".", ","])
def test_plain_numbers_cannot_follow_decimal_commas(tmp_path, monkeypatch, decimal):
    rows = clean_rows()
    rows[0][0] = "1,5"
    for row in rows[1:200]:
        row[0] = "2"
    assert_shortcuts_change_nothing(write(tmp_path, rows, decimal=decimal), monkeypatch)


def test_clean_columns_with_missing_cells_are_plain(tmp_path):
    rows = clean_rows()
    rows[LATE][:2] = "", "NA"
    table = write(tmp_path, rows).open()
    columns = [table.read().plain_numbers(position, table.options).cells for position in (0, 1)]
    assert [cells.values.dtype for cells in columns] == [np.float64, np.int64]
    assert [np.flatnonzero(cells.missing).tolist() for cells in columns] == [[LATE]] * 2


def test_polars_rounds_text_as_python_does():
    numbers = np.random.default_rng(0).integers(0, 0x7FF << 52, 2000).view(np.float64)
    texts = [f"{number:.{digits}e}" for number in numbers for digits in (3, 16, 30)]
    assert as_floats(pl.Series(texts)).tolist() == list(map(float, texts))
