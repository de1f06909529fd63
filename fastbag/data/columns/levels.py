"""Merge, order and look up the levels of a text column."""

import datetime
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

from fastbag.data.columns.cells import as_numpy_time
from fastbag.data.columns.normalisation import caseless, normalise, text_form
from fastbag.data.columns.numbers import any_leading_zero

_INTEGER = re.compile(r"(-?[0-9]+)(?:\.0+)?")
_ORDERED_TYPES = ((Real, Decimal), datetime.date, datetime.time, datetime.timedelta)
_BOOLEANS = {"false": "0", "true": "1"}
_PLAIN_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")


def without_point_zero(text: str) -> str:
    """Turn `3.0` into `3`. Many programs write integers so if a column has a missing value."""
    match = text.endswith("0") and _INTEGER.fullmatch(text)
    return match[1] if match else text


def commonest_variants(counts: Counter[str]) -> dict[str, str]:
    """Map each text to the commonest one that has the same `caseless` key.

    So `paris` may map to `Paris`. Single characters stay apart, since `a` and `A` often stand for
    different things.
    """
    commonest: dict[str, str] = {}
    by_frequency = sorted(counts, key=lambda text: (-counts[text], text))
    return {t: commonest.setdefault(caseless(t), t) if len(t) > 1 else t for t in by_frequency}


def order_levels(counts: Counter[Any], order: list[Any] | None) -> tuple[tuple[str, ...], bool]:
    """Return the levels that occur, as text in code order, and whether that order has a meaning.

    An ordered category keeps its `order`, and numbers and times are sorted. Other levels go by
    descending frequency. Ordering them by the target would leak it, and make the out-of-bag error
    far too low.
    """
    types = set(map(type, counts))
    if order is None and any(all(issubclass(t, base) for t in types) for base in _ORDERED_TYPES):
        # Python cannot compare dates with timestamps, or naive timestamps with aware ones.
        order = sorted(counts, key=_sort_key)
    if order is None:
        levels = sorted(counts, key=lambda level: (-counts[level], text_form(level)))
    else:
        levels = [level for level in order if level in counts]
    return tuple(dict.fromkeys(map(text_form, levels))), order is not None


def _sort_key(level: Any) -> Any:
    return as_numpy_time(level) if isinstance(level, datetime.date | datetime.time) else level


class LevelIndex:
    """Finds the code of a level from its text.

    `exact` maps each level to its code. The tables for inexact matches are built on first use.
    """

    def __init__(self, levels: Sequence[str]) -> None:
        self.levels = levels
        self.exact = {level: code for code, level in enumerate(levels)}

    def _group_codes(self, key: Callable[[str], Any]) -> dict[Any, list[int]]:
        """Group the codes by a key of their levels, leaving out those whose key is None."""
        codes = defaultdict(list)
        for code, level in enumerate(self.levels):
            codes[key(level)].append(code)
        codes.pop(None, None)
        return dict(codes)

    @cached_property
    def _by_normalised(self) -> dict[str, list[int]]:
        return self._group_codes(lambda level: without_point_zero(normalise(level)))

    @cached_property
    def _by_caseless(self) -> dict[str, list[int]]:
        return self._group_codes(caseless)

    @cached_property
    def by_number(self) -> dict[Decimal | None, list[int]]:
        """The codes of the levels that are plain numbers, grouped by their values."""
        return self._group_codes(as_decimal)

    @cached_property
    def are_numbers(self) -> bool:
        """Whether all levels are plain numbers without leading zeros."""
        return None not in map(as_decimal, self.levels) and not any_leading_zero(self.levels)

    def find_caseless(self, text: str) -> int | None:
        """Return the code of the level that matches regardless of case, if exactly one does."""
        codes = self._by_caseless.get(caseless(text), [])
        return codes[0] if len(codes) == 1 else None

    def find(self, text: str, loose: bool) -> float:
        """Return the code of the one level that matches after normalisation, or else NaN.

        A final `.0` is ignored. If nothing matches and `loose` is set, so is letter case, and then
        the leading zeros of an integer: `1067` finds `01067`.
        """
        text = without_point_zero(normalise(text))
        codes = self._by_normalised.get(text)
        if loose and not codes:
            codes = self._by_caseless.get(caseless(text))
        if loose and not codes and _INTEGER.fullmatch(text):
            codes = self.by_number.get(Decimal(text))
        return codes[0] if codes and len(codes) == 1 else math.nan


def as_decimal(text: str) -> Decimal | None:
    """Return the exact value of a boolean or a plain number such as `-1.5e3`, or else None."""
    text = normalise(text).lower()
    text = _BOOLEANS.get(text, text)
    return Decimal(text) if _PLAIN_NUMBER.fullmatch(text) else None
