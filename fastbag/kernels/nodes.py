"""The memory layout of fitted trees. Outside the kernels, only `model/forest.py` depends on it.

A `NODE` record holds, in 16 bytes, all that a traversal reads:

threshold   A row goes to the left child if its value is at most this. In a set split it is a
            NaN that holds the set, as `level_sets.py` describes.
left        The index of the left child, counted from the tree's root. The right child is the next
            node, so choosing a child is an addition and needs no branch.
test        Twice the index of the feature, plus one if missing values go to the right.

A leaf is its own left child and has an infinite threshold, so a row that reaches it stays there.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I64, U8, U16, U32, Array
from fastbag.kernels.level_sets import are_in_sets, is_in_set
from fastbag.kernels.vectors.lanes import Lanes, float_bits, gather_pairs, negated, to_lanes, where

NODE = np.dtype([("threshold", np.float64), ("left", np.uint32), ("test", np.uint32)], align=True)
CLOSE_LEFT, CLOSE_RIGHT = 1, 2  # Bit flags: see `close_side`.


class TreeNodes(NamedTuple):
    """The nodes of one or more trees, concatenated. Each array is indexed by node.

    `values` has a column for each output or class. It has no columns if the values are stored in
    `SparseValueArrays` instead.
    """

    nodes: Array  # Of `NODE` records.
    values: F64  # (n_nodes, n_values): the prediction for each output, or each class's share.
    sizes: U32  # The number of distinct in-bag rows.
    weights: F64
    impurities: F64
    close_sides: U8  # For a split, the bitwise OR of `close_side` over its rows.


class SparseValueArrays(NamedTuple):
    """Sparse node values in CSR format: the classes in each node, ascending, and their shares."""

    starts: I64  # (n_nodes + 1,): the index of each node's first entry.
    class_indices: U16
    shares: F64


class TraversalArrays(NamedTuple):
    """The arrays that are needed to predict with some of a forest's trees.

    The first four fields cover all nodes of the forest. The others have an item per selected tree.
    """

    nodes: Array
    values: F64
    sparse_values: SparseValueArrays
    level_lists: F64
    roots: I64
    ends: I64  # One past the tree's last node.
    depths: I64
    list_starts: I64  # Where its level lists begin. It is empty if there are no set splits.


class TreeSplits(NamedTuple):
    """What takes a row down one tree."""

    nodes: Array  # From its root on.
    level_lists: F64  # From its first on.
    may_have_sets: bool


@inline
def splits_of(trees: TraversalArrays, tree: int) -> TreeSplits:
    may_have_sets = len(trees.list_starts) > 0
    lists = trees.level_lists[trees.list_starts[tree] if may_have_sets else 0 :]
    return TreeSplits(trees.nodes[trees.roots[tree] :], lists, may_have_sets)


@inline
def feature_of(node: Array) -> int:
    return node["test"] >> 1


@inline
def has_sparse_values(trees: TreeNodes | TraversalArrays) -> bool:
    return bool(trees.values.shape[1] == 0)


@inline
def next_node(node: Array, value: float, level_lists: F64 | None) -> np.uint32:
    """Return the index of the child that a value goes to, or of the node itself if it is a leaf.

    Without the tree's `level_lists`, the node must not be a set split.
    """
    missing_right = node["test"] & 1 == 1
    if level_lists is not None:  # noqa: SIM102 (Numba removes only a plain test for None.)
        if math.isnan(node["threshold"]):
            is_member = is_in_set(level_lists, float(node["threshold"]), value)
            return np.uint32(node["left"] + (is_member != missing_right))
    is_right = (value > node["threshold"]) | (math.isnan(value) & missing_right)
    return np.uint32(node["left"] + is_right)


@inline
def close_side(value: float, threshold: float) -> int:
    """Return the flag of a value's side if it equals the threshold in float32, and otherwise 0.

    scikit-learn rounds X to float32. The flags let an export keep such values on the correct side.
    """
    is_close = np.float32(value) == np.float32(threshold)
    return int(is_close) * where(value > threshold, CLOSE_RIGHT, CLOSE_LEFT)


@inline
def gather_nodes(nodes: Array, indices: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return the `threshold`, `left` and `test` fields of eight nodes."""
    thresholds, integer_fields = gather_pairs(nodes, indices)
    bits = float_bits(integer_fields)
    return thresholds, to_lanes(bits, np.uint32), to_lanes(bits >> 32, np.uint32)


@inline
def goes_right(thresholds: Lanes, tests: Lanes, values: Lanes) -> Lanes:
    """Return a mask of the values that go to the right. Any comparison with NaN is false.

    So in a set split, this takes all values to the side of the missing ones.
    """
    return where(tests & 1 == 1, negated(values <= thresholds), values > thresholds)


@inline
def goes_right_with_sets(
    thresholds: Lanes, tests: Lanes, values: Lanes, level_lists: F64 | None
) -> Lanes:
    """Do as `goes_right` does, and also apply set splits if given their tree's `level_lists`."""
    is_right = goes_right(thresholds, tests, values)
    if level_lists is None:
        return is_right
    return is_right ^ are_in_sets(level_lists, thresholds, values)


@inline
def write_node(node: Array, threshold: float, left: int, feature: int, missing_right: bool) -> None:
    node["threshold"] = threshold
    node["left"] = left
    node["test"] = 2 * feature + missing_right
