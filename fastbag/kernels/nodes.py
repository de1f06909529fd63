"""How a finished node is packed. Outside the kernels, only `model/forest.py` knows this."""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I64, U32, Array

# All that prediction reads of a node. `left` counts from the tree's root, and the right child
# follows the left. A leaf is its own left child with an infinite threshold, so a walk stays there.
# `test` is twice the feature, plus one if NaN goes right.
NODE = np.dtype([("threshold", np.float64), ("left", np.uint32), ("test", np.uint32)], align=True)


class Trees(NamedTuple):
    """The nodes of one or more trees, end to end."""

    nodes: Array
    values: F64  # (nodes, channels): the mean of each output, or the share of each class.
    sizes: U32  # Distinct in-bag rows.
    weights: F64
    impurities: F64


class Paths(NamedTuple):
    """What a walk down some of those trees reads."""

    nodes: Array
    values: F64
    roots: I64  # By tree.
    depths: I64


@inline
def feature_of(node: Array) -> int:
    return node["test"] >> 1


@inline
def step(node: Array, value: float, has_missing: bool) -> np.uint32:
    """Return the child that a value goes to, or the node itself if it is a leaf."""
    right = value > node["threshold"]
    if has_missing:
        right |= math.isnan(value) & (node["test"] & 1 == 1)
    return np.uint32(node["left"] + right)


@inline
def write_node(node: Array, threshold: float, left: int, feature: int, missing_right: bool) -> None:
    node["threshold"] = threshold
    node["left"] = left
    node["test"] = 2 * feature + missing_right
