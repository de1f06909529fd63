"""Check the values and arrays of a stored model as they are read."""

from typing import Any

import numpy as np

from fastbag.kernels.layout import Array


def require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"invalid {what}")


def checked_integer(value: Any, low: int, high: int, what: str) -> int:
    """Return a value of the description, which must be an integer from `low` to `high`."""
    require(type(value) is int and low <= value <= high, what)
    return int(value)


class StoredArrays(dict[str, Array]):
    """A model's stored arrays, with methods that check an array as they return it.

    Each takes the expected shape, in which None allows any length.
    """

    def shaped(self, name: str, kinds: str, *shape: int | None) -> Array:
        """Return an array whose `dtype.kind` is one of the letters in `kinds`."""
        array = self[name]
        sizes = zip(shape, array.shape, strict=False)
        fits = array.ndim == len(shape) and all(want in (None, got) for want, got in sizes)
        require(fits and array.dtype.kind in kinds, name)
        return array

    def floats(
        self, name: str, *shape: int | None, low: float = -np.inf, finite: bool = True
    ) -> Array:
        """Return a float64 array that has no NaN and nothing below `low`."""
        array = self.shaped(name, "fu", *shape).astype(np.float64, copy=False)
        require((array >= low).all() and not (finite and np.isinf(array).any()), name)
        return array

    def integers(self, name: str, low: Any, high: Any, *shape: int | None) -> Array:
        """Return an int64 array within `low` and `high`, which are inclusive and may be arrays."""
        array = self.shaped(name, "iu", *shape)
        require(((array >= low) & (array <= high)).all(), name)
        return array.astype(np.int64)

    def under(self, prefix: str) -> "StoredArrays":
        """Return the arrays whose keys begin with a prefix, by the rest of their keys."""
        keys = [key for key in self if key.startswith(prefix)]
        return StoredArrays({key.removeprefix(prefix): self[key] for key in keys})
