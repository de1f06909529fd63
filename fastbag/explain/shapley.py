"""Exact path-dependent SHAP values of a model, by TreeSHAP (Lundberg et al., 2020).

The players are the input columns, each together with the features that are derived from it. A
difference of two columns is a player of its own, whose value is then divided equally between them.
`kernels/statistics/shapley.py` derives the algorithm. This module chooses its quadrature, and
divides the rows among threads.

SHAP values are linear in the model, so those of a weighted sum of trees are the same sum of theirs.
In a linear term, whose features are centred, a feature's value is simply its own summand.
"""

import functools
import math
from itertools import product

import numpy as np

from fastbag.data.arrays import EncodedX, as_matrix, readonly, slices
from fastbag.kernels.layout import F64, U8
from fastbag.kernels.statistics.shapley import ShapTree, Subtrees, add_shap_values, allocate_path
from fastbag.kernels.vectors.lanes import LANES
from fastbag.kernels.vectors.memory import aligned_zeros
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest
from fastbag.parallel.progress import Progress, report_nothing
from fastbag.parallel.threads import map_threads, new_cancel_flag, resolve_n_jobs

_BLOCK_ROWS = 256  # Chosen on benchmarks/test_explaining.py.
_MAX_FLOATS = 1 << 23  # The limit on a thread's workspace. Very deep trees get smaller blocks.
_POINTS_PER_PASS = 32  # A deep tree takes several passes, so that memory is linear in its depth.


def expected_values(model: FittedModel) -> F64:
    """Return the base value of each output or class: the prediction when no column is known."""
    line, total = model.linear_calibration, np.zeros(model.outputs.n_values)
    for members, weight, _ in model.components("expected_value_"):
        total += weight * len(members.trees) / len(members) * members.trees.mean_of_leaves()
        total += weight / len(members) * sum(term.intercepts for term in members.linear_terms)
    return line.intercepts + line.slopes * total


def shap_values(
    model: FittedModel,
    X: EncodedX,
    n_jobs: int | None,
    report: Progress = report_nothing,
) -> F64:
    """Return the SHAP values, with the shape (n_rows, n_columns, n_values).

    `report` is called with the number of rows in each finished block, to show progress.
    """
    components, schema, cancel = model.components("shap_values"), model.schema, new_cancel_flag()
    forests = [component.members.trees for component in components]
    n_rows, depth = X.shape[0], max(int(forest.depths.max()) for forest in forests)
    X = X if isinstance(X, np.ndarray) else X.tocsr()
    values = np.zeros((n_rows, schema.n_columns, model.outputs.n_values))
    n_points = min(_count_points(depth, schema.n_features), _POINTS_PER_PASS)
    floats_per_row = 2 * depth * n_points + schema.n_features * (1 + 2 * model.outputs.n_values)
    max_rows = min(_BLOCK_ROWS, _MAX_FLOATS // floats_per_row + 1)
    rows_per_thread = math.ceil(n_rows / resolve_n_jobs(n_jobs))
    blocks = slices(n_rows, _pad_to_lanes(min(rows_per_thread, max_rows)))

    def explain(rows: slice) -> None:
        block = as_matrix(X[rows])
        for members, weight, _ in components:
            sums = _explain_block(model, members.trees, block, n_points, cancel)
            for term in members.linear_terms:
                sums[term.features] += term.contributions(block).swapaxes(0, 1)
            sums = schema.sum_by_column(sums).swapaxes(0, 1)
            values[rows] += sums * (model.linear_calibration.slopes * weight / len(members))
        report(rows.stop - rows.start)

    map_threads(explain, blocks, n_jobs, n_rows * sum(f.n_nodes for f in forests), cancel)
    return values


def _explain_block(model: FittedModel, forest: Forest, X: F64, max_points: int, cancel: U8) -> F64:
    """Return the (n_features, n_rows, n_values) SHAP values, summed over some of a model's trees.

    A feature that is not a player of its own gets zeros. With two classes, only the second is
    computed. The values of the first are its negatives.
    """
    n_features, differences = model.schema.n_features, list(model.schema.differences())
    players, n_rows = model.schema.feature_sources(), _pad_to_lanes(len(X))
    players[differences], n_players = differences, model.schema.n_columns + len(differences)
    cells = aligned_zeros(X.shape[1], n_rows)
    cells[:, : len(X)] = X.T
    sums = aligned_zeros(forest.n_values, n_features, n_rows)
    max_nodes = np.diff(forest.starts).max()
    subtrees = Subtrees(np.empty(max_nodes), np.empty(max_nodes, bool))
    path = allocate_path(int(forest.depths.max()), max_points, n_features, n_rows)
    is_binary = model.outputs.is_binary
    for index, depth in enumerate(forest.depths.tolist()):
        arrays = forest.traversal_arrays(slice(index, index + 1))
        passes = _quadrature(_count_points(depth, n_players))
        for value_index, points in product([1] if is_binary else range(forest.n_values), passes):
            if cancel[0]:
                raise InterruptedError("The explanation was cancelled.")
            tree = ShapTree(arrays, forest.weights, players, *points)
            add_shap_values(tree, value_index, subtrees, cells, path, sums[value_index])
    if is_binary:
        sums[0] -= sums[1]
    return sums.transpose(1, 2, 0)[:, : len(X)]


def _pad_to_lanes(count: int) -> int:
    """Round a count up to a multiple of the number of SIMD lanes."""
    return math.ceil(count / LANES) * LANES


def _count_points(depth: int, n_players: int) -> int:
    """Return the number of Gauss-Legendre points that make a tree's integrals exact in float64.

    n points are exact for polynomials of degree below 2n. For a product of d linear factors that
    stay between 0 and 1, the error is also within a small multiple of exp(-2n²/d), by the usual
    bound on a Bernstein ellipse. From a degree of 96 on, it takes fewer points to bring that bound
    below 1e-20 than to be exact.
    """
    degree = min(depth, n_players)
    return max(math.ceil(min(degree / 2, math.sqrt(24 * degree))), 1)


@functools.lru_cache(256)
def _quadrature(n_points: int) -> list[tuple[int, F64, F64]]:
    """Divide the Gauss-Legendre rule on [0, 1] into passes over a tree.

    Each pass has its number of points, the points and their weights, padded to a multiple of eight.
    """
    points, weights = np.polynomial.legendre.leggauss(n_points)
    passes = []
    for part in slices(n_points, _POINTS_PER_PASS):
        count = part.stop - part.start
        padded = np.pad([points[part], weights[part]], [(0, 0), (0, -count % LANES)])
        passes.append((count, readonly((padded[0] + 1) / 2), readonly(padded[1] / 2)))
    return passes
