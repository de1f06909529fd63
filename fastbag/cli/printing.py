"""Write to the terminal and to CSV, keeping users' text as text."""

import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    import polars as pl

    from fastbag.cli.problem import Problem

_NAMES_LISTED = 6


def printable(text: object) -> str:
    """Return text on one line, with control characters spelled out so that they do nothing."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], str(text))


def number(value: float) -> str:
    """Return about four significant digits, with no exponent for everyday sizes."""
    if math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:#.4g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Printer:
    def __init__(self, quiet: bool = False, stderr: bool = False) -> None:
        self._console = Console(
            markup=False, emoji=False, highlight=False, quiet=quiet, stderr=stderr
        )
        if not (sys.stderr if stderr else sys.stdout).isatty():
            self._console.width = 200  # A file has no width, and a folded number is hard to find.

    def say(self, text: str = "") -> None:
        self._console.print(printable(text), soft_wrap=True)

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for position, heading in enumerate(headings):
            table.add_column(heading, justify="right" if position else "left", overflow="fold")
        for row in rows:
            table.add_row(*map(printable, row))
        self._console.print(table)

    def describe(self, problem: "Problem") -> None:
        """Say what was read."""
        notes = f" ({'; '.join(problem.notes)})" if problem.notes else ""
        self.say(f"Read {counted(len(problem.y), 'row')} from {problem.name}{notes}.")
        if problem.dropped_rows:
            self.say(f"Dropped {counted(problem.dropped_rows, 'row')} with a missing target.")
        classes = f", {len(set(problem.y))} classes" if problem.task == "classification" else ""
        self.say(f'Task: {problem.task} of "{problem.target}"{classes}.')
        by_kind = defaultdict(list)
        for name, kind in problem.column_kinds().items():
            by_kind[kind].append(name)
        for kind, names in sorted(by_kind.items()):
            listed = ", ".join(names[:_NAMES_LISTED]) + (
                ", ..." if len(names) > _NAMES_LISTED else ""
            )
            self.say(f"  {counted(len(names), f'{kind} column')}: {listed}")


def as_csv(frame: "pl.DataFrame", header: bool = True) -> bytes:
    """Return a frame as CSV. A quote goes before any text that a spreadsheet would run."""
    import polars as pl

    def defused(cells: pl.Series) -> pl.Series:
        risky = cells.str.contains(r"^\s*[=@+-].|^[\t\r]") & ~cells.str.contains(
            r"^[+-][0-9.,]+([eE][+-]?[0-9]+)?$"
        )
        return ("'" + cells).zip_with(risky.fill_null(False), cells).alias(cells.name)

    texts = frame.select(pl.col(pl.String, pl.Categorical, pl.Enum).cast(pl.String))
    frame = frame.with_columns(*map(defused, texts))
    frame.columns = defused(pl.Series(frame.columns)).to_list()
    return frame.write_csv(include_header=header).encode()
