"""Paired differences between models that were scored on the same rows, with standard errors.

A difference of scores varies for two reasons, and each has its own estimators:

- The sample of rows. For a mean of per-row losses, `clustered_mean` gives a cluster-robust
  standard error. Across the splits of a cross-validation, `variance_over_rows` uses the corrected
  variance of Nadeau and Bengio (2003).
- The random seed. `tree_effects` estimates this from a single forest, by batch means.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastbag.kernels.layout import F64, I64

_N_SUBENSEMBLES = 9  # The eight batches between them estimate a standard error to about 25%.
_MIN_SUBENSEMBLES = 7
N_TREE_EFFECTS = _N_SUBENSEMBLES - 1
N_ROW_BLOCKS = 10


class Difference(NamedTuple):
    """A mean difference. Its standard error is NaN if it cannot be estimated."""

    mean: float
    standard_error: float

    def exceeds(self, n_standard_errors: float) -> bool:
        """Return whether the mean is more than this many standard errors above zero.

        If the standard error is NaN, any positive mean is enough.
        """
        return bool(self.mean > 0 and not self.mean <= n_standard_errors * self.standard_error)


def paired_difference(differences: F64, clusters: I64, weights: F64 | None = None) -> Difference:
    """Return the weighted mean of per-row differences, with its cluster-robust standard error.

    `clusters` numbers each row's cluster. Rows in the same cluster may be correlated.
    """
    weights = np.ones(len(differences)) if weights is None else weights
    sums, totals = np.bincount(clusters, differences * weights), np.bincount(clusters, weights)
    mean, error = clustered_mean(sums[:, None].astype(float), totals.astype(float))
    return Difference(float(mean[0]), float(error[0]))


def clustered_mean(sums: F64, weights: F64) -> tuple[F64, F64]:
    """Return each column's mean and its cluster-robust standard error (Liang and Zeger, 1986).

    `sums` has the weighted sum s of each cluster's rows, as an (n_clusters, n_columns) array, and
    `weights` has each cluster's total weight w. With G clusters of non-zero weight,

        mean = sum(s) / sum(w)
        standard error**2 = G / (G - 1) * sum((s - w * mean)**2) / sum(w)**2

    The standard error is NaN if G < 2.
    """
    mean = sums.sum(axis=0) / weights.sum()
    count = np.count_nonzero(weights)
    if count < 2:
        return mean, np.full_like(mean, np.nan)
    residuals = (sums - weights[:, None] * mean) / weights.sum()
    scale = np.abs(residuals).max(axis=0, initial=math.ulp(0))  # So that no square overflows.
    return mean, scale * np.sqrt(((residuals / scale) ** 2).sum(axis=0) * count / (count - 1))


def mean_of_replicates(differences: F64) -> Difference:
    """Return the mean of independent differences and its standard error, from the finite ones."""
    finite = differences[np.isfinite(differences)]
    if len(finite) < 2:
        return Difference(float(finite[0]) if len(finite) else math.nan, math.nan)
    return Difference(float(finite.mean()), float(finite.std(ddof=1)) / math.sqrt(len(finite)))


def variance_over_rows(by_split: F64, by_block: F64, overlap: float) -> float:
    """Return the variance of a mean difference of scores that comes from the sample of rows.

    Splits share training rows, so their differences d are correlated. For J splits, the corrected
    variance of Nadeau and Bengio (2003) is

        var(d) * (1 / J + n_test / n_train)

    and no number of splits removes its second term, the `overlap`. A single split uses the
    differences on its blocks of test rows instead.
    """
    if len(by_split) == 1:
        return mean_of_replicates(by_block).standard_error ** 2
    return float(np.var(by_split, ddof=1)) * (1 / len(by_split) + overlap)


def row_blocks(clusters: I64) -> I64:
    """Assign the clusters at random to `N_ROW_BLOCKS` blocks, and return each row's block.

    A score such as AUC is not a mean over the rows, so `clustered_mean` does not apply to it. Its
    standard error comes from its spread over these blocks.
    """
    codes = np.unique(clusters, return_inverse=True)[1]
    return np.random.default_rng(0).permutation(codes.max() + 1)[codes] % N_ROW_BLOCKS


@functools.lru_cache(maxsize=64)
def subensemble_sizes(tree_counts: tuple[int, ...]) -> list[int]:
    """Return the ascending sizes of the subensembles whose scores `tree_effects` needs.

    A subensemble is the first few trees of a forest. There are up to nine, from a quarter of the
    forest to all of it, or none if the forest has fewer than three trees.

    `tree_counts` are the ascending sizes that are scored in any case, ending with the forest's.
    If enough of them are in that range, the sizes are chosen among them, which costs nothing.
    """
    n_trees = tree_counts[-1]
    choices: Sequence[int] = [count for count in tree_counts if count >= n_trees // 4]
    if len(choices) < _MIN_SUBENSEMBLES:
        choices = range(max(n_trees // 4, 1), n_trees + 1)
    indices = np.unique(np.linspace(0, len(choices) - 1, _N_SUBENSEMBLES).round().astype(int))
    return [choices[index] for index in indices] if len(indices) > 2 else []


def tree_effects(sizes: list[int], scores: F64) -> F64:
    """Return terms whose sum of squares estimates the variance of a forest's score over seeds.

    This is the method of batch means. `scores` are those of the first `sizes` trees. To first
    order, the score of t trees is

        score(t) = constant + bias / t + (e[1] + ... + e[t]) / t

    where e[i] is the independent contribution of tree i. So t * score(t) has independent
    increments, in which the bias cancels. For batch k, of the b[k] trees between two sizes, let
    m[k] be the increment divided by b[k], and let m be that for all K batches together. Then

        effect[k] = (m[k] - m) * sqrt(b[k] / ((K - 1) * T))

    and the squares add up to an estimate of var(e) / T, for the full forest of T trees. The result
    is padded with zeros to `N_TREE_EFFECTS`. The terms keep their signs, so that those of two
    forests can be subtracted to get the variance of a paired difference.
    """
    totals, batches = np.array(sizes) * scores, np.diff(sizes)
    deviations = np.diff(totals) / batches - (totals[-1] - totals[0]) / batches.sum()
    effects = np.zeros(N_TREE_EFFECTS)
    effects[: len(batches)] = deviations * np.sqrt(batches / ((len(batches) - 1) * sizes[-1]))
    return effects


@dataclass(frozen=True)
class Replicates:
    """The repeated scores of one setting of a sweep, from which standard errors are estimated.

    Results that users pickle hold this class, so its module, name and fields must not change.

    Attributes
    ----------
    by_split
        The score on each split.
    overlap
        The ratio n_test / n_train of a split, for the correction of Nadeau and Bengio.
    by_block
        The score on each block of test rows. It is used if there is only one split.
    by_seed
        The score with each seed.
    tree_effects
        The result of `tree_effects`, or NaN if it is unknown.
    n_trees
        The size of the forest that was scored.
    """

    by_split: F64
    overlap: float
    by_block: F64
    by_seed: F64
    tree_effects: F64
    n_trees: int

    @property
    def covers_seeds(self) -> bool:
        """Whether the standard error includes the variance over seeds."""
        return len(self.by_seed) > 1 or bool(np.isfinite(self.tree_effects).all())

    def standard_error(self, other: "Replicates") -> float:
        """Return the standard error of the difference between two settings' scores.

        It adds the variances over new rows and over new seeds, and is NaN if neither is known.
        """
        by_split, by_block = self.by_split - other.by_split, self.by_block - other.by_block
        over_rows = variance_over_rows(by_split, by_block, self.overlap)
        variances = [over_rows, self._variance_over_seeds(other)]
        return math.nan if np.isnan(variances).all() else math.sqrt(np.nansum(variances))

    def _variance_over_seeds(self, other: "Replicates") -> float:
        """Return the variance of the mean difference that comes from the seed.

        All splits use the same seeds, so the spread over splits shows little of this. It is the
        larger of two estimates: by batch means, and by the spread over the seeds that were run. The
        latter alone is not trusted, because a few seeds can agree by chance.
        """
        if self.n_trees == other.n_trees:  # The batches then have the same bags, and are paired.
            over_batches = np.sum((self.tree_effects - other.tree_effects) ** 2)
        else:
            over_batches = np.sum(self.tree_effects**2) + np.sum(other.tree_effects**2)
        over_seeds = math.nan
        if len(self.by_seed) == len(other.by_seed):
            over_seeds = mean_of_replicates(self.by_seed - other.by_seed).standard_error ** 2
        return float(np.fmax(over_batches, over_seeds))
