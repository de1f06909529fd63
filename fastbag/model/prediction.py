"""Walk the rows of a matrix down some trees, a block to a thread."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastbag.data.arrays import as_matrix, spans
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.nodes import Paths
from fastbag.kernels.walking import predict
from fastbag.kernels.walking.walk import GROUP, allocate_work
from fastbag.parallel.threads import SMALL_JOB, count_jobs, map_threads

_FEW_ROWS = 24  # Fewer would leave most of a group idle.
# Chosen on the prediction benchmarks in benchmarks/test_forests.py.
_MIN_BATCH = 2 * GROUP
_CACHED_CELLS = 1 << 12
_NODES_PER_BATCH_ROW = 4
_BLOCK_ROWS = 1 << 13
MAX_BLOCK_CELLS = 1 << 22


def add_predictions(paths: Paths, tree_size: int, X: Any, sums: F64, n_jobs: int | None) -> None:
    """Add each tree's predictions to `sums`, in tree order. A tree has about `tree_size` nodes."""
    if len(sums) < _FEW_ROWS:
        predict.add_for_few_rows(paths, as_matrix(X), np.empty(GROUP, np.uint32), sums)
        return
    # Rows are read once per tree, and a tree once per batch of rows. Small trees leave the
    # cache to the rows; large ones are worth fetching only for many rows.
    batch = max(_CACHED_CELLS // X.shape[1], tree_size // _NODES_PER_BATCH_ROW, _MIN_BATCH) & -GROUP

    def add(rows: slice, cells: Array) -> None:
        work = allocate_work(min(batch, rows.stop - rows.start))
        predict.add_trees(paths, cells, work, sums[rows])

    _each_block(add, X, max(batch, _BLOCK_ROWS), int(paths.depths.sum()), n_jobs)


def find_leaves(paths: Paths, X: Any, n_jobs: int | None) -> I64:
    leaves = np.empty((X.shape[0], len(paths.roots)), np.int64)

    def find(rows: slice, cells: Array) -> None:
        predict.find_leaves(paths, cells, allocate_work(rows.stop - rows.start), leaves[rows])

    _each_block(find, X, _BLOCK_ROWS, int(paths.depths.sum()), n_jobs)
    return leaves


def _each_block(
    action: Callable[[slice, Array], None], X: Any, size: int, levels: int, n_jobs: int | None
) -> None:
    """Call `action` with blocks of X as flat floats. Only a block at a time is ever converted."""
    n_rows, n_features = X.shape
    size = max(min(size, MAX_BLOCK_CELLS // n_features), 1)
    steps = n_rows * (levels + n_features)
    if steps >= SMALL_JOB:  # Give every thread the same number of blocks.
        n_jobs = count_jobs(n_jobs)
        size = -(-n_rows // (-(-n_rows // (size * n_jobs)) * n_jobs))
    blocks = spans(n_rows, size)
    map_threads(lambda rows: action(rows, as_matrix(X[rows]).reshape(-1)), blocks, n_jobs, steps)
