"""Read text as numbers, under each decimal mark."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from fastbag.data.columns.cells import NUMBER_TYPES, whole_numbers
from fastbag.kernels.layout import Array

MARKS = POINT, COMMA = ".", ","


def _grammar(mark: str, group: str) -> re.Pattern[str]:
    western = rf"[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{3}})+"
    indian = rf"[1-9][0-9]?(?:[{group}][0-9]{{2}})+[{group}][0-9]{{3}}"
    digits = rf"(?:[0-9]+|{western}|{indian})(?:[{mark}][0-9]*)?|[{mark}][0-9]+"
    return re.compile(rf"[+-]?(?:{digits})(?:e[+-]?[0-9]+)?")


_GRAMMARS = {POINT: _grammar(".", ","), COMMA: _grammar(",", ".")}
_AS_PYTHON = {POINT: str.maketrans("", "", ", '"), COMMA: str.maketrans(",", ".", ". '")}
_TYPOGRAPHY = str.maketrans("\u2212\u2013\xa0\u202f\u2009\u2019", "--   '")
_TYPOGRAPHY |= {0xFEE0 + ord(sign): ord(sign) for sign in "0123456789+-.,%"}  # Their wide forms.
_CURRENCY = "(?:[a-z]{0,2}[$]|[€£¥₹₽₩₺]|(?<![a-z])(?:usd|eur|gbp|chf)(?= |$))"
_UNITS = re.compile(rf"^([+-]?){_CURRENCY} ?| ?(?:{_CURRENCY}|%)$")
_NEGATIVE = re.compile(r"\((.*)\)|(.*[0-9])-")  # As accountants write it.
_WORDS = {"true": 1.0, "false": 0.0, "-inf": -math.inf, "-infinity": -math.inf}
_WORDS |= dict.fromkeys(("inf", "+inf", "infinity"), math.inf)

_PLAIN = re.compile(r"[0-9+\-.eE\n]*")
_SURE_POINT = re.compile(r"^(?![+-]?[1-9][0-9]{0,2}\.[0-9]{3}(?:[eE].*)?$).*\.", re.MULTILINE)
_LEADING_ZERO = re.compile(r"\n[+-]?0[0-9]")


def read_numbers(values: list[Any]) -> dict[str, Array]:
    """Return tidy values under each mark, with NaN for those that it makes no number of."""
    with suppress(TypeError, ValueError):
        if (quickly := _read_plain(values)) is not None:
            return quickly
    readings = np.array([*map(read_number, values)], np.float64).reshape(-1, len(MARKS))
    return dict(zip(MARKS, readings.T, strict=True))


def _read_plain(values: list[str]) -> dict[str, Array] | None:
    """Most columns are as programs write them, and need no look at each cell."""
    text = "\n".join(values)
    if not _PLAIN.fullmatch(text):
        return None
    if not any(letter in text for letter in ".eE"):
        return dict.fromkeys(MARKS, whole_numbers([*map(int, values)]))
    if not _SURE_POINT.search(text):
        return None
    numbers = np.fromiter(map(float, values), np.float64, len(values))
    return {POINT: numbers, COMMA: np.where(["." in value for value in values], np.nan, numbers)}


def read_number(value: Any) -> tuple[float, ...]:
    """Return one tidy value under each mark."""
    if not isinstance(value, str):
        return (float(value) if isinstance(value, NUMBER_TYPES) else math.nan,) * len(MARKS)
    text = value.lower().translate(_TYPOGRAPHY)
    if text in _WORDS:
        return (_WORDS[text],) * len(MARKS)
    text = _UNITS.sub(r"\1", text)
    if negative := _NEGATIVE.fullmatch(text):
        text = "-" + _UNITS.sub(r"\1", negative[1] or negative[2] or "")
    return tuple(
        float(text.translate(_AS_PYTHON[mark])) if _GRAMMARS[mark].fullmatch(text) else math.nan
        for mark in MARKS
    )


def any_leading_zero(values: Iterable[Any]) -> bool:
    return bool(_LEADING_ZERO.search("\n" + "\n".join(map(str, values))))
