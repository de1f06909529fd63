"""Store a model's strings (column names, levels and class labels) in two arrays.

They cannot go in the JSON description, because the header of a safetensors file has a size limit.
One array has the UTF-8 bytes of all strings, and the other has the offset at which each ends. The
description refers to consecutive strings by a *span*, `[first, stop]`.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fastbag.kernels.layout import I64, Array

_ERRORS = "surrogatepass"  # A Python string may hold lone surrogates, which UTF-8 rejects.


class TextWriter:
    """Collects the strings of a model that is being stored."""

    def __init__(self) -> None:
        self._encoded: list[bytes] = []

    def add(self, texts: Sequence[str]) -> list[int]:
        """Append some strings, and return their span."""
        first = len(self._encoded)
        self._encoded += (str.encode(text, errors=_ERRORS) for text in texts)
        return [first, len(self._encoded)]

    def arrays(self) -> dict[str, Array]:
        """Return the two arrays, by their keys in the file."""
        return {
            "texts/bytes": np.frombuffer(b"".join(self._encoded), np.uint8),
            "texts/ends": np.cumsum([len(text) for text in self._encoded], dtype=np.int64),
        }


class TextReader:
    """Looks up the strings of a stored model, and checks the spans that refer to them."""

    def __init__(self, data: Array, ends: I64) -> None:
        self._data, self._bounds = data.tobytes(), [0, *ends.tolist()]
        self._n_unread = len(ends)
        if (np.diff(ends) < 0).any():
            raise ValueError("invalid texts/ends")

    def get(self, span: Any) -> tuple[str, ...]:
        """Return the strings of a span.

        A valid file refers to each string once, so no more strings may be read than it holds.
        Otherwise a small file could exhaust memory by referring to the same ones many times.
        """
        first, stop = span
        self._n_unread -= stop - first
        if not 0 <= first <= stop < len(self._bounds) or self._n_unread < 0:
            raise ValueError("invalid span of texts")
        bounds = pairwise(self._bounds[first : stop + 1])
        return tuple(self._data[start:end].decode(errors=_ERRORS) for start, end in bounds)
