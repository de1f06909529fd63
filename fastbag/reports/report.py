"""The result of `evaluate`, which prints, shows itself in a notebook, and plots."""

import html
from dataclasses import dataclass, field, fields
from typing import Any

from fastbag.reports import tables
from fastbag.text import TitledTable, counted, html_table, printable, text_table


@dataclass(eq=False, repr=False)
class Report:
    """How a model did on some new rows. `evaluate` returns it.

    Scores have the names and the signs of scikit-learn's scorers, so higher is always better. The
    printed tables show errors as positive numbers. Of two classes, the second is the positive one.

    Parameters
    ----------
    n_rows : int
        The number of rows that were scored.
    metrics : dict
        The scores by name, such as "r2", "roc_auc" or "neg_brier_score". An undefined one is NaN.
    standard_errors : dict
        How much each score would vary over other samples of as many rows.
    baseline : dict
        The scores of always predicting the mean target, or the share of each class.
    baseline_of : str
        Whose mean that is: "the training rows", or "these rows" for a model of an earlier release.
    better_than_baseline : bool
        Whether the model clearly beats the baseline, in its squared error or in its AUC.
    claimed : dict
        The scores that the fit estimated for new rows. It is empty if the fit estimated none.
    claimed_on : str or None
        How it estimated them, such as "out-of-bag rows".
    new_levels, out_of_range : dict
        The columns that have many new levels, and those with more values outside the training range
        than chance explains. Each maps to the share of the rows that this affects.
    worse_than_claimed : bool
        Whether the rows score clearly worse than the model claimed.
    interval : dict or None
        If the model has intervals: their "nominal" coverage, their "coverage" of these rows with
        its "standard_error", and their mean "width".
    classes : list
        The labels of a classifier with one output.
    confusion_matrix : list of lists or None
        The counts, with a row for each true class. There is none for more than 100 classes.
    threshold : float or None
        The model's threshold, if it has one.
    thresholds : list of dicts
        With two classes, the share of the rows that are "flagged", the "precision", "recall", "f1"
        and "false_positive_rate" at each of several values of "threshold".
    notes : list of str
        The conclusions and warnings, in sentences.
    curves : dict
        The points that `plot` draws.
    """

    __module__ = "fastbag"  # Pickles refer to the class by its public name.
    n_rows: int
    metrics: dict[str, float]
    standard_errors: dict[str, float]
    baseline: dict[str, float]
    baseline_of: str
    better_than_baseline: bool
    claimed: dict[str, float]
    claimed_on: str | None
    new_levels: dict[str, float]
    out_of_range: dict[str, float]
    worse_than_claimed: bool = False
    interval: dict[str, float] | None = None
    classes: list[Any] = field(default_factory=list)
    confusion_matrix: list[list[int]] | None = None
    threshold: float | None = None
    thresholds: list[dict[str, float]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    curves: dict[str, dict[str, Any]] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes other than `curves`, as plain values.

        Returns
        -------
        dict
            What `fastbag score --json` prints.
        """
        return {f.name: getattr(self, f.name) for f in fields(self) if f.name != "curves"}

    def plot(self, figure: Any = None) -> Any:
        """Draw the residuals, or for classes the calibration, precision-recall and thresholds.

        Parameters
        ----------
        figure : matplotlib.figure.Figure or SubFigure, optional
            The empty figure to draw in. By default a new pyplot figure is created.

        Returns
        -------
        axes : list of matplotlib.axes.Axes
            The panels.
        """
        from fastbag.plots.diagnostics import plot_report  # Matplotlib is slow to import.

        return plot_report(figure, self.curves, self.threshold)

    def __repr__(self) -> str:
        lines = []
        for title, columns in tables_of(self):
            lines += [f"{printable(title)}:", *text_table(columns)]
            lines += [""] if lines[-1] else []
        return "\n".join([*lines, *map(printable, self.notes)]).rstrip()

    def _repr_html_(self) -> str:
        notes = "".join(f"<li>{html.escape(printable(note))}</li>" for note in self.notes)
        body = "".join(html_table(*table) for table in tables_of(self))
        # These classes stop notebooks from reading a user's dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore"><ul>{notes}</ul>{body}</div>'


def tables_of(report: Report) -> list[TitledTable]:
    """Return the tables that a report shows, in order."""
    rows = {
        "these rows": (report.metrics, ""),
        "standard error": (report.standard_errors, "how much the score would vary on other rows"),
        "claimed at fit": (report.claimed, f"the estimate from {report.claimed_on}"),
        "baseline": (report.baseline, tables.describe_baseline(report.metrics, report.baseline_of)),
    }
    title = f"on {counted(report.n_rows, 'row')}"
    found = tables.score_tables(rows, title, report.classes, report.threshold)
    if report.interval:
        found.append(tables.interval_table(report.interval))
    if report.confusion_matrix and len(report.classes) <= tables.MAX_CLASSES_SHOWN:
        found.append(tables.confusion_table(report.classes, report.confusion_matrix))
    if report.thresholds:
        found.append(tables.threshold_table(report.thresholds, report.classes, report.threshold))
    return found
