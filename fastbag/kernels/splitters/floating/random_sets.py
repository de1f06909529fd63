"""Draw random set splits, for extra trees.

Each value of a categorical feature gets 64 random bits, which are a hash of the node, the feature
and that value. A bit says which side the value goes to. The lowest bit in which the node's values
differ is used, so every split of its levels into two non-empty sets is equally likely.
"""

import math

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, Node, as_int
from fastbag.kernels.sampling.hashing import random_bits, random_lanes
from fastbag.kernels.splitters.level_table import (
    LevelTable,
    add_to_level,
    finish_listing,
    keep_best,
    level_of_row,
    order_by_keys,
)
from fastbag.kernels.splitters.ties import THRESHOLD_KEY
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, float_bits, load, store, to_lanes, where
from fastbag.kernels.vectors.scans import lane_at


@inline
def value_bits(key: np.uint64, features: Lanes, values: Lanes) -> Lanes:
    """Return the random bits of a value of each of eight features."""
    keys = random_lanes(random_bits(key, as_int(THRESHOLD_KEY)), features)
    # All NaNs must hash alike, and so must both zeros. X holds no infinity.
    canonical = float_bits(where(values == values, values + 0.0, math.inf))
    return to_lanes(random_bits(keys + to_lanes(canonical, np.uint64), as_int(0)), np.int64)


@inline
def replace_by_sides(
    table: LevelTable, node: Node, features: Lanes, values: F64, low: Lanes, high: Lanes
) -> tuple[Lanes, Lanes]:
    """Replace the values of a block's categorical features by 0 for left and 1 for right.

    `values` has the shape (index, lane), and the range `low` to `high` in each lane. The result is
    the new range. Any threshold within it then gives the random set split.
    """
    starts = table.categories.starts
    is_categorical = simd.gather(starts, features + 1) > simd.gather(starts, features)
    if not simd.mask_to_bits(is_categorical):
        return low, high
    first, differing = value_bits(node.key, features, load(values, 0)), to_lanes(0, np.int64)
    for at in range(0, node.size * LANES, LANES):
        bits = value_bits(node.key, features, load(values, at))
        differing |= bits ^ first
        store(values, at, where(is_categorical, simd.float_from_bits(bits), load(values, at)))
    bit, ones = differing & (0 - differing), to_lanes(1, np.float64)
    for at in range(0, node.size * LANES, LANES):
        sides = where(float_bits(load(values, at)) & bit != 0, ones, 0)
        store(values, at, where(is_categorical, sides, load(values, at)))
    return where(is_categorical, 0, low), where(is_categorical, where(bit != 0, ones, 0), high)


@inline
def draw_sides(table: LevelTable, count: int, key: np.uint64, feature: int) -> int:
    """Give each listed level the key 0 for left or 1 for right. Return the number on the left."""
    values = table.categories.values[table.categories.starts[feature] :]
    features = to_lanes(feature, np.int64)
    hashes, differing, n_right = table.sorter.buffer, 0, as_int(0)
    for position in range(count):
        value = to_lanes(values[np.uint32(table.levels[position])], np.float64)
        hashes[position] = lane_at(value_bits(key, features, value), 0)
        differing |= hashes[position] ^ hashes[0]
    for position in range(count):
        is_right = hashes[position] & differing & -differing != 0
        table.keys[position], n_right = is_right, n_right + is_right
    return count - n_right


@inline
def keep_random_set(table: LevelTable, node: Node, feature: int) -> None:
    """Make the table keep the split that `replace_by_sides` drew for a feature."""
    for index in range(node.size):
        level = level_of_row(node.tiles, feature, node.rows[index])
        add_to_level(table, level, 1.0, node.weights[index], as_int(0))
    count = finish_listing(table)
    n_left = draw_sides(table, count, node.key, feature)
    order_by_keys(table, count)
    keep_best(table, count, n_left)
