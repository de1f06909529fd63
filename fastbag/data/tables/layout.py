"""Find the preamble, the header and the first row of data in a sample of a file's records."""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from fastbag.data.columns.normalisation import normalise
from fastbag.data.names import is_positional, name_key, positional_name
from fastbag.data.tables.header import is_column_numbering, is_header
from fastbag.data.tables.records import VALUE, WORD, Records, TextRecord, field_type

COMMENT = "#"
SAMPLE_SIZE = 400  # The non-blank lines at the top of a file that sniffing looks at.
MAX_COLUMNS = 200_000
_MIN_RAGGED_ROWS = 3  # With fewer, one truncated row would make its columns look mostly empty.
_UNIT = re.compile(r"\W*[%‰°$€£¥₹₽₩₺]\W*")


@dataclass
class TableLayout:
    """Where a table begins, and what its records look like."""

    names: list[str]
    unnamed: list[str]  # The names that were made up for empty fields of the header.
    header: TextRecord | None
    first_line: int  # Of the data.
    usual_length: int  # Of a record of data. Any fields beyond the names are empty.
    min_length: int  # Of a record of data. The columns beyond it are mostly empty.
    value_columns: list[int]
    sample: Records  # The first records of data that have the usual length.
    notes: list[str]  # What was skipped, for the user.


def count_model_names(record: TextRecord, names: Sequence[str]) -> int:
    """Return how many of a model's column names a record holds, or 0 unless it is most of them."""
    keys = _name_keys(tuple(names))
    if not keys or 2 * len(record.fields) <= len(keys):
        return 0
    count = len(keys.intersection(map(name_key, _uncommented(record).fields)))
    return count if 2 * count > len(keys) else 0


@functools.lru_cache(1)  # Sniffing asks for every record in every dialect.
def _name_keys(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(name_key(name) for name in names if not is_positional(name))


def find_layout(
    records: Records, has_header: bool | None, names: Sequence[str], source: str
) -> TableLayout:
    """Return the layout that the first non-blank records of a file show.

    `has_header` is None unless the user said. `names` are the model's column names, or empty in
    training. `source` names the file in messages.

    Below a header, records may omit their last fields where those columns are mostly empty.
    Such records are padded and the layout is found again, since they distort the first try.
    """
    layout = _LayoutSniffer(records, source).layout(has_header, names)
    body = [record for record in records if record.line >= layout.first_line]
    if layout.header is None or len(body) < _MIN_RAGGED_ROWS:
        return layout
    n_columns = len(layout.names)
    n_filled = Counter(position for record in body for position in record.nonempty)
    min_length = 1 + max((k for k in range(n_columns) if 2 * n_filled[k] >= len(body)), default=0)
    if short_lines := {r.line for r in body if min_length <= len(r.fields) < n_columns}:
        padded = [r.padded(n_columns) if r.line in short_lines else r for r in records]
        layout = _LayoutSniffer(padded, source).layout(has_header, names)
    return replace(layout, min_length=min_length)


class _LayoutSniffer:
    """Measures what most records of a sample have in common, and finds the table by that."""

    def __init__(self, records: Records, source: str) -> None:
        self._records = records = [record for record in records if not record.is_rule] or records
        self._source = source
        if (longest := max(len(record.fields) for record in records)) > MAX_COLUMNS:
            raise ValueError(f"{source} has {longest:,} columns; the limit is {MAX_COLUMNS:,}.")
        counts = Counter(len(record.fields) for record in records[count_comments(records) :])
        self._measure(records, max(counts, key=lambda length: (length > 1, counts[length], length)))

    def _measure(self, records: Records, length: int) -> None:
        """Take the records of this length as the table, and find its value columns and spacing."""
        self._length = length
        usual = [record for record in records if len(record.fields) == length]
        self._max_nonempty = max(len(record.nonempty) for record in usual)
        body = usual[1:] or usual
        body = [record for record in body if self._is_dense(record)] or body
        types = (Counter(field_type(record.fields[k]) for record in body) for k in range(length))
        self._value_columns = [k for k, n in enumerate(types) if n[VALUE] >= max(n[WORD], 1)]
        n_set_apart = sum(lower.line > upper.next_line for upper, lower in pairwise(body))
        self._is_double_spaced = 2 * n_set_apart >= len(body) > 1

    def layout(self, has_header: bool | None, names: Sequence[str]) -> TableLayout:
        records = self._records
        start, has_header = self._find_top(has_header, names)
        while not has_header and start and self._may_be_sparse_row(records[start - 1]):
            start -= 1
        top = records[start]
        notes = [f"skipped the text above line {top.line}"] if start else []
        if has_header:
            start += 1
            while start + 1 < len(records) and self._is_subheader(records[start]):
                notes.append(f"skipped line {records[start].line}, a second line of headings")
                start += 1
        body = [record for record in records[start:] if len(record.fields) == self._length]
        headings = _headings(top, body) if has_header else [""] * self._length
        columns = [heading or positional_name(k) for k, heading in enumerate(headings)]
        if name := next((name for name, count in Counter(columns).items() if count > 1), None):
            raise ValueError(
                f'{self._source} has more than one column named "{name}", in line {top.line}. '
                "Rename one, or pass --skip or --no-header if that line holds no names."
            )
        return TableLayout(
            names=columns,
            unnamed=[name for k, name in enumerate(columns) if has_header and not headings[k]],
            header=top if has_header else None,
            first_line=records[start - 1].next_line if has_header else top.line,
            usual_length=max(self._length if body else 0, len(columns)),
            min_length=len(columns),
            value_columns=[position for position in self._value_columns if position < len(columns)],
            sample=body,
            notes=notes if has_header else [*notes, "no header"],
        )

    def _find_top(self, has_header: bool | None, names: Sequence[str]) -> tuple[int, bool]:
        """Return the index of the table's first record, and whether that is a header.

        A record with most of a model's `names` is the header, and the table is measured again from
        there. Otherwise the table begins at the first dense record that is not a title.
        """
        records = self._records
        n_names = [count_model_names(record, names) for record in records]
        if has_header is not False and any(n_names):
            top = n_names.index(max(n_names))
            header, counts = records[top], Counter(len(r.fields) for r in records[top + 1 :])
            # Rows may be one field shorter than the header, unless that leaves a single field.
            min_length = header.trimmed_length - 1 if len(header.fields) > 2 else len(header.fields)
            lengths = [length for length, _ in counts.most_common() if length >= min_length]
            self._measure(records[top:], lengths[0] if lengths else len(header.fields))
            return top, True
        top, *later = [k for k, record in enumerate(records) if self._is_dense(record)] or [0]
        for index in later:
            if has_header is False or not self._is_title(records[top], records[index:]):
                break
            top = index
        first = records[top]
        if has_header is not None:
            return top, has_header
        if names and all(map(is_positional, names)):
            # The training table had no names, so text in a text column is no sign of a header.
            return top, self._count(first, WORD) > 0 or is_column_numbering(first, 0)
        if (has_header := self._is_header(first, records[top + 1 :])) is None:
            raise ValueError(
                f"Cannot tell whether line {first.line} of {self._source} holds names or data. "
                "Pass --header or --no-header."
            )
        return top, has_header

    def _count(self, record: TextRecord, wanted_type: int) -> int:
        """Return how many fields of this type a record has in the value columns."""
        return record.count_type(wanted_type, self._value_columns)

    def _is_dense(self, record: TextRecord) -> bool:
        """Return whether a record has over half as many non-empty fields as the fullest row.

        The first field always counts, since an index has no heading. A record that begins with a
        label such as "Exported:" is never dense.
        """
        n_nonempty = len({0, *record.nonempty}) if record.nonempty else 0
        is_long = len(record.fields) >= min(self._length - 1, self._max_nonempty)
        is_full = n_nonempty > self._max_nonempty // 2
        return is_long and is_full and not normalise(record.fields[0]).endswith(":")

    def _is_header(self, record: TextRecord, below: Records) -> bool | None:
        record, length = _uncommented(record), self._length
        if len(record.fields) == length - 1 and not record.count_type(VALUE, range(length)):
            return True  # R writes no heading for its column of row names.
        body = [other for other in below if len(other.fields) == length]
        return is_header(record, body, self._value_columns)

    def _is_title(self, record: TextRecord, rest: Records) -> bool:
        """Return whether a dense record is part of the preamble, and `rest[0]` a better header.

        That one must look like a header. This one must then be a numbering of the columns, a
        comment, set apart by a blank line, or poorer in distinct headings.
        """
        following, *below = rest
        if not below or not self._is_header(following, below):
            return False
        if self._value_columns and not self._count(following, WORD):
            return False
        is_numbering = is_column_numbering(record, 0) or is_column_numbering(record, 1)
        if is_numbering or record.fields[0].startswith(COMMENT):
            return True
        if self._count(record, VALUE) > self._count(record, WORD):
            return False
        if following.line > record.next_line and not self._is_double_spaced:
            return True
        is_poorer = bool(self._value_columns) and _n_distinct(record) < _n_distinct(following)
        has_other_length = len(record.fields) != self._length == len(following.fields)
        return is_poorer and (has_other_length or self._is_subheader(following))

    def _is_subheader(self, record: TextRecord) -> bool:
        """Return whether a record's value columns hold no value, but a unit or several words."""
        fields = [record.fields[k] for k in self._value_columns if k < len(record.fields)]
        has_headings = any(map(_UNIT.fullmatch, fields)) or self._count(record, WORD) > 1
        return has_headings and not self._count(record, VALUE)

    def _may_be_sparse_row(self, record: TextRecord) -> bool:
        """Return whether a record above the first dense one may be data that is mostly missing."""
        is_lone_field = len(record.fields) < self._length and record.trimmed_length < 2
        return not is_lone_field and not self._count(record, WORD)


def _n_distinct(record: TextRecord) -> int:
    return len({normalise(field) for field in record.fields} - {""})


def _headings(header: TextRecord, body: Records) -> list[str]:
    """Return a heading, or "", for each column up to the last that has a heading or any data."""
    headings = [normalise(field) for field in _uncommented(header).fields]
    n_used = max((record.trimmed_length for record in body), default=0)
    if n_used == len(headings) + 1 and len({record.fields[0] for record in body}) == len(body):
        return ["", *headings]  # R writes no heading for its column of row names.
    return headings[: max(TextRecord(0, headings).trimmed_length, n_used)]


def count_comments(records: Records) -> int:
    """Return how many leading records begin with #, or 0 if the data does too, as colours do."""
    has_hash = [bool(record.fields) and record.fields[0].startswith(COMMENT) for record in records]
    count = [*has_hash, False].index(False)
    return count if 2 * sum(has_hash[count:]) < len(records) - count else 0


def without_comments(records: Records, split_at_spaces: bool) -> Records:
    """Return the records without their leading comments.

    The last comment stays if it has a field for each column, since it may then be data or a header
    as NumPy writes it. Where its first field is a lone #, that is the name of a column. But in a
    file that is split at spaces it is the comment sign, unless the column below numbers the rows.
    """
    if not (count := count_comments(records)):
        return records
    last, below = records[count - 1], records[count:]
    length = Counter(len(record.fields) for record in below).most_common(1)[0][0]
    if last.fields[0] == COMMENT and len(last.fields) > 1:
        first_cells = [normalise(record.fields[0]) for record in below[:2]]
        counts_up = first_cells in (["0", "1"], ["1", "2"])
        if not split_at_spaces or (counts_up and len(last.fields) == length):
            return [last, *below]
        if last.count_type(VALUE, range(length + 1)):
            return below
        last = TextRecord(last.line, [f"{COMMENT} {last.fields[1]}", *last.fields[2:]])
    return [last, *below] if len(last.fields) == length else below


def _uncommented(record: TextRecord) -> TextRecord:
    """Return a record without the # of a leading "# "."""
    first, *rest = record.fields
    return record._replace(fields=[first[1:], *rest]) if first[:2] == COMMENT + " " else record
