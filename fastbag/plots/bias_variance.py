"""Stacked plots of bias and variance against the number of trees."""

import math
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from fastbag.plots.drawing import new_figure, scale_for_trees, styled_axes

_MAX_PANELS, _MAX_COLUMNS = 12, 4
_LAYERS = {
    "bias": ("bias and noise", "#4c72b0"),
    "data_variance": ("variance between training sets", "#dd8452"),
    "tree_variance": ("variance between trees", "#8fc49a"),
}

_Panels = dict[str, list[dict[str, Any]]]  # The records of each setting, by its label.


def _grid_shape(n_settings: int) -> tuple[int, int]:
    n_rows = math.ceil(min(n_settings, _MAX_PANELS) / _MAX_COLUMNS)
    return n_rows, math.ceil(min(n_settings, _MAX_PANELS) / n_rows)


def bias_variance_size(n_settings: int) -> tuple[float, float]:
    """Return the figure's width and height in inches."""
    n_rows, n_columns = _grid_shape(n_settings)
    return max(1 + 2.6 * n_columns, 7), 1 + 2.6 * n_rows


def plot_bias_variance(figure: Any, panels: _Panels, measure: str) -> list[Axes]:
    """Draw a panel for each setting, all on one scale."""
    size, shape = bias_variance_size(len(panels)), _grid_shape(len(panels))
    figure, all_axes = figure or new_figure(size), list[Axes]()
    shown = dict(islice(panels.items(), _MAX_PANELS))
    highest = max(records[0]["error"] for records in shown.values()) or 1
    for number, (label, records) in enumerate(shown.items()):
        with styled_axes(figure.add_subplot(*shape, number + 1), size) as axes:
            _draw_layers(axes, records)
            axes.set(xlabel="number of trees", ylim=(0, 1.05 * highest))
            axes.set_title(label.replace(", ", ",\n") if len(label) > 30 else label, fontsize=10)
            if number % shape[1]:
                axes.tick_params(labelleft=False)
            else:
                axes.set_ylabel(measure)
        all_axes.append(axes)
    handles = [Patch(color=colour, label=label) for label, colour in _LAYERS.values()]
    place = "outside lower center" if figure.get_constrained_layout() else "lower center"
    figure.legend(handles=handles, loc=place, ncols=len(handles), frameon=False, fontsize=9)
    return all_axes


def _draw_layers(axes: Axes, records: list[dict[str, Any]]) -> None:
    """Stack the terms as areas, or as one bar if there is only one number of trees."""
    first, colours = records[0], [colour for _, colour in _LAYERS.values()]
    fewest, most = first["trees"], records[-1]["trees"]
    if fewest == most:
        heights = np.array([first[name] for name in _LAYERS])
        axes.bar(0, heights, bottom=heights.cumsum() - heights, color=colours, tick_label=most)
        axes.set_xlim(-1, 1)
        return
    # The curve between the grid's numbers of trees is known, since only 1 / trees changes.
    trees = np.geomspace(fewest, most, 60)
    layers = [np.full(len(trees), first[name]) for name in _LAYERS]
    layers[-1] *= fewest / trees
    axes.stackplot(trees, layers, colors=colours, linewidth=0)
    scale_for_trees(axes, np.array([fewest, most]))
    axes.set_xlim(fewest, most)
