"""Infer the kinds of a table's columns, parse their cells, and encode them as floats.

Files, frames and records all go through `CellReader`, so a value means the same in each of them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastbag.data.columns import formats
from fastbag.data.columns.cells import Advice, Cells, object_array
from fastbag.data.columns.column import DURATION, EMPTY, ID, NUMBER, TEXT, TIME, Column
from fastbag.data.columns.levels import as_decimal, commonest_variants
from fastbag.data.columns.normalisation import normalise_cells, text_form
from fastbag.data.columns.numbers import any_leading_zero
from fastbag.data.columns.parse_options import ParseOptions, mask_markers
from fastbag.data.columns.percentages import scale_percentages
from fastbag.data.columns.text import as_levels, encode_levels, text_column
from fastbag.data.columns.times import DAY_FIRST, date_order_of, infer_zone, parse_timestamps
from fastbag.data.columns.zones import stored_zone, to_utc
from fastbag.kernels.layout import F64, Array

if TYPE_CHECKING:  # That module imports Polars, which only the reading of files needs.
    from fastbag.data.columns.plain_numbers import PlainNumbers

# `_are_typos` and `_is_zero_padding` explain these thresholds.
_MAX_TYPO_SHARE = 0.05
_MIN_VALUES_FOR_ONE_TYPO = {NUMBER: 3, TIME: 2, DURATION: 2}
_FEW_WORDS, _MANY_VALUES = 3, 20
_N_EXAMPLES, _MAX_EXAMPLE_LENGTH, _EXAMPLE_CANDIDATES = 3, 80, 100


class CellReader:
    """Reads the columns of one table, at once or in chunks.

    At fit, `infer` decides what each column is. At fit and at predict, `encode` turns its cells
    into floats. The methods take the column's `name` for messages, and to recognise its chunks.

    Parameters
    ----------
    table : callable
        Yields the name and cells of every column, or of every chunk of each. It is called at most
        once, and only if a cell is ambiguous, so that a row is parsed alike in any chunk.
    options : ParseOptions
        The decimal mark, date format and missing-value markers that the user gave.
    at_fit : iterable of Column
        The columns of a fitted model. Their formats resolve cells that this table leaves ambiguous.

    Attributes
    ----------
    notes : list of str
        Decisions of inference that the user should be told about.
    new_level_counts : Counter
        For each column, the number of encoded cells that held a level unknown to the model.
    new_level_examples : dict
        For each such column, a few of those levels.
    """

    def __init__(
        self, table: formats.ColumnSource, options: ParseOptions, at_fit: Iterable[Column] = ()
    ) -> None:
        self._options = options
        self._resolver = formats.FormatResolver(table, options, at_fit)
        self.notes: list[str] = []
        self.new_level_counts: Counter[Any] = Counter()
        self.new_level_examples: dict[Any, list[str]] = {}

    def infer(self, name: Any, cells: Cells) -> tuple[Column, Cells]:
        """Infer what a column is. Also return its cells, as numbers, times or levels."""
        if cells.categorical:  # The user chose these levels, so they are not parsed or merged.
            cells = mask_markers(cells, self._options.markers)
            return text_column(cells), cells
        cells = cells.infer_objects()
        if not cells.is_typed():
            return self._infer_from_text(name, normalise_cells(cells))
        cells = self._options.mask_missing_numbers(cells)
        return _typed_column(name, cells), cells

    def infer_plain(self, name: Any, numbers: "PlainNumbers") -> Column | None:
        """Return the column of a file's plain numbers, or None if `infer` must see their text."""
        if self._options.date_format or numbers.may_be_codes():
            return None
        fmt = self._resolver.resolve_plain(name, numbers.example)
        return None if fmt is None else Column(NUMBER, format=fmt)

    def accepts_plain(self, name: Any, numbers: "PlainNumbers") -> bool:
        """Return whether `encode` may be given a numeric column's numbers in place of its text."""
        return self._resolver.resolve_plain(name, numbers.example) is not None

    def infer_levels(self, name: Any, cells: Cells) -> tuple[Column, Cells]:
        """Treat a column as text, and merge variants of a level such as `paris` and `Paris`."""
        cells = as_levels(cells, self._options)
        level_of = commonest_variants(cells.value_counts())
        if merged := [text for text, level in level_of.items() if text != level]:
            more = f", and {len(merged) - 1:,} more alike" if len(merged) > 1 else ""
            first = merged[0]
            self.notes.append(f'read "{first}" as "{level_of[first]}" in column "{name}"{more}')
        cells = cells.with_values(object_array([level_of[text] for text in cells.present()]))
        return text_column(cells), cells

    def with_table_format(self, column: Column) -> Column:
        """Give a column without a format that of the table. Call it after inferring all columns."""
        if column.format or column.kind not in formats.PARSERS:
            return column
        return replace(column, format=self._resolver.table_format(column.kind))

    def encode(self, name: Any, cells: Cells, column: Column, in_points: bool = False) -> F64:
        """Return a float for each row, with NaN for missing values and new levels.

        `in_points` says whether the column holds percentage points, so that `45%` is 45.
        """
        if column.kind == ID:
            return cells.by_row(np.full(len(cells.present()), np.nan), np.nan)
        if column.kind == TEXT:
            codes, new = self.codes(name, cells, column)
            if len(levels := new.present()[:_EXAMPLE_CANDIDATES]):
                self.new_level_counts[name] += int(new.counts().sum())
                examples = sorted({text_form(level)[:_MAX_EXAMPLE_LENGTH] for level in levels})
                self.new_level_examples.setdefault(name, examples[:_N_EXAMPLES])
            return codes
        cells = self.parse(name, cells, column, in_points)
        return cells.by_row(column.encode(cells.present()), np.nan)

    def codes(self, name: Any, cells: Cells, column: Column) -> tuple[F64, Cells]:
        """Return each row's level code or NaN, and the cells with all but new levels masked."""
        return encode_levels(name, cells, column, self._options, self.parse)

    def parse(
        self, name: Any, cells: Cells, column: Column, in_points: bool | None = False
    ) -> Cells:
        """Return cells as the numbers, times or durations that `column` holds.

        `in_points` is as in `encode`. With None, it is inferred from the cells.
        """
        raw, typed = self._parse_unscaled(name, cells.infer_objects(), column)
        if column.kind == NUMBER:
            return scale_percentages(name, raw, typed, column, in_points)[1]
        return typed

    def _parse_unscaled(self, name: Any, cells: Cells, column: Column) -> tuple[Cells, Cells]:
        """Return the cells before and after parsing, with their values at the same positions."""
        pattern = self._options.date_format or column.pattern
        if cells.is_typed():
            kind = _kind_of(name, cells.values)
            # An empty column is in no tree, but a warm start may use its numbers.
            expected = NUMBER if column.kind == EMPTY else column.kind
            # Model file format 1 recorded durations as times.
            if kind == expected or (column.is_legacy and (expected, kind) == (TIME, DURATION)):
                if kind == TIME and column.zone and not cells.zone:
                    cells = cells.with_values(to_utc(cells.present(), column.zone))
                return cells, self._options.mask_missing_numbers(cells)
            cells = cells.mask(~formats.is_valid(cells.present()))
            if column.kind != EMPTY and len(values := cells.present()):
                # With a pattern such as %Y%m%d, a number such as 20240131 can be a date.
                if not (pattern and (expected, kind) == (TIME, NUMBER)):
                    noun = formats.PARSERS[expected].noun
                    problem = f"is not a {noun}, as the column's cells were at fit."
                    cells.raise_first(name, formats.is_valid(values), problem, Advice.SET_TYPE)
                cells = cells.with_values(object_array(list(map(text_form, values.tolist()))))
        if column.kind == EMPTY or not len(cells.present()):
            size = len(cells.values)
            return cells, Cells(np.zeros(size), np.ones(size, bool), cells.indices)
        cells = self._options.mask_missing_text(normalise_cells(cells))
        parsed = formats.PARSERS[column.kind].parse(cells.present().tolist(), pattern, column.zone)
        return cells, self._resolver.resolve(name, cells, parsed, column)[1]

    def _infer_from_text(self, name: Any, text: Cells) -> tuple[Column, Cells]:
        """Parse normalised text as numbers, times or durations if possible, or else as levels."""
        cells = self._options.mask_missing_text(text)
        inferred = _infer_kind(cells, self._options.date_format) if len(cells.present()) else None
        if inferred is None:
            return self.infer_levels(name, text)
        column, parsed = inferred
        fmt, typed = self._resolver.resolve(name, cells, parsed, column)
        if column.kind == NUMBER and len(numbers := typed.present()):
            if self._are_identifiers(name, cells._replace(missing=typed.missing), numbers):
                return self.infer_levels(name, text)
            column, typed = scale_percentages(name, cells, typed, column, in_points=None)
        typed = typed._replace(zone=column.zone)
        from_values = _typed_column(name, typed)
        return replace(column, kind=from_values.kind, offset=from_values.offset, format=fmt), typed

    def _are_identifiers(self, name: Any, cells: Cells, numbers: Array) -> bool:
        """Return whether text that parses as `numbers` must stay text to keep its values apart.

        That is so for integers too long for float64, and if leading zeros distinguish cells, as in
        the diagnosis codes `038.9` and `38.9`. Trailing zeros (`250.1` and `250.10`) may or may not
        matter. They are common in files, where they are ignored, and are refused in a frame.
        """
        if numbers.dtype == object or Column.from_values(numbers).merges_values(numbers):
            return True
        texts = cells.present()
        if self._options.from_file and not any_leading_zero(texts.tolist()):
            return False
        _, inverse, counts = np.unique(numbers, return_inverse=True, return_counts=True)
        texts_by_number = defaultdict(set)
        for index in np.flatnonzero(counts[inverse] > 1):
            if isinstance(text := texts[index], str) and as_decimal(text) is not None:
                texts_by_number[inverse[index]].add(text)
        groups = [sorted(group) for group in texts_by_number.values() if len(group) > 1]
        padded = [group for group in groups if any_leading_zero(group)]
        if padded and not _is_zero_padding(cells, padded):
            first, *_, last = padded[0]
            self.notes.append(f'read column "{name}" as text, since {first} is not {last}')
            return True
        for group in groups:
            if not self._options.from_file and sum("." in text for text in group) > 1:
                problem = f"may be the number {group[0]}, or a code that differs from it."
                cells.raise_first(name, texts == group[-1], problem, Advice.SET_DECIMAL)
        return False


def _kind_of(name: Any, values: Array) -> str:
    """Return the kind of a typed array, or raise for complex numbers."""
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in column {name!r}.")
    return {"M": TIME, "m": DURATION}.get(values.dtype.kind, NUMBER)


def _typed_column(name: Any, cells: Cells) -> Column:
    """Return the column for numbers or times, or raise if float64 cannot keep them apart."""
    values = cells.present()
    _kind_of(name, values)
    if not formats.is_valid(values).any():
        return Column(EMPTY)
    column = Column.from_values(values)
    if column.merges_values(values):
        raise ValueError(
            f"Column {name!r} spans so wide a range that float64 would merge some of its "
            "values. Round it to a coarser unit, or convert it to float to accept that."
        )
    return replace(column, zone=stored_zone(cells.zone))


def _infer_kind(cells: Cells, pattern: str) -> tuple[Column, formats.Parsed] | None:
    """Return the first kind that all cells but typos parse as, and the parsed values, or None.

    A `strptime` pattern puts dates before numbers, as `20240131` could be either. The column keeps
    the pattern only if its dates would be parsed differently without it.
    """
    values = cells.present().tolist()
    if pattern and formats.may_be_kind(values, TIME, pattern):
        zone = infer_zone(values, pattern)
        parsed = parse_timestamps(values, pattern, zone)
        if formats.is_parsable(parsed).all():
            order = date_order_of(pattern) or DAY_FIRST
            needs_pattern = (parse_timestamps(values, "", zone)[order] != parsed[order]).any()
            return Column(TIME, pattern=pattern if needs_pattern else "", zone=zone), parsed
    for kind, parser in formats.PARSERS.items():
        if formats.may_be_kind(values, kind, pattern):
            zone = infer_zone(values, pattern) if kind == TIME else ""
            parsed = parser.parse(values, pattern, zone)
            parsable = formats.is_parsable(parsed)
            if parsable.all() or _are_typos(cells, parsable, kind):
                return Column(kind, zone=zone), parsed
    return None


def _are_typos(cells: Cells, parsable: Array, kind: str) -> bool:
    """Return whether the cells that do not parse are errors, rather than levels of a text column.

    Errors are refused, since one `12O` would otherwise turn a numeric column into text. The cells
    count as errors if there is only one, if they are rare, or if they are a few distinct words
    among many distinct values, as an undeclared missing-value marker is. Numbers with leading
    zeros, such as postcodes, are text as soon as there is a word among them.
    """
    values, words = cells.present()[parsable], cells.present()[~parsable]
    if not len(values) or (kind == NUMBER and any_leading_zero(values)):
        return False
    counts = cells.counts()
    n_values, n_words = counts[parsable].sum(), counts[~parsable].sum()
    is_single = n_words == 1 and n_values >= _MIN_VALUES_FOR_ONE_TYPO[kind]
    are_markers = len(set(words)) <= _FEW_WORDS and len(set(values)) > _MANY_VALUES
    return bool(is_single or are_markers or n_words <= _MAX_TYPO_SHARE * counts.sum())


def _is_zero_padding(cells: Cells, groups: list[list[str]]) -> bool:
    """Return whether texts such as `038` and `38` are the same integer, unevenly padded.

    Each group holds the texts of one number. They are the same if the column has many distinct
    values, or if the rarest texts of the groups are together as rare as typos.
    """
    if any("." in text for group in groups for text in group):
        return False
    counts = cells.value_counts()
    n_rare = sum(min(counts[text] for text in group) for group in groups)
    return len(counts) > _MANY_VALUES or n_rare <= max(_MAX_TYPO_SHARE * counts.total(), 1)
