"""`fastbag predict`: one chunk of the file at a time, so that memory stays bounded."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fastbag.cli.printing import Printer
from fastbag.data.arrays import slices
from fastbag.data.names import find_columns
from fastbag.data.tables.matching import ModelInput
from fastbag.data.tables.source import TableSource
from fastbag.data.tables.writing import check_format, table_writer
from fastbag.explain.shapley import expected_values, shap_values
from fastbag.files import check_destination
from fastbag.kernels.layout import F64, Array
from fastbag.model.file.reading import read_model
from fastbag.model.fitted import FittedModel
from fastbag.parallel.progress import progress_bar
from fastbag.text import counted, listed

_ANSWERS_PER_BATCH = 1 << 20  # Rows times classes.


@dataclass(frozen=True)
class PredictOptions:
    keep: Sequence[str]
    proba: bool
    coverage: float | None
    explain: bool
    jobs: int | None


def run(model_path: Path, source: TableSource, out: Path | None, request: PredictOptions) -> None:
    model = read_model(model_path)
    if request.proba and len(model.outputs.classes) != 1:
        raise ValueError("--proba needs a classifier with one output.")
    if request.coverage is not None and model.quantiles is None:
        raise ValueError("--interval needs a regression model that was fitted with --intervals.")
    if out is not None:
        check_destination(out, inputs=[model_path, source.path])
        check_format(out)
    rows = ModelInput(source, model.schema)
    kept = find_columns(request.keep, rows.table.names, rows.table.name)
    n_rows, per_row = 0, model.outputs.n_values * (model.schema.n_columns if request.explain else 1)
    bar = progress_bar(None, "row", request.explain and sys.stderr.isatty())
    with table_writer(out) as write, bar as report:
        for chunk, X in rows.chunks():
            copied = {name: chunk.column(rows.table.names.index(name)) for name in kept}
            for some in slices(len(X), max(_ANSWERS_PER_BATCH // per_row, 1)):
                means = model.means(X[some], request.jobs)
                answers = _answers(model, X[some], means, request)
                if request.explain:
                    answers |= _contributions(model, X[some], means, request.jobs, report)
                if clashes := [name for name in kept if name in answers]:
                    raise ValueError(f'--keep cannot keep "{clashes[0]}": the output has one too.')
                write({name: cells[some] for name, cells in copied.items()} | answers)
            n_rows += len(X)
    _report(rows)
    if out is not None:
        Printer().say(f"Wrote {counted(n_rows, 'row')} to {out}")


def _answers(model: FittedModel, X: F64, means: F64, request: PredictOptions) -> dict[str, Any]:
    answers = _by_output("prediction", model.outputs.predictions(means))
    if request.proba:
        shares = zip(model.outputs.classes[0], means.T, strict=True)
        answers |= {f"proba_{label}": share for label, share in shares}
    if request.coverage is not None:
        lower, upper = model.predict_interval(X, request.coverage, request.jobs)
        answers |= _by_output("lower", lower) | _by_output("upper", upper)
    return answers


def _contributions(
    model: FittedModel, X: F64, means: F64, jobs: int | None, report: Callable[[int], Any]
) -> dict[str, Any]:
    """For classes, they are to the probability of the class that is predicted."""
    outputs, values = model.outputs, shap_values(model, X, jobs, report)
    channels = np.tile(np.arange(outputs.count), (len(X), 1))
    if outputs.classes:
        labels = outputs.by_number().predictions(means)
        channels = labels.reshape(len(X), -1) + outputs.offsets
    columns = _by_output("baseline", expected_values(model)[channels])
    values = np.take_along_axis(values, channels[:, None], axis=2)
    for name, effects in zip(model.schema.feature_names(), values.swapaxes(0, 1), strict=False):
        columns |= _by_output(f"contribution_{name}", effects)
    return columns


def _by_output(name: str, table: Array) -> dict[str, Any]:
    columns = table.reshape(len(table), -1).T.tolist()
    if len(columns) == 1:
        return {name: columns[0]}
    return {f"{name}_{output}": column for output, column in enumerate(columns)}


def _report(rows: ModelInput) -> None:
    """Say what was not read as it stands, apart from the predictions themselves."""
    printer = Printer(stderr=True)
    if notes := rows.table.notes:
        printer.say(f"Note: in {rows.table.name}, {'; '.join(notes)}.")
    if new := +rows.reader.new_levels:
        where = listed([f'{count:,} in "{name}"' for name, count in new.most_common()])
        cells = counted(new.total(), "cell")
        printer.say(f"Note: {cells} held a new level, and counted as missing: {where}.")
    for note in rows.unfamiliar():
        printer.say(f"Warning: {note}")
