"""Lossless predictive coding of node statistics, which makes model files smaller.

The size, weight, impurity and values of an internal node follow from those of its children, up to
rounding. A file stores the XOR of each number with that estimate, which is mostly zero bits.

Stored files depend on every rounding in this module. Any change needs a new file format version.
"""

import math

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I64
from fastbag.kernels.vectors.lanes import float_bits, float_from_bits

SIZE, WEIGHT, IMPURITY, FIRST_VALUE = range(4)  # The rows of the table of statistics.


@inline
def xor_with(statistic: F64, node: int, estimate: float) -> None:
    if math.isfinite(estimate):  # The bits of a NaN differ between processors.
        statistic[node] = float_from_bits(float_bits(statistic[node]) ^ float_bits(estimate))


@kernel
def xor_with_estimates(table: F64, parents: I64, lefts: I64, factor: float) -> None:
    """XOR the statistics of the `parents` with their estimates, in place and in the given order.

    `table` is (n_statistics, n_nodes), and `lefts` holds each parent's left child. An estimate
    needs the children in decoded form, so ascending `parents` encode and descending ones decode.

    Impurity is estimated by the law of total variance. It is the children's mean impurity, plus
    `factor` times the variance between the children, summed over the values.
    """
    sizes, weights, impurities = table[SIZE], table[WEIGHT], table[IMPURITY]
    for i in range(len(parents)):
        node, left, right = parents[i], lefts[i], lefts[i] + 1
        weight = weights[left] + weights[right]
        left_share, right_share, between = weights[left] / weight, weights[right] / weight, 0.0
        for statistic in range(FIRST_VALUE, len(table)):
            values = table[statistic]
            between += (values[left] - values[right]) * (values[left] - values[right])
            xor_with(values, node, left_share * values[left] + right_share * values[right])
        within = left_share * impurities[left] + right_share * impurities[right]
        xor_with(impurities, node, within + left_share * right_share * between * factor)
        xor_with(weights, node, weight)
        xor_with(sizes, node, sizes[left] + sizes[right])
