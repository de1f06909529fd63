"""List the rows that meet a condition, eight at a time and without branches.

Cloud machines often forbid a load to pass a store whose address is still unknown. The plain loop,
`out[count] = row; count += condition`, then waits out a whole load for every row.
"""

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import I32
from fastbag.kernels.vectors.lanes import (
    LANES,
    Lanes,
    count_bits,
    lane_bits,
    load,
    permuted,
    store,
    to_lanes,
)

ALL_LANES = 2**LANES - 1
# For each mask, the numbers of its true lanes, then the others.
_CHOSEN_FIRST = np.array(
    [sorted(range(LANES), key=lambda lane: not bits >> lane & 1) for bits in range(2**LANES)],
    np.int8,
).ravel()


@inline
def append_chosen(indices: I32, count: int, chosen: Lanes, first: int) -> int:
    """Append `first + lane` for each chosen lane, and return the new count. It writes all eight."""
    bits = lane_bits(chosen)
    store(indices, count, to_lanes(load(_CHOSEN_FIRST, bits * LANES), np.int32) + first)
    return count + count_bits(bits)


@inline
def chosen_first(lanes: Lanes, bits: int) -> Lanes:
    """Return the lanes with a bit set, in order, and then the others."""
    return permuted(lanes, to_lanes(load(_CHOSEN_FIRST, bits * LANES), np.int32))
