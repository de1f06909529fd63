"""Partial dependence (Friedman, 2001) and individual conditional expectation (ICE) curves.

One or two input columns are set to each point of a grid in every row, and the model predicts those
rows. Derived features are computed anew from the changed columns.
"""

import functools
import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import numpy as np
from scipy import sparse

from fastbag.data.arrays import EncodedX, check_limit, slices
from fastbag.data.columns.cells import Cells
from fastbag.data.columns.column import DURATION, EMPTY, ID, TEXT, TIME, Column
from fastbag.data.columns.parse_options import ParseOptions
from fastbag.data.columns.reader import CellReader
from fastbag.data.nonzeros import as_csr
from fastbag.data.schema import Schema
from fastbag.kernels.layout import F64, Array
from fastbag.model.fitted import FittedModel
from fastbag.parallel.memory import WORKING_SHARE, require_memory
from fastbag.parallel.progress import Progress, report_nothing

_RESOLUTIONS = {1: 100, 2: 30}  # By the number of columns. The first is scikit-learn's.
_PERCENTILES = np.array([0.05, 0.95])
_CELLS_PER_BATCH = 1 << 21
MAX_GRID_POINTS = 1_000_000


@dataclass(frozen=True, eq=False)
class PartialDependence:
    """The mean prediction at each value of one column, or at each pair of values of two.

    `partial_dependence` returns it.

    Parameters
    ----------
    columns : tuple of str
        The names of the one or two columns.
    values : ndarray, or a tuple of two
        The grid of each column, as numbers, levels, durations or local times.
    mean : ndarray of shape (n_values,) or (n_first, n_second)
        The mean prediction over the rows. If there are several `targets`, they add a last axis.
    individual : ndarray or None
        The prediction for each row, which adds a first axis to `mean`, if that was asked for.
    targets : tuple of str
        What is predicted, such as "probability of yes".
    """

    __module__ = "fastbag"  # Pickles refer to the class by its public name.
    columns: tuple[str, ...]
    values: Any
    mean: F64
    individual: F64 | None
    targets: tuple[str, ...]

    def plot(self, ax: Any = None) -> Any:
        """Draw the mean over any individual curves, or for two columns a heat map.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from fastbag.plots import partial_dependence as plots  # Matplotlib is slow to import.

        if len(self.columns) == 1:
            [name] = self.columns
            return plots.plot_curve(ax, name, self.values, self.mean, self.individual, self.targets)
        if len(self.targets) > 1:
            raise ValueError("A heat map shows one class or output. Choose it with target=.")
        return plots.plot_surface(ax, self.columns, self.values, self.mean, self.targets[0])


def partial_dependence(
    model: FittedModel,
    X: EncodedX,
    positions: list[int],
    grids: Sequence[F64],
    n_jobs: int | None,
    *,
    target: Any = None,
    individual: bool = False,
    report: Progress = report_nothing,
) -> PartialDependence:
    """Return the dependence on the input columns at `positions`, over their encoded `grids`."""
    schema, explained, n_rows = model.schema, model.outputs.explained(target), X.shape[0]
    points = np.stack(np.meshgrid(*grids, indexing="ij"), axis=-1).reshape(-1, len(grids))
    sums, curves = np.zeros((len(points), len(explained))), None
    if individual:
        advice = "Use fewer rows, or a smaller grid_resolution."
        require_memory(n_rows * sums.nbytes, "There is a curve for each row", advice, WORKING_SHARE)
        curves = np.empty((n_rows, *sums.shape))
    X = as_csr(X) if sparse.issparse(X) else schema.without_derived(X)
    width = X.nnz // n_rows + len(grids) if isinstance(X, sparse.csr_array) else schema.n_features
    size = _CELLS_PER_BATCH // (width + model.outputs.n_values) + 1
    for rows in slices(n_rows, max(size // len(points), 1)):
        for part in slices(len(points), size):
            changed = schema.with_derived(_at_points(X[rows], positions, points[part]))
            means = model.means(changed, n_jobs)[:, list(explained)]
            means = means.reshape(rows.stop - rows.start, -1, len(explained))
            sums[part] += means.sum(axis=0)
            if curves is not None:
                curves[rows, part] = means
        report(rows.stop - rows.start)
    shape = (*map(len, grids), *([len(explained)] if len(explained) > 1 else []))
    values = [schema.column(k).decode(grid) for k, grid in zip(positions, grids, strict=True)]
    return PartialDependence(
        columns=tuple(schema.column_names()[position] for position in positions),
        values=values[0] if len(values) == 1 else tuple(values),
        mean=sums.reshape(shape) / n_rows,
        individual=None if curves is None else curves.reshape(n_rows, *shape),
        targets=tuple(map(model.outputs.describe_value, explained.values())),
    )


def _at_points(X: EncodedX, positions: list[int], points: F64) -> EncodedX:
    """Return each row once for each point, with the point's values in the columns `positions`."""
    cells = np.tile(points, (X.shape[0], 1))
    if isinstance(X, np.ndarray):
        repeated = X.astype(np.result_type(X, np.float64)).repeat(len(points), axis=0)
        repeated[:, positions] = cells
        return repeated
    X = X.copy()
    X.data[np.isin(X.indices, positions)] = 0
    indices = np.tile(positions, len(cells)), np.arange(len(cells) + 1) * len(positions)
    new = sparse.csr_array((cells.ravel(), *indices), shape=(len(cells), X.shape[1]))
    return as_csr(X[np.arange(X.shape[0]).repeat(len(points))] + as_csr(new))


def make_grids(
    schema: Schema, X: EncodedX, positions: list[int], given: Sequence[Any], resolution: int | None
) -> list[F64]:
    """Return each column's encoded grid: the values that are `given`, or else some from X."""
    if len(positions) not in _RESOLUTIONS:
        raise ValueError(f"Partial dependence takes one or two columns, not {len(positions)}.")
    if not isinstance(given, Sized) or len(given) != len(positions):
        raise ValueError("For two columns, values takes a pair: the values of each, or None.")
    if X.dtype.kind not in "biuf":
        raise ValueError(
            "This model passes text to its members, so use sklearn.inspection.partial_dependence."
        )
    grids = []
    for position, values in zip(positions, given, strict=True):
        column, name = schema.column(position), schema.column_names()[position]
        if column.kind in (ID, EMPTY):
            cause = "an id" if column.kind == ID else "empty"
            raise ValueError(f'The model does not use "{name}", which was {cause} in training.')
        if values is not None:
            grids.append(_encode(name, column, values))
            continue
        cells = X[:, position] if isinstance(X, np.ndarray) else as_csr(X)[:, [position]].toarray()
        if not len(present := np.sort(cells[np.isfinite(cells)].astype(np.float64))):
            raise ValueError(f'X has no known value in "{name}" to make a grid from. Pass values.')
        n_points = resolution or _RESOLUTIONS[len(positions)]
        grids.append(_default_grid(column, position in schema.categorical, present, n_points))
    check_limit(math.prod(map(len, grids)), MAX_GRID_POINTS, "grid points")
    return grids


def _encode(name: str, column: Column, values: Any) -> F64:
    array: Array = np.asarray(values)
    if array.ndim != 1 or not len(array):
        raise ValueError(f'values needs a list of one or more values of "{name}".')
    cells = Cells.from_array(array.astype(object) if array.dtype.kind in "US" else array)
    grid = CellReader(lambda: [(name, cells)], ParseOptions(), [column]).encode(name, cells, column)
    if not (is_known := np.isfinite(grid)).all():
        raise ValueError(f'The model knows no value "{array[~is_known][0]}" of "{name}".')
    return grid


def _default_grid(column: Column, is_categorical: bool, present: F64, resolution: int) -> F64:
    """Return the distinct values among the sorted `present` ones, or if many an even grid."""
    distinct, counts = np.unique(present, return_counts=True)
    if column.kind == TEXT or is_categorical:  # A value between two levels would be a new one.
        codes = np.sort(distinct[np.argsort(-counts, kind="stable")[:resolution]])
        return codes if column.ordered else codes[column.decode(codes).argsort()]
    if len(distinct) < resolution:
        return distinct
    position = _plotting_position()
    ranks = _PERCENTILES * (len(present) + 1 - 2 * position) + position - 1
    lowest, highest = np.interp(ranks, np.arange(len(present)), present)
    if lowest == highest:  # Nearly all rows have one value, so only the others can show an effect.
        lowest, highest = distinct[[0, -1]]
    grid = np.linspace(lowest, highest, resolution)
    if column.kind in (TIME, DURATION):  # Between daily rows, say, lie times of day that none has.
        return np.unique(distinct[np.searchsorted(distinct, grid).clip(max=len(distinct) - 1)])
    return grid


@functools.cache
def _plotting_position() -> float:
    """Return the constant that defines a percentile, as the installed scikit-learn's grids have it.

    That was Cunnane's (1978) up to release 1.9, and is NumPy's default since.
    """
    return 0.4 if metadata.version("scikit-learn").startswith("1.9.") else 1.0
