"""Helpers for exporting float64 thresholds to libraries that work in float32.

scikit-learn rounds X to float32, and shap can round the thresholds. Either can move a value to the
other side of a split. The exports therefore move such thresholds slightly. When they are not given
X, they use these functions to infer a feature's likely values from its thresholds.
"""

import numpy as np

from fastbag.data.columns.column import DURATION, TIME
from fastbag.kernels.layout import F64, Array
from fastbag.model.fitted import FittedModel

_DECIMAL_DIGITS = 7
_MIDPOINT_TOLERANCE = 1e-15  # The relative rounding error of a midpoint.
_MIN_FLOAT32_STEPS = 10_000
_FLOAT32_FRACTION_LIMIT = 2.0**23  # From this magnitude on, float32 holds only integers.


def as_float32(values: F64) -> Array:
    """Round to float32. Values that are too large become infinite, without a warning."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def may_need_float64(model: FittedModel, feature: int, thresholds: F64) -> bool:
    """Guess from a feature's thresholds whether float32 would merge some of its distinct values.

    That is assumed for times and durations. Otherwise it is assumed if float32 cannot hold the
    thresholds exactly, and they are either very large or span few steps of float32.
    """
    if model.schema.column(int(model.schema.feature_sources()[feature])).kind in (TIME, DURATION):
        return True
    if np.array_equal(as_float32(thresholds), thresholds):
        return False
    largest = np.abs(thresholds).max()
    is_narrow = 0 < np.ptp(thresholds) < _MIN_FLOAT32_STEPS * np.finfo(np.float32).eps * largest
    return bool(is_narrow or largest >= _FLOAT32_FRACTION_LIMIT)


def short_decimals(thresholds: F64) -> F64:
    """Return the decimals of up to seven digits that equal a threshold, up to rounding error.

    These are likely values of the feature. A tree that saw 0.1 and 0.3 splits at 0.2, which is
    often the value of a row that it did not see.
    """
    decimals = round_to_digits(thresholds, _DECIMAL_DIGITS)
    return decimals[np.abs(decimals - thresholds) <= _MIDPOINT_TOLERANCE * np.abs(thresholds)]


def round_to_digits(values: F64, digits: int) -> F64:
    """Round each value to a number of significant decimal digits."""
    return np.array([f"{value:.{digits}g}" for value in values.tolist()], np.float64)
