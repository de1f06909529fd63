"""X in the two forms that kernels read."""

from typing import NamedTuple, Protocol

import numpy as np

from fastbag.kernels.jit import with_methods
from fastbag.kernels.layout import F32, F64, I32, I64
from fastbag.kernels.vectors.lanes import Lanes, gather, gather_half, load, to_lanes, where


class Matrix(Protocol):
    def cell(self, row: int, feature: int) -> float: ...


@with_methods
class DenseMatrix(NamedTuple):
    """Flat, and row by row."""

    singles: F32  # Of these two, one is X and one is empty.
    doubles: F64
    n_features: int

    def cell(self, row: int, feature: int) -> float:
        at = np.uint64(row * self.n_features + feature)
        return float(np.float64(self.singles[at]) if len(self.singles) else self.doubles[at])

    def next_cells(self, row: int, first: int) -> Lanes:
        """Return a row's values in eight neighbouring features."""
        at = row * self.n_features + first
        if len(self.singles):
            return to_lanes(load(self.singles, at), np.float64)
        return load(self.doubles, at)

    def chosen_cells(self, row: int, features: Lanes, half: bool) -> Lanes:
        """Return its values in any eight, or in the first `half` of those and then zeros."""
        singles, doubles, at = self.singles, self.doubles, np.uint64(row * self.n_features)
        if len(singles):
            cells = gather_half(singles[at:], features) if half else gather(singles[at:], features)
            return to_lanes(cells, np.float64)
        return gather_half(doubles[at:], features) if half else gather(doubles[at:], features)


@with_methods
class SparseMatrix(NamedTuple):
    """The non-zeros, row by row and in rising features."""

    starts: I64  # By row, and one more.
    features: I32
    values: F64

    def cell(self, row: int, feature: int) -> float:
        at, count = self.starts[row], self.starts[row + 1] - self.starts[row]
        while count > 1:
            half = count >> 1
            at = where(self.features[np.uint64(at + half)] <= feature, at + half, at)
            count -= half
        found = count > 0 and self.features[np.uint64(at)] == feature
        return float(self.values[np.uint64(at)]) if found else 0.0
