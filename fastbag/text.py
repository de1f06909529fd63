"""Format numbers, names and tables for people to read, in the terminal and in plots."""

import html
import math
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

_MISSING = "-"
# These characters move the cursor, end the line or change the direction of the text after them.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


class TableColumn(NamedTuple):
    """One column of a printed table. One without cells only adds a line to the legend."""

    heading: str
    cells: Sequence[str]
    meaning: str = ""  # For the legend, if the heading does not say it all.
    is_text: bool = False  # Whether a terminal aligns it to the left.

    @property
    def is_empty(self) -> bool:
        return set(self.cells) == {_MISSING}


TitledTable = tuple[str, list[TableColumn]]


def legend(columns: Iterable[TableColumn]) -> list[str]:
    """Return the lines below a table that explain its headings."""
    return [f"  {column.heading}: {column.meaning}" for column in columns if column.meaning]


def text_table(columns: Sequence[TableColumn]) -> list[str]:
    """Return the lines of a table and of its legend. The first column labels the rows."""
    labels = [printable(cell) for cell in (columns[0].heading, *columns[0].cells)]
    lines = [label.ljust(max(map(len, labels))) for label in labels]
    for column in filter(lambda column: column.cells, columns[1:]):
        cells = [printable(cell) for cell in (column.heading, *column.cells)]
        for position, cell in enumerate(cells):
            lines[position] += cell.rjust(2 + max(map(len, cells)))
    return [*lines, "", *map(printable, legend(columns))]


def html_table(title: str, columns: Sequence[TableColumn]) -> str:
    """Return a table with its title and its legend as HTML, in which all of the text is literal."""

    def tagged(tag: str, texts: Iterable[str]) -> str:
        return "".join(f"<{tag}>{html.escape(printable(text))}</{tag}>" for text in texts)

    shown = [column for column in columns if column.cells]
    head = tagged("th", (column.heading for column in shown))
    rows = zip(*(column.cells for column in shown), strict=True)
    body = "".join(f"<tr>{tagged('th', row[:1])}{tagged('td', row[1:])}</tr>" for row in rows)
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f"{tagged('h4', [title])}{table}<small>{tagged('div', legend(columns))}</small>"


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


def format_share(share: float) -> str:
    """Write a share as a percentage, with more digits if it is small."""
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"


def format_values(values: Any) -> list[str]:
    """Write an array of a column's own values. Times get the coarsest unit that is exact."""
    if values.dtype.kind == "M":
        unit = next(u for u in ("D", "m", "s", "us") if (values.astype(f"M8[{u}]") == values).all())
        return [text.replace("T", " ") for text in values.astype(f"M8[{unit}]").astype(str)]
    if values.dtype.kind == "f":
        return [f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:g}" for value in values]
    return [str(value) for value in values.tolist()]


def printable(text: object) -> str:
    """Return text on one line, with control characters replaced by their escape sequences."""
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], str(text))


def truncate(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return a count with its noun, such as "1 tree" or "2,000 trees"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def join_names(names: Sequence[str], max_names: int = 5) -> str:
    """Join the first few names with commas, and end with an ellipsis if there are more."""
    return ", ".join(names[:max_names]) + (", ..." if len(names) > max_names else "")


def quoted(labels: Sequence[Any], max_labels: int = 5) -> str:
    """List some labels or levels. Only text gets quotes, so that "1" can be told from 1."""
    texts = [f'"{label}"' if isinstance(label, str) else str(label) for label in labels]
    return join_names(texts, max_labels)
