"""The boundary at which arrays take the one form that kernels are compiled for."""

from typing import Any

import numpy as np
from scipy import sparse

from fastbag.kernels.layout import Array

MAX_ROWS = 1_000_000_000  # Twice this many positions and nodes must fit in a uint32.
MAX_FEATURES = 10_000_000
MAX_CLASSES = 10_000  # Every node stores a share for each.
MAX_MEMBERS = 1_000_000
MAX_DRAWS = 2**31 - 1
MAX_TARGET = 1e290  # Leaves room to sum `MAX_DRAWS` of them.


def frozen(array: Any, dtype: Any = None) -> Array:
    """Return a read-only, aligned, C-ordered view, copying only if there is no other way.

    Numba compiles anew for each layout and for each state of the read-only flag.
    """
    view: Array = np.ascontiguousarray(array, dtype)
    view = view.view() if view.flags.aligned else view.copy()
    view.flags.writeable = False
    return view


def as_matrix(X: Any) -> Array:
    """Return numeric X as a frozen float32 or float64 matrix."""
    dense = X.toarray() if sparse.issparse(X) else X
    return frozen(dense, np.float32 if dense.dtype == np.float32 else np.float64)


def check_limit(count: int, limit: int, noun: str) -> None:
    if count > limit:
        raise ValueError(f"Got {count:,} {noun}, but fastbag takes at most {limit:,}.")


def spans(total: int, size: int, start: int = 0) -> list[slice]:
    """Divide `range(start, total)` into consecutive slices of at most `size`."""
    return [slice(first, min(first + size, total)) for first in range(start, total, size)]
