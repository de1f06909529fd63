"""Draw bags, with or without replacement.

The *units* that are drawn may be rows, groups of rows or features. Each kernel takes one random key
per tree, and writes how often each unit is drawn to `counts`. That output has the shape
(n_trees, n_units), and must start as zeros.
"""

import numpy as np

from fastbag.kernels.jit import kernel
from fastbag.kernels.layout import F64, I32, U32, U64, as_int
from fastbag.kernels.sampling.hashing import random_below, random_bits, random_lanes, scaled_below
from fastbag.kernels.vectors.lanes import LANES, add_at, lane_numbers, to_lanes, where

_FLOAT_BITS = 53  # The number of random bits that a float64 in [0, 1) can hold.
_FLOAT_STEP = 2.0**-_FLOAT_BITS


@kernel
def draw_uniform(keys: U64, n_draws: int, counts: I32) -> None:
    """Draw with replacement and equal probabilities, which is the ordinary bootstrap.

    Each vector of eight units is drawn one iteration before it is counted, so that the addresses of
    the stores are known early. `vectors/selection.py` explains why that is faster.
    """
    for tree in range(len(keys)):
        key, bag = keys[tree], counts[tree]
        offsets = to_lanes(lane_numbers(), np.int64)
        units = scaled_below(random_lanes(key, offsets), len(bag))
        for first in range(0, n_draws, LANES):
            next_units = scaled_below(random_lanes(key, offsets + (first + LANES)), len(bag))
            add_at(bag, units, where(lane_numbers() < n_draws - first, to_lanes(1, np.int32), 0))
            units = next_units


@kernel
def draw_weighted(keys: U64, n_draws: int, cumulative: F64, guide: U32, counts: I32) -> None:
    """Draw with replacement and unequal probabilities, by inverting their cumulative sum.

    `cumulative` must end at exactly 1. `guide` is a guide table (Chen and Asau, 1974), which
    replaces a binary search by a few linear steps: `guide[k]` is the first unit whose cumulative
    probability exceeds `k / len(guide)`. Its length must be a power of two.
    """
    for tree in range(len(keys)):
        key, bag = keys[tree], counts[tree]
        for draw in range(n_draws):
            uniform = as_int(random_bits(key, draw) >> np.uint64(64 - _FLOAT_BITS)) * _FLOAT_STEP
            unit = as_int(guide[int(uniform * len(guide))])
            while cumulative[unit] <= uniform:
                unit += 1
            bag[unit] += 1


@kernel
def draw_without_replacement(keys: U64, n_draws: int, counts: I32) -> None:
    """Draw distinct units by Floyd's algorithm (Bentley and Floyd, 1987)."""
    n_units = counts.shape[1]
    for tree in range(len(keys)):
        bag = counts[tree]
        for last in range(n_units - n_draws, n_units):
            unit = random_below(keys[tree], last, last + 1)
            bag[last if bag[unit] else unit] = 1
