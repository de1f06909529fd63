"""Split a delimited text file, which may be gzipped, into records.

The parser is Python's `csv`, because it reports the line on which each record begins and how many
fields it has. Polars' reader silently pads a short record.
"""

import gzip
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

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
        sample, size = [], 0
        for first_line, lines in self._line_blocks(skip):
            for number, text in enumerate(lines, first_line):
                if text.strip(blank):
                    sample.append((number, text))
                    size += len(text)
                is_large = size > _MAX_SAMPLE_CHARACTERS and len(sample) >= MIN_SAMPLE_LINES
                if is_large or len(sample) == SAMPLE_SIZE:
                    return sample
        return sample

    def blocks(self, dialect: Dialect, layout: TableLayout) -> Iterator[RecordBlock]:
        """Yield every record from the first line of data on.

        A block of lines can end inside a quoted field. To find out, a sentinel line is parsed
        after it. The last record is then the sentinel, preceded by the lines of any unfinished
        record, and those lines are carried over to the next block.
        """
        unfinished: list[str] = []
        for first_new_line, new_lines in self._line_blocks(layout.first_line - 1):
            first_line, lines = first_new_line - len(unfinished), unfinished + new_lines
            reader = dialect.reader([*lines, _SENTINEL])
            fields, lengths, bounds = [], [], [0]  # Record i is lines[bounds[i] : bounds[i + 1]].
            for record in reader:
                fields += record
                lengths.append(len(record))
                bounds.append(reader.line_num)
            del fields[len(fields) - lengths.pop() :], bounds[-1]
            unfinished, unfinished_line = lines[bounds[-1] :], first_line + bounds[-1]
            self._check_length(unfinished, unfinished_line)
            for index in np.flatnonzero(np.diff(bounds) > 1):
                if _has_stray_quote(lines[bounds[index] : bounds[index + 1]], dialect, layout):
                    raise self._stray_quote_error(first_line + bounds[index])
            yield RecordBlock.of(fields, lengths, first_line + np.array(bounds[:-1], np.int64))
        if unfinished:
            raise self._stray_quote_error(unfinished_line)

    def _line_blocks(self, skip: int) -> Iterator[tuple[int, list[str]]]:
        """Yield blocks of the lines after the first `skip`, each with its first line's number."""
        first_line = 1
        with open_file(self.path, "rt", self.encoding) as file:
            while text := file.read(_BLOCK_CHARACTERS):
                lines = io.StringIO(text + file.readline(MAX_ROW_CHARACTERS + 1)).readlines()
                self._check_length(lines[-1:], first_line + len(lines) - 1)
                if (n_skipped := max(skip + 1 - first_line, 0)) < len(lines):
                    yield first_line + n_skipped, lines[n_skipped:]
                first_line += len(lines)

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
