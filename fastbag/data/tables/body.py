"""Turn the records below a header into rows with one cell for each column.

No row is lost or invented silently: a record that is left out gets a note, and one of the wrong
length is an error unless it belongs to the footer.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from fastbag.data.arrays import slices
from fastbag.data.columns.parse_options import ParseOptions
from fastbag.data.tables.footer import MAX_FOOTER_ROWS, find_footer
from fastbag.data.tables.layout import TableLayout
from fastbag.data.tables.records import WORD, RecordBlock, TextRecord
from fastbag.data.tables.table import TableChunk, TableFile
from fastbag.kernels.layout import I64, Array
from fastbag.text import counted

CELLS_PER_CHUNK = 1_000_000
_MIN_CHUNK_ROWS = 2000  # Wide tables wait for this many, as a chunk has a fixed cost per column.
_MAX_BUFFERED_BLOCKS = 8  # This bounds the memory that such waiting takes.

BlockReader = Callable[[TableLayout], Iterator[RecordBlock]]


class _Rows(NamedTuple):
    """Non-empty rows, with their cells in row-major order.

    Empty rows are only counted, so that any number of them can be buffered until it is known
    whether data follows.
    """

    cells: pl.Series
    lines: I64
    n_empty_before: I64

    def slice(self, start: int, stop: int) -> "_Rows":
        n_columns = len(self.cells) // max(len(self.lines), 1)
        cells = self.cells[start * n_columns : stop * n_columns]
        return _Rows(cells, self.lines[start:stop], self.n_empty_before[start:stop])

    def record(self, row: int) -> TextRecord:
        return TextRecord(int(self.lines[row]), self.slice(row, row + 1).cells.to_list())

    def concat(self, other: "_Rows") -> "_Rows":
        cells, lines = pl.concat([self.cells, other.cells]), np.append(self.lines, other.lines)
        return _Rows(cells, lines, np.append(self.n_empty_before, other.n_empty_before))


class TextTable(TableFile):
    """A table among records of text, from a delimited file or a worksheet.

    `blocks` reads the records anew at each call, from the layout's first line of data on.
    """

    def __init__(
        self, name: str, options: ParseOptions, layout: TableLayout, blocks: BlockReader
    ) -> None:
        self.name, self.options, self._layout, self._read_blocks = name, options, layout, blocks
        self.names, self.unnamed, self.notes = layout.names, layout.unnamed, layout.notes
        self.has_header = layout.header is not None
        self._malformed: dict[int, TextRecord] = {}  # The records of a wrong length, by line.

    def _add_notes(self, *notes: str) -> None:
        """Add each note once, although the file may be read several times."""
        self.notes = list(dict.fromkeys([*self.notes, *notes]))

    def _chunks(self, keep_empty_rows: bool) -> Iterator[TableChunk]:
        """Yield the rows, holding back the last few until it is known which are the footer."""
        buffer = _Rows(pl.Series("cells", [], pl.String), *np.empty((2, 0), np.int64))
        for n_blocks, rows in enumerate(self._nonempty_rows(keep_empty_rows), 1):
            buffer = buffer.concat(rows)
            if len(buffer.lines) >= _MIN_CHUNK_ROWS or n_blocks % _MAX_BUFFERED_BLOCKS == 0:
                n_ready = max(len(buffer.lines) - MAX_FOOTER_ROWS, 0)
                yield from self._as_chunks(buffer.slice(0, n_ready))
                rest = buffer.slice(n_ready, len(buffer.lines))
                # A slice would keep the text of all earlier rows in memory, so it is copied.
                buffer = rest._replace(cells=pl.Series("cells", rest.cells.to_list(), pl.String))
        n_ready = max(len(buffer.lines) - MAX_FOOTER_ROWS, 0)
        tail = [buffer.record(row) for row in range(n_ready, len(buffer.lines))]
        tail = [self._malformed.get(record.line, record) for record in tail]

        def read_above_tail() -> Iterator[TableChunk]:
            for rows in self._nonempty_rows(keep_empty_rows):
                if n_above := int(np.searchsorted(rows.lines, tail[0].line)):
                    yield TableChunk(rows.slice(0, n_above).cells, rows.lines[:n_above])

        n_data, notes = find_footer(tail, self._layout, read_above_tail)
        self._add_notes(*notes)
        yield from self._as_chunks(buffer.slice(0, n_ready + n_data))

    def _nonempty_rows(self, keep_empty_rows: bool) -> Iterator[_Rows]:
        """Yield each block's non-empty records, truncated or padded to the number of columns.

        Repeats of the header are dropped, and so is a rule just below the header.
        """
        n_columns, n_pending_empty, is_below_header = len(self.names), 0, self.has_header
        for block in self._read_blocks(self._layout):
            starts, lengths = block.starts, block.lengths
            is_blank, overflows = ~block.has_text_from(0), block.has_text_from(n_columns)
            kept = ~is_blank & ~self._repeats_header(block)
            if is_below_header and kept.any():
                first, is_below_header = int(kept.argmax()), False
                kept[first] = not block.record(first).is_rule
            self._check_lengths(block, kept, overflows)

            # An empty row has its delimiters. A blank line is one only in a table of one column.
            is_empty_row = is_blank & ((lengths >= n_columns) | (n_columns == 1)) & keep_empty_rows
            n_empty_before = np.diff(np.cumsum(is_empty_row)[kept], prepend=-n_pending_empty)
            n_pending_empty += int(is_empty_row.sum() - n_empty_before.sum())
            cells = _gather_rows(block.fields, starts[kept], lengths[kept], n_columns)
            yield _Rows(cells, block.lines[kept], n_empty_before)
        if n_pending_empty:
            self._add_notes(f"left out {counted(n_pending_empty, 'empty row')} at the end")

    def _repeats_header(self, block: RecordBlock) -> Array:
        """Return a mask of the repeats of the header, which concatenated files have.

        They are looked for only if the header has a word in a value column, as no row does.
        """
        header, repeats = self._layout.header, np.zeros(len(block.lines), bool)
        if header and header.count_type(WORD, self._layout.value_columns):
            candidates = np.flatnonzero(block.lengths == len(header.fields))
            last = header.trimmed_length - 1
            ends_alike = block.fields.gather(block.starts[candidates] + last) == header.fields[last]
            for index in candidates[ends_alike.to_numpy()]:
                repeats[index] = block.record(index).fields == header.fields
        if repeats.any():
            self._add_notes("skipped the repeats of the header")
        return repeats

    def _check_lengths(self, block: RecordBlock, kept: Array, overflows: Array) -> None:
        """Remember the records of a wrong length: the first, and any that may be in the footer.

        `overflows` marks the records with text beyond the last column. Extra fields that are empty
        come from a trailing delimiter, and are harmless. But if the last column has empty cells,
        one of those may have been pushed out by a stray delimiter. Extra fields are then allowed
        only if they are usual in this file.
        """
        layout, lengths, n_columns = self._layout, block.lengths, len(self.names)
        is_valid = (lengths >= layout.min_length) & ~overflows
        if (lengths > n_columns).any() and any(r.trimmed_length < n_columns for r in layout.sample):
            is_valid &= (lengths <= n_columns) | (lengths == layout.usual_length)
        if (kept & is_valid & (lengths < n_columns)).any():
            self._add_notes("read the cells that some rows lack at their end as empty")
        malformed = np.flatnonzero(kept & ~is_valid)
        for record in map(block.record, [*malformed[:1], *malformed[-MAX_FOOTER_ROWS:]]):
            self._malformed[record.line] = record

    def _as_chunks(self, rows: _Rows) -> Iterator[TableChunk]:
        """Yield rows of data in chunks, with the empty rows put back. Raise if one is malformed."""
        if not len(rows.lines):
            return
        n_columns = len(self.names)
        if self._malformed and (line := min(self._malformed)) <= rows.lines[-1]:
            length = counted(len(self._malformed[line].fields), "cell")
            raise ValueError(
                f"Line {line} of {self.name} has {length}, but the table has "
                f"{counted(n_columns, 'column')}. Correct it, or pass --separator or --skip if the "
                "table was misjudged."
            )
        positions = np.cumsum(rows.n_empty_before + 1) - 1  # Among all rows, empty or not.
        for span in slices(int(positions[-1]) + 1, max(CELLS_PER_CHUNK // n_columns, 1)):
            wanted = np.arange(span.start, span.stop)
            next_nonempty = np.searchsorted(positions, wanted)
            distances = positions[next_nonempty] - wanted  # Zero for a non-empty row.
            lengths = np.where(distances == 0, n_columns, 0)
            cells = _gather_rows(rows.cells, next_nonempty * n_columns, lengths, n_columns)
            yield TableChunk(cells, rows.lines[next_nonempty] - distances)


def _gather_rows(fields: pl.Series, starts: I64, lengths: I64, n_columns: int) -> pl.Series:
    """Return the records that begin at `starts`, each truncated or padded to `n_columns`."""
    if len(starts) and (lengths == n_columns).all() and (np.diff(starts) == n_columns).all():
        return fields[int(starts[0]) : int(starts[-1]) + n_columns]  # Usually no copy is needed.
    columns = np.arange(n_columns)
    indices = np.where(columns < lengths[:, None], starts[:, None] + columns, len(fields))
    return fields.extend_constant("", 1).gather(indices.ravel())
