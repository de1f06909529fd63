"""Format numbers, names and tables for people to read, in the terminal and in plots."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

_MISSING = "-"
# These characters move the cursor, end the line or change the direction of the text after them.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


class TableColumn(NamedTuple):
    """One column of a printed table."""

    heading: str
    cells: Sequence[str]
    meaning: str = ""  # For the legend, if the heading does not say it all.

    @property
    def is_empty(self) -> bool:
        return set(self.cells) == {_MISSING}


def legend(columns: Iterable[TableColumn]) -> list[str]:
    """Return the lines below a table that explain its headings."""
    return [f"  {column.heading}: {column.meaning}" for column in columns if column.meaning]


def text_table(columns: Sequence[TableColumn]) -> list[str]:
    """Return the lines of a table and of its legend. The first column labels the rows."""
    labels = [printable(cell) for cell in (columns[0].heading, *columns[0].cells)]
    lines = [label.ljust(max(map(len, labels))) for label in labels]
    for column in columns[1:]:
        cells = [printable(cell) for cell in (column.heading, *column.cells)]
        for position, cell in enumerate(cells):
            lines[position] += cell.rjust(2 + max(map(len, cells)))
    return [*lines, "", *map(printable, legend(columns))]


def format_p_value(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def format_numbers(values: Collection[float], like: Iterable[float] = ()) -> list[str]:
    """Write a column of numbers in one format. `like` is another column whose format it takes.

    Tables put their most important row first, so the format gives four significant digits to the
    first number that is finite and not zero. It has an exponent if that number is tiny, or if any
    is huge. NaN becomes a dash, and a negative number that rounds to zero loses its sign.
    """
    magnitudes = [abs(v) for v in (*like, *values) if math.isfinite(v) and v != 0] or [1]
    decimals = max(3 - math.floor(math.log10(magnitudes[0])), 0)
    form = "z.3e" if magnitudes[0] < 1e-4 or max(magnitudes) >= 1e7 else f"z,.{decimals}f"
    return [_MISSING if math.isnan(value) else format(value, form) for value in values]


def format_counts(values: Iterable[float]) -> list[str]:
    """Write a column of numbers rounded to integers, with a dash for NaN."""
    return [_MISSING if math.isnan(value) else f"{value:,.0f}" for value in values]


def format_number(value: float) -> str:
    """Write one number to about four significant digits."""
    return format_numbers([value])[0]


def printable(text: object) -> str:
    """Return text on one line, with control characters replaced by their escape sequences."""
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], str(text))


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 tree" or "2,000 trees"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def join_names(names: Sequence[str], max_names: int = 5) -> str:
    """Join the first few names with commas, and end with an ellipsis if there are more."""
    return ", ".join(names[:max_names]) + (", ..." if len(names) > max_names else "")
