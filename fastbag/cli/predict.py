"""`fastbag predict`: apply a model to a file, one chunk at a time so that memory stays bounded."""

from typing import Any

import numpy as np

from fastbag.cli.applying import check_interval_option, read_model_with
from fastbag.cli.options import PredictOptions
from fastbag.cli.printing import Printer
from fastbag.data.arrays import slices
from fastbag.data.names import find_columns
from fastbag.data.outputs import Outputs
from fastbag.data.tables.matching import ModelInput
from fastbag.data.tables.writing import check_output_format, table_writer
from fastbag.explain.shapley import expected_values, shap_values
from fastbag.files import check_destination
from fastbag.kernels.layout import F64, Array
from fastbag.model.fitted import FittedModel
from fastbag.parallel.progress import Progress, progress_bar
from fastbag.text import counted, join_names

# Rows, times outputs or classes, times input columns if there are SHAP values.
_VALUES_PER_BATCH = 1 << 20


def run(options: PredictOptions) -> None:
    model = read_model_with(options.model, options.threshold)
    explained = _explained_class(model.outputs, options)
    if options.proba and len(model.outputs.classes) != 1:
        raise ValueError("--proba needs a classifier with one output.")
    check_interval_option(model, options.interval)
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
                columns = _output_columns(model, X[batch], options, explained, advance)
                if clashes := [name for name in kept if name in columns]:
                    raise ValueError(f'--keep cannot keep "{clashes[0]}": the output has one too.')
                write({name: cells[batch] for name, cells in kept.items()} | columns)
            n_rows += len(X)
    _print_input_notes(inputs)
    if options.out is not None:
        Printer().line(f"Wrote {counted(n_rows, 'row')} to {options.out}")


def _explained_class(outputs: Outputs, options: PredictOptions) -> int | None:
    """Return the index of the class that `--class` names, if it is given."""
    if options.explained_class is None:
        return None
    if not options.explain or len(outputs.classes) != 1:
        raise ValueError("--class needs --explain, and a classifier with one output.")
    [index] = outputs.explained(options.explained_class)
    return index


def _output_columns(
    model: FittedModel, X: F64, options: PredictOptions, explained: int | None, advance: Progress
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
        shap = shap_values(model, X, options.jobs, advance)
        columns |= _shap_columns(model, means, shap, explained)
    return columns


def _shap_columns(
    model: FittedModel, means: F64, shap: F64, explained: int | None
) -> dict[str, Any]:
    """Return the expected value and the SHAP values as named columns.

    `shap` has the shape (rows, input columns, outputs or classes). The names end in the class that
    they explain, which is `explained` or else the second of two. Among more classes, each row
    explains its predicted class, which a column of its own then names.
    """
    outputs, rows = model.outputs, np.arange(len(means))
    shown, names = [], {}
    for output in range(outputs.n_outputs):
        index, suffix = np.full(len(rows), output), f"_{output}" if outputs.n_outputs > 1 else ""
        if outputs.classes:
            labels, start = outputs.classes[output], outputs.class_starts[output]
            if explained is None and len(labels) != 2:
                classes = means[:, start : start + len(labels)].argmax(axis=1)
                names[f"explained_class{suffix}"] = labels[classes].tolist()
            else:
                classes = np.full(len(rows), 1 if explained is None else explained)
                suffix = f"_{labels[classes[0]]}{suffix}"
            index = start + classes
        shown.append((suffix, index))
    baselines = expected_values(model)
    columns = {f"baseline{suffix}": baselines[index] for suffix, index in shown}
    for position, name in enumerate(model.schema.column_names()):
        columns |= {f"contribution_{name}{s}": shap[rows, position, index] for s, index in shown}
    return columns | names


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
