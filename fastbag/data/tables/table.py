"""What an open table file offers, whatever its format."""

import gzip
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import polars as pl

from fastbag.data.columns.cells import Cells, objects
from fastbag.data.columns.hints import Hints
from fastbag.data.columns.refusals import CellError, Remedy
from fastbag.data.tables.rows import CSV, NO_VALUE, Chunk
from fastbag.kernels.layout import I64

_SHORT, _GLANCE, _MOSTLY_DISTINCT = 1000, 20_000, 0.8
_LONGEST_SHOWN = 80
_ADVICE = {
    Remedy.FIX_CELL: 'Correct it, pass --missing "{value}", or fit with --categorical "{column}".',
    Remedy.SET_DECIMAL: "Pass --decimal . or --decimal ,",
    Remedy.SET_DATE_FORMAT: "Pass --date-format, such as %d/%m/%Y or %m/%d/%Y.",
    Remedy.ADD_PERCENT: Remedy.ADD_PERCENT.value,
    Remedy.SET_TYPE: "Save the column as it was in training.",
}


class TableFile(ABC):
    """An open table. Its notes say what was left out, and are complete once it has been read."""

    name: str
    names: list[str]
    hints: Hints
    has_header: bool = True
    unnamed: Sequence[str] = ()
    index: Sequence[str] = ()  # The columns that the file itself calls an index.
    encoding = ""  # Of text that is not Unicode.
    place = "line"

    @property
    def notes(self) -> list[str]:
        return []

    def order_of(self, name: str) -> list[str] | None:
        """Return the levels of a category in their order, if the file gives them one."""
        return None

    @abstractmethod
    def _chunks(self, empty_rows: bool) -> Iterator[Chunk]: ...

    def chunks(self, empty_rows: bool = True) -> Iterator[Chunk]:
        """Yield all rows, from the first each time it is called."""
        chunk = None
        with reading(self.name):
            for chunk in self._chunks(empty_rows):
                yield chunk
        if chunk is None:
            raise ValueError(f"{self.name} has no rows of data.")

    def read(self) -> Chunk:
        """Return the whole table, without rows that are empty."""
        cells, lines = zip(*self.chunks(empty_rows=False), strict=True)
        return Chunk(pl.concat(cells, rechunk=True), np.concatenate(lines))

    @contextmanager
    def naming_lines(self, lines: I64) -> Iterator[None]:
        """Say where in the file a refused cell is, and which option settles it."""
        try:
            yield
        except CellError as error:
            value = str(error.value)[:_LONGEST_SHOWN]
            where = f'in column "{error.column}", {self.place} {lines[error.row]} of {self.name},'
            advice = _ADVICE[error.remedy].format(value=value, column=error.column)
            raise ValueError(f'"{value}" {where} {error.problem} {advice}') from None


def refuse_formulas(cells: Iterable[str]) -> None:
    for cell in cells:
        if cell.startswith(NO_VALUE):
            raise ValueError(
                f"Cell {cell.removeprefix(NO_VALUE)} holds a formula whose value was never stored. "
                "Open the workbook in a spreadsheet program, recalculate it and save it."
            )


def cells_of(name: str, series: pl.Series) -> Cells:
    if series.dtype.is_nested():
        raise ValueError(
            f'Column "{name}" holds lists or records, which are no features. Use --drop.'
        )
    if series.dtype == pl.String and not series.null_count():
        refuse_formulas(series.filter(series.str.starts_with(NO_VALUE)).head(1))
        some = series.head(_GLANCE)
        if len(series) < _SHORT or some.n_unique() > _MOSTLY_DISTINCT * len(some):
            texts = objects(series.to_list())  # Finding the few that repeat would not pay.
            return Cells(texts, np.zeros(len(texts), bool), np.arange(len(texts)))
    return Cells.of_series(series)


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise ValueError(f"Cannot decode {name}: {error}. Set --encoding.") from None
    except (CSV.Error, EOFError, zlib.error, gzip.BadGzipFile, pl.exceptions.PolarsError) as error:
        raise ValueError(f"Cannot read {name}: {error}") from None
