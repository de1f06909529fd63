"""The interface of an open table file, whatever its format, and the errors of reading one."""

import gzip
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from fastbag.data.columns.cells import Advice, CellError, Cells, object_array
from fastbag.data.columns.parse_options import ParseOptions
from fastbag.data.columns.plain_numbers import PlainNumbers, as_floats, plain_numbers
from fastbag.data.tables.records import CSV
from fastbag.kernels.layout import F64, I64

UNCALCULATED = "\0formula "  # Followed by an address, it stands for a formula that has no value.
_MIN_FACTORISED_ROWS, _DISTINCT_SAMPLE, _MAX_DISTINCT_SHARE = 1000, 20_000, 0.8
_MAX_SHOWN_CHARACTERS = 80
_MIN_PLAIN_ROWS = 100  # With fewer, the calls to Polars cost more than parsing each cell.
_ADVICE_FOR_FILES = {
    Advice.FIX_CELL: 'Correct it, pass --missing "{value}", or fit with --categorical "{column}".',
    Advice.SET_DECIMAL: "Pass --decimal . or --decimal ,",
    Advice.SET_DATE_FORMAT: "Pass --date-format, such as %d/%m/%Y or %m/%d/%Y.",
    Advice.ADD_PERCENT: Advice.ADD_PERCENT.value,
    Advice.SET_TYPE: "Save the column as it was in training.",
}


class TableChunk(NamedTuple):
    """Consecutive rows of a table, and the line on which each begins.

    `cells` is one series of text in row-major order, or for Parquet a frame of typed columns.
    With text, `floats` holds `as_floats` of the cells, with the shape (columns, rows).
    """

    cells: pl.Series | pl.DataFrame
    lines: I64
    floats: F64 | None = None

    def with_floats(self) -> "TableChunk":
        """Return the chunk with `floats`. Converting all cells at once reads the text in order."""
        if isinstance(self.cells, pl.DataFrame):
            return self
        return self._replace(floats=as_floats(self.cells).reshape(len(self.lines), -1).T.copy())

    def take(self, rows: I64) -> "TableChunk":
        """Return some of the rows."""
        if isinstance(self.cells, pl.DataFrame):
            return TableChunk(self.cells[rows], self.lines[rows])
        n_columns = len(self.cells) // len(self.lines)
        cells = self.cells[(rows[:, None] * n_columns + np.arange(n_columns)).ravel()]
        return TableChunk(
            cells, self.lines[rows], None if self.floats is None else self.floats[:, rows]
        )

    def column(self, position: int, rows: I64 | None = None) -> pl.Series:
        """Return a column's cells in some rows, or by default in all."""
        if isinstance(self.cells, pl.DataFrame):
            series = self.cells.to_series(position).alias("cells")
            return series if rows is None else series.gather(rows)
        n_columns = len(self.cells) // len(self.lines)
        rows = np.arange(len(self.lines)) if rows is None else rows
        return self.cells[rows * n_columns + position]

    def plain_numbers(
        self, position: int, options: ParseOptions, rows: I64 | None = None
    ) -> PlainNumbers | None:
        """Return the numbers in the same cells as `column`, if those are plain numbers as text."""
        if self.floats is None or len(self.lines) < _MIN_PLAIN_ROWS:
            return None
        if rows is None:
            return plain_numbers(self.floats[position], partial(self.column, position), options)
        floats = self.floats[position][rows]
        return plain_numbers(floats, lambda at: self.column(position, rows[at]), options)


class TableFile(ABC):
    """An open table, whose rows can be read any number of times."""

    name: str  # Of the file, for messages.
    names: list[str]  # Of the columns.
    options: ParseOptions
    has_header: bool = True
    unnamed: Sequence[str] = ()  # The names that were made up for empty fields of the header.
    index_columns: Sequence[str] = ()  # Those that the file's metadata calls an index.
    encoding = ""  # Empty unless the file is text in an encoding other than Unicode.
    line_noun = "line"  # What messages call the number of a row.
    notes: Sequence[str] = ()  # What was left out. Complete only once all rows have been read.

    def level_order(self, name: str) -> list[str] | None:
        """Return the levels of a categorical column in order, if the file gives them an order."""
        return None

    @abstractmethod
    def _chunks(self, keep_empty_rows: bool) -> Iterator[TableChunk]: ...

    def chunks(self, keep_empty_rows: bool = True) -> Iterator[TableChunk]:
        """Yield all rows in chunks, starting from the first at each call.

        Prediction keeps empty rows within the table, so that its output lines up with the input.
        """
        chunk = None
        with reporting_read_errors(self.name):
            for chunk in self._chunks(keep_empty_rows):
                yield chunk.with_floats()
        if chunk is None:
            raise ValueError(f"{self.name} has no rows of data.")

    def read(self) -> TableChunk:
        """Return the whole table as one chunk, without empty rows of text."""
        cells, lines, floats = zip(*self.chunks(keep_empty_rows=False), strict=True)
        all_floats = None if floats[0] is None else np.hstack(floats)
        return TableChunk(pl.concat(cells, rechunk=True), np.concatenate(lines), all_floats)

    @contextmanager
    def reporting_lines(self, lines: I64) -> Iterator[None]:
        """Reword a `CellError` to name the cell's line and the option that would resolve it."""
        try:
            yield
        except CellError as error:
            value = str(error.value)[:_MAX_SHOWN_CHARACTERS]
            where = f'column "{error.column}", {self.line_noun} {lines[error.row]} of {self.name}'
            advice = _ADVICE_FOR_FILES[error.advice].format(value=value, column=error.column)
            raise ValueError(f'"{value}" in {where}, {error.problem} {advice}') from None


def check_calculated(cells: Iterable[str]) -> None:
    """Raise if a cell is a formula without a value. Only cells that are used need to have one."""
    for cell in cells:
        if cell.startswith(UNCALCULATED):
            raise ValueError(
                f"Cell {cell.removeprefix(UNCALCULATED)} holds a formula whose value was never "
                "stored. Open the workbook in a spreadsheet program, recalculate it and save it."
            )


def cells_of(name: str, series: pl.Series) -> Cells:
    """Return a file's column as `Cells`.

    Text is factorised so that each distinct cell is parsed once, unless the column is so short or
    so varied that this would cost more than it saves.
    """
    if series.dtype.is_nested():
        raise ValueError(f'Column "{name}" holds lists or records, not features. Use --drop.')
    if series.dtype == pl.String and not series.null_count():
        check_calculated(series.filter(series.str.starts_with(UNCALCULATED)).head(1))
        head = series.head(_DISTINCT_SAMPLE)
        if len(series) < _MIN_FACTORISED_ROWS or head.n_unique() > _MAX_DISTINCT_SHARE * len(head):
            texts = object_array(series.to_list())
            return Cells(texts, np.zeros(len(texts), bool), np.arange(len(texts)))
    return Cells.from_series(series)


@contextmanager
def reporting_read_errors(name: str) -> Iterator[None]:
    """Turn the errors of decoders and parsers into a `ValueError` that names the file."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(f"Cannot decode {name}: {error}. Set --encoding.") from None
    except (CSV.Error, EOFError, zlib.error, gzip.BadGzipFile, pl.exceptions.PolarsError) as error:
        raise ValueError(f"Cannot read {name}: {error}") from None
