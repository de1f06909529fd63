"""Turn sampling parameters and weights into a recipe for bags."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from fastbag.data.arrays import MAX_DRAWS, check_limit, readonly
from fastbag.data.columns.cells import Cells
from fastbag.data.dataset import Dataset
from fastbag.kernels.layout import F64, I32, I64, Array
from fastbag.model.bags import FEATURE_STREAM, BagSampler, Stratum
from fastbag.training.weights import balance_classes, class_weights, combine_weights, read_weights

_SHARE_TOLERANCE = 1e-14  # 0.29 * 100 is 28.999...


@dataclass(frozen=True, eq=False)
class Sampling:
    """All that is random or weighted in a fit, whichever engine fits the members."""

    seed: int
    rows: BagSampler
    features: BagSampler | None  # None if every member gets them all.
    weights: F64 | None  # In the criterion.
    balance: bool  # Weigh the classes of each bag equally.

    def criterion_weights(self, targets: F64, counts: I32) -> F64 | None:
        """Return what multiplies the counts of one bag."""
        return balance_classes(self.weights, targets, counts) if self.balance else self.weights


@dataclass(frozen=True, eq=False)
class SamplingSettings:
    """How many members to fit, and how each one's rows and features are drawn and weighted."""

    seed: int
    n_members: int
    bootstrap: bool = True
    max_samples: float | None = None
    stratify: bool | str = False
    bootstrap_features: bool = False
    max_features: float = 1.0
    class_weight: Any = None
    sample_weight: Any = None
    groups: Any = None
    inbag: Any = None

    def leaves_rows_out(self, dataset: Dataset) -> bool:
        """Return whether there are out-of-bag rows."""
        if self.bootstrap or self.inbag is not None:
            return True
        return self.draws(dataset).rows.is_partial

    def draws(self, dataset: Dataset) -> Sampling:
        """Check the plan against the data, and return what it comes to."""
        balance = self.class_weight == "balanced_subsample" and self.bootstrap
        weights = read_weights(self.sample_weight, dataset.n_rows)
        if not isinstance(self.class_weight, str):
            weights = combine_weights(weights, class_weights(self.class_weight, dataset))
        elif not balance:
            weights = combine_weights(weights, balance_classes(None, dataset.targets, weights))
        if self.inbag is None:
            rows, weights = _plan_rows(self, dataset, weights)
        elif self.groups is None and not self.stratify:
            rows = _given_rows(self, dataset.n_rows, weights)
        else:
            raise ValueError("inbag replaces the draw, so it cannot go with groups or stratify.")
        return Sampling(self.seed, rows, _plan_features(self, dataset.n_features), weights, balance)


def _portion(amount: float | None, total: int) -> int:
    """Return a count as it is, and a fraction of `total` rounded down, but at least one."""
    if amount is None or isinstance(amount, Integral):
        return total if amount is None else int(amount)
    return max(math.floor(float(str(amount)) * total * (1 + _SHARE_TOLERANCE)), 1)


def _plan_rows(
    plan: SamplingSettings, dataset: Dataset, weights: F64 | None
) -> tuple[BagSampler, F64 | None]:
    """Return the bags, and the weights that are left for the criterion."""
    n_rows, replace = dataset.n_rows, plan.bootstrap
    unit_of_row = number_groups(plan.groups, n_rows)
    n_units = n_rows if unit_of_row is None else int(unit_of_row.max()) + 1
    draws = _portion(plan.max_samples, n_units)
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
    odds = odds if replace else None
    if plan.stratify:
        strata = _stratify(plan, _label_units(dataset.targets, unit_of_row), usable, odds, draws)
    else:
        strata = [Stratum.of(n_units if usable is None else usable, draws, odds)]
    return BagSampler(plan.seed, n_units, strata, replace, unit_of_row), weights


def _given_rows(plan: SamplingSettings, n_rows: int, weights: F64 | None) -> BagSampler:
    counts, n_trees = np.asarray(plan.inbag), plan.n_members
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
    return BagSampler(plan.seed, n_rows, given=readonly(counts.T.astype(np.int32, order="C")))


def _plan_features(plan: SamplingSettings, n_features: int) -> BagSampler | None:
    draws, replace = _portion(plan.max_features, n_features), plan.bootstrap_features
    if draws > n_features:
        raise ValueError(f"max_features must be <= n_features, but {draws} > {n_features}.")
    if draws == n_features and not replace:
        return None
    strata = [Stratum.of(n_features, draws)]
    return BagSampler(plan.seed, n_features, strata, replace, stream=FEATURE_STREAM)


def number_groups(groups: Any, n_rows: int) -> I64 | None:
    if groups is None:
        return None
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
        raise ValueError("stratify cannot keep class shares when a group holds several classes.")
    return of_unit


def _stratify(
    plan: SamplingSettings, classes: I64, usable: I64 | None, odds: F64 | None, draws: int
) -> list[Stratum]:
    units = np.arange(len(classes)) if usable is None else usable
    units = units[np.argsort(classes[units], kind="stable")]
    members = np.split(units, np.flatnonzero(np.diff(classes[units])) + 1)
    sizes = np.array([len(part) if odds is None else odds[part].sum() for part in members])
    if plan.stratify == "balanced":
        rarest = min(len(part) for part, size in zip(members, sizes, strict=True) if size)
        sizes = (sizes > 0) * rarest
        draws = _portion(plan.max_samples, int(sizes.sum()))
        if not plan.bootstrap and draws > sizes.sum():
            raise ValueError(
                f'stratify="balanced" can draw {sizes.sum()} rows without replacement, not {draws}.'
            )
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
            f"stratify needs a draw for each of {np.count_nonzero(sizes)} classes, "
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
