"""Statistics of the training columns, used to parse new rows and to warn if they differ."""

from dataclasses import dataclass

import numpy as np

from fastbag.data.columns.percentages import are_percentage_points
from fastbag.kernels.layout import F64, Array

_SAMPLE_ROWS = 256


@dataclass(frozen=True, eq=False)
class Profile:
    """Statistics of each input column at fit.

    Attributes
    ----------
    missing : ndarray of shape (n_columns,)
        The share of new rows in which the column can be expected to count as missing.
    in_points : ndarray of bool, of shape (n_columns,)
        Whether the column's numbers look like percentage points, so that `45%` is 45 and not 0.45.
    """

    missing: F64
    in_points: Array

    @classmethod
    def from_matrix(cls, matrix: Array) -> "Profile":
        """Estimate the statistics from a sample of the encoded rows."""
        sample = evenly_spread_rows(matrix)
        return cls(np.isnan(sample).mean(axis=0), are_percentage_points(sample))


def evenly_spread_rows(matrix: Array) -> Array:
    """Return a deterministic sample of rows from all over a matrix.

    The positions follow the golden-ratio sequence. A fixed stride could fall in step with a cycle
    in the rows, such as the days of the week.
    """
    if len(matrix) <= _SAMPLE_ROWS:
        return matrix
    golden_ratio = (1 + 5**0.5) / 2
    return matrix[(np.arange(_SAMPLE_ROWS) * golden_ratio % 1 * len(matrix)).astype(np.intp)]
