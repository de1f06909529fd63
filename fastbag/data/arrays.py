"""The types and size limits of X, and conversions to the array layout that kernels expect."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from scipy import sparse

from fastbag.kernels.layout import Array
from fastbag.kernels.matrix import DenseMatrix

if TYPE_CHECKING:
    from narwhals.stable.v2.typing import IntoDataFrame
    from numpy.typing import ArrayLike

# X as a user passes it: an array, a sparse matrix, a data frame, or a dict for each row.
RawX: TypeAlias = "ArrayLike | sparse.sparray | IntoDataFrame | Sequence[Mapping[str, Any]]"
# X as `Schema.encode` returns it: a numeric matrix with the model's columns, in their order.
EncodedX: TypeAlias = Array | sparse.sparray

MAX_ROWS = 1_000_000_000  # Twice this many positions and nodes must fit in a uint32.
MAX_FEATURES = 10_000_000
MAX_CLASSES = 10_000  # Class indices have 16 bits, and `predict_proba` has a column for each.
MAX_MEMBERS = 1_000_000
MAX_NON_ZEROS = 2_000_000_000  # Their ranks must fit in an int32.
MAX_DRAWS = 2**31 - 1
MAX_TARGET = 1e290  # The sum of `MAX_DRAWS` targets must not overflow.

Arrays = TypeVar("Arrays", bound=Any)


def readonly(array: Any, dtype: Any = None) -> Array:
    """Return a read-only, aligned, C-ordered view, copying only if there is no other way.

    Numba compiles a kernel again for each layout and each state of the read-only flag, so arrays
    are passed in this one form.
    """
    view: Array = np.ascontiguousarray(array, dtype)
    view = view.view() if view.flags.aligned else view.copy()
    view.flags.writeable = False
    return view


def readonly_fields(arrays: Arrays) -> Arrays:
    """Apply `readonly` to a named tuple's arrays, which reach another process as writable."""
    return type(arrays)(*(readonly(f) if isinstance(f, np.ndarray) else f for f in arrays))


def float_type(X: EncodedX) -> type[np.floating[Any]]:
    """Return the type in which kernels read X: float32 if it has that dtype, or else float64."""
    return np.float32 if X.dtype == np.float32 else np.float64


def as_matrix(X: EncodedX) -> Array:
    """Return X as a dense, read-only, row-major matrix of its `float_type`."""
    return readonly(X if isinstance(X, np.ndarray) else X.toarray(), float_type(X))


def dense_matrix(X: Array) -> DenseMatrix:
    """Wrap the result of `as_matrix` so that one compiled kernel serves both float types.

    The wrapper has a flat array of each type, and one of the two is empty.
    """
    cells = X.reshape(-1)
    singles, doubles = (cells, cells[:0]) if X.dtype == np.float32 else (cells[:0], cells)
    return DenseMatrix(readonly(singles, np.float32), readonly(doubles, np.float64), X.shape[1])


def infinity_error(column: int) -> ValueError:
    """Return the error for an infinite value in the column at this position."""
    return ValueError(
        f"Input X contains infinity, in the column at position {column}. "
        "Replace it with a finite number, or with NaN if it means missing."
    )


def check_finite(X: Array) -> None:
    """Raise if X contains infinity. NaN is allowed. The check makes no copy of a valid X."""
    if any(np.isinf(extreme.reduce(X, axis=None)) for extreme in (np.fmin, np.fmax)):
        raise infinity_error(int(np.isinf(X).any(axis=0).argmax()))


def check_limit(count: float, limit: int, noun: str) -> None:
    """Raise if a count of rows, features or the like is above its limit."""
    if count > limit:
        raise ValueError(f"Got {count:,.0f} {noun}, but fastbag takes at most {limit:,}.")


def slices(total: int, size: int, start: int = 0) -> list[slice]:
    """Divide `range(start, total)` into consecutive slices of at most `size`."""
    return [slice(first, min(first + size, total)) for first in range(start, total, size)]
