"""The features of a training set, which are ranked once for any number of fits and targets."""

import threading
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastbag.data import arrays, nonzeros
from fastbag.data.arrays import EncodedX, as_matrix, dense_matrix, readonly
from fastbag.data.binning import bin_columns
from fastbag.data.nonzeros import as_csr, sparse_matrix
from fastbag.data.ranking import as_rank_rows, list_categories, rank_columns
from fastbag.data.schema import Schema
from fastbag.kernels.growing.boosting.histograms import BinnedColumns
from fastbag.kernels.layout import I64, RankTiles
from fastbag.kernels.matrix import DenseMatrix, Matrix
from fastbag.kernels.ranking.rank_rows import RankRows
from fastbag.kernels.splitters.level_table import NO_CATEGORIES, Categories
from fastbag.kernels.splitters.sparse.entries import SparseRanks
from fastbag.parallel.memory import WORKING_SHARE, require_memory

_BYTES_PER_BINNED_CELL = 25  # X by rows and by columns, with its ranks, its order and its bins.


class RankedFeatures(NamedTuple):
    """X in the form that the tree grower reads."""

    X: Matrix
    ranks: RankTiles | SparseRanks | None  # Random thresholds on dense X need none.
    n_features: int
    categories: Categories = NO_CATEGORIES


class Features:
    """An encoded matrix and its schema. Its ranks are computed on first use, and then kept."""

    def __init__(self, schema: Schema, X: EncodedX) -> None:
        self.schema, self.X = schema, X
        self._ranked: dict[bool, RankedFeatures] = {}
        self._rank_rows: list[RankRows | None] = []  # Empty until they are computed.
        self._binned_columns: BinnedColumns | None = None
        self._lock = threading.Lock()

    def ranked(self, n_jobs: int | None, best_splits: bool = True) -> RankedFeatures:
        """Return X for a grower that looks for the best splits, or else for random ones."""
        best_splits |= bool(self.schema.categorical)  # Levels are known by their ranks.
        with self._lock:
            if best_splits not in self._ranked:
                self._ranked[best_splits] = self._rank(n_jobs, best_splits)
            return self._ranked[best_splits]

    @property
    def has_ranks(self) -> bool:
        return True in self._ranked

    @property
    def has_rank_rows(self) -> bool:
        return bool(self._rank_rows)

    def rank_rows(self, n_jobs: int | None) -> RankRows | None:
        """Return the ranks in the form that the Gini grower reads, if X has such a form."""
        X, tiles, *_ = self.ranked(n_jobs)
        with self._lock:
            if not self._rank_rows:
                if isinstance(X, DenseMatrix) and isinstance(tiles, RankTiles):
                    self._rank_rows.append(as_rank_rows(tiles, X, n_jobs))
                else:
                    self._rank_rows.append(None)
            return self._rank_rows[0]

    def binned_columns(self, n_jobs: int | None) -> BinnedColumns:
        """Return X in the form that boosting reads, which is dense even if X is sparse."""
        n_rows, n_features = self.X.shape
        if self._binned_columns is None:
            require_memory(
                n_rows * n_features * _BYTES_PER_BINNED_CELL,
                "Boosting sorts a dense copy of X",
                "Use fewer rows or columns, or a forest.",
                WORKING_SHARE,
            )
        tiles = self.ranked(n_jobs).ranks
        with self._lock:
            if self._binned_columns is None:
                X = as_matrix(self.X)
                ranks = tiles.ranks if isinstance(tiles, RankTiles) else rank_columns(X, n_jobs)
                self._binned_columns = bin_columns(X, ranks, bool(self.schema.categorical), n_jobs)
            return self._binned_columns

    def _rank(self, n_jobs: int | None, best_splits: bool) -> RankedFeatures:
        n_rows, n_features = self.X.shape
        arrays.check_limit(n_features, arrays.MAX_FEATURES, "features")
        if not sparse.issparse(self.X):
            self.X = as_matrix(self.X)  # Later users of X then need not convert it again.
        X, categorical = self.X, self.schema.categorical
        if sparse.issparse(X) or (
            not categorical and nonzeros.is_sparse_splitter_faster(X, best_splits)
        ):
            nonzeros.check_large_integers(X)
            csr = as_csr(X)
            return RankedFeatures(sparse_matrix(csr), nonzeros.rank_entries(csr), n_features)
        if not best_splits:
            arrays.check_finite(X)  # Ranking would have checked it.
            return RankedFeatures(dense_matrix(X), None, n_features)
        tiles = RankTiles(rank_columns(X, n_jobs), n_rows, n_features)
        categories = list_categories(X, tiles, categorical) if categorical else NO_CATEGORIES
        return RankedFeatures(dense_matrix(X), tiles, n_features, categories)


def as_kernel_matrix(X: EncodedX) -> Matrix:
    """Return a numeric matrix in the form whose cells kernels read one by one."""
    return sparse_matrix(as_csr(X)) if sparse.issparse(X) else dense_matrix(as_matrix(X))


def take_encoded_rows(X: EncodedX, rows: I64) -> EncodedX:
    """Return the given rows of an encoded matrix, or X itself if they are all rows in order."""
    if len(rows) == X.shape[0] and np.array_equal(rows, np.arange(len(rows))):
        return X
    return as_csr(X)[rows] if sparse.issparse(X) else readonly(X[rows])
