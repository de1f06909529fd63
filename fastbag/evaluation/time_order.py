"""Detect whether the rows of a table are in time order.

If they are, the model will be used on later rows, and a shuffled split would be too optimistic.
"""

from typing import NamedTuple

import numpy as np

from fastbag.data.columns.column import TIME
from fastbag.data.dataset import Dataset
from fastbag.kernels.layout import F64, I64

_MIN_TIMES = 12  # Fewer distinct dates are more likely to label batches than a time series.
_ORDERED_SHARE = 0.9  # Of the steps between rows. In a shuffled table, half go each way.
_LONG_STEPS = 50  # A long step spans the number of rows divided by this.


class TimeOrder(NamedTuple):
    """The name of a date column, the row indices from oldest to newest, and those rows' times."""

    column: str
    rows: I64
    times: F64


def find_time_order(dataset: Dataset) -> TimeOrder | None:
    """Return the order of the date column that the rows follow most closely, or None.

    Rows follow a column if at least 90% of the steps between them go the same way in time, either
    forwards or backwards. Steps between neighbouring rows detect one series, or several that are
    stacked. Long steps, across a fiftieth of the table, detect a log whose entries arrive a little
    out of order.
    """
    candidates = []
    for position, column in sorted(dataset.schema.columns.items()):
        if column.kind != TIME:
            continue
        times = np.asarray(dataset.X[:, position])
        known = times[~np.isnan(times)]
        if len(np.unique(known)) >= _MIN_TIMES:
            shares = [_ascending_share(known, lag) for lag in (1, len(known) // _LONG_STEPS + 1)]
            share = max(shares, key=lambda share: abs(share - 1 / 2))
            if max(share, 1 - share) >= _ORDERED_SHARE:
                candidates.append((max(share, 1 - share), share > 1 / 2, position, times))
    if not candidates:
        return None
    _, is_ascending, position, times = max(candidates, key=lambda candidate: candidate[0])
    rows = np.arange(len(times))[:: 1 if is_ascending else -1]
    times = _filled_forward(times[rows])
    order = np.argsort(times, kind="stable")
    return TimeOrder(dataset.schema.feature_names()[position], rows[order], times[order])


def _ascending_share(times: F64, lag: int) -> float:
    """Return the share of the steps across `lag` rows that go forwards in time, ignoring ties."""
    steps = times[lag:] - times[:-lag]
    return float(np.mean(steps[steps != 0] > 0)) if steps.any() else 1 / 2


def _filled_forward(times: F64) -> F64:
    """Replace each NaN by the last known time before it, or at the start by the first known one."""
    is_known = ~np.isnan(times)
    latest = np.where(is_known, np.arange(len(times)), is_known.argmax())
    return times[np.maximum.accumulate(latest)]
