"""Work out how each member's rows and features are drawn, and how its rows are weighted.

The *unit* that is drawn is a row, or a whole group of rows if the user gave groups. When units
are drawn with replacement, weights become draw probabilities, as in scikit-learn. Without
replacement they weight the rows in the split criterion.
"""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from fastbag.data.arrays import MAX_DRAWS, check_limit, readonly
from fastbag.kernels.layout import F64, I32, I64, Array
from fastbag.model.bags import FEATURE_STREAM, BagSampler, Stratum
from fastbag.training.training_set import TrainingSet
from fastbag.training.weights import balance_classes, class_weights, combine_weights, read_weights

_FRACTION_TOLERANCE = 1e-14  # 0.29 * 100 is 28.999..., and should still give 29 rows.


@dataclass(frozen=True, eq=False)
class SamplingSettings:
    """How many members to fit and how to draw their bags, under the estimators' parameter names."""

    seed: int
    n_members: int
    bootstrap: bool = True
    max_samples: float | None = None
    stratify: bool | str = False
    bootstrap_features: bool = False
    max_features: float = 1.0  # For each member, as in bagging, and not for each node.
    class_weight: Any = None
    n_folds: int = 0  # If not 0, each bag leaves out one fold, in place of a random draw.


@dataclass(frozen=True, eq=False)
class Sampling:
    """The bags and weights of one fit. They are the same whichever engine fits the members."""

    seed: int
    rows: BagSampler
    features: BagSampler | None  # None if every member gets all features.
    weights: F64 | None  # Those that weight the criterion, and are not draw probabilities.
    balance: bool  # Whether the classes get equal total weight within each bag.

    def criterion_weights(self, targets: F64, counts: I32) -> F64 | None:
        """Return the row weights that multiply the draw counts of one bag."""
        return balance_classes(self.weights, targets, counts) if self.balance else self.weights


def plan_sampling(rows: TrainingSet, settings: SamplingSettings) -> Sampling:
    """Check the settings against the data, and return the bags and weights that they describe."""
    dataset, weights = rows.dataset, rows.weights
    balance = settings.class_weight == "balanced_subsample" and settings.bootstrap
    if not isinstance(settings.class_weight, str):
        weights = combine_weights(weights, class_weights(settings.class_weight, dataset))
    elif not balance:
        weights = combine_weights(weights, balance_classes(None, dataset.targets, weights))
    if rows.inbag is None and settings.n_folds:
        row_sampler = _fold_sampler(rows, settings, weights)
    elif rows.inbag is None:
        row_sampler, weights = _row_sampler(rows, settings, weights)
    elif rows.groups is None and not settings.stratify:
        row_sampler = _inbag_sampler(rows, settings, weights)
    else:
        raise ValueError("inbag replaces the draw, so it cannot go with groups or stratify.")
    feature_sampler = _feature_sampler(settings, dataset.n_features)
    return Sampling(settings.seed, row_sampler, feature_sampler, weights, balance)


def _count_draws(amount: float | None, total: int) -> int:
    """Return an int as it is, and a float as that fraction of `total`, but at least one."""
    if amount is None:
        return total
    if isinstance(amount, Integral):
        return int(amount)
    return max(math.floor(amount * total * (1 + _FRACTION_TOLERANCE)), 1)


def _row_sampler(
    rows: TrainingSet, settings: SamplingSettings, weights: F64 | None
) -> tuple[BagSampler, F64 | None]:
    """Return the sampler of rows, and the weights that are left for the criterion."""
    n_rows, groups, replace = rows.dataset.n_rows, rows.groups, settings.bootstrap
    n_units = n_rows if groups is None else int(groups.max()) + 1
    n_draws = _count_draws(settings.max_samples, n_units)
    check_limit(n_draws, MAX_DRAWS, "draws for each bag (max_samples)")
    if not replace and n_draws > n_units:
        raise ValueError(
            f"Effective max_samples={n_draws} must be <= n_samples={n_units} "
            "to be able to sample without replacement."
        )
    drawable = probabilities = None  # By default all units, equally likely.
    if weights is not None:
        unit_weights = weights
        if groups is not None:
            unit_weights = np.bincount(groups, weights) / np.bincount(groups)
        if replace and groups is None:
            probabilities, weights = unit_weights, None
        elif replace:
            # A group is drawn by its mean weight. Differences within it weight the criterion.
            probabilities, divisors = unit_weights, np.where(unit_weights, unit_weights, 1)
            weights = read_weights(weights / divisors[groups], n_rows)
        elif n_draws < n_units and not unit_weights.all():
            # Units of zero weight are never drawn, so that no bag consists of them alone.
            drawable = np.flatnonzero(unit_weights)
            n_draws = min(n_draws, len(drawable))
    if settings.stratify:
        by_class = _units_by_class(rows.dataset.targets, groups, drawable)
        strata = _stratify(settings, by_class, probabilities, n_draws)
    else:
        strata = [Stratum.of(n_units if drawable is None else drawable, n_draws, probabilities)]
    return BagSampler(settings.seed, n_units, strata, replace, groups), weights


def _fold_sampler(rows: TrainingSet, settings: SamplingSettings, weights: F64 | None) -> BagSampler:
    """Return a sampler whose bags each leave out one fold of the units that have weight.

    Each class is spread evenly over the folds. A group counts under the class of one of its rows.
    """
    dataset, groups = rows.dataset, rows.groups
    units = np.arange(dataset.n_rows) if groups is None else groups
    labels = np.zeros((units.max() + 1, 1))
    if dataset.outputs.classes:
        labels[units, 0] = dataset.targets[:, 0]
    drawable = np.flatnonzero(np.bincount(units, weights))
    by_class = _units_by_class(labels, None, drawable) if labels.any() else [drawable]
    strata = [Stratum.of(part, len(part)) for part in by_class]
    if len(by_class[0]) == len(labels):
        strata = [Stratum.of(len(labels), len(labels))]
    n_folds = min(settings.n_folds, len(drawable)) if len(drawable) > 1 else 0
    return BagSampler(settings.seed, len(labels), strata, False, groups, n_folds=n_folds)


def _inbag_sampler(
    rows: TrainingSet, settings: SamplingSettings, weights: F64 | None
) -> BagSampler:
    """Validate the user's draw counts, and return a sampler that gives just those."""
    counts, shape = np.asarray(rows.inbag), (rows.dataset.n_rows, settings.n_members)
    if counts.shape != shape:
        raise ValueError(f"inbag has shape {counts.shape}, not (rows, trees) = {shape}.")
    if counts.dtype.kind not in "biuf" or not ((counts >= 0) & (counts == np.rint(counts))).all():
        raise ValueError("inbag must hold draw counts: whole numbers, zero or more.")
    largest_bag = counts.sum(axis=0, dtype=np.float64).max()
    check_limit(largest_bag, MAX_DRAWS, "draws for one tree in inbag")
    has_rows = (counts if weights is None else counts[weights > 0]).any(axis=0)
    if not has_rows.all():
        raise ValueError(f"inbag gives tree {has_rows.argmin()} no row of positive weight.")
    by_member = readonly(counts.T.astype(np.int32, order="C"))
    return BagSampler(settings.seed, shape[0], fixed_counts=by_member)


def _feature_sampler(settings: SamplingSettings, n_features: int) -> BagSampler | None:
    """Return the sampler of each member's features (the random subspace method), if any."""
    n_draws, replace = _count_draws(settings.max_features, n_features), settings.bootstrap_features
    if n_draws > n_features:
        raise ValueError(f"max_features must be <= n_features, but {n_draws} > {n_features}.")
    if n_draws == n_features and not replace:
        return None
    strata = [Stratum.of(n_features, n_draws)]
    return BagSampler(settings.seed, n_features, strata, replace, stream=FEATURE_STREAM)


def _units_by_class(labels: F64, groups: I64 | None, drawable: I64 | None) -> list[I64]:
    """Return each class's drawable units. With several outputs, a class is a tuple of labels."""
    axis = 0 if labels.shape[1] > 1 else None  # Without an axis, the sort is far faster.
    classes = row_classes = np.unique(labels, axis=axis, return_inverse=True)[1].reshape(-1)
    if groups is not None:
        classes = np.empty(groups.max() + 1, np.int64)
        classes[groups] = row_classes
        if (classes[groups] != row_classes).any():
            raise ValueError(
                "stratify cannot keep class shares when a group holds several classes."
            )
    units = np.arange(len(classes)) if drawable is None else drawable
    units = units[np.argsort(classes[units], kind="stable")]
    return np.split(units, np.flatnonzero(np.diff(classes[units])) + 1)


def _stratify(
    settings: SamplingSettings, by_class: list[I64], probabilities: F64 | None, n_draws: int
) -> list[Stratum]:
    """Return one stratum for each class, with draws in proportion to its size or its weight.

    "balanced" draws from every class as many units as the rarest has, which gives the balanced
    random forest of Chen, Liaw and Breiman (2004).
    """
    sizes = np.array(
        [len(part) if probabilities is None else probabilities[part].sum() for part in by_class]
    )
    if settings.stratify == "balanced":
        rarest = min(len(part) for part, size in zip(by_class, sizes, strict=True) if size)
        sizes = np.where(sizes > 0, rarest, 0)
        n_draws = _count_draws(settings.max_samples, int(sizes.sum()))
        if not settings.bootstrap and n_draws > sizes.sum():
            raise ValueError(
                f'stratify="balanced" can draw {sizes.sum()} rows without replacement, '
                f"not {n_draws}."
            )
    return [
        Stratum.of(part, int(quota), None if probabilities is None else probabilities[part])
        for part, quota in zip(by_class, _apportion(sizes, n_draws), strict=True)
        if quota
    ]


def _apportion(sizes: Array, n_draws: int) -> I64:
    """Divide the draws by the largest remainder method. Each non-empty class gets at least one."""
    if n_draws < np.count_nonzero(sizes):
        raise ValueError(
            f"stratify needs a draw for each of {np.count_nonzero(sizes)} classes, "
            f"but max_samples gives {n_draws}."
        )
    exact = sizes * n_draws / sizes.sum()
    quotas = np.maximum(np.floor(exact), sizes > 0).astype(np.int64)
    while quotas.sum() < n_draws:
        quotas[np.argmax(exact - quotas)] += 1
    while quotas.sum() > n_draws:
        quotas[np.argmax(np.where(quotas > 1, quotas - exact, -np.inf))] -= 1
    return quotas
