"""Tell a row of names from a row of data."""

import string

import numpy as np

from fastbag.data.columns.numbers import read_number
from fastbag.data.columns.spelling import tidy
from fastbag.data.tables.rows import GAP, VALUE, WORD, Row, glance
from fastbag.kernels.layout import F64

_LEAST_ROWS = 5  # Fewer say nothing of what a column's values are like.
_SURE_NUMBERING = 4  # Columns. Fewer small numbers may count up by chance.
_LONG_RISE = 8  # This many rising numbers are no chance.


def is_numbering(row: Row, first: int) -> bool:
    """Return whether a row counts its columns, from `first` or as a spreadsheet letters them."""
    cells = [*map(tidy, row.cells)]
    cells = cells if cells[0] else cells[1:]
    numbers = [str(first + position) for position in range(len(cells))]
    return cells == numbers or (first == 1 and cells == list(string.ascii_uppercase[: len(cells)]))


def holds_names(top: Row, below: list[Row], valued: list[int]) -> bool | None:
    """Return whether a row differs in kind from those below it, or None if that is unclear."""
    cells = [*map(tidy, top.cells)]
    # Files that were joined end to end repeat their header.
    below = [row for row in below if row.cells != top.cells or not valued]
    if not below:
        return VALUE not in map(glance, cells) or (is_numbering(top, 0) and len(cells) > 1)
    columns = list(zip(*(map(tidy, row.cells) for row in below), strict=True))
    recurs = [cell in column for cell, column in zip(cells, columns, strict=False)]
    if is_numbering(top, 0) and len(cells) > 1:
        return None if len(cells) < _SURE_NUMBERING and 2 * sum(recurs) >= len(cells) else True
    texts = [k for k in range(len(recurs)) if glance(cells[k]) != GAP]
    texts = [k for k in texts if k not in valued or glance(cells[k]) == WORD]
    known = sum(recurs[k] for k in texts)
    over_values = sum(not recurs[k] for k in texts if k in valued)
    as_data, as_names = top.count_of(VALUE, valued) + known, len(texts) - known
    if not as_data:
        return bool(as_names) or not valued
    odd = len(set(cells)) == len(cells) and not known and _stands_out(top, below, valued)
    if over_values:
        return True if odd or as_names > as_data else None
    return None if odd or as_data < 2 * as_names else False


def _stands_out(top: Row, below: list[Row], valued: list[int]) -> bool:
    """Return whether numbers are like names: years or wavelengths, say, above other values."""
    first, *rest = (_numbers(row, valued) for row in [top, *below])
    given = ~np.isnan(first) & ~np.isnan(np.reshape(rest, (len(rest), -1))).all(axis=0)
    first, body = first[given], np.array(rest)[:, given]
    if not len(first):
        return False
    if _is_series(first) and sum(map(_is_series, body)) <= len(body) // 10:
        return True
    if len(body) < _LEAST_ROWS:
        return False
    low, high = np.nanmin(body, axis=0), np.nanmax(body, axis=0)
    far = (first > high + (high - low)) | (first < low - (high - low))
    only_whole = (first % 1 == 0) & ((body % 1 == 0).mean(axis=0) < 1 / 10)
    return bool((far & (high > low)).mean() > 1 / 2 or (len(first) > 1 and only_whole.all()))


def _is_series(numbers: F64) -> bool:
    steps = np.diff(numbers)
    even = len(steps) > 1 and np.allclose(steps, steps[0]) and steps[0] != 0
    years = len(steps) == 1 and abs(steps[0]) == 1 and numbers.min() > 1000
    return bool(
        even or years or (len(numbers) >= _LONG_RISE and abs(np.sign(steps).sum()) == len(steps))
    )


def _numbers(row: Row, positions: list[int]) -> F64:
    cells = (tidy(row.cells[k]) if k < len(row.cells) else "" for k in positions)
    return np.array([np.fmin.reduce(read_number(cell)) for cell in cells])
