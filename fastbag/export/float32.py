"""Thresholds that split the data alike when a reader rounds X to float32, as scikit-learn does."""

import numpy as np

from fastbag.data.derived import N_FOLDS, LevelMeans
from fastbag.export.thresholds import (
    looks_too_fine,
    single,
    splits_by_feature,
    typed_values,
    with_digits,
)
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.nodes import CLOSE_LEFT, CLOSE_RIGHT
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import UNKNOWN
from fastbag.text import listed

_NOISE = 1e-14  # Midpoints that are this close stand for one point of a grid.
_SHORT_DIGITS = 5  # A random threshold can fall beside such a number, which is a likely value.


def thresholds_for_float32(model: FittedModel, X: F64 | None) -> F64:
    """Return each node's threshold, moved by less than a step of float32 where that helps.

    They are right for the rows of X. Without X, they must be right for the rows that each tree
    drew, and for the values that the thresholds suggest. Otherwise it raises.
    """
    forest, harmed = model.require_forest("to_sklearn"), []
    thresholds = forest.thresholds().copy()
    for feature, nodes in splits_by_feature(forest):
        values = _guess(model, feature, nodes) if X is None else X[:, feature]
        if values is None or (moved := _moved(thresholds[nodes], values)) is None:
            harmed.append(feature)
        elif X is None:
            nearest = single(thresholds[nodes])
            thresholds[nodes] = _keeping_sides(moved, nearest, forest.close_sides[nodes])
        else:
            thresholds[nodes] = moved
    if harmed:
        names = np.array(model.schema.feature_names(), object)[harmed]
        raise ValueError(_refusal(listed([*map(repr, names)]), X is not None))
    return thresholds


def _guess(model: FittedModel, feature: int, nodes: I64) -> F64 | None:
    """Return the values that a feature's thresholds must heed, or None if only X can tell."""
    schema, forest = model.schema, model.require_forest("to_sklearn")
    thresholds, close_sides = forest.thresholds()[nodes], forest.close_sides[nodes]
    derived = schema.derived[feature - schema.n_columns] if feature >= schema.n_columns else None
    if isinstance(derived, LevelMeans):
        return derived.table[N_FOLDS]
    if model.saw_float32:
        return np.empty(0)
    if CLOSE_LEFT | CLOSE_RIGHT in close_sides:
        return None
    if UNKNOWN in close_sides and looks_too_fine(model, feature, thresholds):
        return None
    typed = typed_values(distinct := np.unique(thresholds))
    # On a grid, as of times or of scaled whole numbers, the values that a tree did not draw lie
    # on its thresholds. There, pairs of values give the same midpoint but for its last bits.
    is_on_grid = np.append(False, np.diff(distinct) <= _NOISE * np.abs(distinct[1:]))
    is_on_grid |= (distinct % 1 == 0) & (single(distinct) != distinct)
    if not np.isin(single(distinct[is_on_grid]), single(typed)).all():
        return None
    short = with_digits(distinct, _SHORT_DIGITS)
    return np.r_[typed, short[single(short) == single(distinct)]]


def _moved(thresholds: F64, values: F64) -> F64 | None:
    """Return thresholds that part the values alike, rounded or not, or None if there are none."""
    values = np.r_[-np.inf, np.unique(values[~np.isnan(values)]), np.inf]
    above = values.searchsorted(thresholds, "right")
    low, high = single(values[[above - 1, above]]).astype(np.float64)
    fits = np.isfinite(single(np.r_[thresholds, values[1:-1]])).all() and (low < high).all()
    return thresholds.clip(low, np.nextafter(high, -np.inf)) if fits else None


def _keeping_sides(thresholds: F64, nearest: Array, sides: Array) -> F64:
    """Send the float32 that is nearest to each threshold where the rows that round to it went."""
    least = np.where(sides == CLOSE_LEFT, nearest, -np.inf)
    most = np.where(sides == CLOSE_RIGHT, np.nextafter(nearest.astype(np.float64), -np.inf), np.inf)
    return thresholds.clip(least, most)


def _refusal(names: str, of_given_rows: bool) -> str:
    start = "scikit-learn rounds X to float32, which"
    if of_given_rows:
        return (
            f"{start} cannot hold apart the values that this forest splits in {names}. "
            "Round or rescale those and fit again, or use to_onnx, which keeps float64."
        )
    return (
        f"{start} would take values of {names} across the forest's thresholds. Call to_sklearn(X) "
        "to fit the thresholds to those rows, fit on float32, or use to_onnx, which keeps float64."
    )
