"""The picture of a model's importances."""

from pathlib import Path

from fastbag.kernels.layout import F64
from fastbag.plots.drawing import drawing
from fastbag.text import printable

_LONGEST_NAME = 40


def plot_importance(
    path: Path, names: list[str], means: F64, errors: F64, meaning: str, target: str
) -> None:
    names = [printable(name) for name in names]
    names = [n if len(n) <= _LONGEST_NAME else n[: _LONGEST_NAME - 1] + "…" for n in names]
    with drawing(path, (8, 1.4 + 0.3 * len(names)), f"What predicts {target}") as axes:
        axes.barh(range(len(names)), means, xerr=2 * errors, ecolor="0.2", tick_label=names)
        axes.invert_yaxis()
        axes.set_xlabel(f"{meaning}\n(± 2 standard errors)")
