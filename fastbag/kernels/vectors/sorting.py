"""Sort the few rows that a screen could not rule out, or all rows where there is no screen."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import I64, U32
from fastbag.kernels.vectors.lanes import LANES, load, store, to_lanes, where

_FEW_BITS = 6
_FEW = 1 << _FEW_BITS
_MAX_DIGIT_BITS = 11


class Sorter(NamedTuple):
    """Items to sort, and the memory for doing so."""

    members: I64  # Input and output: `rank << 32 | anything`.
    copies: I64
    buckets: U32  # By digit.
    keys: U32  # For few members: each one's rank, then its item.
    places: U32  # For few members: where each belongs.


def allocate_sorter(capacity: int) -> Sorter:
    return Sorter(
        members=np.empty(capacity, np.int64),
        copies=np.empty(capacity, np.int64),
        buckets=np.empty(1 << _MAX_DIGIT_BITS, np.uint32),
        keys=np.empty(_FEW, np.uint32),
        places=np.empty(_FEW, np.uint32),
    )


@inline
def sort_by_counting(sorter: Sorter, count: int) -> None:
    """An item's place is the number of smaller keys: no branches, and eight at a time."""
    for item in range(count):
        sorter.keys[item] = (sorter.members[item] >> 32 << _FEW_BITS) | item
        sorter.copies[item] = sorter.members[item]
    for first in range(0, count, LANES):
        keys = load(sorter.keys, first)
        smaller = to_lanes(0, np.uint32)
        for item in range(count):
            smaller = where(keys > sorter.keys[item], smaller + 1, smaller)
        store(sorter.places, first, smaller)
    for item in range(count):
        sorter.members[sorter.places[item]] = sorter.copies[item]


@inline
def sort_by_digits(sorter: Sorter, count: int, span: int) -> None:
    """Radix sort, in the fewest passes whose buckets do not far outnumber the items."""
    bits = widest = 1
    while span >> bits:
        bits += 1
    while widest < _MAX_DIGIT_BITS and count >> (widest - 1):
        widest += 1
    passes = -(-bits // widest)
    digit_bits = -(-bits // passes)
    mask = (1 << digit_bits) - 1
    source, target, buckets = sorter.members, sorter.copies, sorter.buckets
    for digit in range(passes):
        shift = 32 + digit * digit_bits
        for bucket in range(mask + 1):
            buckets[bucket] = 0
        for item in range(count):
            buckets[np.uint32((source[item] >> shift) & mask)] += 1
        place = 0
        for bucket in range(mask + 1):
            buckets[bucket], place = place, place + buckets[bucket]
        for item in range(count):
            bucket_index = np.uint32((source[item] >> shift) & mask)
            target[buckets[bucket_index]] = source[item]
            buckets[bucket_index] += 1
        source, target = target, source
    if passes & 1:
        for item in range(count):
            sorter.members[item] = sorter.copies[item]


@subroutine
def sort_members(sorter: Sorter, count: int, span: int) -> None:
    """Sort the first members by rank, stably. No rank has a higher bit set than `span` has."""
    if count <= _FEW and span < 1 << (31 - _FEW_BITS):
        sort_by_counting(sorter, count)
    else:
        sort_by_digits(sorter, count, span)
