"""Find where a table begins among the first rows of a file, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from fastbag.data.columns.spelling import tidy
from fastbag.data.names import is_positional, name_key, positional_name
from fastbag.data.tables.header import holds_names, is_numbering
from fastbag.data.tables.rows import MAX_COLUMNS, VALUE, WORD, Row

COMMENT = "#"
_FEWEST_TO_SHOW_GAPS = 3  # Rows. Of fewer, one that was cut off would itself be most of them.
_UNIT = re.compile(r"\W*[%‰°$€£¥₹₽₩₺]\W*")


@dataclass
class Layout:
    names: list[str]
    unnamed: list[str]  # Those that were made up for a gap in the header.
    header: Row | None
    first_line: int  # Of the data.
    length: int  # The cells that a row usually has. Any beyond the names are empty.
    valued: list[int]  # The columns of numbers or times.
    sample: list[Row]  # The first rows of data.
    shortest: int  # The cells that a row must have. The columns beyond are mostly empty.
    notes: list[str] = field(default_factory=list)


def count_names(row: Row, names: Sequence[str]) -> int:
    """Return how many of a model's names a row holds, or 0 if it is not most of them."""
    keys = {name_key(name) for name in names if not is_positional(name)}
    found = len(keys.intersection(map(name_key, _uncommented(row).cells))) if keys else 0
    return found if 2 * found > len(keys) else 0


def find_layout(rows: list[Row], header: bool | None, names: Sequence[str], source: str) -> Layout:
    """Return the layout that some first rows show. `names` are a model's, if there is one."""
    layout = _find_layout(rows, header, names, source)
    body, width = [row for row in rows if row.line >= layout.first_line], len(layout.names)
    if layout.header is None or len(body) < _FEWEST_TO_SHOW_GAPS:
        return layout
    filled = Counter(position for row in body for position in row.filled)
    shortest = 1 + max((k for k in range(width) if 2 * filled[k] >= len(body)), default=0)
    if any(shortest <= len(row.cells) < width for row in body):  # Look again, at whole rows.
        padding = {row.line: width - len(row.cells) for row in body if len(row.cells) >= shortest}
        rows = [Row(line, cells + [""] * padding.get(line, 0)) for line, cells in rows]
        layout = _find_layout(rows, header, names, source)
    return replace(layout, shortest=shortest)


def _find_layout(rows: list[Row], header: bool | None, names: Sequence[str], source: str) -> Layout:
    shape = _Shape([row for row in rows if not row.is_rule] or rows, source)
    top, header = shape.find_top(header, names)
    start = top + 1 if header else shape.back_to_first_data(top)
    rows, notes = shape.rows, []
    if rows[top if header else start].line > rows[0].line:
        notes.append(f"skipped the text above line {rows[top if header else start].line}")
    first_line = rows[top].line + rows[top].n_lines if header else rows[start].line
    while header and start + 1 < len(rows) and shape.is_never_data(rows[start]):
        notes.append(f"skipped line {rows[start].line}, a second line of headings")
        first_line, start = rows[start].line + rows[start].n_lines, start + 1
    body = [row for row in rows[start:] if len(row.cells) == shape.length]
    given = shape.header_cells(rows[top], body) if header else [""] * shape.length
    named = [name or positional_name(position) for position, name in enumerate(given)]
    if repeated := [name for name, count in Counter(named).items() if count > 1]:
        raise ValueError(
            f'{source} has more than one column named "{repeated[0]}", in line {rows[top].line}. '
            "Rename one, or pass --skip or --no-header if that line holds no names."
        )
    return Layout(
        names=named,
        unnamed=[name for name, own in zip(named, given, strict=True) if header and not own],
        header=rows[top] if header else None,
        first_line=first_line,
        length=max(shape.length if body else 0, len(named)),
        valued=[position for position in shape.valued if position < len(named)],
        sample=body,
        shortest=len(named),
        notes=notes if header else [*notes, "no header"],
    )


class _Shape:
    """What most rows of a sample have in common."""

    def __init__(self, rows: list[Row], source: str) -> None:
        self.rows, self._source = rows, source
        if (widest := max(len(row.cells) for row in rows)) > MAX_COLUMNS:
            raise ValueError(f"{source} has {widest:,} columns; the limit is {MAX_COLUMNS:,}.")
        lengths = Counter(len(row.cells) for row in rows[count_comments(rows) :])
        self._measure(max(lengths, key=lambda length: (length > 1, lengths[length], length)))

    def _measure(self, length: int) -> None:
        self.length = length
        usual = [row for row in self.rows if len(row.cells) == length]
        self._most_filled = max(len(row.filled) for row in usual)
        body = usual[1:] if len(usual) > 1 else usual
        body = [row for row in body if self._is_dense(row)] or body
        self.valued = []
        for position in range(length):
            values, words = (
                sum(row.count_of(k, [position]) for row in body) for k in (VALUE, WORD)
            )
            self.valued += [position] * (values >= max(words, 1))
        self._is_spaced = sum(map(_gap_between, pairwise(body))) * 2 >= len(body) > 1

    def _is_dense(self, row: Row) -> bool:
        filled = len({0, *row.filled}) if row.filled else 0  # An index has no name.
        wide_enough = len(row.cells) >= min(self.length - 1, self._most_filled)
        least = max(self._most_filled // 2 + 1, min(self._most_filled, 2))
        return wide_enough and filled >= least and not tidy(row.cells[0]).endswith(":")

    def find_top(self, header: bool | None, names: Sequence[str]) -> tuple[int, bool]:
        """Return the first row of the table, and whether it holds names."""
        rows = self.rows
        found = [count_names(row, names) for row in rows]
        if header is not False and any(found):
            top = found.index(max(found))
            below = Counter(len(row.cells) for row in rows[top + 1 :])
            own = len(_uncommented(rows[top]).cells)
            self.rows = rows[top:]
            lengths = [n for n in below if n >= rows[top].used - 1 and (n >= own or own > 2)]
            self._measure(max(lengths, key=below.__getitem__, default=len(rows[top].cells)))
            self.rows = rows
            return top, True
        dense = [index for index, row in enumerate(rows) if self._is_dense(row)] or [0]
        top = dense[0]
        for following in dense[1:]:
            if not self._gives_way(rows[top], rows[following], rows[following + 1 :], header):
                break
            top = following
        if header is None and names and all(map(is_positional, names)):
            header = bool(rows[top].count_of(WORD, self.valued)) or is_numbering(rows[top], 0)
        if header is None:
            header = self._holds_names(rows[top], rows[top + 1 :])
        if header is None:
            raise ValueError(
                f"Cannot tell whether line {rows[top].line} of {self._source} holds names or data. "
                "Pass --header or --no-header."
            )
        return top, header

    def _holds_names(self, row: Row, below: list[Row]) -> bool | None:
        body = [other for other in below if len(other.cells) == self.length]
        row = _uncommented(row)
        if len(row.cells) == self.length - 1 and not row.count_of(VALUE, [*range(self.length)]):
            return True
        return holds_names(row, body, self.valued)

    def _gives_way(self, row: Row, following: Row, below: list[Row], header: bool | None) -> bool:
        """Return whether a row that could be the header is only a title for the following one."""
        if header is False or not below or self._holds_names(following, below) is not True:
            return False
        if self.valued and not following.count_of(WORD, self.valued):
            return False
        if is_numbering(row, 0) or is_numbering(row, 1) or row.cells[0].startswith(COMMENT):
            return True
        if row.count_of(VALUE, self.valued) > row.count_of(WORD, self.valued):
            return False
        set_apart = _gap_between((row, following)) and not self._is_spaced
        if set_apart:
            return True
        poorer = len({*map(tidy, row.cells)} - {""}) < len({*map(tidy, following.cells)} - {""})
        other_length = len(row.cells) != self.length == len(following.cells)
        return bool(self.valued) and poorer and (other_length or self.is_never_data(following))

    def is_never_data(self, row: Row) -> bool:
        """Return whether a row has no value, but a unit or several words in columns of values."""
        has_unit = any(_UNIT.fullmatch(row.cells[k]) for k in self.valued if k < len(row.cells))
        has_headings = has_unit or row.count_of(WORD, self.valued) > 1
        return has_headings and not row.count_of(VALUE, self.valued)

    def back_to_first_data(self, top: int) -> int:
        """Without a header, rows above the first full one may be data with many gaps."""
        while top:
            row = self.rows[top - 1]
            if row.count_of(WORD, self.valued) or (len(row.cells) < self.length and row.used < 2):
                break
            top -= 1
        return top

    def header_cells(self, header: Row, body: list[Row]) -> list[str]:
        """Return a name, or "", for each column that holds anything."""
        names = [tidy(cell) for cell in _uncommented(header).cells]
        used = max((row.used for row in body), default=0)
        # R gives the column of row names no heading.
        if used == len(names) + 1 and len({row.cells[0] for row in body}) == len(body):
            return ["", *names]
        return names[: max(Row(0, names).used, used)]


def _gap_between(rows: tuple[Row, Row]) -> bool:
    return rows[1].line > rows[0].line + rows[0].n_lines


def count_comments(rows: list[Row]) -> int:
    """Return how many first rows begin with #, unless the data does too, as colour codes do."""
    marked = [bool(row.cells) and row.cells[0].startswith(COMMENT) for row in rows]
    count = [*marked, False].index(False)
    return count if 2 * sum(marked[count:]) < len(rows) - count else 0


def without_comments(rows: list[Row], by_spaces: bool) -> list[Row]:
    """The last comment stays if it may be the header, as NumPy writes it, or a row of data."""
    if not (count := count_comments(rows)):
        return rows
    last, below = rows[count - 1], rows[count:]
    length = Counter(len(row.cells) for row in below).most_common(1)[0][0]
    if last.cells[0] == COMMENT and len(last.cells) > 1:
        counts_up = [tidy(row.cells[0]) for row in below[:2]] in (["0", "1"], ["1", "2"])
        if not by_spaces or (counts_up and len(last.cells) == length):  # A column is named #.
            return [last, *below]
        if last.count_of(VALUE, [*range(length + 1)]):
            return below
        last = last._replace(cells=[f"{COMMENT} {last.cells[1]}", *last.cells[2:]])
    return [last, *below] if len(last.cells) == length else below


def _uncommented(row: Row) -> Row:
    first, *rest = row.cells
    if first.startswith(COMMENT + " "):
        return row._replace(cells=[first.removeprefix(COMMENT), *rest])
    return row
