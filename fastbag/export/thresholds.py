"""Thresholds that split the data alike when a reader rounds them to float32."""

from collections.abc import Iterator

import numpy as np

from fastbag.data.columns.column import DURATION, TIME
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest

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
    forest, harmed = model.require_forest("to_shap"), []
    thresholds = forest.thresholds().copy()
    for feature, nodes in splits_by_feature(forest):
        own, safe = thresholds[nodes], False
        if X is not None:
            thresholds[nodes], safe = _moved(own, X[:, feature])
        elif not looks_too_fine(model, feature, own):
            thresholds[nodes], safe = _moved(own, _likely_values(own))
        if not safe:
            harmed.append(model.schema.feature_names()[feature])
    return thresholds, harmed


def splits_by_feature(forest: Forest) -> Iterator[tuple[int, I64]]:
    """Yield each feature that has finite thresholds, and their nodes."""
    nodes, features = np.flatnonzero(np.isfinite(forest.thresholds())), forest.features()
    nodes = nodes[np.argsort(features[nodes], kind="stable")]
    found, firsts = np.unique(features[nodes], return_index=True)
    return zip(found.tolist(), np.split(nodes, firsts)[1:], strict=True)


def single(values: F64) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def looks_too_fine(model: FittedModel, feature: int, thresholds: F64) -> bool:
    """Guess from its thresholds whether float32 merges the values of a feature."""
    if model.schema.column(int(model.schema.sources()[feature])).kind in (TIME, DURATION):
        return True
    rounded, largest = single(thresholds), np.abs(thresholds).max()
    if np.array_equal(rounded, thresholds):
        return False
    is_narrow = 0 < np.ptp(thresholds) < _LEAST_STEPS * np.finfo(np.float32).eps * largest
    return bool(is_narrow or largest >= _WHOLE_FLOAT32)


def _likely_values(thresholds: F64) -> F64:
    distinct = np.unique(thresholds)
    if not (distinct.view(np.int64) & _SPARE_BITS).any():  # The column held float32.
        return single(distinct).astype(np.float64)
    return typed_values(distinct)


def typed_values(thresholds: F64) -> F64:
    """A value that a tree did not see often lies midway between two that it did: 0.1, 0.2, 0.3."""
    typed = with_digits(thresholds, _TYPED_DIGITS)
    return typed[np.abs(typed - thresholds) <= _MIDPOINT_ROUNDING * np.abs(thresholds)]


def with_digits(values: F64, digits: int) -> F64:
    return np.array([f"{value:.{digits}g}" for value in values.tolist()], np.float64)


def _moved(thresholds: F64, values: F64) -> tuple[F64, bool]:
    """Return the thresholds, and whether all now part the values alike when rounded."""
    values = np.unique(values[~np.isnan(values)])

    def agrees(rounded: Array) -> Array:
        return values.searchsorted(rounded, "right") == values.searchsorted(thresholds, "right")

    nearest = single(thresholds)
    other = np.nextafter(nearest, single(np.where(nearest < thresholds, np.inf, -np.inf)))
    moved = np.where(~agrees(nearest) & agrees(other), other, thresholds)
    return moved, bool(agrees(single(moved)).all())
