"""Read a table file for prediction: match its columns to a model's, and encode it in chunks."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from fastbag.data.columns.cells import Cells
from fastbag.data.columns.column import ID, NUMBER, TEXT
from fastbag.data.columns.reader import CellReader
from fastbag.data.names import is_positional, match_names, no_column_error
from fastbag.data.schema import NewLevels, Schema
from fastbag.data.tables.source import TableSource
from fastbag.data.tables.table import TableChunk, cells_of
from fastbag.kernels.layout import F64

Positions = list[int | None]


class ModelInput:
    """A table file, read as the input of the model that has this schema."""

    def __init__(self, source: TableSource, schema: Schema) -> None:
        self.table, self._schema = source.open(schema), schema
        self._positions = self._match_columns()
        options = replace(self.table.options, missing=schema.missing + self.table.options.missing)
        self._options = options
        self.reader = CellReader(self._format_evidence, options, schema.columns.values())
        self._n_rows, self._n_missing = 0, np.zeros(schema.n_columns)

    def chunks(self) -> Iterator[tuple[TableChunk, F64]]:
        """Yield each chunk of the file with its encoded matrix."""
        return ((chunk, self.encode(chunk)) for chunk in self.table.chunks())

    def encode(self, chunk: TableChunk) -> F64:
        """Return the matrix of some rows, and count their missing cells and new levels."""
        with self.table.reporting_lines(chunk.lines):
            columns = (self._model_column(chunk, k) for k in range(self._schema.n_columns))
            matrix = self._schema.encode_cells(self.reader, columns, len(chunk.lines))
        self._n_rows += len(matrix)
        self._n_missing += np.isnan(matrix[:, : self._schema.n_columns]).sum(axis=0)
        return matrix

    def drift_warnings(self) -> Iterator[str]:
        """Yield a warning for each column whose cells were mostly new levels or newly missing."""
        missing = self._n_missing / self._n_rows
        return self._with_file_names().drift_warnings(missing, self._n_rows, self.reader)

    def new_levels(self) -> dict[int, NewLevels]:
        """Return the new levels in the rows so far, by the position of the model's column."""
        return self._with_file_names().new_levels(self.reader, self._n_rows)

    def _with_file_names(self) -> Schema:
        names = tuple("" if k is None else self.table.names[k] for k in self._positions)
        return replace(self._schema, labels=names)

    def _non_features(self) -> set[str]:
        """Return the columns of the file that cannot be the model's, if they go by position."""
        return {*self.table.unnamed, *self.table.index_columns}

    def _model_column(self, chunk: TableChunk, index: int) -> tuple[str, Cells]:
        """Return the name and cells of one of the model's columns, as numbers if they are plain."""
        if (position := self._positions[index]) is None:
            return "", Cells.from_array(np.full(len(chunk.lines), np.nan))
        if self._schema.column(index).kind == NUMBER:
            name, plain = self.table.names[position], chunk.plain_numbers(position, self._options)
            if plain and self.reader.accepts_plain(name, plain):
                return name, plain.cells
        return self._column(chunk, position)

    def _column(self, chunk: TableChunk, position: int) -> tuple[str, Cells]:
        name = self.table.names[position]
        return name, cells_of(name, chunk.column(position))

    def _format_evidence(self) -> Iterator[tuple[str, Cells]]:
        """Yield each chunk of each column that may show the file's decimal mark or date order.

        That includes the columns that the model does not use, but not its categorical ones.
        """
        columns = self._schema.columns.items()
        categorical = {self._positions[k] for k, column in columns if column.kind in (TEXT, ID)}
        for chunk in self.table.chunks():
            for position in range(len(self.table.names)):
                if position not in categorical and chunk.column(position).dtype == pl.String:
                    yield self._column(chunk, position)

    def _match_columns(self) -> Positions:
        """Return the position in the file of each of the model's columns, or None for an absent id.

        Columns are matched by name. If the file or the model has no names, they are taken in
        order, without the file's index and unnamed columns.
        """
        table, schema, labels = self.table, self._schema, self._schema.labels or ()
        ignored = self._non_features()
        in_order: Positions = [k for k, name in enumerate(table.names) if name not in ignored]
        n_in_file = len(in_order)
        if n_in_file + len(schema.id_columns) == schema.n_columns:
            for position in schema.id_columns:
                in_order.insert(position, None)
        by_name = match_names(labels, table.names)
        absent = [k for k, at in enumerate(by_name) if at is None and k not in schema.id_columns]
        if not table.has_header and len(in_order) == schema.n_columns:
            return in_order
        if labels and not absent:
            return by_name
        if schema.named and not all(map(is_positional, labels)):
            raise no_column_error(labels[absent[0]], table.names, table.name)
        if len(in_order) != schema.n_columns:
            needed = f"exactly its {schema.n_columns} columns, not {n_in_file}"
            raise ValueError(f"The model has no column names, so {table.name} must hold {needed}.")
        return in_order
