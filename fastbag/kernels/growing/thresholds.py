"""Turn cuts into thresholds.

It is a pass of its own so that the reads of X, which mostly miss the cache, overlap. Until then a
split holds, in place of its threshold, the row on each side that is nearest to the cut.
"""

import math

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import LOW_32_BITS, Array, as_int
from fastbag.kernels.matrix import Matrix
from fastbag.kernels.nodes import crosses_in_float32, feature_of
from fastbag.kernels.search.features import NO_FEATURE
from fastbag.kernels.vectors.lanes import bits_float, float_bits, where


@inline
def pending_threshold(below: int, above: int) -> float:
    return bits_float(below << 32 | above)


@inline
def set_thresholds(nodes: Array, X: Matrix) -> int:
    """Replace each pending threshold of a tree with the midpoint of its two rows.

    Return a feature in which float32 would take one of them across, or `NO_FEATURE`.
    """
    too_fine = as_int(NO_FEATURE)
    for index in range(len(nodes)):
        node = nodes[index]
        rows, feature = float_bits(node["threshold"]), feature_of(node)
        low, high = X.cell(rows >> 32, feature), X.cell(rows & LOW_32_BITS, feature)
        middle = low / 2 + high / 2
        bits = where((low <= middle) & (middle < high), float_bits(middle), float_bits(low))
        unbounded = (node["left"] == index) | math.isnan(high)  # A leaf, or only NaN goes right.
        node["threshold"] = bits_float(where(unbounded, float_bits(math.inf), bits))
        threshold = node["threshold"]
        crosses = crosses_in_float32(low, threshold) | crosses_in_float32(high, threshold)
        too_fine = where(crosses, feature, too_fine)
    return too_fine
