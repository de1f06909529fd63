"""Find the columns in which new rows hold values that the model did not see in training."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, gammaln

from fastbag.data.arrays import EncodedX
from fastbag.data.columns.column import TEXT
from fastbag.data.schema import NewLevels
from fastbag.model.fitted import FittedModel
from fastbag.text import format_share, format_values, quoted

_MANY_NEW_LEVELS = 0.02  # As a share of the rows.
_FALSE_ALARM_RATE = 0.002  # For a whole table of rows like the training rows.


class Drift(NamedTuple):
    """The shares of the rows with a new level or an unseen value, by column, and their wording."""

    new_levels: dict[str, float]
    out_of_range: dict[str, float]
    notes: list[str]


def find_drift(model: FittedModel, X: EncodedX, new_levels: dict[int, NewLevels]) -> Drift:
    """Return the columns that are worth a user's attention. `new_levels` is by position."""
    schema, drift = model.schema, Drift({}, {}, [])
    if not (isinstance(X, np.ndarray) and X.dtype.kind in "biuf"):
        return drift
    X, names = schema.without_derived(X), schema.column_names()
    missing = np.isnan(X).mean(axis=0)
    for position, (share, examples) in new_levels.items():
        missing[position] -= share
        if share >= _MANY_NEW_LEVELS:
            drift.new_levels[names[position]] = share
            drift.notes.append(
                f'Column "{names[position]}" has new levels in {format_share(share)} of the rows, '
                f"such as {quoted(examples)}. They count as missing."
            )
    drift.notes.extend(schema.drift_warnings(missing, len(X), None))
    if model.summary is None or model.summary.ranges is None:
        return drift
    lowest, highest = ranges = model.summary.ranges
    counts = ((lowest > X) | (highest < X)).sum(axis=0)
    with np.errstate(over="ignore"):  # One wild value matters, however few there are.
        is_far = ((2 * lowest - highest > X) | (2 * highest - lowest < X)).any(axis=0)
    for position in np.flatnonzero(counts).tolist():
        column, share = schema.column(position), float(counts[position] / len(X))
        chance = _chance_of_so_many(int(counts[position]), len(X), model.n_sampling_units)
        if column.kind != TEXT and (is_far[position] or chance * len(names) < _FALSE_ALARM_RATE):
            limits = " to ".join(format_values(column.decode(ranges[:, position])))
            drift.out_of_range[names[position]] = share
            drift.notes.append(
                f'Column "{names[position]}" is outside its training range, {limits}, in '
                f"{format_share(share)} of the rows. The model does not extrapolate."
            )
    return drift


def _chance_of_so_many(count: int, n_new: int, n_training: int) -> float:
    """Return the chance that at least `count` rows like the training rows are outside their range.

    All orders of the rows are then equally likely. So the count has a beta-binomial distribution,
    with the parameters 2 and `n_training - 1`, whatever the distribution of the values. It is
    written out here because `scipy.stats` is slow to import.
    """
    k, b = np.arange(count), max(n_training - 1, 1)
    log_choices = gammaln(n_new + 1) - gammaln(k + 1) - gammaln(n_new - k + 1)
    return 1 - float(np.exp(log_choices + betaln(k + 2, n_new - k + b) - betaln(2, b)).sum())
