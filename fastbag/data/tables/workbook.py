"""Read an .xlsx sheet as rows of text, so that its table is found as a text file's is."""

import datetime
import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import openpyxl

from fastbag.data.columns.spelling import name_of
from fastbag.data.tables.rows import Block, Row, is_blank

_SAMPLE_ROWS = 400
_CELLS_PER_BLOCK = 200_000
_LIKE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")


class Workbook:
    """The first visible sheet that holds a table."""

    def __init__(self, path: Path, skip: int) -> None:
        self._path, self.notes = path, []
        with self._opened() as book:
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            samples = {s.title: list(islice(_filled_rows(s, skip), _SAMPLE_ROWS)) for s in visible}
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
    def _opened(self) -> Iterator[Any]:
        try:
            with warnings.catch_warnings(action="ignore"):  # They are about styles.
                book = openpyxl.load_workbook(self._path, read_only=True, data_only=True)
            with closing(book):
                yield book
        except (BadZipFile, KeyError, SyntaxError) as error:
            raise ValueError(f"Cannot read {self._path.name} as a workbook: {error}") from None

    def _padded(self, cells: list[str]) -> list[str]:
        return cells + [""] * (self._width - len(cells))

    def blocks(self, skip: int) -> Iterator[Block]:
        with self._opened() as book:
            rows = _rows(book[self._title], skip)
            while some := list(islice(rows, max(_CELLS_PER_BLOCK // self._width, 1))):
                padded = [self._padded(row.cells) for row in some]
                lines = [row.line for row in some]
                yield Block.of([*chain.from_iterable(padded)], [*map(len, padded)], lines)


def _rows(sheet: Any, skip: int) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs store a wrong size, which would cut the table short.
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if line > skip:
            row = Row(line, [*map(_spelled, values)])
            yield row._replace(cells=row.cells[: row.used])


def _filled_rows(sheet: Any, skip: int) -> Iterator[Row]:
    return (row for row in _rows(sheet, skip) if not is_blank(row.cells))


def _spelled(value: Any) -> str:
    """Write a typed cell so that it can be read in only one way."""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    text = "" if value is None else name_of(value)
    return text + "0" if isinstance(value, float) and _LIKE_THOUSANDS.fullmatch(text) else text
