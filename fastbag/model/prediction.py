"""Walk the rows of a matrix down some trees, a block to a thread."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from fastbag.data.arrays import as_matrix, slices
from fastbag.data.nonzeros import as_csr, sparse_matrix
from fastbag.kernels.layout import F64, I64
from fastbag.kernels.nodes import TraversalArrays
from fastbag.kernels.traversal import predict
from fastbag.kernels.traversal.row_blocks import SIGNATURE_BITS, DenseBlock, RowBlock, SparseBlock
from fastbag.kernels.traversal.traverse import allocate_traversal
from fastbag.parallel.threads import SMALL_JOB, count_jobs, map_threads

# Chosen on the prediction benchmarks in benchmarks/test_forests.py.
_FEW_ROWS = 24
_TREES_TOGETHER = 64
_LEVELS_PER_STEP = 4  # A level is quicker than a step of a fit, and few rows reach the deepest.
_CACHED_NODES = 1 << 15
_CACHED_ROWS = 256
_BLOCK_ROWS = 1 << 15
_MAX_BLOCK_CELLS = 1 << 22


class RowBlocks:
    """A matrix, cut into blocks of rows. Only a block at a time of dense X is ever converted."""

    def __init__(self, X: Any) -> None:
        self._X, self._sparse = X, sparse_matrix(as_csr(X)) if sparse.issparse(X) else None
        self.n_rows: int = X.shape[0]
        self.row_size: int = X.shape[1] if self._sparse is None else X.nnz // X.shape[0] + 1
        held = self.row_size if self._sparse is None else SIGNATURE_BITS // 8
        self.most_rows = max(_MAX_BLOCK_CELLS // held, 1)

    def __getitem__(self, rows: slice) -> RowBlock:
        if self._sparse is None:
            return DenseBlock(as_matrix(self._X[rows]).reshape(-1), self.row_size)
        starts = self._sparse.starts[rows.start : rows.stop + 1]
        marks = np.zeros((len(starts) - 1, SIGNATURE_BITS), bool)
        features = self._sparse.features[starts[0] : starts[-1]]
        marks[np.repeat(np.arange(len(marks)), np.diff(starts)), features % SIGNATURE_BITS] = True
        signatures = np.packbits(marks, axis=1, bitorder="little")
        return SparseBlock(self._sparse._replace(starts=starts), signatures)


def add_predictions(paths: TraversalArrays, X: Any, sums: F64, n_jobs: int | None) -> None:
    """Add each tree's predictions to `sums`, in tree order."""
    if len(sums) < _FEW_ROWS and isinstance(X, np.ndarray):
        predict.add_for_few_rows(paths, as_matrix(X), np.empty(_TREES_TOGETHER, np.uint32), sums)
        return
    # Rows are read once per tree, and a tree once per batch of rows. A small forest leaves the
    # cache to the rows; a large one is worth fetching only for many rows.
    is_small = paths.ends[-1] - paths.roots[0] <= _CACHED_NODES

    def add(rows: slice, block: RowBlock) -> None:
        work = allocate_traversal(
            min(rows.stop - rows.start, _CACHED_ROWS if is_small else _BLOCK_ROWS)
        )
        predict.add_trees(paths, block, work, sums[rows])

    _each_block(add, RowBlocks(X), int(paths.depths.sum()), n_jobs)


def find_leaves(paths: TraversalArrays, X: Any, n_jobs: int | None) -> I64:
    leaves = np.empty((X.shape[0], len(paths.roots)), np.int64)

    def find(rows: slice, block: RowBlock) -> None:
        predict.find_leaves(paths, block, allocate_traversal(rows.stop - rows.start), leaves[rows])

    _each_block(find, RowBlocks(X), int(paths.depths.sum()), n_jobs)
    return leaves


def _each_block(
    action: Callable[[slice, RowBlock], None], X: RowBlocks, levels: int, n_jobs: int | None
) -> None:
    n_rows, size = X.n_rows, min(_BLOCK_ROWS, X.most_rows)
    steps = n_rows * (levels + X.row_size) // _LEVELS_PER_STEP
    if steps >= SMALL_JOB:  # Give every thread the same number of blocks.
        n_jobs = count_jobs(n_jobs)
        size = -(-n_rows // (-(-n_rows // (size * n_jobs)) * n_jobs))
    map_threads(lambda rows: action(rows, X[rows]), slices(n_rows, size), n_jobs, steps)
