"""Some rows of X, as a walk reads them.

`locate` gives each cell a *spot*, and `eight_cells` reads the spots that were stored. Indices come
out of memory faster than out of a vector.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import rebuilt, with_methods
from fastbag.kernels.layout import U8, U32, Array
from fastbag.kernels.matrix import SparseMatrix
from fastbag.kernels.vectors.lanes import LANES, Lanes, gather, lane_numbers, load, to_lanes, where

SIGNATURE_BITS = 2048


@with_methods
class DenseBlock(NamedTuple):
    cells: Array  # Flat.
    stride: int

    def part(self, first: int) -> "DenseBlock":
        return rebuilt(self, (self.cells[first * self.stride :], self.stride))

    def locate(self, rows: Lanes, features: Lanes) -> Lanes:
        return rows * self.stride + features

    def eight_cells(self, rows: U32, spots: U32, first: int) -> Lanes:
        return to_lanes(gather(self.cells, load(spots, first)), np.float64)

    def eight_rows(self, first: int, feature: int) -> Lanes:
        cells = self.cells[np.uint64(first * self.stride + feature) :]
        return to_lanes(gather(cells, lane_numbers() * self.stride), np.float64)


@with_methods
class SparseBlock(NamedTuple):
    X: SparseMatrix
    # (rows, bytes). A bit is set for each non-zero's feature, modulo `SIGNATURE_BITS`. Most cells
    # are known by it to be zero, without a search.
    signatures: U8

    def part(self, first: int) -> "SparseBlock":
        starts, features, values = self.X
        X = rebuilt(self.X, (starts[first:], features, values))
        return rebuilt(self, (X, self.signatures[first:]))

    def locate(self, rows: Lanes, features: Lanes) -> Lanes:
        return features

    def eight_cells(self, rows: U32, spots: U32, first: int) -> Lanes:
        cells = to_lanes(0, np.float64)
        for lane in range(LANES):
            row, feature = rows[np.uint32(first + lane)], spots[np.uint32(first + lane)]
            bit = np.uint32(feature & (SIGNATURE_BITS - 1))
            if self.signatures[row, bit >> 3] >> (bit & 7) & 1:
                cells = where(lane_numbers() == lane, self.X.cell(row, feature), cells)
        return cells

    def eight_rows(self, first: int, feature: int) -> Lanes:
        cells = to_lanes(0, np.float64)
        for lane in range(LANES):
            cells = where(lane_numbers() == lane, self.X.cell(first + lane, feature), cells)
        return cells


RowBlock = DenseBlock | SparseBlock
