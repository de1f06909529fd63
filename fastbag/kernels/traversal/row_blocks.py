"""A block of consecutive rows of X, from which a traversal reads eight cells at a time.

The dense and the sparse form have the same methods:

rows_from(first)                  The block without its rows before `first`.
index_cells(rows, features)       An index for each of eight cells, in the block's own convention.
load_cells(rows, indices, first)  The eight cells whose rows and indices are stored in those two
                                  arrays, from position `first` on.
load_column(first, feature)       One feature of eight consecutive rows.

The indices pass through an array because loading them one by one from memory is faster than
extracting them from a vector register. Cells are always returned as float64.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import tuple_like, with_methods
from fastbag.kernels.layout import U8, U32, Array
from fastbag.kernels.matrix import SparseMatrix
from fastbag.kernels.vectors.lanes import LANES, Lanes, gather, lane_numbers, load, to_lanes, where

BLOOM_FILTER_BITS = 2048


@with_methods
class DenseBlock(NamedTuple):
    """Rows of dense X, flattened in row-major order. A cell's index is its position in `cells`."""

    cells: Array
    stride: int  # The number of features.

    def rows_from(self, first: int) -> "DenseBlock":
        return tuple_like(self, (self.cells[first * self.stride :], self.stride))

    def index_cells(self, rows: Lanes, features: Lanes) -> Lanes:
        return rows * self.stride + features

    def load_cells(self, rows: U32, indices: U32, first: int) -> Lanes:
        return to_lanes(gather(self.cells, load(indices, first)), np.float64)

    def load_column(self, first: int, feature: int) -> Lanes:
        cells = self.cells[np.uint64(first * self.stride + feature) :]
        return to_lanes(gather(cells, lane_numbers() * self.stride), np.float64)


@with_methods
class SparseBlock(NamedTuple):
    """Rows of sparse X. A cell's index is its feature.

    Each row has a Bloom filter with one hash function: for each non-zero, the bit
    `feature % BLOOM_FILTER_BITS` is set. This shows most cells to be zero without a binary search.
    """

    X: SparseMatrix
    bloom_filters: U8  # (n_rows, BLOOM_FILTER_BITS / 8)

    def rows_from(self, first: int) -> "SparseBlock":
        starts, features, values = self.X
        X = tuple_like(self.X, (starts[first:], features, values))
        return tuple_like(self, (X, self.bloom_filters[first:]))

    def index_cells(self, rows: Lanes, features: Lanes) -> Lanes:
        return features

    def load_cells(self, rows: U32, indices: U32, first: int) -> Lanes:
        cells = to_lanes(0, np.float64)
        for lane in range(LANES):
            row, feature = rows[np.uint32(first + lane)], indices[np.uint32(first + lane)]
            bit = np.uint32(feature & (BLOOM_FILTER_BITS - 1))
            if self.bloom_filters[row, bit >> 3] >> (bit & 7) & 1:
                cells = where(lane_numbers() == lane, self.X.cell(row, feature), cells)
        return cells

    def load_column(self, first: int, feature: int) -> Lanes:
        cells = to_lanes(0, np.float64)
        for lane in range(LANES):
            cells = where(lane_numbers() == lane, self.X.cell(first + lane, feature), cells)
        return cells


RowBlock = DenseBlock | SparseBlock
