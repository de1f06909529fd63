"""Turn the rows below a header into chunks of one width, losing none and inventing none."""

from collections.abc import Callable, Iterator
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
import polars as pl

from fastbag.data.arrays import spans
from fastbag.data.tables.footer import MAX_FOOTER_ROWS, split_footer
from fastbag.data.tables.layout import Layout
from fastbag.data.tables.rows import Block, Row, is_blank
from fastbag.kernels.layout import I64
from fastbag.text import counted

CELLS_PER_CHUNK = 500_000


class Chunk(NamedTuple):
    """Some rows of a table file."""

    cells: pl.Series | pl.DataFrame  # Text, row after row, or typed columns.
    lines: I64

    def column(self, position: int) -> pl.Series:
        if isinstance(self.cells, pl.DataFrame):
            return self.cells.to_series(position).alias("cells")
        return self.cells.gather_every(len(self.cells) // len(self.lines), position)


class _Filled(NamedTuple):
    """Rows that hold something."""

    cells: list[list[str]]
    lines: I64
    empties: I64  # Before each: the rows of as many cells, all of them empty.

    def some(self, rows: slice) -> "_Filled":
        return _Filled(self.cells[rows], self.lines[rows], self.empties[rows])

    def then(self, later: "_Filled") -> "_Filled":
        lines, empties = np.append(self.lines, later.lines), np.append(self.empties, later.empties)
        return _Filled(self.cells + later.cells, lines, empties)


class Body:
    """The data of a table. `blocks` reads its rows anew at each call."""

    def __init__(self, blocks: Callable[[], Iterator[Block]], layout: Layout, source: str) -> None:
        self._blocks, self._layout, self._source = blocks, layout, source
        self._width = len(layout.names)
        self.notes: dict[str, str] = {}  # By subject, since the rows may be read twice.

    def chunks(self, empty_rows: bool) -> Iterator[Chunk]:
        held = _Filled([], np.empty(0, np.int64), np.empty(0, np.int64))
        for rows in self._filled(empty_rows):
            held = held.then(rows)
            ready = max(len(held.cells) - MAX_FOOTER_ROWS, 0)
            yield from self._as_chunks(held.some(slice(ready)), empty_rows)
            held = held.some(slice(ready, None))
        tail = Block(held.cells, held.lines).rows()

        def above() -> Iterator[list[list[str]]]:
            for rows in self._filled(empty_rows):
                yield rows.cells[: np.searchsorted(rows.lines, held.lines[0])]

        kept, notes = split_footer(tail, self._layout, above)
        self.notes |= {note: note for note in notes}
        # A rule may stand between the last row and the totals.
        while kept and kept[-1].is_rule and len(kept) < len(tail):
            kept.pop()
        yield from self._as_chunks(held.some(slice(len(kept))), empty_rows)

    def _filled(self, empty_rows: bool) -> Iterator[_Filled]:
        header, waiting, at_top = self._layout.header, 0, True
        for cells, lines in self._blocks():
            blank = np.fromiter(map(is_blank, cells), bool, len(cells))
            skipped = blank.copy()
            if header and header.cells in cells:
                skipped |= [row == header.cells for row in cells]
                self.notes["header"] = "skipped the repeats of the header"
            if at_top and not skipped.all():
                first, at_top = int(skipped.argmin()), False
                skipped[first] = Row(0, cells[first]).is_rule and header is not None
            lengths = np.fromiter(map(len, cells), np.int64, len(cells))
            # A blank line is a row only where a row has no separator.
            empty = np.cumsum(blank & ((lengths >= self._width) | (self._width == 1))) + waiting
            empties = np.diff(empty[~skipped], prepend=0)
            waiting = int(empty.max(initial=waiting) - empties.sum())
            yield _Filled(list(compress(cells, (~skipped).tolist())), lines[~skipped], empties)
        if waiting and empty_rows:
            self.notes["empty"] = f"left out {counted(waiting, 'empty row')} at the end"

    def _as_chunks(self, rows: _Filled, empty_rows: bool) -> Iterator[Chunk]:
        cells, width = rows.cells, self._width
        if not cells:
            return
        if set(map(len, cells)) != {width}:
            cells = [*map(self._fitted, Block(cells, rows.lines).rows())]
        places = np.cumsum(rows.empties * empty_rows + 1) - 1
        for some in spans(int(places[-1]) + 1, max(CELLS_PER_CHUNK // width, 1)):
            own = slice(*np.searchsorted(places, [some.start, some.stop]))
            part, lines = cells[own], rows.lines[own]
            if len(part) < some.stop - some.start:
                wanted = np.arange(some.start, some.stop)
                following, nothing = np.searchsorted(places, wanted), [""] * width
                distances = places[following] - wanted
                part = [
                    nothing if d else cells[k] for k, d in zip(following, distances, strict=True)
                ]
                lines = rows.lines[following] - distances
            yield Chunk(pl.Series("cells", list(chain.from_iterable(part)), pl.String), lines)

    def _fitted(self, row: Row) -> list[str]:
        """Return a row without the empty cells that a separator at its end adds."""
        width, length = self._width, len(row.cells)
        if length == width:
            return row.cells
        if length > width and is_blank(row.cells[width:]):
            # Where the last column has gaps, one more cell may have pushed a gap out of it.
            usual = length == self._layout.length
            if usual or not any(other.used < width for other in self._layout.sample):
                return row.cells[:width]
        raise ValueError(
            f"Line {row.line} of {self._source} has {counted(length, 'cell')}, but the table has "
            f"{counted(width, 'column')}. Correct it, or pass --separator or --skip if the table "
            "was misjudged."
        )
