"""Logarithms of eight ratios, which keep their precision where a ratio is nearly one.

They use only arithmetic, so every CPU gives the same bits. With top / bottom = 2**k * m,

    log(m) = 2 s + 2 s**3 / 3 + 2 s**5 / 5 + ...     where s = (m - 1) / (m + 1).
"""

import math

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import TINY
from fastbag.kernels.vectors.lanes import Lanes, bits_float, float_bits, maximum, to_lanes, where

_FRACTION_BITS = 52
_HALF_DOUBLING = 1 << (_FRACTION_BITS - 1)
_LOG_2 = math.log(2)


@inline
def _expand(top: Lanes, bottom: Lanes, difference: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return k log(2), s, and the series after its first term."""
    top, bottom = maximum(top, TINY), maximum(bottom, TINY)
    doublings = (float_bits(top) - float_bits(bottom) + _HALF_DOUBLING) >> _FRACTION_BITS
    near = bits_float(float_bits(bottom) + (doublings << _FRACTION_BITS))
    s = where(doublings == 0, difference, top - near) / (top + near)
    # |s| is at most 0.2, so the terms left out are below 1e-14 of the sum.
    square = s * s
    fourth = square * square
    early = (2 / 3 + 2 / 5 * square) + (2 / 7 + 2 / 9 * square) * fourth
    late = (2 / 11 + 2 / 13 * square) + (2 / 15 + 2 / 17 * square) * fourth
    whole = to_lanes(to_lanes(doublings, np.int32), np.float64) * _LOG_2
    return whole, s, s * square * (early + late * (fourth * fourth))


@inline
def log_ratio(top: Lanes, bottom: Lanes, difference: Lanes) -> Lanes:
    """Return log(top / bottom), given top - bottom as well. Zeros count as `TINY`."""
    whole, s, rest = _expand(top, bottom, difference)
    return whole + (s + s + rest)


@inline
def x_log_x(x: Lanes) -> Lanes:
    return x * log_ratio(x, to_lanes(1, np.float64), x - 1)


@inline
def divergence(top: Lanes, bottom: Lanes, difference: Lanes) -> Lanes:
    """Return top * log(top / bottom) - difference, without subtracting nearly equal numbers."""
    whole, s, rest = _expand(top, bottom, difference)
    return where(whole == 0, difference * s, top * (whole + s + s) - difference) + top * rest
