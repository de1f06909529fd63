"""Read a table file as the columns of a fitted model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from fastbag.data.columns.cells import Cells
from fastbag.data.columns.column import ID, TEXT
from fastbag.data.columns.reader import CellReader
from fastbag.data.names import is_positional, match_names, no_column
from fastbag.data.schema import Schema
from fastbag.data.tables.rows import Chunk
from fastbag.data.tables.source import TableSource
from fastbag.data.tables.table import cells_of
from fastbag.kernels.layout import F64


class ModelInput:
    def __init__(self, source: TableSource, schema: Schema) -> None:
        self.table, self._schema = source.open(schema), schema
        self._positions = self._match()
        hints = replace(self.table.hints, missing=(*schema.missing, *self.table.hints.missing))
        self.reader = CellReader(self._spelled_columns, hints, schema.columns.values())
        self._n_rows, self._n_missing = 0, np.zeros(schema.n_columns)

    def chunks(self) -> Iterator[tuple[Chunk, F64]]:
        """Yield each chunk of the file, with the matrix that the model takes."""
        for chunk in self.table.chunks():
            with self.table.naming_lines(chunk.lines):
                columns = (self._column(chunk, position) for position in self._positions)
                matrix = self._schema.read(self.reader, columns, len(chunk.lines))
            self._n_rows += len(matrix)
            self._n_missing += np.isnan(matrix[:, : self._schema.n_columns]).sum(axis=0)
            yield chunk, matrix

    def unfamiliar(self) -> Iterator[str]:
        """Describe the columns whose cells were mostly new levels or newly missing."""
        names = ["" if at is None else self.table.names[at] for at in self._positions]
        shares = self._n_missing / self._n_rows
        return self._schema.unfamiliar(shares, self._n_rows, self.reader, names.__getitem__)

    def _column(self, chunk: Chunk, position: int | None) -> tuple[str, Cells]:
        if position is None:
            return "", Cells.of_array(np.full(len(chunk.lines), np.nan))
        name = self.table.names[position]
        return name, cells_of(name, chunk.column(position))

    def _spelled_columns(self) -> Iterator[tuple[str, Cells]]:
        """Yield all that can show how the file writes numbers and dates."""
        kinds = (self._schema.column(place).kind for place in range(self._schema.n_columns))
        levels = {at for at, kind in zip(self._positions, kinds, strict=True) if kind in (TEXT, ID)}
        for chunk in self.table.chunks():
            for position in sorted(set(range(len(self.table.names))) - levels):
                if chunk.column(position).dtype == pl.String:
                    yield self._column(chunk, position)

    def _match(self) -> list[int | None]:
        """Return the place in the file of each of the model's columns, or None for an absent id."""
        table, schema, labels = self.table, self._schema, self._schema.labels or ()
        spare = {*table.unnamed, *table.index}
        given: list[int | None] = [at for at, name in enumerate(table.names) if name not in spare]
        n_given, found = len(given), match_names(labels, table.names)
        for position in schema.ids if n_given + len(schema.ids) == schema.n_columns else ():
            given.insert(position, None)
        absent = [labels[k] for k, at in enumerate(found) if at is None and k not in schema.ids]
        if not table.has_header and len(given) == schema.n_columns:
            return given
        if labels and not absent:
            return found
        if not schema.named or all(map(is_positional, labels)):
            if len(given) == schema.n_columns:
                return given
            raise ValueError(
                f"The model has no column names, so {table.name} must hold exactly its "
                f"{schema.n_columns} columns, not {n_given}."
            )
        raise no_column(absent[0], table.names, table.name)
