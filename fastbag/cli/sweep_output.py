"""What `fastbag sweep` prints: its tables, or the object of `--json`."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastbag.cli.assessment import Assessment, baseline_name, report_baseline_test, task_metrics
from fastbag.cli.printing import Printer, without_nan
from fastbag.cli.validation import SplitDataset
from fastbag.data.problem import Problem
from fastbag.evaluation.metrics import Predictions, confusion_matrix
from fastbag.plots.setting import Measure, Setting
from fastbag.reports.tables import MAX_CLASSES_SHOWN, confusion_table
from fastbag.sweep.search import SweepCV
from fastbag.sweep.summary import Summary, comparison_columns
from fastbag.text import TableColumn, counted, format_counts, format_number, format_numbers

_MAX_SETTINGS = 12
_METRIC_MEANINGS = {
    "Brier score": "the squared error of the predicted probabilities; lower is better",
    "AUC": "the area under the ROC curve; 0.5 is chance, and 1 is perfect",
}


def print_settings(
    printer: Printer, summary: Summary, measure: Measure, data: SplitDataset, baseline: float
) -> None:
    """Print the two tables of the best settings, then the baseline and the summary's advice."""
    settings = [each for each in summary.settings[:_MAX_SETTINGS] if not each.is_dropped]
    trees = counted(int(settings[0].trees[-1]), "tree")
    labels = TableColumn("setting", [setting.label for setting in settings])
    title = f"{measure.name[0].upper()}{measure.name[1:]} with {trees}"
    if len(settings) < len(summary):
        title += f", for the best {len(settings)} of {len(summary):,} settings"
    printer.table(title, [labels, *comparison_columns(summary[: len(settings)], measure)])
    printer.table("The effect of the number of trees", [labels, *_curve_columns(settings, measure)])
    printer.line()
    baseline_text = format_number(measure.shown(baseline))
    printer.line(f"Baseline, always predicting {baseline_name(data)}: {baseline_text}")
    printer.line(f"Best: {settings[0].label}, {trees}.")
    for line in summary.advice():
        printer.line(line)
    printer.line("The best scores are optimistic: they were picked on the rows that scored them.")


def _curve_columns(settings: list[Setting], measure: Measure) -> list[TableColumn]:
    """Return columns for the best point on each setting's curve, and for its error floor."""
    heading = "lowest error" if measure.is_error else "highest score"
    peaks = [measure.shown(setting.scores[setting.peak]) for setting in settings]
    trees = format_counts(setting.trees[setting.peak] for setting in settings)
    floors = format_numbers([measure.floor(setting) for setting in settings], like=peaks)
    needed = format_counts(setting.trees_to_floor for setting in settings)
    columns = [
        TableColumn(heading, format_numbers(peaks), "the best at any number of trees; partly luck"),
        TableColumn("at trees", trees, "the number of trees that gave that result"),
        TableColumn("error floor", floors, "the estimated error with infinitely many trees"),
        TableColumn("trees needed", needed, "how many bring the error within 1% of that floor"),
    ]
    return columns[:2] if columns[2].is_empty else columns  # Only some scorers have a floor.


def report_best_setting(
    printer: Printer, data: SplitDataset, held_out: Assessment | None, threshold: float | None
) -> dict[str, Any]:
    """Print how the best setting compares with the baseline, and return that for `--json`.

    `held_out` is None if the setting is so much better that it was not cross-validated again.
    """
    if held_out is None:
        return {"better_than_baseline": True}
    report = {}
    if data.dataset.outputs.classes:
        report = _report_classification(printer, data, held_out.predictions, threshold)
    report["better_than_baseline"] = report_baseline_test(printer, data, held_out.predictions)
    return report


def _report_classification(
    printer: Printer, data: SplitDataset, predictions: list[Predictions], threshold: float | None
) -> dict[str, Any]:
    """Print a classifier's metrics and confusion matrix, and return them for `--json`."""
    metrics, baseline = task_metrics(data, predictions, threshold), task_metrics(data, None)
    columns = [TableColumn("model", ["best setting", "baseline"])]
    for name, value in metrics.items():
        cells = format_numbers([value, baseline[name]])
        columns.append(TableColumn(name, cells, _METRIC_MEANINGS.get(name, "")))
    printer.table("Classification metrics", columns)

    outputs = replace(data.dataset.outputs, threshold=threshold)
    classes = outputs.classes[0]
    confusion = confusion_matrix(outputs, data.dataset.targets, predictions)
    if len(classes) <= MAX_CLASSES_SHOWN:
        printer.table(*confusion_table(classes.tolist(), confusion.tolist()))
    return {
        "accuracy": metrics["accuracy"],
        "auc": without_nan(metrics["AUC"]),
        "classes": classes.tolist(),
        "confusion_matrix": confusion.tolist(),
    }


def as_json(problem: Problem, search: SweepCV, summary: Summary, baseline: float) -> dict[str, Any]:
    """Return the entries of the `--json` object that describe the data and the search."""
    return {
        "task": problem.task,
        "target": problem.target,
        "rows": len(problem.y),
        "dropped_rows": problem.dropped_rows,
        "columns": problem.column_kinds(),
        "candidates": len(search.cv_results_["params"]),
        "fits": search.n_fits_,
        "resumed_fits": search.n_resumed_,
        "scoring": search.scoring,
        "best_params": search.best_params_,
        "best_score": search.best_score_,
        "cheapest_params": summary.cheapest["params"],
        "edges": summary.edges,
        "baseline_score": without_nan(baseline),
        "error_floor": without_nan(getattr(search, "error_floor_", np.nan)),
    }
