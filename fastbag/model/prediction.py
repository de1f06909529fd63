"""Run the traversal kernels on a matrix, with its rows divided into blocks among threads.

Each row is handled by one thread, which adds up the trees in their order. So the result has the
same bits for any number of threads.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse

from fastbag.data.arrays import EncodedX, as_matrix, slices
from fastbag.data.nonzeros import as_csr, sparse_matrix
from fastbag.kernels.layout import F64, I64
from fastbag.kernels.nodes import TraversalArrays
from fastbag.kernels.traversal import predict, row_blocks
from fastbag.kernels.traversal.row_blocks import BLOOM_FILTER_BITS, RowBlock
from fastbag.kernels.traversal.traverse import allocate_traversal
from fastbag.parallel.threads import MIN_PARALLEL_STEPS, map_threads, resolve_n_jobs

# Chosen on the prediction benchmarks in benchmarks/test_forests.py.
_FEW_ROWS = 24  # With fewer rows, each row traverses several trees at once.
_TREES_AT_ONCE = 64
_LEVELS_PER_STEP = 4  # A tree level is quicker than a step of a fit, and few rows reach the last.
_SMALL_FOREST_NODES = 1 << 15
_SMALL_FOREST_BATCH_ROWS = 256
_MAX_BLOCK_ROWS = 1 << 15
_MAX_BLOCK_CELLS = 1 << 22


class RowBlocks:
    """Converts slices of a matrix's rows to the form that the traversal kernels read.

    Dense X is converted one block at a time, so it is never copied whole. In a block of sparse X,
    each row gets a Bloom filter of the features that it has, which lets the kernels skip most
    searches for a feature that is zero.

    Attributes
    ----------
    row_size
        The number of cells in a dense row, or roughly the mean number in a sparse row.
    max_rows
        The number of rows up to which a block's memory stays small.
    """

    def __init__(self, X: EncodedX) -> None:
        self._X = X
        self._sparse = sparse_matrix(as_csr(X)) if sparse.issparse(X) else None
        self.n_rows: int = X.shape[0]
        self.row_size: int = X.shape[1] if isinstance(X, np.ndarray) else X.nnz // X.shape[0] + 1
        cells_per_row = self.row_size if self._sparse is None else BLOOM_FILTER_BITS // 8
        self.max_rows = max(_MAX_BLOCK_CELLS // cells_per_row, 1)

    def __getitem__(self, rows: slice) -> RowBlock:
        if self._sparse is None:
            return row_blocks.DenseBlock(as_matrix(self._X[rows]).reshape(-1), self.row_size)
        starts = self._sparse.starts[rows.start : rows.stop + 1]
        bits = np.zeros((len(starts) - 1, BLOOM_FILTER_BITS), bool)
        features = self._sparse.features[starts[0] : starts[-1]]
        bits[np.repeat(np.arange(len(bits)), np.diff(starts)), features % BLOOM_FILTER_BITS] = True
        filters = np.packbits(bits, axis=1, bitorder="little")
        return row_blocks.SparseBlock(self._sparse._replace(starts=starts), filters)


def add_predictions(trees: TraversalArrays, X: EncodedX, sums: F64, n_jobs: int | None) -> None:
    """Add each tree's predictions to the (n_rows, n_values) array `sums`, in tree order.

    The kernel takes a batch of rows through one tree after another. So it reads the rows once for
    each tree, and a tree once for each batch. A small forest gets small batches, which stay in the
    CPU's cache beside it. A large forest must be fetched anew for each batch, and gets large ones.
    """
    if len(sums) < _FEW_ROWS and isinstance(X, np.ndarray):
        workspace = np.empty(_TREES_AT_ONCE, np.uint32)
        predict.add_trees_for_few_rows(trees, as_matrix(X), workspace, sums)
        return
    is_small = trees.ends[-1] - trees.roots[0] <= _SMALL_FOREST_NODES
    batch_rows = _SMALL_FOREST_BATCH_ROWS if is_small else _MAX_BLOCK_ROWS

    def add(rows: slice, block: RowBlock) -> None:
        workspace = allocate_traversal(min(rows.stop - rows.start, batch_rows))
        predict.add_trees(trees, block, workspace, sums[rows])

    _for_each_block(add, trees, RowBlocks(X), n_jobs)


def find_leaves(trees: TraversalArrays, X: EncodedX, n_jobs: int | None) -> I64:
    """Return the (n_rows, n_trees) leaves that the rows reach, numbered within each tree."""
    leaves = np.empty((X.shape[0], len(trees.roots)), np.int64)

    def find(rows: slice, block: RowBlock) -> None:
        predict.find_leaves(trees, block, allocate_traversal(rows.stop - rows.start), leaves[rows])

    _for_each_block(find, trees, RowBlocks(X), n_jobs)
    return leaves


def _for_each_block(
    run: Callable[[slice, RowBlock], None], trees: TraversalArrays, X: RowBlocks, n_jobs: int | None
) -> None:
    """Call `run(rows, block)` for every block of X, on threads if there is enough work."""
    size = min(_MAX_BLOCK_ROWS, X.max_rows)
    steps = X.n_rows * (int(trees.depths.sum()) + X.row_size) // _LEVELS_PER_STEP
    if steps >= MIN_PARALLEL_STEPS:  # Give every thread the same number of blocks.
        n_jobs = resolve_n_jobs(n_jobs)
        blocks_per_thread = math.ceil(X.n_rows / (size * n_jobs))
        size = math.ceil(X.n_rows / (blocks_per_thread * n_jobs))
    map_threads(lambda rows: run(rows, X[rows]), slices(X.n_rows, size), n_jobs, steps)
