"""Numbers and users' names as people read them, in the terminal and in plots."""

import math
import re
from collections.abc import Sequence

# They move the cursor, end the line or change the direction of what follows.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Return text on one line, with control characters spelled out so that they do nothing."""
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], str(text))


def number(value: float) -> str:
    """Return about four significant digits, with no exponent for everyday sizes."""
    if math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:#.4g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + ", ..." * (len(names) > most)


def number_like(value: float, model: float) -> str:
    """Write a difference with the decimals of the figure that it is a difference from."""
    decimals = number(model).partition(".")[2]
    return (
        f"{value:,.{len(decimals)}f}"
        if decimals.isdecimal() and math.isfinite(value)
        else number(value)
    )
