"""Write tables as CSV or Parquet, one chunk of rows at a time."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from fastbag.data.tables.parquet import PARQUET_SUFFIXES
from fastbag.files import atomic_write, reporting_full_disk, temporary_folder
from fastbag.text import printable

Columns = Mapping[str, Any]  # By name: anything from which Polars can make a series.
_READ_ONLY_SUFFIXES = (".gz", ".tsv", ".xlsx")
_MIN_ROW_GROUP_CELLS = 1 << 20
_ROW_GROUP_FACTOR = 14  # Chosen by benchmarks/test_reading.py.


def as_csv(columns: Columns, header: bool = True, on_screen: bool = False) -> bytes:
    """Return columns as CSV.

    Against CSV injection, text that a spreadsheet would run as a formula gets a leading
    apostrophe. With `on_screen`, characters that would control a terminal are escaped too.
    """
    series = {name: _escaped(name, cells, on_screen) for name, cells in columns.items()}
    text = _numbered_frame(series).write_csv(include_header=False)
    if header:
        names = _escaped("", list(columns), on_screen)
        text = names.to_frame().transpose().write_csv(include_header=False) + text
    return text.encode()


def _numbered_frame(columns: Columns) -> pl.DataFrame:
    """Return a frame with columns "0", "1" and so on. Polars takes names like "*" for patterns."""
    return pl.DataFrame({str(position): cells for position, cells in enumerate(columns.values())})


def _escaped(name: str, values: Any, on_screen: bool) -> pl.Series:
    """Return a column in a form that CSV can hold and that is safe to open."""
    cells = pl.Series("cells", values)
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        raise ValueError(f'CSV cannot hold column "{name}", of {cells.dtype}. Write to .parquet.')
    if cells.dtype == pl.Duration:
        return cells.dt.to_string("iso")
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return cells
    cells = cells.cast(pl.String)
    if on_screen:
        cells = pl.Series("cells", [text and printable(text) for text in cells], pl.String)
    is_number = cells.str.contains(r"^[+-][0-9.,]+([eE][+-]?[0-9]+)?$")
    is_formula = cells.str.contains(r"^\s*[=@+-].|^[\t\r]") & ~is_number
    return ("'" + cells).zip_with(is_formula.fill_null(False), cells).alias("cells")


def check_output_format(path: Path) -> None:
    """Raise if the suffix names a format that can be read but not written."""
    if path.suffix.lower() in _READ_ONLY_SUFFIXES:
        raise ValueError(f"Predictions are written as CSV or Parquet, so not to {path.name}.")


@contextmanager
def table_writer(path: Path | None) -> Iterator[Callable[[Columns], None]]:
    """Yield a function that appends rows to a file, or without a path to the standard output.

    The file appears only once it is complete.
    """
    if path is not None and path.suffix.lower() in PARQUET_SUFFIXES:
        with _parquet_writer(path) as append:
            yield append
        return
    on_screen, needs_header = path is None and sys.stdout.isatty(), True
    with _standard_output() if path is None else atomic_write(path) as file:

        def append_csv(columns: Columns) -> None:
            nonlocal needs_header
            file.write(as_csv(columns, needs_header, on_screen))
            needs_header = False

        yield append_csv


@contextmanager
def _standard_output() -> Iterator[BinaryIO]:
    with reporting_full_disk("the standard output"):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()


@contextmanager
def _parquet_writer(path: Path) -> Iterator[Callable[[Columns], None]]:
    """Yield a function that appends rows to a Parquet file.

    Polars cannot append, so each chunk goes to a temporary file, and all are streamed into one at
    the end. The writer then holds one row group, and 4 kB for each column of every earlier group.
    The sum is smallest for groups of `_ROW_GROUP_FACTOR` times the square root of the row count.
    """
    n_rows: dict[Path, int] = {}  # By temporary file.
    names: list[str] = []
    with atomic_write(path) as file, temporary_folder(path) as folder:

        def append(columns: Columns) -> None:
            names[:] = columns
            frame, part = _numbered_frame(columns), folder / str(len(n_rows))
            part.write_bytes(frame.write_ipc(None, compression="lz4").getvalue())
            n_rows[part] = len(frame)

        yield append
        table = pl.scan_ipc(list(n_rows), glob=False).rename(lambda number: names[int(number)])
        size = _ROW_GROUP_FACTOR * math.isqrt(sum(n_rows.values()))
        table.sink_parquet(file, row_group_size=max(size, _MIN_ROW_GROUP_CELLS // len(names)))
