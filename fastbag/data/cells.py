"""Read columns of strings as numbers, times or text, and stop where that would be a guess."""

import re
from collections.abc import Iterable, Sequence
from typing import NoReturn

import polars as pl

from fastbag.kernels.layout import I64

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?")
MISSING_NUMBER = (*MISSING, "none", "-", "--", ".")  # In a text column, these may be real levels.
_SAMPLE = 5000  # Cells that decide the kind of a column. All are then checked against it.


def _number_pattern(point: str, groups: str) -> str:
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}([{groups} '][0-9]{{3}})+)"
    return rf"[+-]?({whole}([{point}][0-9]*)?|[{point}][0-9]+)([eE][+-]?[0-9]+)?"


_STYLES = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
NUMBER = re.compile("|".join(_STYLES.values()))
_UNITS = r"^([+-]?)[$€£¥] ?| ?[$€£¥%]$"
_WORDS = {"true": "1", "false": "0", "inf": "inf", "+inf": "inf", "-inf": "-inf", "infinity": "inf"}

_DATE = (
    r"^([0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}|[0-9]{1,2} [A-Za-z]{3} [0-9]{4})([ T][0-9].*)?$"
)
_DATE_FORMATS = ("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%d %b %Y")
_CLOCK_FORMATS = ("", " %H:%M", " %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %I:%M %p", " %I:%M:%S %p")


def tidy(cells: pl.Series) -> pl.Series:
    """Remove padding, and give each accented letter one spelling."""
    return cells.str.strip_chars(" \t\r\n\0\xa0").str.normalize("NFC")


def _without(cells: pl.Series, markers: Iterable[str]) -> pl.Series:
    return cells.set(cells.str.to_lowercase().is_in(list(markers)).fill_null(False), None)


def _spelled(column: pl.Series) -> pl.Series:
    """Return cells as levels. A missing cell makes many programs write 3 as 3.0."""
    return tidy(column.cast(pl.String)).str.replace(r"^(-?[0-9]+)\.0+$", "${1}")


def _bare(cells: pl.Series) -> pl.Series:
    """Return what may be numbers, without units and typographic signs."""
    plain = cells.str.replace_many({"\u2212": "-", "\xa0": " ", "\u202f": " ", "\u2019": "'"})
    return plain.str.replace(_UNITS, "${1}").str.replace(r"^\((.*)\)$", "-${1}")


def _matches(cells: pl.Series, pattern: str) -> pl.Series:
    return cells.str.contains(f"^({pattern})$")


class CellReader:
    """Converts the columns of one file. What one cell shows of its conventions holds for all."""

    def __init__(self, source: str, decimal: str | None = None) -> None:
        self.source, self.decimal = source, decimal
        self._marks: set[str] = set()
        self._semicolons = False
        self._date_formats: dict[str, list[str]] = {}

    def survey(self, frame: pl.DataFrame, separator: str) -> None:
        """Look for numbers that can be read with only one decimal mark."""
        for column in frame.select(pl.col(pl.String)).head(_SAMPLE):
            cells = _bare(_without(tidy(column), MISSING_NUMBER).drop_nulls())
            self._marks |= self._telling_marks(cells) if _mostly(_is_number(cells)) else set()
        self._semicolons = separator == ";"

    def _telling_marks(self, cells: pl.Series) -> set[str]:
        point, comma = (_matches(cells, pattern) for pattern in _STYLES.values())
        return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}

    def infer(self, column: pl.Series, lines: I64) -> pl.Series:
        """Return a column as the kind that most of its cells are."""
        if column.dtype != pl.String:
            return column
        spread = column.gather_every(len(column) // _SAMPLE + 1)
        cells = _without(tidy(spread), MISSING_NUMBER).drop_nulls()
        if len(cells) < _SAMPLE // 10:
            cells = _without(tidy(column), MISSING_NUMBER).drop_nulls()
        if _mostly(cells.str.contains(_DATE)):
            return self.times(column, lines)
        if _mostly(_is_number(_bare(cells))):
            return self.numbers(column, lines)
        text = self.text(column)
        return text if text.count() else self.numbers(column, lines)

    def text(self, column: pl.Series) -> pl.Series:
        return _without(_spelled(column), MISSING).cast(pl.Categorical)

    def levels(self, column: pl.Series, known: Sequence[str]) -> pl.Series:
        """Return a model's own levels. One fitted in Python may have padded ones, or "NA"."""
        own = dict(zip(_spelled(pl.Series(known, dtype=pl.String)), known, strict=True))
        return _spelled(column).replace_strict(own, default=None, return_dtype=pl.String)

    def numbers(self, column: pl.Series, lines: I64) -> pl.Series:
        if column.dtype != pl.String:
            return column
        given = _without(tidy(column), MISSING_NUMBER)
        if (whole := given.cast(pl.Int64, strict=False)).null_count() == given.null_count():
            return whole
        cells = _bare(given)
        if not (valid := _is_number(cells)).all():
            advice = f'Correct it, or pass --categorical "{column.name}" when fitting.'
            self._refuse(given, ~valid, lines, f"is not a number like the rest. {advice}")
        cells = cells.str.to_lowercase().replace(_WORDS)
        mark = self._decimal_mark(cells, lines)
        if not (fits := _matches(cells, _STYLES[mark] + "|-?inf")).all():
            self._refuse(given, ~fits, lines, f'is not a number with "{mark}" as its decimal mark.')
        groups = "[, ']" if mark == "." else "[. ']"
        return cells.str.replace_all(groups, "").str.replace(",", ".").cast(pl.Float64)

    def _decimal_mark(self, cells: pl.Series, lines: I64) -> str:
        own = self._telling_marks(cells)
        if self.decimal or own:
            return self.decimal or max(
                own, key=lambda mark: (_matches(cells, _STYLES[mark]).sum(), mark)
            )
        if len(self._marks) == 1:
            return min(self._marks)
        # Outside files with semicolons, a lone point is a decimal point.
        unclear = cells.str.contains("[.,]" if self._semicolons or self._marks else ",")
        if unclear.any():
            advice = "may have a decimal mark or a thousands mark. Pass --decimal . or --decimal ,"
            self._refuse(cells, unclear, lines, advice)
        return "."

    def times(self, column: pl.Series, lines: I64) -> pl.Series:
        if column.dtype != pl.String:
            return column
        given = _without(tidy(column), MISSING_NUMBER)
        cells = given.str.replace(r"^([0-9]+)[/.]([0-9]+)[/.]", "${1}-${2}-").str.replace("T", " ")
        readings = {
            date: _parse_times(cells, date)
            for date in self._date_formats.get(column.name, _DATE_FORMATS)
        }
        best = min(readings.values(), key=pl.Series.null_count)
        if best.null_count() > given.null_count():
            advice = "is not a date like the rest. Write dates as 2024-01-31, or use --categorical."
            self._refuse(given, best.is_null() & given.is_not_null(), lines, advice)
        complete = {date: t for date, t in readings.items() if t.null_count() == best.null_count()}
        for other in complete.values():
            if (other != best).any():
                advice = "may have the day or the month first. Write dates as 2024-01-31."
                self._refuse(given, other != best, lines, advice)
        self._date_formats[column.name] = list(complete)
        return best

    def _refuse(self, cells: pl.Series, bad: pl.Series, lines: I64, problem: str) -> NoReturn:
        row = bad.fill_null(False).arg_true()[0]
        where = f'in column "{cells.name}", line {lines[row]} of {self.source},'
        raise ValueError(f'"{cells[row]}" {where} {problem}')


def _is_number(cells: pl.Series) -> pl.Series:
    return _matches(cells, NUMBER.pattern) | cells.str.to_lowercase().is_in(list(_WORDS))


def _mostly(marks: pl.Series) -> bool:
    return 2 * int(marks.sum()) >= len(marks) > 0


def _parse_times(cells: pl.Series, date: str) -> pl.Series:
    """Return the cells that are dates of this format, with or without a time of day, in UTC."""
    shape = {"%Y": "^[0-9]{4}-", "-%Y": "-[0-9]{4}( |$)", "-%y": "^[0-9]{1,2}-[0-9]+-[0-9]{2}( |$)"}
    fitting = cells.str.contains(shape.get(date[-3:], shape.get(date[:2], "")))
    left = cells.set(~fitting.fill_null(False), None)
    times = pl.Series(cells.name, [None], pl.Datetime("us")).new_from_index(0, len(cells))
    for clock in _CLOCK_FORMATS:
        if left.null_count() == len(left):
            break
        parsed = left.str.to_datetime(date + clock, strict=False, time_unit="us", time_zone="UTC")
        times = times.fill_null(parsed.dt.replace_time_zone(None))
        left = left.set(parsed.is_not_null(), None)
    return times
