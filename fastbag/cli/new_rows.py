"""Read the rows on which `score` and `explain` judge a saved model."""

from typing import NamedTuple

import numpy as np

from fastbag.cli.options import NewRowsOptions
from fastbag.cli.printing import Printer
from fastbag.data.labelled_input import LabelledInput
from fastbag.evaluation.new_rows import NewRows
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.fitted import FittedModel
from fastbag.parallel.progress import progress_bar
from fastbag.text import quoted
from fastbag.training.training_set import number_groups


class FileRows(NamedTuple):
    """The indices of a file's usable rows, and their targets if it has any."""

    inputs: LabelledInput
    rows: I64
    y: Array | None

    @classmethod
    def read(cls, model: FittedModel, options: NewRowsOptions, needs_target: bool) -> "FileRows":
        source, target = options.table_source(options.file), options.target or ()
        inputs = LabelledInput(source, model.schema, model.outputs, target, options.group)
        if inputs.targets:
            return cls(inputs, *inputs.read_targets())
        if needs_target:
            raise inputs.no_target_error()
        return cls(inputs, np.arange(inputs.n_rows), None)

    def describe(self, printer: Printer) -> None:
        table, targets = self.inputs.table, self.inputs.targets
        ending = f", with the target {quoted(targets)}" if targets else ""
        n_dropped = self.inputs.n_rows - len(self.rows)
        printer.rows_read(len(self.rows), n_dropped, table.name, table.notes, ending)

    def take(self, indices: I64) -> "FileRows":
        return FileRows(
            self.inputs, self.rows[indices], None if self.y is None else self.y[indices]
        )

    def features(self) -> F64:
        """Parse and encode the model's columns."""
        with progress_bar(len(self.rows), "row", verbose=True) as report:
            return self.inputs.read_features(self.rows, report)

    def labelled(self, model: FittedModel, X: F64) -> NewRows:
        """Return the rows with their targets and groups, given their `features`."""
        assert self.y is not None
        groups = number_groups(self.inputs.read_groups(self.rows), len(self.rows))
        return NewRows.of(model, X, self.y, groups)
