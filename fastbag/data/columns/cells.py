"""The cells of a raw column as NumPy arrays, and the error for one that cannot be parsed.

The column may come from a file, a frame, an array or records.
"""

import datetime
from collections import Counter
from collections.abc import Collection
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any, NamedTuple, NoReturn, TypeGuard

import narwhals.stable.v2 as nw
import numpy as np

from fastbag.data.columns.zones import IANA_NAME, ZONE_SAMPLE_SIZE, zone_of
from fastbag.kernels.layout import I64, Array

MAX_EXACT_INTEGER = 2**53  # Beyond this, float64 skips integers.
NUMBER_TYPES = (Real, Decimal, np.bool_)


class Advice(Enum):
    """How to resolve a `CellError`. The values are worded for a user who passed a frame."""

    FIX_CELL = "Correct it, make it missing, or fit with the column as a category."
    SET_DECIMAL = "Convert the column to numbers, or to a category."
    SET_DATE_FORMAT = "Convert the column to dates, or to a category."
    ADD_PERCENT = "Add the sign, or divide it by 100."
    SET_TYPE = "Give the column as it was at fit."


class CellError(ValueError):
    """A cell is invalid, or could be parsed only by guessing.

    The parts of the message are attributes, so that the command line can reword it with the line
    of the file and the option to pass.
    """

    def __init__(self, column: Any, row: int, value: Any, problem: str, advice: Advice) -> None:
        super().__init__(column, row, value, problem, advice)
        self.column, self.row, self.problem, self.advice = column, row, problem, advice
        self.value = value.item() if isinstance(value, np.number) else value

    def __str__(self) -> str:
        cell = f"{self.value!r} in column {self.column!r}, at position {self.row},"
        return f"{cell} {self.problem} {self.advice.value}"


class Cells(NamedTuple):
    """The cells of one column, optionally dictionary-encoded as in Arrow.

    Dictionary encoding lets a repeated value be parsed once. The *present* values are those of
    `values` that are not missing. Methods take and return arrays with one item for each present
    value, unless they say otherwise.

    Attributes
    ----------
    values : ndarray
        One value for each row, or the dictionary if there are `indices`.
    missing : ndarray of bool
        Whether each of `values` is missing.
    indices : ndarray of int64 or None
        Row i holds `values[indices[i]]`. An index of -1 is a missing cell.
    categorical : bool
        Whether the source had a categorical dtype.
    order : list or None
        The categories in their order, if that dtype was ordered.
    zone : str
        The time zone, if the times have one. `values` are then in UTC.
    """

    values: Array
    missing: Array
    indices: I64 | None = None
    categorical: bool = False
    order: list[Any] | None = None
    zone: str = ""

    @classmethod
    def from_series(cls, series: Any) -> "Cells":
        """Convert a series of any library that Narwhals supports."""
        # Polars would take a name such as "*" for a pattern.
        series = nw.from_native(series, series_only=True).alias("cells")
        dtype = series.dtype
        if dtype in (nw.String, nw.Categorical, nw.Enum):
            indices, levels, order = _factorise(series)
            cells = cls.from_array(object_array(levels))
            return cells._replace(indices=indices, categorical=dtype != nw.String, order=order)
        missing = series.is_null().to_numpy().astype(bool)
        if dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128):
            # Nulls would turn the array into floats, which merge large integers.
            return cls((series.fill_null(0) if missing.any() else series).to_numpy(), missing)
        if zone := getattr(dtype, "time_zone", None):
            if not IANA_NAME.fullmatch(zone):  # For example, a fixed offset.
                sample = series.drop_nulls().gather_every(len(series) // ZONE_SAMPLE_SIZE + 1)
                zone = zone_of(sample.to_list())
            return cls(series.to_numpy(), missing, zone=zone)
        if dtype.is_float() or dtype in (nw.Date, nw.Datetime, nw.Duration):
            return cls(series.to_numpy(), missing)
        return cls(object_array(series.to_list()), missing)

    @classmethod
    def from_array(cls, values: Array) -> "Cells":
        """Convert a 1-D array. Any of NumPy's string dtypes becomes Python strings."""
        if values.dtype.kind in "UST":
            values = (values.astype(str) if values.dtype.kind == "S" else values).astype(object)
        if values.dtype.kind != "O":
            return cls(values, values != values)
        return cls(values, np.fromiter(map(is_missing, values), bool, len(values)))

    def present(self) -> Array:
        """Return the values that are not missing."""
        return self.values[~self.missing] if self.missing.any() else self.values

    def mask(self, condition: Array) -> "Cells":
        """Return a copy in which the present values that meet `condition` are missing."""
        missing = self.missing.copy()
        missing[~self.missing] = condition
        return self._replace(missing=missing)

    def with_values(self, present: Array) -> "Cells":
        """Return a copy with new present values, which may have another dtype."""
        values = present
        if len(present) < len(self.values):
            values = np.zeros(len(self.values), present.dtype)
            values[~self.missing] = present
        return self._replace(values=values)

    def is_typed(self) -> bool:
        """Return whether `infer_objects` has left numbers or times, which need no parsing.

        Integers beyond 64 bits count as typed, although they remain Python objects.
        """
        return self.values.dtype != object or all(type(value) is int for value in self.present())

    def by_row(self, items: Array, fill_value: Any) -> Array:
        """Expand one item for each present value to one for each row, filling missing cells.

        If there is nothing to expand, the result is `items` itself.
        """
        if self.indices is None and len(items) == len(self.values):
            return items
        expanded = np.full(len(self.values) + 1, fill_value, items.dtype)  # The last is for -1.
        expanded[:-1][~self.missing if self.missing.any() else slice(None)] = items
        return expanded[:-1] if self.indices is None else expanded.take(self.indices)

    def raise_first(self, name: Any, bad: Array, problem: str, advice: Advice) -> NoReturn:
        """Raise a `CellError` for the first row of the column `name` whose value is `bad`."""
        row = int(self.by_row(bad, False).argmax())
        value = self.values[row if self.indices is None else self.indices[row]]
        raise CellError(name, row, value, problem, advice)

    def counts(self) -> I64:
        """Return the number of rows that refer to each present value."""
        if self.indices is None:
            return np.ones(np.count_nonzero(~self.missing), np.int64)
        return np.bincount(self.indices + 1, minlength=len(self.values) + 1)[1:][~self.missing]

    def value_counts(self) -> Counter[Any]:
        """Return the number of rows of each distinct value. A dictionary may repeat a value."""
        totals: Counter[Any] = Counter()
        for value, count in zip(self.present(), self.counts().tolist(), strict=True):
            totals[value] += count
        return totals

    def dictionary_encode(self) -> "Cells":
        """Return the same column with `indices`."""
        if self.indices is not None:
            return self
        index_of: dict[Any, int] = {}
        present = self.present()
        try:
            values = present if present.dtype.kind in "mM" else present.tolist()
            indices = [index_of.setdefault(value, len(index_of)) for value in values]
        except TypeError as error:
            raise TypeError(
                f"Each cell of the X argument must be a string, a number or a time: {error}"
            ) from None
        by_row = self.by_row(np.array(indices, np.int64), -1)
        return Cells(object_array(index_of), np.zeros(len(index_of), bool), by_row, zone=self.zone)

    def as_category(self) -> "Cells":
        """Return text as if it had a categorical dtype. Numbers and times stay as they are."""
        if self.categorical or self.infer_objects().is_typed():
            return self
        return self.dictionary_encode()._replace(categorical=True)

    def infer_objects(self) -> "Cells":
        """Give Python objects a NumPy dtype if all are numbers, all timestamps or all durations.

        As in pandas' method of this name, text is not parsed. A mixture of times with and without
        a zone is left as it is.
        """
        if self.values.dtype != object:
            return self
        present = self.present()
        # The first value is enough to recognise most text columns.
        types = {str} if len(present) and type(present[0]) is str else set(map(type, present))
        if any(issubclass(t, str) for t in types):
            return self
        if np.timedelta64 not in types:  # NumPy counts its durations as integers.
            if all(issubclass(t, int | np.integer) for t in types):
                return self.with_values(integer_array(list(map(int, present))))
            if all(issubclass(t, NUMBER_TYPES) for t in types):
                return self.with_values(present.astype(np.float64))
        times = list(map(as_numpy_time, present))
        aware = [value for value in present if is_aware(value)]
        have_one_type = set(map(type, times)) in ({np.datetime64}, {np.timedelta64})
        if not have_one_type or 0 < len(aware) < len(present):
            return self
        zone = zone_of(aware[:: len(aware) // ZONE_SAMPLE_SIZE + 1]) if aware else self.zone
        return self.with_values(np.array(times))._replace(zone=zone)


def object_array(items: Collection[Any]) -> Array:
    """Return a 1-D array of objects. `np.array` would unpack items that are sequences."""
    return np.fromiter(items, object, len(items))


def _factorise(series: nw.Series[Any]) -> tuple[I64, list[Any], list[Any] | None]:
    """Dictionary-encode a text or categorical series.

    Return each row's index (-1 if it is null), the distinct values that occur, and all categories
    in order if the dtype is ordered.
    """
    native = series.to_native()
    is_arrow = series.implementation.is_pyarrow() or hasattr(native.dtype, "pyarrow_dtype")
    if is_arrow and series.dtype != nw.String:
        return _factorise_arrow_dictionary(series.to_arrow())
    order = list(series.dtype.categories) if isinstance(series.dtype, nw.Enum) else None
    if series.implementation.is_pandas_like():
        indices, distinct = native.factorize()
        return indices, distinct.tolist(), order
    series = series.cast(nw.String)
    levels = series.drop_nulls().unique(maintain_order=True).to_list()
    if not levels:
        return np.full(len(series), -1), [], order
    positions = list(range(len(levels)))
    indices = series.replace_strict(levels, positions, default=-1, return_dtype=nw.Int64)
    return indices.fill_null(-1).to_numpy(), levels, order


def _factorise_arrow_dictionary(array: Any) -> tuple[I64, list[Any], list[Any] | None]:
    """Return what `_factorise` does, for an Arrow array that is already dictionary-encoded."""
    array = array.combine_chunks() if hasattr(array, "chunks") else array
    # Only pandas can decode its extension types, such as the intervals of `pandas.cut`.
    is_extension = hasattr(array.dictionary.type, "extension_name")
    levels = array.dictionary.to_pandas().tolist() if is_extension else array.dictionary.to_pylist()
    indices = array.indices.cast("int64").fill_null(-1).to_numpy()
    # Unused entries are dropped. Appending -1 makes null the first entry even if no row is null.
    used, indices = np.unique(np.append(indices, -1), return_inverse=True)
    return indices[:-1] - 1, [levels[i] for i in used[1:]], levels if array.type.ordered else None


def is_missing(value: Any) -> bool:
    """Return whether a value is None, NaN, NaT or pandas' NA."""
    differs = value != value  # For pandas' NA this is NA itself, which has no truth value.
    if isinstance(differs, bool | np.bool_):
        return value is None or bool(differs)
    return differs is value or bool(differs)


def integer_array(integers: list[int]) -> Array:
    """Return an array of int64, uint64 or objects: the first that holds all values exactly."""
    low, high = min(integers, default=0), max(integers, default=0)
    if low >= -(2**63) and high < 2**63:
        return np.array(integers, np.int64)
    return np.array(integers, np.uint64 if low >= 0 and high < 2**64 else object)


def has_large_integers(values: Array) -> bool:
    """Return whether an array holds integers that float64 may not tell apart."""
    if values.dtype.kind not in "iuO" or values.dtype.itemsize < 8 or values.size == 0:
        return False
    return max(int(values.max()), -int(values.min())) > MAX_EXACT_INTEGER


def is_aware(value: Any) -> TypeGuard[datetime.datetime]:
    """Return whether a value is a datetime with a time zone."""
    return isinstance(value, datetime.datetime) and value.tzinfo is not None


def as_numpy_time(value: Any) -> np.datetime64 | np.timedelta64 | None:
    """Convert a time object of Python, NumPy or pandas, or return None for anything else.

    A timestamp with a zone is converted to UTC. A time of day becomes the duration since midnight.
    """
    value = getattr(value, "start_time", value)  # A pandas period.
    if isinstance(value, datetime.date | datetime.timedelta) and hasattr(value, "to_numpy"):
        return value.to_numpy()  # This keeps the nanoseconds of pandas' types.
    if isinstance(value, datetime.time):
        midnight = datetime.datetime.min
        value = datetime.datetime.combine(midnight, value, tzinfo=None) - midnight
    if is_aware(value):
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(value, datetime.date | np.datetime64):
        return np.datetime64(value)
    return np.timedelta64(value) if isinstance(value, datetime.timedelta | np.timedelta64) else None
