"""Records of text fields, and the quick guess at a field's type that sniffing relies on."""

import functools
import math
import re
from collections.abc import Iterable, Sequence
from importlib.util import find_spec, module_from_spec
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fastbag.data.columns.normalisation import PADDING, is_missing_among_values, normalise
from fastbag.data.columns.numbers import parse_number
from fastbag.data.columns.times import parse_duration, parse_timestamp
from fastbag.kernels.layout import I64, Array

MAX_ROW_CHARACTERS = 10_000_000
MISSING, VALUE, WORD = range(3)  # The types of field.
_RULE = re.compile(r"[-=_*+~`:| ]*")
_MIN_RULE_LENGTH = 3


def _load_private_csv_parser() -> Any:
    """Return a second instance of `_csv`, the parser behind `csv`, with a higher field limit.

    The limit is global to the module, so raising it on `csv` would affect the user's program. It
    is set above `MAX_ROW_CHARACTERS`, whose error should come first because it names the line.
    """
    spec: Any = find_spec("_csv")
    spec.loader.exec_module(module := module_from_spec(spec))
    module.field_size_limit(4 * MAX_ROW_CHARACTERS)
    return module


CSV = _load_private_csv_parser()


class TextRecord(NamedTuple):
    """The fields of one record, and the line on which it begins, counted from 1."""

    line: int
    fields: list[str]

    @property
    def next_line(self) -> int:
        """The line just below the record. A following record that begins later is set apart."""
        return self.line + 1 + "".join(self.fields).count("\n")

    @property
    def nonempty(self) -> list[int]:
        """The positions of the fields that hold more than padding."""
        return [position for position, field in enumerate(self.fields) if field.strip(PADDING)]

    @property
    def trimmed_length(self) -> int:
        """The number of fields, without the empty ones at the end."""
        return 1 + max(self.nonempty, default=-1)

    @property
    def is_rule(self) -> bool:
        """Whether the record draws a horizontal line, such as `-----`."""
        is_long = any(len(field) >= _MIN_RULE_LENGTH for field in self.fields)
        return is_long and bool(_RULE.fullmatch("".join(self.fields)))

    def count_type(self, wanted: int, positions: Iterable[int]) -> int:
        """Return how many of the fields at `positions` have the `wanted` type, such as `WORD`."""
        return sum(field_type(self.fields[k]) == wanted for k in positions if k < len(self.fields))

    def padded(self, length: int) -> "TextRecord":
        """Return the record with empty fields added, if it has fewer than `length`."""
        return TextRecord(self.line, self.fields + [""] * (length - len(self.fields)))


Records = list[TextRecord]


class RecordBlock(NamedTuple):
    """Consecutive records in one series. Record i is `lengths[i]` fields from `starts[i]` on."""

    fields: pl.Series
    starts: I64
    lengths: I64
    lines: I64

    @classmethod
    def of(
        cls, fields: list[str] | pl.Series, lengths: list[int] | Array, lines: Sequence[int] | I64
    ) -> "RecordBlock":
        """Build a block from the concatenated fields, and each record's length and first line."""
        sizes = np.array(lengths, np.int64)
        series = pl.Series("cells", fields, pl.String)
        return cls(series, np.cumsum(sizes) - sizes, sizes, np.asarray(lines, np.int64))

    def has_text_from(self, position: int) -> Array:
        """Return a mask of the records with more than padding in a field from `position` on."""
        found = np.zeros(len(self.lines), bool)
        reaching = np.flatnonzero(self.lengths > position)
        if not len(reaching):
            return found
        found[reaching] = _has_text(self.fields[self.starts[reaching] + position])
        if (~found & (self.lengths > position + 1)).any():  # Usually one field settles it.
            n_texts_before = np.append(0, np.cumsum(_has_text(self.fields)))
            firsts = self.starts + np.minimum(self.lengths, position)
            return n_texts_before[self.starts + self.lengths] > n_texts_before[firsts]
        return found

    def record(self, index: int) -> TextRecord:
        fields = self.fields.slice(self.starts[index], self.lengths[index])
        return TextRecord(int(self.lines[index]), fields.to_list())


def _has_text(fields: pl.Series) -> Array:
    return (fields.str.strip_chars(PADDING) != "").to_numpy()


def field_type(field: str) -> int:
    """Return `MISSING`, `VALUE` or `WORD`, allowing any decimal mark and any order of a date."""
    return _normalised_field_type(normalise(field)[:100])


@functools.lru_cache(1 << 12)
def _normalised_field_type(text: str) -> int:
    if is_missing_among_values(text):
        return MISSING
    if not all(map(math.isnan, parse_number(text))):
        return VALUE
    times = [*parse_timestamp(text)[0], parse_duration(text)]
    return VALUE if any(time is not None for time in times) else WORD
