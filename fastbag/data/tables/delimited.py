"""Split a text file into rows, and find out what separates its cells.

The parser is Python's `csv`, because it alone says where each row begins and how many cells it
has. Polars pads a short row without a word.
"""

import gzip
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from fastbag.data.columns.spelling import PADDING
from fastbag.data.tables.layout import COMMENT, Layout, count_comments, count_names
from fastbag.data.tables.rows import CSV, MAX_ROW_CHARACTERS, VALUE, WORD, Block, Row, glance

SEPARATORS = TAB, _, _, COMMA, SPACES = ("\t", ";", "|", ",", " ")  # The first wins a tie.
_BLOCK_CHARACTERS = 1 << 20
_SAMPLE_LINES, _SAMPLE_CHARACTERS, _LEAST_SAMPLE_LINES = 400, 200_000, 8
_SURE_SEPARATORS = 4
_END = "\0end of the block\0"
# A table has too little prose to tell one code page from another, so only these are considered.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_ENCODING_SAMPLE = 1 << 25

Line = tuple[int, str]  # With its number.


class Dialect(NamedTuple):
    separator: str
    quote: str = '"'

    def reader(self, lines: Iterable[str], strict: bool = False) -> Any:
        if self.separator == SPACES:
            lines = (line.replace(TAB, " ").strip(" \n") + "\n" for line in lines)
        return CSV.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            skipinitialspace=True,
            strict=strict,
        )

    def rows(self, lines: Sequence[Line]) -> list[Row]:
        # A comment may have a lone quote, as in 5", which must not swallow the lines below.
        texts = (
            text.replace(self.quote, "")
            if text[:1] == COMMENT and text.count(self.quote) % 2
            else text
            for _, text in lines
        )
        reader, rows, start = self.reader(texts), [], 0
        for cells in reader:
            rows.append(Row(lines[start][0], cells))
            start = reader.line_num
        return rows


def _open(path: Path, mode: str, **options: Any) -> IO[Any]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, **options)


def detect_encoding(path: Path, code_page: str) -> str:
    """`code_page` is the training file's, which a file that is not Unicode is taken to share."""
    import chardet  # Here, because it loads slowly and a named encoding needs none of it.

    with _open(path, "rb") as file:
        sample = file.read(_ENCODING_SAMPLE)
    found = chardet.detect(sample, max_bytes=_ENCODING_SAMPLE, include_encodings=_ENCODINGS)
    if code_page and not (found["encoding"] or "").lower().startswith(("utf", "ascii")):
        return code_page
    if found["encoding"] is None:
        raise ValueError(f"{path.name} is not text. Save it as CSV, TSV, Parquet or .xlsx.")
    return found["encoding"].replace("ascii", "utf-8")  # It may go on beyond the sample.


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str

    def _line_blocks(self, skip: int) -> Iterator[tuple[int, list[str]]]:
        """Yield blocks of the lines after the first `skip`, with the first one's number."""
        first = 1
        with _open(self.path, "rt", encoding=self.encoding) as file:
            while text := file.read(_BLOCK_CHARACTERS):
                lines = io.StringIO(text + file.readline(MAX_ROW_CHARACTERS + 1)).readlines()
                self._check_length(lines[-1:], first + len(lines) - 1)
                skipped = max(skip + 1 - first, 0)
                if skipped < len(lines):
                    yield first + skipped, lines[skipped:]
                first += len(lines)

    def _check_length(self, row: list[str], line: int) -> None:
        if sum(map(len, row)) > MAX_ROW_CHARACTERS:
            cause = " It may have a quote that is never closed." * (len(row) > 1)
            raise ValueError(
                f"The row in line {line} of {self.path.name} is longer than the limit of "
                f"{MAX_ROW_CHARACTERS:,} characters.{cause}"
            )

    def sample(self, skip: int) -> list[Line]:
        """Return the first lines that hold anything."""
        nothing, sample, size = PADDING + "".join(SEPARATORS) + '"', [], 0
        blocks = self._line_blocks(skip)
        filled = (
            pair for n, lines in blocks for pair in enumerate(lines, n) if pair[1].strip(nothing)
        )
        for line in islice(filled, _SAMPLE_LINES):
            sample.append(line)
            size += len(line[1])
            if size > _SAMPLE_CHARACTERS and len(sample) >= _LEAST_SAMPLE_LINES:
                break
        return sample

    def blocks(self, dialect: Dialect, layout: Layout) -> Iterator[Block]:
        """Yield every row from the first of the data on."""
        unfinished: list[str] = []
        for first, lines in self._line_blocks(layout.first_line - 1):
            first, lines = first - len(unfinished), unfinished + lines
            reader, cells, lengths, ends = dialect.reader([*lines, _END]), [], [], [0]
            for row in reader:
                cells += row
                lengths.append(len(row))
                ends.append(reader.line_num)
            # The last row is the end mark, with any lines of a quoted cell that goes on below.
            del cells[len(cells) - lengths.pop() :], ends[-1]
            unfinished, open_line = lines[ends[-1] :], first + ends[-1]
            self._check_length(unfinished, open_line)
            for index in np.flatnonzero(np.diff(ends) > 1):
                if _has_stray_quote(lines[ends[index] : ends[index + 1]], dialect, layout):
                    raise _stray_quote(self.path.name, first + ends[index])
            yield Block.of(cells, lengths, first + np.array(ends[:-1], np.int64))
        if unfinished:
            raise _stray_quote(self.path.name, open_line)


def _stray_quote(source: str, line: int) -> ValueError:
    return ValueError(
        f"Line {line} of {source} opens a quote that would swallow the lines below it. "
        "Close or remove the quote."
    )


def _has_stray_quote(lines: list[str], dialect: Dialect, layout: Layout) -> bool:
    """Return whether a row's quotes are ill-formed, or each of its lines would be a row too."""
    try:
        list(dialect.reader(lines, strict=True))
    except CSV.Error:
        return True
    parts = dialect.rows([(0, line.replace(dialect.quote, "")) for line in lines if line.strip()])
    width, valued = len(layout.names), layout.valued
    fit = all(len(part.cells) >= width and not part.count_of(WORD, valued) for part in parts)
    # With no values to go by, a few separators may fall just so by chance.
    return fit and (bool(valued) or len(parts) * (width - 1) >= _SURE_SEPARATORS)


def choose_dialect(sample: list[Line], separator: str | None, names: Sequence[str]) -> Dialect:
    """Return the dialect that best finds the expected names, and gives rows of one length."""
    if not sample:
        return Dialect(COMMA)
    if separator is None and sample[0][1].lower().strip('"').startswith(
        "sep="
    ):  # As Excel reads it.
        separator = sample[0][1].strip('"')[len("sep=")]
    quotes = ['"', "'"] if any("'" in text for _, text in sample) else ['"']
    dialects = [Dialect(s, quote) for quote in quotes for s in separator or SEPARATORS]
    merits = {dialect: _Merit.of(dialect, dialect.rows(sample), names) for dialect in dialects}
    # Words in cells also give rows of one length, so spaces must do clearly better.
    rival = max((m.fitting for d, m in merits.items() if d.separator != SPACES), default=0)
    sound = [
        dialect
        for dialect, merit in merits.items()
        if dialect.separator != SPACES or merit.fitting > 2 * rival or merit.tidiness == 0
    ]
    # Spaces stand for tabs too, but lose empty cells, which a space in a cell can make up for.
    if (tabs := merits.get(Dialect(TAB))) and tabs.fitting:
        # Rows that omit their empty last cells make tabs seem to fit worse than they do.
        counts = [text.count(TAB) for _, text in sample if TAB in text]
        omits_last_cells = 2 * len(counts) > len(sample) and counts[0] == max(counts) > min(counts)
        sound = [
            d
            for d in sound
            if d.separator != SPACES or (merits[d][:2] > tabs[:2] and not omits_last_cells)
        ]
    # Apostrophes are far commoner than single quotes, so these too must do better.
    best = max(
        sound, key=lambda dialect: (merits[dialect][:2], dialect.quote == '"', merits[dialect])
    )
    return best if merits[best].fitting or separator else Dialect(COMMA)


class _Merit(NamedTuple):
    """How well a dialect reads a sample. In each field more is better."""

    names: int  # Of those expected.
    fitting: int  # Lines in rows of the usual length.
    tidiness: int  # Less one for each column that has another separator among its words.
    values: int  # Columns of numbers or times.

    @classmethod
    def of(cls, dialect: Dialect, rows: list[Row], names: Sequence[str]) -> "_Merit":
        found, header = max((count_names(row, names), -index) for index, row in enumerate(rows))
        sizes: Counter[int] = Counter()
        for row in rows[count_comments(rows) :]:
            sizes[len(row.cells)] += row.n_lines if dialect.quote == '"' else 1
        if not (found and len(rows[-header].cells) == 1):  # Only a name can show a lone column.
            del sizes[1]
        length, fitting = max(sizes.items(), key=lambda item: item[::-1], default=(0, 0))
        body = [row.cells for row in rows if len(row.cells) == length][1:][-_LEAST_SAMPLE_LINES:]
        others = set(SEPARATORS) - {dialect.separator, SPACES}
        columns = list(zip(*body, strict=True))
        untidy = sum(
            any(others & set(c) and glance(c) == WORD for c in column) for column in columns
        )
        values = sum(VALUE in map(glance, column) for column in columns)
        return cls(found, fitting, -untidy, values)
