"""One column of any source, in NumPy."""

import datetime
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple, TypeGuard

import narwhals.stable.v2 as nw
import numpy as np

from fastbag.data.columns.zones import IANA_NAME, ZONE_SAMPLE, zone_of
from fastbag.kernels.layout import I64, Array

EXACT_INTEGERS = 2**53
NUMBER_TYPES = (Real, Decimal, np.bool_)


class Cells(NamedTuple):
    """A column. With `places`, row i is `values[places[i]]`, or missing for -1."""

    values: Array
    missing: Array  # By value.
    places: I64 | None = None
    categorical: bool = False
    order: list[Any] | None = None
    zone: str = ""  # If times have one. Their values are then in UTC.

    @classmethod
    def of_series(cls, series: Any) -> "Cells":
        """Take a series of any library that Narwhals knows."""
        # Polars takes names such as "*" for patterns.
        series = nw.from_native(series, series_only=True).alias("cells")
        dtype = series.dtype
        if dtype in (nw.String, nw.Categorical, nw.Enum):
            places, levels, order = _factorise(series)
            return cls.of_array(objects(levels))._replace(
                places=places, categorical=dtype != nw.String, order=order
            )
        missing = series.is_null().to_numpy().astype(bool)
        if dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128):
            # With gaps NumPy would make floats, and merge large integers.
            return cls((series.fill_null(0) if missing.any() else series).to_numpy(), missing)
        if zone := getattr(dtype, "time_zone", None):
            if not IANA_NAME.fullmatch(zone):  # A fixed offset, say.
                some = series.drop_nulls().gather_every(len(series) // ZONE_SAMPLE + 1)
                zone = zone_of(some.to_list())
            return cls(series.to_numpy(), missing, zone=zone)
        if dtype.is_float() or dtype in (nw.Date, nw.Datetime, nw.Duration):
            return cls(series.to_numpy(), missing)
        return cls(objects(series.to_list()), missing)

    @classmethod
    def of_array(cls, values: Array) -> "Cells":
        if values.dtype.kind in "UST":
            values = (values.astype(str) if values.dtype.kind == "S" else values).astype(object)
        if values.dtype.kind != "O":
            return cls(values, values != values)
        return cls(values, np.fromiter(map(is_missing, values), bool, len(values)))

    def present(self) -> Array:
        return self.values[~self.missing] if self.missing.any() else self.values

    def without(self, unwanted: Array) -> "Cells":
        """Return the column with some of its present values missing."""
        missing = self.missing.copy()
        missing[~self.missing] = unwanted
        return self._replace(missing=missing)

    def holding(self, present: Array) -> "Cells":
        """Return the column with these in the place of its present values."""
        values = present
        if len(present) < len(self.values):
            values = np.zeros(len(self.values), present.dtype)
            values[~self.missing] = present
        return self._replace(values=values)

    def emptied(self) -> "Cells":
        return Cells(np.zeros(len(self.values)), np.ones(len(self.values), bool), self.places)

    def is_typed(self) -> bool:
        """Return whether narrowed cells are numbers or times. Very long integers stay objects."""
        return self.values.dtype != object or all(type(value) is int for value in self.present())

    def by_row(self, present: Array, absent: Any) -> Array:
        """Return an item for each row, from one for each present value."""
        items = np.full(len(self.values) + 1, absent, present.dtype)
        items[:-1][~self.missing] = present
        return items[:-1] if self.places is None else items[self.places]

    def counts(self) -> I64:
        """Return how many rows hold each present value."""
        if self.places is None:
            return np.ones(np.count_nonzero(~self.missing), np.int64)
        return np.bincount(self.places + 1, minlength=len(self.values) + 1)[1:][~self.missing]

    def first_row(self, marked: Array) -> tuple[int, Any]:
        """Return the first row that holds one of the marked present values, and that value."""
        row = int(self.by_row(marked, False).argmax())
        return row, self.values[row if self.places is None else self.places[row]]

    def distinct(self) -> "Cells":
        """Return the same column with `places`, so that repeated values cost little."""
        if self.places is not None:
            return self
        place_of: dict[Any, int] = {}
        present = self.present()
        try:
            items = present if present.dtype.kind in "mM" else present.tolist()
            places = [place_of.setdefault(value, len(place_of)) for value in items]
        except TypeError as error:
            raise TypeError(
                f"Each cell of the X argument must be a string, a number or a time: {error}"
            ) from None
        by_row = self.by_row(np.array(places, np.int64), -1)
        return Cells(objects(place_of), np.zeros(len(place_of), bool), by_row, zone=self.zone)

    def narrowed(self) -> "Cells":
        """Return objects as numbers or times, if all of them are one of those."""
        if self.values.dtype != object:
            return self
        present = self.present()
        types = {str} if len(present) and type(present[0]) is str else set(map(type, present))
        if any(issubclass(kind, str) for kind in types):
            return self
        numeric = np.timedelta64 not in types  # NumPy counts its durations as integers.
        if numeric and all(issubclass(kind, int | np.integer) for kind in types):
            return self.holding(whole_numbers(list(map(int, present))))
        if numeric and all(issubclass(kind, NUMBER_TYPES) for kind in types):
            return self.holding(present.astype(np.float64))
        times = list(map(as_numpy_time, present))
        aware = [value for value in present if is_aware(value)]
        alike = set(map(type, times)) in ({np.datetime64}, {np.timedelta64})
        if not alike or 0 < len(aware) < len(present):
            return self
        zone = zone_of(aware[:: len(aware) // ZONE_SAMPLE + 1]) if aware else self.zone
        return self.holding(np.array(times))._replace(zone=zone)


def objects(items: Any) -> Array:
    return np.fromiter(items, object, len(items))


def _factorise(series: nw.Series[Any]) -> tuple[I64, list[Any], list[Any] | None]:
    """Return each row's place among the distinct values, those values, and any order of theirs."""
    native = series.to_native()
    is_arrow = series.implementation.is_pyarrow() or hasattr(native.dtype, "pyarrow_dtype")
    if is_arrow and series.dtype != nw.String:
        return _factorise_dictionary(series.to_arrow())
    order = list(series.dtype.categories) if isinstance(series.dtype, nw.Enum) else None
    if series.implementation.is_pandas_like():
        places, distinct = native.factorize()
        return places, distinct.tolist(), order
    series = series.cast(nw.String)
    levels = series.drop_nulls().unique(maintain_order=True).to_list()
    if not levels:
        return np.full(len(series), -1), [], order
    found = series.replace_strict(
        levels, list(range(len(levels))), default=-1, return_dtype=nw.Int64
    )
    return found.fill_null(-1).to_numpy(), levels, order


def _factorise_dictionary(array: Any) -> tuple[I64, list[Any], list[Any] | None]:
    array = array.combine_chunks() if hasattr(array, "chunks") else array
    values = array.dictionary
    # Only pandas knows what its extension types hold, such as the intervals of `cut`.
    is_extension = hasattr(values.type, "extension_name")
    levels = values.to_pandas().tolist() if is_extension else values.to_pylist()
    indices = array.indices.cast("int64").fill_null(-1).to_numpy()
    used, places = np.unique(np.append(indices, -1), return_inverse=True)
    return places[:-1] - 1, [levels[at] for at in used[1:]], levels if array.type.ordered else None


def is_missing(value: Any) -> bool:
    """Return whether this is None, NaN, NaT or pandas' NA, which is not even unequal to itself."""
    differs = value != value
    return value is None or differs is value is not False or bool(differs)


def whole_numbers(integers: list[int]) -> Array:
    """Return them in the first type that holds them all, so that none is rounded."""
    low, high = min(integers, default=0), max(integers, default=0)
    if low >= -(2**63) and high < 2**63:
        return np.array(integers, np.int64)
    return np.array(integers, np.uint64 if low >= 0 and high < 2**64 else object)


def has_large_integers(values: Array) -> bool:
    """Return whether these are integers that float64 may not tell apart."""
    if values.dtype.kind not in "iuO" or values.dtype.itemsize < 8 or values.size == 0:
        return False
    return max(int(values.max()), -int(values.min())) > EXACT_INTEGERS


def is_aware(value: Any) -> TypeGuard[datetime.datetime]:
    return isinstance(value, datetime.datetime) and value.tzinfo is not None


def as_numpy_time(value: Any) -> np.datetime64 | np.timedelta64 | None:
    """Return an instant in UTC, or a duration, which for a time of day begins at midnight."""
    value = getattr(value, "start_time", value)  # A pandas period.
    if isinstance(value, datetime.date | datetime.timedelta) and hasattr(value, "to_numpy"):
        return value.to_numpy()  # pandas' own types, which have nanoseconds.
    if isinstance(value, datetime.time):
        midnight = datetime.datetime.min
        value = datetime.datetime.combine(midnight, value, None) - midnight
    if is_aware(value):
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(value, datetime.date | np.datetime64):
        return np.datetime64(value)
    return np.timedelta64(value) if isinstance(value, datetime.timedelta | np.timedelta64) else None
