"""Hold small nodes until there are eight of one size.

The rows of a small subtree stay where they are in the bag. A node names its own by a bit mask.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import I32, U64, as_int
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, where

N_SIZES = 32  # A mask is an int32.
# The smallest full queue is served first, so seven nodes can be joined by at most sixteen children.
_CAPACITY = 3 * LANES


class SmallNodes(NamedTuple):
    """One small node, or a vector of them. In `SizeQueues`, each field is an array."""

    key: Lanes
    number: Lanes
    first_child: Lanes  # The number that its left child will have.
    depth: Lanes
    offset: Lanes  # Where the rows of its small subtree begin in the bag.
    members: Lanes  # Bit k is set if it holds the row at `offset + k`.


class SizeQueues(NamedTuple):
    """The small nodes that are waiting, by their number of rows."""

    counts: I32  # By size.
    keys: U64  # Shape (size, position), flattened.
    fields: I32  # Shape (field, size, position), flattened: the other fields of `SmallNodes`.


_FIELD = N_SIZES * _CAPACITY
_N_FIELDS = len(SmallNodes._fields) - 1


def allocate_size_queues() -> SizeQueues:
    keys, fields = np.empty(_FIELD, np.uint64), np.empty(_N_FIELDS * _FIELD, np.int32)
    return SizeQueues(np.empty(N_SIZES, np.int32), keys, fields)


@inline
def push_small(queues: SizeQueues, node: SmallNodes) -> None:
    """Queue a node, unless it has only one row. That test is unpredictable, so it is no branch."""
    size = np.uint32(simd.count_bits(node.members))
    at = np.uint32(size * _CAPACITY + queues.counts[size])
    queues.counts[size] += size > 1
    queues.keys[at] = node.key
    queues.fields[at] = node.number
    queues.fields[at + _FIELD] = node.first_child
    queues.fields[at + 2 * _FIELD] = node.depth
    queues.fields[at + 3 * _FIELD] = node.offset
    queues.fields[at + 4 * _FIELD] = node.members


@inline
def next_size(queues: SizeQueues, drain: np.bool_) -> int:
    """Return the smallest size with a full batch, or else 0.

    With `drain`, the fallback is the largest size that has a node, whose children may fill others.
    """
    counts = load(queues.counts, 0, N_SIZES)
    full = simd.mask_to_bits(counts >= LANES)
    if full:
        return as_int(simd.lowest_bit(full))
    return as_int(simd.lane_max(where(counts > 0, simd.lane_numbers(N_SIZES), 0))) if drain else 0


@inline
def load_field(fields: I32, at: int, count: int) -> Lanes:
    return where(simd.lane_numbers() < count, load(fields, at), fields[np.uint32(at)])


@inline
def pop_batch(queues: SizeQueues, size: int) -> tuple[SmallNodes, int]:
    """Remove up to eight nodes of a size, and return them and their number.

    Spare lanes repeat the rows of the first node, so they can be read like any other.
    """
    count = min(queues.counts[size], LANES)
    queues.counts[size] -= count
    at, fields = size * _CAPACITY + queues.counts[size], queues.fields
    nodes = SmallNodes(
        key=load(queues.keys, at),
        number=load_field(fields, at, count),
        first_child=load_field(fields, at + _FIELD, count),
        depth=load_field(fields, at + 2 * _FIELD, count),
        offset=load_field(fields, at + 3 * _FIELD, count),
        members=load_field(fields, at + 4 * _FIELD, count),
    )
    return nodes, count
