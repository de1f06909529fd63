"""Convert X to compressed sparse rows (CSR), and rank its non-zeros for the sparse splitters."""

import numpy as np
from scipy import sparse

from fastbag.data import arrays
from fastbag.data.arrays import MAX_NON_ZEROS, EncodedX, readonly, slices
from fastbag.data.columns.column import Column
from fastbag.kernels.layout import TOP_RANK, Array
from fastbag.kernels.matrix import SparseMatrix
from fastbag.kernels.splitters.sparse.entries import SparseRanks
from fastbag.kernels.vectors.lanes import LANES

# Up to these shares of non-zeros, the sparse splitters find best and random splits faster than the
# dense ones (benchmarks/test_options.py).
_FASTER_FOR_BEST = 0.08
_FASTER_FOR_RANDOM = 0.04
_MOSTLY_ZERO = 0.03  # It must be below both: see `is_mostly_zero`.
_CELLS_PER_BLOCK = 1 << 16


def as_csr(X: EncodedX) -> sparse.csr_array:
    """Return X as a float64 CSR array with sorted indices, no duplicates and no stored zeros."""
    csr = sparse.csr_array(X) if sparse.issparse(X) else _dense_to_csr(X)
    if not (csr.has_canonical_format and csr.data.all()):
        csr = csr.copy()
        csr.sum_duplicates()
        csr.eliminate_zeros()
    csr.data = csr.data.astype(np.float64, copy=False)  # `csr.astype` would copy the indices too.
    return csr


def _dense_to_csr(X: Array) -> sparse.csr_array:
    """Convert a dense matrix. SciPy's constructor takes five times as long."""
    flat_indices = np.flatnonzero(X != 0)
    row_starts = np.searchsorted(flat_indices, np.arange(len(X) + 1) * X.shape[1])
    return sparse.csr_array((X.take(flat_indices), flat_indices % X.shape[1], row_starts), X.shape)


def sparse_matrix(csr: sparse.csr_array) -> SparseMatrix:
    """Return the result of `as_csr` in the form that kernels read."""
    row_starts, features = readonly(csr.indptr, np.int64), readonly(csr.indices, np.int32)
    return SparseMatrix(row_starts, features, readonly(csr.data))


def check_large_integers(X: EncodedX) -> None:
    """Raise if float64 would merge integers of a sparse X, whose columns cannot have offsets."""
    if sparse.issparse(X) and Column().merges_values(np.asarray(X.data)):
        raise ValueError(
            "X holds integers so large that float64 would merge some of them. Round them to a "
            "coarser unit, or convert X to float to accept that."
        )


def is_sparse_splitter_faster(X: Array, best_splits: bool) -> bool:
    """Return whether a dense X has so few non-zeros that it should be converted to CSR."""
    return _has_few_non_zeros(X, _FASTER_FOR_BEST if best_splits else _FASTER_FOR_RANDOM)


def is_mostly_zero(X: EncodedX) -> bool:
    """Return whether X is so sparse that it goes to the sparse splitters even if it is dense.

    Dense and sparse input must give the same trees. For such an X no dense splitter is ever used,
    so the sparse splitters need not sample features in the way that the dense ones do.
    """
    if sparse.issparse(X):
        return bool(as_csr(X).nnz <= _MOSTLY_ZERO * X.shape[0] * X.shape[1])
    return _has_few_non_zeros(X, _MOSTLY_ZERO)


def _has_few_non_zeros(X: Array, max_share: float) -> bool:
    """Count non-zeros block by block, since the first rows rule out most matrices."""
    allowed = min(max_share * X.size, MAX_NON_ZEROS)
    for rows in slices(len(X), max(_CELLS_PER_BLOCK // X.shape[1], 1)):
        allowed -= np.count_nonzero(X[rows] != 0)
        if allowed < 0:
            return False
    return True


def rank_entries(csr: sparse.csr_array) -> SparseRanks:
    """Rank the entries of the result of `as_csr`, and order them by feature and then by value.

    The ranks count the distinct values of all features together, including zero. NaN gets
    `TOP_RANK`. Raise if there is an infinity.
    """
    n_features, n_entries = csr.shape[1], csr.nnz
    arrays.check_limit(n_entries, MAX_NON_ZEROS, "non-zeros")
    if (is_infinite := np.isinf(csr.data)).any():
        raise arrays.infinity_error(csr.indices[is_infinite].min())
    by_value = np.argsort(csr.data)
    ascending = csr.data[by_value]
    ascending = ascending[: np.searchsorted(ascending, np.inf)]  # NaN sorts last, and is dropped.
    is_distinct = ascending > np.append(-np.inf, ascending)[:-1]
    values = ascending[is_distinct]
    zero_rank = int(np.searchsorted(values, 0))
    ranks = np.full(n_entries, TOP_RANK, np.int32)
    ranks[: len(ascending)] = np.cumsum(is_distinct) - (ascending < 0)  # This skips zero's rank.
    # Converting a matrix with one entry in each row to CSC is a stable counting sort by feature.
    # Its `data` are then the entries' positions in `csr`, and its `indices` those in `ranks`.
    one_per_row = (by_value, csr.indices[by_value], np.arange(n_entries + 1))
    csc = sparse.csr_array(one_per_row, shape=(n_entries, n_features)).tocsc()
    by_row = np.empty(n_entries, np.uint32)
    by_row[csc.data] = np.arange(n_entries)
    rows = np.zeros(n_entries + LANES, np.uint32)  # Padded for vector loads.
    rows[by_row] = _expand_indptr(csr.indptr)
    return SparseRanks(
        starts=readonly(csc.indptr, np.int64),
        rows=readonly(rows),
        ranks=readonly(ranks[csc.indices]),
        features=readonly(_expand_indptr(csc.indptr)),
        row_starts=readonly(csr.indptr, np.int64),
        row_entries=readonly(by_row),
        values=readonly(np.insert(values, zero_rank, 0.0)),
        zero_rank=zero_rank,
        mostly_zero=bool(n_entries <= _MOSTLY_ZERO * csr.shape[0] * n_features),
    )


def _expand_indptr(indptr: Array) -> Array:
    """Return the row of each entry of a CSR matrix, or the column of each entry of a CSC matrix."""
    return np.repeat(np.arange(len(indptr) - 1, dtype=np.uint32), np.diff(indptr))
