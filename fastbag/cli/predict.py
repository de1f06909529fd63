"""`fastbag predict`: one chunk of the file at a time, so that memory stays bounded."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fastbag.cli.printing import Printer
from fastbag.data.cells import CellReader
from fastbag.data.column import Column
from fastbag.data.problem import Source, find_column, find_columns
from fastbag.data.reading import TableFile
from fastbag.data.schema import Schema
from fastbag.data.writing import as_csv
from fastbag.files import check_destination, replacing
from fastbag.kernels.layout import I64
from fastbag.model.file.reading import read_model
from fastbag.model.fitted import FittedModel
from fastbag.text import counted


def run(
    model_path: Path,
    source: Source,
    out: Path | None,
    keep: Sequence[str],
    proba: bool,
    coverage: float | None,
    jobs: int | None,
) -> None:
    model = read_model(model_path)
    _check_request(model, proba, coverage)
    if out is not None:
        check_destination(out, inputs=[model_path, source.path])
        if out.suffix.lower() in (".parquet", ".pq", ".gz", ".tsv", ".xlsx"):
            raise ValueError(f"Predictions are written as plain CSV, so not to {out.name}.")
    schema = model.schema
    named = schema.names and not all(name.startswith("column_") for name in schema.names)
    table, reader = (
        replace(source, header=True) if named and source.header is None else source
    ).open()
    n_rows = 0
    with nullcontext(sys.stdout.buffer) if out is None else replacing(out) as file:
        for frame, lines in table.chunks():
            if n_rows == 0:
                inputs = _match_columns(schema, frame.columns, table)
                kept = list(dict.fromkeys(find_columns(keep, frame.columns, source.path.name)))
            reader.survey(frame[inputs], table.separator)
            columns = map(schema.column, range(schema.width))
            pairs = zip(columns, inputs, strict=True)
            X = pl.DataFrame([_read_as(kind, reader, frame[name], lines) for kind, name in pairs])
            X.columns = schema.names or X.columns
            answers = _answers(model, schema.encode(X, None), proba, coverage, jobs)
            if clashes := [name for name in kept if name in answers]:
                raise ValueError(
                    f'--keep cannot keep "{clashes[0]}": the output has such a column.'
                )
            file.write(
                as_csv(
                    pl.DataFrame({name: frame[name] for name in kept} | answers), header=n_rows == 0
                )
            )
            n_rows += len(frame)
    if out is not None:
        Printer().say(f"Wrote {counted(n_rows, 'row')} to {out}")


def _check_request(model: FittedModel, proba: bool, coverage: float | None) -> None:
    if proba and len(model.outputs.classes) != 1:
        raise ValueError("--proba needs a classifier with one output.")
    if coverage is not None and model.quantiles is None:
        raise ValueError("--interval needs a regression model that was fitted with --intervals.")


def _match_columns(schema: Schema, columns: list[str], table: TableFile) -> list[str]:
    """Return the file's name for each of the model's columns."""
    given = [name for name in columns if name not in table.unnamed]
    unnamed = schema.names is None or table.header is False
    if unnamed and len(given) == schema.width:
        return given
    if schema.names is None:
        raise ValueError(
            f"The model has no column names, so {table.path.name} must hold exactly its "
            f"{schema.width} columns, not {len(given)}."
        )
    return [find_column(name, columns, table.path.name, positions=False) for name in schema.names]


def _read_as(column: Column, reader: CellReader, cells: pl.Series, lines: I64) -> pl.Series:
    if column.kind == "text":
        return reader.levels(cells, column.levels)
    return reader.times(cells, lines) if column.kind == "time" else reader.numbers(cells, lines)


def _answers(
    model: FittedModel, X: Any, proba: bool, coverage: float | None, jobs: int | None
) -> dict[str, Any]:
    means = model.members.mean(X, jobs)
    columns = np.atleast_2d(model.outputs.predictions(means).T)
    names = (
        ["prediction"] if len(columns) == 1 else [f"prediction_{k}" for k in range(len(columns))]
    )
    answers = {name: column.tolist() for name, column in zip(names, columns, strict=True)}
    if proba:
        shares = zip(model.outputs.classes[0], means.T, strict=True)
        answers |= {f"proba_{label}": share for label, share in shares}
    if coverage is not None:
        answers["lower"], answers["upper"] = model.predict_interval(X, coverage, jobs)
    return answers
