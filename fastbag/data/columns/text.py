"""Learn a text column, and turn cells into its codes."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastbag.data.columns.cells import NUMBER_TYPES, Cells, as_numpy_time, objects
from fastbag.data.columns.column import EMPTY, NUMBER, TEXT, TIME, Column
from fastbag.data.columns.hints import Hints, tidied, without_names
from fastbag.data.columns.kinds import SPELLED, fits
from fastbag.data.columns.level_values import kind_of_levels, level_values, value_keys
from fastbag.data.columns.levels import (
    as_decimal,
    merge_spellings,
    order_levels,
    without_point_zero,
)
from fastbag.data.columns.refusals import Remedy, refuse
from fastbag.data.columns.spelling import MISSING, name_of, tidy
from fastbag.data.columns.times import zone_shown
from fastbag.data.columns.zones import own_zone, to_local
from fastbag.kernels.layout import F64, Array

ValueReader = Callable[[Any, Cells, Column], Cells]  # `CellReader.values`.


def as_levels(cells: Cells, hints: Hints) -> Cells:
    """Return cells as tidy names, whatever they spell."""
    cells = tidied(cells)
    if own_zone(cells.zone):  # Their names must show the zone.
        cells = cells.holding(objects(to_local(cells.present(), cells.zone)))._replace(zone="")
    usual = MISSING - {"na"} if _has_na_as_a_code(cells) else MISSING
    cells = without_names(cells, usual | hints.markers)
    names = [*map(name_of, cells.present())]
    shorter = [*map(without_point_zero, names)]
    names = shorter if len(set(shorter)) == len(set(names)) else names
    return cells.holding(objects(names))._replace(order=None)


def merged(cells: Cells) -> tuple[Cells, dict[str, str]]:
    """Return names with one spelling for each level, and the spellings that gave way."""
    names = cells.present().tolist()
    level_of = merge_spellings(names, cells.counts().tolist())
    changed = {old: new for old, new in level_of.items() if old != new}
    return cells.holding(objects([*map(level_of.get, names)])), changed


def text_column(cells: Cells) -> Column:
    """Return the column whose levels are just these distinct values."""
    counts: Counter[Any] = Counter()
    for level, count in zip(cells.present(), cells.counts().tolist(), strict=True):
        counts[level] += count
    levels, ordered = order_levels(counts, cells.order)
    if not levels:
        return Column(EMPTY)
    kind, zone = kind_of_levels(levels), ""
    if kind == TIME:
        zone = own_zone(cells.narrowed().zone) or zone_shown([*map(tidy, levels)])
    return Column(TEXT, levels=levels, ordered=ordered, level_kind=kind, zone=zone)


def find_codes(
    name: Any, cells: Cells, column: Column, hints: Hints, read: ValueReader
) -> tuple[F64, Cells]:
    """Return each row's code or NaN, and the cells with all but their new levels missing."""
    cells = cells.distinct()
    index, values = column.index, cells.present().tolist()
    codes = np.array([index.exact.get(name_of(value), np.nan) for value in values], np.float64)
    gaps = np.zeros(len(values), bool)
    for place in np.flatnonzero(np.isnan(codes)):
        codes[place], gaps[place] = find_alike(name_of(values[place]), column, hints)
    typed = np.array([not isinstance(value, str) for value in values], bool) & ~gaps
    has_times = any(as_numpy_time(values[at]) is not None for at in np.flatnonzero(typed)[:1])
    if has_times and not (column.level_kind or column.ordered or column.literal):
        # Release 0.2.0 kept no kind, and took the times of an Arrow dictionary as text.
        column = replace(column, level_kind=kind_of_levels(column.levels))
    if column.level_kind and (unknown := np.isnan(codes) & ~gaps).any():
        found = as_level_values(name, cells.without(~unknown), column, read)
        are_values, code_of = ~found.missing[~cells.missing], level_values(column).codes
        codes[are_values] = [code_of.get(key, np.nan) for key in value_keys(found.present())]
        typed &= ~are_values | (column.level_kind == NUMBER)
    if typed.any() and not column.literal:
        _match_typed(name, cells, column, typed, codes)
    return cells.by_row(codes, np.nan), cells.without(~np.isnan(codes) | gaps)


def as_level_values(name: Any, cells: Cells, column: Column, read: ValueReader) -> Cells:
    """Return distinct cells as the kind of value that the levels are, and any others missing."""
    cells, as_values = tidied(cells), level_values(column).column
    readings = SPELLED[as_values.kind].read(cells.present().tolist())
    # A cell in another style than most is a new level, and no reason to stop.
    are_values = max(map(fits, [readings[as_values.style], *readings.values()]), key=np.sum)
    return read(name, cells.without(~are_values), as_values)


def find_alike(text: str, column: Column, hints: Hints) -> tuple[float, bool]:
    """Return the code of a text that is no level by the letter, or NaN, and whether it is a gap."""
    gap = is_gap(text, hints)
    if column.literal and not hints.from_file:
        return np.nan, gap
    return column.index.like(text, loosely=not (column.literal or gap)), gap


def is_gap(text: str, hints: Hints) -> bool:
    return (bare := tidy(text).lower()) in MISSING or bare in hints.markers


def _match_typed(name: Any, cells: Cells, column: Column, typed: Array, codes: F64) -> None:
    """Find the levels of cells that are no longer text, and refuse those that may have been."""
    index, values = column.index, cells.present()
    numbers = typed & [isinstance(value, NUMBER_TYPES) for value in values]
    for place in np.flatnonzero(numbers):
        found = index.by_number.get(as_decimal(name_of(values[place])), [])
        if len(found) > 1:
            twins = " or ".join(repr(column.levels[code]) for code in found[:2])
            problem = f"may be the level {twins}, since it is no longer text."
            refuse(name, cells, np.arange(len(values)) == place, problem, Remedy.SET_TYPE)
        codes[place] = found[0] if found else codes[place]
    # Among levels of which some are numbers, another is just new, unless these are our own codes.
    are_codes = all(0 <= value < len(column.levels) and value % 1 == 0 for value in values[numbers])
    may_be_new = index.are_numbers or (bool(index.by_number) and not are_codes)
    times = typed & [as_numpy_time(value) is not None for value in values]
    lost = np.isnan(codes) & ((numbers & (not may_be_new)) | (times & (not column.ordered)))
    if lost.any():
        refuse(name, cells, lost, "is no level, and the column held text at fit.", Remedy.SET_TYPE)


def _has_na_as_a_code(cells: Cells) -> bool:
    """Return whether NA is Namibia or North America: one of such codes, with gaps left empty."""
    names = set(cells.present().tolist())
    if not names - {""} > {"NA"}:
        return False
    has_gaps = "" in names or not cells.by_row(cells.counts(), 0).all()
    return has_gaps and all(re.fullmatch("([A-Z]{2})?", str(name)) for name in names)
