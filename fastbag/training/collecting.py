"""Collect batches of trees, which finish in any order, into one forest as they arrive.

Keeping all batches and joining them at the end would touch twice the memory, and touching fresh
pages takes up to a fifth of the time of a fit.
"""

import threading

import numpy as np

from fastbag.kernels.layout import I64
from fastbag.model.forest import Forest
from fastbag.model.set_splits import LevelLists
from fastbag.model.sparse_values import SparseValues

_HEADROOM = 1.5  # Times the size that the first batch suggests. Untouched pages cost nothing.


class _ForestBuffer:
    """One allocation that holds consecutive batches. Usually a fit needs only one."""

    def __init__(self, capacity: int, like: Forest) -> None:
        self.trees, self.criterion = like.allocate_nodes(capacity), like.criterion
        self.capacity = capacity
        self.used = 0
        self.roots: list[I64] = []
        self.depths: list[I64] = []
        self.sparse_values: list[SparseValues] = []
        self.level_lists: list[LevelLists] = []

    def to_forest(self, n_jobs: int | None) -> Forest:
        """Shrink the arrays in place to the nodes that are used, and return them as a forest."""
        for array in self.trees:
            array.resize((self.used, *array.shape[1:]), refcheck=False)
        starts = np.concatenate([*self.roots, [self.used]])
        sparse_values = SparseValues.join(self.sparse_values, n_jobs)
        depths = np.concatenate(self.depths)
        lists = LevelLists.join(self.level_lists, list(map(len, self.depths)))
        return Forest(self.trees, starts, depths, self.criterion, sparse_values, level_lists=lists)


class ForestCollector:
    """Assembles the trees with these numbers in order. Several threads may add to it at once."""

    def __init__(self, trees: slice) -> None:
        self._next, self._stop = trees.start, trees.stop
        self._waiting: dict[int, Forest] = {}
        self._buffers: list[_ForestBuffer] = []
        self._lock = threading.Lock()

    def add(self, first: int, part: Forest) -> None:
        """Add the trees that begin with number `first`. The caller may then reuse their memory.

        A batch that arrives early is copied and waits for its turn. Space is reserved under the
        lock, and the nodes are copied into it outside the lock.
        """
        if first != self._next:
            part = Forest.join([part], 1)
        reserved = []
        with self._lock:
            self._waiting[first] = part
            while self._next in self._waiting:
                reserved.append(self._reserve(self._waiting.pop(self._next)))
        for part, buffer, offset in reserved:
            part.copy_to(buffer.trees, offset)

    def _reserve(self, part: Forest) -> tuple[Forest, _ForestBuffer, int]:
        """Reserve space for the next batch, and return it with its buffer and its offset there."""
        size = part.n_nodes
        if not self._buffers or self._buffers[-1].used + size > self._buffers[-1].capacity:
            expected = size * (self._stop - self._next) / len(part)
            self._buffers.append(_ForestBuffer(int(_HEADROOM * expected), part))
        buffer = self._buffers[-1]
        buffer.roots.append(part.roots + buffer.used)
        buffer.depths.append(part.depths)
        buffer.sparse_values.append(part.sparse_values)
        buffer.level_lists.append(part.level_lists)
        buffer.used += size
        self._next += len(part)
        return part, buffer, buffer.used - size

    def forest(self, n_jobs: int | None) -> Forest:
        """Return all trees, once every `add` has returned."""
        parts = [buffer.to_forest(n_jobs) for buffer in self._buffers]
        return parts[0] if len(parts) == 1 else Forest.join(parts, n_jobs)
