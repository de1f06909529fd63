"""The dense and the sparse form in which kernels read single cells of X.

Here and in other kernels, indices are cast to unsigned integers so that Numba emits no code to wrap
negative indices around.
"""

from typing import NamedTuple, Protocol

import numpy as np

from fastbag.kernels.jit import with_methods
from fastbag.kernels.layout import F32, F64, I32, I64
from fastbag.kernels.vectors.lanes import Lanes, gather, gather_half, load, to_lanes, where


class Matrix(Protocol):
    """Any form of X from which a kernel can read `X[row, feature]` as a float64."""

    def cell(self, row: int, feature: int) -> float: ...


@with_methods
class DenseMatrix(NamedTuple):
    """Dense X, flattened in row-major order.

    X is in `singles` if it is float32 and in `doubles` if it is float64, and the other array is
    empty. Both precisions thus have the same Numba type, and share one compiled kernel.
    """

    singles: F32
    doubles: F64
    n_features: int

    def cell(self, row: int, feature: int) -> float:
        index = np.uint64(row * self.n_features + feature)
        return float(np.float64(self.singles[index]) if len(self.singles) else self.doubles[index])

    def consecutive_cells(self, row: int, first_feature: int) -> Lanes:
        """Return a row's values of eight consecutive features, as float64."""
        index = row * self.n_features + first_feature
        if len(self.singles):
            return to_lanes(load(self.singles, index), np.float64)
        return load(self.doubles, index)

    def gather_column(self, rows: Lanes, feature: Lanes) -> Lanes:
        """Return the values of any eight rows in one feature, or in one for each, as float64."""
        indices = to_lanes(rows, np.int64) * self.n_features + feature
        if len(self.singles):
            return to_lanes(gather(self.singles, indices), np.float64)
        return gather(self.doubles, indices)

    def gather_cells(self, row: int, features: Lanes, half: bool) -> Lanes:
        """Return a row's values of any eight features, as float64.

        With `half`, only the first four are read and the other lanes are zero.
        """
        singles, doubles, at = self.singles, self.doubles, np.uint64(row * self.n_features)
        if len(singles):
            cells = gather_half(singles[at:], features) if half else gather(singles[at:], features)
            return to_lanes(cells, np.float64)
        return gather_half(doubles[at:], features) if half else gather(doubles[at:], features)


@with_methods
class SparseMatrix(NamedTuple):
    """Sparse X in compressed sparse row (CSR) format, with ascending features in each row."""

    starts: I64  # (n_rows + 1,): SciPy's `indptr`.
    features: I32
    values: F64

    def cell(self, row: int, feature: int) -> float:
        """Find a cell by binary search. It selects without branches, which would mispredict."""
        entry, count = self.starts[row], self.starts[row + 1] - self.starts[row]
        while count > 1:
            half = count >> 1
            entry = where(self.features[np.uint64(entry + half)] <= feature, entry + half, entry)
            count -= half
        is_stored = count > 0 and self.features[np.uint64(entry)] == feature
        return float(self.values[np.uint64(entry)]) if is_stored else 0.0
