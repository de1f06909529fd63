"""Parse text as numbers, once with a decimal point and once with a decimal comma.

The parser accepts thousands marks (`1,200.50`, `1 200,5`), currencies (`€7`), accountants' negative
numbers (`(3)`, `3-`), booleans and infinities. It drops a percent sign, so that `45%` gives 45, and
leaves the scaling to `percentages.py`.
"""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from fastbag.data.columns.cells import NUMBER_TYPES, integer_array
from fastbag.kernels.layout import Array

DECIMAL_MARKS = POINT, COMMA = ".", ","
LEADING_ZERO = "[+-]?0[0-9]"  # A pattern for the start of a cell.


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    """Match a number whose digits are ungrouped, or grouped as in 1,234,567 or 12,34,567."""
    western = rf"[1-9][0-9]{{0,2}}(?:[{thousands} '][0-9]{{3}})+"
    indian = rf"[1-9][0-9]?(?:[{thousands}][0-9]{{2}})+[{thousands}][0-9]{{3}}"
    digits = rf"(?:[0-9]+|{western}|{indian})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return re.compile(rf"[+-]?(?:{digits})(?:e[+-]?[0-9]+)?")


_PATTERNS = {POINT: _number_pattern(".", ","), COMMA: _number_pattern(",", ".")}
_TO_PYTHON = {POINT: str.maketrans("", "", ", '"), COMMA: str.maketrans(",", ".", ". '")}
# Typographic minus signs, spaces and apostrophes, and the full-width forms of East Asian text.
_TO_ASCII = str.maketrans("\u2212\u2013\xa0\u202f\u2009\u2019", "--   '")
_TO_ASCII |= {0xFEE0 + ord(character): ord(character) for character in "0123456789+-.,%"}
_CURRENCY = "(?:[a-z]{0,2}[$]|[€£¥₹₽₩₺]|(?<![a-z])(?:usd|eur|gbp|chf)(?= |$))"
_UNITS = re.compile(rf"^([+-]?){_CURRENCY} ?| ?(?:{_CURRENCY}|%)$")
_LONG_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]{4,}")  # Its point cannot be a thousands mark.
_ACCOUNTING_NEGATIVE = re.compile(r"\((.*)\)|(.*[0-9])-")
_WORDS = {"true": 1.0, "false": 0.0, "-inf": -math.inf, "-infinity": -math.inf}
_WORDS |= dict.fromkeys(("inf", "+inf", "infinity"), math.inf)

# These search a whole column at once, with one value on each line.
_PLAIN_CHARACTERS = re.compile(r"[0-9+\-.eE\n]*")
_DECIMAL_POINT = re.compile(r"^(?![+-]?[1-9][0-9]{0,2}\.[0-9]{3}(?:[eE].*)?$).*\.", re.MULTILINE)
_LEADING_ZERO = re.compile(rf"\n{LEADING_ZERO}")


def parse_numbers(values: list[Any]) -> dict[str, Array]:
    """Parse normalised values with each decimal mark, giving NaN where that mark fails."""
    with suppress(TypeError, ValueError):
        if (parsed := _parse_plain(values)) is not None:
            return parsed
    table = np.array(list(map(parse_number, values)), np.float64).reshape(-1, len(DECIMAL_MARKS))
    return dict(zip(DECIMAL_MARKS, table.T, strict=True))


def _parse_plain(values: list[str]) -> dict[str, Array] | None:
    """Parse a column as programs write it, without matching a pattern against each cell.

    All values must be integers, or one must have a decimal point (`1.5`, but not `1.500`).
    Otherwise this returns None, or raises TypeError or ValueError.
    """
    text = "\n".join(values)
    if not _PLAIN_CHARACTERS.fullmatch(text):
        return None
    if not any(character in text for character in ".eE"):
        return dict.fromkeys(DECIMAL_MARKS, integer_array(list(map(int, values))))
    if not has_decimal_point(text):
        return None
    numbers = np.fromiter(map(float, values), np.float64, len(values))
    return {POINT: numbers, COMMA: np.where(["." in value for value in values], np.nan, numbers)}


def has_decimal_point(text: str) -> bool:
    """Return whether a line has a point that cannot be a thousands mark, as `1.5` does."""
    return bool(_DECIMAL_POINT.search(text))


def parse_number(value: Any) -> tuple[float, ...]:
    """Parse one normalised value with each of `DECIMAL_MARKS`: `1,5` gives (nan, 1.5)."""
    if not isinstance(value, str):
        return (float(value) if isinstance(value, NUMBER_TYPES) else math.nan,) * len(DECIMAL_MARKS)
    if _LONG_DECIMAL.fullmatch(value):  # These rarely repeat, so no caller's cache saves the work.
        return float(value), math.nan
    text = value.lower().translate(_TO_ASCII)
    if text in _WORDS:
        return (_WORDS[text],) * len(DECIMAL_MARKS)
    text = _UNITS.sub(r"\1", text)
    if negative := _ACCOUNTING_NEGATIVE.fullmatch(text):
        text = "-" + _UNITS.sub(r"\1", negative[1] or negative[2] or "")
    return tuple(
        float(text.translate(_TO_PYTHON[mark])) if _PATTERNS[mark].fullmatch(text) else math.nan
        for mark in DECIMAL_MARKS
    )


def any_leading_zero(values: Iterable[Any]) -> bool:
    """Return whether any value begins with a zero and another digit, as `007` does."""
    return bool(_LEADING_ZERO.search("\n" + "\n".join(map(str, values))))
