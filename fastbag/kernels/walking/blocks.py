"""Some rows of X, as a walk reads them. A row's *origin* is its number times the block's stride."""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, method
from fastbag.kernels.layout import U8, U32, Array
from fastbag.kernels.matrix import SparseMatrix
from fastbag.kernels.vectors.lanes import LANES, Lanes, gather, lane_numbers, load, to_lanes, where


class DenseBlock(NamedTuple):
    cells: Array  # Flat.
    stride: int
    has_missing: bool = True  # Or may have.

    @method
    def part(self, first: int, count: int) -> "DenseBlock":
        cells = self.cells[first * self.stride : (first + count) * self.stride]
        return DenseBlock(cells, self.stride, has_nan(cells))

    @method
    def cell(self, origin: int, feature: int) -> float:
        return self.cells[np.uint64(origin + feature)]

    @method
    def eight_cells(self, origins: U32, first: int, feature: int) -> Lanes:
        return to_lanes(gather(self.cells[feature:], load(origins, first)), np.float64)


SIGNATURE_BITS = 2048


class SparseBlock(NamedTuple):
    X: SparseMatrix
    # (rows, bytes). A bit is set for each non-zero's feature, modulo `SIGNATURE_BITS`. Most cells
    # are known by it to be zero, without a search.
    signatures: U8
    stride: int = 1
    has_missing: bool = True

    @method
    def part(self, first: int, count: int) -> "SparseBlock":
        starts, features, values = self.X
        has_missing = has_nan(values[starts[first] : starts[first + count]])
        rows = SparseMatrix(starts[first:], features, values)
        return SparseBlock(rows, self.signatures[first:], self.stride, has_missing)

    @method
    def cell(self, origin: int, feature: int) -> float:
        bit = feature & (SIGNATURE_BITS - 1)
        if self.signatures[origin, bit >> 3] >> (bit & 7) & 1:
            return self.X.cell(origin, feature)
        return 0.0

    @method
    def eight_cells(self, origins: U32, first: int, feature: int) -> Lanes:
        cells = to_lanes(0, np.float64)
        for lane in range(LANES):
            cells = where(
                lane_numbers() == lane, self.X.cell(origins[first + lane], feature), cells
            )
        return cells


Block = DenseBlock | SparseBlock


@inline
def has_nan(cells: Array) -> bool:
    found = False
    for index in range(len(cells)):
        found |= math.isnan(cells[index])
    return found
