"""A sweep's curves and effects. Settings come best first."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from fastbag.kernels.layout import F64
from fastbag.plots.drawing import drawing, on_axes
from fastbag.plots.setting import Measure, Setting, describe, differ_in_trees, in_order
from fastbag.text import counted

_NAMED_CURVES = 8
_DASHES = ("-", "-", (0, (5, 1.5)), (0, (1.5, 1.5)))  # So that equal curves do not hide each other.
_SETTLED = 0.15  # Of the most trees. The error of fewer would dwarf all differences.
_CLOSE = 0.1  # Of the whole range: how far behind the best a curve of the close-up may end.
_LOG_RANGE = 10  # The most trees over the fewest, from which that axis is logarithmic.
_MARGIN = 0.08
_VALUES_SHOWN = 12

Limits = tuple[float, float]


def curves_size(settings: list[Setting]) -> tuple[float, float]:
    longest = max(len(setting.label) for setting in settings[:_NAMED_CURVES])
    return 7.5 + min(longest, 70) / 15, 6.2


def plot_curves(axes: Any, settings: list[Setting], measure: Measure) -> Any:
    """Draw the best few curves whole, and below them a close-up of those that end near the best."""
    named, others = settings[:_NAMED_CURVES], settings[_NAMED_CURVES:]
    whole = _limits(named, measure, from_share=0)
    span = 0.0 if whole is None else whole[1] - whole[0]
    close = [setting for setting in named if abs(setting.score - named[0].score) <= _CLOSE * span]
    close_up = _limits(close, measure, from_share=_SETTLED)
    with on_axes(axes, curves_size(settings)) as axes:
        _draw_curves(axes, named, others, measure, whole)
        counts = np.concatenate([setting.trees for setting in named])
        if counts.max() >= _LOG_RANGE * counts.min() > 0:  # The error falls with the first trees.
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.xaxis.set(major_formatter="{x:,.0f}", minor_locator=NullLocator())
        if not all(math.isnan(measure.floor(setting)) for setting in named):
            axes.plot([], [], "<", color="0.4", label="floor: infinitely many trees")
        if others:
            axes.plot([], [], color="0.85", label=f"{len(others):,} worse settings")
        axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False, fontsize=8)
        if close_up and close_up[1] - close_up[0] < span / 2 and axes.get_subplotspec():
            halves = axes.get_subplotspec().subgridspec(2, 1)
            axes.set_subplotspec(halves[0])
            with on_axes(axes.figure.add_subplot(halves[1]), curves_size(settings)) as lower:
                _draw_curves(lower, named, others, measure, close_up)
                lower.set_title("Close-up of the best curves", fontsize=10)
    return axes


def _limits(settings: list[Setting], measure: Measure, from_share: float) -> Limits | None:
    """Return the range of some curves and their floors, from a share of their trees on."""
    values = []
    for setting in settings:
        values += [*measure.shown(setting.scores[setting.trees >= from_share * setting.trees[-1]])]
        values.append(measure.floor(setting))
    values = [value for value in values if math.isfinite(value)]
    if not values or not (span := max(values) - min(values)):
        return None
    return min(values) - _MARGIN * span, max(values) + _MARGIN * span


def _draw_curves(
    axes: Any, named: list[Setting], others: list[Setting], measure: Measure, limits: Limits | None
) -> None:
    for setting in others:
        axes.plot(setting.trees, measure.shown(setting.scores), color="0.85", linewidth=0.6)
    for place, setting in enumerate(named):
        values, floor = measure.shown(setting.scores), measure.floor(setting)
        dashes = _DASHES[place % len(_DASHES)] if others else "-"
        marker = "o" if len(values) <= _VALUES_SHOWN else ""
        style = {"linestyle": dashes, "zorder": 3 + place % 4, "marker": marker, "ms": 3}
        [line] = axes.plot(setting.trees, values, label=setting.label, **style)
        if limits is None or limits[0] <= floor <= limits[1]:
            at_the_edge = {"transform": axes.get_yaxis_transform(), "clip_on": False}
            axes.plot(1, floor, "<", color=line.get_color(), **at_the_edge)
    axes.set(xlabel="number of trees", ylabel=measure.name, ylim=limits)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(axis="y", color="0.93")


class _Effect(NamedTuple):
    label: str
    loss: float  # Against the best setting.
    standard_error: float


def _effects(settings: list[Setting]) -> list[list[_Effect]]:
    """Return, for each value of each parameter, what the best setting that has it loses."""
    best, groups = settings[0], []
    params = [dict(setting.params) for setting in settings]
    for own, setting in zip(params, settings, strict=True) if differ_in_trees(settings) else ():
        own["n_estimators"] = int(setting.trees[-1])
    for name in dict.fromkeys(name for own in params for name in own):
        having = [
            (own[name], one) for own, one in zip(params, settings, strict=True) if name in own
        ]
        best_with = {repr(value): setting for value, setting in reversed(having)}
        values = in_order([value for value, _ in reversed(having)])
        step = -(-len(values) // _VALUES_SHOWN)
        groups.append(
            [
                _Effect(describe((name, value)), best.score - one.score, one.error_against(best))
                for place, value in enumerate(values)
                if (one := best_with[repr(value)]) is best or place % step == 0
            ]
        )
    if groups:
        return groups
    # With one setting, only the number of trees varies.
    places = np.unique(np.geomspace(1, len(best.trees), _VALUES_SHOWN).round().astype(int)) - 1
    labels = [counted(count, "tree") if count else best.label for count in best.trees[places]]
    losses = best.score - best.scores[places]
    return [[_Effect(*effect, math.nan) for effect in zip(labels, losses, strict=True)]]


def effects_size(settings: list[Setting]) -> tuple[float, float]:
    return 7.5, min(1.6 + 0.26 * sum(len(group) + 0.6 for group in _effects(settings)), 16)


def plot_effects(axes: Any, settings: list[Setting], measure: Measure) -> Any:
    groups, row = _effects(settings), 0.0
    labels: dict[float, str] = {}
    with on_axes(axes, effects_size(settings)) as axes:
        for group in groups:
            places, (texts, losses, errors) = row + np.arange(len(group)), zip(*group, strict=True)
            axes.errorbar(losses, places, xerr=2 * np.array(errors), fmt="o", capsize=3)
            labels |= dict(zip(places, texts, strict=True))
            row = places[-1] + 1.6
        axes.axvline(0, color="0.4", linewidth=0.8, zorder=0)
        axes.set_yticks([*labels], [*labels.values()])
        axes.invert_yaxis()
        axes.grid(axis="x", color="0.93")
        has_errors = any(math.isfinite(one.standard_error) for group in groups for one in group)
        sure = " (± 2 standard errors)" if has_errors else ""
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
