"""A validated training set, which any number of fits can share."""

import threading
import zlib
from typing import Any

import numpy as np

from fastbag.engine.arrays import MAX_FEATURES, as_matrix, check_limit, frozen
from fastbag.engine.ranking import rank_columns
from fastbag.estimators.schema import Schema
from fastbag.estimators.targets import Outputs, read_y
from fastbag.kernels.layout import I32, Array


class Training:
    """X as a matrix, y as given and as encoded `targets`, and the ranks once they are asked for."""

    def __init__(self, schema: Schema, X: Any, outputs: Outputs, y: Array) -> None:
        self.schema, self.X, self.outputs, self.y = schema, X, outputs, y
        self.targets = frozen(outputs.encode(y), np.float64)
        self.checksum = zlib.crc32(self.targets.data)
        self._ranks: I32 | None = None
        self._ranking = threading.Lock()

    @classmethod
    def read(cls, X: Any, y: Any, classes: bool, raw_text: bool) -> "Training":
        schema, matrix = Schema.learn(X, raw_text)
        return cls(schema, matrix, *Outputs.learn(y, matrix.shape[0], classes))

    @classmethod
    def read_more(cls, X: Any, y: Any, schema: Schema, outputs: Outputs, owner: str) -> "Training":
        """Read rows for a model that has already learned its columns and classes."""
        matrix = schema.encode(X, owner)
        training = cls(schema, matrix, outputs, read_y(y, matrix.shape[0], bool(outputs.classes)))
        if outputs.classes and (training.targets < 0).any():
            label = training.y[training.targets < 0].tolist()[0]
            raise ValueError(f"y holds the class {label!r}, which the model was not fitted on.")
        return training

    def ranked(self, n_jobs: int | None) -> tuple[Array, I32]:
        """Return X in the form that kernels take, and its ranks."""
        with self._ranking:
            if self._ranks is None:
                check_limit(self.X.shape[1], MAX_FEATURES, "features")
                self.X = as_matrix(self.X)
                self._ranks = rank_columns(self.X, n_jobs)
            return self.X, self._ranks
