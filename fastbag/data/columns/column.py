"""What a model keeps of a column, and how that turns numbers and times into floats."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastbag.data.columns.cells import has_large_integers
from fastbag.data.columns.levels import LevelIndex
from fastbag.data.columns.times import split_seconds
from fastbag.data.columns.zones import offsets_at
from fastbag.kernels.layout import F64, LOW_32_BITS, Array

KINDS = ("number", "time", "duration", "text", "empty", "id")
NUMBER, TIME, DURATION, TEXT, EMPTY, ID = KINDS
NANOSECONDS = 1e9


@dataclass(frozen=True)
class Column:
    """How a column was read at fit."""

    kind: str = NUMBER
    offset: int = 0  # Subtracted from large integers, and in seconds from times.
    levels: tuple[str, ...] = ()
    ordered: bool = False  # Whether the order of the levels means something.
    style: str = ""  # The decimal mark or the order of a date's parts, if the table showed one.
    pattern: str = ""  # For dates that only a `strptime` pattern reads.
    literal: bool = False  # From model file format 1, which matched levels by the letter.
    zone: str = ""  # Of the calendar and of times that name none, unless it is UTC.
    level_kind: str = ""  # What the levels spell, if they are numbers, times or durations.
    largest_percentage: float = 0.0  # As a fraction, if most cells had a percent sign.

    @classmethod
    def of_values(cls, values: Array) -> "Column":
        """Return the column of some numbers or times, none of them missing."""
        if values.dtype.kind in "mM":
            kind = TIME if values.dtype.kind == "M" else DURATION
            return cls(kind, int(split_seconds(values)[0].min()))
        return cls(NUMBER, int(values.min()) if has_large_integers(values) else 0)

    @cached_property
    def index(self) -> LevelIndex:
        return LevelIndex(self.levels)

    @property
    def changes_numbers(self) -> bool:
        return self.kind not in (NUMBER, EMPTY) or bool(self.offset)

    def local_shifts(self, floats: F64) -> F64 | float:
        """Return the seconds that turn some encoded times from UTC into local time."""
        if not self.zone:
            return 0.0
        seconds = np.floor(np.nan_to_num(floats) / NANOSECONDS).astype(np.int64) + self.offset
        return offsets_at(self.zone, seconds).astype(np.float64)

    def merges(self, values: Array) -> bool:
        """Return whether float64 would make some of these values equal."""
        at_risk = self.kind != NUMBER or has_large_integers(values)
        return at_risk and not np.diff(self.floats(np.unique(values))).all()

    def floats(self, values: Array) -> F64:
        """Return numbers or times as the trees see them."""
        if values.dtype.kind in "mM":
            seconds, nanoseconds = split_seconds(values)
            return (seconds - self.offset) * NANOSECONDS + nanoseconds
        if values.dtype.kind not in "iuO" or not self.offset:
            return values.astype(np.float64) - float(self.offset)
        if values.dtype == object or abs(self.offset) >= 2**64:
            return (values.astype(object) - self.offset).astype(np.float64)
        # In two halves, since the difference of two int64 can overflow.
        values = values.astype(f"{values.dtype.kind}8")
        upper = (values >> 32).astype(np.int64) - (self.offset >> 32)
        lower = (values & LOW_32_BITS).astype(np.int64) - (self.offset & LOW_32_BITS)
        return upper * 2.0**32 + lower
