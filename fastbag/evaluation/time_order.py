"""The one rule for whether rows are in time order. If they are, new rows will be later ones."""

from typing import NamedTuple

import numpy as np

from fastbag.data.columns.column import TIME
from fastbag.data.dataset import Dataset
from fastbag.kernels.layout import F64, I64

_FEWEST_TIMES = 12  # Fewer dates are batches, and no series.
_ORDERED_SHARE = 0.9  # Of the steps between rows. In a shuffled table, half go each way.
_LONG_STEPS = 50  # A long step passes over one in this many of the rows.


class TimeOrder(NamedTuple):
    column: str
    rows: I64  # From the oldest on.
    times: F64  # Of those rows.


def find_time_order(dataset: Dataset) -> TimeOrder | None:
    """Return the column of dates that the rows follow most closely, if they follow any.

    Nearly all steps from a row to the next must go the same way in time, as they also do in
    several series that are stacked. Or nearly all long steps must, as in a log whose entries
    arrive a little out of order.
    """
    schema, found = dataset.schema, []
    for position, column in sorted(schema.columns.items()):
        if column.kind != TIME:
            continue
        times = np.asarray(dataset.X[:, position])
        known = times[~np.isnan(times)]
        if len(np.unique(known)) >= _FEWEST_TIMES:
            rising = [_rising_share(known, lag) for lag in (1, len(known) // _LONG_STEPS + 1)]
            share = max(rising, key=lambda share: abs(share - 1 / 2))
            found.append((max(share, 1 - share), share > 1 / 2, position, times))
    if not found:
        return None
    share, rises, position, times = max(found, key=lambda one: one[0])
    if share < _ORDERED_SHARE:
        return None
    rows = np.arange(len(times))[:: 1 if rises else -1]
    times = _filled_forward(times[rows])
    order = np.argsort(times, kind="stable")
    return TimeOrder(schema.feature_names()[position], rows[order], times[order])


def _rising_share(times: F64, lag: int) -> float:
    steps = times[lag:] - times[:-lag]
    return float(np.mean(steps[steps != 0] > 0)) if steps.any() else 1 / 2


def _filled_forward(times: F64) -> F64:
    """Give a row without a date that of the row before it."""
    is_known = ~np.isnan(times)
    latest = np.where(is_known, np.arange(len(times)), is_known.argmax())
    return times[np.maximum.accumulate(latest)]
