"""Adjust thresholds so that splits are unchanged when X is rounded to float32 by scikit-learn."""

import numpy as np

from fastbag.data.derived import N_FOLDS, TargetMeans
from fastbag.export.thresholds import as_float32, may_need_float64, round_to_digits, short_decimals
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.nodes import CLOSE_LEFT, CLOSE_RIGHT
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import UNKNOWN_SIDES
from fastbag.text import join_names

_GRID_TOLERANCE = 1e-14  # Midpoints with this relative difference are the same point of a grid.
_SHORT_DIGITS = 5  # A random threshold can fall next to such a number, which is a likely value.


def thresholds_for_float32(model: FittedModel, X: F64 | None) -> F64:
    """Return each node's threshold, moved by less than one step of float32 where that is needed.

    With X, its rows take the same side of every split after rounding as before. Without X, that
    holds for each tree's in-bag rows, and for the values that the thresholds suggest. If there are
    no such thresholds, it raises a ValueError that names the features.
    """
    forest, unsafe = model.require_forest("to_sklearn"), []
    thresholds, names = forest.thresholds().copy(), model.schema.feature_names()
    for feature, nodes in forest.splits_by_feature():
        values = _likely_values(model, feature, nodes) if X is None else X[:, feature]
        moved = None if values is None else _move_thresholds(thresholds[nodes], values)
        if moved is None:
            unsafe.append(repr(names[feature]))
        elif X is None:
            nearest = as_float32(thresholds[nodes])
            thresholds[nodes] = _keep_close_sides(moved, nearest, forest.close_sides[nodes])
        else:
            thresholds[nodes] = moved
    if unsafe and X is None:
        raise ValueError(
            f"scikit-learn rounds X to float32, which would take values of {join_names(unsafe)} "
            "across the forest's thresholds. Call to_sklearn(X) to fit the thresholds to those "
            "rows, fit on float32, or use to_onnx, which keeps float64."
        )
    if unsafe:
        raise ValueError(
            "scikit-learn rounds X to float32, which cannot hold apart the values that this forest "
            f"splits in {join_names(unsafe)}. Round or rescale those and fit again, or use "
            "to_onnx, which keeps float64."
        )
    return thresholds


def _likely_values(model: FittedModel, feature: int, nodes: I64) -> F64 | None:
    """Return the values of a feature that must keep their sides, or None if X is needed to tell.

    Some features lie on a regular grid, such as times or scaled integers. Their out-of-bag values
    then fall exactly on thresholds, which is safe only if those values are short decimals. A grid
    shows itself by thresholds that differ only in their last bits, because several pairs of values
    have the same midpoint, or by integer thresholds that float32 cannot hold.
    """
    schema, forest = model.schema, model.require_forest("to_sklearn")
    thresholds, close_sides = forest.thresholds()[nodes], forest.close_sides[nodes]
    derived = schema.derived[feature - schema.n_columns] if feature >= schema.n_columns else None
    if isinstance(derived, TargetMeans):
        return derived.table[N_FOLDS]
    if model.saw_float32:
        return np.empty(0)
    if (CLOSE_LEFT | CLOSE_RIGHT) in close_sides:
        return None
    if UNKNOWN_SIDES in close_sides and may_need_float64(model, feature, thresholds):
        return None
    distinct = np.unique(thresholds)
    decimals, rounded = short_decimals(distinct), as_float32(distinct)
    is_on_grid = np.append(False, np.diff(distinct) <= _GRID_TOLERANCE * np.abs(distinct[1:]))
    is_on_grid |= (distinct % 1 == 0) & (rounded != distinct)
    if not np.isin(rounded[is_on_grid], as_float32(decimals)).all():
        return None
    short = round_to_digits(distinct, _SHORT_DIGITS)
    return np.r_[decimals, short[as_float32(short) == rounded]]


def _move_thresholds(thresholds: F64, values: F64) -> F64 | None:
    """Return thresholds that split the rounded values as the given ones split the exact values.

    Return None if float32 overflows, or if it merges the two values on either side of a threshold.
    """
    values = np.r_[-np.inf, np.unique(values[~np.isnan(values)]), np.inf]
    above = values.searchsorted(thresholds, "right")
    low, high = as_float32(values[[above - 1, above]]).astype(np.float64)
    fits = np.isfinite(as_float32(np.r_[thresholds, values[1:-1]])).all() and (low < high).all()
    return thresholds.clip(low, np.nextafter(high, -np.inf)) if fits else None


def _keep_close_sides(thresholds: F64, nearest: Array, close_sides: Array) -> F64:
    """Move each threshold so that the in-bag rows that round to `nearest` keep their side."""
    just_below = np.nextafter(nearest.astype(np.float64), -np.inf)
    lower = np.where(close_sides == CLOSE_LEFT, nearest, -np.inf)
    return thresholds.clip(lower, np.where(close_sides == CLOSE_RIGHT, just_below, np.inf))
