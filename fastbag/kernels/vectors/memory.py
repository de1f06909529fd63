"""Allocate arrays that are aligned to a cache line, count their bytes, and prefetch them."""

import math

import numpy as np
from numpy.typing import DTypeLike

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import Array
from fastbag.kernels.vectors.lanes import prefetch

CACHE_LINE_BYTES = 64


def aligned_empty(size: int, dtype: DTypeLike = np.float64) -> Array:
    """Return an uninitialised array that starts at a cache line, so no vector straddles two."""
    padded = np.empty(size + CACHE_LINE_BYTES, dtype)
    first = -padded.ctypes.data % CACHE_LINE_BYTES // padded.itemsize
    return padded[first : first + size]


def count_bytes(record: object) -> int:
    """Return the bytes in a nested record's writable arrays. Threads share the read-only ones."""
    if isinstance(record, tuple):
        return sum(map(count_bytes, record))
    return record.nbytes if isinstance(record, np.ndarray) and record.flags.writeable else 0


@inline
def prefetch_range(array: Array, first: int, stop: int) -> None:
    """Start to load a range of items into the cache, which is far faster than random access."""
    for index in range(first, stop, CACHE_LINE_BYTES // array.itemsize):
        prefetch(array, index)


def aligned_zeros(*shape: int) -> Array:
    """Return a float64 array of zeros, which is aligned as in `aligned_empty`."""
    array = aligned_empty(math.prod(shape)).reshape(shape)
    array[:] = 0
    return array
