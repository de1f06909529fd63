"""Convert slices of a matrix's rows to the blocks that the traversal kernels read."""

import math

import numpy as np

from fastbag.data.arrays import EncodedX, as_matrix, float_type, readonly
from fastbag.data.nonzeros import as_csr, sparse_matrix
from fastbag.kernels.layout import I64, Array
from fastbag.kernels.matrix import SparseMatrix
from fastbag.kernels.traversal import row_blocks
from fastbag.kernels.traversal.row_blocks import DenseBlock, RowBlock, SparseBlock
from fastbag.kernels.traversal.top_levels import COLUMN_LANES, N_POSITIONS, TOP_LEVELS
from fastbag.kernels.traversal.zero_paths import allocate_zero_paths, transpose
from fastbag.kernels.vectors.lanes import LANES
from fastbag.kernels.vectors.memory import aligned_empty

_MAX_BLOCK_CELLS = 1 << 22
_BLOOM_FILTER_BYTES = row_blocks.BLOOM_FILTER_WORDS * np.uint32().itemsize
_NO_TREES = np.empty(0, np.int64)

# The cost of a transposition, as the number of steps from a node to its child that must get faster
# to repay it. Chosen on the prediction benchmarks in benchmarks/test_forests.py.
_COST_OF_BLOCK, _COST_OF_CELL = 20_000, 6
# Chosen on the sparse workloads in benchmarks/options.py, at densities from 0.01% to 40%.
_COST_OF_NON_ZERO = 12
_MIN_DENSITY_TO_EXPAND = 0.04


class RowBlocks:
    """Converts X one block at a time, so that it is never made dense or transposed whole.

    Given the `depths` of the trees, it chooses the form in which they are fastest:

    - A block that can be read by columns speeds up the top of each tree, but needs a transposition.
    - Sparse X that is neither very sparse nor very wide is expanded to dense blocks.

    Attributes
    ----------
    row_size
        The number of cells in a dense row, or roughly the mean number in a sparse row.
    n_levels
        The sum of the trees' depths.
    max_rows
        The number of rows up to which a block's memory stays small.
    """

    def __init__(self, X: EncodedX, depths: I64 = _NO_TREES) -> None:
        self._X, self._sparse = X, None
        self._n_features = self.row_size = X.shape[1]
        self.n_levels = int(depths.sum())
        self._n_top_levels = min(self.n_levels, len(depths) * TOP_LEVELS)
        if not isinstance(X, np.ndarray):
            self._X, n_non_zeros = as_csr(X), X.nnz // X.shape[0] + 1
            if self._n_features > min(n_non_zeros / _MIN_DENSITY_TO_EXPAND, self.n_levels):
                self._sparse, self.row_size = sparse_matrix(self._X), n_non_zeros
        cells_per_row = self.row_size if self._sparse is None else _BLOOM_FILTER_BYTES
        self.max_rows: int = max(_MAX_BLOCK_CELLS // cells_per_row, 1)

    def __getitem__(self, rows: slice) -> RowBlock:
        if self._sparse is not None:
            starts = self._sparse.starts[rows.start : rows.stop + 1]
            return self._sparse_block(self._sparse._replace(starts=starts))
        X = self._X[rows]
        return self._dense_block(X if isinstance(X, np.ndarray) else X.toarray())

    def _dense_block(self, X: Array) -> DenseBlock:
        (n_rows, n_features), top_nodes = X.shape, np.empty(N_POSITIONS, np.uint32)
        is_column_major = X.strides[0] < X.strides[1]  # Then it is rows that need a transposition.
        is_repaid = _COST_OF_BLOCK + X.size * _COST_OF_CELL <= n_rows * self._n_top_levels
        if n_rows < COLUMN_LANES or not (is_column_major or is_repaid):
            return DenseBlock(as_matrix(X).reshape(-1), n_features, n_features, 1, top_nodes)
        # An odd number of vectors. A power of two would map a row's cells to one set of the cache.
        stride = (math.ceil(n_rows / LANES) | 1) * LANES
        cells = aligned_empty(n_features * stride + COLUMN_LANES, float_type(X))
        cells[:-COLUMN_LANES].reshape(n_features, stride)[:, :n_rows] = X.T
        return DenseBlock(readonly(cells), n_features, 1, stride, top_nodes)

    def _sparse_block(self, X: SparseMatrix) -> SparseBlock:
        n_rows, n_non_zeros = len(X.starts) - 1, int(X.starts[-1] - X.starts[0])
        is_repaid = self._n_features + n_non_zeros * _COST_OF_NON_ZERO <= n_rows * self.n_levels
        if is_repaid and self._n_features <= _MAX_BLOCK_CELLS:
            columns = _allocate_sparse(self._n_features + 1, n_non_zeros)
            transpose(X, columns)
        else:
            columns = _allocate_sparse(0, 0)
        filters = np.zeros((n_rows, row_blocks.BLOOM_FILTER_WORDS), np.uint32)
        row_blocks.fill_bloom_filters(X, filters)
        return SparseBlock(X, filters, columns, allocate_zero_paths(n_rows))


def _allocate_sparse(n_starts: int, n_non_zeros: int) -> SparseMatrix:
    starts = np.zeros(n_starts, np.int64)
    return SparseMatrix(starts, np.empty(n_non_zeros, np.int32), np.empty(n_non_zeros))
