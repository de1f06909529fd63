"""Thresholds that split the data alike when a reader rounds them to float32."""

import numpy as np

from fastbag.data.columns.column import DURATION, TIME
from fastbag.kernels.layout import F64, Array
from fastbag.model.fitted import FittedModel

_TYPED_DIGITS = 7
_MIDPOINT_ROUNDING = 1e-15
_LEAST_STEPS = 10_000  # Of float32, across a column's thresholds. With fewer, it merges values.
_SPARE_BITS = (1 << 22) - 1  # Zero in the midpoint of two like float32 values.
_WHOLE_FLOAT32 = 2.0**23


def surviving_thresholds(model: FittedModel, X: F64 | None) -> tuple[F64, list[str]]:
    """Return each node's threshold, and the names of the features where rounding may still harm.

    A threshold moves only where rounding would take it past a value, and then by less than a step
    of float32. The values are those of X, or without it those that the thresholds suggest.
    """
    forest, schema = model.forest_for("to_shap"), model.schema
    thresholds, features = forest.thresholds().copy(), forest.features()
    nodes = np.flatnonzero(np.isfinite(thresholds))
    nodes = nodes[np.argsort(features[nodes], kind="stable")]
    harmed = []
    for own in np.split(nodes, np.flatnonzero(np.diff(features[nodes])) + 1) if len(nodes) else ():
        feature, safe = int(features[own[0]]), False
        is_time = schema.column(int(schema.sources()[feature])).kind in (TIME, DURATION)
        if X is not None:
            thresholds[own], safe = _moved(thresholds[own], X[:, feature])
        elif not is_time and not _is_too_fine(thresholds[own]):
            thresholds[own], safe = _moved(thresholds[own], _likely_values(thresholds[own]))
        if not safe:
            harmed.append(feature)
    return thresholds, [*np.array(schema.feature_names(), object)[harmed]]


def _single(values: F64) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _is_too_fine(thresholds: F64) -> bool:
    rounded, largest = _single(thresholds), np.abs(thresholds).max()
    if np.array_equal(rounded, thresholds):
        return False
    is_narrow = 0 < np.ptp(thresholds) < _LEAST_STEPS * np.finfo(np.float32).eps * largest
    return bool(is_narrow or largest >= _WHOLE_FLOAT32)


def _likely_values(thresholds: F64) -> F64:
    """A value that a tree did not see often lies midway between two that it did: 0.1, 0.2, 0.3."""
    distinct = np.unique(thresholds)
    if not (distinct.view(np.int64) & _SPARE_BITS).any():  # The column held float32.
        return _single(distinct).astype(np.float64)
    typed = np.array([f"{value:.{_TYPED_DIGITS}g}" for value in distinct.tolist()], np.float64)
    return typed[np.abs(typed - distinct) <= _MIDPOINT_ROUNDING * np.abs(distinct)]


def _moved(thresholds: F64, values: F64) -> tuple[F64, bool]:
    """Return the thresholds, and whether all now part the values alike when rounded."""
    values = np.unique(values[~np.isnan(values)])

    def agrees(rounded: Array) -> Array:
        return values.searchsorted(rounded, "right") == values.searchsorted(thresholds, "right")

    nearest = _single(thresholds)
    other = np.nextafter(nearest, _single(np.where(nearest < thresholds, np.inf, -np.inf)))
    moved = np.where(~agrees(nearest) & agrees(other), other, thresholds)
    return moved, bool(agrees(_single(moved)).all())
