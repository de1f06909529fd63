"""Break ties between features by a random order that is different in each node.

A fixed order would favour the first features, and bias their importances.
"""

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import MAX_INT64, Node, as_int
from fastbag.kernels.sampling.hashing import random_bits, random_lanes
from fastbag.kernels.vectors.lanes import Lanes, lane_min, lowest_bit, mask_to_bits, to_lanes, where

# The positions in a node's random stream. Feature draws use all positions from the last one on.
THRESHOLD_KEY, LEFT_KEY, RIGHT_KEY, TIE_KEY, FEATURE_KEY = range(-1, 4)


@inline
def tie_order(key: np.uint64, feature: int) -> int:
    """Return a random number for a node's key and a feature. The lowest number wins a tie."""
    return as_int(random_bits(random_bits(key, TIE_KEY), feature))


@inline
def tie_orders(key: np.uint64, features: Lanes) -> Lanes:
    """Return `tie_order` for eight features."""
    return to_lanes(random_lanes(random_bits(key, TIE_KEY), features), np.int64)


@inline
def first_in_tie_order(node: Node, features: Lanes, tied: Lanes) -> int:
    """Return the lane whose feature wins among the `tied` lanes, of which there must be one."""
    orders = tie_orders(node.key, features)
    min_order = lane_min(where(tied, orders, MAX_INT64))
    return int(lowest_bit(mask_to_bits(tied & (orders == min_order))))


@inline
def wins_tie(node: Node, feature: int, rival: int) -> bool:
    return tie_order(node.key, feature) < tie_order(node.key, rival)
