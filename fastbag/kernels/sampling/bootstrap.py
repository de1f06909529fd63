"""Draw bags: for each tree, how many times each unit (a row, a group or a feature) is drawn."""

import numpy as np

from fastbag.kernels.jit import kernel
from fastbag.kernels.layout import F64, I32, U32, U64, as_int
from fastbag.kernels.sampling.hashing import random_below, random_bits, random_lanes, scaled_below
from fastbag.kernels.vectors.lanes import LANES, add_at, lane_numbers, to_lanes, where

_FLOAT_BITS = 53  # The random bits that a float64 below one can hold.
_FLOAT_STEP = 2.0**-_FLOAT_BITS


@kernel
def draw_uniform(keys: U64, draws: int, counts: I32) -> None:
    """Draw with replacement into zeroed `counts`, which has a row for each key."""
    for tree in range(len(keys)):
        key = keys[tree]
        bag = counts[tree]
        # Each eight are drawn a turn ahead: see selection.py.
        numbers = to_lanes(lane_numbers(), np.int64)
        units = scaled_below(random_lanes(key, numbers), len(bag))
        for first in range(0, draws, LANES):
            later = scaled_below(random_lanes(key, numbers + (first + LANES)), len(bag))
            add_at(bag, units, where(lane_numbers() < draws - first, to_lanes(1, np.int32), 0))
            units = later


@kernel
def draw_weighted(keys: U64, draws: int, cumulative: F64, guide: U32, counts: I32) -> None:
    """Draw with replacement, with the probabilities that `cumulative` sums to exactly one.

    `guide[k]` is the first unit whose cumulative probability exceeds k / len(guide), so that a
    draw takes a few steps in place of a binary search. Its length is a power of two.
    """
    for tree in range(len(keys)):
        key = keys[tree]
        bag = counts[tree]
        for draw in range(draws):
            point = as_int(random_bits(key, draw) >> np.uint64(64 - _FLOAT_BITS)) * _FLOAT_STEP
            unit = as_int(guide[int(point * len(guide))])
            while cumulative[unit] <= point:
                unit += 1
            bag[unit] += 1


@kernel
def draw_distinct(keys: U64, draws: int, counts: I32) -> None:
    """Draw without replacement, by Floyd's algorithm."""
    n_units = counts.shape[1]
    for tree in range(len(keys)):
        bag = counts[tree]
        for last in range(n_units - draws, n_units):
            unit = random_below(keys[tree], last, last + 1)
            bag[last if bag[unit] else unit] = 1
