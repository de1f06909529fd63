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
from fastbag.kernels.vectors import lanes
from fastbag.kernels.vectors.lanes import LANES, Lanes

ALL_LANES = 2**LANES - 1
_IS_TRUE = (np.arange(2**LANES)[:, None] >> np.arange(LANES)) & 1 == 1
_TRUE_LANES_FIRST = np.argsort(~_IS_TRUE, kind="stable").astype(np.int8).ravel()


@inline
def append_selected(indices: I32, count: int, mask: Lanes, first: int) -> int:
    """Append `first + lane` to `indices[:count]` for each true lane, and return the new count.

    It always writes eight items, so `indices` needs that much spare capacity.
    """
    bits = lanes.mask_to_bits(mask)
    order = lanes.to_lanes(lanes.load(_TRUE_LANES_FIRST, bits * LANES), np.int32)
    lanes.store(indices, count, order + first)
    return count + lanes.count_bits(bits)


@inline
def compress(vector: Lanes, bits: int) -> Lanes:
    """Return the lanes whose bit is set, in order, followed by the others."""
    order = lanes.to_lanes(lanes.load(_TRUE_LANES_FIRST, bits * LANES), np.int32)
    return lanes.permuted(vector, order)
