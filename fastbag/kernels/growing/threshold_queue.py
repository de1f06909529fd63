"""Set the thresholds of splits in small batches, while a tree grows.

The reads of X mostly miss the cache. In a batch they overlap, and a prefetch has time to arrive.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.growing.steps import NodeNumber
from fastbag.kernels.growing.thresholds import pending_threshold, set_pending_threshold
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import I64, U8, U32, Array
from fastbag.kernels.matrix import Matrix
from fastbag.kernels.nodes import TreeNodes

_BATCH_SIZE = 128  # Enough to hide the wait for the last reads, and few enough to stay in cache.


class ThresholdQueue(NamedTuple):
    """The splits whose thresholds are pending."""

    numbers: U32
    size: I64  # One element.


def allocate_threshold_queue() -> ThresholdQueue:
    return ThresholdQueue(np.empty(_BATCH_SIZE, np.uint32), np.empty(1, np.int64))


@subroutine
def flush_thresholds(queue: ThresholdQueue, nodes: Array, close_sides: U8, X: Matrix) -> None:
    """Set the threshold of every split in the queue, and empty it."""
    for number in queue.numbers[: queue.size[0]]:
        close_sides[number] = set_pending_threshold(nodes[number], X)
    queue.size[0] = 0


@inline
def queue_threshold(
    queue: ThresholdQueue, out: TreeNodes, X: Matrix, number: NodeNumber, below: int, above: int
) -> None:
    """Arrange for a node's threshold to be set between the values of two rows of X."""
    out.nodes[number]["threshold"] = pending_threshold(below, above)
    queue.numbers[np.uint64(queue.size[0])] = number
    queue.size[0] += 1
    if queue.size[0] == _BATCH_SIZE:
        flush_thresholds(queue, out.nodes, out.close_sides, X)
