"""The standard error of a bagged prediction over training sets, by the jackknife.

Let N be the number of times that a bag draws one unit, which is a row or a group, and let t be the
prediction of that bag's member. Over training sets, the mean of infinitely many members has about
the variance `sum over the units of cov(g(N), t)**2`. Wager, Hastie and Efron (2014) give two forms:

    infinitesimal jackknife:    g(N) = N
    jackknife-after-bootstrap:  g(N) = -[N == 0] / P(N == 0)

They agree for a linear statistic. To a deep tree it matters more whether a row is drawn than how
often, and then the first is too low and the second too high. So with replacement, g is a weighted
mean of the two. Without replacement it is the second.

With B members, each squared covariance includes the noise of its own estimate. That bias comes from
the product of each member with itself, so those products are left out. The rest is unbiased, but it
can be negative. As a fraction r of its upper bound, which is var(g) * var(t), it has about the
variance `2 * n_units / B**2 + 4 * r / B`. We report the posterior mean of r under that noise and a
log-uniform prior. So no result is negative, and none depends on the other rows of X.
"""

import math
from functools import cached_property

import numpy as np
from scipy.special import softmax

from fastbag.data.arrays import EncodedX, slices
from fastbag.data.features import take_encoded_rows
from fastbag.kernels.layout import F64, Array
from fastbag.model.bags import BagSampler
from fastbag.model.boosted import BoostedMembers
from fastbag.model.fitted import FittedModel
from fastbag.parallel.progress import Progress
from fastbag.text import counted
from fastbag.warning import warn

# These three were chosen on benchmarks/standard_errors.py.
_FRACTIONS = np.geomspace(0.005, 1, 64)  # The support of the prior.
_MAX_NOISE = 0.05  # With more noise than this in the fraction, the prior starts to decide.
_JACKKNIFE_WEIGHT = 0.6  # For a unit that is drawn once on average. Heavier ones are seldom absent.
_MIN_MEMBERS = 3
_MAX_DENSE_VALUES = 16  # With more classes, a table of every node's shares would be too large.
_CELLS_PER_BLOCK = 1 << 21


class _BagCounts:
    """The centred g(N) of each unit in each bag.

    Its products are in single precision, which halves their time. The rounding is far below the
    noise of the estimate.

    Attributes
    ----------
    n_units
        The number of units.
    variance, n_effective
        The variance of a unit's g, and the number of units that have it. If the variances differ,
        as they do with weights, the larger ones count for more.
    """

    def __init__(self, model: FittedModel, n_predictions: int) -> None:
        bags, groups, n_members = model.row_bags, model.groups, len(model.members)
        units = slice(None) if groups is None else np.unique(groups, return_index=True)[1]
        factors = sum(_factors(s) * (part.stop - part.start) for part, s in bags.parts)
        of_count, of_absence, variances = np.asarray(factors / n_members)[:, units]
        self._of_count, self._of_absence = (
            of_count.astype(np.float32),
            of_absence.astype(np.float32),
        )
        self.variance, self.n_units = (variances**2).sum() / variances.sum(), len(variances)
        self.n_effective, n_units = variances.sum() / self.variance, self.n_units
        batches = (counts[:, units] for _, counts in bags.batches(n_members, n_members))
        self._counts = np.concatenate([c.astype(np.min_scalar_type(c.max())) for c in batches])
        self._blocks = slices(n_units, _CELLS_PER_BLOCK // n_members + 1)
        squares = (np.square(self._centred(block)) for block in self._blocks)
        self._norms = sum(block.sum(axis=1, dtype=float) for block in squares)
        self._uses_gram = n_members * (n_units + n_predictions) < n_units * n_predictions

    def _centred(self, units: slice) -> Array:
        counts = self._counts[:, units].astype(np.float32)
        g = counts * self._of_count[units] - (counts == 0) * self._of_absence[units]
        return np.asarray(g - g.mean(axis=0))

    @cached_property
    def _gram(self) -> Array:
        """The inner products of the bags, with which a row's cost does not grow with the units."""
        return np.asarray(sum(block @ block.T for block in map(self._centred, self._blocks)))

    def fractions(self, z: F64) -> F64:
        """Return the unbiased estimates of r, for standardised (n_rows, n_members) predictions."""
        n_members, singles = z.shape[1], z.astype(np.float32)
        if self._uses_gram:
            totals = np.einsum("rm,rm->r", singles @ self._gram, z)
        else:
            products = (singles @ self._centred(block) for block in self._blocks)
            totals = sum(np.square(product).sum(axis=1, dtype=float) for product in products)
        own = z**2 @ self._norms * n_members / (n_members - 1)
        return np.asarray((totals - own) / ((n_members - 1) ** 2 * self.variance))


def _factors(sampler: BagSampler) -> F64:
    """Return three rows: each training row's factors of N and of -[N == 0] in g, and var(g)."""
    fixed, expected = sampler.fixed_counts, sampler.expected_counts()
    if fixed is not None or expected is None:
        mean = sampler.strata[0].draws / sampler.strata[0].size if fixed is None else fixed.mean()
        expected = np.full(sampler.n_rows, mean)
    if sampler.replace if fixed is None else fixed.max() > 1:
        absent = np.exp(-expected)  # N is about Poisson.
        b = _JACKKNIFE_WEIGHT * np.exp(np.minimum(expected, 1))
        a = 1 - b * absent
        return np.array([a, b, a * expected * (a + 2 * b * absent) + b**2 * absent * (1 - absent)])
    if expected.max() >= 1:
        raise ValueError(
            "predict_standard_error needs bags that can leave out any row. Fit with "
            "bootstrap=True, or with a smaller max_samples."
        )
    return np.array([np.zeros(len(expected)), 1 / (1 - expected), expected / (1 - expected)])


def standard_errors(model: FittedModel, X: EncodedX, n_jobs: int | None, report: Progress) -> F64:
    """Return the (n_rows, n_values) standard errors. Warn if there are too few members."""
    _check_model(model)
    n_members, n_values = len(model.members), model.outputs.n_values
    values = [1] if model.outputs.is_binary else range(n_values)
    bags = _BagCounts(model, X.shape[0] * len(values))
    noise = math.sqrt(2 * bags.n_effective) / n_members
    if noise > _MAX_NOISE:
        needed = math.ceil(n_members * noise / _MAX_NOISE / 100) * 100
        units = counted(bags.n_units, "row" if model.groups is None else "group")
        if n_members < _MIN_MEMBERS:
            raise ValueError(f"Standard errors need about {needed:,} trees, not {n_members}.")
        warn(
            f"These standard errors are only rough: {units} need about {needed:,} trees, and the "
            f"model has {n_members:,}. Raise n_estimators."
        )
    variances = noise**2 + 4 * _FRACTIONS / n_members
    errors = np.empty((X.shape[0], n_values))
    node_values = model.forest.values() if model.forest and n_values <= _MAX_DENSE_VALUES else None
    for rows in slices(len(errors), _CELLS_PER_BLOCK // (n_members * n_values) + 1):
        block = take_encoded_rows(X, np.arange(rows.start, rows.stop))
        by_member = _member_predictions(model, block, node_values, n_jobs)
        for value in values:
            z, deviations = _standardise(by_member[:, :, value])
            distances = (bags.fractions(z)[:, None] - _FRACTIONS) ** 2 / variances
            fractions = softmax(-(distances + np.log(variances)) / 2, axis=1) @ _FRACTIONS
            # A refit also draws other bags, which adds the variance of a mean of the members.
            errors[rows, value] = deviations * np.sqrt(fractions * bags.variance + 1 / n_members)
        report(rows.stop - rows.start)
    return errors[:, [1, 1]] if model.outputs.is_binary else errors


def _check_model(model: FittedModel) -> None:
    if model.search_results or isinstance(model.members, BoostedMembers):
        raise ValueError(
            "predict_standard_error needs a plain mean of members on independent bags. It cannot "
            "account for tuning, calibration or boosting. Use a random forest, or predict_interval."
        )
    groups = [sampler.groups for _, sampler in model.row_bags.parts]
    has_same_rows = len(model.checksums) <= 1 and len(model.row_bags.row_counts()) == 1
    if not (has_same_rows and all(np.array_equal(g, groups[0]) for g in groups)):  # type: ignore[arg-type]
        raise ValueError("predict_standard_error needs warm starts on the same rows and groups.")


def _member_predictions(
    model: FittedModel, X: EncodedX, node_values: F64 | None, n_jobs: int | None
) -> F64:
    """Return the (n_rows, n_members, n_values) predictions. `node_values` are a forest's."""
    members, forest = model.members, model.forest
    if forest is not None and node_values is not None:
        return node_values.take(forest.leaves(X, n_jobs) + forest.roots, axis=0)
    by_member = np.zeros((len(members), X.shape[0], members.n_values))
    for member, sums in zip(slices(len(members), 1), by_member, strict=True):
        members.add_predictions(sums, X, member, n_jobs)
    return by_member.swapaxes(0, 1)


def _standardise(predictions: F64) -> tuple[F64, F64]:
    """Return each row's z-scores and its standard deviation, without squaring a large number."""
    z = predictions - predictions.mean(axis=1, keepdims=True)
    scales = np.abs(z).max(axis=1, keepdims=True)
    z /= np.where(scales > 0, scales, 1)
    deviations = np.sqrt(np.einsum("rm,rm->r", z, z) / z.shape[1])[:, None]
    z /= np.where(deviations > 0, deviations, 1)
    return z, (scales * deviations)[:, 0]
