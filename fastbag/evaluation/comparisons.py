"""Differences between models that were scored on the same rows, with their standard errors."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastbag.kernels.layout import F64, I64

_SUBENSEMBLES = 9  # Their eight increments estimate a standard error to about a quarter.
_FEWEST_SUBENSEMBLES = 7
N_TREE_EFFECTS = _SUBENSEMBLES - 1
N_ROW_BLOCKS = 10


class Difference(NamedTuple):
    mean: float
    standard_error: float  # NaN if it cannot be estimated.

    def exceeds(self, standard_errors: float) -> bool:
        """Return whether the mean is this far above zero, or with no standard error above it."""
        return bool(self.mean > 0 and not self.mean <= standard_errors * self.standard_error)


def paired_difference(differences: F64, clusters: I64, weights: F64 | None = None) -> Difference:
    """Return the mean of the rows' differences. Rows of one cluster may be correlated."""
    weights = np.ones(len(differences)) if weights is None else weights
    sums, totals = np.bincount(clusters, differences * weights), np.bincount(clusters, weights)
    mean, error = clustered_mean(sums[:, None].astype(float), totals.astype(float))
    return Difference(float(mean[0]), float(error[0]))


def clustered_mean(sums: F64, weights: F64) -> tuple[F64, F64]:
    """Return each column's mean and its cluster-robust standard error.

    `sums` is (clusters, columns), and `weights` has the weight of each cluster.
    """
    mean, count = sums.sum(axis=0) / weights.sum(), np.count_nonzero(weights)
    if count < 2:
        return mean, np.full_like(mean, np.nan)
    residuals = (sums - weights[:, None] * mean) / weights.sum()
    scale = np.abs(residuals).max(axis=0, initial=math.ulp(0))  # So that no square overflows.
    return mean, scale * np.sqrt(((residuals / scale) ** 2).sum(axis=0) * count / (count - 1))


def mean_of_replicates(differences: F64) -> Difference:
    """Return the mean of independent differences, without those that are NaN."""
    defined = differences[np.isfinite(differences)]
    if len(defined) < 2:
        return Difference(float(defined[0]) if len(defined) else math.nan, math.nan)
    return Difference(float(defined.mean()), float(defined.std(ddof=1)) / math.sqrt(len(defined)))


def row_blocks(clusters: I64) -> I64:
    """Divide some rows into a few blocks of whole clusters, for scores that are no mean of rows."""
    places = np.unique(clusters, return_inverse=True)[1]
    return np.random.default_rng(0).permutation(places.max() + 1)[places] % N_ROW_BLOCKS


@functools.lru_cache(maxsize=64)
def subensemble_sizes(counts: tuple[int, ...]) -> list[int]:
    """Return the rising numbers of first trees whose scores `tree_effects` takes.

    `counts` rise to the forest's size, and are scored anyway. They serve if there are enough.
    """
    late = [count for count in counts if count >= counts[-1] // 4]
    pool = (
        late
        if len(late) >= _FEWEST_SUBENSEMBLES
        else range(max(counts[-1] // 4, 1), counts[-1] + 1)
    )
    sizes = [
        pool[place]
        for place in np.unique(np.linspace(0, len(pool) - 1, _SUBENSEMBLES).round().astype(int))
    ]
    return sizes if len(sizes) > 2 else []


def tree_effects(sizes: list[int], scores: F64) -> F64:
    """Return terms whose sum of squares estimates the variance of a forest's score over seeds.

    This is the method of batch means. The score of t trees is about a constant, plus a bias over
    t, plus the mean of t independent contributions of trees. So t times the score rises in
    independent increments, whose spread gives the variance of one tree's contribution.
    """
    counts, effects = np.array(sizes), np.zeros(N_TREE_EFFECTS)
    totals, batches = counts * scores, counts[1:] - counts[:-1]
    deviations = (totals[1:] - totals[:-1]) / batches - (totals[-1] - totals[0]) / batches.sum()
    effects[: len(batches)] = deviations * np.sqrt(batches / ((len(batches) - 1) * sizes[-1]))
    return effects


@dataclass(frozen=True)
class Replicates:
    """One setting's scores, along each way in which a repeat of the sweep could differ."""

    by_split: F64
    overlap: float  # The test rows of a split over its training rows.
    by_block: F64  # Of the test rows, where there is only one split.
    by_seed: F64
    tree_effects: F64  # NaN if they are unknown.
    n_trees: int

    @property
    def covers_seeds(self) -> bool:
        return len(self.by_seed) > 1 or bool(np.isfinite(self.tree_effects).all())

    def standard_error(self, other: "Replicates") -> float:
        """Return that of the difference between two settings, over new rows and new seeds."""
        variances = [self._variance_over_rows(other), self._variance_over_seeds(other)]
        return math.nan if np.isnan(variances).all() else math.sqrt(np.nansum(variances))

    def _variance_over_rows(self, other: "Replicates") -> float:
        if len(self.by_split) == 1:
            return mean_of_replicates(self.by_block - other.by_block).standard_error ** 2
        # Splits share training rows, so more of them never remove the second term (Nadeau and
        # Bengio, 2003).
        variance = float(np.var(self.by_split - other.by_split, ddof=1))
        return variance * (1 / len(self.by_split) + self.overlap)

    def _variance_over_seeds(self, other: "Replicates") -> float:
        """All splits use the same seeds, so their spread shows little of this."""
        if self.n_trees == other.n_trees:  # Then the batches hold trees with the same bags.
            within = np.sum((self.tree_effects - other.tree_effects) ** 2)
        else:
            within = np.sum(self.tree_effects**2) + np.sum(other.tree_effects**2)
        between = math.nan
        if len(self.by_seed) == len(other.by_seed):
            between = mean_of_replicates(self.by_seed - other.by_seed).standard_error ** 2
        return float(np.fmax(within, between))  # Few seeds can agree by chance.
