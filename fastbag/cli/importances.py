"""Print and plot permutation importances, for `fit`, `tune` and `explain`."""

from pathlib import Path

from fastbag.cli.printing import Printer
from fastbag.explain.importance_result import COLUMNS_SHOWN, Importance
from fastbag.plots.drawing import saved_figure
from fastbag.plots.importance import importance_size
from fastbag.text import TableColumn, format_numbers


def print_importance(printer: Printer, importance: Importance) -> None:
    names, means, errors = importance.top(COLUMNS_SHOWN)
    title = "Permutation importance"
    if len(names) < len(importance.mean):
        title += f", for the top {len(names)} of {len(importance.mean):,} columns"
    error_cells = format_numbers(errors, like=means)
    columns = [
        TableColumn("column", names),
        TableColumn("importance", format_numbers(means), importance.meaning),
        TableColumn("standard error", error_cells, "an importance below twice this may be chance"),
    ]
    printer.table(title, columns)


def save_importance_plot(importance: Importance, target: str, path: Path) -> None:
    size = importance_size(min(len(importance.mean), COLUMNS_SHOWN))
    with saved_figure(path, size, f"What predicts {target or 'the target'}") as axes:
        importance.plot(axes)


def report_importance(
    printer: Printer, importance: Importance | None, target: str, model_path: Path
) -> None:
    """Print the importances, if there are any, and plot them beside the model's file."""
    path = model_path.with_suffix(".importance.png")
    if importance is None:
        path.unlink(missing_ok=True)  # It would describe the model that was just replaced.
        return
    print_importance(printer, importance)
    save_importance_plot(importance, target, path)
    printer.files({"plot": path})
