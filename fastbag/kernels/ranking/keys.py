"""The compiled steps before and after the sort that ranks a column.

NumPy sorts plain integers far faster than it computes an argsort. So each value is mapped to an
int64 key of the same order, and the key's lowest bits are replaced by the row's index. The sorted
keys then give the order of the rows. `data/ranking.py` does the sort.
"""

import math

import numpy as np

from fastbag.kernels.jit import kernel
from fastbag.kernels.layout import I32, I64, MAX_INT64, MISSING, Array
from fastbag.kernels.vectors.lanes import LANE_BITS, LANES, float_bits, where


@kernel
def pack_keys(X: Array, first: int, row_mask: int, keys: I64, low_bits: I32) -> tuple[bool, bool]:
    """Write the sort keys of consecutive columns of X, starting at column `first`. NaN sorts last.

    The outputs `keys` and `low_bits` are (n_columns, n_rows). The bits of `row_mask` in each key
    hold the row's index, and the bits that they replace are saved in `low_bits`.

    Return whether any value is infinite, and whether the keys order the values fully without
    `low_bits`, as they do for float32.
    """
    has_infinity = False
    lost_bits = 0
    for row in range(X.shape[0]):
        for column in range(len(keys)):
            value = np.float64(X[row, first + column]) + 0.0  # Adding zero turns -0.0 into 0.0.
            has_infinity |= math.isinf(value)
            bits = MAX_INT64 & ~row_mask if math.isnan(value) else float_bits(value)
            key = bits ^ ((bits >> 63) & MAX_INT64)  # Reverses the order of negative values.
            keys[column, row] = (key & ~row_mask) | row
            low_bits[column, row] = key & row_mask
            lost_bits |= bits & row_mask
    return has_infinity, lost_bits == 0


@kernel
def write_ranks(keys: I64, low_bits: I32, row_mask: int, feature: int, ranks: I32) -> bool:
    """Write one feature's ranks into the flat tiles `ranks`, given its sorted keys.

    `low_bits` may be empty if the keys order the values fully. Otherwise the sort may have left
    values that differ only in those bits out of order. Return whether all values were in order. If
    they were not, the ranks are wrong and the caller must sort again.
    """
    column = ranks[(feature >> LANE_BITS) * len(keys) * LANES + (feature & (LANES - 1)) :]
    in_order = True
    previous = -MAX_INT64
    rank = -1
    for key in keys:
        row = np.uint32(key & row_mask)
        full_key = (key & ~row_mask) | (low_bits[row] if len(low_bits) else 0)
        in_order &= full_key >= previous
        rank += full_key > previous
        column[row * LANES] = where(key | row_mask == MAX_INT64, MISSING, rank)
        previous = full_key
    return in_order
