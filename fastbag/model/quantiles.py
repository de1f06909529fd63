"""Quantiles of the target, and intervals that are calibrated on rows that trees did not see."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastbag.data.arrays import frozen, spans
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.statistics.quantiles import Residents, Tally, find_quantiles
from fastbag.kernels.vectors.sorting import allocate_sorter
from fastbag.model.forest import Forest
from fastbag.model.intervals import ConformalCalibration, Widths, nominal_levels, rank_for
from fastbag.parallel.threads import count_jobs, map_threads

_LEAVES_PER_BLOCK = 1 << 21
LEAST_SHARE = math.ulp(0)  # The kernel takes a weight of zero for an unseen target.


class HeldOut(NamedTuple):
    """What model files before format 4 calibrate by, so that their intervals stay as they were."""

    leaves: Array  # (rows, trees), or -1 where a tree drew the row.
    targets: F64

    def widths(self, forest: Forest, residents: Residents, coverage: float) -> Widths:
        rank, levels = rank_for(coverage, len(self.targets)), nominal_levels(coverage)
        leaves = np.where(self.leaves < 0, -1, self.leaves + forest.roots)
        low, high = from_leaves(residents, leaves, levels).T
        return Widths(levels, np.sort(np.maximum(low - self.targets, self.targets - high))[rank])


@dataclass(frozen=True, eq=False)
class QuantileIndex:
    """What a forest must remember of its training targets."""

    residents: tuple[Residents, ...]  # By output. They share their starts and shares.
    conformal: list[ConformalCalibration] | HeldOut  # By output.
    # If it is set, each interval holds the model's prediction. For the outputs that it marks, the
    # quantiles also move by as much as shrinkage and calibration moved that prediction.
    shifted: Array | None = None

    def quantiles(self, forest: Forest, X: Any, levels: F64, n_jobs: int | None) -> F64:
        """Return the (rows, outputs, levels) quantiles, for a row of levels for each output."""
        out = np.empty((X.shape[0], *levels.shape))

        def fill(rows: slice) -> None:
            leaves = forest.leaves(X[rows], 1) + forest.roots
            for output, residents in enumerate(self.residents):
                out[rows, output] = from_leaves(residents, leaves, levels[output])

        size = min(-(-len(out) // count_jobs(n_jobs)), max(_LEAVES_PER_BLOCK // len(forest), 1))
        map_threads(fill, spans(len(out), size), n_jobs, len(out) * 2 * int(forest.depths.sum()))
        return out

    def bounds(
        self, forest: Forest, X: Any, coverage: float, n_jobs: int | None
    ) -> tuple[F64, F64]:
        """Return the (rows, outputs) calibrated quantiles. `FittedModel` makes them an interval."""
        if isinstance(self.conformal, HeldOut):
            widths = [self.conformal.widths(forest, self.residents[0], coverage)]
        else:
            widths = [own.widths(coverage, self.shifted is not None) for own in self.conformal]
        levels, margins = map(np.array, zip(*widths, strict=True))
        low, high = np.moveaxis(self.quantiles(forest, X, levels, n_jobs), -1, 0)
        if self.shifted is not None:
            return low - margins, high + margins
        middle = low / 2 + high / 2  # A negative margin must not turn an interval inside out.
        return np.minimum(low - margins, middle), np.maximum(high + margins, middle)


def from_leaves(residents: Residents, leaves: I64, levels: F64) -> F64:
    """Return (rows, levels) quantiles. Leaves are counted across the forest, and -1 has no vote."""
    size = len(residents.targets) + 1
    tally = Tally(np.zeros(size), allocate_sorter(size))
    order = np.argsort(levels)
    out = np.empty((len(leaves), len(levels)))
    residents = Residents._make(map(frozen, residents))
    find_quantiles(
        residents, frozen(leaves, np.int64), frozen(levels[order], np.float64), tally, out
    )
    return out[:, np.argsort(order)]
