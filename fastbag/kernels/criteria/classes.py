"""The shares of a node's classes, which Gini impurity and entropy both measure."""

import numpy as np

from fastbag.kernels.criteria.summary import (
    Criterion,
    load_channels,
    load_counts,
    load_targets,
    load_weights,
)
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import Classes, Node
from fastbag.kernels.vectors.lanes import (
    LANES,
    add_at,
    lane_numbers,
    lane_sum,
    load,
    store,
    to_lanes,
    where,
)
from fastbag.kernels.vectors.selection import append_chosen


def allocate_classes(n_channels: int) -> Classes:
    return Classes(
        weights=np.empty(n_channels + LANES),
        counts=np.empty(n_channels + LANES, np.int64),
        places=np.empty(n_channels, np.int32),
        present=np.empty(n_channels + LANES, np.int32),
        size=np.empty(1, np.int64),
        shares=np.empty(n_channels, np.float32),
    )


@inline
def weigh_whole_classes(node: Node) -> None:
    counts = node.classes.counts
    for first in range(0, len(node.value), LANES):
        store(counts, first, to_lanes(0, np.int64))
    for offset in range(0, node.size, LANES):
        add_at(counts, load_channels(node, offset), load_counts(node, offset))
    for first in range(0, len(node.value), LANES):
        whole = to_lanes(load(counts, first), np.int32)
        store(node.classes.weights, first, to_lanes(whole, np.float64))


@inline
def weigh_classes(criterion: Criterion, node: Node) -> None:
    weights = node.classes.weights
    if len(node.value) == 2 and criterion.targets.shape[1] == 1:  # These sums stay in registers.
        firsts = seconds = to_lanes(0, np.float64)
        for offset in range(0, node.size, LANES):
            is_first = load(node.targets, offset) == 0
            firsts += where(is_first, load_weights(node, offset), 0)
            seconds += where(is_first, 0, load_weights(node, offset))
        both = where(lane_numbers() == 0, to_lanes(lane_sum(firsts), np.float64), lane_sum(seconds))
        store(weights, 0, where(lane_numbers() < 2, both, 0))
        return
    for first in range(0, len(node.value), LANES):
        store(weights, first, to_lanes(0, np.float64))
    for output in range(criterion.targets.shape[1]):
        for offset in range(0, node.size, LANES):
            channels = to_lanes(load_targets(criterion, node, offset, output), np.int32)
            add_at(weights, channels, load_weights(node, offset))


@inline
def give_all_to(node: Node, channel: float) -> None:
    node.classes.present[0], node.classes.size[0] = channel, 1
    node.value[np.uint32(channel)] = 1.0


@inline
def share_out(criterion: Criterion, node: Node, weight: float) -> int:
    """Once the classes are weighed, list those present and write their shares. Count them."""
    classes, n_outputs = node.classes, criterion.targets.shape[1]
    count = 0
    for first in range(0, len(node.value), LANES):
        count = append_chosen(classes.present, count, load(classes.weights, first) > 0, first)
    classes.size[0] = count
    for place in range(count):
        channel = np.uint32(classes.present[place])
        # Real weights that are summed in two orders need not divide to exactly one.
        share = min(classes.weights[channel] / weight, 1.0) if count > n_outputs else 1.0
        node.value[channel] = classes.shares[place] = share
        classes.places[channel] = place
    return count
