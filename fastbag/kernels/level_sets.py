"""How a fitted tree stores its *set splits*, which test a categorical feature.

A set split lists the values that go to the side opposite the missing values. Every other value goes
with the missing ones, so a level that the node never saw is treated as a new level is.

The set takes the place of the node's threshold, by NaN boxing: the threshold is a NaN, and its 51
spare bits hold one of two things.

- If the NaN's sign is positive, they are a bit mask of the integers from 0 to 50. That covers the
  level codes of most columns, and can be tested on a vector of rows.
- Otherwise they are an offset into the tree's *level lists*. There the size of the set is followed
  by its values, ascending. A list takes memory only for the levels in its node, however many the
  column has.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I32, I64, as_int
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import Lanes, float_bits, float_from_bits, to_lanes, where
from fastbag.kernels.vectors.scans import lane_at
from fastbag.kernels.vectors.sorting import Sorter, sort_by_rank

MASK_BITS = 51
PAYLOAD = 2**MASK_BITS - 1
MASK_NAN = 0x7FF8 << 48
LIST_NAN = MASK_NAN - 2**63  # With the sign bit, as an int64.


class ListBuffer(NamedTuple):
    """The buffer for the level lists of a tree that is being grown."""

    values: F64
    size: I64  # One element. It exceeds the capacity after an overflow.


def allocate_list_buffer(capacity: int) -> ListBuffer:
    return ListBuffer(np.empty(capacity), np.zeros(1, np.int64))


@inline
def has_overflowed(lists: ListBuffer) -> bool:
    return bool(lists.size[0] > len(lists.values))


@inline
def mask_bit(value: float) -> int:
    """Return the bit that stands for a value in a mask, or 0 if there is none."""
    code = as_int(value if 0 <= value < MASK_BITS else 0.0)
    return as_int(code == value) << code


@inline
def write_set(lists: ListBuffer, values: F64, levels: I32, sorter: Sorter) -> float:
    """Return the threshold that stands for the set `values[levels]`, and append any list.

    `values` must be ascending. If the list does not fit, the threshold must not be used.
    """
    mask, span, count = 0, 0, len(levels)
    for level in levels:
        mask, span = mask | mask_bit(values[np.uint32(level)]), span | level
    if simd.count_bits(mask) == count:
        return float_from_bits(MASK_NAN | mask)
    offset = lists.size[0]
    lists.size[0] += 1 + count
    if not has_overflowed(lists):
        for item in range(count):
            sorter.items[item] = as_int(levels[item]) << 32
        sort_by_rank(sorter, count, span)
        lists.values[offset] = count
        for item in range(count):
            lists.values[offset + 1 + item] = values[sorter.items[item] >> 32]
    return float_from_bits(LIST_NAN | offset)


@inline
def is_listed(lists: F64, bits: int, value: float) -> bool:
    """Search the list of a threshold with these bits, without branches, which would mispredict."""
    item = (bits & PAYLOAD) + 1
    count = as_int(lists[np.uint64(item - 1)])
    while count > 1:
        half = count >> 1
        item = where(lists[np.uint64(item + half)] <= value, item + half, item)
        count -= half
    return bool(lists[np.uint64(item)] == value)


@inline
def is_in_set(lists: F64, threshold: float, value: float) -> bool:
    """Return whether a value is in the set of a set split."""
    bits = float_bits(threshold)
    return bool(bits & mask_bit(value) != 0 if bits >= 0 else is_listed(lists, bits, value))


@inline
def are_in_sets(lists: F64, thresholds: Lanes, values: Lanes) -> Lanes:
    """Return a mask of the lanes that have a set split, and a value that is in its set."""
    bits, is_set = float_bits(thresholds), simd.negated(thresholds <= math.inf)
    codes = to_lanes(where((values >= 0) & (values < MASK_BITS), values, 0), np.int32)
    has_bit = (to_lanes(codes, np.float64) == values) & (bits >> to_lanes(codes, np.int64) & 1 == 1)
    found = simd.mask_to_bits(is_set & (bits >= 0) & has_bit)
    with_lists = simd.mask_to_bits(is_set & (bits < 0))
    while with_lists:
        lane = simd.lowest_bit(with_lists)
        found |= as_int(is_listed(lists, lane_at(bits, lane), lane_at(values, lane))) << lane
        with_lists &= with_lists - 1
    return simd.bits_to_mask(found)
