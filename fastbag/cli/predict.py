"""`fastbag predict`: one chunk of the file at a time, so that memory stays bounded."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from fastbag.cli.printing import Printer, as_csv, counted
from fastbag.cli.problem import Source, find_column, find_columns
from fastbag.files import check_destination, replacing
from fastbag.storage.loading import load


def run(
    model_path: Path,
    source: Source,
    out: Path | None,
    keep: Sequence[str],
    proba: bool,
    coverage: float | None,
    jobs: int | None,
) -> None:
    model = load(model_path).set_params(n_jobs=jobs)
    _check_request(model, proba, coverage)
    if out is not None:
        check_destination(out, inputs=[model_path, source.path])
        if out.suffix.lower() in (".parquet", ".pq", ".gz", ".tsv", ".xlsx"):
            raise ValueError(f"Predictions are written as plain CSV, so not to {out.name}.")
    schema = model._fitted.schema
    named = schema.names and not all(name.startswith("column_") for name in schema.names)
    table, reader = (
        replace(source, header=True) if named and source.header is None else source
    ).open()
    readers = {
        "number": reader.numbers,
        "time": reader.times,
        "text": lambda cells, _: reader.text(cells),
    }
    n_rows = 0
    with nullcontext(sys.stdout.buffer) if out is None else replacing(out) as file:
        for frame, lines in table.chunks():
            if n_rows == 0:
                inputs = _match_columns(schema, frame.columns, table)
                kept = list(dict.fromkeys(find_columns(keep, frame.columns, source.path.name)))
            reader.survey(frame[inputs], table.separator)
            X = pl.DataFrame(
                [
                    readers[schema.column(at).kind](frame[name], lines)
                    for at, name in enumerate(inputs)
                ]
            )
            X.columns = schema.names or X.columns
            answers = _answers(model, X if schema.names else X.to_numpy(), proba, coverage)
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


def _check_request(model: Any, proba: bool, coverage: float | None) -> None:
    if proba and not (model._classifies and model.n_outputs_ == 1):
        raise ValueError("--proba needs a classifier with one output.")
    if coverage is not None and model._fitted.quantiles is None:
        raise ValueError("--interval needs a regression model that was fitted with --intervals.")


def _match_columns(schema: Any, columns: list[str], table: Any) -> list[str]:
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


def _answers(model: Any, X: Any, proba: bool, coverage: float | None) -> dict[str, Any]:
    means = model._mean(X)
    columns = np.atleast_2d(model._fitted.outputs.predictions(means).T)
    names = (
        ["prediction"] if len(columns) == 1 else [f"prediction_{k}" for k in range(len(columns))]
    )
    answers = {name: column.tolist() for name, column in zip(names, columns, strict=True)}
    if proba:
        answers |= {f"proba_{label}": p for label, p in zip(model.classes_, means.T, strict=True)}
    if coverage is not None:
        answers["lower"], answers["upper"] = model.predict_interval(X, coverage)
    return answers
