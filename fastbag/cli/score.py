"""`fastbag score`: score a saved model on a file of new rows."""

import json
from pathlib import Path

from fastbag.cli.applying import check_interval_option, read_model_with
from fastbag.cli.new_rows import FileRows
from fastbag.cli.options import ScoreOptions
from fastbag.cli.output_folder import PLOT_FORMATS
from fastbag.cli.printing import Printer, without_nan
from fastbag.files import check_destination
from fastbag.parallel.progress import progress_bar
from fastbag.reports.evaluate import COVERAGE, evaluate
from fastbag.reports.report import Report, tables_of


def run(options: ScoreOptions) -> None:
    printer = Printer(quiet=options.as_json)
    model = read_model_with(options.model, options.threshold)
    check_interval_option(model, options.interval)
    if options.plot is not None:
        if options.plot.suffix.lower().removeprefix(".") not in PLOT_FORMATS:
            raise ValueError(f"--plot writes .png, .pdf or .svg, so not {options.plot.name}.")
        check_destination(options.plot, inputs=[options.model, options.file])
    file = FileRows.read(model, options, needs_target=True)
    rows = file.labelled(model, file.features())
    file.describe(printer)
    coverage = COVERAGE if options.interval is None else options.interval
    with progress_bar(len(file.rows), "row", verbose=True) as progress:
        new_levels = file.inputs.new_levels()
        report = evaluate(model, rows, new_levels, options.jobs, progress, coverage=coverage)
    for table in tables_of(report):
        printer.table(*table)
    printer.line()
    for note in report.notes:
        printer.line(note)
    if options.plot is not None:
        _plot(report, options.plot, f"{options.model.name} on {options.file.name}")
        printer.files({"plot": options.plot})
    if options.as_json:
        print(json.dumps(without_nan(report.to_dict()), default=str))


def _plot(report: Report, path: Path, title: str) -> None:
    from fastbag.plots.diagnostics import figure_size  # Matplotlib is slow to import.
    from fastbag.plots.drawing import saved_panels

    with saved_panels(path, figure_size(report.curves), title) as figure:
        report.plot(figure)
