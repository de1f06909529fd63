"""The plots of a report: residuals, or calibration, precision-recall and thresholds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fastbag.evaluation.diagnostics import Points
from fastbag.plots.drawing import new_figure, styled_axes
from fastbag.text import printable, truncate

_PANEL = 4.4, 3.9
_GUIDE: Any = {"color": "0.6", "linestyle": "--", "linewidth": 1, "zorder": 1}
_MAX_LABEL_LENGTH = 24
_N_BARS = 40


def figure_size(curves: Mapping[str, Points]) -> tuple[float, float]:
    """Return the width and the height in inches that suit a report's curves."""
    n_rows, n_columns = _layout(curves)
    return _PANEL[0] * n_columns, _PANEL[1] * n_rows


def _layout(curves: Mapping[str, Points]) -> tuple[int, int]:
    if any("residuals" in points for points in curves.values()):
        return len(curves), 2
    return 1, 3 if len(curves) == 1 else 2


def plot_report(
    figure: Figure | None, curves: Mapping[str, Points], threshold: float | None
) -> list[Axes]:
    """Draw the curves of each output or class, and return the panels."""
    if figure is None:
        figure = new_figure(figure_size(curves))
    panels = figure.subplots(*_layout(curves), squeeze=False)
    if any("residuals" in points for points in curves.values()):
        _plot_residuals(panels.tolist(), curves)
    else:
        _plot_classes(panels[0].tolist(), curves, threshold)
    return list(panels.flat)


def _plot_residuals(panels: list[list[Axes]], by_output: Mapping[str, Points]) -> None:
    """Draw each output's residuals against its predictions, and their histogram."""
    for (name, points), (scatter, histogram) in zip(by_output.items(), panels, strict=True):
        x, means, errors = points["bins"]
        with styled_axes(scatter, _PANEL):
            scatter.axhline(0, **_GUIDE)
            opacity = np.clip(400 / len(points["residuals"]), 0.15, 0.7)
            scatter.scatter(points["predicted"], points["residuals"], 10, alpha=opacity, lw=0)
            label = "mean, ± 2 standard errors"
            scatter.errorbar(x, means, 2 * errors, fmt="o-", color="C1", markersize=4, label=label)
            scatter.set(title="Residuals", xlabel=printable(name), ylabel="actual minus predicted")
            scatter.locator_params(axis="x", nbins=5)
            scatter.legend(fontsize="small")
        with styled_axes(histogram, _PANEL):
            histogram.hist(points["residuals"], _N_BARS, density=True)
            histogram.axvline(0, **_GUIDE)
            histogram.locator_params(axis="x", nbins=5)
            histogram.set(title="Their distribution", xlabel="actual minus predicted", yticks=[])


def _plot_classes(
    panels: list[Axes], by_class: Mapping[str, Points], threshold: float | None
) -> None:
    """Draw each class against the rest. A single positive class also gets a panel of thresholds."""
    calibration, curves, *others = panels
    labels = [truncate(printable(name), _MAX_LABEL_LENGTH) for name in by_class]
    subject = f' of "{labels[0]}"' if others else ""
    with styled_axes(calibration, _PANEL):
        for points in by_class.values():
            x, shares, errors = points["bins"]
            bars = np.minimum(2 * errors, [shares, 1 - shares]).clip(0)
            calibration.errorbar(x, shares, bars, fmt="o-", markersize=4, elinewidth=0.8)
        highest = max(points["bins"][:2].max() for points in by_class.values())
        calibration.plot([0, highest], [0, highest], **_GUIDE, label="perfect calibration")
        calibration.set(title="Calibration", xlabel=f"predicted probability{subject}")
        calibration.set_ylabel("observed share, ± 2 standard errors")
        calibration.legend(fontsize="small", loc="upper left")
    with styled_axes(curves, _PANEL):
        lines = []
        for points in by_class.values():  # The first precision also holds from a recall of zero.
            recall, precision = points["recall"], points["precision"]
            lines += curves.step([0, *recall], [precision[0], *precision], where="pre")
        if others:
            lines, labels = (
                [*lines, curves.axhline(points["share"], **_GUIDE)],
                ["model", "baseline"],
            )
        curves.set(title="Precision and recall", xlabel=f"recall{subject}", ylabel="precision")
        curves.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        # The blank keeps Matplotlib from hiding a label that begins with an underscore.
        curves.legend(lines, [f" {label}" for label in labels], fontsize="small")
    if others:
        _plot_thresholds(others[0], points, threshold)


def _plot_thresholds(axes: Axes, points: Points, threshold: float | None) -> None:
    with styled_axes(axes, _PANEL):
        for name in ("precision", "recall", "f1"):
            axes.step(points["thresholds"], points[name], where="post", label=name)
        axes.axvline(0.5 if threshold is None else threshold, **_GUIDE, label="in use")
        axes.set(title="Thresholds", xlabel="threshold", ylabel="score", ylim=(-0.02, 1.02))
        axes.legend(fontsize="small")
