"""Passes over finished trees. Children always come after their parent, so none needs a stack."""

import math

from fastbag.kernels.jit import kernel
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.nodes import Trees, feature_of, write_node


@kernel
def measure_depths(lefts: I64, splits: Array, depths: I64) -> None:
    """Write the depth of each node that is reached through the nodes marked in `splits`.

    `depths` starts as 0 for roots and -1 for other nodes.
    """
    for node in range(len(lefts)):
        if splits[node] and depths[node] >= 0:
            depths[lefts[node]] = depths[lefts[node] + 1] = depths[node] + 1


@kernel
def total_profits(lefts: I64, splits: Array, profits: F64) -> None:
    """Turn each split's own profit into that of the best subtree that begins with it."""
    for node in range(len(lefts) - 1, -1, -1):
        if splits[node]:
            profits[node] += max(profits[lefts[node]], 0.0) + max(profits[lefts[node] + 1], 0.0)


@kernel
def copy_reached(old: Trees, lefts: I64, depths: I64, new: Trees, places: I64) -> None:
    """Copy the nodes that `measure_depths` reached, and write the new place of each."""
    count = root = 0
    for node in range(len(lefts)):
        places[node] = count
        count += depths[node] >= 0
    for node in range(len(lefts)):
        if depths[node] < 0:
            continue
        place, left, source = places[node], lefts[node], old.nodes[node]
        root = root if depths[node] else place
        if left != node and depths[left] >= 0:
            feature, missing_right = feature_of(source), source["test"] & 1 == 1
            below = places[left] - root
            write_node(new.nodes[place], source["threshold"], below, feature, missing_right)
        else:
            write_node(new.nodes[place], math.inf, place - root, 0, False)
        for channel in range(old.values.shape[1]):
            new.values[place, channel] = old.values[node, channel]
        new.sizes[place], new.weights[place] = old.sizes[node], old.weights[node]
        new.impurities[place] = old.impurities[node]
