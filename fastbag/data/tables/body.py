"""Turn the rows below a header into chunks of one width, losing none and inventing none."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from fastbag.data.arrays import slices
from fastbag.data.columns.spelling import PADDING
from fastbag.data.tables.footer import MAX_FOOTER_ROWS, split_footer
from fastbag.data.tables.layout import Layout
from fastbag.data.tables.rows import WORD, Block, Chunk, Row
from fastbag.kernels.layout import I64, Array
from fastbag.text import counted

CELLS_PER_CHUNK = 1_000_000
# Each column of a chunk costs time, so a wide table waits for this many rows, but not for ever.
_LEAST_ROWS, _MOST_BLOCKS = 2000, 8


class _Filled(NamedTuple):
    """Rows that hold something, each cut or padded to the table's width."""

    cells: pl.Series
    lines: I64
    empties: I64  # Before each: the rows of as many cells, all of them empty.

    def some(self, start: int, stop: int) -> "_Filled":
        width = len(self.cells) // max(len(self.lines), 1)
        cells = self.cells[start * width : stop * width]
        return _Filled(cells, self.lines[start:stop], self.empties[start:stop])

    def then(self, later: "_Filled") -> "_Filled":
        lines, empties = np.append(self.lines, later.lines), np.append(self.empties, later.empties)
        return _Filled(pl.concat([self.cells, later.cells]), lines, empties)


class Body:
    """The data of a table. `blocks` reads its rows anew at each call."""

    def __init__(self, blocks: Callable[[], Iterator[Block]], layout: Layout, source: str) -> None:
        self._blocks, self._layout, self._source = blocks, layout, source
        self._width = len(layout.names)
        self._misfits: dict[int, Row] = {}  # By line. Only a footer may hold them.
        self.notes: dict[str, str] = {}  # By subject, since the rows may be read twice.

    def chunks(self, empty_rows: bool) -> Iterator[Chunk]:
        held = _Filled(pl.Series("cells", [], pl.String), *np.empty((2, 0), np.int64))
        for count, rows in enumerate(self._filled(empty_rows), 1):
            held = held.then(rows)
            if len(held.lines) >= _LEAST_ROWS or count % _MOST_BLOCKS == 0:
                ready = max(len(held.lines) - MAX_FOOTER_ROWS, 0)
                yield from self._as_chunks(held.some(0, ready))
                last = held.some(ready, len(held.lines))
                # A copy, or these few rows would keep the text of all before them.
                held = last._replace(cells=pl.Series("cells", last.cells.to_list(), pl.String))
        ready = max(len(held.lines) - MAX_FOOTER_ROWS, 0)
        tail = [
            self._misfits.get(line) or Row(line, held.some(index, index + 1).cells.to_list())
            for index, line in enumerate(held.lines[ready:].tolist(), ready)
        ]

        def above() -> Iterator[Chunk]:
            for rows in self._filled(empty_rows):
                if count := int(np.searchsorted(rows.lines, tail[0].line)):
                    yield Chunk(*rows.some(0, count)[:2])

        n_kept, notes = split_footer(tail, self._layout, above)
        self.notes |= {note: note for note in notes}
        yield from self._as_chunks(held.some(0, ready + n_kept))

    def _filled(self, empty_rows: bool) -> Iterator[_Filled]:
        width, waiting, at_top = self._width, 0, self._layout.header is not None
        for block in self._blocks():
            holding = (block.cells.str.strip_chars(PADDING) != "").to_numpy()
            before = np.append(0, np.cumsum(holding))
            filled = before[block.starts + block.lengths] - before[block.starts]
            kept = (filled > 0) & ~self._repeats_header(block, filled > 0)
            if at_top and kept.any():
                first, at_top = int(kept.argmax()), False
                kept[first] = not block.row(first).is_rule
            within = before[block.starts + np.minimum(block.lengths, width)] - before[block.starts]
            self._note_misfits(block, kept, filled > within)

            # A blank line is a row only where a row has no separator.
            is_empty = (filled == 0) & ((block.lengths >= width) | (width == 1)) & empty_rows
            empty = np.cumsum(is_empty) + waiting
            empties = np.diff(empty[kept], prepend=0)
            waiting = int(empty.max(initial=waiting) - empties.sum())
            cells = block.cells
            if not kept.all() or (block.lengths != width).any():
                cells = _gathered(cells, block.starts[kept], block.lengths[kept], width)
            yield _Filled(cells, block.lines[kept], empties)
        if waiting:
            self.notes["empty"] = f"left out {counted(waiting, 'empty row')} at the end"

    def _repeats_header(self, block: Block, filled: Array) -> Array:
        """Mark the header's copies, which files have that were joined end to end."""
        header, repeats = self._layout.header, np.zeros(len(filled), bool)
        if header and header.count_of(WORD, self._layout.valued):
            rows = np.flatnonzero(filled & (block.lengths == len(header.cells)))
            last = header.used - 1
            alike = block.cells.gather(block.starts[rows] + last) == header.cells[last]
            for index in rows[alike.to_numpy()]:
                repeats[index] = block.row(index).cells == header.cells
        if repeats.any():
            self.notes["header"] = "skipped the repeats of the header"
        return repeats

    def _note_misfits(self, block: Block, kept: Array, overfull: Array) -> None:
        """A separator at the end of a row adds an empty cell, which does no harm."""
        lengths, width = block.lengths, self._width
        fits = (lengths >= self._layout.shortest) & ~overfull
        # But where the last column has gaps, one more cell may have pushed a gap out of it.
        if (lengths > width).any() and any(row.used < width for row in self._layout.sample):
            fits &= (lengths <= width) | (lengths == self._layout.length)
        if (kept & fits & (lengths < width)).any():
            self.notes["short"] = "read the cells that some rows lack at their end as empty"
        misfits = np.flatnonzero(kept & ~fits)
        for row in map(block.row, [*misfits[:1], *misfits[-MAX_FOOTER_ROWS:]]):
            self._misfits[row.line] = row

    def _as_chunks(self, rows: _Filled) -> Iterator[Chunk]:
        if not len(rows.lines):
            return
        if (line := min(self._misfits, default=np.inf)) <= rows.lines[-1]:
            length = counted(len(self._misfits[int(line)].cells), "cell")
            raise ValueError(
                f"Line {line} of {self._source} has {length}, but the table has "
                f"{counted(self._width, 'column')}. Correct it, or pass --separator or --skip if "
                "the table was misjudged."
            )
        width, places = self._width, np.cumsum(rows.empties + 1) - 1
        for some in slices(int(places[-1]) + 1, max(CELLS_PER_CHUNK // width, 1)):
            wanted = np.arange(some.start, some.stop)
            following = np.searchsorted(places, wanted)
            distances = places[following] - wanted  # From an empty row to the next filled one.
            if distances.any():
                cells = _gathered(rows.cells, following * width, (distances == 0) * width, width)
            else:
                cells = rows.some(following[0], following[-1] + 1).cells
            yield Chunk(cells, rows.lines[following] - distances)


def _gathered(cells: pl.Series, starts: I64, lengths: I64, width: int) -> pl.Series:
    """Return the rows that begin at `starts`, each cut to `width` or padded with empty cells."""
    columns = np.arange(width)
    places = np.where(columns < lengths[:, None], starts[:, None] + columns, len(cells))
    return cells.extend_constant("", 1).gather(places.ravel())
