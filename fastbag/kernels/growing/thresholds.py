"""Turn splits from ranks into thresholds on the values of X.

While a split waits in a `ThresholdQueue`, its threshold field holds the numbers of the two rows on
either side of it.
"""

import math

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import LOW_32_BITS, Array
from fastbag.kernels.matrix import Matrix
from fastbag.kernels.nodes import close_side, feature_of
from fastbag.kernels.vectors.lanes import float_bits, float_from_bits, where


@inline
def pending_threshold(below: int, above: int) -> float:
    """Pack the numbers of the rows just below and just above a split into the bits of a float."""
    return float_from_bits(below << 32 | above)


@inline
def set_threshold(node: Array, low: float, high: float) -> int:
    """Put a node's threshold midway between two values, and return its `close_sides`.

    If the midpoint rounds up to the higher value, the lower value is used. The choices are made
    without branches, which would stall on the reads of the values.
    """
    middle = low / 2 + high / 2
    bits = where((low <= middle) & (middle < high), float_bits(middle), float_bits(low))
    unbounded = math.isnan(high)  # Only NaN goes right.
    node["threshold"] = threshold = float_from_bits(where(unbounded, float_bits(math.inf), bits))
    return close_side(low, threshold) | close_side(high, threshold)


@inline
def set_pending_threshold(node: Array, X: Matrix) -> int:
    """Replace a node's pending threshold by a real one, and return its `close_sides`."""
    rows, feature = float_bits(node["threshold"]), feature_of(node)
    return set_threshold(node, X.cell(rows >> 32, feature), X.cell(rows & LOW_32_BITS, feature))
