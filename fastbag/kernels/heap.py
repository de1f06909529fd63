"""A binary heap of nodes: the highest gain comes first, and among equals the lowest number."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I64


class Heap(NamedTuple):
    gains: F64
    nodes: I64
    size: I64  # One item.


def allocate_heap(capacity: int) -> Heap:
    return Heap(np.empty(capacity), np.empty(capacity, np.int64), np.zeros(1, np.int64))


@inline
def comes_before(heap: Heap, place: int, gain: float, node: int) -> bool:
    own = heap.gains[place]
    return bool(own > gain or (own == gain and heap.nodes[place] < node))


@inline
def push(heap: Heap, gain: float, node: int) -> None:
    place = heap.size[0]
    heap.size[0] += 1
    while place > 0 and not comes_before(heap, (place - 1) >> 1, gain, node):
        parent = (place - 1) >> 1
        heap.gains[place], heap.nodes[place] = heap.gains[parent], heap.nodes[parent]
        place = parent
    heap.gains[place], heap.nodes[place] = gain, node


@inline
def pop(heap: Heap) -> tuple[float, int]:
    top = heap.gains[0], heap.nodes[0]
    count = heap.size[0] = heap.size[0] - 1
    gain, node, place = heap.gains[count], heap.nodes[count], 0
    while 2 * place + 1 < count:
        child = 2 * place + 1
        if child + 1 < count and comes_before(
            heap, child + 1, heap.gains[child], heap.nodes[child]
        ):
            child += 1
        if not comes_before(heap, child, gain, node):
            break
        heap.gains[place], heap.nodes[place] = heap.gains[child], heap.nodes[child]
        place = child
    heap.gains[place], heap.nodes[place] = gain, node
    return top
