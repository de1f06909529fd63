"""A summary of many rows' SHAP values: a beeswarm plot, or bars for several classes or outputs."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from fastbag.kernels.layout import F64
from fastbag.plots.drawing import styled_axes, styled_colorbar
from fastbag.plots.importance import MAX_NAME_LENGTH, importance_size
from fastbag.text import printable, truncate

_N_BINS, _HALF_HEIGHT = 80, 0.4
# Its middle is purple, so that no value looks like the grey of a missing one.
_LOW_TO_HIGH = LinearSegmentedColormap.from_list("", ["dodgerblue", "darkviolet", "red"])


def plot_shap_summary(axes: Axes, names: list[str], shap: F64, cells: F64, target: str) -> None:
    """Draw (n_rows, n_columns, n_targets) SHAP values. `cells` are NaN where they have no order."""
    labels = [truncate(printable(name), MAX_NAME_LENGTH) for name in names]
    with styled_axes(axes, importance_size(len(names))):
        axes.set_yticks(range(len(names)), labels)
        axes.set_ylim(len(names) - 0.5, -0.5)
        if shap.shape[2] > 1:
            axes.barh(range(len(names)), np.abs(shap).mean(axis=(0, 2)))
            axes.set_xlabel(f"mean absolute SHAP value, over the {target}")
            return
        axes.axvline(0, color="0.8", zorder=0)
        for row, (values, column) in enumerate(zip(shap[:, :, 0].T, cells.T, strict=True)):
            heights, has_order = row + _spread(values), ~np.isnan(column)
            axes.scatter(values[~has_order], heights[~has_order], 9, "0.6", linewidths=0)
            points = axes.scatter(
                values[has_order], heights[has_order], 9, _ranks(column[has_order]),
                cmap=_LOW_TO_HIGH, vmin=0, vmax=1, linewidths=0,
            )  # fmt: skip
        bar = styled_colorbar(axes, points, "value (grey: text or missing)")
        bar.set_ticks([0, 1], labels=["low", "high"])
        axes.set_xlabel(f"SHAP value: what the column adds to one row's\n{target}")


def _spread(values: F64) -> F64:
    """Return vertical offsets whose range grows with the density of the values."""
    counts, edges = np.histogram(values, _N_BINS)
    density = counts[np.searchsorted(edges[1:-1], values, side="right")] / counts.max()
    return _HALF_HEIGHT * np.sqrt(density) * np.random.default_rng(0).uniform(-1, 1, len(values))


def _ranks(values: F64) -> F64:
    """Return each value's rank among the distinct ones, from 0 to 1. Outliers cannot distort it."""
    distinct, ranks = np.unique(values, return_inverse=True)
    return np.asarray(ranks / max(len(distinct) - 1, 1))
