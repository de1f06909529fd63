"""Choose the format of a column: its decimal mark, or its order of day, month and year.

Text such as `6.000` or `09-08-2019` has a different value in different formats. So a parser returns
the values in every format, and `FormatResolver` picks one. Each cell rules out the formats that
cannot parse it. If the remaining formats give different values, the table's other cells decide,
and after them the training table. If that is not enough, the cell is refused.
"""

from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastbag.data.columns import times
from fastbag.data.columns.cells import Advice, Cells
from fastbag.data.columns.column import DURATION, NUMBER, TIME, Column
from fastbag.data.columns.normalisation import normalise_cells
from fastbag.data.columns.numbers import COMMA, DECIMAL_MARKS, POINT, parse_numbers
from fastbag.data.columns.parse_options import ParseOptions
from fastbag.kernels.layout import Array

Parsed = dict[str, Array]  # The same values in each format, with NaN or NaT where it fails.
ColumnSource = Callable[[], Iterable[tuple[Any, Cells]]]  # Yields a table's names and cells.
_SAMPLE_SIZE = 100  # Enough distinct values to see which kind a column is, or is not.


class Parser(NamedTuple):
    """How to parse one kind of value from text.

    Attributes
    ----------
    noun : str
        The name of such a value in error messages.
    formats : tuple of str
        The formats to choose from. It is empty if there is no choice.
    parse : callable
        `parse(values, pattern="", zone="")` parses a list of normalised values. Only dates use the
        `strptime` pattern and the time zone.
    """

    noun: str
    formats: tuple[str, ...]
    parse: Callable[..., Parsed]


# Inference tries the kinds in this order.
PARSERS = {
    NUMBER: Parser("number", DECIMAL_MARKS, lambda values, *_: parse_numbers(values)),
    TIME: Parser("date", times.DATE_ORDERS, times.parse_timestamps),
    DURATION: Parser("time of day or duration", (), times.parse_durations),
}


def is_valid(values: Array) -> Array:
    """Return a mask of the values that are neither NaN nor NaT."""
    return values == values


def is_parsable(parsed: Parsed) -> Array:
    """Return a mask of the values that at least one format parses."""
    return np.logical_or.reduce([is_valid(values) for values in parsed.values()])


def is_ambiguous(parsed: Parsed, formats: list[str]) -> Array:
    """Return a mask of the values on which the formats disagree."""
    return np.logical_or.reduce([parsed[fmt] != parsed[formats[0]] for fmt in formats])


def may_be_kind(values: list[Any], kind: str, pattern: str) -> bool:
    """Return False if a sample shows that a long column is not of this kind, to save parsing it."""
    if len(values) < 2 * _SAMPLE_SIZE:
        return True
    sample = values[:: len(values) // _SAMPLE_SIZE]
    return bool(is_parsable(PARSERS[kind].parse(sample, pattern)).mean() > 1 / 2)


def without_year_first(formats: list[str]) -> list[str]:
    """Drop the year-first order, unless it is the only one.

    Most dates such as `13.02.24` could begin with the year, but few do.
    """
    return [fmt for fmt in formats if fmt != times.YEAR_FIRST] or formats


class _PossibleFormats:
    """For each column of a table, the formats that parse all of its cells seen so far."""

    def __init__(self) -> None:
        # A key is a column's name and all formats of a kind, as its chunks may differ in kind.
        self._by_column: dict[tuple[Any, ...], list[str]] = {}

    def get(self, name: Any, parsed: Parsed) -> list[str]:
        return self._by_column.get((name, *parsed), list(parsed))

    def update(self, name: Any, parsed: Parsed) -> list[str]:
        """Rule out the formats that fail on these cells of a column, and return the rest.

        A cell that no format parses rules nothing out.
        """
        parsable = is_parsable(parsed)
        formats = [fmt for fmt in self.get(name, parsed) if is_valid(parsed[fmt])[parsable].all()]
        self._by_column[name, *parsed] = formats
        return formats

    def determined(self, among: Collection[str]) -> set[str]:
        """Return each format in `among` that is the only likely format of some column."""
        likely = map(without_year_first, self._by_column.values())
        return {formats[0] for formats in likely if len(formats) == 1 and formats[0] in among}


class FormatResolver:
    """Chooses the formats of one table's columns. It takes the arguments of `CellReader`."""

    def __init__(self, table: ColumnSource, options: ParseOptions, at_fit: Iterable[Column]):
        self._table, self._options, self._columns_at_fit = table, options, at_fit
        self._requested = {NUMBER: options.decimal, TIME: times.date_order_of(options.date_format)}
        self._so_far = _PossibleFormats()

    @cached_property
    def _all_rows(self) -> _PossibleFormats:
        """The formats that all rows allow. This takes a pass over the table, so it is lazy."""
        possible = _PossibleFormats()
        for name, cells in self._table():
            if cells.categorical or (cells := cells.infer_objects()).is_typed():
                continue
            values = self._options.mask_missing_text(normalise_cells(cells)).present().tolist()
            for kind in (NUMBER, TIME):
                if values and may_be_kind(values, kind, ""):
                    parsed = PARSERS[kind].parse(values)
                    if is_parsable(parsed).mean() >= 1 / 2:
                        possible.update(name, parsed)
                        break
        return possible

    def table_format(self, kind: str) -> str:
        """Return the format that the options give, or the only one determined so far, or ""."""
        determined = self._so_far.determined(PARSERS[kind].formats)
        return self._requested.get(kind) or (determined.pop() if len(determined) == 1 else "")

    def resolve(self, name: Any, cells: Cells, parsed: Parsed, column: Column) -> tuple[str, Cells]:
        """Return the format of a column's cells, and their values in it, or raise `CellError`.

        The format is "" if several remain that give the same values, as they do for `12`.
        """
        parser = PARSERS[column.kind]
        if not (parsable := is_parsable(parsed)).all():
            problem = f"is not a {parser.noun} like the rest."
            cells.raise_first(name, ~parsable, problem, Advice.FIX_CELL)
        formats = self._consistent_formats(name, cells, parsed, column.kind)
        if is_ambiguous(parsed, formats).any():
            formats = self._narrow(name, parsed, formats, column.format)
        if (ambiguous := is_ambiguous(parsed, formats)).any():
            if column.kind == TIME:
                part = "day or the month" if len(without_year_first(formats)) > 1 else "year"
                problem = f"may have the {part} first."
                cells.raise_first(name, ambiguous, problem, Advice.SET_DATE_FORMAT)
            # If nothing suggests decimal commas, `6.000` is 6. But `6,000` remains ambiguous.
            if not (self._options.semicolons or self._all_rows.determined(DECIMAL_MARKS)):
                ambiguous &= [COMMA in str(value) for value in cells.present()]
            if ambiguous.any():
                problem = "may have a decimal mark or a thousands mark."
                cells.raise_first(name, ambiguous, problem, Advice.SET_DECIMAL)
            formats = [POINT]
        fmt, *alternatives = without_year_first(formats)
        typed = self._options.mask_missing_numbers(cells.with_values(parsed[fmt]))
        return (fmt if fmt in parser.formats and not alternatives else ""), typed

    def resolve_plain(self, name: Any, example: str) -> str | None:
        """Return the format of plain numbers like `example`, as `resolve` would.

        If they contradict the options or the column's earlier cells, this returns None and
        records nothing, so that `resolve` can find the cell to blame.
        """
        parsed, requested = parse_numbers([example]), self._requested[NUMBER]
        allowed = [requested] if requested else self._so_far.get(name, parsed)
        if not (formats := [fmt for fmt in allowed if is_valid(parsed[fmt][0])]):
            return None
        self._so_far.update(name, parsed)
        return formats[0] if len(formats) == 1 else ""

    def _consistent_formats(self, name: Any, cells: Cells, parsed: Parsed, kind: str) -> list[str]:
        """Return the requested format, or else all formats that parse the column so far.

        If there is none, raise for the first cell that is not in the requested or commonest one.
        """
        previous = self._so_far.get(name, parsed)
        formats = self._so_far.update(name, parsed)
        requested = self._requested.get(kind)
        if formats and not requested:
            return formats
        fmt = requested or max(previous, key=lambda fmt: cells.counts() @ is_valid(parsed[fmt]))
        if (valid := is_valid(parsed[fmt])).all():
            return [fmt]
        problem = f'is not a number with "{fmt}" as its decimal mark.'
        if kind == TIME:
            problem = "has its day and month in another order than the rest."
        cells.raise_first(name, ~valid, problem, Advice.FIX_CELL)

    def _narrow(self, name: Any, parsed: Parsed, formats: list[str], at_fit: str) -> list[str]:
        """Narrow down formats that disagree. `at_fit` is the column's format at fit, or "".

        The evidence is, in order, the rest of the column, the table's other columns, and the fit.
        """
        formats = [fmt for fmt in formats if fmt in self._all_rows.get(name, parsed)] or formats
        if not at_fit and _suggests_year_first(parsed, formats):
            return formats
        if at_fit != times.YEAR_FIRST:
            formats = without_year_first(formats)
            determined = self._all_rows.determined(formats)
            # A format that training also had is no sign that this table is written differently.
            formats_at_fit = {column.format for column in self._columns_at_fit}
            if len(determined) == 1 and not (at_fit in formats and determined <= formats_at_fit):
                return list(determined)
        return [at_fit] if at_fit in formats else without_year_first(formats)


def _suggests_year_first(parsed: Parsed, formats: list[str]) -> bool:
    """Return whether the dates span the shortest time when they are parsed year first.

    Mistaking days for years scatters a column over decades: `24-03-01` to `24-03-31` is one month
    with the year first, and 30 years with the day first.
    """
    if times.YEAR_FIRST not in formats:
        return False
    span = np.ptp(parsed[times.YEAR_FIRST])
    return all(span < np.ptp(parsed[fmt]) for fmt in formats if fmt != times.YEAR_FIRST)
