"""Write to the terminal, keeping users' text as text."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from fastbag.text import counted, listed, printable

if TYPE_CHECKING:
    from fastbag.data.problem import Problem

_NAMES_LISTED = 6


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
            table.add_column(
                printable(heading), justify="right" if position else "left", overflow="fold"
            )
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
        if problem.may_be_classes:
            self.say(
                "The target is a few whole numbers. If they are labels, pass --task classification."
            )
        by_kind = defaultdict(list)
        for name, kind in problem.column_kinds().items():
            by_kind[kind].append(name)
        for kind, names in sorted(by_kind.items()):
            self.say(f"  {counted(len(names), f'{kind} column')}: {listed(names, _NAMES_LISTED)}")
