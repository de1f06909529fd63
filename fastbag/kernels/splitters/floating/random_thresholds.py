"""Draw a random threshold for each feature of a node, as extra trees do."""

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import Node, as_int
from fastbag.kernels.sampling.hashing import random_bits, random_lanes
from fastbag.kernels.splitters.features import THRESHOLD_KEY
from fastbag.kernels.vectors.lanes import Lanes, to_lanes, where

_FLOAT_BITS = 53


@inline
def draw_thresholds(node: Node, features: Lanes, low: Lanes, high: Lanes) -> tuple[Lanes, Lanes]:
    """Return thresholds from `low` up to but not at `high`, and which of them send NaN left.

    Where all values are equal, only NaN can go right.
    """
    bits = random_lanes(random_bits(node.key, as_int(THRESHOLD_KEY)), features)
    share = to_lanes(bits >> (64 - _FLOAT_BITS), np.float64) * 2.0**-_FLOAT_BITS
    point = low * (1 - share) + high * share  # The span itself can overflow.
    return where((low <= point) & (point < high), point, low), (bits & 1 == 1) & (low < high)
