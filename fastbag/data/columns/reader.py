"""The one reader of cells, for files, frames and records: what a column is, and what it holds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fastbag.data.columns.cells import Cells, objects
from fastbag.data.columns.column import DURATION, EMPTY, ID, NUMBER, TEXT, TIME, Column
from fastbag.data.columns.hints import Hints, tidied, without_names
from fastbag.data.columns.kinds import SPELLED, Readings, fits, readable
from fastbag.data.columns.levels import as_decimal
from fastbag.data.columns.numbers import any_leading_zero
from fastbag.data.columns.percentages import read_percentages
from fastbag.data.columns.refusals import Remedy, refuse
from fastbag.data.columns.spelling import name_of
from fastbag.data.columns.styles import Judge
from fastbag.data.columns.text import as_levels, find_codes, merged, text_column
from fastbag.data.columns.times import ORDERS, order_of, read_instants, zone_shown
from fastbag.data.columns.zones import own_zone, to_utc
from fastbag.kernels.layout import F64, Array

# Words among values are strays, and refused, if they are this rare or this few. Else all is text.
_STRAY_SHARE = 0.05
_VALUES_PER_LONE_STRAY = {NUMBER: 3, TIME: 2, DURATION: 2}
_FEW_WORDS, _MANY_VALUES = 3, 20
_EXAMPLES, _LONGEST_EXAMPLE = 3, 80
_GLANCE = 100  # Of a column's distinct values: enough to see that most are not of some kind.


class CellReader:
    """Reads the columns of one table, whole or in chunks.

    `table` yields every column, or every chunk of each. It is called only to settle a cell that
    can be read in two ways, so that a row reads the same wherever it stands.
    """

    def __init__(
        self,
        table: Callable[[], Iterable[tuple[Any, Cells]]],
        hints: Hints,
        trained: Iterable[Column] = (),
    ) -> None:
        self.hints, self._table = hints, table
        self.notes: list[str] = []
        self.new_levels: Counter[Any] = Counter()  # Cells, by column.
        self.examples: dict[Any, list[str]] = {}  # The first few of those.
        self._judge = Judge(self._survey, hints, trained)

    def learn(self, name: Any, cells: Cells) -> tuple[Column, Cells]:
        """Decide what a column is. Return also its cells as numbers, times or levels."""
        if cells.categorical:  # Its levels were chosen, so they stay as they are.
            cells = without_names(cells, self.hints.markers)
            return text_column(cells), cells
        cells = cells.narrowed()
        if not cells.is_typed():
            return self._learn_spelled(name, tidied(cells))
        cells = self.hints.typed_values(cells)
        return _typed_column(name, cells), cells

    def learn_text(self, name: Any, cells: Cells) -> tuple[Column, Cells]:
        """Take a column as text, whatever it spells."""
        cells, changed = merged(as_levels(cells, self.hints))
        if changed:
            old, new = next(iter(changed.items()))
            more = f", and {len(changed) - 1:,} more alike" * (len(changed) > 1)
            self.notes.append(f'read "{old}" as "{new}" in column "{name}"{more}')
        return text_column(cells), cells

    def completed(self, column: Column) -> Column:
        """Give a column that showed no style the table's, once all columns are learned."""
        if column.style or column.kind not in SPELLED:
            return column
        return replace(column, style=self._judge.table_style(column.kind))

    def encode(self, name: Any, cells: Cells, column: Column, in_points: bool = False) -> F64:
        """Return a learned column's cells as floats, with NaN for gaps and for new levels."""
        if column.kind == ID:
            return cells.by_row(np.full(len(cells.present()), np.nan), np.nan)
        if column.kind == TEXT:
            codes, new = self.codes(name, cells, column)
            if len(levels := new.present()):
                self.new_levels[name] += int(new.counts().sum())
                some = sorted({name_of(level)[:_LONGEST_EXAMPLE] for level in levels[:_GLANCE]})
                self.examples.setdefault(name, some[:_EXAMPLES])
            return codes
        cells = self.values(name, cells, column, in_points)
        return cells.by_row(column.floats(cells.present()), np.nan)

    def codes(self, name: Any, cells: Cells, column: Column) -> tuple[F64, Cells]:
        return find_codes(name, cells, column, self.hints, self.values)

    def values(
        self, name: Any, cells: Cells, column: Column, in_points: bool | None = False
    ) -> Cells:
        """Return cells as the numbers or times that a learned column holds.

        `in_points` says whether 45% is 45 there. With None, the cells decide.
        """
        given, typed = self._read(name, cells, column)
        if column.kind == NUMBER:
            return read_percentages(name, given, typed, column, in_points)[1]
        return typed

    def _read(self, name: Any, cells: Cells, column: Column) -> tuple[Cells, Cells]:
        """Return the cells as they were given, and in the same places their values."""
        cells, kind = cells.narrowed(), column.kind
        pattern = self.hints.date_format or column.pattern
        if cells.is_typed():
            given = _kind_of(name, cells.values)
            # An empty column is in no tree, but a warm start may use its numbers.
            wanted = {EMPTY: [NUMBER], TIME: [TIME, *[DURATION] * column.literal]}.get(kind, [kind])
            if given in wanted:
                if given == TIME and column.zone and not cells.zone:
                    cells = cells.holding(to_utc(cells.present(), column.zone))
                return cells, self.hints.typed_values(cells)
            cells = cells.without(~fits(cells.present()))
            if kind != EMPTY and len(present := cells.present()):
                if (kind, given) != (TIME, NUMBER) or not pattern:
                    problem = f"is not a {SPELLED[kind].noun}, as the column's cells were at fit."
                    refuse(name, cells, fits(present), problem, Remedy.SET_TYPE)
                cells = cells.holding(objects([*map(name_of, present.tolist())]))
        if kind == EMPTY or not len(cells.present()):
            return cells, cells.emptied()
        cells = self.hints.spelled_values(tidied(cells))
        readings = SPELLED[kind].read(cells.present().tolist(), pattern, column.zone)
        return cells, self._judge.settle(name, cells, readings, column)[1]

    def _learn_spelled(self, name: Any, text: Cells) -> tuple[Column, Cells]:
        cells = self.hints.spelled_values(text)
        found = self._recognise(cells) if len(cells.present()) else None
        if found is None:
            return self.learn_text(name, text)
        column, readings = found
        style, typed = self._judge.settle(name, cells, readings, column)
        values = typed.present()
        if column.kind == NUMBER and len(values):
            long_identifiers = values.dtype == object or Column.of_values(values).merges(values)
            if long_identifiers or self._are_codes(
                name, cells._replace(missing=typed.missing), values
            ):
                return self.learn_text(name, text)
            column, typed = read_percentages(name, cells, typed, column, None)
        typed = typed._replace(zone=column.zone)
        learned = _typed_column(name, typed)
        return replace(column, kind=learned.kind, offset=learned.offset, style=style), typed

    def _recognise(self, cells: Cells) -> tuple[Column, Readings] | None:
        """Return the first kind that the cells spell, but for strays, and their readings."""
        values, pattern = cells.present().tolist(), self.hints.date_format
        if pattern and _is_likely(values, TIME, pattern):
            zone, style = zone_shown(values, pattern), order_of(pattern) or ORDERS[0]
            if readable(readings := read_instants(values, pattern, zone)).all():
                needed = (read_instants(values, "", zone)[style] != readings[style]).any()
                return Column(TIME, pattern=pattern if needed else "", zone=zone), readings
        for kind in SPELLED:
            if _is_likely(values, kind, pattern):
                zone = zone_shown(values, pattern) if kind == TIME else ""
                readings = SPELLED[kind].read(values, pattern, zone)
                if (known := readable(readings)).all() or _are_strays(cells, known, kind):
                    return Column(kind, zone=zone), readings
        return None

    def _are_codes(self, name: Any, cells: Cells, numbers: Array) -> bool:
        """Return whether zeros alone tell some cells apart, as in 038.9 and 38.9."""
        if self.hints.from_file and not any_leading_zero(cells.present().tolist()):
            return False
        _, places, counts = np.unique(numbers, return_inverse=True, return_counts=True)
        spellings, alike = cells.present(), defaultdict(set)
        for index in np.flatnonzero(counts[places] > 1):
            if isinstance(spelling := spellings[index], str) and as_decimal(spelling) is not None:
                alike[places[index]].add(spelling)
        groups = [sorted(group) for group in alike.values() if len(group) > 1]
        padded = [twins for twins in groups if any_leading_zero(twins)]
        if padded and not _is_padding(cells, padded):
            first, *_, last = padded[0]
            self.notes.append(f'read column "{name}" as text, since {first} is not {last}')
            return True
        # In files, numbers that were written with more or fewer decimals are common.
        for twins in () if self.hints.from_file else groups:
            if sum("." in twin for twin in twins) > 1:
                problem = f"may be the number {twins[0]}, or a code that differs from it."
                refuse(name, cells, spellings == twins[-1], problem, Remedy.SET_DECIMAL)
        return False

    def _survey(self) -> Iterator[tuple[Any, Readings]]:
        for name, cells in self._table():
            if cells.categorical or (cells := cells.narrowed()).is_typed():
                continue
            values = self.hints.spelled_values(tidied(cells)).present().tolist()
            for kind in (NUMBER, TIME):
                if values and _is_likely(values, kind, ""):
                    readings = SPELLED[kind].read(values, "")
                    if readable(readings).mean() >= 1 / 2:
                        yield name, readings
                        break


def _kind_of(name: Any, values: Array) -> str:
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in column {name!r}.")
    return {"M": TIME, "m": DURATION}.get(values.dtype.kind, NUMBER)


def _is_padding(cells: Cells, groups: list[list[str]]) -> bool:
    """Return whether 038 and 38 are one whole number: among many, or with one spelling a slip."""
    rows: Counter[Any] = Counter()
    for spelling, count in zip(cells.present(), cells.counts().tolist(), strict=True):
        rows[spelling] += count
    if any("." in twin for twins in groups for twin in twins):
        return False
    slips = sum(min(rows[twin] for twin in twins) for twins in groups)
    return len(rows) > _MANY_VALUES or slips <= max(_STRAY_SHARE * rows.total(), 1)


def _typed_column(name: Any, cells: Cells) -> Column:
    _kind_of(name, values := cells.present())
    if not fits(values).any():
        return Column(EMPTY)
    column = Column.of_values(values)
    if column.merges(values):
        raise ValueError(
            f"Column {name!r} spans so wide a range that float64 would merge some of its "
            "values. Round it to a coarser unit, or convert it to float to accept that."
        )
    return replace(column, zone=own_zone(cells.zone))


def _is_likely(values: list[Any], kind: str, pattern: str) -> bool:
    if len(values) < 2 * _GLANCE:
        return True
    some = values[:: len(values) // _GLANCE]
    return bool(readable(SPELLED[kind].read(some, pattern)).mean() > 1 / 2)


def _are_strays(cells: Cells, known: Array, kind: str) -> bool:
    """Return whether the cells that are no values are slips, and not the levels of text."""
    if not known.any():
        return False
    counts = cells.counts()
    words, values = counts[~known].sum(), counts[known].sum()
    if kind == NUMBER and any_leading_zero(cells.present()[known]):  # Postcodes, say.
        return False
    lone = words == 1 and values >= _VALUES_PER_LONE_STRAY[kind]
    marker = (
        len({*cells.present()[~known]}) <= _FEW_WORDS
        and len({*cells.present()[known]}) > _MANY_VALUES
    )
    return bool(lone or marker or words <= _STRAY_SHARE * (words + values))
