"""The pictures of a sweep."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fastbag.kernels.layout import F64
from fastbag.plots.curve import Curve, Measure
from fastbag.plots.drawing import drawing
from fastbag.text import number

_NAMED_CURVES = 10  # As many as there are distinct colours.
_HEAT_COLUMNS = 10


def plot_curves(path: Path, curves: list[Curve], measure: Measure, target: str) -> None:
    named = sorted(curves, key=lambda curve: curve.rank)[:_NAMED_CURVES]
    width = 7.5 + max(len(curve.label) for curve in named) / 12
    with drawing(path, (width, 4.6), [target]) as (axes, [target]):
        for curve in curves:
            if not any(curve is other for other in named):
                axes.plot(curve.trees, curve.values, color="0.85", linewidth=0.7, zorder=1)
                continue
            [line] = axes.plot(curve.trees, curve.values, label=curve.label)
            axes.plot(
                curve.trees[curve.best], curve.values[curve.best], "o", color=line.get_color()
            )
            if not math.isnan(curve.floor):
                axes.axhline(curve.floor, color=line.get_color(), linestyle="--", linewidth=0.8)
        axes.plot([], [], "o", color="0.4", label="best point")
        if not all(math.isnan(curve.floor) for curve in named):
            axes.plot(
                [], [], "--", color="0.4", linewidth=0.8, label="floor: infinitely many trees"
            )
        if len(curves) > len(named):
            axes.plot([], [], color="0.85", label=f"{len(curves) - len(named)} worse settings")
        axes.set(xlabel="number of trees", ylabel=measure.name, title=f"Predicting {target}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(axis="y", color="0.93")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def plot_heat_map(path: Path, curves: list[Curve], measure: Measure, target: str) -> None:
    """Draw depth against trees, with the other parameters as in the best candidate."""
    best = min(curves, key=lambda curve: curve.rank)
    others = [name for name in best.params if name not in ("max_depth", "n_estimators")]
    rows = [c for c in curves if all(repr(c.params[n]) == repr(best.params[n]) for n in others)]
    rows.sort(key=lambda curve: curve.params["max_depth"] or math.inf)
    columns = np.arange(len(best.trees))
    if len(columns) > _HEAT_COLUMNS:  # Error changes fastest over the first few trees.
        spaced = np.geomspace(1, len(columns), _HEAT_COLUMNS).round().astype(int) - 1
        columns = np.union1d(spaced, [best.best])
    values = np.array([curve.values[columns] for curve in rows])
    size = (max(2.5 + 0.8 * len(columns), 6), min(1.8 + 0.4 * len(rows), 14))
    with drawing(path, size, [target]) as (axes, [target]):
        image = axes.imshow(
            values, cmap="viridis_r" if measure.is_error else "viridis", aspect="auto"
        )
        step = -(-len(rows) // 40)
        if step == 1:
            _write_cells(axes, image, values)
        depths = [str(curve.params["max_depth"] or "full") for curve in rows]
        axes.set_xticks(range(len(columns)), best.trees[columns])
        axes.set_yticks(range(0, len(rows), step), depths[::step])
        fixed = best.label.partition(", ")[2]
        title = f"Predicting {target}" + (f"\nwith {fixed}" if fixed else "")
        axes.set(xlabel="number of trees", ylabel="depth", title=title)
        axes.figure.colorbar(image, label=measure.name)


def _write_cells(axes: Axes, image: Any, values: F64) -> None:
    for (row, column), value in np.ndenumerate(values):
        dark = not math.isnan(value) and image.to_rgba(value)[1] < 0.6
        text = axes.text(column, row, number(value), ha="center", va="center", fontsize=8)
        text.set(color="white" if dark else "black", in_layout=False)


def plot_steps(path: Path, x: F64, y: F64, panels: dict[str, dict[int, F64]]) -> None:
    """Draw one-variable data under the means of several numbers of trees, in panels."""
    with drawing(path, (1 + 4.5 * len(panels), 4.4), panels=len(panels)) as (all_axes, _):
        for axes, (title, means) in zip(np.atleast_1d(all_axes), panels.items(), strict=True):
            axes.scatter(x, y, s=5, color="0.8", label="data")
            for count, mean in means.items():
                axes.step(x, mean, where="mid", label=f"{count} tree{'s' * (count > 1)}")
            axes.set(xlabel="x", ylabel="y", title=title)
            axes.label_outer()
            axes.legend()
