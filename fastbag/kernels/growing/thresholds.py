"""Turn the splits of a finished tree from ranks into thresholds on the values of X.

This is a separate pass so that the reads of X, which mostly miss the cache, can overlap. Until
then, a node's threshold field holds the numbers of the two rows on either side of its split.
"""

import math

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import LOW_32_BITS, U8, Array
from fastbag.kernels.matrix import Matrix
from fastbag.kernels.nodes import close_side, feature_of
from fastbag.kernels.vectors.lanes import float_bits, float_from_bits, where


@inline
def pending_threshold(below: int, above: int) -> float:
    """Pack the numbers of the rows just below and just above a split into the bits of a float."""
    return float_from_bits(below << 32 | above)


@inline
def set_threshold(node: Array, low: float, high: float, is_leaf: bool) -> int:
    """Put a node's threshold midway between two values, and return its `close_sides`.

    If the midpoint rounds up to the higher value, the lower value is used. The choices are made
    without branches, which would stall on the reads of the values.
    """
    middle = low / 2 + high / 2
    bits = where((low <= middle) & (middle < high), float_bits(middle), float_bits(low))
    unbounded = is_leaf | math.isnan(high)  # In the latter case, only NaN goes right.
    node["threshold"] = threshold = float_from_bits(where(unbounded, float_bits(math.inf), bits))
    return close_side(low, threshold) | close_side(high, threshold)


@inline
def set_thresholds(nodes: Array, close_sides: U8, X: Matrix) -> None:
    """Replace each pending threshold in `nodes` by a real one, and write `close_sides`."""
    for index in range(len(nodes)):
        node = nodes[index]
        rows, feature = float_bits(node["threshold"]), feature_of(node)
        low, high = X.cell(rows >> 32, feature), X.cell(rows & LOW_32_BITS, feature)
        close_sides[index] = set_threshold(node, low, high, node["left"] == index)
