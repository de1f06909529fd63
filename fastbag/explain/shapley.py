"""Each input column's part in each prediction."""

import functools
import math
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from fastbag.data.arrays import as_matrix, readonly, slices
from fastbag.kernels.layout import F64, U8
from fastbag.kernels.statistics.shapley import (
    ShapTree,
    add_effects,
    allocate_channel,
    allocate_path,
)
from fastbag.kernels.vectors.lanes import LANES
from fastbag.kernels.vectors.memory import aligned
from fastbag.model.fitted import FittedModel
from fastbag.parallel.threads import count_jobs, map_threads, new_cancel_flag

_ROWS_TOGETHER = 256  # Chosen on benchmarks/test_explaining.py.
_MOST_FLOATS = 1 << 23  # Of a thread's working memory, which sets fewer rows for huge paths.
_POINTS_TOGETHER = 32  # A deep tree takes several passes, so that memory is linear in its depth.


def expected_values(model: FittedModel) -> F64:
    """Return each channel's prediction when no column is known."""
    line = model.line
    return line.intercepts + line.slopes * model.require_forest("expected_value_").mean_of_leaves()


def shap_values(
    model: FittedModel,
    X: Any,
    n_jobs: int | None,
    report: Callable[[int], Any] = lambda count: None,
) -> F64:
    """Return (rows, input columns, channels). `report` hears how many rows each step finished."""
    forest, schema, cancel = model.require_forest("shap_values"), model.schema, new_cancel_flag()
    n_rows, depth = X.shape[0], int(forest.depths.max())
    X = X if isinstance(X, np.ndarray) else X.tocsr()
    values = np.empty((n_rows, schema.n_columns, forest.n_values))
    n_points = min(_count_points(depth, schema.n_columns), _POINTS_TOGETHER)
    per_row = 2 * depth * n_points + schema.n_features + values[0].size
    size = min(-(-n_rows // count_jobs(n_jobs)), _ROWS_TOGETHER, _MOST_FLOATS // per_row + 1)

    def explain(rows: slice) -> None:
        values[rows] = _explain_block(model, as_matrix(X[rows]), cancel)
        report(rows.stop - rows.start)

    map_threads(explain, slices(n_rows, _in_lanes(size)), n_jobs, n_rows * forest.n_nodes, cancel)
    values *= model.line.slopes / len(forest)
    return values


def _explain_block(model: FittedModel, X: F64, cancel: U8) -> F64:
    """Return the sums over the trees, always in their order."""
    forest, width, n_lanes = model.require_forest("SHAP"), model.schema.n_columns, _in_lanes(len(X))
    sources, depth = model.schema.sources(), int(forest.depths.max())
    cells, effects = _zeros(X.shape[1], n_lanes), _zeros(forest.n_values, width, n_lanes)
    cells[:, : len(X)] = X.T
    channel = allocate_channel(int(np.diff(forest.starts).max()))
    path = allocate_path(depth, min(_count_points(depth, width), _POINTS_TOGETHER), width, n_lanes)
    mirrored = model.outputs.class_ends.tolist() == [2]  # What one class gains, the other loses.
    for number, own_depth in enumerate(forest.depths.tolist()):
        paths = forest.traversal_arrays(slice(number, number + 1))
        passes = _quadrature(_count_points(own_depth, width))
        for index, points in product(range(mirrored, forest.n_values), passes):
            if cancel[0]:
                raise InterruptedError("The explanation was cancelled.")
            tree = ShapTree(paths, forest.weights, sources, *points)
            add_effects(tree, index, channel, cells, path, effects[index])
    if mirrored:
        effects[0] -= effects[1]
    return effects.T[: len(X)]


def _zeros(*shape: int) -> F64:
    array = aligned(math.prod(shape)).reshape(shape)
    array[:] = 0
    return array


def _in_lanes(count: int) -> int:
    return -(-count // LANES) * LANES


def _count_points(depth: int, n_columns: int) -> int:
    """Return the quadrature points that make the integrals exact in float64.

    n points are exact for a degree below 2n. For a product of d linear factors that stay between
    0 and 1, the error is also within a small multiple of exp(-2n²/d), by the usual bound on a
    Bernstein ellipse. From a degree of 96 on, fewer points bring that below 1e-20.
    """
    degree = min(depth, n_columns)
    return max(math.ceil(min(degree / 2, math.sqrt(24 * degree))), 1)


@functools.lru_cache(256)
def _quadrature(n_points: int) -> list[tuple[int, F64, F64]]:
    """Return the number of points, the points and their weights, for each pass over a tree."""
    points, weights = np.polynomial.legendre.leggauss(n_points)
    passes = []
    for some in slices(n_points, _POINTS_TOGETHER):
        count = some.stop - some.start
        padded = np.pad([points[some], weights[some]], [(0, 0), (0, -count % LANES)])
        passes.append((count, readonly((padded[0] + 1) / 2), readonly(padded[1] / 2)))
    return passes
