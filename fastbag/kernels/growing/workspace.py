"""Allocate the workspace of one thread, which the grower indexes without bounds checks."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.classes import allocate_classes
from fastbag.kernels.growing.bag import Bag, allocate_bag
from fastbag.kernels.growing.batched.grow import Batches, allocate_batches
from fastbag.kernels.growing.compact import CompactTiles, allocate_compact
from fastbag.kernels.growing.node_queue import NodeQueue, allocate_node_queue
from fastbag.kernels.growing.presorted.choice import PresortedBuffers, allocate_presorted
from fastbag.kernels.growing.threshold_queue import ThresholdQueue, allocate_threshold_queue
from fastbag.kernels.layout import F64, GrowthRules, NodeClasses
from fastbag.kernels.splitters.integer.splitter import IntegerSplitter
from fastbag.kernels.splitters.interface import Splitter
from fastbag.kernels.vectors.lanes import LANES
from fastbag.kernels.vectors.memory import aligned_empty


class GrowerWorkspace(NamedTuple):
    """The buffers of one thread. Every `Node` borrows `value`, `residuals` and `classes`."""

    bag: Bag
    queue: NodeQueue
    thresholds: ThresholdQueue
    compact: CompactTiles
    value: F64
    residuals: F64
    classes: NodeClasses
    splitter: Splitter
    batches: Batches | None  # None keeps this code out of the other splitters' kernels.
    presorted: PresortedBuffers | None


def allocate_workspace(
    n_rows: int, n_values: int, rules: GrowthRules, splitter: Splitter
) -> GrowerWorkspace:
    """Return a workspace for bags of up to `n_rows` distinct rows."""
    presorted = batches = None
    if isinstance(splitter, IntegerSplitter):
        n_features = len(splitter.pool.features)
        batches = allocate_batches(n_rows, n_features, n_values, rules)
        presorted = allocate_presorted(n_rows, n_features, rules, batches)
    return GrowerWorkspace(
        bag=allocate_bag(n_rows),
        queue=allocate_node_queue(n_rows, rules),
        thresholds=allocate_threshold_queue(),
        compact=allocate_compact(),
        value=np.empty(n_values),
        residuals=aligned_empty(n_rows + LANES),
        classes=allocate_classes(n_values),
        splitter=splitter,
        batches=batches,
        presorted=presorted,
    )


def count_bytes(record: object) -> int:
    """Return the bytes in a nested record's writable arrays. Threads share the read-only ones."""
    if isinstance(record, tuple):
        return sum(map(count_bytes, record))
    return record.nbytes if isinstance(record, np.ndarray) and record.flags.writeable else 0
