"""Open a table file: text, gzipped text, a workbook or Parquet."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from fastbag.data.columns.hints import Hints
from fastbag.data.columns.numbers import MARKS
from fastbag.data.schema import Schema
from fastbag.data.tables import delimited
from fastbag.data.tables.body import Body
from fastbag.data.tables.layout import Layout, find_layout, without_comments
from fastbag.data.tables.parquet import PARQUET_SUFFIXES, ParquetFile
from fastbag.data.tables.rows import Block, Chunk, Row, is_blank
from fastbag.data.tables.table import TableFile, reading, refuse_formulas
from fastbag.text import counted

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class TableSource:
    """A file, and what the user says of how to read it."""

    path: Path
    header: bool | None = None
    encoding: str | None = None
    decimal: str | None = None
    separator: str | None = None
    skip: int = 0
    missing: Sequence[str] = ()
    date_format: str | None = None

    def open(self, model: Schema | None = None) -> "TableFile":
        """A model's names show where the table is, and it has the training file's encoding."""
        if not self.path.is_file():
            raise FileNotFoundError(f'There is no file "{self.path}".')
        suffix = self.path.suffix.lower()
        with reading(self.path.name):
            if suffix in PARQUET_SUFFIXES:
                return ParquetFile(self.path, self.hints())
            return (_sheet if suffix in (".xlsx", ".xlsm") else _text)(self, model)

    def hints(self, semicolons: bool = False) -> Hints:
        if self.decimal not in (None, *MARKS):
            raise ValueError(f'--decimal must be "." or ",", not "{self.decimal}".')
        if self.date_format is not None:
            _check_date_format(self.date_format)
        markers = [marker for text in self.missing for marker in _split_markers(text)]
        return Hints(self.decimal or "", self.date_format or "", (*markers,), True, semicolons)


def _split_markers(text: str) -> list[str]:
    """Split a list at its commas, unless it is one number such as -9,9."""
    return [text] if re.fullmatch(r"[+-]?[0-9]+,[0-9]{1,2}", text) else text.split(",")


def _check_date_format(pattern: str) -> None:
    try:
        datetime.strptime(datetime.now().astimezone().strftime(pattern), pattern)
        if "%" not in pattern:
            raise ValueError
    except (ValueError, re.error):
        raise ValueError(
            f'--date-format takes a pattern such as %d/%m/%Y, not "{pattern}".'
        ) from None


class _Rows(TableFile):
    """A table among rows of text."""

    def __init__(
        self, name: str, hints: Hints, layout: Layout, blocks: Callable[[], Iterator[Block]]
    ) -> None:
        self.name, self.hints, self.names, self.unnamed = name, hints, layout.names, layout.unnamed
        self.has_header, self._layout = layout.header is not None, layout
        self._body = Body(blocks, layout, name)

    @property
    def notes(self) -> list[str]:
        return [*self._layout.notes, *self._body.notes.values()]

    def _chunks(self, empty_rows: bool) -> Iterator[Chunk]:
        return self._body.chunks(empty_rows)


def _layout_of(
    source: TableSource, rows: list[Row], names: Sequence[str], by_spaces: bool = False
) -> Layout:
    if not (rows := [row for row in rows if not is_blank(row.cells)]):
        below = f" below line {source.skip}" if source.skip else ""
        raise ValueError(f"{source.path.name} is empty{below}.")
    kept = without_comments(rows, by_spaces)
    layout = find_layout(kept, source.header, names, source.path.name)
    if left_out := len(rows) - len(kept):
        layout.notes.insert(0, f"skipped {counted(left_out, 'comment')}")
    return layout


def _text(source: TableSource, model: Schema | None) -> TableFile:
    names, code_page = (model.labels or (), model.encoding) if model else ((), "")
    separator = _SEPARATOR_NAMES.get(source.separator or "", source.separator)
    if separator is not None and (len(separator) != 1 or separator in "\"'\r\n"):
        raise ValueError(f'--separator takes one character, tab or space, not "{separator}".')
    encoding = source.encoding or delimited.detect_encoding(source.path, code_page)
    file = delimited.TextFile(source.path, encoding)
    try:
        sample = file.sample(source.skip)
    except LookupError:
        raise ValueError(f'--encoding takes a name such as cp1251, not "{encoding}".') from None
    dialect = delimited.choose_dialect(sample, separator, names)
    layout = _layout_of(source, dialect.rows(sample), names, dialect.separator == delimited.SPACES)
    hints = source.hints(semicolons=dialect.separator == ";")
    table = _Rows(source.path.name, hints, layout, partial(file.blocks, dialect, layout))
    if not codecs.lookup(encoding).name.startswith("utf"):
        layout.notes.insert(0, f"decoded as {encoding}")
        table.encoding = encoding
    return table


def _sheet(source: TableSource, model: Schema | None) -> TableFile:
    from fastbag.data.tables.workbook import Workbook  # Here, because openpyxl loads slowly.

    book = Workbook(source.path, source.skip, percent_signs=not model or bool(model.profile))
    layout = _layout_of(source, book.sample, (model and model.labels) or ())
    refuse_formulas(layout.header.cells if layout.header else ())
    layout.notes[:0] = book.notes
    table = _Rows(
        source.path.name, source.hints(), layout, partial(book.blocks, layout.first_line - 1)
    )
    table.place = "row"
    return table
