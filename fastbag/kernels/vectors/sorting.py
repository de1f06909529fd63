"""A stable sort of 64-bit items by the rank in their upper 32 bits.

The splitters use it on the rows that their bounds could not rule out, or on all rows of a node if
they have no bounds. Quantile prediction uses it on targets.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import I64, U32
from fastbag.kernels.vectors.lanes import LANES, load, store, to_lanes, where

_SMALL_SORT_BITS = 6
_SMALL_SORT_SIZE = 1 << _SMALL_SORT_BITS
_MAX_DIGIT_BITS = 11


class Sorter(NamedTuple):
    """The items to sort, and the workspace for sorting them."""

    items: I64  # Input and output. Each is `rank << 32 | payload`.
    buffer: I64  # As long as `items`.
    buckets: U32  # For `radix_sort`: a counter for each value of a digit.
    keys: U32  # For `enumeration_sort`: each item's rank, with its index to break ties.
    positions: U32  # For `enumeration_sort`: each item's position in sorted order.


def allocate_sorter(capacity: int) -> Sorter:
    items, buffer = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
    keys, positions = np.empty(_SMALL_SORT_SIZE, np.uint32), np.empty(_SMALL_SORT_SIZE, np.uint32)
    return Sorter(items, buffer, np.empty(1 << _MAX_DIGIT_BITS, np.uint32), keys, positions)


@inline
def enumeration_sort(sorter: Sorter, count: int) -> None:
    """Sort a few items by counting, for each one, how many keys are smaller.

    That takes quadratic time, but it has no branches and handles eight items at once.
    """
    for i in range(count):
        sorter.keys[i] = (sorter.items[i] >> 32 << _SMALL_SORT_BITS) | i
        sorter.buffer[i] = sorter.items[i]
    for first in range(0, count, LANES):
        keys = load(sorter.keys, first)
        n_smaller = to_lanes(0, np.uint32)
        for i in range(count):
            n_smaller = where(keys > sorter.keys[i], n_smaller + 1, n_smaller)
        store(sorter.positions, first, n_smaller)
    for i in range(count):
        sorter.items[sorter.positions[i]] = sorter.buffer[i]


@inline
def radix_sort(sorter: Sorter, count: int, max_rank: int) -> None:
    """Sort by LSD radix sort, in the fewest passes whose buckets do not far outnumber the items."""
    rank_bits = max_digit_bits = 1
    while max_rank >> rank_bits:
        rank_bits += 1
    while max_digit_bits < _MAX_DIGIT_BITS and count >> (max_digit_bits - 1):
        max_digit_bits += 1
    n_passes = -(-rank_bits // max_digit_bits)
    digit_bits = -(-rank_bits // n_passes)
    mask = (1 << digit_bits) - 1
    source, target, buckets = sorter.items, sorter.buffer, sorter.buckets
    for digit in range(n_passes):
        shift = 32 + digit * digit_bits
        for bucket in range(mask + 1):
            buckets[bucket] = 0
        for i in range(count):
            buckets[np.uint32((source[i] >> shift) & mask)] += 1
        start = 0
        for bucket in range(mask + 1):
            buckets[bucket], start = start, start + buckets[bucket]
        for i in range(count):
            bucket_index = np.uint32((source[i] >> shift) & mask)
            target[buckets[bucket_index]] = source[i]
            buckets[bucket_index] += 1
        source, target = target, source
    if n_passes & 1:
        for i in range(count):
            sorter.items[i] = sorter.buffer[i]


@subroutine
def sort_by_rank(sorter: Sorter, count: int, max_rank: int) -> None:
    """Sort the first `count` items in place. No rank may need more bits than `max_rank` does."""
    if count <= _SMALL_SORT_SIZE and max_rank < 1 << (31 - _SMALL_SORT_BITS):
        enumeration_sort(sorter, count)
    else:
        radix_sort(sorter, count, max_rank)
