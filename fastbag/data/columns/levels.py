"""The levels of a text column: which spellings are one, their order, and finding them again."""

import datetime
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

from fastbag.data.columns.numbers import any_leading_zero
from fastbag.data.columns.spelling import folded, name_of, tidy

_WHOLE = re.compile(r"(-?[0-9]+)(?:\.0+)?")
_ORDERED = ((Real, Decimal), datetime.date, datetime.time, datetime.timedelta)
_TRUTHS = {"false": "0", "true": "1"}
_NUMERAL = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")


def without_point_zero(name: str) -> str:
    """A gap in a column makes many programs write 3 as 3.0."""
    whole = name.endswith("0") and _WHOLE.fullmatch(name)
    return whole[1] if whole else name


def merge_spellings(names: Sequence[str], counts: Iterable[int]) -> dict[str, str]:
    """Return each name's commonest spelling. Single letters are often codes, and stay apart."""
    totals: Counter[str] = Counter()
    for name, count in zip(names, counts, strict=True):
        totals[name] += count
    chosen: dict[str, str] = {}
    return {
        name: chosen.setdefault(folded(name), name) if len(name) > 1 else name
        for name in sorted(totals, key=lambda name: (-totals[name], name))
    }


def order_levels(
    counts: Mapping[Any, int], order: list[Any] | None
) -> tuple[tuple[str, ...], bool]:
    """Return the levels seen, and whether they have an order of their own.

    Those that have none go by falling frequency. Ordering by the target would leak it, and make
    out-of-bag error look far too good.
    """
    types = set(map(type, counts))
    if order is None and any(all(issubclass(kind, own) for kind in types) for own in _ORDERED):
        order = sorted(counts)
    if order is None:
        levels = sorted(counts, key=lambda level: (-counts[level], name_of(level)))
    else:
        levels = [level for level in order if level in counts]
    return tuple(dict.fromkeys(map(name_of, levels))), order is not None


class LevelIndex:
    """Finds a level's code. The looser ways are prepared only when a cell first needs them."""

    def __init__(self, levels: Sequence[str]) -> None:
        self.levels = levels
        self.exact = {level: code for code, level in enumerate(levels)}

    def _by(self, key: Callable[[str], Any]) -> dict[Any, list[int]]:
        codes = defaultdict(list)
        for code, level in enumerate(self.levels):
            codes[key(level)].append(code)
        codes.pop(None, None)
        return dict(codes)

    @cached_property
    def _by_tidy(self) -> dict[str, list[int]]:
        return self._by(lambda level: without_point_zero(tidy(level)))

    @cached_property
    def _by_folded(self) -> dict[str, list[int]]:
        return self._by(folded)

    @cached_property
    def by_number(self) -> dict[Decimal | None, list[int]]:
        return self._by(as_decimal)

    @cached_property
    def are_numbers(self) -> bool:
        """Whether the levels are numbers, and writing them as such loses nothing."""
        return None not in map(as_decimal, self.levels) and not any_leading_zero(self.levels)

    def in_any_case(self, text: str) -> int | None:
        """Return the level that a text finds however its letters are cased, if there is one."""
        codes = self._by_folded.get(folded(text), [])
        return codes[0] if len(codes) == 1 else None

    def like(self, text: str, loosely: bool) -> float:
        """Return NaN, or the one level that differs only in padding, or loosely in case or 0s."""
        name = without_point_zero(tidy(text))
        codes = self._by_tidy.get(name)
        if loosely and not codes:
            codes = self._by_folded.get(folded(name))
        if loosely and not codes and _WHOLE.fullmatch(name):
            codes = self.by_number.get(Decimal(name))
        return codes[0] if codes and len(codes) == 1 else math.nan


def as_decimal(text: str) -> Decimal | None:
    text = tidy(text).lower()
    text = _TRUTHS.get(text, text)
    return Decimal(text) if _NUMERAL.fullmatch(text) else None
