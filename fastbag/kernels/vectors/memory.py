"""Working memory for vectors."""

from typing import Any

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import Array
from fastbag.kernels.vectors.lanes import prefetch

_LINE_BYTES = 64


def aligned(size: int, dtype: Any = np.float64) -> Array:
    """Return an empty array that begins at a cache line. Otherwise a vector straddles two."""
    padded = np.empty(size + _LINE_BYTES, dtype)
    first = -padded.ctypes.data % _LINE_BYTES // padded.itemsize
    return padded[first : first + size]


@inline
def fetch_ahead(array: Array, first: int, stop: int) -> None:
    """Start to bring some items into the cache. In order, they come far faster than at random."""
    for index in range(first, stop, _LINE_BYTES // array.itemsize):
        prefetch(array, index)
