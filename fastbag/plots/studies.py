"""Plots that compare settings across tables. Every function takes the settings best first."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import MaxNLocator, NullLocator

from fastbag.evaluation.ranks import LEVEL, FriedmanTest
from fastbag.kernels.layout import F64
from fastbag.plots.drawing import scale_for_trees, styled_axes
from fastbag.text import counted, format_p_value, truncate

MAX_CURVES, _MAX_SETTINGS = 8, 20
CURVES_SIZE = (9.5, 4.8)
_MAX_ANNOTATED_TABLES, _MAX_NAME_LENGTH = 24, 24
_MAX_COLOURED_RATIO = 2.0  # Higher ratios would leave all the good settings one colour.
_BAR_SPACING = 0.45  # In rows of labels.

Curve = tuple[str, list[int], F64]  # A label, numbers of trees, and (trees, seeds) errors.


def _label_inches(labels: Sequence[str]) -> float:
    return min(max(map(len, labels[:_MAX_SETTINGS])), 90) / 13


def ranks_size(labels: Sequence[str]) -> tuple[float, float]:
    """Return the figure's width and height in inches."""
    return 5.5 + 2 * _label_inches(labels), 2.2 + 0.2 * min(len(labels), _MAX_SETTINGS)


def _cliques(ranks: F64, critical: float) -> list[tuple[float, float]]:
    """Return the ends of the longest runs of ascending ranks that span at most `critical`."""
    lasts = np.searchsorted(ranks, ranks + critical, side="right") - 1
    is_longest = np.diff(lasts, prepend=-1) > 0
    return [(ranks[k], ranks[last]) for k, last in enumerate(lasts) if is_longest[k] and last > k]


def plot_ranks(axes: Axes | None, labels: list[str], ranks: F64, test: FriedmanTest) -> Axes:
    """Draw a critical difference diagram. Unless the test is significant, one bar joins all."""
    n_hidden, ranks = max(len(ranks) - _MAX_SETTINGS, 0), ranks[:_MAX_SETTINGS]
    low, high = (math.floor(ranks[0]), math.ceil(ranks[-1])) if n_hidden else (1, len(ranks))
    high = max(high, low + 1)
    bars = _cliques(ranks, test.critical_difference if test.p_value <= LEVEL else math.inf)
    n_left = math.ceil(len(ranks) / 2)
    rows = _BAR_SPACING * len(bars) + 1 + np.arange(n_left)
    margin = 0.03 * (high - low)
    with styled_axes(axes, ranks_size(labels)) as axes:
        for number, rank in enumerate(ranks):
            is_left = number < n_left
            row = rows[number if is_left else len(ranks) - 1 - number]
            end = low - margin if is_left else high + margin
            axes.plot([rank, rank, end], [0, row, row], color="0.45", linewidth=0.8, clip_on=False)
            text = f"{labels[number]} ({rank:.2f})"
            axes.annotate(
                text, (end, row), (-4 if is_left else 4, 0), textcoords="offset points",
                ha="right" if is_left else "left", va="center", fontsize=9, annotation_clip=False,
            )  # fmt: skip
        for number, (first, last) in enumerate(bars, 1):
            ends = [first - margin / 3, last + margin / 3]
            axes.plot(ends, [_BAR_SPACING * number] * 2, "k", linewidth=3, solid_capstyle="round")
        axes.set(xlim=(low - margin, high + margin), ylim=(rows[-1] + 0.5, 0), yticks=[])
        axes.xaxis.set(ticks_position="top", major_locator=MaxNLocator(integer=True))
        axes.set_title("mean rank", fontsize=10)
        axes.set_xlabel(_ranks_caption(test, n_hidden), fontsize=9)
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.spines["top"].set_visible(True)
    return axes


def _ranks_caption(test: FriedmanTest, n_hidden: int) -> str:
    lines = ["There are too few tables or settings to test the differences."]
    if not math.isnan(test.p_value):
        p_value = format_p_value(test.p_value)
        lines = [
            "A bar joins settings that do not differ significantly.",
            f"Friedman test: {p_value}. Critical difference at 5%: {test.critical_difference:.2f}.",
        ]
    if n_hidden:
        lines.append(f"Not shown: {counted(n_hidden, 'worse setting')}.")
    return "\n".join(lines)


def errors_size(labels: Sequence[str], n_tables: int) -> tuple[float, float]:
    """Return the figure's width and height in inches."""
    width = 2.6 + _label_inches(labels) + 0.55 * min(max(n_tables, 3), _MAX_ANNOTATED_TABLES)
    return width, 2.2 + 0.28 * min(len(labels), _MAX_SETTINGS)


def plot_errors(axes: Axes | None, labels: list[str], tables: list[str], ratios: F64) -> Axes:
    """Draw the (settings, tables) errors over each table's lowest."""
    size, ratios = errors_size(labels, len(tables)), ratios[:_MAX_SETTINGS]
    highest = np.clip(ratios[np.isfinite(ratios)].max(initial=1), 1.05, _MAX_COLOURED_RATIO)
    with styled_axes(axes, size) as axes:
        clipped = np.minimum(ratios, 2 * highest)
        image = axes.imshow(clipped, cmap="viridis_r", aspect="auto", norm=LogNorm(1, highest))
        has_room = len(tables) <= _MAX_ANNOTATED_TABLES
        for (row, column), ratio in np.ndenumerate(ratios) if has_room else []:
            is_dark = image.to_rgba(clipped[row, column])[1] < 0.6 and not math.isnan(ratio)
            cell = "-" if math.isnan(ratio) else f"{ratio:.2f}" if ratio < 100 else ">99"
            text = axes.text(column, row, cell, ha="center", va="center", fontsize=8)
            text.set(color="white" if is_dark else "black", in_layout=False)
        names = [truncate(name, _MAX_NAME_LENGTH) for name in tables]
        axes.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(ratios)), labels[: len(ratios)])
        bar = axes.figure.colorbar(
            image, ax=axes, label="error over the table's lowest", extend="max"
        )
        bar.ax.yaxis.set(
            major_locator=MaxNLocator(5), major_formatter="{x:.2f}", minor_locator=NullLocator()
        )
    return axes


def plot_curves(axes: Axes | None, curves: list[Curve]) -> Axes:
    """Draw each setting's mean over the seeds, in a band from their lowest to their highest."""
    with styled_axes(axes, CURVES_SIZE) as axes:
        for label, trees, errors in curves:
            marker = "o" if len(trees) <= 12 else ""
            [line] = axes.plot(trees, errors.mean(axis=1), marker=marker, markersize=3, label=label)
            band = errors.min(axis=1), errors.max(axis=1)
            axes.fill_between(trees, *band, color=line.get_color(), alpha=0.18, linewidth=0)
        if curves[0][2].shape[1] > 1:
            axes.fill_between(
                [], [], color="0.4", alpha=0.18, linewidth=0, label="range over seeds"
            )
        scale_for_trees(axes, np.concatenate([trees for _, trees, _ in curves]))
        ylabel = "error over each table's lowest\n(geometric mean of the tables)"
        axes.set(xlabel="number of trees", ylabel=ylabel)
        axes.grid(axis="y", color="0.93")
        axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False, fontsize=8)
    return axes
