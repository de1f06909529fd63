"""The shares of a node's classes, which Gini impurity and entropy both measure."""

import math

import numpy as np

from fastbag.kernels.criteria.summary import Criterion, load_targets, load_weights
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import Classes, Node
from fastbag.kernels.vectors.lanes import LANES, add_at, load, store, to_lanes
from fastbag.kernels.vectors.selection import append_chosen


def allocate_classes(n_channels: int) -> Classes:
    return Classes(
        weights=np.empty(n_channels + LANES),
        places=np.empty(n_channels, np.int32),
        present=np.empty(n_channels + LANES, np.int32),
        shares=np.empty(n_channels, np.float32),
    )


@inline
def share_out(criterion: Criterion, node: Node, weight: float) -> int:
    """Fill `node.classes`, and write the shares into a zeroed `node.value`. Count those present."""
    classes, n_outputs = node.classes, criterion.targets.shape[1]
    for first in range(0, len(node.value), LANES):
        store(classes.weights, first, to_lanes(0, np.float64))
    for output in range(n_outputs):
        for offset in range(0, node.size, LANES):
            channels = to_lanes(load_targets(criterion, node, offset, output), np.int32)
            add_at(classes.weights, channels, load_weights(node, offset))
    count = 0
    for first in range(0, len(node.value), LANES):
        count = append_chosen(classes.present, count, load(classes.weights, first) > 0, first)
    for place in range(count):
        channel = np.uint32(classes.present[place])
        # Real weights that are summed in two orders need not divide to exactly one.
        share = min(classes.weights[channel] / weight, 1.0) if count > n_outputs else 1.0
        node.value[channel] = classes.shares[place] = share
        classes.places[channel] = place
    return count


@inline
def x_log_x(criterion: Criterion, x: float) -> float:
    if x < len(criterion.x_log_x):
        return float(criterion.x_log_x[np.uint32(x)])
    return x * math.log2(x) if x > 0 else 0.0
