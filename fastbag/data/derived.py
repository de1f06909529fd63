"""The features that `derive` adds: calendar phases, target encodings, and differences of columns.

Each is computed from one or two encoded input columns, and follows the inputs in the matrix.
`training/derived_columns.py` chooses and fits them.
"""

from dataclasses import dataclass

import numpy as np

from fastbag.data.columns.column import NANOSECONDS, Column
from fastbag.data.columns.zones import DAY
from fastbag.kernels.layout import F64, I64

CALENDAR, TARGET_MEANS, DIFFERENCES = DERIVATIONS = ("calendar", "target_means", "differences")
LARGEST_FLOAT = float(np.finfo(np.float64).max)
N_FOLDS = 5  # For cross-fitting the target means.
# Each cycle's length, one of its starts since 1970, and the unit of its feature, all in seconds.
CYCLES = {
    "day": (DAY, 0, 3600),
    "week": (7 * DAY, 4 * DAY, DAY),  # 5 January 1970 was a Monday.
    "year": (31_556_952, 0, DAY),  # The mean Gregorian year.
}


@dataclass(frozen=True)
class CalendarPhase:
    """The local time of day, week or year of the input column at position `source`."""

    source: int
    cycle: str

    @property
    def meaning(self) -> str:
        """The description that goes into the feature's name."""
        return f"time of {self.cycle}"

    def values(self, encoded: F64, column: Column, folds: I64 | None) -> F64:
        """Return the hours or days since the cycle began. `folds` is not used."""
        length, start, unit = CYCLES[self.cycle]
        seconds = encoded / NANOSECONDS + (column.offset - start) % length
        return (seconds + column.utc_offsets(encoded)) % length / unit


@dataclass(frozen=True, eq=False)
class TargetMeans:
    """A cross-fitted target encoding: each level's mean of one output, or its share of one class.

    Attributes
    ----------
    source : int
        The position of the text column among the inputs.
    meaning : str
        The description that goes into the feature's name.
    table : ndarray of shape (N_FOLDS + 1, n_levels + 1)
        Row k holds the means for the training rows of fold k, computed without that fold. The last
        row is computed from all folds. The last column is for missing values and new levels.
    """

    source: int
    meaning: str
    table: F64

    def values(self, encoded: F64, column: Column, folds: I64 | None) -> F64:
        """Return each row's mean. Training rows have `folds`, so that none sees its own target."""
        return self.table[N_FOLDS if folds is None else folds, level_indices(encoded, column)]


@dataclass(frozen=True)
class ColumnDifference:
    """The input column at position `source`, minus `factor` times the one at position `other`.

    A split on it is an oblique split of the two columns. It is missing if either of them is.
    """

    source: int
    other: int
    factor: float

    def values(self, matrix: F64) -> F64:
        """Return the feature, given a float64 matrix that begins with the input columns."""
        with np.errstate(over="ignore"):
            differences = matrix[:, self.source] - self.factor * matrix[:, self.other]
        return np.clip(differences, -LARGEST_FLOAT, LARGEST_FLOAT)


DerivedColumn = CalendarPhase | TargetMeans | ColumnDifference


def level_indices(codes: F64, column: Column) -> I64:
    """Return level codes as integers, with NaN replaced by the number of levels."""
    return np.where(np.isnan(codes), len(column.levels), codes).astype(np.int64)
