"""Turn cuts into thresholds.

It is a pass of its own so that the reads of X, which mostly miss the cache, overlap. Until then a
split holds, in place of its threshold, the row on each side that is nearest to the cut.
"""

import math

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F32, F64, Array
from fastbag.kernels.nodes import feature_of
from fastbag.kernels.vectors.lanes import bits_float, float_bits, where


@inline
def pending_threshold(below: int, above: int) -> float:
    return bits_float(below << 32 | above)


@inline
def set_thresholds(nodes: Array, singles: F32, doubles: F64) -> None:
    """Replace each pending threshold of a tree with the midpoint of its two rows."""
    for index in range(len(nodes)):
        node = nodes[index]
        rows, feature = float_bits(node["threshold"]), feature_of(node)
        below, above = np.uint32(rows >> 32), np.uint32(rows)
        if len(singles):
            low, high = np.float64(singles[below, feature]), np.float64(singles[above, feature])
        else:
            low, high = doubles[below, feature], doubles[above, feature]
        middle = low / 2 + high / 2
        bits = where((low <= middle) & (middle < high), float_bits(middle), float_bits(low))
        unbounded = (node["left"] == index) | math.isnan(high)  # A leaf, or only NaN goes right.
        node["threshold"] = bits_float(where(unbounded, float_bits(math.inf), bits))
