"""Turn a table file and the options about its columns into features and a target."""

import difflib
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from fastbag.data.cells import CellReader
from fastbag.data.reading import TableFile
from fastbag.kernels.layout import I64, Array


@dataclass(frozen=True)
class Source:
    """A file, and how to read it."""

    path: Path
    header: bool | None = None
    encoding: str | None = None
    decimal: str | None = None

    def open(self) -> tuple[TableFile, CellReader]:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'--decimal must be "." or ",", not "{self.decimal}".')
        return TableFile(self.path, self.header, self.encoding), CellReader(
            self.path.name, self.decimal
        )


@dataclass(frozen=True)
class Roles:
    """What each column is for. Columns are given by name, or by position from 0."""

    target: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    task: str | None = None
    group: str | None = None
    order_by: str | None = None


@dataclass(frozen=True)
class Problem:
    name: str
    X: pl.DataFrame
    y: Array
    target: str
    task: str
    groups: Array | None = None
    dropped_rows: int = 0
    notes: list[str] = field(default_factory=list)

    def column_kinds(self) -> dict[str, str]:
        return {
            name: "time" if dtype.is_temporal() else "text" if dtype in _TEXT else "number"
            for name, dtype in self.X.schema.items()
        }


_TEXT = (pl.Categorical, pl.Enum)


def find_column(wanted: str, names: Sequence[str], source: str, positions: bool = True) -> str:
    """Return the column that a name, in any letter case, or a position stands for."""
    if wanted in names:
        return wanted
    alike = [name for name in names if _folded(name) == _folded(wanted)]
    if len(alike) == 1:
        return alike[0]
    if positions and wanted.removeprefix("-").isdecimal():
        if not -len(names) <= int(wanted) < len(names):
            raise ValueError(
                f"No column {wanted} in {source}: positions are 0 to {len(names) - 1}."
            )
        return names[int(wanted)]
    close = alike or difflib.get_close_matches(wanted, names, 1)
    listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else ".")
    hint = f'Did you mean "{close[0]}"?' if close else f"Its columns are: {listed}"
    raise ValueError(f'No column "{wanted}" in {source}. {hint}')


def find_columns(wanted: Sequence[str], names: Sequence[str], source: str) -> list[str]:
    """Resolve repeated and comma-separated options. A name that holds a comma is taken whole."""
    parts = [part for text in wanted for part in ([text] if text in names else text.split(","))]
    return [find_column(part.strip(), names, source) for part in parts]


def read_problem(source: Source, roles: Roles) -> Problem:
    table, reader = source.open()
    frame, lines = table.read()
    reader.survey(frame, table.separator)
    if (first := frame.columns[0]) in table.unnamed and frame.width > 2:
        # pandas and R write row numbers so, and those of sorted rows would leak the target.
        roles = replace(roles, drop=[*roles.drop, first])
        table.notes.append("left out the first column, which has no name")
    return replace(make_problem(frame, lines, reader, roles), notes=table.notes)


def make_problem(frame: pl.DataFrame, lines: I64, reader: CellReader, roles: Roles) -> Problem:
    name, names = reader.source, frame.columns
    dropped = find_columns(roles.drop, names, name)
    categorical = find_columns(roles.categorical, names, name)
    kept = [column for column in names if column not in dropped]
    target = find_column(roles.target, names, name) if roles.target else (kept or names)[-1]
    group, order_by = (
        find_column(c, names, name) if c else None for c in (roles.group, roles.order_by)
    )
    features = [column for column in kept if column not in (target, group)]
    if not features:
        raise ValueError(f'{name} has no column to predict "{target}" from.')

    as_labels = roles.task == "classification" or target in categorical
    y, task = _read_target(reader, frame[target], lines, roles.task, as_labels)
    rows = np.flatnonzero(y.is_not_null().to_numpy())
    if len(rows) < 2:
        raise ValueError(f'Column "{target}" has {len(rows)} values, too few to learn from.')
    if order_by:
        order = reader.infer(frame[order_by], lines).gather(rows)
        _require_complete(order, lines[rows], "--order-by")
        if order.dtype in _TEXT:
            raise ValueError(f'--order-by needs numbers or dates, but "{order_by}" holds text.')
        rows = rows[np.argsort(order.to_numpy(), kind="stable")]
    dropped_rows = len(frame) - len(rows)
    frame, lines = frame[rows], lines[rows]
    X = pl.DataFrame(
        [
            reader.text(c) if c.name in categorical else reader.infer(c, lines)
            for c in frame[features]
        ]
    )
    for column in X:
        _require_usable(column, lines)
    groups = None
    if group:
        _require_complete(labels := reader.text(frame[group]), lines, "Grouping")
        groups = labels.to_numpy()
    return Problem(name, X, y.gather(rows).to_numpy(), target, task, groups, dropped_rows)


def _read_target(
    reader: CellReader, column: pl.Series, lines: I64, task: str | None, as_labels: bool
) -> tuple[pl.Series, str]:
    if task == "regression":
        y = reader.numbers(column, lines)
    else:
        y = reader.text(column) if as_labels else reader.infer(column, lines)
    if y.dtype.is_temporal() or (task == "regression" and y.dtype in _TEXT):
        raise ValueError(
            f'Column "{column.name}" holds no numbers, so it cannot be the target here.'
        )
    _require_usable(y, lines)
    if y.dtype.is_numeric() or task == "regression":
        y = y.cast(pl.Float64).fill_nan(None)
        if task == "regression" or y.drop_nulls().n_unique() > 2:
            return y, "regression"
    labels = reader.text(column).cast(pl.String).set(y.is_null(), None)
    whole = labels.cast(pl.Int64, strict=False)
    labels = whole if whole.cast(pl.String).equals(labels) else labels
    present = labels.drop_nulls().unique().sort().cast(pl.String).to_list()
    if len(present) == 1 or len(present) > max(len(labels) / 2, 20):
        raise ValueError(
            f'Column "{column.name}" has {len(present)} classes in {len(labels)} rows, so there is '
            "nothing to learn. Choose another with --target."
        )
    spellings = Counter(_folded(label).rstrip(".") for label in present if len(label) > 1)
    if twins := [label for label in present if spellings[_folded(label).rstrip(".")] > 1]:
        warnings.warn(
            f"These labels are spelled alike, but are separate classes: {twins}", stacklevel=1
        )
    return labels, "classification"


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold()


def _require_complete(column: pl.Series, lines: I64, option: str) -> None:
    if column.null_count():
        line = lines[column.is_null().arg_true()[0]]
        raise ValueError(
            f'{option} needs a value in every row of "{column.name}", but line {line} has none.'
        )


def _require_usable(column: pl.Series, lines: I64) -> None:
    if column.dtype.is_nested():
        raise ValueError(
            f'Column "{column.name}" holds lists or records. Leave it out with --drop.'
        )
    if column.dtype.is_float() and column.is_infinite().any():
        line = lines[column.is_infinite().arg_true()[0]]
        raise ValueError(
            f'Column "{column.name}" holds infinity, in line {line}. Correct or empty it.'
        )
