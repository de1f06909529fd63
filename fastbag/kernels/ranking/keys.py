"""The two compiled steps around the sort that turns columns into ranks."""

import math

import numpy as np

from fastbag.kernels.jit import kernel
from fastbag.kernels.layout import I32, I64, MAX_INT64, MISSING, Array
from fastbag.kernels.vectors.lanes import LANE_BITS, LANES, float_bits, where

_NAN_KEY = MAX_INT64


@kernel
def pack_keys(X: Array, first: int, row_mask: int, keys: I64, tails: I32) -> tuple[bool, bool]:
    """Write keys that sort like the values of some columns, with NaN last.

    A key's lowest bits are replaced by its row, and go to `tails`. Return whether any value is
    infinite, and whether the keys alone tell all values apart, as they do for float32.
    """
    infinite = False
    lost = 0
    for row in range(X.shape[0]):
        for column in range(len(keys)):
            value = np.float64(X[row, first + column]) + 0.0  # Adding zero turns -0.0 into 0.0.
            infinite |= math.isinf(value)
            bits = _NAN_KEY & ~row_mask if math.isnan(value) else float_bits(value)
            ordered = bits ^ ((bits >> 63) & _NAN_KEY)
            keys[column, row] = (ordered & ~row_mask) | row
            tails[column, row] = ordered & row_mask
            lost |= bits & row_mask
    return infinite, lost == 0


@kernel
def write_ranks(keys: I64, tails: I32, row_mask: int, feature: int, ranks: I32) -> bool:
    """Write one column's ranks from its sorted keys, and its tails unless they are empty.

    Return whether the values were in order: the sort has not seen the tails.
    """
    column = ranks[(feature >> LANE_BITS) * len(keys) * LANES + (feature & (LANES - 1)) :]
    in_order = True
    previous = -_NAN_KEY
    rank = -1
    for key in keys:
        row = np.uint32(key & row_mask)
        whole = (key & ~row_mask) | (tails[row] if len(tails) else 0)
        in_order &= whole >= previous
        rank += whole > previous
        column[row * LANES] = where(key | row_mask == _NAN_KEY, MISSING, rank)
        previous = whole
    return in_order
