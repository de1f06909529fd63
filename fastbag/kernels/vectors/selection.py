"""Stream compaction: collect the items that meet a condition, eight at a time and without branches.

The usual branch-free loop is `out[count] = row; count += condition`. Many cloud machines disable
speculative store bypass, so that a load must wait until the addresses of all earlier stores are
known. That loop then pays the full latency of a load for every row.

Here a lookup table gives, for each of the 256 masks, the numbers of the true lanes followed by
those of the false ones.
"""

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import I32
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes

ALL_LANES = 2**LANES - 1
_IS_TRUE = (np.arange(2**LANES)[:, None] >> np.arange(LANES)) & 1 == 1
_TRUE_LANES_FIRST = np.argsort(~_IS_TRUE, kind="stable").astype(np.int8).ravel()


@inline
def append_selected(indices: I32, count: int, mask: Lanes, first: int) -> int:
    """Append `first + lane` to `indices[:count]` for each true lane, and return the new count.

    It always writes eight items, so `indices` needs that much spare capacity.
    """
    bits = simd.mask_to_bits(mask)
    order = to_lanes(load(_TRUE_LANES_FIRST, bits * LANES), np.int32)
    store(indices, count, order + first)
    return count + simd.count_bits(bits)


@inline
def compress(vector: Lanes, bits: int) -> Lanes:
    """Return the lanes whose bit is set, in order, followed by the others."""
    order = to_lanes(load(_TRUE_LANES_FIRST, bits * LANES), np.int32)
    return simd.permuted(vector, order)
