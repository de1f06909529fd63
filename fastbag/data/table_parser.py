"""Parse the columns of a table file that is held in memory."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from fastbag.data.columns.cells import Cells, object_array
from fastbag.data.columns.column import NUMBER, Column
from fastbag.data.columns.levels import without_point_zero
from fastbag.data.columns.plain_numbers import PlainNumbers
from fastbag.data.columns.reader import CellReader
from fastbag.data.columns.text import as_levels, text_column
from fastbag.data.columns.zones import UTC
from fastbag.data.names import is_numeric_id
from fastbag.data.tables.table import TableFile, cells_of
from fastbag.kernels.layout import I64, Array


class ParsedColumn(NamedTuple):
    """What a column is, and its cells as numbers, times or levels.

    `stored` is the column as the file has it, if it is typed there: in Parquet, and not as text.
    """

    column: Column
    cells: Cells
    stored: pl.Series | None = None

    def to_series(self) -> pl.Series:
        return to_series(self.cells) if self.stored is None else self.stored


class TableParser:
    """Holds a file in memory, and parses the selected rows of a column on request."""

    def __init__(self, table: TableFile, at_fit: Iterable[Column] = ()) -> None:
        self.table, self.contents = table, table.read()
        self._positions = {name: position for position, name in enumerate(table.names)}
        self._rows: I64 | None = None
        self.lines = self.contents.lines  # Of the selected rows.
        self.reader = CellReader(self._format_evidence, table.options, at_fit)

    def _format_evidence(self) -> Iterator[tuple[str, Cells]]:
        """Yield all rows of all text columns, which may show the decimal mark or the date order."""
        for name, position in self._positions.items():
            if (series := self.contents.column(position)).dtype == pl.String:
                yield name, cells_of(name, series)

    def select_rows(self, rows: I64) -> None:
        """Read only these rows of the file from now on, in this order."""
        is_whole = np.array_equal(rows, np.arange(len(self.contents.lines)))
        self._rows, self.lines = None if is_whole else rows, self.contents.lines[rows]

    def series(self, name: str) -> pl.Series:
        """Return a column unparsed."""
        return self.contents.column(self._positions[name], self._rows)

    def _plain_numbers(self, name: str) -> PlainNumbers | None:
        return self.contents.plain_numbers(self._positions[name], self.table.options, self._rows)

    def parse(self, name: str) -> ParsedColumn:
        """Infer what a column is, and parse it."""
        plain = self._plain_numbers(name)
        if plain and (column := self.reader.infer_plain(name, plain)):
            return ParsedColumn(column, plain.cells)
        series = self.series(name)
        if series.dtype == pl.Categorical and (order := self.table.level_order(name)):
            series = series.cast(pl.String).cast(pl.Enum(order))
        with self.table.reporting_lines(self.lines):
            column, cells = self.reader.infer(name, cells_of(name, series))
        self.check_finite(name, cells)
        is_as_stored = series.dtype != pl.String and not self.table.options.missing
        return ParsedColumn(column, cells, series if is_as_stored else None)

    def parse_numbers(self, name: str) -> Cells:
        """Parse a column that must hold numbers."""
        plain = self._plain_numbers(name)
        if plain and self.reader.accepts_plain(name, plain):
            return plain.cells
        cells = cells_of(name, self.series(name))
        with self.table.reporting_lines(self.lines):
            numbers = self.reader.parse(name, cells, Column(NUMBER), None)
        self.check_finite(name, numbers)
        return numbers

    def parse_levels(self, name: str) -> ParsedColumn:
        """Parse a column as categorical, with a level for each distinct text."""
        cells = as_levels(cells_of(name, self.series(name)), self.table.options)
        return ParsedColumn(text_column(cells), cells)

    def parse_labels(self, name: str, cells: Cells | None = None) -> Cells:
        """Parse a column, or the given cells of it, as class labels. "1.0" becomes "1"."""
        cells = as_levels(cells or cells_of(name, self.series(name)), self.table.options)
        return cells.with_values(object_array(list(map(without_point_zero, cells.present()))))

    def parse_feature(self, name: str, is_categorical: bool) -> ParsedColumn:
        """Parse a feature. A numeric id becomes categorical, since fits leave out ids of text."""
        parsed = self.parse_levels(name) if is_categorical else self.parse(name)
        if parsed.column.kind != NUMBER:
            return parsed
        cells = parsed.cells
        values = (
            cells.present() if cells.indices is None else cells.present().repeat(cells.counts())
        )
        return self.parse_levels(name) if is_numeric_id(name, values) else parsed

    def check_finite(self, name: str, cells: Cells) -> None:
        """Raise, naming the line, if a parsed column holds infinity."""
        if cells.values.dtype.kind == "f" and (is_infinite := np.isinf(cells.present())).any():
            line = self.lines[cells.by_row(is_infinite, False).argmax()]
            where = f"{self.table.line_noun} {line}"
            raise ValueError(f'Column "{name}" holds infinity, in {where}. Correct or empty it.')

    def require_all(self, name: str, parsed: ParsedColumn, option: str) -> Array:
        """Return the values of a column that `option` needs in every row, or raise."""
        series = parsed.to_series()
        if series.null_count():
            lack = f"{self.table.line_noun} {self.lines[series.is_null().arg_true()[0]]} has none"
            raise ValueError(f'{option} needs a value in every row of "{name}", but {lack}.')
        return series.to_numpy()


def to_series(cells: Cells) -> pl.Series:
    """Return parsed cells as a typed series, with levels as a category and missing cells null."""
    present = cells.present()
    if not len(present):
        values = pl.Series("cells", [], pl.Int64)
    elif present.dtype == object and isinstance(present[0], str):
        dtype = pl.Categorical if cells.order is None else pl.Enum(cells.order)
        values = pl.Series("cells", present.tolist(), dtype)
    else:
        values = pl.Series("cells", present.tolist() if present.dtype == object else present)
    if cells.zone and values.dtype == pl.Datetime:
        values = values.dt.replace_time_zone(UTC).dt.convert_time_zone(cells.zone)
    indices = cells.by_row(np.arange(len(present)), len(present))
    return values.extend_constant(None, 1).gather(indices)
