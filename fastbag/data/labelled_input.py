"""Read a table file that holds a fitted model's columns, and usually its target too."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fastbag.data.arrays import slices
from fastbag.data.columns.cells import object_array
from fastbag.data.names import (
    find_column,
    find_columns,
    is_positional,
    match_names,
    no_column_error,
)
from fastbag.data.outputs import Outputs
from fastbag.data.schema import Schema
from fastbag.data.table_parser import TableParser
from fastbag.data.tables.matching import ModelInput
from fastbag.data.tables.source import TableSource
from fastbag.kernels.layout import F64, I64, Array
from fastbag.parallel.progress import Progress
from fastbag.text import counted, join_names

_CELLS_PER_BATCH = 1 << 22


class LabelledInput(ModelInput):
    """A file in memory, with its target and group columns found. `target` and `group` are options.

    Attributes
    ----------
    targets
        The names of the target columns. It is empty if the file has none.
    """

    def __init__(
        self,
        source: TableSource,
        schema: Schema,
        outputs: Outputs,
        target: Sequence[str],
        group: str | None,
    ) -> None:
        self._outputs, self._given, self._given_group = outputs, target, group
        super().__init__(source, schema)
        self.table.options = self._options  # The target has the training file's markers too.
        inputs = {self.table.names[k] for k in self._positions if k is not None}
        if both := [name for name in self.targets if name in inputs]:
            raise ValueError(f'"{both[0]}" is an input of the model, so it is not the target.')

    @cached_property
    def _parser(self) -> TableParser:
        return TableParser(self.table, self._schema.columns.values())

    @cached_property
    def _group(self) -> str | None:
        table = self.table
        return self._given_group and find_column(self._given_group, table.names, table.name)

    def _non_features(self) -> set[str]:
        return super()._non_features() | {*self.targets}

    @cached_property
    def _spare_columns(self) -> list[str]:
        """The columns that are not the model's. Without names to go by, those are the last."""
        table, schema = self.table, self._schema
        ignored = super()._non_features() if table.has_header else ()
        names = [name for name in table.names if name not in ignored]
        matched = set(match_names(schema.labels or (), names)) - {None}
        if len(names) <= schema.n_columns and not table.has_header:
            return []
        if len(matched) < schema.n_columns - len(schema.id_columns) or not matched:
            matched = set(range(schema.n_columns))
        return [name for k, name in enumerate(names) if k not in matched and name != self._group]

    @cached_property
    def targets(self) -> list[str]:
        """The columns of `--target`, or else those of the training file, or else the spare ones."""
        table, outputs, spare = self.table, self._outputs, self._spare_columns
        if self._given:
            given = find_columns(self._given, table.names, table.name)
            if len(given) != outputs.n_outputs:
                needed = counted(outputs.n_outputs, "column")
                raise ValueError(f"--target needs {needed} for this model, not {len(given)}.")
            return given
        found = [spare[k] for k in match_names(outputs.names, spare) if k is not None]
        if len(found) == outputs.n_outputs:
            return found
        is_named = outputs.names and table.has_header and not is_positional(outputs.names[0])
        return spare if len(spare) == outputs.n_outputs and not is_named else []

    def no_target_error(self) -> ValueError:
        """Return the error for a file in which no target was found."""
        table, advice = self.table, "Name the target with --target."
        lacking = [name for name in self._outputs.names if name not in table.names]
        if lacking and table.has_header:
            return ValueError(f"{no_column_error(lacking[0], table.names, table.name)} {advice}")
        if not self._spare_columns:
            return ValueError(f"{table.name} has only the model's columns, and so no target.")
        return ValueError(f"{advice} It may be any of: {join_names(self._spare_columns)}.")

    @property
    def n_rows(self) -> int:
        return len(self._parser.contents.lines)

    def read_targets(self) -> tuple[I64, Array]:
        """Return the rows in which no target is missing, and those rows' values or labels."""
        columns = [self._read_target(output, name) for output, name in enumerate(self.targets)]
        rows = np.flatnonzero(np.all([is_present for is_present, _ in columns], axis=0))
        if not len(rows):
            raise ValueError(f'Column "{self.targets[0]}" has no values in {self.table.name}.')
        return rows, np.column_stack([values[rows] for _, values in columns])

    def _read_target(self, output: int, name: str) -> tuple[Array, Array]:
        """Return a mask of the rows with a target, and the targets. Labels become the model's."""
        if not self._outputs.classes:
            cells = self._parser.parse_numbers(name)
            values = cells.by_row(cells.present().astype(np.float64), np.nan)
            return ~np.isnan(values), values
        cells = self._parser.parse_labels(name).dictionary_encode()
        texts, classes = cells.present().tolist(), self._outputs.classes[output].tolist()
        indices = self._outputs.match_labels(texts, output)
        labels = [text if k < 0 else classes[k] for text, k in zip(texts, indices, strict=True)]
        has_label = cells.by_row(np.ones(len(texts), bool), False)
        return has_label, cells.by_row(object_array(labels), None)

    def read_groups(self, rows: I64) -> Array | None:
        """Return the group label of some rows, or None without `--group`."""
        if not self._group:
            return None
        self._parser.select_rows(rows)
        return self._parser.require_all(
            self._group, self._parser.parse_levels(self._group), "--group"
        )

    def read_features(self, rows: I64, report: Progress) -> F64:
        """Return the encoded matrix of some rows."""
        X = np.empty((len(rows), self._schema.n_features))
        for batch in slices(len(rows), _CELLS_PER_BATCH // len(self.table.names) + 1):
            X[batch] = self.encode(self._parser.contents.take(rows[batch]))
            report(batch.stop - batch.start)
        return X
