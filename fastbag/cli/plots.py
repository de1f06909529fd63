"""The pictures that the commands write."""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fastbag.cli.printing import number, printable
from fastbag.cli.summary import Curve, Measure
from fastbag.files import replacing
from fastbag.kernels.layout import F64

_NAMED_CURVES = 10  # As many as there are distinct colours.
_HEAT_COLUMNS = 10
_LONGEST_NAME = 40
_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


@functools.cache
def _glyphs(path: str) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(path).get_charmap())
    except (OSError, RuntimeError):  # Such as a bitmap font.
        return frozenset()


def _fonts_for(texts: Sequence[str]) -> tuple[list[str], set[int]]:
    """Return installed font families that draw these texts, and the characters that none has."""
    families, lacking = ["DejaVu Sans"], {ord(letter) for text in texts for letter in text}
    lacking -= _glyphs(font_manager.findfont(families[0]))
    for font in sorted(font_manager.fontManager.ttflist, key=lambda font: font.name):
        usable = font.style == "normal" and "Last Resort" not in font.name
        if lacking and usable and lacking & _glyphs(font.fname):
            families.append(font.name)
            lacking -= _glyphs(font.fname)
    return families, lacking


@contextmanager
def _drawing(
    path: Path, size: tuple[float, float], names: Sequence[str] = (), panels: int = 1
) -> Iterator[tuple[Any, list[str]]]:
    """Yield axes and the user's names in a form that can be drawn, then save the figure."""
    names = [printable(name) for name in names]
    names = [n if len(n) <= _LONGEST_NAME else n[: _LONGEST_NAME - 1] + "…" for n in names]
    families, lacking = _fonts_for(names)
    # Code points can at least be told apart and looked up, which empty boxes cannot.
    spelled = {point: f"\\u{point:04x}" for point in lacking}
    with mpl.rc_context({**_STYLE, "font.family": families}):
        figure = Figure(size, dpi=110, layout="constrained")
        yield figure.subplots(1, panels, sharey=True), [name.translate(spelled) for name in names]
        with replacing(path) as file:
            figure.savefig(file, format="png", pil_kwargs={"compress_level": 1})


def plot_curves(path: Path, curves: list[Curve], measure: Measure, target: str) -> None:
    named = sorted(curves, key=lambda curve: curve.rank)[:_NAMED_CURVES]
    width = 7.5 + max(len(curve.label) for curve in named) / 12
    with _drawing(path, (width, 4.6), [target]) as (axes, [target]):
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
    with _drawing(path, size, [target]) as (axes, [target]):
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
    with _drawing(path, (1 + 4.5 * len(panels), 4.4), panels=len(panels)) as (all_axes, _):
        for axes, (title, means) in zip(np.atleast_1d(all_axes), panels.items(), strict=True):
            axes.scatter(x, y, s=5, color="0.8", label="data")
            for count, mean in means.items():
                axes.step(x, mean, where="mid", label=f"{count} tree{'s' * (count > 1)}")
            axes.set(xlabel="x", ylabel="y", title=title)
            axes.label_outer()
            axes.legend()


def plot_importance(
    path: Path, names: list[str], means: F64, errors: F64, meaning: str, target: str
) -> None:
    with _drawing(path, (8, 1.4 + 0.3 * len(names)), [target, *names]) as (axes, [target, *names]):
        axes.barh(range(len(names)), means, xerr=2 * errors, ecolor="0.2", tick_label=names)
        axes.invert_yaxis()
        axes.set(xlabel=f"{meaning}\n(± 2 standard errors)", title=f"What predicts {target}")
