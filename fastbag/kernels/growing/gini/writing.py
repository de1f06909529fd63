"""Write the nodes of a tree from their class weights."""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.growing.gini.bag import Partition, class_of, weight_of
from fastbag.kernels.growing.gini.node import (
    Candidate,
    ClassSums,
    GiniNode,
    SplitPlace,
    gain_unit,
    loss_of,
)
from fastbag.kernels.growing.sparse_values import SparseValueBuffer
from fastbag.kernels.growing.thresholds import set_threshold
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import U32, GrowthRules, as_int
from fastbag.kernels.nodes import TreeNodes, close_side, has_sparse_values, write_node
from fastbag.kernels.ranking.rank_rows import RankRows, value_of
from fastbag.kernels.vectors.lanes import where

_DECREASE_TOLERANCE = 1e-12


class GrowingTree(NamedTuple):
    """One tree that is being grown: where its nodes go, and the rules that they obey."""

    nodes: TreeNodes  # From the tree's root on.
    sparse_values: SparseValueBuffer
    root: int  # The number of the root among the nodes of its batch.
    ranks: RankRows
    rules: GrowthRules
    weight: float  # Of its bag.
    min_weight: int  # Of a leaf.


@inline
def write_leaf(tree: GrowingTree, number: int, size: int, sums: ClassSums, last_class: int) -> None:
    """Write a node as a leaf, which `write_split` may then change. Its sparse values are left out.

    `sums.last` is the weight of `last_class`.
    """
    out, at, weight, zero = tree.nodes, np.uint32(number), float(sums.weight), as_int(0)
    write_node(out.nodes[at], math.inf, number, zero, False)
    out.sizes[at], out.weights[at], out.close_sides[at] = size, weight, 0
    out.impurities[at] = loss_of(sums) / weight
    if not has_sparse_values(out):
        out.values[at, np.uint32(last_class)] = sums.last / weight
        out.values[at, np.uint32(1 - last_class)] = (sums.weight - sums.last) / weight


@inline
def append_share(
    tree: GrowingTree, number: int, class_index: int, share: float, keep: bool
) -> None:
    """Append a sparse value if `keep` is true, without a branch. An overflow writes nothing new."""
    values = tree.sparse_values
    size = values.size[0]
    if size < len(values.nodes):
        at = np.uint64(size)
        values.nodes[at], values.classes[at], values.shares[at] = (
            tree.root + number,
            class_index,
            share,
        )
    values.size[0] = size + keep


@inline
def append_shares(tree: GrowingTree, number: int, classes: U32, weight: int, is_leaf: bool) -> None:
    """Append the sparse values of a node with this class list, if it needs any."""
    if has_sparse_values(tree.nodes) and (is_leaf or tree.sparse_values.keep_inner):
        for label in classes:
            append_share(tree, number, as_int(class_of(label)), weight_of(label) / weight, True)


@inline
def may_split(tree: GrowingTree, size: int, depth: int) -> bool:
    return (depth < tree.rules.max_depth) & (size >= tree.rules.min_rows_split)


@inline
def loss_reduction(node: GiniNode, split: Candidate) -> float:
    unit = gain_unit(node)
    return split.gain * unit * unit


@inline
def gains_enough(tree: GrowingTree, node: GiniNode, split: Candidate) -> bool:
    """Return whether a split is valid and satisfies `min_impurity_decrease`."""
    if split.gain < 0 or tree.rules.min_decrease == 0:
        return split.gain >= 0
    decrease = loss_reduction(node, split) / tree.weight
    return decrease >= tree.rules.min_decrease * (1 - _DECREASE_TOLERANCE)


@inline
def write_split(
    tree: GrowingTree,
    number: int,
    left: int,
    place: SplitPlace,
    sides: Partition,
    is_left_lighter: bool,
) -> None:
    """Turn a leaf into a split whose left child has the number `left`."""
    node, feature = tree.nodes.nodes[np.uint32(number)], place.feature
    # If the node has no missing value, NaN follows the heavier child.
    missing_right = where(sides.has_missing, not place.missing_left, is_left_lighter) != 0
    write_node(node, place.threshold, left, feature, missing_right)
    low, high = (
        value_of(tree.ranks, feature, sides.below),
        value_of(tree.ranks, feature, sides.above),
    )
    if tree.rules.random:
        close_sides = close_side(low, place.threshold) | close_side(high, place.threshold)
    else:
        close_sides = set_threshold(node, low, high, False)
    tree.nodes.close_sides[np.uint32(number)] = close_sides
