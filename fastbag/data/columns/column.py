"""What a model stores about one input column, and how it encodes numbers and times as floats."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastbag.data.columns.cells import has_large_integers, object_array
from fastbag.data.columns.levels import LevelIndex
from fastbag.data.columns.times import split_seconds
from fastbag.data.columns.zones import offsets_at
from fastbag.kernels.layout import F64, LOW_32_BITS, Array

KINDS = ("number", "time", "duration", "text", "empty", "id")
NUMBER, TIME, DURATION, TEXT, EMPTY, ID = KINDS
NANOSECONDS = 1e9  # In a second.


@dataclass(frozen=True)
class Column:
    """How a column was read at fit, so that new data can be read in the same way.

    Model files store the fields under the keys of `COLUMN_DEFAULTS` in `model/file/container.py`,
    which are matched to them by position. So the order of the fields must not change.

    Attributes
    ----------
    kind : str
        One of `KINDS`. Categories are text. Empty and id columns are in no tree.
    offset : int
        Subtracted before the conversion to float64, to keep precision. It is the minimum of large
        integers, or of times or durations rounded down to seconds.
    levels : tuple of str
        The levels of a text column. A level's code is its position here.
    ordered : bool
        Whether the order of the levels has a meaning.
    format : str
        One of `DECIMAL_MARKS` for numbers, or of `DATE_ORDERS` for times. It
        is "" if the training table determined none.
    pattern : str
        A `strptime` pattern, if the dates cannot be parsed without it.
    is_legacy : bool
        Whether the column was loaded from model file format 1, and keeps that format's rules: a
        level is never matched by value or regardless of case, and a time column accepts durations.
    zone : str
        The time zone of calendar columns and of times that name no zone. It is "" for UTC.
    level_kind : str
        The kind that the levels parse as, if they are numbers, times or durations.
    largest_percentage : float
        If most cells had a percent sign, the largest magnitude as a fraction. Otherwise 0.
    """

    kind: str = NUMBER
    offset: int = 0
    levels: tuple[str, ...] = ()
    ordered: bool = False
    format: str = ""
    pattern: str = ""
    is_legacy: bool = False
    zone: str = ""
    level_kind: str = ""
    largest_percentage: float = 0.0

    @classmethod
    def from_values(cls, values: Array) -> "Column":
        """Return the kind and offset for an array of numbers or times, none of them missing."""
        if values.dtype.kind in "mM":
            kind = TIME if values.dtype.kind == "M" else DURATION
            return cls(kind, int(split_seconds(values)[0].min()))
        return cls(NUMBER, int(values.min()) if has_large_integers(values) else 0)

    @cached_property
    def index(self) -> LevelIndex:
        """The lookup from text to the code of a level."""
        return LevelIndex(self.levels)

    @property
    def changes_numbers(self) -> bool:
        """Whether numeric input needs encoding, so that it cannot go to the trees as it is."""
        return self.kind not in (NUMBER, EMPTY) or bool(self.offset)

    def utc_offsets(self, encoded: F64) -> F64 | float:
        """Return the seconds to add to each encoded time to get the column's local time."""
        if not self.zone:
            return 0.0
        seconds = np.floor(np.nan_to_num(encoded) / NANOSECONDS).astype(np.int64) + self.offset
        return offsets_at(self.zone, seconds).astype(np.float64)

    def merges_values(self, values: Array) -> bool:
        """Return whether `encode` would round two distinct values to the same float."""
        at_risk = self.kind != NUMBER or has_large_integers(values)
        return at_risk and not np.diff(self.encode(np.unique(values))).all()

    def encode(self, values: Array) -> F64:
        """Return numbers or times as distances from the offset. Times are in nanoseconds."""
        if values.dtype.kind in "mM":
            seconds, nanoseconds = split_seconds(values)
            return (seconds - self.offset) * NANOSECONDS + nanoseconds
        if values.dtype.kind not in "iuO" or not self.offset:
            return values.astype(np.float64) - float(self.offset)
        if values.dtype == object or abs(self.offset) >= 2**64:
            return (values.astype(object) - self.offset).astype(np.float64)
        # Subtract the two halves separately, since the difference of two int64 can overflow.
        values = values.astype(f"{values.dtype.kind}8")
        upper = (values >> 32).astype(np.int64) - (self.offset >> 32)
        lower = (values & LOW_32_BITS).astype(np.int64) - (self.offset & LOW_32_BITS)
        return upper * 2.0**32 + lower

    def decode(self, encoded: F64) -> Array:
        """Return the numbers, levels, local times or durations that some floats stand for.

        None of them may be missing. Times and durations are rounded to microseconds.
        """
        if self.kind == TEXT:
            return object_array(self.levels)[encoded.astype(np.intp)]
        if self.kind not in (TIME, DURATION):
            return encoded + float(self.offset)
        microseconds = np.rint(encoded / 1000 + self.utc_offsets(encoded) * 1e6).astype("m8[us]")
        return np.array(self.offset, "M8[s]" if self.kind == TIME else "m8[s]") + microseconds
