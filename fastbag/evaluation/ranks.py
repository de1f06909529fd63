"""Compare several methods over several datasets by their ranks (Demšar, 2006)."""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

from fastbag.kernels.layout import F64

LEVEL = 0.05
_MAX_PERMUTED_RANKS = 200  # With more, the chi-squared distribution is close enough.
_N_PERMUTATIONS = 9999
_RANKED_DIGITS = 12  # Equal models can differ in the last bits of a mean, and should still tie.


class FriedmanTest(NamedTuple):
    """Whether the methods' mean ranks differ by more than chance.

    Attributes
    ----------
    statistic, p_value
        Friedman's statistic, corrected for ties, and its p-value if all methods are equally good.
    critical_difference
        By Nemenyi's test at the 5% level, two mean ranks differ if they are over this far apart.
    """

    statistic: float
    p_value: float
    critical_difference: float


def rank_errors(errors: F64) -> F64:
    """Rank the (datasets, methods) errors in each dataset, from 1. Ties share their mean rank.

    NaN ranks last.
    """
    mantissas, exponents = np.frexp(np.where(np.isnan(errors), np.inf, errors))
    return stats.rankdata(np.ldexp(mantissas.round(_RANKED_DIGITS), exponents), axis=1)


def friedman_test(ranks: F64) -> FriedmanTest:
    """Test the (datasets, methods) ranks. The results are NaN without two of each.

    The p-value of a small table comes from shuffling the ranks within each dataset.
    """
    n_datasets, n_methods = ranks.shape
    if min(ranks.shape) < 2:
        return FriedmanTest(math.nan, math.nan, math.nan)
    quantile = stats.studentized_range.ppf(1 - LEVEL, n_methods, np.inf) / math.sqrt(2)
    critical = float(quantile * math.sqrt(n_methods * (n_methods + 1) / (6 * n_datasets)))
    centred = ranks - (n_methods + 1) / 2
    if not centred.any():
        return FriedmanTest(0.0, 1.0, critical)
    between = (centred.sum(axis=0) ** 2).sum()
    statistic = float((n_methods - 1) * between / (centred**2).sum())
    if ranks.size > _MAX_PERMUTED_RANKS:
        return FriedmanTest(statistic, float(stats.chi2.sf(statistic, n_methods - 1)), critical)
    copies = np.tile(centred, (_N_PERMUTATIONS, 1, 1))
    by_chance = (np.random.default_rng(0).permuted(copies, axis=2).sum(axis=1) ** 2).sum(axis=1)
    p_value = (1 + np.count_nonzero(by_chance >= between)) / (1 + _N_PERMUTATIONS)
    return FriedmanTest(statistic, float(p_value), critical)


def relative_errors(errors: F64, reference: F64) -> F64:
    """Divide (datasets, ...) errors by one for each dataset. Zero over zero counts as 1."""
    reference = reference.reshape(-1, *[1] * (errors.ndim - 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(errors == reference, 1.0, errors / reference)


def geometric_mean(ratios: F64) -> F64:
    """Return the geometric mean over the first axis."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.exp(np.log(ratios).mean(axis=0))


def best_first(ranks: F64, ratios: F64) -> list[int]:
    """Order the methods by mean rank, and equal ones by their errors relative to the best."""
    return np.lexsort([geometric_mean(ratios), ranks.mean(axis=0)]).tolist()


def leave_one_out_ratio(ranks: F64, ratios: F64) -> float:
    """Estimate how the method of the best mean rank compares with the best one on a new dataset.

    Each dataset gets the method that the others choose. The result is the geometric mean of those
    methods' `ratios`, or NaN for a single dataset.
    """
    if len(ranks) < 2:
        return math.nan
    chosen = [
        best_first(np.delete(ranks, k, 0), np.delete(ratios, k, 0))[0] for k in range(len(ranks))
    ]
    return float(geometric_mean(ratios[np.arange(len(ranks)), chosen]))
