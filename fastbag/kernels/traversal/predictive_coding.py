"""Guess what a node holds from its children, so that a file need store only the wrong bits.

Model files depend on every rounding here. A change needs a new format.
"""

import math

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I64
from fastbag.kernels.vectors.lanes import bits_float, float_bits

SIZE, WEIGHT, IMPURITY, FIRST_VALUE = range(4)


@inline
def flip(column: F64, node: int, guess: float) -> None:
    if math.isfinite(guess):  # The bits of NaN differ between processors.
        column[node] = bits_float(float_bits(column[node]) ^ float_bits(guess))


@kernel
def flip_guessed_bits(table: F64, parents: I64, lefts: I64, factor: float) -> None:
    """XOR some nodes of a (columns, nodes) table with their guesses, in the given order.

    Their children must be true: rising parents take the guesses out, and falling ones put them
    back. Impurity is guessed as `factor` times the summed variances of the values.
    """
    sizes, weights, impurities = table[SIZE], table[WEIGHT], table[IMPURITY]
    for item in range(len(parents)):
        node, left, right = parents[item], lefts[item], lefts[item] + 1
        weight = weights[left] + weights[right]
        on_left, on_right, spread = weights[left] / weight, weights[right] / weight, 0.0
        for column in range(FIRST_VALUE, len(table)):
            values = table[column]
            spread += (values[left] - values[right]) * (values[left] - values[right])
            flip(values, node, on_left * values[left] + on_right * values[right])
        within = on_left * impurities[left] + on_right * impurities[right]
        flip(impurities, node, within + on_left * on_right * spread * factor)
        flip(weights, node, weight)
        flip(sizes, node, sizes[left] + sizes[right])
