"""The picture of a model's importances."""

from typing import Any

from fastbag.kernels.layout import F64
from fastbag.plots.drawing import on_axes
from fastbag.text import printable

_LONGEST_NAME = 40


def importance_size(n_columns: int) -> tuple[float, float]:
    return 8, 1.4 + 0.3 * n_columns


def plot_importance(axes: Any, names: list[str], means: F64, errors: F64, meaning: str) -> Any:
    names = [printable(name) for name in names]
    names = [n if len(n) <= _LONGEST_NAME else n[: _LONGEST_NAME - 1] + "…" for n in names]
    with on_axes(axes, importance_size(len(names))) as axes:
        axes.barh(range(len(names)), means, xerr=2 * errors, ecolor="0.2", tick_label=names)
        axes.invert_yaxis()
        axes.set_xlabel(f"{meaning}\n(± 2 standard errors)")
    return axes
