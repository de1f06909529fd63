"""Turn a table file and the options about its columns into features and a target."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from fastbag.data.columns.cells import Cells, objects
from fastbag.data.columns.column import DURATION, EMPTY, NUMBER, TEXT, TIME, Column
from fastbag.data.columns.levels import without_point_zero
from fastbag.data.columns.reader import CellReader
from fastbag.data.columns.spelling import folded
from fastbag.data.columns.text import as_levels, text_column
from fastbag.data.columns.zones import UTC
from fastbag.data.dataset import Dataset
from fastbag.data.features import Features
from fastbag.data.names import find_column, find_columns, is_numeric_id
from fastbag.data.outputs import Outputs
from fastbag.data.schema import Schema
from fastbag.data.tables.indexes import columns_around
from fastbag.data.tables.source import TableSource
from fastbag.data.tables.table import TableFile, cells_of
from fastbag.kernels.layout import I64, Array
from fastbag.warning import warn

_FEW_VALUES = 12
_LEAST_CLASS_LIMIT = 20  # More classes than this must have two rows each, on average.


@dataclass(frozen=True)
class ColumnRoles:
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
    X: pl.DataFrame  # Numbers, times and categories.
    y: Array
    target: str
    task: str
    columns: Sequence[Column]  # How the file spelled those of X.
    missing: tuple[str, ...] = ()
    encoding: str = ""
    groups: Array | None = None
    dropped_rows: int = 0
    notes: list[str] = field(default_factory=list)
    may_be_classes: bool = False  # Of a regression that nobody asked for.

    def column_kinds(self) -> dict[str, str]:
        kinds = {DURATION: TIME, EMPTY: NUMBER}
        return {
            n: kinds.get(c.kind, c.kind) for n, c in zip(self.X.columns, self.columns, strict=True)
        }

    @cached_property
    def dataset(self) -> Dataset:
        """The encoded table. Its schema knows how the file spells its cells."""
        schema, matrix = Schema.learn(self.X)
        y = self.y[:, None]
        outputs = Outputs.learn(y, self.task == "classification")
        return Dataset(Features(self.spelled(schema), matrix), outputs, y)

    def spelled(self, schema: Schema) -> Schema:
        """Return a schema that was learned from X, with the file's conventions."""
        spelling = ("style", "pattern", "largest_percentage")
        return replace(schema, missing=self.missing, encoding=self.encoding).with_columns(
            replace(schema.column(position), **{name: getattr(column, name) for name in spelling})
            for position, column in enumerate(self.columns)
        )


def read_problem(source: TableSource, roles: ColumnRoles) -> Problem:
    table = source.open()
    columns, name, names = _Columns(table), table.name, table.names
    categorical = find_columns(roles.categorical, names, name)
    target, group, order_by = (
        find_column(column, names, name) if column else None
        for column in (roles.target, roles.group, roles.order_by)
    )
    around = columns_around(table, columns.series)
    around = {c: note for c, note in around.items() if c not in (target, *categorical)}
    dropped = {*find_columns(roles.drop, names, name), *around}
    kept = [column for column in names if column not in dropped]
    target = target or (kept or names)[-1]
    features = [column for column in kept if column not in (target, group)]
    if not features:
        raise ValueError(f'{name} has no column to predict "{target}" from.')

    y, task = _read_target(columns, target, roles.task, target in categorical)
    rows = np.flatnonzero(y.is_not_null().to_numpy())
    if len(rows) < 2:
        raise ValueError(f'Column "{target}" has {len(rows)} values, too few to learn from.')
    columns.keep(rows)
    if order_by:
        column, order = columns.learn(order_by)
        columns.require_complete(order_by, order, "--order-by")
        if column.kind == TEXT:
            raise ValueError(f'--order-by needs numbers or dates, but "{order_by}" holds text.')
        rows = rows[np.argsort(order.to_numpy(), kind="stable")]
        columns.keep(rows)
    learned = {column: columns.learn(column, column in categorical) for column in features}
    for feature, (column, series) in learned.items():
        if column.kind == NUMBER and is_numeric_id(feature, series.to_numpy()):
            learned[feature] = columns.learn(feature, as_given=True)  # Fits leave out text ids.
    groups = None
    if group:
        columns.require_complete(
            group, labels := columns.learn(group, as_given=True)[1], "Grouping"
        )
        groups = labels.to_numpy()
    return Problem(
        name=name,
        X=pl.DataFrame({column: series for column, (_, series) in learned.items()}),
        y=y.gather(rows).to_numpy(),
        target=target,
        task=task,
        columns=[columns.reader.completed(column) for column, _ in learned.values()],
        missing=table.hints.missing,
        encoding=table.encoding,
        groups=groups,
        dropped_rows=len(y) - len(rows),
        may_be_classes=roles.task is None and task == "regression" and _are_few_and_whole(y),
        notes=list(
            dict.fromkeys([*table.notes, *filter(None, around.values()), *columns.reader.notes])
        ),
    )


class _Columns:
    """A whole file's columns, each read when it is asked for."""

    def __init__(self, table: TableFile) -> None:
        self.table, self._whole = table, table.read()
        self._positions = {name: position for position, name in enumerate(table.names)}
        self._rows: I64 | None = None
        self.lines = self._whole.lines
        self.reader = CellReader(self._all, table.hints)

    def _all(self) -> Iterator[tuple[str, Cells]]:
        for name, position in self._positions.items():
            if (series := self._whole.column(position)).dtype == pl.String:
                yield name, cells_of(name, series)

    def keep(self, rows: I64) -> None:
        """From now on read only these rows of the file."""
        self._rows, self.lines = rows, self._whole.lines[rows]

    def series(self, name: str) -> pl.Series:
        series = self._whole.column(self._positions[name])
        return series if self._rows is None else series.gather(self._rows)

    def cells(self, name: str) -> Cells:
        return cells_of(name, self.series(name))

    def learn(self, name: str, as_given: bool = False) -> tuple[Column, pl.Series]:
        """Return what a column is, and its values. `as_given` makes a level of each spelling."""
        if as_given:
            levels = as_levels(self.cells(name), self.table.hints)
            return text_column(levels), _as_series(levels)
        series = self.series(name)
        if series.dtype == pl.Categorical and (order := self.table.order_of(name)):
            series = series.cast(pl.String).cast(pl.Enum(order))
        with self.table.naming_lines(self.lines):
            column, typed = self.reader.learn(name, cells_of(name, series))
        if series.dtype == pl.String or self.table.hints.missing:
            series = _as_series(typed, series.dtype)
        return column, self.finite(name, series)

    def finite(self, name: str, series: pl.Series) -> pl.Series:
        if series.dtype.is_float() and series.is_infinite().any():
            where = f"{self.table.place} {self.lines[series.is_infinite().arg_true()[0]]}"
            raise ValueError(f'Column "{name}" holds infinity, in {where}. Correct or empty it.')
        return series

    def require_complete(self, name: str, series: pl.Series, option: str) -> None:
        if series.null_count():
            where = f"{self.table.place} {self.lines[series.is_null().arg_true()[0]]}"
            raise ValueError(
                f'{option} needs a value in every row of "{name}", but {where} has none.'
            )


def _as_series(cells: Cells, given: pl.DataType | None = None) -> pl.Series:
    present = cells.present()
    if not len(present):
        values = pl.Series("cells", [], pl.Int64)
    elif present.dtype == object and isinstance(present[0], str):
        values = pl.Series("cells", present.tolist(), given if given == pl.Enum else pl.Categorical)
    else:
        values = pl.Series("cells", present.tolist() if present.dtype == object else present)
    if cells.zone and values.dtype == pl.Datetime:
        values = values.dt.replace_time_zone(UTC).dt.convert_time_zone(cells.zone)
    places = cells.by_row(np.arange(len(present)), len(present))
    return values.extend_constant(None, 1).gather(places)


def _read_target(
    columns: _Columns, name: str, task: str | None, as_given: bool
) -> tuple[pl.Series, str]:
    if task == "regression":
        with columns.table.naming_lines(columns.lines):
            numbers = columns.reader.values(name, columns.cells(name), Column(NUMBER), None)
        return columns.finite(name, _as_series(numbers).cast(pl.Float64).fill_nan(None)), task
    cells = columns.cells(name)
    if task is None and not as_given:
        column, y = columns.learn(name)
        if column.kind in (TIME, DURATION):
            raise ValueError(f'Column "{name}" holds no numbers, so it cannot be the target here.')
        if column.kind != TEXT:
            y = y.cast(pl.Float64).fill_nan(None)
            if y.drop_nulls().n_unique() > 2 or column.kind == EMPTY:
                return y, "regression"
            cells = Cells.of_series(columns.series(name).set(y.is_null(), None))
    cells = as_levels(cells, columns.table.hints)
    cells = cells.holding(objects([*map(without_point_zero, cells.present())]))
    if not as_given:
        cells = columns.reader.learn_text(name, cells)[1]
    labels = _as_series(cells).cast(pl.String)
    _check_labels(name, labels.drop_nulls().unique().sort().to_list(), len(labels))
    whole = labels.cast(pl.Int64, strict=False)
    return whole if whole.cast(pl.String).equals(labels) else labels, "classification"


def _are_few_and_whole(y: pl.Series) -> bool:
    values = y.drop_nulls().unique().to_numpy()
    return len(values) <= min(_FEW_VALUES, len(y) / 2) and not (values % 1).any()


def _check_labels(name: str, labels: list[str], n_rows: int) -> None:
    if len(labels) == 1 or len(labels) > max(n_rows / 2, _LEAST_CLASS_LIMIT):
        raise ValueError(
            f'Column "{name}" has {len(labels)} classes in {n_rows} rows, so there is nothing to '
            "learn. Choose another with --target."
        )
    stems = {label: re.sub(r"\.+$", "", folded(label)) for label in labels if len(label) > 1}
    spellings = Counter(stems.values())
    if twins := [label for label, stem in stems.items() if spellings[stem] > 1]:
        warn(f"These labels are spelled alike, but are separate classes: {twins}")
