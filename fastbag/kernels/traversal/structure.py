"""Passes over finished trees. Children always come after their parent, so none needs a stack."""

import math

from fastbag.kernels.heap import Heap, pop, push
from fastbag.kernels.jit import kernel
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.nodes import TreeNodes, feature_of, write_node


@kernel
def measure_depths(lefts: I64, splits: Array, depths: I64) -> None:
    """Write the depth of each node that is reached through the nodes marked in `splits`.

    `depths` starts as 0 for roots and -1 for other nodes.
    """
    for node in range(len(lefts)):
        if splits[node] and depths[node] >= 0:
            depths[lefts[node]] = depths[lefts[node] + 1] = depths[node] + 1


@kernel
def sum_children(lefts: I64, wanted: Array, table: F64) -> None:
    """Write to each wanted split's row of a table the sum of its children's."""
    for node in range(len(lefts) - 1, -1, -1):
        if wanted[node]:
            left = lefts[node]
            for channel in range(table.shape[1]):
                table[node, channel] = table[left, channel] + table[left + 1, channel]


@kernel
def total_profits(lefts: I64, splits: Array, profits: F64) -> None:
    """Turn each split's own profit into that of the best subtree that begins with it."""
    for node in range(len(lefts) - 1, -1, -1):
        if splits[node]:
            profits[node] += max(profits[lefts[node]], 0.0) + max(profits[lefts[node] + 1], 0.0)


@kernel
def mark_best_first(
    lefts: I64, gains: F64, roots: I64, n_splits: int, heap: Heap, wanted: Array
) -> None:
    """Mark the first `n_splits` that growing each tree best first would make."""
    for root in roots:
        heap.size[0] = 0
        if lefts[root] != root:
            push(heap, 0.0, root)
        for _ in range(n_splits):
            if heap.size[0] == 0:
                break
            node = pop(heap)[1]
            wanted[node] = True
            for child in range(lefts[node], lefts[node] + 2):
                if lefts[child] != child:
                    push(heap, gains[child], child)


@kernel
def number_reached(depths: I64, places: I64) -> None:
    """Give the nodes that `measure_depths` reached new places, in their present order."""
    count = 0
    for node in range(len(depths)):
        places[node] = count
        count += depths[node] >= 0


@kernel
def number_depth_first(lefts: I64, depths: I64, work: I64, places: I64) -> None:
    """Give all nodes the places that growing depth first would."""
    descendants, first_child = work[0], work[1]
    for node in range(len(lefts) - 1, -1, -1):
        left = lefts[node]
        descendants[node] = 0 if left == node else 2 + descendants[left] + descendants[left + 1]
    for node in range(len(lefts)):
        left = lefts[node]
        if depths[node] == 0:
            places[node], first_child[node] = node, node + 1
        if left != node:
            places[left], places[left + 1] = first_child[node], first_child[node] + 1
            first_child[left] = first_child[node] + 2
            first_child[left + 1] = first_child[left] + descendants[left]


@kernel
def copy_reached(old: TreeNodes, lefts: I64, depths: I64, places: I64, new: TreeNodes) -> None:
    """Copy the nodes that `measure_depths` reached to their new places."""
    root = 0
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
        new.impurities[place], new.close_sides[place] = old.impurities[node], old.close_sides[node]
