"""Split a delimited text file, which may be gzipped, into records.

The parser is Python's `csv`, because it reports the line on which each record begins and how many
fields it has. Polars' reader silently pads a short record. A block of lines without quotes needs no
parser, and is split at its delimiters, which is several times faster.
"""

import gzip
import io
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl

from fastbag.data.columns.normalisation import PADDING
from fastbag.data.tables.layout import COMMENT, SAMPLE_SIZE, TableLayout
from fastbag.data.tables.records import CSV, MAX_ROW_CHARACTERS, WORD, RecordBlock, TextRecord

TAB, COMMA, SPACES = "\t", ",", " "
DELIMITERS = (TAB, ";", "|", COMMA, SPACES)  # In sniffing, the earlier one wins a tie.
MIN_SAMPLE_LINES = 8
_MAX_SAMPLE_CHARACTERS = 200_000
_BLOCK_CHARACTERS = 1 << 20
_MIN_TELLING_DELIMITERS = 4  # Fewer may fall in the pattern of the table's rows by chance.
_SENTINEL = "\0end of the block\0"

Lines = list[tuple[int, str]]  # Each line with its number.


class Dialect(NamedTuple):
    """A delimiter and a quote character. `SPACES` stands for any run of spaces and tabs."""

    delimiter: str
    quote: str = '"'

    def reader(self, lines: Iterable[str], strict: bool = False) -> Any:
        """Return a `csv.reader` over the lines."""
        if self.delimiter == SPACES:
            lines = (line.replace(TAB, " ").strip(" \n") + "\n" for line in lines)
        options = {"delimiter": self.delimiter, "quotechar": self.quote, "skipinitialspace": True}
        return CSV.reader(lines, strict=strict, **options)

    def parse(self, lines: Lines) -> list[TextRecord]:
        """Return the records of a sample of lines."""
        reader = self.reader(self._without_lone_quote(text) for _, text in lines)
        records, start = [], 0
        for fields in reader:
            records.append(TextRecord(lines[start][0], fields))
            start = reader.line_num
        return records

    def can_split(self, text: str) -> bool:
        """Return whether every delimiter in the text ends a field, and every line a record."""
        return self.delimiter != SPACES and self.quote not in text

    def split(self, text: str, first_line: int) -> RecordBlock:
        """Return the records of whole lines that pass `can_split`."""
        lines = pl.Series("cells", text.split("\n"), pl.String)
        records = lines.head(len(lines) - text.endswith("\n")).str.split(self.delimiter)
        fields, lengths = records.explode(), records.list.len().to_numpy()
        if " " in text:  # As `skipinitialspace` does in the parser.
            fields = fields.str.strip_chars_start(" ")
        return RecordBlock.of(fields, lengths, first_line + np.arange(len(records)))

    def _without_lone_quote(self, line: str) -> str:
        """Keep an unmatched quote in a comment, as in 5", from swallowing the lines below."""
        is_unmatched = line.startswith(COMMENT) and line.count(self.quote) % 2
        return line.replace(self.quote, "") if is_unmatched else line


def open_file(path: Path, mode: str, encoding: str | None = None) -> IO[Any]:
    """Open a file, decompressing it if its name ends in .gz."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, encoding=encoding)


@dataclass(frozen=True)
class DelimitedFile:
    """A text file that is read in blocks of about a megabyte, so that memory stays bounded."""

    path: Path
    encoding: str

    def sample(self, skip: int) -> Lines:
        """Return the first lines after `skip` that hold more than padding and delimiters."""
        blank = PADDING + "".join(DELIMITERS) + '"'
        sample, size, first_line = [], 0, 1
        for block in self._text_blocks():
            lines = self._lines(block, first_line)
            for number, text in enumerate(lines, first_line):
                if number > skip and text.strip(blank):
                    sample.append((number, text))
                    size += len(text)
                is_large = size > _MAX_SAMPLE_CHARACTERS and len(sample) >= MIN_SAMPLE_LINES
                if is_large or len(sample) == SAMPLE_SIZE:
                    return sample
            first_line += len(lines)
        return sample

    def blocks(self, dialect: Dialect, layout: TableLayout) -> Iterator[RecordBlock]:
        """Yield every record from the first line of data on.

        A thread reads the next block while the caller works on this one. Its errors are raised in
        their turn, so the first mistake in the file is the one reported.
        """
        blocks, thread = self._record_blocks(dialect, layout), ThreadPoolExecutor(1)
        try:
            pending = thread.submit(next, blocks, None)
            while (block := pending.result()) is not None:
                pending = thread.submit(next, blocks, None)
                yield block
        finally:
            thread.shutdown(wait=False)  # The garbage collector may run this in that very thread.

    def _record_blocks(self, dialect: Dialect, layout: TableLayout) -> Iterator[RecordBlock]:
        """Yield the records of each block of text.

        A block of lines can end inside a quoted field. The lines of that unfinished record are
        carried over to the next block.
        """
        unfinished: list[str] = []
        next_line = 1
        for text in self._text_blocks():
            n_skipped = max(layout.first_line - next_line, 0)
            needs_lines = n_skipped or unfinished or len(text) > MAX_ROW_CHARACTERS
            if not needs_lines and dialect.can_split(text):
                yield (block := dialect.split(text, next_line))
                next_line += len(block.lines)
                continue
            new_lines = self._lines(text, next_line)
            next_line += len(new_lines)
            if lines := unfinished + new_lines[n_skipped:]:
                block, unfinished = self._parse(lines, next_line - len(lines), dialect, layout)
                yield block
        if unfinished:
            raise self._stray_quote_error(next_line - len(unfinished))

    def _parse(
        self, lines: list[str], first_line: int, dialect: Dialect, layout: TableLayout
    ) -> tuple[RecordBlock, list[str]]:
        """Return the complete records in some lines, and the lines of any unfinished one.

        A sentinel line is parsed after the others. The last record is then the sentinel, preceded
        by the lines of the unfinished record.
        """
        reader = dialect.reader([*lines, _SENTINEL])
        fields, lengths, bounds = [], [], [0]  # Record i is lines[bounds[i] : bounds[i + 1]].
        for record in reader:
            fields += record
            lengths.append(len(record))
            bounds.append(reader.line_num)
        del fields[len(fields) - lengths.pop() :], bounds[-1]
        unfinished = lines[bounds[-1] :]
        self._check_length(unfinished, first_line + bounds[-1])
        for index in np.flatnonzero(np.diff(bounds) > 1):
            if _has_stray_quote(lines[bounds[index] : bounds[index + 1]], dialect, layout):
                raise self._stray_quote_error(first_line + bounds[index])
        first_lines = first_line + np.array(bounds[:-1], np.int64)
        return RecordBlock.of(fields, lengths, first_lines), unfinished

    def _text_blocks(self) -> Iterator[str]:
        """Yield the text in blocks of whole lines. Only a line that is too long is cut short."""
        with open_file(self.path, "rt", self.encoding) as file:
            while text := file.read(_BLOCK_CHARACTERS):
                yield text + file.readline(MAX_ROW_CHARACTERS + 1)

    def _lines(self, block: str, first_line: int) -> list[str]:
        """Return the lines of a block, or raise if the last one is too long."""
        lines = io.StringIO(block).readlines()
        self._check_length(lines[-1:], first_line + len(lines) - 1)
        return lines

    def _check_length(self, record_lines: list[str], line: int) -> None:
        if sum(map(len, record_lines)) > MAX_ROW_CHARACTERS:
            cause = " It may have a quote that is never closed." if len(record_lines) > 1 else ""
            raise ValueError(
                f"The row in line {line} of {self.path.name} is longer than the limit of "
                f"{MAX_ROW_CHARACTERS:,} characters.{cause}"
            )

    def _stray_quote_error(self, line: int) -> ValueError:
        problem = "opens a quote that would swallow the lines below it. Close or remove the quote."
        return ValueError(f"Line {line} of {self.path.name} {problem}")


def _has_stray_quote(lines: list[str], dialect: Dialect, layout: TableLayout) -> bool:
    """Return whether a record spans several lines only because of a quote that is a mistake.

    That is so if its quoting is malformed, or if each line without its quotes would be a row of
    the table.
    """
    try:
        list(dialect.reader(lines, strict=True))
    except CSV.Error:
        return True
    parts = dialect.parse([(0, line.replace(dialect.quote, "")) for line in lines if line.strip()])
    n_columns, columns = len(layout.names), layout.value_columns
    are_rows = all(len(p.fields) >= n_columns and not p.count_type(WORD, columns) for p in parts)
    return are_rows and (bool(columns) or len(parts) * (n_columns - 1) >= _MIN_TELLING_DELIMITERS)
