"""The picture of a model's importances."""

from pathlib import Path

from fastbag.kernels.layout import F64
from fastbag.plots.drawing import drawing


def plot_importance(
    path: Path, names: list[str], means: F64, errors: F64, meaning: str, target: str
) -> None:
    with drawing(path, (8, 1.4 + 0.3 * len(names)), [target, *names]) as (axes, [target, *names]):
        axes.barh(range(len(names)), means, xerr=2 * errors, ecolor="0.2", tick_label=names)
        axes.invert_yaxis()
        axes.set(xlabel=f"{meaning}\n(± 2 standard errors)", title=f"What predicts {target}")
