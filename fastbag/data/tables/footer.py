"""Find where a table ends: above its rules, notes and totals."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from fastbag.data.columns.numbers import MARKS, read_number, read_numbers
from fastbag.data.columns.spelling import folded, tidy
from fastbag.data.tables.layout import Layout
from fastbag.data.tables.rows import VALUE, WORD, Chunk, Row

MAX_FOOTER_ROWS = 60
_MAX_SUMMARY_ROWS = 6
_SUMMARY = re.compile(
    r"(grand |sub ?)?(totals?|totaux|totale|totaal|sums?|summe|suma|somme|gesamt\w*|insgesamt|all"
    r"|overall|means?|average|avg|median|min|max|count|итого|всего|合计|合計|总计)\W*"
)
_PROSE = re.compile(r"[*#(\[©†]|.*:|(\S+\s+){2}\S")
_COLUMNS_SUMMED = 24  # Enough to tell, however wide the table.
_ROUNDING = 1e-6  # Of a sum, beside the digits that its cell leaves out.
_CLEARLY_MORE = 1.2  # A total is at least this many times any one of its rows,
_FAR_MORE = 3  # and this many if one column is all there is to go by.
_LEAST_SUMMED = 3  # Rows. That the third of three is the sum of two is often chance.

Rows = Callable[[], Iterable[Chunk]]  # Read anew at each call.


def split_footer(tail: list[Row], layout: Layout, above: Rows) -> tuple[int, list[str]]:
    """Return how many of the last rows are data, and what was left out. `above` are the others."""
    end = _end_of_table(tail, layout)
    notes = [f"skipped the text from line {tail[end].line} on"] if end < len(tail) else []
    first = end - 1
    while first > max(end - _MAX_SUMMARY_ROWS, 0) and _is_marked(tail[first], layout):
        first -= 1
    for index in range(max(first, 0), end):
        if _is_total(tail[index], tail[:index], layout, above):
            return _above_rules(tail, index), [
                f"left out the totals in line {tail[index].line}",
                *notes,
            ]
    if end and any(_SUMMARY.fullmatch(folded(cell)) for cell in tail[end - 1].cells[:1]):
        notes.append(f"kept line {tail[end - 1].line}, since it does not hold the sums of the rest")
    return end, notes


def _above_rules(tail: list[Row], end: int) -> int:
    while end and tail[end - 1].is_rule:
        end -= 1
    return end


def _end_of_table(tail: list[Row], layout: Layout) -> int:
    last = next((k for k in reversed(range(len(tail))) if _is_surely_data(tail[k], layout)), None)
    if len(layout.names) == 1 or last is None:
        return len(tail)
    firsts = {tidy(row.cells[0]) for row in [*layout.sample, *tail] if row.line <= tail[last].line}
    prose_is_rare = sum(bool(_PROSE.match(text)) for text in firsts) <= len(firsts) // 10
    gaps = [index for index in range(1, len(tail)) if _is_set_apart(tail, index)]
    apart = min(gaps) if gaps and min(gaps) > last else len(tail)
    end = len(tail)
    while end > last + 1:
        row = tail[end - 1]
        first = tidy(row.cells[row.filled[0]])
        # A missing marker is a sign of data, and so is a name that the column has had before.
        like_data = first in firsts or any(
            k in layout.valued and not row.count_of(WORD, [k]) for k in row.filled[1:]
        )
        lone_word = len(row.filled) == 1 and row.count_of(WORD, layout.valued)
        prose = (prose_is_rare and _PROSE.match(first)) or _SUMMARY.fullmatch(folded(first))
        plain_note = not like_data and (end > apart or prose or lone_word)
        if not (row.is_rule or first.endswith(":") or plain_note):
            break
        end -= 1
    return end


def _is_set_apart(rows: list[Row], index: int) -> bool:
    before = rows[index - 1]
    return before.is_rule or rows[index].line > before.line + before.n_lines


def _is_surely_data(row: Row, layout: Layout) -> bool:
    values, words = row.count_of(VALUE, layout.valued), row.count_of(WORD, layout.valued)
    if row.is_rule or tidy(row.cells[0]).endswith(":"):
        return False
    if not row.used <= len(layout.names) <= len(row.cells):
        return values > words
    return bool(values) or (len(row.filled) > 1 and not words)


def _is_marked(row: Row, layout: Layout) -> bool:
    """Return whether a row is labelled as a summary, or has a word where the others have values."""
    labelled = any(_SUMMARY.fullmatch(folded(cell)) for cell in row.cells)
    return labelled or row.is_rule or bool(row.count_of(WORD, layout.valued))


@dataclass
class _Sum:
    """One column's numbers, under one decimal mark."""

    position: int
    mark: str
    total: float = 0.0
    largest: float = 0.0
    count: int = 0

    def add(self, cells: list[str]) -> None:
        tally = Counter(cells)
        counts = np.array([*tally.values()], np.int64)
        numbers = read_numbers([*map(tidy, tally)])[self.mark].astype(np.float64)
        known = np.isfinite(numbers)
        self.total += float(counts[known] @ numbers[known])
        self.largest = max(self.largest, np.abs(numbers[known]).max(initial=0))
        self.count += int(counts[known].sum())

    def claimed(self, row: Row) -> float:
        return read_number(tidy(row.cells[self.position]))[MARKS.index(self.mark)]

    def is_near(self, row: Row, value: float) -> bool:
        """Allow for the rounding of this cell, and of the cells that were summed before theirs."""
        decimals = re.search(rf"[{self.mark}]([0-9]+)", row.cells[self.position])
        slack = 10.0 ** -len(decimals[1]) * (1 + self.count**0.5) / 2 if decimals else 1 / 2
        return abs(self.claimed(row) - value) <= slack + _ROUNDING * abs(value)


def _is_total(row: Row, before: list[Row], layout: Layout, above: Rows) -> bool:
    """Return whether a row holds the sums of all above it, or says that it holds their means."""
    positions = [position for position in layout.valued if position < len(row.cells)]
    positions = [k for k in positions if row.count_of(VALUE, [k])][:_COLUMNS_SUMMED]
    before = [other for other in before if not other.is_rule]
    sums = [_Sum(position, mark) for position in positions for mark in MARKS]
    sums = [column for column in sums if np.isfinite(column.claimed(row))]
    marked = _is_marked(row, layout)
    for column in sums:
        column.add([o.cells[column.position] for o in before if column.position < len(o.cells)])

    def exceeding(factor: float) -> list[_Sum]:
        return [column for column in sums if abs(column.claimed(row)) > factor * column.largest > 0]

    def n_columns(some: list[_Sum]) -> int:
        return len({column.position for column in some})

    # Most last rows are like their neighbours, and spare the second reading of the file.
    if not (marked or exceeding(_FAR_MORE) or n_columns(exceeding(_CLEARLY_MORE)) > 1):
        return False
    for chunk in above():
        for column in sums:
            column.add(chunk.column(column.position).to_list())
    sums = [column for column in sums if column.count > 1]
    summed = [column for column in sums if column.is_near(row, column.total)]
    if any(_SUMMARY.fullmatch(folded(cell)) for cell in row.cells):
        means = [column for column in sums if column.is_near(row, column.total / column.count)]
        is_new = not any(_is_marked(other, layout) for other in before)
        if 2 * n_columns(summed + means * is_new) >= n_columns(sums) > 0:
            return True
    telling = [c for c in exceeding(1) if c in summed and (marked or c.count >= _LEAST_SUMMED)]
    most = n_columns(telling) > 1 and 2 * n_columns(telling) >= n_columns(sums)
    return most or any(marked or column in exceeding(_FAR_MORE) for column in telling)
