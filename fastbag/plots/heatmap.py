"""A sweep's score over two parameters."""

import math
from collections import Counter
from typing import Any

import numpy as np

from fastbag.kernels.layout import F64
from fastbag.plots.drawing import on_axes
from fastbag.plots.setting import Measure, Setting, describe, in_order, spelled
from fastbag.text import number

_MOST_COLUMNS, _MOST_ROWS = 10, 20
_COLOURED = 75  # Percent of the cells. The worst few would leave the rest all one colour.
SIZE = (9.5, 4.8)


def plot_heatmap(
    axes: Any,
    settings: list[Setting],
    measure: Measure,
    wanted: tuple[str | None, str | None],
    count_name: str | None,
) -> Any:
    """`count_name` is the grid's name for the number of trees."""
    x, y = _choose_pair(settings, wanted, count_name)
    best = settings[0]
    fixed = {name: value for name, value in best.params.items() if name not in (x, y)}
    cells = {}
    for setting in settings:
        if all(repr(setting.params.get(name)) == repr(value) for name, value in fixed.items()):
            points = list(zip(setting.trees.tolist(), setting.scores, strict=True))
            for count, score in points if count_name in (x, y) else points[-1:]:
                params = {**setting.params, str(count_name): count}
                across, down = params.get(x), params.get(y)
                cells[repr(across), repr(down)] = across, down, score
    columns = _thinned([cell[0] for cell in cells.values()], _MOST_COLUMNS, x == count_name)
    rows = _thinned([cell[1] for cell in cells.values()], _MOST_ROWS, y == count_name)
    scores = [[cells.get((repr(c), repr(r)), (c, r, np.nan))[2] for c in columns] for r in rows]
    values = measure.shown(np.array(scores))
    with on_axes(axes, SIZE) as axes:
        known = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        shares = (0, _COLOURED) if measure.is_error else (100 - _COLOURED, 100)
        low, high = np.percentile(known, shares)
        colours = "viridis_r" if measure.is_error else "viridis"
        image = axes.imshow(values, cmap=colours, aspect="auto", vmin=low, vmax=high)
        _write_cells(axes, image, values)
        axes.set_xticks(range(len(columns)), [*map(spelled, columns)])
        axes.set_yticks(range(len(rows)), [*map(spelled, rows)] if y else [""])
        words = {count_name: "number of trees", None: ""}
        axes.set(xlabel=words.get(x, x), ylabel=words.get(y, y))
        axes.set_title(", ".join(map(describe, fixed.items())), fontsize=10)
        axes.figure.colorbar(
            image, ax=axes, label=measure.name, extend="max" if measure.is_error else "min"
        )
    return axes


def _choose_pair(
    settings: list[Setting], wanted: tuple[str | None, str | None], count_name: str | None
) -> tuple[Any, Any]:
    values = {(name, repr(value)): name for s in settings for name, value in s.params.items()}
    names = [*filter(None, [count_name]), *dict(Counter(values.values()).most_common())]
    for name in wanted:
        if name is not None and (name not in names or wanted[0] == wanted[1]):
            raise ValueError(f"A heat map takes two of {', '.join(names)}, not {name!r}.")
    spare = (name for name in names if name not in wanted)
    return wanted[0] or next(spare, None), wanted[1] or next(spare, None)


def _thinned(given: list[Any], most: int, are_counts: bool) -> list[Any]:
    values = in_order(given)
    if len(values) <= most:
        return values
    spacing = np.geomspace if are_counts else np.linspace  # Error falls fastest at the first trees.
    return [values[k - 1] for k in np.unique(spacing(1, len(values), most).round().astype(int))]


def _write_cells(axes: Any, image: Any, values: F64) -> None:
    for (row, column), value in np.ndenumerate(values):
        dark = not math.isnan(value) and image.to_rgba(value)[1] < 0.6
        text = axes.text(column, row, number(value), ha="center", va="center", fontsize=8)
        text.set(color="white" if dark else "black", in_layout=False)
