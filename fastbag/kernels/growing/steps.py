"""The steps of growing a node that do not depend on how its split was found."""

import math

import numpy as np

from fastbag.kernels.growing.node_queue import write_entry
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, U32, Array, GrowthRules, Node, Split, as_int
from fastbag.kernels.nodes import TreeNodes, write_node
from fastbag.kernels.sampling.hashing import random_bits
from fastbag.kernels.splitters.interface import NodeSummary
from fastbag.kernels.splitters.ties import LEFT_KEY, RIGHT_KEY

NodeNumber = int | np.uint32  # As an index, an unsigned number needs no test for wrapping around.

# A decrease that equals `min_decrease` must not fail by rounding.
_DECREASE_TOLERANCE = 1e-12


@inline
def write_summary(out: TreeNodes, number: NodeNumber, size: int, summary: NodeSummary) -> None:
    out.sizes[number] = size
    out.weights[number] = summary.weight
    out.impurities[number] = summary.impurity


@inline
def decreases_enough(gain: float, unit: float, rules: GrowthRules, bag_weight: float) -> bool:
    """Return whether a gain is valid and satisfies `min_impurity_decrease`."""
    if gain < 0 or rules.min_decrease == 0:
        return gain >= 0
    return not gain * unit * unit / bag_weight < rules.min_decrease * (1 - _DECREASE_TOLERANCE)


@inline
def gains_enough(split: Split, summary: NodeSummary, rules: GrowthRules, bag_weight: float) -> bool:
    return decreases_enough(split.gain, summary.unit, rules, bag_weight)


@inline
def rows_on_left(split: Split) -> int:
    return split.n_present_left + split.n_missing_left


@inline
def sends_missing_right(split: Split, summary: NodeSummary) -> bool:
    """Return whether NaN goes right. If the node has none, NaN follows the heavier child."""
    if split.n_missing_left + split.n_missing_right == 0:
        return 2 * split.weight_left <= summary.weight
    return split.n_missing_right > 0


@inline
def write_children(
    left: Array, right: Array, key: np.uint64, rows: range, n_left: int, number: int, depth: int
) -> None:
    """Fill in the queue entries of the children of a node with this key and range of the bag.

    `number` is the left child's node number.
    """
    middle = rows.start + n_left
    write_entry(left, random_bits(key, as_int(LEFT_KEY)), number, rows.start, n_left, depth)
    write_entry(
        right, random_bits(key, as_int(RIGHT_KEY)), number + 1, middle, rows.stop - middle, depth
    )


@inline
def write_leaf(out: TreeNodes, number: NodeNumber) -> None:
    write_node(out.nodes[number], math.inf, as_int(number), as_int(0), False)
    out.close_sides[number] = 0


@inline
def view_node(
    ancestor: Node, key: np.uint64, start: int, size: int, arrays: tuple[U32, F64, F64], value: F64
) -> Node:
    """Return a node with an ancestor's limits and buffers, and these rows, weights and targets."""
    return Node(
        key=key,
        start=start,
        size=size,
        tiles=ancestor.tiles,
        rows=arrays[0],
        weights=arrays[1],
        targets=arrays[2],
        min_rows=ancestor.min_rows,
        min_weight=ancestor.min_weight,
        min_value=ancestor.min_value,
        max_value=ancestor.max_value,
        value=value,
        residuals=ancestor.residuals,
        classes=ancestor.classes,
    )
