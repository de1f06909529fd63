"""How wide an interval must be for a coverage. `evaluation/conformal.py` measures that."""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.layout import F64

COVERAGES = np.r_[5:80:5, 80:100] / 100  # Those that have a margin of their own.
_RANK_TOLERANCE = 1e-9  # Keeps a product such as 20 times 0.95 from rounding up a whole row.
_LEVEL_TOLERANCE = 1e-9  # A level that a row just reaches covers it, whatever the rounding.


class Widths(NamedTuple):
    """The levels of two quantiles, and how far to move each outwards."""

    levels: F64
    margin: float


class ConformalCalibration(NamedTuple):
    """Two ways to reach a coverage for one output.

    A margin moves the nominal quantiles, which is smooth and narrow but cannot part tied targets.
    Otherwise a level score applies: -a takes the quantiles at a and 1 - a, and a positive score is
    a margin beyond those at 0 and 1.
    """

    margins: F64  # For `COVERAGES`. Infinite where the level score is to be used.
    level_scores: F64  # Rising, one for each calibration row. See `rank_for`.

    def widths(self, coverage: float, may_cross: bool) -> Widths:
        """The levels may cross if the interval is then extended to hold the prediction."""
        score = self.level_scores[rank_for(coverage, len(self.level_scores))]
        margin = np.interp(coverage, COVERAGES, self.margins, np.inf, np.inf)
        if np.isfinite(margin):
            return Widths(nominal_levels(coverage), float(margin))
        level = min(max(-score - _LEVEL_TOLERANCE, 0), 1 if may_cross else 1 / 2)
        return Widths(np.array([level, 1 - level]), max(score, 0))


def nominal_levels(coverage: F64 | float) -> F64:
    return np.array([1 - coverage, 1 + coverage]) / 2


def rows_needed(coverage: float, n_rows: int) -> int:
    """Return how many calibration rows an interval must hold, which can be more than there are."""
    return max(math.ceil((n_rows + 1) * coverage - _RANK_TOLERANCE), 1)


def rank_for(coverage: float, n_rows: int) -> int:
    """Return the place, among sorted rows, of the last that an interval must hold."""
    if (needed := rows_needed(coverage, n_rows)) > n_rows:
        raise ValueError(
            f"A coverage of {coverage} cannot be calibrated on {n_rows} out-of-bag rows or "
            "test rows. Lower it, or fit more rows with bootstrap=True."
        )
    return needed - 1
