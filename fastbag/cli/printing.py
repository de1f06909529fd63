"""Print lines and tables. Users' text is never interpreted as markup or as control codes."""

import math
import sys
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from fastbag.text import TableColumn, counted, join_names, legend, printable

if TYPE_CHECKING:
    from fastbag.data.problem import Problem

_MAX_NAMES = 6
_WRAPPED_HEADING_WIDTH = 10


class Printer:
    """Prints to standard output or standard error, or nowhere if it is `quiet`."""

    def __init__(self, quiet: bool = False, stderr: bool = False) -> None:
        self._console = Console(
            markup=False, emoji=False, highlight=False, quiet=quiet, stderr=stderr
        )
        if not (sys.stderr if stderr else sys.stdout).isatty():
            self._console.width = 200  # In a file, a wrapped number would be hard to search for.

    def line(self, text: str = "") -> None:
        self._console.print(printable(text), soft_wrap=True)

    def table(self, title: str, columns: Sequence[TableColumn]) -> None:
        """Print a table between its title and its legend. The first column labels the rows."""
        notes, columns = legend(columns), [column for column in columns if column.cells]
        width = sum(2 + max(map(len, [column.heading, *column.cells])) for column in columns)
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for position, column in enumerate(columns):
            heading = printable(column.heading)
            if width > self._console.width:  # Otherwise Rich would wrap the rows' labels first.
                heading = textwrap.fill(heading, _WRAPPED_HEADING_WIDTH, break_long_words=False)
            is_left = column.is_text or not position
            table.add_column(heading, justify="left" if is_left else "right", overflow="fold")
        for row in zip(*(column.cells for column in columns), strict=True):
            table.add_row(*map(printable, row))
        self.line()
        self.line(f"{title}:")
        self._console.print(table)
        for line in notes:
            self.line(line)

    def reused_fits(self, n_resumed: int, n_fits: int) -> None:
        if n_resumed:
            new = f", and made {n_fits - n_resumed:,} more" if n_fits > n_resumed else ""
            self.line(f"Reused {counted(n_resumed, 'fit')} from an earlier run{new}.")

    def files(self, paths: Mapping[str, Path]) -> None:
        """Print the paths of the files that were written, by their names."""
        self.line()
        for name, path in paths.items():
            self.line(f"{name[0].upper()}{name[1:]}:".ljust(2 + max(map(len, paths))) + str(path))

    def rows_read(
        self, n_rows: int, n_dropped: int, name: str, notes: Sequence[str], ending: str = ""
    ) -> None:
        """Print how many rows the table `name` gave, and how many more lacked their target."""
        remarks = f" ({'; '.join(notes)})" if notes else ""
        self.line(f"Read {counted(n_rows, 'row')} from {name}{remarks}{ending}.")
        if n_dropped:
            self.line(f"Dropped {counted(n_dropped, 'row')} with a missing target.")

    def describe(self, problem: "Problem") -> None:
        """Print what was read: the rows, the task and the kinds of column."""
        self.rows_read(len(problem.y), problem.dropped_rows, problem.name, problem.notes)
        classes = f", {len(set(problem.y))} classes" if problem.task == "classification" else ""
        self.line(f'Task: {problem.task} of "{problem.target}"{classes}.')
        if problem.may_be_classes:
            self.line("The target is a few integers. For class labels, pass --task classification.")
        by_kind = defaultdict(list)
        for name, kind in problem.column_kinds().items():
            by_kind[kind].append(name)
        for kind, names in sorted(by_kind.items()):
            self.line(f"  {counted(len(names), f'{kind} column')}: {join_names(names, _MAX_NAMES)}")


def without_nan(value: Any) -> Any:
    """Return nested dicts and lists with None in place of NaN and infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {key: without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
