"""A validated training set, which any number of fits can share."""

import threading
import zlib
from typing import Any

import numpy as np
from scipy import sparse

from fastbag.data.arrays import MAX_CLASSES, MAX_FEATURES, as_matrix, check_limit, frozen
from fastbag.data.outputs import Outputs
from fastbag.data.ranking import rank_columns
from fastbag.data.schema import Schema
from fastbag.kernels.layout import Array, Tiles


class Dataset:
    """X as a matrix, y as a table and as encoded `targets`, and the ranks once they are needed."""

    def __init__(self, schema: Schema, X: Any, outputs: Outputs, y: Array) -> None:
        check_limit(sum(map(len, outputs.classes)), MAX_CLASSES, "classes")
        self.schema, self.X, self.outputs, self.y = schema, X, outputs, y
        self.n_rows, self.n_features = X.shape
        self.targets = frozen(outputs.encode(y, self.n_rows), np.float64)
        if outputs.classes and (self.targets < 0).any():
            label = y[self.targets < 0].tolist()[0]
            raise ValueError(f"y holds the class {label!r}, which the model was not fitted on.")
        self.checksum = zlib.crc32(self.targets.data)
        self._tiles: Tiles | None = None
        self._ranking = threading.Lock()

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.X))

    def ranked(self, n_jobs: int | None) -> tuple[Array, Tiles]:
        """Return X in the form that kernels take, and its ranks."""
        with self._ranking:
            if self._tiles is None:
                check_limit(self.n_features, MAX_FEATURES, "features")
                self.X = as_matrix(self.X)
                self._tiles = Tiles(rank_columns(self.X, n_jobs), self.n_rows, self.n_features)
            return self.X, self._tiles
