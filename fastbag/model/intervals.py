"""Turn a requested coverage into the quantile levels and the margin of a prediction interval.

With Q(a) for the forest's conditional quantile at level a, an interval has the form

    [Q(a) - margin, Q(1 - a) + margin]

The *nominal* level for a coverage c is a = (1 - c) / 2. Conformal calibration adjusts the margin
or the level, so that the interval covers that share of new rows. `evaluation/conformal.py`
explains the methods and computes the `ConformalCalibration` that is applied here.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.layout import F64

# The coverages for which a margin is stored: every 5% up to 80%, and then every 1%.
COVERAGES = np.r_[5:80:5, 80:100] / 100
_RANK_TOLERANCE = 1e-9  # Keeps a product such as 20 * 0.95 from being rounded up by a whole row.
_LEVEL_TOLERANCE = 1e-9  # Keeps a target that lies exactly at a level inside the interval.


class ConformalCalibration(NamedTuple):
    """The calibration of one output's intervals, for every coverage.

    Attributes
    ----------
    margins
        The margin around the nominal quantiles for each of `COVERAGES`, as in conformalised
        quantile regression. Other coverages are interpolated. A margin gives smooth and narrow
        intervals, but it cannot separate tied targets. It is infinite where it is not to be used.
    level_scores
        The ascending conformity scores of distributional conformal prediction, one for each
        calibration row. They apply wherever there is no finite margin. A score of -a stands for
        [Q(a), Q(1 - a)], and a positive score m for [Q(0) - m, Q(1) + m].
    """

    margins: F64
    level_scores: F64

    def levels_and_margin(self, coverage: float, may_cross: bool) -> tuple[F64, float]:
        """Return the two quantile levels, and how far to move each quantile outwards.

        `may_cross` lets the lower level exceed the upper one. That is only valid if the caller
        then extends the interval to contain the point prediction.
        """
        score = self.level_scores[conformal_index(coverage, len(self.level_scores))]
        margin = np.interp(coverage, COVERAGES, self.margins, left=np.inf, right=np.inf)
        if np.isfinite(margin):
            return nominal_levels(coverage), float(margin)
        level = min(max(-score - _LEVEL_TOLERANCE, 0), 1 if may_cross else 1 / 2)
        return np.array([level, 1 - level]), max(score, 0)


def check_coverage(coverage: float) -> None:
    if not 0 < coverage < 1:
        raise ValueError(f"The coverage must be between 0 and 1, such as 0.9, not {coverage}.")


def nominal_levels(coverage: F64 | float) -> F64:
    """Return the levels of the central interval, such as 0.05 and 0.95 for a coverage of 0.9."""
    return np.array([1 - coverage, 1 + coverage]) / 2


def rows_to_cover(coverage: float, n_rows: int) -> int:
    """Return how many of `n_rows` calibration rows the intervals must cover.

    Conformal prediction requires `ceil((n_rows + 1) * coverage)`, which can exceed `n_rows`.
    """
    return max(math.ceil((n_rows + 1) * coverage - _RANK_TOLERANCE), 1)


def conformal_index(coverage: float, n_rows: int) -> int:
    """Return the index, among ascending conformity scores, of the one that gives this coverage."""
    if rows_to_cover(coverage, n_rows) > n_rows:
        raise ValueError(
            f"A coverage of {coverage} cannot be calibrated on {n_rows} out-of-bag rows or "
            "test rows. Lower it, or fit more rows with bootstrap=True."
        )
    return rows_to_cover(coverage, n_rows) - 1
