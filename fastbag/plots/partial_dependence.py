"""Plots of partial dependence: a curve for one column, and a heat map for two."""

from collections.abc import Sequence

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from fastbag.kernels.layout import F64, Array
from fastbag.plots.drawing import styled_axes, styled_colorbar
from fastbag.text import printable, truncate

SIZE = 6.4, 4.2
_MAX_INDIVIDUALS, _MAX_TARGETS, _MAX_TICKS, _MAX_MARKERS = 100, 10, 30, 30
_MAX_LEVEL_LENGTH, _MAX_UPRIGHT_CHARACTERS = 18, 30
_UNITS = {"days": "D", "hours": "h", "minutes": "m", "seconds": "s"}


def plot_curve(
    axes: Axes | None,
    name: str,
    values: Array,
    mean: F64,
    individual: F64 | None,
    targets: Sequence[str],
) -> Axes:
    """Draw a line for each of the first few targets. Levels get points, since none lie between."""
    by_target = mean.reshape(len(values), -1).T
    with styled_axes(axes, SIZE) as axes:
        x, is_text = _coordinates(axes.xaxis, name, values), values.dtype == object
        order = np.argsort(x)
        if individual is not None and len(targets) == 1:
            some = individual[:: -(-len(individual) // _MAX_INDIVIDUALS)]
            rows = axes.plot(x[order], some.T[order], color="0.5", alpha=0.25, linewidth=0.6)
            rows[0].set_label("single rows")
        style = ("o" if is_text or len(x) <= _MAX_MARKERS else "") + ("" if is_text else "-")
        for target, curve in zip(targets[:_MAX_TARGETS], by_target, strict=False):
            label = "mean" if len(targets) == 1 else target
            axes.plot(x[order], curve[order], style, linewidth=2, markersize=5, label=label)
        if is_text:
            axes.set_xlim(-0.5, len(x) - 0.5)
            axes.grid(axis="x", color="0.92")
        axes.set_ylabel(f"mean {targets[0]}" if len(targets) == 1 else "mean prediction")
        if len(targets) > 1 or individual is not None:
            shown = f"the first {_MAX_TARGETS}" if len(targets) > _MAX_TARGETS else None
            axes.legend(fontsize="small", title=shown)
    return axes


def plot_surface(
    axes: Axes | None, names: Sequence[str], values: Sequence[Array], mean: F64, target: str
) -> Axes:
    """Draw a cell for each pair of values, with the first column along the x axis."""
    with styled_axes(axes, SIZE) as axes:
        x, y = map(_coordinates, (axes.xaxis, axes.yaxis), names, values)
        cells = mean[np.ix_(x.argsort(), y.argsort())].T
        styled_colorbar(axes, axes.pcolormesh(_edges(x), _edges(y), cells), f"mean {target}")
    return axes


def _edges(centres: F64) -> F64:
    """Return the sides of the cells around some values. A single value gets a width of one."""
    centres = np.sort(centres)
    steps = np.diff(centres) if len(centres) > 1 else np.ones(1)
    return np.append(
        centres - np.append(steps[0], np.diff(centres)) / 2, centres[-1] + steps[-1] / 2
    )


def _coordinates(axis: Axis, name: str, values: Array) -> F64:
    """Label an axis for a column's numbers, levels, times or durations, and return their places."""
    axis.set_label_text(printable(name))
    if values.dtype.kind == "M":
        axis.set_major_locator(locator := dates.AutoDateLocator(maxticks=7))
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))
        return np.asarray(dates.date2num(values))
    if values.dtype.kind == "m":
        in_units = {unit: values / np.array(1, f"m8[{code}]") for unit, code in _UNITS.items()}
        unit = next((unit for unit in _UNITS if np.abs(in_units[unit]).max() >= 2), "seconds")
        axis.set_label_text(f"{printable(name)} ({unit})")
        return np.asarray(in_units[unit])
    if values.dtype != object:
        if not (values % 1).any():
            axis.set_major_locator(
                MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
            )
        return values
    ticks = np.arange(len(values))[:: -(-len(values) // _MAX_TICKS)]
    labels = [truncate(printable(level), _MAX_LEVEL_LENGTH) for level in values[ticks]]
    is_crowded = axis is axis.axes.xaxis and sum(map(len, labels)) > _MAX_UPRIGHT_CHARACTERS
    axis.set_ticks(ticks, labels, rotation=90 if is_crowded else 0)
    return np.arange(len(values), dtype=np.float64)
