"""Choose between the ways to read a column: a decimal mark, or an order of day and month.

Each cell rules out the styles that cannot read it. Where the rest still disagree, the table's
other cells decide, then the training table, and otherwise nothing is guessed.
"""

from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from fastbag.data.columns.cells import Cells
from fastbag.data.columns.column import NUMBER, TIME, Column
from fastbag.data.columns.hints import Hints
from fastbag.data.columns.kinds import SPELLED, Readings, fits, readable
from fastbag.data.columns.numbers import COMMA, MARKS, POINT
from fastbag.data.columns.refusals import Remedy, refuse
from fastbag.data.columns.times import YEAR_FIRST, order_of
from fastbag.kernels.layout import Array


class _Evidence:
    """The styles that each column of one table allows, as far as it has been seen."""

    def __init__(self) -> None:
        self._allowed: dict[tuple[Any, ...], list[str]] = {}

    def allowed(self, name: Any, readings: Readings) -> list[str]:
        return self._allowed.get((name, *readings), list(readings))

    def observe(self, name: Any, readings: Readings) -> list[str]:
        """Narrow a column's styles by more of its cells, and return those that are left."""
        values = readable(readings)
        left = [s for s in self.allowed(name, readings) if fits(readings[s])[values].all()]
        self._allowed[name, *readings] = left
        return left

    def shown(self, among: Collection[str]) -> set[str]:
        """Return the styles that some column has to be in."""
        likely = map(without_rare, self._allowed.values())
        return {styles[0] for styles in likely if len(styles) == 1 and styles[0] in among}


class Judge:
    """Settles the styles of one table. `survey` yields all its readings, and runs at most once."""

    def __init__(
        self,
        survey: Callable[[], Iterable[tuple[Any, Readings]]],
        hints: Hints,
        trained: Iterable[Column],
    ) -> None:
        self._survey, self._hints, self._trained = survey, hints, trained
        self._seen = _Evidence()

    @cached_property
    def _whole(self) -> _Evidence:
        evidence = _Evidence()
        for name, readings in self._survey():
            evidence.observe(name, readings)
        return evidence

    def _given(self, kind: str) -> str:
        return {NUMBER: self._hints.decimal, TIME: order_of(self._hints.date_format)}.get(kind, "")

    def table_style(self, kind: str) -> str:
        """Return the one style that was given, or that the columns read so far show, or ""."""
        shown = self._seen.shown(SPELLED[kind].styles)
        return self._given(kind) or (shown.pop() if len(shown) == 1 else "")

    def settle(
        self, name: Any, cells: Cells, readings: Readings, column: Column
    ) -> tuple[str, Cells]:
        """Return the style that some cells show or must be read in, and the cells as read in it."""
        kind = SPELLED[column.kind]
        if not (known := readable(readings)).all():
            refuse(name, cells, ~known, f"is not a {kind.noun} like the rest.", Remedy.FIX_CELL)
        styles = self._fitting(name, cells, readings, column.kind)
        if disagree(readings, styles).any():
            styles = self._likeliest(name, readings, styles, column.style)
        unclear = disagree(readings, styles)
        if unclear.any() and column.kind == TIME:
            first = "the day or the month" if len(without_rare(styles)) > 1 else "the year"
            refuse(name, cells, unclear, f"may have {first} first.", Remedy.SET_DATE_FORMAT)
        if unclear.any():
            # Where nothing speaks for decimal commas, a lone point is a decimal point.
            if not (self._hints.semicolons or self._whole.shown(MARKS)):
                unclear &= [COMMA in str(value) for value in cells.present()]
            if unclear.any():
                problem = "may have a decimal mark or a thousands mark."
                refuse(name, cells, unclear, problem, Remedy.SET_DECIMAL)
            styles = [POINT]
        style, *others = without_rare(styles)
        typed = self._hints.typed_values(cells.holding(readings[style]))
        return style if style in kind.styles and not others else "", typed

    def _fitting(self, name: Any, cells: Cells, readings: Readings, kind: str) -> list[str]:
        """Return the styles that read the whole column so far, or refuse a cell that differs."""
        before = self._seen.allowed(name, readings)
        styles, style = self._seen.observe(name, readings), self._given(kind)
        if styles and not style:
            return styles
        style = style or max(before, key=lambda style: cells.counts() @ fits(readings[style]))
        if (fitting := fits(readings[style])).all():
            return [style]
        if kind == TIME:
            problem = "has its day and month in another order than the rest."
            refuse(name, cells, ~fitting, problem, Remedy.FIX_CELL)
        problem = f'is not a number with "{style}" as its decimal mark.'
        refuse(name, cells, ~fitting, problem, Remedy.FIX_CELL)

    def _likeliest(self, name: Any, readings: Readings, styles: list[str], own: str) -> list[str]:
        """Narrow some styles that disagree. `own` is the column's at training, if it had one."""
        styles = [s for s in styles if s in self._whole.allowed(name, readings)] or styles
        if own != YEAR_FIRST and (own or not _suggests_year_first(readings, styles)):
            styles = without_rare(styles)
        elif not own:
            return styles
        shown = self._whole.shown(styles)
        # A style that training had too is no sign that this table is written differently.
        as_trained = own in styles and shown <= {column.style for column in self._trained}
        if len(shown) == 1 and not as_trained and own != YEAR_FIRST:
            return [*shown]
        return [own] if own in styles else without_rare(styles)


def disagree(readings: Readings, styles: list[str]) -> Array:
    first = readings[styles[0]]
    return np.logical_or.reduce([readings[style] != first for style in styles])


def without_rare(styles: list[str]) -> list[str]:
    """Most dates such as 13.02.24 could also begin with the year, but few do."""
    return [style for style in styles if style != YEAR_FIRST] or styles


def _suggests_year_first(readings: Readings, styles: list[str]) -> bool:
    """Days that are taken for years scatter a column over decades."""
    if YEAR_FIRST not in styles:
        return False
    spans = {style: np.ptp(readings[style]) for style in styles}
    year_first = spans.pop(YEAR_FIRST)
    return all(year_first < span for span in spans.values())
