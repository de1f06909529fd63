"""Measure, prune and renumber fitted trees.

These kernels work on all nodes of a forest at once. `lefts` holds each node's left child, counted
across the forest, or the node itself for a leaf. `is_split` marks internal nodes. Children always
come after their parent, so a forward loop is top-down, a backward loop is bottom-up, and neither
needs a stack.
"""

import math

from fastbag.kernels.heap import Heap, pop, push
from fastbag.kernels.jit import kernel
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.nodes import TreeNodes, feature_of, write_node


@kernel
def compute_depths(lefts: I64, is_split: Array, depths: I64) -> None:
    """Write the depth of each node that is reachable from a root through the marked splits.

    The output `depths` must start as 0 for roots and -1 for the rest. Unreachable nodes keep -1.
    """
    for node in range(len(lefts)):
        if is_split[node] and depths[node] >= 0:
            depths[lefts[node]] = depths[lefts[node] + 1] = depths[node] + 1


@kernel
def sum_children(lefts: I64, is_split: Array, table: F64) -> None:
    """Overwrite each marked split's row of `table` with the sum of its children's, bottom-up."""
    for node in range(len(lefts) - 1, -1, -1):
        if is_split[node]:
            left = lefts[node]
            for column in range(table.shape[1]):
                table[node, column] = table[left, column] + table[left + 1, column]


@kernel
def accumulate_net_gains(lefts: I64, is_split: Array, gains: F64) -> None:
    """Do the bottom-up pass of minimal cost-complexity pruning (Breiman et al., 1984), in place.

    On entry, `gains` holds each split's gain minus the cost of one more leaf, and 0 for leaves. On
    return it holds the net gain of the best pruned subtree that keeps that split. A split is worth
    keeping if this is positive.
    """
    for node in range(len(lefts) - 1, -1, -1):
        if is_split[node]:
            gains[node] += max(gains[lefts[node]], 0.0) + max(gains[lefts[node] + 1], 0.0)


@kernel
def mark_best_first(lefts: I64, gains: F64, roots: I64, limit: int, heap: Heap, out: Array) -> None:
    """Set `out` to True for the first `limit` splits that best-first growth makes in each tree."""
    for root in roots:
        heap.size[0] = 0
        if lefts[root] != root:
            push(heap, 0.0, root)
        for _ in range(limit):
            if heap.size[0] == 0:
                break
            node = pop(heap)[1]
            out[node] = True
            for child in range(lefts[node], lefts[node] + 2):
                if lefts[child] != child:
                    push(heap, gains[child], child)


@kernel
def renumber_reachable(depths: I64, new_indices: I64) -> None:
    """Write consecutive `new_indices` for the nodes whose depth is not -1, keeping their order."""
    count = 0
    for node in range(len(depths)):
        new_indices[node] = count
        count += depths[node] >= 0


@kernel
def renumber_depth_first(lefts: I64, depths: I64, workspace: I64, new_indices: I64) -> None:
    """Write the index that each node would have if its tree had been grown depth first.

    `workspace` is (2, n_nodes).
    """
    descendants, new_lefts = workspace[0], workspace[1]
    for node in range(len(lefts) - 1, -1, -1):
        left = lefts[node]
        descendants[node] = 0 if left == node else 2 + descendants[left] + descendants[left + 1]
    for node in range(len(lefts)):
        left = lefts[node]
        if depths[node] == 0:
            new_indices[node], new_lefts[node] = node, node + 1
        if left != node:
            new_indices[left], new_indices[left + 1] = new_lefts[node], new_lefts[node] + 1
            new_lefts[left] = new_lefts[node] + 2
            new_lefts[left + 1] = new_lefts[left] + descendants[left]


@kernel
def copy_reachable(old: TreeNodes, lefts: I64, depths: I64, indices: I64, new: TreeNodes) -> None:
    """Copy the nodes whose depth is not -1 to the given `indices` of the output `new`.

    A split whose children are not copied becomes a leaf.
    """
    root = 0
    for node in range(len(lefts)):
        if depths[node] < 0:
            continue
        index, left, source = indices[node], lefts[node], old.nodes[node]
        root = root if depths[node] else index
        if left != node and depths[left] >= 0:
            feature, missing_right = feature_of(source), source["test"] & 1 == 1
            new_left = indices[left] - root
            write_node(new.nodes[index], source["threshold"], new_left, feature, missing_right)
        else:
            write_node(new.nodes[index], math.inf, index - root, 0, False)
        for value_index in range(old.values.shape[1]):
            new.values[index, value_index] = old.values[node, value_index]
        new.sizes[index], new.weights[index] = old.sizes[node], old.weights[node]
        new.impurities[index], new.close_sides[index] = old.impurities[node], old.close_sides[node]
