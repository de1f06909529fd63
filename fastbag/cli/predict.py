"""`fastbag predict`: apply a model to a file, one chunk at a time so that memory stays bounded."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastbag.cli.options import PredictOptions
from fastbag.cli.printing import Printer
from fastbag.data.arrays import slices
from fastbag.data.names import find_columns
from fastbag.data.tables.matching import ModelInput
from fastbag.data.tables.writing import check_output_format, table_writer
from fastbag.explain.shapley import expected_values, shap_values
from fastbag.files import check_destination
from fastbag.kernels.layout import F64, Array
from fastbag.model.file.reading import read_model
from fastbag.model.fitted import FittedModel
from fastbag.parallel.progress import progress_bar
from fastbag.text import counted, join_names

# Rows, times outputs or classes, times input columns if there are SHAP values.
_VALUES_PER_BATCH = 1 << 20


def run(options: PredictOptions) -> None:
    model = read_model(options.model)
    if options.proba and len(model.outputs.classes) != 1:
        raise ValueError("--proba needs a classifier with one output.")
    if options.interval is not None and model.quantiles is None:
        raise ValueError("--interval needs a regression model that was fitted with --intervals.")
    if options.out is not None:
        check_destination(options.out, inputs=[options.model, options.file])
        check_output_format(options.out)
    inputs = ModelInput(options.table_source(options.file), model.schema)
    kept_names = find_columns(options.keep or (), inputs.table.names, inputs.table.name)
    values_per_row = model.outputs.n_values * (model.schema.n_columns if options.explain else 1)

    n_rows = 0
    with table_writer(options.out) as write, progress_bar(None, "row", options.explain) as advance:
        for chunk, X in inputs.chunks():
            kept = {name: chunk.column(inputs.table.names.index(name)) for name in kept_names}
            for batch in slices(len(X), max(_VALUES_PER_BATCH // values_per_row, 1)):
                columns = _output_columns(model, X[batch], options, advance)
                if clashes := [name for name in kept if name in columns]:
                    raise ValueError(f'--keep cannot keep "{clashes[0]}": the output has one too.')
                write({name: cells[batch] for name, cells in kept.items()} | columns)
            n_rows += len(X)
    _print_input_notes(inputs)
    if options.out is not None:
        Printer().line(f"Wrote {counted(n_rows, 'row')} to {options.out}")


def _output_columns(
    model: FittedModel, X: F64, options: PredictOptions, advance: Callable[[int], Any]
) -> dict[str, Any]:
    """Return the columns to write for one batch, by name. `advance` moves the progress bar."""
    means = model.means(X, options.jobs)
    columns = _column_per_output("prediction", model.outputs.predictions(means))
    if options.proba:
        for label, probabilities in zip(model.outputs.classes[0], means.T, strict=True):
            columns[f"proba_{label}"] = probabilities
    if options.interval is not None:
        lower, upper = model.predict_interval(X, options.interval, options.jobs)
        columns |= _column_per_output("lower", lower) | _column_per_output("upper", upper)
    if options.explain:
        columns |= _shap_columns(model, means, shap_values(model, X, options.jobs, advance))
    return columns


def _shap_columns(model: FittedModel, means: F64, shap: F64) -> dict[str, Any]:
    """Return the expected value and the SHAP values as named columns.

    `shap` has the shape (rows, input columns, outputs or classes). For a classifier, only the
    values for each row's predicted class are kept.
    """
    outputs, n_rows = model.outputs, len(means)
    if outputs.classes:
        labels = outputs.with_integer_labels().predictions(means)
        value_indices = labels.reshape(n_rows, -1) + outputs.class_starts
    else:
        value_indices = np.tile(np.arange(outputs.n_outputs), (n_rows, 1))
    columns = _column_per_output("baseline", expected_values(model)[value_indices])
    shap = np.take_along_axis(shap, value_indices[:, None], axis=2)
    for name, values in zip(model.schema.feature_names(), shap.swapaxes(0, 1), strict=False):
        columns |= _column_per_output(f"contribution_{name}", values)
    return columns


def _column_per_output(name: str, values: Array) -> dict[str, Any]:
    """Return the column `name` for one output, or `name_0`, `name_1` and so on for several."""
    table = values.reshape(len(values), -1).T
    # Labels become Python objects, so that the type of their column does not depend on NumPy's.
    columns = list(table) if table.dtype == np.float64 else table.tolist()
    if len(columns) == 1:
        return {name: columns[0]}
    return {f"{name}_{output}": column for output, column in enumerate(columns)}


def _print_input_notes(inputs: ModelInput) -> None:
    """Report skipped lines, new levels and unusual columns.

    They go to standard error, because standard output may hold the predictions.
    """
    printer = Printer(stderr=True)
    if inputs.table.notes:
        printer.line(f"Note: in {inputs.table.name}, {'; '.join(inputs.table.notes)}.")
    new_levels = +inputs.reader.new_level_counts  # Unary plus drops a Counter's zero counts.
    if new_levels:
        where = join_names([f'{count:,} in "{name}"' for name, count in new_levels.most_common()])
        cells = counted(new_levels.total(), "cell")
        printer.line(f"Note: {cells} held a new level, and counted as missing: {where}.")
    for warning in inputs.drift_warnings():
        printer.line(f"Warning: {warning}")
