"""Write the nodes of a tree from their class weights."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.integer_sums import gini_impurity
from fastbag.kernels.growing.gini.bag import Partition, class_of, weight_of
from fastbag.kernels.growing.gini.node import (
    ClassSums,
    GiniNode,
    SplitPlace,
)
from fastbag.kernels.growing.sparse_values import SparseValueBuffer
from fastbag.kernels.growing.steps import write_leaf
from fastbag.kernels.growing.thresholds import set_threshold
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import U32, GrowthRules, as_int
from fastbag.kernels.level_sets import ListBuffer
from fastbag.kernels.nodes import TreeNodes, close_side, has_sparse_values, write_node
from fastbag.kernels.ranking.rank_rows import RankRows, value_of
from fastbag.kernels.splitters.level_table import LevelTable, write_best_set
from fastbag.kernels.vectors.lanes import where


class GiniTree(NamedTuple):
    """One tree that is being grown: where its nodes go, and the rules that they obey."""

    nodes: TreeNodes  # From the tree's root on.
    sparse_values: SparseValueBuffer
    root: int  # The number of the root among the nodes of its batch.
    ranks: RankRows
    rules: GrowthRules
    sums: ClassSums  # Of its bag.
    min_weight: int  # Of a leaf.
    level_lists: ListBuffer


@inline
def write_class_leaf(
    tree: GiniTree, number: int, size: int, sums: ClassSums, last_class: int
) -> None:
    """Write a node as a leaf, but not its sparse values. `write_rank_split` may then change it.

    `sums.last` is the weight of `last_class`.
    """
    out, at, weight = tree.nodes, np.uint32(number), float(sums.weight)
    write_leaf(out, at)
    out.sizes[at], out.weights[at] = size, weight
    out.impurities[at] = gini_impurity(weight, float(sums.squares))
    if not has_sparse_values(out):
        out.values[at, np.uint32(last_class)] = sums.last / weight
        out.values[at, np.uint32(1 - last_class)] = (sums.weight - sums.last) / weight


@inline
def append_share(tree: GiniTree, number: int, class_index: int, share: float, keep: bool) -> None:
    """Append a sparse value if `keep` is true, without a branch. An overflow writes nothing new."""
    values = tree.sparse_values
    size = values.size[0]
    if size < len(values.nodes):
        at = np.uint64(size)
        values.nodes[at], values.classes[at] = tree.root + number, class_index
        values.shares[at] = share
    values.size[0] = size + keep


@inline
def append_shares(tree: GiniTree, number: int, classes: U32, weight: int, is_leaf: bool) -> None:
    """Append the sparse values of a node with this class list, if it needs any."""
    if has_sparse_values(tree.nodes) and (is_leaf or tree.sparse_values.keep_inner):
        for label in classes:
            append_share(tree, number, as_int(class_of(label)), weight_of(label) / weight, True)


@inline
def may_split(rules: GrowthRules, size: int, depth: int) -> bool:
    return (depth < rules.max_depth) & (size >= rules.min_rows_split)


@inline
def gini_node(
    tree: GiniTree, key: np.uint64, size: int, sums: ClassSums, n_classes: int, class_span: int
) -> GiniNode:
    """Return a node with the tree's limits on its children."""
    return GiniNode(
        key, size, sums, n_classes, class_span, tree.rules.min_rows_leaf, tree.min_weight
    )


@inline
def write_rank_split(
    tree: GiniTree,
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
    low = value_of(tree.ranks, feature, sides.below)
    high = value_of(tree.ranks, feature, sides.above)
    if tree.rules.random:
        close_sides = close_side(low, place.threshold) | close_side(high, place.threshold)
    else:
        close_sides = set_threshold(node, low, high)
    tree.nodes.close_sides[np.uint32(number)] = close_sides


@inline
def write_set_split(
    tree: GiniTree, levels: LevelTable, number: int, left: int, feature: int
) -> None:
    """Turn a leaf into the set split that `levels` has kept."""
    threshold, missing_right = write_best_set(levels, feature, tree.level_lists)
    write_node(tree.nodes.nodes[np.uint32(number)], threshold, left, feature, missing_right)
