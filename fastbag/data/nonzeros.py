"""A matrix as its non-zeros: their one form, and their ranks."""

from typing import Any

import numpy as np
from scipy import sparse

from fastbag.data.arrays import MAX_NON_ZEROS, check_limit, infinity_in, readonly, slices
from fastbag.data.columns.column import Column
from fastbag.kernels.layout import TOP_RANK, Array
from fastbag.kernels.matrix import SparseMatrix
from fastbag.kernels.splitters.sparse.entries import SparseRanks
from fastbag.kernels.vectors.lanes import LANES

# Up to these shares of non-zeros, they are the faster way to best and to random splits
# (benchmarks/test_options.py).
_FASTER_FOR_BEST = 0.08
_FASTER_FOR_RANDOM = 0.04
_MOSTLY_ZERO = 0.03  # Below both, so that no dense search has to repeat the sparse one's draw.
_CELLS_PER_LOOK = 1 << 16


def as_csr(X: Any) -> Any:
    """Return numeric X as a CSR array of floats, with each non-zero once and in order."""
    rows = sparse.csr_array(X) if sparse.issparse(X) else _compressed(X)
    if not (rows.has_canonical_format and rows.data.all()):
        rows = rows.copy()
        rows.sum_duplicates()
        rows.eliminate_zeros()
    return rows.astype(np.float64, copy=False)


def _compressed(X: Array) -> Any:
    """SciPy takes five times as long."""
    places = np.flatnonzero(X != 0)
    starts = np.searchsorted(places, np.arange(len(X) + 1) * X.shape[1])
    return sparse.csr_array((X.take(places), places % X.shape[1], starts), X.shape)


def sparse_matrix(rows: Any) -> SparseMatrix:
    """Return the result of `as_csr` in the form that kernels read."""
    return SparseMatrix(
        readonly(rows.indptr, np.int64), readonly(rows.indices, np.int32), readonly(rows.data)
    )


def check_integers(X: Any) -> None:
    if sparse.issparse(X) and Column().merges(X.data):
        raise ValueError(
            "X holds integers so large that float64 would merge some of them. Round them to a "
            "coarser unit, or convert X to float to accept that."
        )


def is_faster_sparse(X: Array, best_splits: bool) -> bool:
    return _has_few_non_zeros(X, _FASTER_FOR_BEST if best_splits else _FASTER_FOR_RANDOM)


def is_mostly_zero(X: Any) -> bool:
    if sparse.issparse(X):
        return bool(as_csr(X).nnz <= _MOSTLY_ZERO * X.shape[0] * X.shape[1])
    return _has_few_non_zeros(X, _MOSTLY_ZERO)


def _has_few_non_zeros(X: Array, share: float) -> bool:
    """Most matrices are ruled out by their first rows."""
    left = min(share * X.size, MAX_NON_ZEROS)
    for rows in slices(len(X), max(_CELLS_PER_LOOK // X.shape[1], 1)):
        left -= np.count_nonzero(X[rows] != 0)
        if left < 0:
            return False
    return True


def rank_entries(rows: Any) -> SparseRanks:
    """Return the ranks of the result of `as_csr`."""
    n_features, count = rows.shape[1], rows.nnz
    check_limit(count, MAX_NON_ZEROS, "non-zeros")
    if (infinite := np.isinf(rows.data)).any():
        raise infinity_in(rows.indices[infinite].min())
    by_value = np.argsort(rows.data)
    ordered = rows.data[by_value]
    n_present = int(np.searchsorted(ordered, np.inf))
    is_new = ordered[:n_present] > np.append(-np.inf, ordered)[:n_present]
    values = ordered[:n_present][is_new]
    zero = int(np.searchsorted(values, 0))
    ranks = np.full(count, TOP_RANK, np.int32)
    ranks[:n_present] = np.cumsum(is_new) - (ordered[:n_present] < 0)
    # With a row for each value in order, turning to columns is a stable counting sort by feature.
    by_feature = (by_value, rows.indices[by_value], np.arange(count + 1))
    columns = sparse.csr_array(by_feature, shape=(count, n_features)).tocsc()
    by_row = np.empty(count, np.uint32)
    by_row[columns.data] = np.arange(count)
    owners = np.zeros(count + LANES, np.uint32)
    owners[by_row] = _owners(rows.indptr)
    return SparseRanks(
        starts=readonly(columns.indptr, np.int64),
        rows=readonly(owners),
        ranks=readonly(ranks[columns.indices]),
        features=readonly(_owners(columns.indptr)),
        row_starts=readonly(rows.indptr, np.int64),
        by_row=readonly(by_row),
        values=readonly(np.insert(values, zero, 0.0)),
        zero=zero,
        mostly_zero=bool(count <= _MOSTLY_ZERO * rows.shape[0] * n_features),
    )


def _owners(starts: Array) -> Array:
    return np.repeat(np.arange(len(starts) - 1, dtype=np.uint32), np.diff(starts))
