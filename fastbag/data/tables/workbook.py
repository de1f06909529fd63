"""Read an .xlsx sheet as rows of text, so that its table is found as a text file's is."""

import datetime
import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property, lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL

from fastbag.data.columns.percentages import shifted
from fastbag.data.columns.spelling import name_of
from fastbag.data.tables.rows import NO_VALUE, Block, Row, is_blank

_SAMPLE_ROWS = 400
_CELLS_PER_BLOCK = 200_000
_BYTES_PER_LOOK = 1 << 20
_LIKE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")


class Workbook:
    """The first visible sheet that holds a table."""

    def __init__(self, path: Path, skip: int, percent_signs: bool) -> None:
        """With `percent_signs`, a cell that shows 45% is spelled so, as in the sheet's CSV file."""
        self._path, self._percent_signs, self.notes = path, percent_signs, []
        self._formulas: dict[str, set[str]] = {}  # The cells that hold one, by sheet.
        with self._opened() as book:
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            samples = {sheet.title: self._sample(sheet, skip) for sheet in visible}
        filled = [title for title, rows in samples.items() if rows]
        tables = [title for title in filled if sum(row.used > 1 for row in samples[title]) > 2]
        self._title = (tables or filled or [""])[0]
        self.sample = samples.get(self._title, [])
        if len(filled) > 1:
            self.notes.append(f'read the sheet "{self._title}", one of {len(filled)}')
        # A sheet stores no empty cells at the end of a row.
        self._width = max((row.used for row in self.sample), default=0)
        self.sample = [row._replace(cells=self._padded(row.cells)) for row in self.sample]

    @contextmanager
    def _opened(self, values: bool = True) -> Iterator[Any]:
        try:
            with warnings.catch_warnings(action="ignore"):  # They are about styles.
                book = openpyxl.load_workbook(self._path, read_only=True, data_only=values)
            with closing(book):
                yield book
        except (BadZipFile, KeyError, SyntaxError) as error:
            raise ValueError(f"Cannot read {self._path.name} as a workbook: {error}") from None

    def _padded(self, cells: list[str]) -> list[str]:
        return cells + [""] * (self._width - len(cells))

    def blocks(self, skip: int) -> Iterator[Block]:
        with self._opened() as book:
            rows = self._rows(book[self._title], skip)
            while some := list(islice(rows, max(_CELLS_PER_BLOCK // self._width, 1))):
                padded = [self._padded(row.cells) for row in some]
                lines = [row.line for row in some]
                yield Block.of([*chain.from_iterable(padded)], [*map(len, padded)], lines)

    def _sample(self, sheet: Any, skip: int) -> list[Row]:
        filled = (row for row in self._rows(sheet, skip) if not is_blank(row.cells))
        return list(islice(filled, _SAMPLE_ROWS))

    def _rows(self, sheet: Any, skip: int) -> Iterator[Row]:
        for line, cells in enumerate(_cells(sheet), 1):
            if line > skip:
                row = Row(line, [*map(self._text, cells)])
                yield row._replace(cells=row.cells[: row.used])

    def _text(self, cell: Any) -> str:
        value = cell.value
        is_stand_in = value is None or (value == 0 and self._stores_zeros)
        if is_stand_in and cell is not EMPTY_CELL and cell.data_type == "n" and self._has_formulas:
            sheet = cell.parent.title
            if cell.coordinate in self._formulas_in(sheet):
                return f'{NO_VALUE}{cell.coordinate} of sheet "{sheet}" in {self._path.name}'
        is_number = self._percent_signs and type(value) in (int, float)
        if is_number and (places := _percent_places(cell.number_format)) is not None:
            return _unambiguous(f"{shifted(value, places):f}") + "%"
        if isinstance(value, datetime.datetime):
            return value.isoformat(" ").removesuffix(" 00:00:00")
        text = "" if value is None else name_of(value)
        return _unambiguous(text) if isinstance(value, float) else text

    def _formulas_in(self, sheet: str) -> set[str]:
        if sheet not in self._formulas:
            with self._opened(values=False) as book:
                cells = chain.from_iterable(_cells(book[sheet]))
                self._formulas[sheet] = {c.coordinate for c in cells if c.data_type == "f"}
        return self._formulas[sheet]

    @cached_property
    def _has_formulas(self) -> bool:
        """Most workbooks have none, and are spared a second reading."""
        return self._mentions("/worksheets/", rb"[<:]f[ >/]")

    @cached_property
    def _stores_zeros(self) -> bool:
        """XlsxWriter stores 0 for a formula, and asks the next program to calculate it."""
        return self._mentions("/workbook.xml", b'fullCalcOnLoad="1"')

    def _mentions(self, part: str, pattern: bytes) -> bool:
        with ZipFile(self._path) as book:
            for name in (name for name in book.namelist() if part in name):
                with book.open(name) as file:
                    text = b""
                    while more := file.read(_BYTES_PER_LOOK):
                        if re.search(pattern, text := text[-len(pattern) :] + more):
                            return True
        return False


def _cells(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # Some programs store a wrong size, which would cut the table short.
    return sheet.iter_rows()


@lru_cache
def _percent_places(number_format: str) -> int | None:
    """Return how far a format's percent sign moves the decimal point. In quotes, it does not."""
    if "%" not in number_format:
        return None
    return 2 if "%" in re.sub(r'"[^"]*"|\\.', "", number_format) else 0


def _unambiguous(number: str) -> str:
    """Keep a number such as 1.234 from being read as one with a thousands mark."""
    return number + "0" if _LIKE_THOUSANDS.fullmatch(number) else number
