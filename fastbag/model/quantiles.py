"""Conditional quantiles, by the quantile regression forest of Meinshausen (2006).

Each leaf remembers the training targets of its in-bag rows, with their shares of its weight. The
conditional distribution for a new row is the mean of these distributions over the leaves that it
reaches. Its quantile at level a is the smallest target whose cumulative weight is at least a.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastbag.data.arrays import EncodedX, readonly, readonly_fields, slices
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.statistics.quantiles import (
    BISECTION_STEPS,
    LeafSamples,
    QuantileWorkspace,
    accumulate_shares,
    find_quantiles,
)
from fastbag.kernels.vectors.sorting import allocate_sorter
from fastbag.model.forest import Forest
from fastbag.model.intervals import ConformalCalibration, conformal_index, nominal_levels
from fastbag.parallel.threads import map_threads, resolve_n_jobs

_LEAVES_PER_BLOCK = 1 << 21
_STEPS_PER_BLOCK = 1 << 26  # Ctrl-C is only noticed between blocks, so each takes under a second.
MIN_SHARE = math.ulp(0)  # Shares must be positive: to the kernel, 0 marks a target not yet seen.


class LeafDistributions:
    """The distribution of one output's training targets in each leaf.

    If leaves are small, the kernel merges the samples of a row's leaves and sorts them. With large
    leaves, that would take time in proportion to the training set for every row. So large leaves
    are sorted once, here, and the kernel finds each quantile by bisection on their cumulative
    shares. `typical_size` is the expected size of the leaf that holds a random in-bag row.
    """

    def __init__(self, samples: LeafSamples) -> None:
        sizes = np.diff(samples.starts).astype(np.float64)
        self.typical_size = float(sizes @ sizes / max(sizes.sum(), 1))
        self._samples = readonly_fields(samples)
        self._cumulative = np.empty(0)
        if self.typical_size > BISECTION_STEPS:
            starts, indices, shares, targets = samples
            shape = (len(sizes), len(targets))
            matrix = sparse.csr_array((shares, indices, starts), shape, copy=True)
            matrix.sum_duplicates()  # This also sorts each leaf by target.
            starts, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32)
            self._samples = readonly_fields(LeafSamples(starts, indices, matrix.data, targets))
            self._cumulative = np.empty(len(indices))
            accumulate_shares(self._samples, self._cumulative)

    def quantiles(self, leaves: I64, levels: F64) -> F64:
        """Return the (n_rows, n_levels) quantiles for the rows that reach these leaves.

        `leaves` has shape (n_rows, n_trees), and is numbered across the forest. A leaf of -1
        leaves that tree out for that row.
        """
        capacity = len(self._samples.targets) + 1
        windows = np.empty((3, leaves.shape[1]), np.int64)
        workspace = QuantileWorkspace(np.zeros(capacity), allocate_sorter(capacity), windows)
        order = np.argsort(levels)
        leaves, levels = readonly(leaves, np.int64), readonly(levels[order], np.float64)
        out = np.empty((len(leaves), len(levels)))
        find_quantiles(self._samples, self._cumulative, leaves, levels, workspace, out)
        return out[:, np.argsort(order)]


class LegacyCalibration(NamedTuple):
    """The conformal calibration of a model that was first stored in file format 1, 2 or 3.

    No fit makes one. It exists so that such models, which have one output, keep the intervals that
    they had. Those formats stored the calibration rows in place of their conformity scores, so the
    margin is computed at each call.

    Attributes
    ----------
    leaves
        Each calibration row's leaf within each tree, or -1 where the row was in the tree's bag.
    targets
        Each calibration row's target.
    """

    leaves: Array
    targets: F64

    def levels_and_margin(
        self, coverage: float, forest: Forest, distributions: LeafDistributions
    ) -> tuple[F64, float]:
        """Return the nominal levels, and their margin by conformalised quantile regression."""
        index = conformal_index(coverage, len(self.targets))
        leaves = np.where(self.leaves < 0, -1, self.leaves + forest.roots)
        low, high = distributions.quantiles(leaves, nominal_levels(coverage)).T
        scores = np.maximum(low - self.targets, self.targets - high)
        return nominal_levels(coverage), np.sort(scores)[index]


@dataclass(frozen=True, eq=False)
class QuantileIndex:
    """What a forest keeps of its training targets, to predict quantiles and intervals.

    Attributes
    ----------
    leaf_samples
        The leaf samples of each output. All outputs share the arrays `starts` and `shares`.
    conformal
        The calibration of each output's intervals.
    shifted_outputs
        A mask of the outputs whose bounds move by as much as shrinkage and calibration moved the
        point prediction. Unless it is None, the intervals of all outputs are also extended to
        contain that prediction.
    limits
        A (2, n_outputs) array of the minimum and maximum to which bounds are clipped. It is
        infinite where the target has no such limit.
    """

    leaf_samples: tuple[LeafSamples, ...]
    conformal: list[ConformalCalibration] | LegacyCalibration
    shifted_outputs: Array | None = None
    limits: F64 | None = None

    @cached_property
    def distributions(self) -> list[LeafDistributions]:
        """The leaf distributions of each output."""
        return [LeafDistributions(samples) for samples in self.leaf_samples]

    def quantiles(self, forest: Forest, X: EncodedX, levels: F64, n_jobs: int | None) -> F64:
        """Return the (n_rows, n_outputs, n_levels) quantiles at (n_outputs, n_levels) `levels`."""
        out = np.empty((X.shape[0], *levels.shape))
        per_leaf = min(self.distributions[0].typical_size, BISECTION_STEPS * levels.shape[1])
        steps_per_row = 2 * int(forest.depths.sum()) + len(forest) * len(levels) * int(per_leaf + 1)
        max_rows = min(_LEAVES_PER_BLOCK // len(forest), _STEPS_PER_BLOCK // steps_per_row) + 1
        block_rows = min(math.ceil(len(out) / resolve_n_jobs(n_jobs)), max_rows)

        def fill(rows: slice) -> None:
            leaves = forest.leaves(X[rows], 1) + forest.roots
            for output, distributions in enumerate(self.distributions):
                out[rows, output] = distributions.quantiles(leaves, levels[output])

        map_threads(fill, slices(len(out), block_rows), n_jobs, len(out) * steps_per_row)
        return out

    def bounds(
        self, forest: Forest, X: EncodedX, coverage: float, n_jobs: int | None
    ) -> tuple[F64, F64]:
        """Return the calibrated lower and upper bounds, each as an (n_rows, n_outputs) array.

        `FittedModel.predict_interval` then applies `shifted_outputs` and `limits` to them.
        """
        may_cross = self.shifted_outputs is not None
        if isinstance(self.conformal, LegacyCalibration):
            by_output = [self.conformal.levels_and_margin(coverage, forest, self.distributions[0])]
        else:
            by_output = [output.levels_and_margin(coverage, may_cross) for output in self.conformal]
        levels, margins = map(np.array, zip(*by_output, strict=True))
        low, high = np.moveaxis(self.quantiles(forest, X, levels, n_jobs), -1, 0)
        if may_cross:
            return low - margins, high + margins
        middle = low / 2 + high / 2  # A negative margin must not put the bounds in the wrong order.
        return np.minimum(low - margins, middle), np.maximum(high + margins, middle)
