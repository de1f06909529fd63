"""Read an .xlsx sheet as records of text, so that its table is found as in a text file.

Each cell is written as text that parses back to the same value. openpyxl does not calculate
formulas, so a formula gives the value that was stored with it, or else an `UNCALCULATED` marker.
"""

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

from fastbag.data.columns.normalisation import text_form
from fastbag.data.columns.percentages import shift_decimal_point
from fastbag.data.tables.layout import SAMPLE_SIZE, TableLayout
from fastbag.data.tables.records import RecordBlock, TextRecord
from fastbag.data.tables.table import UNCALCULATED

_CELLS_PER_BLOCK = 200_000
_BYTES_PER_READ = 1 << 20
_LIKE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")


class Workbook:
    """Reads the first visible sheet that holds a table: three records of two or more fields.

    With `percent_signs`, a cell that shows 45% is written so, as in a CSV export of the sheet.
    A sheet stores no empty cells at the end of a row, so records are padded to one length.
    """

    def __init__(self, path: Path, skip: int, percent_signs: bool) -> None:
        self._path, self._percent_signs = path, percent_signs
        self._formulas: dict[str, set[str]] = {}  # By sheet: the addresses of its formulas.
        with self._open() as book:
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            samples = {sheet.title: self._sample(sheet, skip) for sheet in visible}
        titles = [title for title, records in samples.items() if records]
        tables = [title for title in titles if sum(len(r.fields) > 1 for r in samples[title]) > 2]
        self._title = title = (tables or titles or [""])[0]
        self.notes = [f'read the sheet "{title}", one of {len(titles)}'] if len(titles) > 1 else []
        self._length = max((len(record.fields) for record in samples.get(title, [])), default=0)
        self.sample = [record.padded(self._length) for record in samples.get(title, [])]

    def blocks(self, layout: TableLayout) -> Iterator[RecordBlock]:
        """Yield every record from the first row of data on."""
        with self._open() as book:
            records = self._records(book[self._title], layout.first_line - 1)
            while batch := list(islice(records, max(_CELLS_PER_BLOCK // self._length, 1))):
                lines, rows = zip(*(record.padded(self._length) for record in batch), strict=True)
                yield RecordBlock.of(list(chain(*rows)), [len(row) for row in rows], lines)

    @contextmanager
    def _open(self, data_only: bool = True) -> Iterator[Any]:
        """Open the workbook with the stored values of its formulas, or else with the formulas."""
        try:
            with warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles.
                book = openpyxl.load_workbook(self._path, read_only=True, data_only=data_only)
            with closing(book):
                yield book
        except (BadZipFile, KeyError, SyntaxError) as error:
            raise ValueError(f"Cannot read {self._path.name} as a workbook: {error}") from None

    def _sample(self, sheet: Any, skip: int) -> list[TextRecord]:
        """Return the first non-empty records of a sheet."""
        return list(islice((r for r in self._records(sheet, skip) if r.fields), SAMPLE_SIZE))

    def _records(self, sheet: Any, skip: int) -> Iterator[TextRecord]:
        """Yield the rows after the first `skip`, without the empty fields at their ends."""
        for line, cells in islice(enumerate(_rows(sheet), 1), max(skip, 0), None):
            fields = [self._as_text(cell) for cell in cells]
            yield TextRecord(line, fields[: TextRecord(line, fields).trimmed_length])

    def _as_text(self, cell: Any) -> str:
        """Return a cell as text that parses back to its value."""
        value = cell.value
        is_placeholder = value is None or (value == 0 and self._has_placeholder_zeros)
        if is_placeholder and self._is_numeric_formula(cell):
            sheet = f'sheet "{cell.parent.title}" in {self._path.name}'
            return f"{UNCALCULATED}{cell.coordinate} of {sheet}"
        may_be_percentage = self._percent_signs and type(value) in (int, float)
        if may_be_percentage and (shift := _percent_shift(cell.number_format)) is not None:
            return _unambiguous(f"{shift_decimal_point(value, shift):f}") + "%"
        if isinstance(value, datetime.datetime):
            return value.isoformat(" ").removesuffix(" 00:00:00")
        text = "" if value is None else text_form(value)
        return _unambiguous(text) if isinstance(value, float) else text

    def _is_numeric_formula(self, cell: Any) -> bool:
        """Return whether a cell has a formula and no stored text. It takes a second reading."""
        if cell is EMPTY_CELL or cell.data_type != "n" or not self._has_formulas:
            return False
        if (title := cell.parent.title) not in self._formulas:
            with self._open(data_only=False) as book:
                cells = chain.from_iterable(_rows(book[title]))
                self._formulas[title] = {c.coordinate for c in cells if c.data_type == "f"}
        return cell.coordinate in self._formulas[title]

    @cached_property
    def _has_formulas(self) -> bool:
        """Whether any sheet has a formula. Most workbooks have none, and need no second reading."""
        return self._xml_contains("/worksheets/", rb"[<:]f[ >/]")

    @cached_property
    def _has_placeholder_zeros(self) -> bool:
        """Whether the file asks to be recalculated, as XlsxWriter's do, whose formulas store 0."""
        return self._xml_contains("/workbook.xml", b'fullCalcOnLoad="1"')

    def _xml_contains(self, part: str, pattern: bytes) -> bool:
        """Return whether a pattern occurs in any file of the archive whose name contains `part`."""
        with ZipFile(self._path) as archive:
            for name in (name for name in archive.namelist() if part in name):
                with archive.open(name) as file:
                    text = b""
                    while more := file.read(_BYTES_PER_READ):
                        text = text[-len(pattern) :] + more  # A match may span two reads.
                        if re.search(pattern, text):
                            return True
        return False


def _rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # Some programs store a wrong size, which would truncate the table.
    return sheet.iter_rows()


@lru_cache
def _percent_shift(number_format: str) -> int | None:
    """Return how many places a format's percent sign moves the decimal point, or None without one.

    A sign that is quoted or escaped is only shown, and moves nothing.
    """
    if "%" not in number_format:
        return None
    return 2 if "%" in re.sub(r'"[^"]*"|\\.', "", number_format) else 0


def _unambiguous(number: str) -> str:
    """Write a number such as 1.234 as 1.2340, so that its point is not taken to mark thousands."""
    return number + "0" if _LIKE_THOUSANDS.fullmatch(number) else number
