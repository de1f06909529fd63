"""A fast path that encodes one record, or a frame of one row, without an array for each column.

It handles only cells that need no parsing. Any other cell sends the row to `CellReader`, which
gives the same floats for the cells that are handled here.
"""

import datetime
import math
from typing import Any

import numpy as np

from fastbag.data.columns.cells import MAX_EXACT_INTEGER, as_numpy_time, is_aware
from fastbag.data.columns.column import ID, NUMBER, TEXT, TIME, Column
from fastbag.data.columns.parse_options import ParseOptions
from fastbag.data.columns.text import find_inexact
from fastbag.data.frames import is_frame_of

_DEFAULT_OPTIONS = ParseOptions()
_PLAIN_NUMBER_TYPES = frozenset([float, int, bool, np.float64, np.int64, np.bool_])


def as_single_record(X: Any) -> dict[Any, Any] | None:
    """Return X as a dict if it is one record, or one row of pandas or Polars, or else None."""
    if type(X) is list:
        return X[0] if len(X) == 1 and type(X[0]) is dict else None
    if is_frame_of("polars", X) and len(X) == 1:
        # Polars returns Python's times, which would lose the nanoseconds.
        has_nanoseconds = any(getattr(dtype, "time_unit", "") == "ns" for dtype in X.dtypes)
        return None if has_nanoseconds else dict(X.row(0, named=True))
    if is_frame_of("pandas", X) and len(X) == 1:
        record = dict(zip(X.columns.tolist(), X.to_numpy(object)[0], strict=True))
        return record if len(record) == X.shape[1] else None  # Labels may repeat.
    return None


def encode_record(record: dict[Any, Any], columns: dict[str, Column]) -> list[float] | None:
    """Return a float for each named column, or None if the record needs `CellReader`."""
    encoded = []
    for name, column in columns.items():
        if column.kind == ID:
            encoded.append(math.nan)
        elif name in record and (value := _encode_cell(record[name], column)) is not None:
            encoded.append(value)
        else:
            return None
    return encoded


def _encode_cell(cell: Any, column: Column) -> float | None:
    """Return one cell as a float, or None if it needs `CellReader`."""
    cell_type = type(cell)
    if cell_type is str and column.kind == TEXT:
        code = column.index.exact.get(cell)
        if code is None and not column.level_kind:
            return find_inexact(cell, column, _DEFAULT_OPTIONS)[0]
        return code
    if cell is None or (cell_type is float and cell != cell):
        return math.nan
    if cell_type in _PLAIN_NUMBER_TYPES:
        is_plain = column.kind == NUMBER and not column.offset and not column.largest_percentage
        return float(cell) if is_plain and abs(cell) <= MAX_EXACT_INTEGER else None
    is_time = column.kind == TIME and isinstance(cell, datetime.date) and cell == cell
    if is_time and (is_aware(cell) or not column.zone):
        return float(column.encode(np.array([as_numpy_time(cell)]))[0])
    return None
