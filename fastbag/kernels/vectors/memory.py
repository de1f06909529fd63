"""Allocate arrays that are aligned to a cache line, and prefetch arrays."""

import numpy as np
from numpy.typing import DTypeLike

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import Array
from fastbag.kernels.vectors.lanes import prefetch

_CACHE_LINE_BYTES = 64


def aligned_empty(size: int, dtype: DTypeLike = np.float64) -> Array:
    """Return an uninitialised array that starts at a cache line, so no vector straddles two."""
    padded = np.empty(size + _CACHE_LINE_BYTES, dtype)
    first = -padded.ctypes.data % _CACHE_LINE_BYTES // padded.itemsize
    return padded[first : first + size]


@inline
def prefetch_range(array: Array, first: int, stop: int) -> None:
    """Start to load a range of items into the cache, which is far faster than random access."""
    for index in range(first, stop, _CACHE_LINE_BYTES // array.itemsize):
        prefetch(array, index)
