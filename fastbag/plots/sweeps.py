"""A sweep's curves and effects. Settings come best first."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from fastbag.kernels.layout import F64
from fastbag.plots.drawing import drawing, on_axes
from fastbag.plots.setting import Measure, Setting, describe, in_order

_NAMED_CURVES = 8
_DASHES = ("-", "-", (0, (5, 1.5)), (0, (1.5, 1.5)))  # So that equal curves do not hide each other.
_SETTLED = 0.15  # Of the most trees. The error of fewer would dwarf all differences.
_MARGIN = 0.08
_VALUES_SHOWN = 12


def curves_size(settings: list[Setting]) -> tuple[float, float]:
    longest = max(len(setting.label) for setting in settings[:_NAMED_CURVES])
    return 7.5 + min(longest, 70) / 15, 4.6


def plot_curves(axes: Any, settings: list[Setting], measure: Measure) -> Any:
    """Name the best few, and let only those set the scale."""
    named, others = settings[:_NAMED_CURVES], settings[_NAMED_CURVES:]
    with on_axes(axes, curves_size(settings)) as axes:
        for setting in others:
            axes.plot(setting.trees, measure.shown(setting.scores), color="0.85", linewidth=0.6)
        visible = []
        for place, setting in enumerate(named):
            values, floor = measure.shown(setting.scores), measure.floor(setting)
            dashes = _DASHES[place % len(_DASHES)] if others else "-"
            marker = "o" if len(values) <= _VALUES_SHOWN else ""
            style = {"linestyle": dashes, "zorder": 3 + place % 4, "marker": marker, "ms": 3}
            [line] = axes.plot(setting.trees, values, label=setting.label, **style)
            at_the_edge = {"transform": axes.get_yaxis_transform(), "clip_on": False}
            axes.plot(1, floor, "<", color=line.get_color(), **at_the_edge)
            settled = values[setting.trees >= _SETTLED * setting.trees[-1]]
            visible += [*settled, values[setting.peak], floor]
        if not all(math.isnan(measure.floor(setting)) for setting in named):
            axes.plot([], [], "<", color="0.4", label="floor: infinitely many trees")
        if others:
            axes.plot([], [], color="0.85", label=f"{len(others):,} worse settings")
        visible = [value for value in visible if math.isfinite(value)]
        if visible and (span := max(visible) - min(visible)):
            axes.set_ylim(min(visible) - _MARGIN * span, max(visible) + 2 * _MARGIN * span)
        axes.set(xlabel="number of trees", ylabel=measure.name)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(axis="y", color="0.93")
        axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False, fontsize=8)
    return axes


def _effects(settings: list[Setting]) -> list[list[tuple[str, Setting]]]:
    """Return, for each value of each parameter, the best setting that has it."""
    groups = []
    for name in dict.fromkeys(name for setting in settings for name in setting.params):
        having = [setting for setting in reversed(settings) if name in setting.params]
        best_with = {repr(setting.params[name]): setting for setting in having}
        values = in_order([setting.params[name] for setting in having])
        step = -(-len(values) // _VALUES_SHOWN)
        shown = [
            v for k, v in enumerate(values) if k % step == 0 or best_with[repr(v)] is settings[0]
        ]
        groups.append([(describe((name, value)), best_with[repr(value)]) for value in shown])
    return groups


def effects_size(settings: list[Setting]) -> tuple[float, float]:
    return 7.5, min(1.6 + 0.26 * sum(len(group) + 0.6 for group in _effects(settings)), 16)


def plot_effects(axes: Any, settings: list[Setting], measure: Measure) -> Any:
    best, row = settings[0], 0.0
    labels: dict[float, str] = {}
    with on_axes(axes, effects_size(settings)) as axes:
        for group in _effects(settings):
            places = row + np.arange(len(group))
            behind = [best.score - setting.score for _, setting in group]
            errors = [2 * setting.error_against(best) for _, setting in group]
            axes.errorbar(behind, places, xerr=errors, fmt="o", capsize=3)
            labels |= {place: text for place, (text, _) in zip(places, group, strict=True)}
            row = places[-1] + 1.6
        axes.axvline(0, color="0.4", linewidth=0.8, zorder=0)
        axes.set_yticks([*labels], [*labels.values()])
        axes.invert_yaxis()
        axes.grid(axis="x", color="0.93")
        sure = "" if math.isnan(best.error_against(best)) else " (± 2 standard errors)"
        axes.set_xlabel(
            f"{measure.name} lost by this value,\nwith the other parameters at their best{sure}"
        )
    return axes


def plot_steps(path: Path, x: F64, y: F64, panels: dict[str, dict[int, F64]]) -> None:
    """Draw one-variable data under the means of several numbers of trees, in panels."""
    with drawing(path, (1 + 4.5 * len(panels), 4.4), panels=len(panels)) as all_axes:
        for axes, (title, means) in zip(np.atleast_1d(all_axes), panels.items(), strict=True):
            axes.scatter(x, y, s=5, color="0.8", label="data")
            for count, mean in means.items():
                axes.step(x, mean, where="mid", label=f"{count} tree{'s' * (count > 1)}")
            axes.set(xlabel="x", ylabel="y", title=title)
            axes.label_outer()
            axes.legend(frameon=False)
