"""A binary max-heap of nodes by gain, which is the priority queue of best-first growth.

Among equal gains, the node with the lowest index comes first.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I64


class Heap(NamedTuple):
    """The entries of a heap, as parallel arrays. Entry k has the children 2k + 1 and 2k + 2."""

    gains: F64
    nodes: I64
    size: I64  # The number of entries, in an array of length one so that kernels can change it.


def allocate_heap(capacity: int) -> Heap:
    return Heap(np.empty(capacity), np.empty(capacity, np.int64), np.zeros(1, np.int64))


@inline
def comes_before(heap: Heap, entry: int, gain: float, node: int) -> bool:
    """Return whether an entry of the heap has priority over the given gain and node."""
    entry_gain = heap.gains[entry]
    return bool(entry_gain > gain or (entry_gain == gain and heap.nodes[entry] < node))


@inline
def push(heap: Heap, gain: float, node: int) -> None:
    entry = heap.size[0]
    heap.size[0] += 1
    while entry > 0 and not comes_before(heap, (entry - 1) >> 1, gain, node):
        parent = (entry - 1) >> 1
        heap.gains[entry], heap.nodes[entry] = heap.gains[parent], heap.nodes[parent]
        entry = parent
    heap.gains[entry], heap.nodes[entry] = gain, node


@inline
def pop(heap: Heap) -> tuple[float, int]:
    """Remove the entry with the highest gain, and return its gain and its node."""
    top = heap.gains[0], heap.nodes[0]
    size = heap.size[0] = heap.size[0] - 1
    gain, node, entry = heap.gains[size], heap.nodes[size], 0
    while 2 * entry + 1 < size:
        child = 2 * entry + 1
        if child + 1 < size and comes_before(heap, child + 1, heap.gains[child], heap.nodes[child]):
            child += 1
        if not comes_before(heap, child, gain, node):
            break
        heap.gains[entry], heap.nodes[entry] = heap.gains[child], heap.nodes[child]
        entry = child
    heap.gains[entry], heap.nodes[entry] = gain, node
    return top
