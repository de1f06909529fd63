"""Turn cuts into thresholds.

It is a pass of its own so that the reads of X, which mostly miss the cache, overlap. Until then a
split holds, in place of its threshold, the row on each side that is nearest to the cut.
"""

import math

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import LOW_32_BITS, U8, Array
from fastbag.kernels.matrix import Matrix
from fastbag.kernels.nodes import close_side, feature_of
from fastbag.kernels.vectors.lanes import bits_float, float_bits, where


@inline
def pending_threshold(below: int, above: int) -> float:
    return bits_float(below << 32 | above)


@inline
def set_thresholds(nodes: Array, close_sides: U8, X: Matrix) -> None:
    """Replace each pending threshold of a tree with the midpoint of its two rows."""
    for index in range(len(nodes)):
        node = nodes[index]
        rows, feature = float_bits(node["threshold"]), feature_of(node)
        low, high = X.cell(rows >> 32, feature), X.cell(rows & LOW_32_BITS, feature)
        middle = low / 2 + high / 2
        bits = where((low <= middle) & (middle < high), float_bits(middle), float_bits(low))
        unbounded = (node["left"] == index) | math.isnan(high)  # A leaf, or only NaN goes right.
        node["threshold"] = bits_float(where(unbounded, float_bits(math.inf), bits))
        threshold = node["threshold"]
        close_sides[index] = close_side(low, threshold) | close_side(high, threshold)
