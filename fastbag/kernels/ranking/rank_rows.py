"""Store a table's ranks row by row in 16 bits, so that one vector load reads 16 features.

These ranks start at 1, and NaN has the rank 0. Each feature's distinct values are kept beside them,
so a grower that reads this form never reads X.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I32, I64, MISSING, U16, RankTiles
from fastbag.kernels.matrix import DenseMatrix
from fastbag.kernels.vectors.lanes import LANES, load, maximum, store, to_lanes

NAN_RANK = 0
MAX_DISTINCT_VALUES = 2**16 - 1
MAX_CELLS = 2**31 - 1  # A row is identified by the int32 at which it begins.
FEATURES_PER_LOAD = 16


class RankRows(NamedTuple):
    """The 16-bit ranks of a dense matrix, in row-major order."""

    ranks: U16  # Shape (rows, stride), flattened, with padding for one more load.
    stride: int  # The number of features, rounded up to whole tiles.
    values: F64  # For one feature after another, the value of each rank.
    starts: I64  # By feature: where its part of `values` begins.


@inline
def value_of(table: RankRows, feature: int, rank: int) -> float:
    return float(table.values[np.uint64(table.starts[np.uint32(feature)] + rank)])


@kernel
def find_max_ranks(tiles: RankTiles, out: I32) -> None:
    """Write the highest rank of each lane of each tile to `out`."""
    for first in range(0, len(out), LANES):
        highest = to_lanes(MISSING, np.int32)
        for row in range(tiles.n_rows):
            highest = maximum(highest, load(tiles.ranks, first * tiles.n_rows + row * LANES))
        store(out, first, highest)


@kernel
def fill_rank_rows(tiles: RankTiles, X: DenseMatrix, start: int, stop: int, out: RankRows) -> None:
    """Write the ranks and the values of the rows from `start` to `stop` into `out`."""
    for row in range(start, stop):
        for first in range(0, tiles.n_features, LANES):
            ranks = load(tiles.ranks, first * tiles.n_rows + row * LANES) - MISSING
            store(out.ranks, row * out.stride + first, to_lanes(ranks, np.uint16))
        for feature in range(tiles.n_features):
            at = np.uint64(out.starts[feature] + out.ranks[np.uint64(row * out.stride + feature)])
            # Threads write the same few cache lines, so each value is written only if it is new.
            value = X.cell(row, feature) + 0.0  # Adding zero turns -0.0 into 0.0.
            if out.values[at] != value:
                out.values[at] = value
