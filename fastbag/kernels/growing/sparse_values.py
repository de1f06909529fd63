"""Record node values in sparse form, for when there are too many classes to store them all."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I64, U16, Node


class SparseValueBuffer(NamedTuple):
    """A (node, class index, proportion) entry for each class of each node, in order of growth."""

    nodes: I64
    classes: U16
    shares: F64
    size: I64  # One element: the number of entries. It exceeds the capacity after an overflow.
    keep_inner: bool  # Whether inner nodes are recorded as well as leaves.


def allocate_sparse_values(capacity: int, keep_inner: bool) -> SparseValueBuffer:
    nodes, classes = np.empty(capacity, np.int64), np.empty(capacity, np.uint16)
    return SparseValueBuffer(nodes, classes, np.empty(capacity), np.zeros(1, np.int64), keep_inner)


@inline
def append_classes(buffer: SparseValueBuffer, number: int, node: Node) -> bool:
    """Append the classes of the node with this number, and return whether they fitted."""
    first, count = buffer.size[0], node.classes.size[0]
    buffer.size[0] += count
    if first + count > len(buffer.nodes):
        return False
    for position in range(count):
        entry, class_index = np.uint64(first + position), np.uint32(node.classes.present[position])
        buffer.nodes[entry], buffer.classes[entry] = number, class_index
        buffer.shares[entry] = node.value[class_index]
    return True
