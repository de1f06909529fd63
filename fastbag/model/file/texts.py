"""A model's names, levels and labels in two arrays, since a file's header has a size limit."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fastbag.kernels.layout import I64, Array

_ERRORS = "surrogatepass"  # Python's strings may hold what is no Unicode.


class TextWriter:
    def __init__(self) -> None:
        self._encoded: list[bytes] = []

    def add(self, texts: Sequence[str]) -> list[int]:
        """Return the number of the first, and of the one after the last."""
        first = len(self._encoded)
        self._encoded += (str.encode(text, errors=_ERRORS) for text in texts)
        return [first, len(self._encoded)]

    def arrays(self) -> dict[str, Array]:
        return {
            "texts/bytes": np.frombuffer(b"".join(self._encoded), np.uint8),
            "texts/ends": np.cumsum([*map(len, self._encoded)], dtype=np.int64),
        }


class TextReader:
    def __init__(self, data: Array, ends: I64) -> None:
        self._data, self._bounds = data.tobytes(), [0, *ends.tolist()]
        self._unread = len(ends)
        if (np.diff(ends) < 0).any():
            raise ValueError("invalid texts/ends")

    def get(self, span: Any) -> tuple[str, ...]:
        first, stop = span
        # Each text is used once. Many uses of one long text could fill any memory.
        self._unread -= stop - first
        if not 0 <= first <= stop < len(self._bounds) or self._unread < 0:
            raise ValueError("invalid span of texts")
        bounds = pairwise(self._bounds[first : stop + 1])
        return tuple(self._data[start:end].decode(errors=_ERRORS) for start, end in bounds)
