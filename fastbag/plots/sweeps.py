"""Plots of a sweep: score against the number of trees, and the effect of each parameter.

Every function takes the settings in order, best first.
"""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fastbag.kernels.layout import F64
from fastbag.plots.drawing import saved_figure, scale_for_trees, styled_axes
from fastbag.plots.setting import Measure, Setting, describe_params, differ_in_trees, sorted_values
from fastbag.text import counted

_LABELLED_CURVES = 8
_DASHES = ("-", "-", (0, (5, 1.5)), (0, (1.5, 1.5)))  # So that equal curves do not hide each other.
_MARGIN = 0.08
_MAX_POINTS = 12  # The most markers on a curve, and values of a parameter in the effects plot.

_Limits = tuple[float, float]


def curves_size(settings: list[Setting]) -> tuple[float, float]:
    """Return the figure's width and height in inches, with room for the legend."""
    longest = max(len(setting.label) for setting in settings[:_LABELLED_CURVES])
    return 7.5 + min(longest, 70) / 15, 6.2


def plot_curves(axes: Axes | None, settings: list[Setting], measure: Measure) -> Axes:
    """Draw each setting's score against the number of trees, and perhaps a close-up below.

    The close-up spans the curves that end within a tenth of the full range from the best. It
    ignores the first 15% of their trees, whose errors would dwarf all differences, and is drawn
    only if it magnifies more than twice.
    """
    labelled, others = settings[:_LABELLED_CURVES], settings[_LABELLED_CURVES:]
    limits = _y_limits(labelled, measure, skipped_fraction=0)
    span = 0.0 if limits is None else limits[1] - limits[0]
    near_best = [each for each in labelled if abs(each.score - labelled[0].score) <= 0.1 * span]
    close_up = _y_limits(near_best, measure, skipped_fraction=0.15)
    with styled_axes(axes, curves_size(settings)) as axes:
        _draw_curves(axes, settings, measure, limits)
        scale_for_trees(axes, np.concatenate([setting.trees for setting in labelled]))
        # These empty lines only add entries to the legend.
        if not all(math.isnan(measure.floor(setting)) for setting in labelled):
            axes.plot([], [], "<", color="0.4", label="error floor (infinitely many trees)")
        if any(setting.seed_range is not None for setting in labelled):
            axes.fill_between(
                [], [], color="0.4", alpha=0.18, linewidth=0, label="range over seeds"
            )
        if others:
            axes.plot([], [], color="0.85", label=counted(len(others), "worse setting"))
        axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False, fontsize=8)
        subplot = axes.get_subplotspec()
        if subplot and close_up and close_up[1] - close_up[0] < span / 2:
            halves = subplot.subgridspec(2, 1)
            axes.set_subplotspec(halves[0])
            with styled_axes(axes.figure.add_subplot(halves[1]), curves_size(settings)) as lower:
                _draw_curves(lower, settings, measure, close_up)
                lower.set_title("Close-up of the best curves", fontsize=10)
    return axes


def _y_limits(settings: list[Setting], measure: Measure, skipped_fraction: float) -> _Limits | None:
    """Return limits that hold these curves and their error floors, or None if they span nothing.

    The first `skipped_fraction` of each curve's trees is ignored.
    """
    values = []
    for setting in settings:
        is_included = setting.trees >= skipped_fraction * setting.trees[-1]
        values += [*measure.shown(setting.scores[is_included]), measure.floor(setting)]
    values = [value for value in values if math.isfinite(value)]
    if len(set(values)) < 2:
        return None
    margin = _MARGIN * (max(values) - min(values))
    return min(values) - margin, max(values) + margin


def _draw_curves(
    axes: Axes, settings: list[Setting], measure: Measure, limits: _Limits | None
) -> None:
    """Draw the best curves in colour with their error floors, and the rest in grey."""
    for setting in settings[_LABELLED_CURVES:]:
        axes.plot(setting.trees, measure.shown(setting.scores), color="0.85", linewidth=0.6)
    for rank, setting in enumerate(settings[:_LABELLED_CURVES]):
        [line] = axes.plot(setting.trees, measure.shown(setting.scores), label=setting.label)
        dashes = _DASHES[rank % len(_DASHES)] if len(settings) > _LABELLED_CURVES else "-"
        marker = "o" if len(setting.trees) <= _MAX_POINTS else ""
        line.set(linestyle=dashes, zorder=3 + rank % len(_DASHES), marker=marker, markersize=3)
        if setting.seed_range is not None:
            band = measure.shown(setting.seed_range)
            axes.fill_between(setting.trees, *band, color=line.get_color(), alpha=0.18, linewidth=0)
        floor = measure.floor(setting)
        if limits is None or limits[0] <= floor <= limits[1]:
            transform = axes.get_yaxis_transform()  # Under this, x = 1 is the right edge.
            axes.plot(1, floor, "<", color=line.get_color(), transform=transform, clip_on=False)
    axes.set(xlabel="number of trees", ylabel=measure.name, ylim=limits)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(axis="y", color="0.93")


class _Effect(NamedTuple):
    label: str
    gap: float  # The best setting's score minus the best score with this value.
    standard_error: float


def _effects(settings: list[Setting]) -> list[list[_Effect]]:
    """Return the effects of each parameter's values. Of many values, only some are taken."""
    best, groups = settings[0], []
    all_params = [dict(setting.params) for setting in settings]
    if differ_in_trees(settings):
        for params, setting in zip(all_params, settings, strict=True):
            params["n_estimators"] = int(setting.trees[-1])
    for name in dict.fromkeys(name for params in all_params for name in params):
        worst_first = [k for k in reversed(range(len(settings))) if name in all_params[k]]
        best_by_value = {repr(all_params[k][name]): settings[k] for k in worst_first}
        values = sorted_values(all_params[k][name] for k in worst_first)
        step = math.ceil(len(values) / _MAX_POINTS)
        effects = []
        for position, value in enumerate(values):
            setting = best_by_value[repr(value)]
            if setting is best or position % step == 0:
                gap, error = best.score - setting.score, setting.error_against(best)
                effects.append(_Effect(describe_params({name: value}), gap, error))
        groups.append(effects)
    return groups or [_effects_of_trees(best)]


def _effects_of_trees(setting: Setting) -> list[_Effect]:
    """Return the effects of the number of trees, for a sweep that has only one setting."""
    effects = []
    for k in np.unique(np.geomspace(1, len(setting.trees), _MAX_POINTS).round().astype(int)) - 1:
        label = counted(setting.trees[k], "tree") if setting.trees[k] else setting.label
        effects.append(_Effect(label, setting.score - setting.scores[k], math.nan))
    return effects


def effects_size(settings: list[Setting]) -> tuple[float, float]:
    """Return the figure's width and height in inches."""
    return 7.5, min(1.6 + 0.26 * sum(len(group) + 0.6 for group in _effects(settings)), 16)


def plot_effects(axes: Axes | None, settings: list[Setting], measure: Measure) -> Axes:
    """Draw, for each value of each parameter, how far its best setting is from the overall best."""
    groups = _effects(settings)
    ticks: list[float] = []
    with styled_axes(axes, effects_size(settings)) as axes:
        for group in groups:
            _, gaps, errors = zip(*group, strict=True)
            rows = np.arange(len(group)) + (ticks[-1] + 1.6 if ticks else 0)
            axes.errorbar(gaps, rows, xerr=2 * np.array(errors), fmt="o", capsize=3)
            ticks.extend(rows)
        effects = [effect for group in groups for effect in group]
        axes.axvline(0, color="0.4", linewidth=0.8, zorder=0)
        axes.set_yticks(ticks, [effect.label for effect in effects])
        axes.invert_yaxis()
        axes.grid(axis="x", color="0.93")
        label = f"gap to the best {measure.name},\nwith the other parameters at their best"
        if any(math.isfinite(effect.standard_error) for effect in effects):
            label += " (± 2 standard errors)"
        axes.set_xlabel(label)
    return axes


def plot_steps(path: Path, x: F64, y: F64, panels: dict[str, dict[int, F64]]) -> None:
    """Save a plot of data with one column, under the step functions that forests fit to it.

    `panels` maps each panel's title to the predictions for `x`, by number of trees.
    """
    with saved_figure(path, (1 + 4.5 * len(panels), 4.4), n_panels=len(panels)) as all_axes:
        for axes, (title, curves) in zip(np.atleast_1d(all_axes), panels.items(), strict=True):
            axes.scatter(x, y, s=5, color="0.8", label="data")
            for n_trees, predictions in curves.items():
                axes.step(x, predictions, where="mid", label=counted(n_trees, "tree"))
            axes.set(xlabel="x", ylabel="y", title=title)
            axes.label_outer()
            axes.legend(frameon=False)
            axes.spines[["top", "right"]].set_visible(False)
