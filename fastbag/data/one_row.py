"""Read one record or one row of a frame without any arrays, if all its cells are plain.

Whatever needs judgement is left to `CellReader`, which gives the same for what is read here.
"""

import datetime
import math
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastbag.data.columns.cells import EXACT_INTEGERS, as_numpy_time, is_aware
from fastbag.data.columns.column import ID, NUMBER, TEXT, TIME, Column
from fastbag.data.columns.hints import Hints
from fastbag.data.columns.text import find_alike

_NO_HINTS = Hints()
_NUMBERS = frozenset([float, int, bool, np.float64, np.int64, np.bool_])


def lone_record(X: Any) -> dict[Any, Any] | None:
    """Return X as a dict if it is one row with named cells."""
    if type(X) is list:
        return X[0] if len(X) == 1 and type(X[0]) is dict else None
    if _is_frame_of("polars", X) and len(X) == 1:
        # Python's times stop at microseconds.
        has_finer = any(getattr(dtype, "time_unit", "") == "ns" for dtype in X.dtypes)
        return None if has_finer else dict(X.row(0, named=True))
    if _is_frame_of("pandas", X) and len(X) == 1:
        record = dict(zip(X.columns.tolist(), X.to_numpy(object)[0], strict=True))
        return record if len(record) == X.shape[1] else None
    return None


def _is_frame_of(library: str, X: Any) -> bool:
    return type(X) is getattr(sys.modules.get(library), "DataFrame", None)


def plain_floats(
    record: dict[Any, Any], columns: Iterable[tuple[str, Column]]
) -> list[float] | None:
    floats = []
    for name, column in columns:
        if column.kind == ID:
            floats.append(math.nan)
        elif name not in record or (value := _plain_float(record[name], column)) is None:
            return None
        else:
            floats.append(value)
    return floats


def _plain_float(cell: Any, column: Column) -> float | None:
    kind = type(cell)
    if kind is str and column.kind == TEXT:
        code = column.index.exact.get(cell)
        if code is None and not column.level_kind:
            return find_alike(cell, column, _NO_HINTS)[0]
        return code
    if cell is None or (kind is float and cell != cell):
        return math.nan
    if kind in _NUMBERS:
        is_plain = column.kind == NUMBER and not column.offset and abs(cell) <= EXACT_INTEGERS
        return float(cell) if is_plain and not column.largest_percentage else None
    is_time = column.kind == TIME and isinstance(cell, datetime.date) and cell == cell
    if is_time and (is_aware(cell) or not column.zone):
        return float(column.floats(np.array([as_numpy_time(cell)]))[0])
    return None
