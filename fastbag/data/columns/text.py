"""Learn the levels of a text column, and encode cells as the codes of those levels.

A cell is matched to a level exactly if possible, and otherwise after normalisation. If all levels
parse as numbers, times or durations, a cell is also matched by value, so that `1 Jan 2020` finds
the level `2020-01-01`.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fastbag.data.columns.cells import NUMBER_TYPES, Advice, Cells, as_numpy_time, object_array
from fastbag.data.columns.column import EMPTY, NUMBER, TEXT, TIME, Column
from fastbag.data.columns.formats import PARSERS, is_ambiguous, is_valid, without_year_first
from fastbag.data.columns.levels import LevelIndex, as_decimal, order_levels, without_point_zero
from fastbag.data.columns.normalisation import NA_MARKERS, normalise, normalise_cells, text_form
from fastbag.data.columns.parse_options import ParseOptions, mask_markers
from fastbag.data.columns.times import infer_zone, split_seconds
from fastbag.data.columns.zones import stored_zone, to_local
from fastbag.kernels.layout import F64, Array

ParseCells = Callable[[Any, Cells, Column], Cells]  # The type of `CellReader.parse`.
_SAMPLE_SIZE = 100  # Enough levels to see which kind they are.
_PARSED_LEVELS: WeakKeyDictionary[LevelIndex, tuple[Column, dict[Any, int]]] = WeakKeyDictionary()


def as_levels(cells: Cells, options: ParseOptions) -> Cells:
    """Return cells as normalised text, with missing-value markers masked and nothing parsed.

    `3.0` becomes `3`, unless that would merge two levels.
    """
    cells = normalise_cells(cells)
    if stored_zone(cells.zone):  # The text of such times must show their zone.
        local_times = object_array(to_local(cells.present(), cells.zone))
        cells = cells.with_values(local_times)._replace(zone="")
    markers = NA_MARKERS - {"na"} if _is_na_a_level(cells) else NA_MARKERS
    cells = mask_markers(cells, markers | options.markers)
    texts = list(map(text_form, cells.present()))
    shortened = list(map(without_point_zero, texts))
    texts = shortened if len(set(shortened)) == len(set(texts)) else texts
    return cells.with_values(object_array(texts))._replace(order=None)


def _is_na_a_level(cells: Cells) -> bool:
    """Return whether `NA` is a level, such as Namibia or North America, rather than missing.

    It is if all levels are two capital letters, and the column's missing cells are empty or null.
    """
    texts = set(cells.present().tolist())
    if "NA" not in texts or texts <= {"NA", ""}:
        return False
    has_empty_cells = "" in texts or not cells.by_row(cells.counts(), 0).all()
    return has_empty_cells and all(re.fullmatch("([A-Z]{2})?", str(text)) for text in texts)


def text_column(cells: Cells) -> Column:
    """Return the column whose levels are exactly the distinct values of these cells."""
    levels, ordered = order_levels(cells.value_counts(), cells.order)
    if not levels:
        return Column(EMPTY)
    kind, zone = _kind_of_levels(levels), ""
    if kind == TIME:
        zone = stored_zone(cells.infer_objects().zone) or infer_zone(list(map(normalise, levels)))
    return Column(TEXT, levels=levels, ordered=ordered, level_kind=kind, zone=zone)


def _kind_of_levels(levels: Sequence[str]) -> str:
    """Return the kind that a sample of the levels parses as, or "". Ambiguous dates give ""."""
    sample = list(map(normalise, levels[:: len(levels) // _SAMPLE_SIZE + 1]))
    for kind, parser in PARSERS.items():
        # The first level rules out most text.
        if any(is_valid(first).all() for first in parser.parse(sample[:1]).values()):
            parsed = parser.parse(sample)
            formats = without_year_first([fmt for fmt in parsed if is_valid(parsed[fmt]).all()])
            if formats and (kind == NUMBER or not is_ambiguous(parsed, formats).any()):
                return kind
    return ""


def encode_levels(
    name: Any, cells: Cells, column: Column, options: ParseOptions, parse: ParseCells
) -> tuple[F64, Cells]:
    """Return each row's level code or NaN, and the cells with all but new levels masked."""
    cells = cells.dictionary_encode()
    exact, values = column.index.exact, cells.present().tolist()
    codes = np.array([exact.get(text_form(value), np.nan) for value in values], np.float64)
    is_marker = np.zeros(len(values), bool)
    for index in np.flatnonzero(np.isnan(codes)):
        codes[index], is_marker[index] = find_inexact(text_form(values[index]), column, options)
    typed = np.array([not isinstance(value, str) for value in values], bool) & ~is_marker
    has_times = typed.any() and as_numpy_time(values[typed.argmax()]) is not None
    if has_times and not (column.level_kind or column.ordered or column.is_legacy):
        # Release 0.2.0 stored no `level_kind`, and took the times of an Arrow dictionary as text.
        column = replace(column, level_kind=_kind_of_levels(column.levels))
    if column.level_kind and (unmatched := np.isnan(codes) & ~is_marker).any():
        parsed = parse_like_levels(name, cells.mask(~unmatched), column, parse)
        is_parsed = ~parsed.missing[~cells.missing]
        _, code_of = _parsed_levels(column)
        codes[is_parsed] = [code_of.get(key, np.nan) for key in _value_keys(parsed.present())]
        if column.level_kind != NUMBER:  # A time that matches no level by value is a new level.
            typed &= ~is_parsed
    if typed.any() and not column.is_legacy:
        _match_typed(name, cells, column, typed, codes)
    return cells.by_row(codes, np.nan), cells.mask(~np.isnan(codes) | is_marker)


def find_inexact(text: str, column: Column, options: ParseOptions) -> tuple[float, bool]:
    """Return the code or NaN for text with no exact match, and whether it marks a missing value.

    A marker is not matched loosely, so that `na` does not find the level `NA`.
    """
    is_marker = is_missing_marker(text, options)
    if column.is_legacy and not options.from_file:
        return np.nan, is_marker
    return column.index.find(text, loose=not (column.is_legacy or is_marker)), is_marker


def is_missing_marker(text: str, options: ParseOptions) -> bool:
    """Return whether text marks a missing value in a text column."""
    text = normalise(text).lower()
    return text in NA_MARKERS or text in options.markers


def parse_like_levels(name: Any, cells: Cells, column: Column, parse: ParseCells) -> Cells:
    """Parse cells as the column's `level_kind`, and mask those that do not parse.

    A cell in another format than most is masked too: it is a new level, and not an error.
    """
    cells = normalise_cells(cells)
    value_column, _ = _parsed_levels(column)
    parsed = PARSERS[column.level_kind].parse(cells.present().tolist())
    # The levels' format comes first, so that it wins a tie.
    valid = max(map(is_valid, [parsed[value_column.format], *parsed.values()]), key=np.sum)
    return parse(name, cells.mask(~valid), value_column)


def _parsed_levels(column: Column) -> tuple[Column, dict[Any, int]]:
    """Return a column that parses cells as the levels parse, and the code for each value's key.

    Levels with the same value, such as `038.9` and `38.9`, are left out, so only their text finds
    them. The result is cached while the column lives, so that predicting one record does not parse
    all levels again.
    """
    if column.index not in _PARSED_LEVELS:
        levels = list(map(normalise, column.levels))
        parsed = PARSERS[column.level_kind].parse(levels, "", column.zone)
        fmt = max(parsed, key=lambda fmt: is_valid(parsed[fmt]).sum())
        keys = _value_keys(parsed[fmt])
        counts = Counter(keys)
        codes = {key: code for code, key in enumerate(keys) if counts[key] == 1}
        _PARSED_LEVELS[column.index] = (
            Column(column.level_kind, format=fmt, zone=column.zone),
            codes,
        )
    return _PARSED_LEVELS[column.index]


def _value_keys(values: Array) -> list[Any]:
    """Return hashable keys that are equal for equal values, whatever the unit of times."""
    if values.dtype.kind not in "mM":
        return values.tolist()
    return list(map(tuple, np.column_stack(split_seconds(values)).tolist()))


def _match_typed(name: Any, cells: Cells, column: Column, typed: Array, codes: F64) -> None:
    """Match the `typed` cells, which are not text, to levels by value, and update `codes`.

    Such cells appear when a library has converted a column that was text at fit, as pandas turns
    `01067` into 1067. A cell is refused if it matches several levels, or if it matches none and
    cannot plausibly be a new level.
    """
    index, values = column.index, cells.present()
    is_number = typed & [isinstance(value, NUMBER_TYPES) for value in values]
    for position in np.flatnonzero(is_number):
        matches = index.by_number.get(as_decimal(text_form(values[position])), [])
        if len(matches) > 1:
            levels = " or ".join(repr(column.levels[code]) for code in matches[:2])
            problem = f"may be the level {levels}, since it is no longer text."
            bad = np.arange(len(values)) == position
            cells.raise_first(name, bad, problem, Advice.SET_TYPE)
        if matches:
            codes[position] = matches[0]
    # If some levels are numbers, so may a new one be, unless the numbers look like level codes.
    are_codes = all(0 <= n < len(column.levels) and n % 1 == 0 for n in values[is_number])
    may_be_new = index.are_numbers or (bool(index.by_number) and not are_codes)
    is_time = typed & [as_numpy_time(value) is not None for value in values]
    bad = np.isnan(codes) & ((is_number & (not may_be_new)) | (is_time & (not column.ordered)))
    if bad.any():
        problem = "is no level, and the column held text at fit."
        cells.raise_first(name, bad, problem, Advice.SET_TYPE)
