"""Validated features and targets, which any number of fits can share."""

import copy
import zlib

import numpy as np
from scipy import sparse

from fastbag.data.arrays import MAX_CLASSES, EncodedX, check_limit, readonly
from fastbag.data.features import Features, take_encoded_rows
from fastbag.data.outputs import Outputs
from fastbag.data.schema import Schema
from fastbag.kernels.layout import I64, Array


class Dataset:
    """Features and targets. Datasets with other targets can share the features, and so the ranks.

    `y` has shape (rows, outputs) and holds what the user gave. `targets` is the same as float64,
    with class labels replaced by their indices.
    """

    def __init__(self, features: Features, outputs: Outputs, y: Array) -> None:
        check_limit(sum(map(len, outputs.classes)), MAX_CLASSES, "classes")
        self.features, self.outputs, self.y = features, outputs, y
        self.n_rows: int = features.X.shape[0]
        self.targets = readonly(outputs.encode(y, self.n_rows), np.float64)
        if outputs.classes and (self.targets < 0).any():
            label = y[self.targets < 0].tolist()[0]
            raise ValueError(f"y holds the class {label!r}, which the model was not fitted on.")
        self.checksum = zlib.crc32(self.targets.data)

    @property
    def schema(self) -> Schema:
        return self.features.schema

    @property
    def X(self) -> EncodedX:
        return self.features.X

    @property
    def n_features(self) -> int:
        return self.X.shape[1]

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.X))

    def with_features(self, schema: Schema, X: EncodedX) -> "Dataset":
        """Return the same rows and targets under another encoding of the features."""
        dataset = copy.copy(self)
        dataset.features = Features(schema, X)
        return dataset

    def take(self, rows: I64) -> "Dataset":
        """Return a subset of the rows, under the same schema and with the same classes."""
        X = take_encoded_rows(self.X, rows)
        if X is self.X:
            return self
        return Dataset(Features(self.schema, X), self.outputs, self.y[rows])
