"""A heat map of a sweep's score over two parameters."""

import math
from collections import Counter
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastbag.plots.drawing import styled_axes
from fastbag.plots.setting import Measure, Setting, describe_params, format_param, sorted_values
from fastbag.text import format_number

SIZE = (9.5, 4.8)
_MAX_COLUMNS, _MAX_ROWS = 10, 20
# The colour scale spans only the best cells. The worst few would leave the rest all one colour.
_PERCENT_IN_SCALE = 75

_Name = str | None  # A parameter's name in the grid.


def plot_heatmap(
    axes: Axes | None, settings: list[Setting], measure: Measure, x: _Name, y: _Name, trees: _Name
) -> Axes:
    """Plot the scores of the settings that match the best one in all but two parameters.

    `x` and `y` name those two, with None for a default. `trees` is the grid's name for the number
    of trees.
    """
    x, y = _choose_params(settings, x, y, trees)
    fixed = {name: value for name, value in settings[0].params.items() if name not in (x, y)}
    # Values are compared by their repr, which tells 1 from 1.0 and is always hashable.
    x_values, y_values, scores = [], [], {}
    for setting in settings:
        if all(repr(setting.params.get(name)) == repr(value) for name, value in fixed.items()):
            curve = list(zip(setting.trees.tolist(), setting.scores, strict=True))
            for n_trees, score in curve if trees in (x, y) else curve[-1:]:
                params = {**setting.params, str(trees): n_trees}
                x_values.append(params.get(x))
                y_values.append(params.get(y))
                scores[repr(params.get(x)), repr(params.get(y))] = measure.shown(score)
    columns = _select_values(x_values, _MAX_COLUMNS, x == trees)
    rows = _select_values(y_values, _MAX_ROWS, y == trees)
    cells = np.array([[scores.get((repr(c), repr(r)), np.nan) for c in columns] for r in rows])

    finite = cells[np.isfinite(cells)] if np.isfinite(cells).any() else np.zeros(1)
    percents = (0, _PERCENT_IN_SCALE) if measure.is_error else (100 - _PERCENT_IN_SCALE, 100)
    low, high = np.percentile(finite, percents)
    colours, worst_end = ("viridis_r", "max") if measure.is_error else ("viridis", "min")
    with styled_axes(axes, SIZE) as axes:
        image = axes.imshow(cells, cmap=colours, aspect="auto", vmin=low, vmax=high)
        for (row, column), value in np.ndenumerate(cells):
            is_dark = not math.isnan(value) and image.to_rgba(value)[1] < 0.6
            text = axes.text(column, row, format_number(value), ha="center", va="center")
            text.set(color="white" if is_dark else "black", fontsize=8, in_layout=False)
        axes.set_xticks(range(len(columns)), [format_param(value) for value in columns])
        axes.set_yticks(range(len(rows)), [format_param(value) if y else "" for value in rows])
        labels = {trees: "number of trees", None: ""}
        axes.set(xlabel=labels.get(x, x), ylabel=labels.get(y, y))
        axes.set_title(describe_params(fixed), fontsize=10)
        axes.figure.colorbar(image, ax=axes, label=measure.name, extend=worst_end)
    return axes


def _choose_params(settings: list[Setting], x: _Name, y: _Name, trees: _Name) -> tuple[Any, Any]:
    """Return the names for x and y. The defaults are the trees, then the most varied parameter."""
    # A dict and not a set, so that ties keep the order of the grid.
    items = {(name, repr(value)): name for s in settings for name, value in s.params.items()}
    names = [trees] if trees else []
    names += [name for name, _ in Counter(items.values()).most_common()]
    for name in (x, y):
        if name is not None and (name not in names or x == y):
            raise ValueError(f"A heat map takes two of {', '.join(names)}, not {name!r}.")
    defaults = (name for name in names if name not in (x, y))
    return x or next(defaults, None), y or next(defaults, None)


def _select_values(values: list[Any], max_values: int, are_trees: bool) -> list[Any]:
    """Return at most `max_values` of the distinct values, spread over their range."""
    values = sorted_values(values)
    if len(values) <= max_values:
        return values
    spacing = np.geomspace if are_trees else np.linspace  # Error falls fastest at the first trees.
    positions = np.unique(spacing(1, len(values), max_values).round().astype(int)) - 1
    return [values[position] for position in positions]
