"""Quantiles of the target, and intervals that are calibrated on rows that trees did not see."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastbag.data.arrays import readonly, readonly_fields, slices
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
from fastbag.model.intervals import ConformalCalibration, Widths, nominal_levels, rank_for
from fastbag.parallel.threads import count_jobs, map_threads

_LEAVES_PER_BLOCK = 1 << 21
_STEPS_PER_BLOCK = 1 << 26  # Ctrl-C is heard between blocks, so each takes under a second.
LEAST_SHARE = math.ulp(0)  # The kernel takes a weight of zero for an unseen target.


class LeafDistributions:
    """The distribution of one output's training targets in each leaf.

    Small leaves are merged anew for each row. That would take time in proportion to the training
    rows if leaves are large, so those are sorted once and then searched.
    """

    def __init__(self, residents: LeafSamples) -> None:
        sizes = np.diff(residents.starts).astype(np.float64)
        self.typical_size = float(sizes @ sizes / max(sizes.sum(), 1))  # Of a random row's leaf.
        self._residents, self._cumulative = readonly_fields(residents), np.empty(0)
        if self.typical_size > BISECTION_STEPS:
            starts, places, shares, targets = residents
            table = sparse.csr_array(
                (shares, places, starts), (len(sizes), len(targets)), copy=True
            )
            table.sum_duplicates()
            starts, places = table.indptr.astype(np.int64), table.indices.astype(np.uint32)
            self._residents = readonly_fields(LeafSamples(starts, places, table.data, targets))
            self._cumulative = np.empty(len(places))
            accumulate_shares(self._residents, self._cumulative)

    def quantiles(self, leaves: I64, levels: F64) -> F64:
        """Return (rows, levels). Leaves are counted across the forest, and -1 has no vote."""
        size, order = len(self._residents.targets) + 1, np.argsort(levels)
        windows = np.empty((3, leaves.shape[1]), np.int64)
        tally = QuantileWorkspace(np.zeros(size), allocate_sorter(size), windows)
        leaves, levels = readonly(leaves, np.int64), readonly(levels[order], np.float64)
        out = np.empty((len(leaves), len(levels)))
        find_quantiles(self._residents, self._cumulative, leaves, levels, tally, out)
        return out[:, np.argsort(order)]


class HeldOut(NamedTuple):
    """What model files before format 4 calibrate by, so that their intervals stay as they were."""

    leaves: Array  # (rows, trees), or -1 where a tree drew the row.
    targets: F64

    def widths(self, forest: Forest, distributions: LeafDistributions, coverage: float) -> Widths:
        rank, levels = rank_for(coverage, len(self.targets)), nominal_levels(coverage)
        leaves = np.where(self.leaves < 0, -1, self.leaves + forest.roots)
        low, high = distributions.quantiles(leaves, levels).T
        return Widths(levels, np.sort(np.maximum(low - self.targets, self.targets - high))[rank])


@dataclass(frozen=True, eq=False)
class QuantileIndex:
    """What a forest must remember of its training targets."""

    leaf_samples: tuple[LeafSamples, ...]  # By output. They share their starts and shares.
    conformal: list[ConformalCalibration] | HeldOut  # By output.
    # If it is set, each interval holds the model's prediction. For the outputs that it marks, the
    # quantiles also move by as much as shrinkage and calibration moved that prediction.
    shifted: Array | None = None
    limits: F64 | None = None  # (2, outputs): the least and the greatest bound, or infinity.

    @cached_property
    def distributions(self) -> list[LeafDistributions]:
        return [*map(LeafDistributions, self.leaf_samples)]

    def quantiles(self, forest: Forest, X: Any, levels: F64, n_jobs: int | None) -> F64:
        """Return the (rows, outputs, levels) quantiles, for a row of levels for each output."""
        out, distributions = np.empty((X.shape[0], *levels.shape)), self.distributions

        def fill(rows: slice) -> None:
            leaves = forest.leaves(X[rows], 1) + forest.roots
            for output, own in enumerate(distributions):
                out[rows, output] = own.quantiles(leaves, levels[output])

        per_leaf = min(distributions[0].typical_size, BISECTION_STEPS * levels.shape[1])
        per_row = 2 * int(forest.depths.sum()) + len(forest) * len(levels) * int(per_leaf + 1)
        size = min(
            -(-len(out) // count_jobs(n_jobs)),
            _LEAVES_PER_BLOCK // len(forest) + 1,
            _STEPS_PER_BLOCK // per_row + 1,
        )
        map_threads(fill, slices(len(out), size), n_jobs, len(out) * per_row)
        return out

    def bounds(
        self, forest: Forest, X: Any, coverage: float, n_jobs: int | None
    ) -> tuple[F64, F64]:
        """Return the (rows, outputs) calibrated quantiles. `FittedModel` makes them an interval."""
        if isinstance(self.conformal, HeldOut):
            widths = [self.conformal.widths(forest, self.distributions[0], coverage)]
        else:
            widths = [own.widths(coverage, self.shifted is not None) for own in self.conformal]
        levels, margins = map(np.array, zip(*widths, strict=True))
        low, high = np.moveaxis(self.quantiles(forest, X, levels, n_jobs), -1, 0)
        if self.shifted is not None:
            return low - margins, high + margins
        middle = low / 2 + high / 2  # A negative margin must not turn an interval inside out.
        return np.minimum(low - margins, middle), np.maximum(high + margins, middle)
