"""Sort the few rows that a screen could not rule out, or all rows where there is no screen."""

import numpy as np

from fastbag.kernels.jit import subroutine
from fastbag.kernels.lanes import LANES, load, store, to_lanes, where
from fastbag.kernels.layout import I64, U32

_COUNTING_BITS = 6
_MAX_DIGIT_BITS = 11
BUCKETS = 1 << _MAX_DIGIT_BITS


@subroutine
def sort_members(members: I64, spare: I64, buckets: U32, count: int, span: int) -> None:
    """Sort `rank << 32 | index` by rank, stably. No rank has a higher bit set than `span` has."""
    if count <= 1 << _COUNTING_BITS and span < 1 << (31 - _COUNTING_BITS):
        # An item's place is the number of smaller keys: no branches, and eight at a time.
        places = buckets[1 << _COUNTING_BITS :]
        for item in range(count):
            buckets[item] = (members[item] >> 32 << _COUNTING_BITS) | item
            spare[item] = members[item]
        for first in range(0, count, LANES):
            keys = load(buckets, first)
            smaller = to_lanes(0, np.uint32)
            for item in range(count):
                smaller = where(keys > buckets[item], smaller + 1, smaller)
            store(places, first, smaller)
        for item in range(count):
            members[places[item]] = spare[item]
        return

    # Radix sort, in the fewest passes whose buckets do not far outnumber the items.
    bits = widest = 1
    while span >> bits:
        bits += 1
    while widest < _MAX_DIGIT_BITS and count >> (widest - 1):
        widest += 1
    passes = -(-bits // widest)
    digit_bits = -(-bits // passes)
    mask = (1 << digit_bits) - 1
    for digit in range(passes):
        shift = 32 + digit * digit_bits
        for bucket in range(mask + 1):
            buckets[bucket] = 0
        for item in range(count):
            buckets[np.uint32((members[item] >> shift) & mask)] += 1
        place = 0
        for bucket in range(mask + 1):
            buckets[bucket], place = place, place + buckets[bucket]
        for item in range(count):
            bucket_index = np.uint32((members[item] >> shift) & mask)
            spare[buckets[bucket_index]] = members[item]
            buckets[bucket_index] += 1
        members, spare = spare, members
    if passes & 1:
        for item in range(count):
            spare[item] = members[item]
