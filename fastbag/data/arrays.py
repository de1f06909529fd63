"""The boundary at which arrays take the one form that kernels are compiled for."""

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
MAX_CLASSES = 10_000  # They are numbered in 16 bits, and `predict_proba` has a column for each.
MAX_MEMBERS = 1_000_000
MAX_NON_ZEROS = 2_000_000_000  # Their ranks must fit in an int32.
MAX_DRAWS = 2**31 - 1
MAX_TARGET = 1e290  # Leaves room to sum `MAX_DRAWS` of them.

Record = TypeVar("Record", bound=Any)


def readonly(array: Any, dtype: Any = None) -> Array:
    """Return a read-only, aligned, C-ordered view, copying only if there is no other way.

    Numba compiles anew for each layout and for each state of the read-only flag.
    """
    view: Array = np.ascontiguousarray(array, dtype)
    view = view.view() if view.flags.aligned else view.copy()
    view.flags.writeable = False
    return view


def readonly_fields(record: Record) -> Record:
    """Return a named tuple with all its arrays frozen. Another process gets them writable."""
    return type(record)(*(readonly(f) if isinstance(f, np.ndarray) else f for f in record))


def as_matrix(X: Any) -> Array:
    """Return numeric X as a frozen float32 or float64 matrix."""
    dense = X.toarray() if sparse.issparse(X) else X
    return readonly(dense, np.float32 if dense.dtype == np.float32 else np.float64)


def dense_matrix(X: Array) -> DenseMatrix:
    """Return the result of `as_matrix` as one type, whichever floats it holds."""
    cells, single = X.reshape(-1), X.dtype == np.float32
    singles, doubles = (cells, cells[:0]) if single else (cells[:0], cells)
    return DenseMatrix(readonly(singles, np.float32), readonly(doubles, np.float64), X.shape[1])


def infinity_in(column: int) -> ValueError:
    return ValueError(
        f"Input X contains infinity, in the column at position {column}. "
        "Replace it with a finite number, or with NaN if it means missing."
    )


def check_finite(X: Array) -> None:
    if any(np.isinf(extreme.reduce(X, axis=None)) for extreme in (np.fmin, np.fmax)):
        raise infinity_in(int(np.isinf(X).any(axis=0).argmax()))


def check_limit(count: float, limit: int, noun: str) -> None:
    if count > limit:
        raise ValueError(f"Got {count:,.0f} {noun}, but fastbag takes at most {limit:,}.")


def slices(total: int, size: int, start: int = 0) -> list[slice]:
    """Divide `range(start, total)` into consecutive slices of at most `size`."""
    return [slice(first, min(first + size, total)) for first in range(start, total, size)]
