"""Turn sampling parameters and weights into a recipe for bags."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from fastbag.engine.arrays import MAX_DRAWS, check_limit, frozen
from fastbag.engine.bags import FEATURE_STREAM, Bags, Stratum
from fastbag.estimators.column import Cells
from fastbag.kernels.layout import F64, I64, Array


def read_weights(sample_weight: Any, n_rows: int) -> F64 | None:
    """Return valid weights with the greatest at one, or None if they are all equal."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, np.float64)
    if weights.ndim and weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    if not np.isfinite(weights).all():
        raise ValueError("sample_weight contains NaN or infinity.")
    if weights.min() < 0:
        raise ValueError("Negative values in sample_weight or class_weight are not allowed.")
    if weights.max() == 0:
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return None if weights.min() == weights.max() else weights / weights.max()


def combine_weights(first: F64 | None, second: F64 | None) -> F64 | None:
    if second is None:
        return first
    return read_weights(second if first is None else first * second, len(second))


def portion(amount: float | None, total: int) -> int:
    """Return a count as it is, and a fraction of `total` rounded down, but at least one."""
    if amount is None or isinstance(amount, Integral):
        return total if amount is None else int(amount)
    return max(math.floor(float(str(amount)) * total * (1 + 1e-14)), 1)  # 0.29 * 100 is 28.999...


def plan_bags(
    seed: int,
    n_rows: int,
    max_samples: float | None,
    replace: bool,
    weights: F64 | None,
    groups: Any,
    labels: F64 | None,
) -> tuple[Bags, F64 | None]:
    """Return the bags, stratified if there are `labels`, and the weights left for the criterion."""
    unit_of_row = None if groups is None else _number_groups(groups, n_rows)
    n_units = n_rows if unit_of_row is None else int(unit_of_row.max()) + 1
    draws = portion(max_samples, n_units)
    check_limit(draws, MAX_DRAWS, "draws for each bag (max_samples)")
    if not replace and draws > n_units:
        raise ValueError(
            f"Effective max_samples={draws} must be <= n_samples={n_units} "
            "to be able to sample without replacement."
        )
    odds = weights
    if weights is not None and unit_of_row is not None:
        odds = np.bincount(unit_of_row, weights) / np.bincount(unit_of_row)
    if replace and weights is not None and odds is not None:
        # A group is drawn by its mean weight. Its rows' differences stay in the criterion.
        within = None if unit_of_row is None else weights / np.where(odds, odds, 1)[unit_of_row]
        weights = read_weights(within, n_rows)

    # Rows of no weight are left out of a partial draw, so that no bag is made of them alone.
    usable = None
    if odds is not None and not replace and draws < n_units and not odds.all():
        usable = np.flatnonzero(odds)
        draws = min(draws, len(usable))
    if labels is not None:
        strata = _stratify(
            _label_units(labels, unit_of_row), usable, odds if replace else None, draws
        )
    else:
        strata = [
            Stratum.of(n_units if usable is None else usable, draws, odds if replace else None)
        ]
    return Bags(seed, n_units, strata, replace, unit_of_row), weights


def given_bags(seed: int, inbag: Any, n_rows: int, n_trees: int, weights: F64 | None) -> Bags:
    """Return the bags of an `inbag` array."""
    counts = np.asarray(inbag)
    if counts.shape != (n_rows, n_trees):
        raise ValueError(
            f"inbag has shape {counts.shape}, not (rows, trees) = {(n_rows, n_trees)}."
        )
    if counts.dtype.kind not in "biuf" or not ((counts >= 0) & (counts == np.rint(counts))).all():
        raise ValueError("inbag must hold draw counts: whole numbers, zero or more.")
    check_limit(
        counts.sum(axis=0, dtype=np.float64).max(), MAX_DRAWS, "draws for one tree in inbag"
    )
    filled = (counts if weights is None else counts[weights > 0]).any(axis=0)
    if not filled.all():
        raise ValueError(f"inbag gives tree {filled.argmin()} no row of positive weight.")
    return Bags(seed, n_rows, given=frozen(counts.T.astype(np.int32, order="C")))


def plan_features(seed: int, n_features: int, max_features: float, replace: bool) -> Bags | None:
    """Return each member's draw of features, or None if every member gets them all."""
    draws = portion(max_features, n_features)
    if draws > n_features:
        raise ValueError(f"max_features must be <= n_features, but {draws} > {n_features}.")
    if draws == n_features and not replace:
        return None
    return Bags(seed, n_features, [Stratum.of(n_features, draws)], replace, stream=FEATURE_STREAM)


def _number_groups(groups: Any, n_rows: int) -> I64:
    names = np.asarray(groups)
    if names.shape != (n_rows,):
        raise ValueError(f"groups has shape {names.shape}, but X has {n_rows} rows.")
    if Cells.of_array(names).missing.any():
        raise ValueError("groups contains a missing value. Give each such row a group of its own.")
    return np.unique(names.astype(str) if names.dtype == object else names, return_inverse=True)[1]


def _label_units(labels: F64, unit_of_row: I64 | None) -> I64:
    """Number the classes, or with several outputs their combinations, and return each unit's."""
    classes = np.unique(labels, axis=0, return_inverse=True)[1].reshape(-1)
    if unit_of_row is None:
        return classes
    of_unit = np.empty(unit_of_row.max() + 1, np.int64)
    of_unit[unit_of_row] = classes
    if (of_unit[unit_of_row] != classes).any():
        raise ValueError(
            "stratify=True cannot keep class shares when a group holds several classes."
        )
    return of_unit


def _stratify(classes: I64, usable: I64 | None, odds: F64 | None, draws: int) -> list[Stratum]:
    units = np.arange(len(classes)) if usable is None else usable
    units = units[np.argsort(classes[units], kind="stable")]
    members = np.split(units, np.flatnonzero(np.diff(classes[units])) + 1)
    sizes = np.array([len(part) if odds is None else odds[part].sum() for part in members])
    quotas = _apportion(sizes, draws)
    return [
        Stratum.of(part, int(quota), None if odds is None else odds[part])
        for part, quota in zip(members, quotas, strict=True)
        if quota
    ]


def _apportion(sizes: Array, draws: int) -> I64:
    """Share out draws by largest remainder, with at least one for every class that has weight."""
    if draws < np.count_nonzero(sizes):
        raise ValueError(
            f"stratify=True needs a draw for each of {np.count_nonzero(sizes)} classes, "
            f"but max_samples gives {draws}."
        )
    exact = sizes * draws / sizes.sum()
    quotas = np.maximum(np.floor(exact), sizes > 0).astype(np.int64)
    while (spare := draws - quotas.sum()) != 0:
        if spare > 0:
            quotas[np.argmax(exact - quotas)] += 1
        else:
            quotas[np.argmax(np.where(quotas > 1, quotas - exact, -np.inf))] -= 1
    return quotas
