"""Read a table file in chunks. Text files give columns of tidy strings, Parquet its own types."""

import csv
import gzip
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl

from fastbag.data.cells import MISSING_NUMBER, NUMBER, tidy
from fastbag.kernels.layout import I64

_CELLS_PER_CHUNK = 500_000
_ENCODING_SAMPLE = 1 << 25
_LAYOUT_ROWS = 200
# A table has too little prose to tell one code page from another, so only these are considered.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]

Row = tuple[int, list[str]]  # With its line number.


class Chunk(NamedTuple):
    frame: pl.DataFrame
    lines: I64


class TableFile:
    """A CSV, TSV, gzipped or Parquet file. Reading it fills in what was found out about it."""

    def __init__(self, path: Path, header: bool | None = None, encoding: str | None = None) -> None:
        if not path.is_file():
            raise FileNotFoundError(f'There is no file "{path}".')
        self.path, self.header, self.encoding = path, header, encoding
        self.separator = ","
        self.notes: list[str] = []
        self.unnamed: list[str] = []

    def read(self) -> Chunk:
        """Return the whole table, without rows that are empty."""
        chunks = list(self.chunks(empty_rows=False))
        frame = pl.concat([chunk.frame for chunk in chunks], rechunk=True)
        return Chunk(frame, np.concatenate([chunk.lines for chunk in chunks]))

    def chunks(self, empty_rows: bool = True) -> Iterator[Chunk]:
        parquet = self.path.suffix.lower() in (".parquet", ".pq")
        empty = True
        try:
            for chunk in self._parquet_chunks() if parquet else self._text_chunks(empty_rows):
                empty = False
                yield chunk
        except (UnicodeError, LookupError) as error:
            raise ValueError(f"Cannot decode {self.path.name}: {error}. Set --encoding.") from None
        except (
            csv.Error,
            EOFError,
            zlib.error,
            gzip.BadGzipFile,
            pl.exceptions.PolarsError,
        ) as error:
            raise ValueError(f"Cannot read {self.path.name}: {error}") from None
        if empty:
            raise ValueError(f"{self.path.name} has no rows of data.")

    def _parquet_chunks(self) -> Iterator[Chunk]:
        table = pl.scan_parquet(self.path.resolve(), glob=False)
        n_rows = table.select(pl.len()).collect().item()
        size = max(_CELLS_PER_CHUNK // len(table.collect_schema()), 1)
        for first in range(0, n_rows, size):
            frame = table.slice(first, size).collect()
            yield Chunk(frame, np.arange(len(frame)) + first + 1)

    def _open(self, mode: str, **options: Any) -> IO[Any]:
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        file: IO[Any] = opener(self.path, mode, **options)
        return file

    def _text_chunks(self, empty_rows: bool) -> Iterator[Chunk]:
        import chardet  # Here, because the built-in problems need neither and they load slowly.
        import clevercsv

        if self.encoding is None:
            with self._open("rb") as raw:
                sample = raw.read(_ENCODING_SAMPLE)
            found = chardet.detect(sample, max_bytes=_ENCODING_SAMPLE, include_encodings=_ENCODINGS)
            self.encoding = "utf-8" if found["encoding"] == "ascii" else found["encoding"]
        if self.encoding is None:
            raise ValueError(f"{self.path.name} is not text. Save it as CSV, TSV or Parquet.")
        if not self.encoding.lower().startswith("utf"):
            self.notes.append(f"decoded as {self.encoding}")
        with self._open("rt", encoding=self.encoding) as text:
            top = list(islice(text, _LAYOUT_ROWS))
            excerpt = "".join(top)[:20_000].replace("\0", "")  # The sniffer refuses NUL padding.
            dialect = clevercsv.Sniffer().sniff(excerpt, delimiters=",;\t|")
            self.separator = (dialect and dialect.delimiter) or ","
            rows = self._rows(chain(top, text))
            sample_rows = list(islice(rows, _LAYOUT_ROWS))
            if not any(_used(cells) for _, cells in sample_rows):
                raise ValueError(f"{self.path.name} is empty.")
            names, start = self._find_header(sample_rows)
            body = self._fitting(chain(sample_rows[start:], rows), len(names), empty_rows)
            while some := list(islice(body, max(_CELLS_PER_CHUNK // len(names), 1))):
                lines, cells = zip(*some, strict=True)
                columns = zip(names, zip(*cells, strict=True), strict=True)
                frame = pl.DataFrame(
                    [pl.Series(name, values, pl.String) for name, values in columns]
                )
                yield Chunk(frame, np.array(lines))

    def _rows(self, lines: Iterable[str]) -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        return ((reader.line_num, cells) for cells in reader)

    def _find_header(self, rows: list[Row]) -> tuple[list[str], int]:
        """Return the column names and the index of the first row of data, below any title."""
        filled = [(index, cells) for index, (_, cells) in enumerate(rows) if _used(cells)]
        length = Counter(len(cells) for _, cells in reversed(filled)).most_common(1)[0][0]
        width = max(_used(cells) for _, cells in filled if len(cells) == length)
        least = min(2, width) if self.header is False else width // 2 + 1
        tabular = (
            index
            for index, cells in filled
            if len(cells) >= width and sum(bool(cell.strip()) for cell in cells) >= least
        )
        first = next(tabular, filled[0][0])
        if first > filled[0][0]:
            self.notes.append(f"skipped the text above line {rows[first][0]}")
        width = max(width, _used(rows[first][1]))
        top = tidy(pl.Series(rows[first][1][:width], dtype=pl.String)).to_list()
        below = [cells for index, cells in filled if index > first and len(cells) >= width]
        if self.header is None:
            self.header = self._looks_like_names(top, below, rows[first][0])
        if not self.header:
            self.notes.append("no header")
            return [f"column_{position}" for position in range(width)], first
        names = [name or f"column_{position}" for position, name in enumerate(top)]
        self.unnamed = [name for name, given in zip(names, top, strict=True) if not given]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f'{self.path.name} has more than one column named "{repeated[0]}".')
        return names, first + 1

    def _looks_like_names(self, top: list[str], below: list[list[str]], line: int) -> bool:
        """Return whether the first row differs in kind from those below it."""
        if top == [str(position) for position in range(len(top))] or not below:
            return True
        as_data = as_names = 0
        for position, cell in enumerate(top):
            column = [row[position].strip() for row in below]
            numeric = 2 * sum(bool(NUMBER.fullmatch(value)) for value in column) > len(column)
            if numeric and cell.lower() not in MISSING_NUMBER and not NUMBER.fullmatch(cell):
                return True
            as_data += bool(NUMBER.fullmatch(cell)) if numeric else bool(cell) and cell in column
            as_names += not numeric and cell not in column
        if as_data and as_names and as_data < 2 * as_names:
            raise ValueError(
                f"Cannot tell whether line {line} of {self.path.name} holds names or data. "
                "Pass --header or --no-header."
            )
        return not as_data

    def _fitting(self, rows: Iterable[Row], width: int, empty_rows: bool) -> Iterator[Row]:
        """Yield rows of exactly `width` cells. Empty rows that end the file never count."""
        waiting: list[Row] = []
        for line, cells in rows:
            if not (cells and cells[0].strip()) and not _used(cells):
                if empty_rows and (len(cells) >= width or width == 1):
                    waiting.append((line, [""] * width))
                continue
            if len(cells) != width and not _used(cells) <= width <= len(cells):
                raise ValueError(
                    f"Line {line} of {self.path.name} has {len(cells)} cells, but the table has "
                    f"{width} columns."
                )
            yield from waiting
            waiting.clear()
            yield line, cells[:width]


def _used(cells: list[str]) -> int:
    """Return the number of cells up to the last one that holds anything."""
    return next((len(cells) - back for back, cell in enumerate(cells[::-1]) if cell.strip()), 0)
