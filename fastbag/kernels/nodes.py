"""How a finished node is packed. Outside the kernels, only `model/forest.py` knows this."""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I64, U8, U16, U32, Array
from fastbag.kernels.vectors.lanes import (
    Lanes,
    float_bits,
    gather_pairs,
    negated,
    to_lanes,
    unzipped,
    where,
)

# All that prediction reads of a node. `left` counts from the tree's root, and the right child
# follows the left. A leaf is its own left child with an infinite threshold, so a walk stays there.
# `test` is twice the feature, plus one if NaN goes right.
NODE = np.dtype([("threshold", np.float64), ("left", np.uint32), ("test", np.uint32)], align=True)
# Bits for the sides of a split that hold a value which float32 cannot tell from its threshold.
CLOSE_LEFT, CLOSE_RIGHT = 1, 2


class TreeNodes(NamedTuple):
    """The nodes of one or more trees, end to end."""

    nodes: Array
    values: F64  # (nodes, channels): each output, or each class's share. None if they are listed.
    sizes: U32  # Distinct in-bag rows.
    weights: F64
    impurities: F64
    close_sides: U8  # Of a split: `close_side` over all its rows.


class SparseValueArrays(NamedTuple):
    """The classes that each node holds, in rising channels."""

    starts: I64  # By node, and one more.
    channels: U16
    shares: F64


class TraversalArrays(NamedTuple):
    """What a walk down some of those trees reads."""

    nodes: Array
    values: F64
    lists: SparseValueArrays
    # By tree.
    roots: I64
    ends: I64
    depths: I64


@inline
def feature_of(node: Array) -> int:
    return node["test"] >> 1


@inline
def is_listed(trees: TreeNodes | TraversalArrays) -> bool:
    return bool(trees.values.shape[1] == 0)


@inline
def step(node: Array, value: float) -> np.uint32:
    """Return the child that a value goes to, or the node itself if it is a leaf."""
    right = (value > node["threshold"]) | (math.isnan(value) & (node["test"] & 1 == 1))
    return np.uint32(node["left"] + right)


@inline
def close_side(value: float, threshold: float) -> int:
    """Return the bit for the side of a value that rounds to the threshold's float32, or else 0."""
    is_close = np.float32(value) == np.float32(threshold)
    return int(is_close) * where(value > threshold, CLOSE_RIGHT, CLOSE_LEFT)


@inline
def eight_nodes(nodes: Array, numbers: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return their thresholds, left children and tests."""
    thresholds, others = unzipped(*gather_pairs(nodes, numbers))
    bits = float_bits(others)
    return thresholds, to_lanes(bits, np.uint32), to_lanes(bits >> 32, np.uint32)


@inline
def go_right(thresholds: Lanes, tests: Lanes, values: Lanes) -> Lanes:
    return where(tests & 1 == 1, negated(values <= thresholds), values > thresholds)


@inline
def eight_steps(thresholds: Lanes, lefts: Lanes, tests: Lanes, values: Lanes) -> Lanes:
    return where(go_right(thresholds, tests, values), lefts + 1, lefts)


@inline
def write_node(node: Array, threshold: float, left: int, feature: int, missing_right: bool) -> None:
    node["threshold"] = threshold
    node["left"] = left
    node["test"] = 2 * feature + missing_right
