"""Turn one column of any kind into numbers, the same way at fit and at predict."""

import datetime
import re
from collections import Counter
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from numbers import Real
from typing import Any, Literal, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from fastbag.kernels.layout import F64, I64, Array

_EXACT_INTEGERS = 2**53
_NANOSECONDS = 10**9
KINDS = ("number", "time", "text")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Cells(NamedTuple):
    """A column in NumPy. With `places`, row i is `values[places[i]]`, or missing for -1."""

    values: Array
    missing: Array
    places: I64 | None = None
    categorical: bool = False
    order: list[Any] | None = None

    @classmethod
    def of_series(cls, series: nw.Series[Any]) -> "Cells":
        dtype = series.dtype
        if dtype in (nw.String, nw.Categorical, nw.Enum):
            places, levels = _factorise(series)
            order = list(dtype.categories) if isinstance(dtype, nw.Enum) else None
            values = np.fromiter(levels, object, len(levels))
            return cls(values, np.zeros(len(values), bool), places, dtype != nw.String, order)
        missing = series.is_null().to_numpy().astype(bool)
        if dtype.is_integer() and missing.any():  # NumPy would make floats, and merge large ones.
            return cls(series.fill_null(0).to_numpy(), missing)
        if dtype.is_numeric() or dtype in (nw.Date, nw.Datetime, nw.Duration):
            return cls(series.to_numpy(), missing)
        return cls(np.fromiter(series.to_list(), object, len(series)), missing)

    @classmethod
    def of_array(cls, values: Array) -> "Cells":
        if values.dtype.kind in "US":
            values = values.astype(str).astype(object)
        if values.dtype.kind != "O":
            return cls(values, values != values)
        return cls(values, np.fromiter(map(is_missing, values), bool, len(values)))

    def present(self) -> Array:
        return self.values[~self.missing] if self.missing.any() else self.values

    def counts(self) -> Mapping[Any, int]:
        if self.places is None:
            return Counter(self.present().tolist())
        return dict(zip(self.values, np.bincount(self.places + 1)[1:].tolist(), strict=True))


def _factorise(series: nw.Series[Any]) -> tuple[I64, list[Any]]:
    """Return each row's place among the distinct values, and those values."""
    if series.implementation.is_pandas_like():
        places, distinct = series.to_native().factorize()
        return places, list(distinct)
    series = series.cast(nw.String)
    distinct = series.drop_nulls().unique(maintain_order=True).to_list()
    if not distinct:
        return np.full(len(series), -1), []
    places = series.replace_strict(
        distinct, list(range(len(distinct))), default=-1, return_dtype=nw.Int64
    )
    return places.fill_null(-1).to_numpy(), distinct


def is_missing(value: Any) -> bool:
    """Return whether this is None, NaN, NaT or pandas' NA, which is not even unequal to itself."""
    differs = value != value
    return value is None or differs is value is not False or bool(differs)


@dataclass(frozen=True)
class Column:
    """How a column was read at fit."""

    kind: Literal["number", "time", "text"] = "number"
    offset: int = 0  # Subtracted from large integers, and in seconds from times.
    levels: tuple[str, ...] = ()

    @classmethod
    def learn(cls, cells: Cells, name: Any) -> "Column":
        present = cells.present()
        if not cells.categorical:
            present = _narrow(present)
        if present.dtype.kind == "O":
            return cls("text", levels=_order_levels(cells.counts(), cells.order))
        if present.dtype.kind == "c":
            raise ValueError(f"Complex data not supported, in column {name!r}.")
        if present.dtype.kind in "mM":
            column = cls("time", int(_seconds(present)[0].min()) if len(present) else 0)
        elif has_large_integers(present):
            column = cls("number", int(present.min()))
        else:
            return cls()
        if not np.diff(column.encode(Cells.of_array(np.unique(present)), name)).all():
            raise ValueError(
                f"Column {name!r} spans so wide a range that float64 would merge some of its "
                "values. Round it to a coarser unit, or convert it to float to accept that."
            )
        return column

    def encode(self, cells: Cells, name: Any) -> F64:
        """Return the column as floats. Missing cells and unseen levels are NaN."""
        numbers = np.full(len(cells.values), np.nan)
        present = cells.present()
        if len(present):
            convert = {"number": self._numbers, "time": self._times, "text": self._codes}[self.kind]
            try:
                numbers[~cells.missing] = convert(present)
            except ValueError as error:
                raise ValueError(
                    f"Column {name!r} held {self.kind}s at fit, but: {error}"
                ) from None
        return numbers if cells.places is None else np.append(numbers, np.nan)[cells.places]

    def _numbers(self, values: Array) -> Array:
        values = _narrow(values)
        if values.dtype.kind in "mMc":
            raise ValueError(f"it now holds {values.dtype}.")
        if values.dtype.kind not in "iu" or not self.offset:
            return values.astype(np.float64) - self.offset
        # In two halves, since the difference of two int64 can overflow.
        values = values.astype(f"{values.dtype.kind}8")
        upper = (values >> 32).astype(np.int64) - (self.offset >> 32)
        lower = (values & 0xFFFFFFFF).astype(np.int64) - (self.offset & 0xFFFFFFFF)
        return np.asarray(upper * 2.0**32 + lower)

    def _times(self, values: Array) -> Array:
        values = _narrow(values)
        if values.dtype.kind not in "mMO":
            raise ValueError("it now holds numbers.")
        seconds, nanoseconds = _seconds(values.astype("M8") if values.dtype.kind == "O" else values)
        return (seconds - self.offset) * float(_NANOSECONDS) + nanoseconds

    def _codes(self, values: Array) -> Array:
        code_of_name = {level: code for code, level in enumerate(self.levels)}
        cells = values.tolist()
        codes = {value: code_of_name.get(level_name(value), np.nan) for value in set(cells)}
        return np.fromiter(map(codes.get, cells, repeat(np.nan)), np.float64, len(cells))


def has_large_integers(values: Array) -> bool:
    """Return whether these are integers that float64 may not tell apart."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or values.size == 0:
        return False
    return max(int(values.max()), -int(values.min())) > _EXACT_INTEGERS


def level_name(value: Any) -> str:
    """Name a level so that 3 and 3.0 are one: a missing cell turns integers into floats."""
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if whole else value)


def _narrow(values: Array) -> Array:
    """Return objects as numbers or times if all of them are that, or spell it."""
    if values.dtype.kind != "O":
        return values
    first = values[0] if len(values) else 0.0
    if isinstance(first, str) and _ISO_DATE.match(first):
        with suppress(ValueError, TypeError):
            return np.array([_in_utc(datetime.datetime.fromisoformat(v)) for v in values], "M8[us]")
    if isinstance(first, datetime.date | datetime.timedelta):
        if all(isinstance(value, datetime.timedelta) for value in values):
            return values.astype("m8")
        if all(isinstance(value, datetime.date) for value in values):
            return np.array([_in_utc(value) for value in values], "M8")
    try:
        numbers = values.astype(np.float64)
    except ValueError:
        return values
    except TypeError:
        if not all(isinstance(value, Hashable) for value in values):
            raise
        return values
    if np.abs(numbers).max(initial=0) >= _EXACT_INTEGERS:
        if all(isinstance(value, int | np.integer) for value in values):
            return values.astype(np.int64 if numbers.min() < 0 else np.uint64)
        if all(isinstance(value, str) and value.isdigit() for value in values):
            return values  # Long identifiers, which floats would merge.
    return numbers


def _in_utc(value: datetime.date) -> datetime.date:
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return value.astimezone(datetime.UTC).replace(tzinfo=None)
    return value


def _seconds(times: Array) -> tuple[I64, I64]:
    """Return whole seconds and the nanoseconds beyond them, so that the unit does not matter."""
    seconds = times.astype(f"{times.dtype.kind}8[s]")
    return seconds.astype(np.int64), (times - seconds).astype("m8[ns]").astype(np.int64)


def _order_levels(counts: Mapping[Any, int], order: list[Any] | None) -> tuple[str, ...]:
    """Return the levels seen: in their own order if they have one, else by falling frequency.

    Ordering by the target would leak it, and make out-of-bag error look far too good.
    """
    if order is not None:
        levels = [level for level in order if level in counts]
    elif all(isinstance(level, Real) for level in counts):
        levels = sorted(counts)
    else:
        levels = sorted(counts, key=lambda level: (-counts[level], level_name(level)))
    return tuple(dict.fromkeys(map(level_name, levels)))
