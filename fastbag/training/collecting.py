"""Put batches of trees, which finish in any order, into one forest as they come.

Keeping all batches and joining them at the end would touch twice the memory, and fresh pages cost
up to a fifth of a fit.
"""

import threading

import numpy as np

from fastbag.kernels.layout import I64
from fastbag.model.forest import Forest
from fastbag.model.sparse_values import SparseValues

_HEADROOM = 1.5  # Over the size that the first batch suggests. Unused pages cost nothing.


class _Shelf:
    """Room for consecutive batches."""

    def __init__(self, capacity: int, like: Forest) -> None:
        self.trees, self.criterion = like.room_for(capacity), like.criterion
        self.capacity = capacity
        self.used = 0
        self.roots: list[I64] = []
        self.depths: list[I64] = []
        self.classes: list[SparseValues] = []

    def close(self) -> Forest:
        for array in self.trees:
            array.resize((self.used, *array.shape[1:]), refcheck=False)
        starts = np.concatenate([*self.roots, [self.used]])
        depths, classes = np.concatenate(self.depths), SparseValues.join(self.classes)
        return Forest(self.trees, starts, depths, self.criterion, classes)


class Collector:
    def __init__(self, trees: slice) -> None:
        self._next, self._stop = trees.start, trees.stop
        self._waiting: dict[int, Forest] = {}
        self._shelves: list[_Shelf] = []
        self._lock = threading.Lock()

    def add(self, first: int, part: Forest) -> None:
        """Take the trees that begin with number `first`. Their memory may be reused afterwards."""
        if first != self._next:
            part = Forest.join([part], 1)
        placed = []
        with self._lock:
            self._waiting[first] = part
            while self._next in self._waiting:
                placed.append(self._place(self._waiting.pop(self._next)))
        for part, shelf, offset in placed:
            part.copy_to(shelf.trees, offset)

    def _place(self, part: Forest) -> tuple[Forest, _Shelf, int]:
        size = part.n_nodes
        if not self._shelves or self._shelves[-1].used + size > self._shelves[-1].capacity:
            expected = size * (self._stop - self._next) / len(part)
            self._shelves.append(_Shelf(int(_HEADROOM * expected), part))
        shelf = self._shelves[-1]
        shelf.roots.append(part.roots + shelf.used)
        shelf.depths.append(part.depths)
        shelf.classes.append(part.sparse_values)
        shelf.used += size
        self._next += len(part)
        return part, shelf, shelf.used - size

    def forest(self, n_jobs: int | None) -> Forest:
        """Return all trees, once every `add` has returned."""
        parts = [shelf.close() for shelf in self._shelves]
        return parts[0] if len(parts) == 1 else Forest.join(parts, n_jobs)
