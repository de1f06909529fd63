"""Decide whether a record is a header or the first row of data.

As in `csv.Sniffer.has_header`, each field is compared with the column below it. Unlike there, the
answer can be "unclear", and the user is then asked.
"""

from string import ascii_uppercase

import numpy as np

from fastbag.data.columns.normalisation import normalise
from fastbag.data.columns.numbers import parse_number
from fastbag.data.tables.records import MISSING, VALUE, WORD, Records, TextRecord, field_type
from fastbag.kernels.layout import F64

_MIN_ROWS = 5  # Fewer say nothing about the range of a column's values.
_MIN_NUMBERED_COLUMNS = 4  # Fewer small numbers may count up by chance.
_MIN_MONOTONIC_LENGTH = 8  # Fewer numbers may ascend or descend by chance.


def is_column_numbering(record: TextRecord, start: int) -> bool:
    """Return whether a record counts up from `start`, or for a start of 1 reads A, B, C and so on.

    The first field may be empty, as it is above an index.
    """
    fields = [normalise(field) for field in record.fields]
    fields = fields if fields[0] else fields[1:]
    numbers = [str(start + position) for position in range(len(fields))]
    return fields == numbers or (start == 1 and fields == list(ascii_uppercase[: len(fields)]))


def is_header(record: TextRecord, below: Records, value_columns: list[int]) -> bool | None:
    """Return whether a record is a header for the records below it, or None if that is unclear.

    A field is evidence of data if it is a value in a value column, or if it recurs in its column.
    Any other field that is not missing is evidence of a name, the more so above a value column.
    pandas' default header 0, 1, 2 and so on is a header too.
    """
    fields = [normalise(field) for field in record.fields]
    is_numbering = is_column_numbering(record, 0) and len(fields) > 1
    # Files that were concatenated repeat their header.
    below = [other for other in below if other.fields != record.fields or not value_columns]
    if not below:
        return VALUE not in map(field_type, fields) or is_numbering
    columns = zip(*(map(normalise, other.fields) for other in below), strict=True)
    recurs = [field in column for field, column in zip(fields, columns, strict=False)]
    if is_numbering:
        is_unclear = len(fields) < _MIN_NUMBERED_COLUMNS and 2 * sum(recurs) >= len(fields)
        return None if is_unclear else True
    texts = [k for k in range(len(recurs)) if field_type(fields[k]) != MISSING]
    texts = [k for k in texts if k not in value_columns or field_type(fields[k]) == WORD]
    n_recurring = sum(recurs[k] for k in texts)
    n_like_data = record.count_type(VALUE, value_columns) + n_recurring
    n_like_names = len(texts) - n_recurring
    if not n_like_data:
        return bool(n_like_names) or not value_columns
    is_unique = len(set(fields)) == len(fields) and not n_recurring
    has_numeric_names = is_unique and _has_numeric_names(record, below, value_columns)
    if any(k in value_columns and not recurs[k] for k in texts):
        return True if has_numeric_names or n_like_names > n_like_data else None
    return None if has_numeric_names or n_like_data < 2 * n_like_names else False


def _has_numeric_names(record: TextRecord, below: Records, value_columns: list[int]) -> bool:
    """Return whether a record's numbers look like column names, such as years or wavelengths.

    They do if they form a sequence and the rows below hardly ever do, if most lie far outside the
    range of their columns, or if all are integers above columns that hardly have any.
    """
    first = _numbers(record, value_columns)
    body = np.array([_numbers(other, value_columns) for other in below])
    comparable = ~np.isnan(first) & ~np.isnan(body).all(axis=0)
    first, body = first[comparable], body[:, comparable]
    if _is_sequence(first) and sum(map(_is_sequence, body)) <= len(body) // 10:
        return True
    if not len(first) or len(body) < _MIN_ROWS:
        return False
    low, high = np.nanmin(body, axis=0), np.nanmax(body, axis=0)
    is_outlier = (high > low) & ((first > high + (high - low)) | (first < low - (high - low)))
    with np.errstate(invalid="ignore"):  # Infinity has no remainder, and is no integer.
        is_only_integer = (first % 1 == 0) & ((body % 1 == 0).mean(axis=0) < 1 / 10)
    return bool(is_outlier.mean() > 1 / 2 or (len(first) > 1 and is_only_integer.all()))


def _is_sequence(numbers: F64) -> bool:
    """Return whether numbers are evenly spaced, two consecutive years, or a long monotonic run."""
    steps = np.diff(numbers)
    is_even = len(steps) > 1 and np.allclose(steps, steps[0]) and steps[0] != 0
    are_years = len(steps) == 1 and abs(steps[0]) == 1 and numbers.min() > 1000
    is_monotonic = abs(np.sign(steps).sum()) == len(steps)
    return bool(is_even or are_years or (is_monotonic and len(numbers) >= _MIN_MONOTONIC_LENGTH))


def _numbers(record: TextRecord, positions: list[int]) -> F64:
    """Return the fields at `positions` as numbers or NaN. If ambiguous, take the lower reading."""
    fields = (normalise(record.fields[k]) if k < len(record.fields) else "" for k in positions)
    return np.array([np.fmin.reduce(parse_number(field)) for field in fields])
