"""Open a table file: delimited text, which may be gzipped, a workbook or Parquet."""

import codecs
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from fastbag.data.columns.numbers import DECIMAL_MARKS
from fastbag.data.columns.parse_options import ParseOptions
from fastbag.data.schema import Schema
from fastbag.data.tables.body import TextTable
from fastbag.data.tables.delimited import SPACES, DelimitedFile
from fastbag.data.tables.layout import TableLayout, find_layout, without_comments
from fastbag.data.tables.parquet import PARQUET_SUFFIXES, ParquetFile
from fastbag.data.tables.records import Records
from fastbag.data.tables.sniffing import sniff_dialect, sniff_encoding
from fastbag.data.tables.table import TableFile, check_calculated, reporting_read_errors
from fastbag.text import counted

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class TableSource:
    """A file and the command-line options for reading it. An option that is None is inferred.

    docs/tables.md describes the options.
    """

    path: Path
    header: bool | None = None
    encoding: str | None = None
    decimal: str | None = None
    separator: str | None = None
    skip: int = 0
    missing: Sequence[str] = ()
    date_format: str | None = None

    def open(self, schema: Schema | None = None) -> TableFile:
        """Open the file in the format that its suffix names, and find the table in it.

        For prediction, pass the model's `schema`. Its column names help to find the dialect and
        the header, and it knows the encoding of the training file.
        """
        if not self.path.is_file():
            raise FileNotFoundError(f'There is no file "{self.path}".')
        suffix, names = self.path.suffix.lower(), (schema and schema.labels) or ()
        with reporting_read_errors(self.path.name):
            if suffix in PARQUET_SUFFIXES:
                return ParquetFile(self.path, self._parse_options())
            if suffix in (".xlsx", ".xlsm"):
                # A model without a profile reads 45% as 45, but was fitted on the sheet's 0.45.
                return self._open_workbook(names, percent_signs=not schema or bool(schema.profile))
            return self._open_text(names, schema.encoding if schema else "")

    def _open_text(self, names: Sequence[str], training_encoding: str) -> TableFile:
        delimiter = _DELIMITER_NAMES.get(self.separator or "", self.separator)
        if delimiter is not None and (len(delimiter) != 1 or delimiter in "\"'\r\n"):
            raise ValueError(f'--separator takes one character, tab or space, not "{delimiter}".')
        encoding = self.encoding or sniff_encoding(self.path, training_encoding)
        file = DelimitedFile(self.path, encoding)
        try:
            sample = file.sample(self.skip)
        except LookupError:
            raise ValueError(f'--encoding takes a name such as cp1251, not "{encoding}".') from None
        dialect = sniff_dialect(sample, delimiter, names)
        layout = self._layout(dialect.parse(sample), names, dialect.delimiter == SPACES)
        options = self._parse_options(semicolons=dialect.delimiter == ";")
        table = TextTable(self.path.name, options, layout, partial(file.blocks, dialect))
        if not codecs.lookup(encoding).name.startswith("utf"):
            table.encoding, table.notes = encoding, [f"decoded as {encoding}", *table.notes]
        return table

    def _open_workbook(self, names: Sequence[str], percent_signs: bool) -> TableFile:
        from fastbag.data.tables.workbook import Workbook  # openpyxl loads slowly.

        book = Workbook(self.path, self.skip, percent_signs)
        layout = self._layout(book.sample, names, split_at_spaces=False)
        check_calculated(layout.header.fields if layout.header else ())
        table = TextTable(self.path.name, self._parse_options(), layout, book.blocks)
        table.line_noun, table.notes = "row", [*book.notes, *table.notes]
        return table

    def _layout(self, sample: Records, names: Sequence[str], split_at_spaces: bool) -> TableLayout:
        if not (sample := [record for record in sample if record.nonempty]):
            below = f" below line {self.skip}" if self.skip else ""
            raise ValueError(f"{self.path.name} is empty{below}.")
        records = without_comments(sample, split_at_spaces)
        layout = find_layout(records, self.header, names, self.path.name)
        if n_comments := len(sample) - len(records):
            layout.notes.insert(0, f"skipped {counted(n_comments, 'comment')}")
        return layout

    def _parse_options(self, semicolons: bool = False) -> ParseOptions:
        """Check the options about cells, and return them in the form that `CellReader` takes."""
        if self.decimal not in (None, *DECIMAL_MARKS):
            raise ValueError(f'--decimal must be "." or ",", not "{self.decimal}".')
        decimal, pattern = self.decimal or "", self.date_format or ""
        if self.date_format is not None and not _is_date_format(pattern):
            raise ValueError(f'--date-format takes a pattern such as %d/%m/%Y, not "{pattern}".')
        markers = tuple(marker for text in self.missing for marker in _split_markers(text))
        return ParseOptions(decimal, pattern, markers, from_file=True, semicolons=semicolons)


def _split_markers(text: str) -> list[str]:
    """Split a list of missing markers at its commas, unless it is one number such as -9,9."""
    return [text] if re.fullmatch(r"[+-]?[0-9]+,[0-9]{1,2}", text) else text.split(",")


def _is_date_format(pattern: str) -> bool:
    """Return whether a pattern has a directive, and `strptime` can read what it writes."""
    with suppress(ValueError, re.error):
        datetime.strptime(datetime.now().astimezone().strftime(pattern), pattern)
        return "%" in pattern
    return False
