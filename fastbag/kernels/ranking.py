"""The two compiled steps around the sort that turns columns into ranks."""

import math

import numpy as np

from fastbag.kernels.jit import kernel
from fastbag.kernels.lanes import LANES, float_bits, where
from fastbag.kernels.layout import F64, I32, I64, MISSING, Array

_MAGNITUDE = 2**63 - 1


@kernel
def pack_keys(X: Array, first: int, row_mask: int, values: F64, keys: I64) -> bool:
    """Copy columns into `values`, and write keys that sort like them, with NaN last.

    A key's lowest bits are replaced by its row, so values that differ only there may be
    left out of order. Return whether all values are finite or NaN.
    """
    finite = True
    for row in range(X.shape[0]):
        for column in range(len(keys)):
            value = np.float64(X[row, first + column]) + 0.0  # Adding zero turns -0.0 into 0.0.
            finite &= not math.isinf(value)
            bits = float_bits(value)
            ordered = _MAGNITUDE if math.isnan(value) else bits ^ ((bits >> 63) & _MAGNITUDE)
            values[column, row] = value
            keys[column, row] = (ordered & ~row_mask) | row
    return finite


@kernel
def write_ranks(values: F64, keys: I64, row_mask: int, feature: int, ranks: I32) -> bool:
    """Write one column's ranks from its sorted keys. Return whether the values were in order."""
    tile, lane = divmod(feature, LANES)
    column = ranks[tile * len(keys) * LANES + lane :]
    in_order = True
    previous = -math.inf
    rank = -1
    for key in keys:
        row = key & row_mask
        value = values[row]
        in_order &= not value < previous
        rank += value > previous
        column[row * LANES] = where(math.isnan(value), MISSING, rank)
        previous = value
    return in_order
