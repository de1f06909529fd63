"""Rows of text, and what a glance at their cells says."""

import functools
import re
from collections.abc import Sequence
from importlib.util import find_spec, module_from_spec
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from fastbag.data.columns.numbers import read_number
from fastbag.data.columns.spelling import PADDING, is_no_value, tidy
from fastbag.data.columns.times import read_duration, read_instant
from fastbag.kernels.layout import I64

MAX_COLUMNS, MAX_ROW_CHARACTERS = 200_000, 10_000_000
# It begins the place of a formula that has no value, which matters only if its column is read.
NO_VALUE = "\0formula "
GAP, VALUE, WORD = range(3)  # A missing cell, a number or a time, and anything else.
_RULE = re.compile(r"[-=_*+~`:| ]*")
_SHORTEST_RULE = 3


def _own_csv_module() -> Any:
    """Load the parser behind `csv` again, since its limit on a cell's size is set for a module."""
    spec: Any = find_spec("_csv")
    spec.loader.exec_module(module := module_from_spec(spec))
    module.field_size_limit(
        4 * MAX_ROW_CHARACTERS
    )  # Our own limit comes first, and names the line.
    return module


CSV = _own_csv_module()


class Row(NamedTuple):
    line: int  # Where it begins, from 1.
    cells: list[str]

    @property
    def n_lines(self) -> int:
        return 1 + "".join(self.cells).count("\n")

    @property
    def filled(self) -> list[int]:
        """The positions of the cells that hold anything."""
        return [position for position, cell in enumerate(self.cells) if cell.strip(PADDING)]

    @property
    def used(self) -> int:
        """The number of cells up to the last one that holds anything."""
        return 1 + max(self.filled, default=-1)

    @property
    def is_rule(self) -> bool:
        drawn = max(map(len, self.cells), default=0) >= _SHORTEST_RULE
        return drawn and bool(_RULE.fullmatch("".join(self.cells)))

    def count_of(self, kind: int, positions: list[int]) -> int:
        return sum(glance(self.cells[k]) == kind for k in positions if k < len(self.cells))


class Block(NamedTuple):
    """Consecutive rows, of any lengths."""

    cells: pl.Series  # Row after row.
    starts: I64
    lengths: I64
    lines: I64

    @classmethod
    def of(cls, cells: list[str], lengths: list[int], lines: Sequence[int] | I64) -> "Block":
        sizes = np.array(lengths, np.int64)
        series = pl.Series("cells", cells, pl.String)
        return cls(series, np.cumsum(sizes) - sizes, sizes, np.asarray(lines, np.int64))

    def row(self, index: int) -> Row:
        cells = self.cells.slice(self.starts[index], self.lengths[index])
        return Row(int(self.lines[index]), cells.to_list())


class Chunk(NamedTuple):
    """Some rows of a table, all of its width."""

    cells: pl.Series | pl.DataFrame  # Text, row after row, or typed columns.
    lines: I64

    def column(self, position: int) -> pl.Series:
        if isinstance(self.cells, pl.DataFrame):
            return self.cells.to_series(position).alias("cells")
        return self.cells.gather(
            np.arange(position, len(self.cells), len(self.cells) // len(self.lines))
        )


def is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip(PADDING)


@functools.lru_cache(1 << 12)
def _glance(text: str) -> int:
    if is_no_value(text):
        return GAP
    is_number = any(number == number for number in read_number(text))
    is_time = not is_number and any(
        t is not None for t in [*read_instant(text)[0], read_duration(text)]
    )
    return VALUE if is_number or is_time else WORD


def glance(cell: str) -> int:
    return _glance(tidy(cell)[:100])
