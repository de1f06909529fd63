"""Write tables, keeping users' text as text."""

import math
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from fastbag.data.tables.parquet import PARQUET_SUFFIXES
from fastbag.files import naming_a_full_disk, replacing
from fastbag.text import printable

Columns = Mapping[str, Any]  # By name: anything that makes a Polars series.
_OTHER_FORMATS = (".gz", ".tsv", ".xlsx")
_CELLS_PER_ROW_GROUP = 1 << 20
# The writer holds a row group, and 4 kB for each column of every earlier one. Groups of this many
# times the root of all rows keep the sum least (benchmarks/test_reading.py).
_ROWS_PER_ROOT = 14


def as_csv(columns: Columns, header: bool = True, on_screen: bool = False) -> bytes:
    """Return columns as CSV. A quote goes before any text that a spreadsheet would run."""
    # By position, since Polars takes names such as "*" for patterns.
    cells = (
        _as_text(name, pl.Series("cells", column), on_screen) for name, column in columns.items()
    )
    text = pl.DataFrame({str(k): column for k, column in enumerate(cells)}).write_csv(
        include_header=False
    )
    if header:
        names = _as_text("", pl.Series("cells", list(columns)), on_screen)
        text = names.to_frame().transpose().write_csv(include_header=False) + text
    return text.encode()


def _as_text(name: str, cells: pl.Series, on_screen: bool) -> pl.Series:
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
    risky = cells.str.contains(r"^\s*[=@+-].|^[\t\r]") & ~is_number
    return ("'" + cells).zip_with(risky.fill_null(False), cells).alias("cells")


def check_format(path: Path) -> None:
    if path.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(f"Predictions are written as CSV or Parquet, so not to {path.name}.")


@contextmanager
def table_writer(path: Path | None) -> Iterator[Callable[[Columns], None]]:
    """Yield a function that adds rows to a file, which appears when complete, or to the output."""
    if path is not None and path.suffix.lower() in PARQUET_SUFFIXES:
        with _parquet_writer(path) as add:
            yield add
        return
    on_screen, first = path is None and sys.stdout.isatty(), True
    with _standard_output() if path is None else replacing(path) as file:

        def write(columns: Columns) -> None:
            nonlocal first
            file.write(as_csv(columns, first, on_screen))
            first = False

        yield write


@contextmanager
def _standard_output() -> Iterator[Any]:
    with naming_a_full_disk("the standard output"):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()


@contextmanager
def _parquet_writer(path: Path) -> Iterator[Callable[[Columns], None]]:
    """Polars cannot append to a file, so each chunk waits on the disk until all are streamed."""
    with (
        replacing(path) as file,
        tempfile.TemporaryDirectory(".part", ".", path.resolve().parent) as folder,
    ):
        parts: list[Path] = []
        names: list[str] = []
        lengths: list[int] = []

        def add(columns: Columns) -> None:
            names[:] = columns
            frame = pl.DataFrame({str(k): column for k, column in enumerate(columns.values())})
            lengths.append(len(frame))
            parts.append(Path(folder, str(len(parts))))
            buffer = frame.write_ipc(None, compression="lz4")
            parts[-1].write_bytes(buffer.getvalue())

        yield add
        table = pl.scan_ipc(parts, glob=False).rename({str(k): n for k, n in enumerate(names)})
        size = max(_CELLS_PER_ROW_GROUP // len(names), _ROWS_PER_ROOT * math.isqrt(sum(lengths)))
        table.sink_parquet(file, row_group_size=size)
