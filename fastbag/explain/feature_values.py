"""Convert X to the feature values of a `shap.Explanation`, in forms that shap can plot."""

from collections.abc import Iterable
from datetime import timedelta

import numpy as np

from fastbag.data.arrays import EncodedX, RawX, as_matrix
from fastbag.data.columns.cells import Cells, object_array
from fastbag.data.columns.column import DURATION, NANOSECONDS, NUMBER, TIME, Column
from fastbag.data.columns.normalisation import text_form
from fastbag.data.schema import Schema
from fastbag.kernels.layout import F64, Array
from fastbag.text import format_values

_MISSING = "missing"
_N_PERIODS = 5


class _TimeLabel(str):
    """The text of a time or a duration, which compares equal to all others in its period.

    shap's scatter plot draws a tick for each distinct label. This gives it one tick per period,
    while other plots still show the exact text.
    """

    period: str

    def get_text(self) -> str:
        """Return the text that Matplotlib shows at the tick."""
        return self.period

    def __hash__(self) -> int:
        return hash(self.period)

    def __eq__(self, other: object) -> bool:
        return self.period == other.period if isinstance(other, _TimeLabel) else str(self) == other


def feature_values(schema: Schema, X: RawX, encoded: EncodedX) -> tuple[Array, Array | None]:
    """Return the `data` of an explanation, and its `display_data` or None if that is the same.

    shap needs each column to hold either floats or text. Times are therefore given as ISO 8601
    text, and durations as seconds.
    """
    matrix = np.array(as_matrix(schema.without_derived(encoded)), np.float64)
    if not schema.columns:
        return matrix, None
    data, labels = matrix.astype(object), {}
    for position, cells in enumerate(schema.select(X, None).columns()):
        column, floats = schema.column(position), matrix[:, position]
        if column.kind == NUMBER:
            data[:, position] = floats + column.offset
        elif column.kind == TIME:
            data[:, position] = _local_times(floats, column)
            labels[position] = _time_labels(data[:, position], floats)
        elif column.kind == DURATION:
            data[:, position] = seconds = floats / NANOSECONDS + column.offset
            texts = [_MISSING if np.isnan(s) else str(timedelta(seconds=s)) for s in seconds]
            labels[position] = _time_labels(texts, floats)
        else:
            data[:, position] = _levels(cells)
    display_data = data.copy()
    for position, column_labels in labels.items():
        display_data[:, position] = column_labels
    if not any(isinstance(cell, str) for cell in display_data[0]):
        return data.astype(np.float64), None
    return data, display_data if labels else None


def _levels(cells: Cells) -> Array:
    """Return a categorical column as floats if its levels are numbers, and otherwise as text."""
    if (typed := cells.infer_objects()).values.dtype.kind in "biuf":
        return typed.by_row(typed.present().astype(np.float64), np.nan)
    return cells.by_row(object_array([text_form(level) for level in cells.present()]), _MISSING)


def _local_times(floats: F64, column: Column) -> Array:
    """Return encoded times as text in the column's zone."""
    texts = format_values(column.decode(np.nan_to_num(floats)))
    return np.where(np.isnan(floats), _MISSING, texts).astype(object)


def _time_labels(texts: Iterable[str], floats: F64) -> Array:
    """Return a `_TimeLabel` for each row, with a period such as "2024-01-01 to 2024-03-15".

    Each period holds about as many distinct values. Missing values form a period of their own.
    """
    labels = object_array([_TimeLabel(text) for text in texts])
    distinct, ranks = np.unique(floats, return_inverse=True)
    periods = np.where(np.isnan(floats), -1, ranks * _N_PERIODS // len(distinct))
    for period in np.unique(periods):
        in_period, period_ranks = labels[periods == period], ranks[periods == period]
        first, last = map(str, in_period[[period_ranks.argmin(), period_ranks.argmax()]])
        for label in in_period:
            label.period = first if first == last else f"{first} to {last}"
    return labels
