"""Find the footer of a table: the rules, notes and totals below its last row of data.

A row of totals would be a huge outlier in training. Its label can be anything, so it is recognised
by adding up the columns.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fastbag.data.columns.normalisation import caseless, normalise
from fastbag.data.columns.numbers import DECIMAL_MARKS, parse_number, parse_numbers
from fastbag.data.tables.layout import TableLayout
from fastbag.data.tables.records import VALUE, WORD, Records, TextRecord
from fastbag.data.tables.table import TableChunk

MAX_FOOTER_ROWS = 60
_MAX_SUMMARY_ROWS = 6
_SUMMARY_LABEL = re.compile(
    r"(grand |sub ?)?(totals?|totaux|totale|totaal|sums?|summe|suma|somme|gesamt\w*|insgesamt|all"
    r"|overall|means?|average|avg|median|min|max|count|итого|всего|合计|合計|总计)\W*"
)
_PROSE = re.compile(r"[*#(\[©†]|.*:|(\S+\s+){2}\S")  # A footnote mark, a colon, or three words.
_MAX_SUMMED = 24  # Columns. That is enough to recognise totals, however wide the table is.
_MIN_SUMMED_ROWS = 3  # A number is often the sum of two others by chance.
_RELATIVE_TOLERANCE = 1e-6
_SEVERAL_COLUMNS_RATIO = 1.2  # An unlabelled total is this many times its largest term,
_ONE_COLUMN_RATIO = 3  # or this many if one column is all the evidence.

ChunkReader = Callable[[], Iterable[TableChunk]]


def find_footer(tail: Records, layout: TableLayout, above: ChunkReader) -> tuple[int, list[str]]:
    """Return how many of a file's last records are data, and notes on the rest for the user.

    `above` reads the rows before `tail` again. It is called only to check a likely total.
    """
    end = _start_of_notes(tail, layout)
    notes = [f"skipped the text from line {tail[end].line} on"] if end < len(tail) else []
    first = end - 1
    while first > max(end - _MAX_SUMMARY_ROWS, 0) and _is_marked(tail[first], layout):
        first -= 1
    for index in range(max(first, 0), end):
        if _is_total(tail[index], tail[:index], layout, above):
            notes.insert(0, f"left out the totals in line {tail[index].line}")
            return max((k + 1 for k in range(index) if not tail[k].is_rule), default=0), notes
    if end and _has_summary_label(tail[end - 1].fields[:1]):
        notes.append(f"kept line {tail[end - 1].line}, since it does not hold the sums of the rest")
    return end, notes


def _start_of_notes(tail: Records, layout: TableLayout) -> int:
    """Return the index at which the trailing rules and notes begin, or `len(tail)`.

    Only records below the last certain row can be notes. Such a record is one if it is a rule or
    begins with a label such as "Source:". It is also one if it is set apart from the table, reads
    as prose or is a lone word in a value column, unless it shows a sign of data: a first field
    that the column has had before, or a value or a missing marker in a later value column.
    """
    last = next((k for k in reversed(range(len(tail))) if _is_surely_data(tail[k], layout)), None)
    if len(layout.names) == 1 or last is None:
        return len(tail)
    rows = [record for record in [*layout.sample, *tail] if record.line <= tail[last].line]
    first_column = {normalise(row.fields[0]) for row in rows}
    prose_is_rare = sum(bool(_PROSE.match(f)) for f in first_column) <= len(first_column) // 10
    breaks = [k for k, (a, b) in enumerate(pairwise(tail), 1) if a.is_rule or b.line > a.next_line]
    # A blank line or a rule ends the table only if there is none within it.
    first_break = breaks[0] if breaks and breaks[0] > last else len(tail)
    for index in reversed(range(last + 1, len(tail))):
        record, nonempty = tail[index], tail[index].nonempty
        text = normalise(record.fields[nonempty[0]])
        later = [k for k in nonempty[1:] if k in layout.value_columns]
        is_like_data = text in first_column or record.count_type(WORD, later) < len(later)
        is_lone_word = len(nonempty) == 1 and record.count_type(WORD, layout.value_columns)
        is_prose = (prose_is_rare and _PROSE.match(text)) or _has_summary_label([text])
        is_note = not is_like_data and (index >= first_break or is_prose or is_lone_word)
        if not (record.is_rule or text.endswith(":") or is_note):
            return index + 1
    return last + 1


def _is_surely_data(record: TextRecord, layout: TableLayout) -> bool:
    """Return whether a record cannot be a note. One of the wrong length needs more evidence."""
    n_values, n_words = (record.count_type(t, layout.value_columns) for t in (VALUE, WORD))
    if record.is_rule or normalise(record.fields[0]).endswith(":"):
        return False
    if not record.trimmed_length <= len(layout.names) <= len(record.fields):
        return n_values > n_words
    return bool(n_values) or (len(record.nonempty) > 1 and not n_words)


def _has_summary_label(fields: list[str]) -> bool:
    return any(_SUMMARY_LABEL.fullmatch(caseless(field)) for field in fields)


def _is_marked(record: TextRecord, layout: TableLayout) -> bool:
    """Return whether a record has a summary's label or a word in a value column, or is a rule."""
    has_word = record.count_type(WORD, layout.value_columns) > 0
    return has_word or record.is_rule or _has_summary_label(record.fields)


@dataclass
class _ColumnSum:
    """The running sum of a column under one decimal mark, and the `field` that may be its total.

    The table's decimal mark is not known yet, so each column is summed under both.
    """

    position: int
    mark: str
    field: str
    total: float = 0.0
    largest: float = 0.0  # In absolute value.
    count: int = 0

    @property
    def stated(self) -> float:
        """The total that `field` states, or NaN."""
        return parse_number(normalise(self.field))[DECIMAL_MARKS.index(self.mark)]

    def add(self, cells: list[str]) -> None:
        """Add those of the cells that are finite numbers under this decimal mark."""
        distinct = Counter(cells)
        counts = np.array(list(distinct.values()), np.int64)
        numbers = parse_numbers(list(map(normalise, distinct)))[self.mark].astype(np.float64)
        finite = np.isfinite(numbers)
        self.total += float(counts[finite] @ numbers[finite])
        self.largest = max(self.largest, np.abs(numbers[finite]).max(initial=0))
        self.count += int(counts[finite].sum())

    def exceeds(self, ratio: float) -> bool:
        """Return whether the stated total is over `ratio` times the largest number above it."""
        return abs(self.stated) > ratio * self.largest > 0

    def matches(self, value: float) -> bool:
        """Return whether the stated total is `value`, but for rounding.

        The total and its terms may have been rounded for display after they were summed. Each is
        off by up to half of the last decimal place, and the errors of n terms grow as sqrt(n).
        """
        decimals = re.search(rf"[{self.mark}]([0-9]+)", self.field)
        slack = 10.0 ** -len(decimals[1]) * (1 + self.count**0.5) / 2 if decimals else 1 / 2
        return abs(self.stated - value) <= slack + _RELATIVE_TOLERANCE * abs(value)


def _n_columns(sums: Iterable[_ColumnSum]) -> int:
    return len({column.position for column in sums})


def _is_total(record: TextRecord, before: Records, layout: TableLayout, above: ChunkReader) -> bool:
    """Return whether a record holds the sums of all rows above it, or is labelled as their means.

    With a summary's label, half of its numbers must match. Without one, a matching sum counts only
    if it exceeds every term. Then it takes two columns and half of all, or a single column if the
    record is marked or the sum is far above its terms.
    """
    positions = [k for k in layout.value_columns if record.count_type(VALUE, [k])][:_MAX_SUMMED]
    sums = [_ColumnSum(k, mark, record.fields[k]) for k in positions for mark in DECIMAL_MARKS]
    sums = [column for column in sums if np.isfinite(column.stated)]
    before = [other for other in before if not other.is_rule]
    for column in sums:
        column.add([r.fields[column.position] for r in before if column.position < len(r.fields)])
    is_marked = _is_marked(record, layout)
    n_large = _n_columns(column for column in sums if column.exceeds(_SEVERAL_COLUMNS_RATIO))
    if not (is_marked or n_large > 1 or any(column.exceeds(_ONE_COLUMN_RATIO) for column in sums)):
        return False  # Most last rows are like their neighbours, which spares a second reading.
    for chunk in above():
        for column in sums:
            column.add(chunk.column(column.position).to_list())
    sums = [column for column in sums if column.count > 1]
    totals = [column for column in sums if column.matches(column.total)]
    if _has_summary_label(record.fields):
        is_first_marked = not any(_is_marked(other, layout) for other in before)
        means = [c for c in sums if is_first_marked and c.matches(c.total / c.count)]
        if 2 * _n_columns(totals + means) >= _n_columns(sums) > 0:
            return True
    totals = [c for c in totals if c.exceeds(1) and (is_marked or c.count >= _MIN_SUMMED_ROWS)]
    most_match = _n_columns(totals) > 1 and 2 * _n_columns(totals) >= _n_columns(sums)
    return most_match or any(is_marked or column.exceeds(_ONE_COLUMN_RATIO) for column in totals)
