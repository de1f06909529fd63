"""Compute the class distribution of a node, which Gini impurity and entropy both measure."""

import numpy as np

from fastbag.kernels.criteria.summary import (
    Criterion,
    load_classes,
    load_counts,
    load_targets,
    load_weights,
)
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import Node, NodeClasses
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, load, store, to_lanes, where
from fastbag.kernels.vectors.selection import append_selected


def allocate_classes(n_values: int) -> NodeClasses:
    return NodeClasses(
        weights=np.empty(n_values + LANES),
        counts=np.empty(n_values + LANES, np.int64),
        positions=np.empty(n_values, np.int32),
        present=np.empty(n_values + LANES, np.int32),
        size=np.empty(1, np.int64),
        shares=np.empty(n_values, np.float32),
    )


@inline
def sum_class_counts(node: Node) -> None:
    """Write `node.classes.weights`, for integer row weights and one output."""
    counts = node.classes.counts
    for start in range(0, len(node.value), LANES):
        store(counts, start, to_lanes(0, np.int64))
    for offset in range(0, node.size, LANES):
        simd.add_at(counts, load_classes(node, offset), load_counts(node, offset))
    for start in range(0, len(node.value), LANES):
        int32_counts = to_lanes(load(counts, start), np.int32)
        store(node.classes.weights, start, to_lanes(int32_counts, np.float64))


@inline
def sum_class_weights(criterion: Criterion, node: Node) -> None:
    """Write `node.classes.weights`, for any row weights and any number of outputs."""
    weights = node.classes.weights
    if len(node.value) == 2 and criterion.targets.shape[1] == 1:  # These sums stay in registers.
        class_0 = class_1 = to_lanes(0, np.float64)
        for offset in range(0, node.size, LANES):
            is_first = load(node.targets, offset) == 0
            class_0 += where(is_first, load_weights(node, offset), 0)
            class_1 += where(is_first, 0, load_weights(node, offset))
        sum_0 = to_lanes(simd.lane_sum(class_0), np.float64)
        both = where(simd.lane_numbers() == 0, sum_0, simd.lane_sum(class_1))
        store(weights, 0, where(simd.lane_numbers() < 2, both, 0))
        return
    for start in range(0, len(node.value), LANES):
        store(weights, start, to_lanes(0, np.float64))
    for output in range(criterion.targets.shape[1]):
        for offset in range(0, node.size, LANES):
            classes = to_lanes(load_targets(criterion, node, offset, output), np.int32)
            simd.add_at(weights, classes, load_weights(node, offset))


@inline
def set_single_class(node: Node, class_index: float) -> None:
    """Write the prediction and the class list of a node that holds only one class."""
    node.classes.present[0], node.classes.size[0] = class_index, 1
    node.value[np.uint32(class_index)] = 1.0


@inline
def write_class_shares(criterion: Criterion, node: Node, weight: float) -> int:
    """List the classes that are present, write their proportions, and return their number.

    It reads `node.classes.weights`, and writes `node.value` and the rest of `node.classes`.
    """
    classes, n_outputs = node.classes, criterion.targets.shape[1]
    count = 0
    for offset in range(0, len(node.value), LANES):
        count = append_selected(classes.present, count, load(classes.weights, offset) > 0, offset)
    classes.size[0] = count
    for position in range(count):
        class_index = np.uint32(classes.present[position])
        # Floating-point sums taken in two orders need not have a ratio of exactly one.
        share = min(classes.weights[class_index] / weight, 1.0) if count > n_outputs else 1.0
        node.value[class_index] = classes.shares[position] = share
        classes.positions[class_index] = position
    return count
