"""A bar chart of permutation importances."""

from matplotlib.axes import Axes

from fastbag.kernels.layout import F64
from fastbag.plots.drawing import styled_axes
from fastbag.text import printable, truncate

MAX_NAME_LENGTH = 40


def importance_size(n_columns: int) -> tuple[float, float]:
    """Return the figure's width and height in inches."""
    return 8, 1.4 + 0.3 * n_columns


def plot_importance(
    axes: Axes | None, names: list[str], means: F64, errors: F64, meaning: str
) -> Axes:
    """Draw a bar for each column, with two standard errors. `meaning` labels the x axis."""
    names = [truncate(printable(name), MAX_NAME_LENGTH) for name in names]
    with styled_axes(axes, importance_size(len(names))) as axes:
        axes.barh(range(len(names)), means, xerr=2 * errors, ecolor="0.2", tick_label=names)
        axes.invert_yaxis()
        axes.set_xlabel(f"{meaning}\n(± 2 standard errors)")
    return axes
