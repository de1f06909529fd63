"""A validated training set, which any number of fits can share."""

import threading
import zlib
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastbag.data.arrays import (
    MAX_CLASSES,
    MAX_FEATURES,
    as_matrix,
    check_finite,
    check_limit,
    dense_matrix,
    readonly,
)
from fastbag.data.nonzeros import (
    as_csr,
    check_integers,
    is_faster_sparse,
    rank_entries,
    sparse_matrix,
)
from fastbag.data.outputs import Outputs
from fastbag.data.ranking import rank_columns
from fastbag.data.schema import Schema
from fastbag.kernels.layout import I64, Array, RankTiles
from fastbag.kernels.matrix import Matrix
from fastbag.kernels.splitters.sparse.entries import SparseRanks


class Features(NamedTuple):
    """X in the form that the grower reads."""

    X: Matrix
    ranks: RankTiles | SparseRanks | None
    n_features: int


def as_cells(X: Any) -> Matrix:
    """Return a numeric matrix in the form whose cells kernels read one by one."""
    return sparse_matrix(as_csr(X)) if sparse.issparse(X) else dense_matrix(as_matrix(X))


def take_encoded_rows(X: Any, rows: I64) -> Any:
    """Return some rows of an encoded matrix, which is not copied if they are all of it."""
    if len(rows) == X.shape[0] and np.array_equal(rows, np.arange(len(rows))):
        return X
    return as_csr(X)[rows] if sparse.issparse(X) else readonly(X[rows])


class Dataset:
    """X as a matrix, y as a table and as encoded `targets`, and the ranks once they are needed."""

    def __init__(self, schema: Schema, X: Any, outputs: Outputs, y: Array) -> None:
        check_limit(sum(map(len, outputs.classes)), MAX_CLASSES, "classes")
        self.schema, self.X, self.outputs, self.y = schema, X, outputs, y
        self.n_rows, self.n_features = X.shape
        self.targets = readonly(outputs.encode(y, self.n_rows), np.float64)
        if outputs.classes and (self.targets < 0).any():
            label = y[self.targets < 0].tolist()[0]
            raise ValueError(f"y holds the class {label!r}, which the model was not fitted on.")
        self.checksum = zlib.crc32(self.targets.data)
        self._features: dict[bool, Features] = {}
        self._ranking = threading.Lock()

    def take(self, rows: I64) -> "Dataset":
        """Return some rows, under the same schema and with the same classes."""
        X = take_encoded_rows(self.X, rows)
        return self if X is self.X else Dataset(self.schema, X, self.outputs, self.y[rows])

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.X))

    def features(self, n_jobs: int | None, ranked: bool = True) -> Features:
        """Return X for the grower. Dense X has no ranks unless they are asked for."""
        with self._ranking:
            if ranked not in self._features:
                self._features[ranked] = self._read(n_jobs, ranked)
            return self._features[ranked]

    def _read(self, n_jobs: int | None, ranked: bool) -> Features:
        check_limit(self.n_features, MAX_FEATURES, "features")
        self.X = X = self.X if self.is_sparse else as_matrix(self.X)
        if self.is_sparse or is_faster_sparse(X, ranked):
            check_integers(X)
            rows = as_csr(X)
            return Features(sparse_matrix(rows), rank_entries(rows), self.n_features)
        if not ranked:
            check_finite(X)
        tiles = RankTiles(rank_columns(X, n_jobs), *X.shape) if ranked else None
        return Features(dense_matrix(X), tiles, self.n_features)
