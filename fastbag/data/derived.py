"""Columns that are computed from one input column, and follow the inputs in the matrix."""

from dataclasses import dataclass

import numpy as np

from fastbag.data.columns.column import NANOSECONDS, Column
from fastbag.kernels.layout import F64, I64

CALENDAR, TARGET_MEANS = DERIVATIONS = ("calendar", "target_means")
N_FOLDS = 5
_HOUR, _DAY = 3600, 86_400
# In seconds: each cycle's length, a start of it after 1970, and the unit of its column.
CYCLES = {
    "day": (_DAY, 0, _HOUR),
    "week": (7 * _DAY, 4 * _DAY, _DAY),  # From Monday.
    "year": (31_556_952, 0, _DAY),  # The mean Gregorian year.
}


@dataclass(frozen=True)
class Phase:
    """How far a time is into a cycle, in its column's zone."""

    source: int
    cycle: str

    @property
    def meaning(self) -> str:
        return f"time of {self.cycle}"

    def values(self, cells: F64, column: Column, folds: I64 | None) -> F64:
        length, start, unit = CYCLES[self.cycle]
        seconds = cells / NANOSECONDS + (column.offset - start) % length
        return (seconds + column.local_shifts(cells)) % length / unit


@dataclass(frozen=True, eq=False)
class LevelMeans:
    """The mean of one of the target's channels, for each level of a text column."""

    source: int
    meaning: str
    # (folds and one more, levels and one more). Each fold's means leave out its own rows, and the
    # last are from all rows. The last level stands for missing and new ones.
    table: F64

    def values(self, cells: F64, column: Column, folds: I64 | None) -> F64:
        """Training rows have `folds`, so that none is given a mean of its own target."""
        return self.table[N_FOLDS if folds is None else folds, level_numbers(cells, column)]


Derived = Phase | LevelMeans


def level_numbers(codes: F64, column: Column) -> I64:
    return np.where(np.isnan(codes), len(column.levels), codes).astype(np.int64)
