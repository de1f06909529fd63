"""The cells that a `shap.Explanation` holds beside its values, in forms that shap can plot."""

import datetime
from typing import Any

import numpy as np

from fastbag.data.arrays import as_matrix
from fastbag.data.columns.cells import Cells, objects
from fastbag.data.columns.column import DURATION, NANOSECONDS, NUMBER, TIME, Column
from fastbag.data.columns.spelling import name_of
from fastbag.data.schema import Schema
from fastbag.kernels.layout import F64, Array

_MISSING = "missing"
_TICKS = 5


class _TimeLabel(str):
    """The text of a time, and the period that stands for it on an axis.

    shap's scatter plot puts a tick at each distinct label, so those of one period count as equal.
    """

    period: str

    def get_text(self) -> str:
        """Matplotlib asks a tick's label for this."""
        return self.period

    def __hash__(self) -> int:
        return hash(self.period)

    def __eq__(self, other: object) -> bool:
        return self.period == other.period if isinstance(other, _TimeLabel) else str(self) == other


def feature_values(schema: Schema, X: Any, encoded: Any) -> tuple[Array, Array | None]:
    """Return the explanation's `data`, and its `display_data` if that differs.

    shap takes a column of floats or one of text, so times are given as text in ISO 8601.
    """
    matrix = np.array(as_matrix(schema.inputs(encoded)), np.float64)
    if not schema.columns:
        return matrix, None
    data = matrix.astype(object)
    labels, table = {}, schema.select(X, None)
    for position, cells in enumerate(table.columns()):
        column, floats = schema.column(position), matrix[:, position]
        if column.kind == NUMBER:
            data[:, position] = floats + column.offset
        elif column.kind == TIME:
            data[:, position] = texts = _local_times(floats, column)
            labels[position] = _labels(texts, floats)
        elif column.kind == DURATION:
            data[:, position] = seconds = floats / NANOSECONDS + column.offset
            spans = [str(datetime.timedelta(seconds=s)) if s == s else _MISSING for s in seconds]
            labels[position] = _labels(spans, floats)
        else:
            data[:, position] = _levels(cells)
    shown = data.copy()
    for position, own in labels.items():
        shown[:, position] = own
    if not any(isinstance(cell, str) for cell in shown[0]):
        return data.astype(np.float64), None
    return data, shown if labels else None


def _levels(cells: Cells) -> Array:
    if (typed := cells.narrowed()).values.dtype.kind in "biuf":
        return typed.by_row(typed.present().astype(np.float64), np.nan)
    return cells.by_row(objects([*map(name_of, cells.present())]), _MISSING)


def _local_times(floats: F64, column: Column) -> Array:
    known = np.nan_to_num(floats)
    microseconds = np.rint(known / 1000 + column.local_shifts(known) * 1e6).astype("m8[us]")
    times = np.datetime64(column.offset, "s") + microseconds
    unit = next(
        unit for unit in ("D", "m", "s", "us") if (times.astype(f"M8[{unit}]") == times).all()
    )
    texts = np.char.replace(np.datetime_as_string(times, unit), "T", " ")  # type: ignore[call-overload]
    return np.where(np.isnan(floats), _MISSING, texts).astype(object)


def _labels(texts: Any, floats: F64) -> Array:
    labels = objects([*map(_TimeLabel, texts)])
    distinct, ranks = np.unique(floats, return_inverse=True)
    periods = np.where(np.isnan(floats), -1, ranks * _TICKS // len(distinct))
    for rows in (np.flatnonzero(periods == period) for period in np.unique(periods)):
        ends = (str(labels[rows[at]]) for at in (ranks[rows].argmin(), ranks[rows].argmax()))
        text = " to ".join(dict.fromkeys(ends))
        for label in labels[rows]:
            label.period = text
    return labels
