"""Vectorised logarithms of ratios, which stay accurate when a ratio is close to one.

They use only basic arithmetic, so every CPU gives the same bits. A ratio a / b is reduced to
2**k * m with m near one, and log(m) comes from the series of 2 artanh(s):

    log(m) = 2 s + 2 s**3 / 3 + 2 s**5 / 5 + ...     where s = (m - 1) / (m + 1).

The caller also passes the `difference` a - b, which it can often compute without cancellation.
"""

import math

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import TINY
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import Lanes, to_lanes, where

_MANTISSA_BITS = 52
_HALF_EXPONENT = 1 << (_MANTISSA_BITS - 1)  # Adding it rounds k to the nearest integer.
_LOG_2 = math.log(2)


@inline
def _log_series(a: Lanes, b: Lanes, difference: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return k log(2), s, and the sum of the series after its first term.

    |s| is at most 0.2, so the terms that are left out are below 1e-14 of the sum.
    """
    a, b = simd.maximum(a, TINY), simd.maximum(b, TINY)
    k = (simd.float_bits(a) - simd.float_bits(b) + _HALF_EXPONENT) >> _MANTISSA_BITS
    scaled_b = simd.float_from_bits(simd.float_bits(b) + (k << _MANTISSA_BITS))
    s = where(k == 0, difference, a - scaled_b) / (a + scaled_b)
    square = s * s
    fourth = square * square
    low_terms = (2 / 3 + 2 / 5 * square) + (2 / 7 + 2 / 9 * square) * fourth
    high_terms = (2 / 11 + 2 / 13 * square) + (2 / 15 + 2 / 17 * square) * fourth
    k_log_2 = to_lanes(to_lanes(k, np.int32), np.float64) * _LOG_2
    return k_log_2, s, s * square * (low_terms + high_terms * (fourth * fourth))


@inline
def log_ratio(a: Lanes, b: Lanes, difference: Lanes) -> Lanes:
    """Return log(a / b). A zero is replaced by `TINY`, so the result is always finite."""
    k_log_2, s, rest = _log_series(a, b, difference)
    return k_log_2 + (s + s + rest)


@inline
def x_log_x(x: Lanes) -> Lanes:
    return x * log_ratio(x, to_lanes(1, np.float64), x - 1)


@inline
def kl_divergence(a: Lanes, b: Lanes, difference: Lanes) -> Lanes:
    """Return a log(a / b) - (a - b), like `scipy.special.kl_div`, but without cancellation."""
    k_log_2, s, rest = _log_series(a, b, difference)
    return where(k_log_2 == 0, difference * s, a * (k_log_2 + s + s) - difference) + a * rest
