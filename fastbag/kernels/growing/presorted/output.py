"""Write the splits of a presorted subtree to its tree."""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.integer_sums import IntSummary
from fastbag.kernels.growing.steps import sends_missing_right
from fastbag.kernels.growing.threshold_queue import ThresholdQueue, queue_threshold
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import U32, Split, as_int
from fastbag.kernels.matrix import DenseMatrix
from fastbag.kernels.nodes import TreeNodes, write_node
from fastbag.kernels.vectors.lanes import prefetch


class GrowingTree(NamedTuple):
    """The tree to which a subtree belongs."""

    out: TreeNodes
    bag_weight: float
    X: DenseMatrix
    rows_in_x: U32  # By row of the subtree's tiles, if they are a compact copy. Otherwise empty.
    thresholds: ThresholdQueue


@inline
def prefetch_cell(tree: GrowingTree, row: int, feature: int) -> int:
    """Start to load the value of a row of the tiles, and return the row's number in X."""
    X = tree.X
    row = as_int(tree.rows_in_x[np.uint32(row)]) if len(tree.rows_in_x) else row
    if len(X.singles):
        prefetch(X.singles, row * X.n_features + feature)
    else:
        prefetch(X.doubles, row * X.n_features + feature)
    return row


@inline
def write_split(
    tree: GrowingTree,
    number: int,
    left: int,
    split: Split,
    summary: IntSummary,
    rows: tuple[int, int],
) -> None:
    """Give a node its split and its left child. The threshold lies between two rows of the tiles."""
    missing_right = sends_missing_right(split, summary)
    write_node(tree.out.nodes[number], math.inf, left, split.feature, missing_right)
    below, above = (
        prefetch_cell(tree, rows[0], split.feature),
        prefetch_cell(tree, rows[1], split.feature),
    )
    queue_threshold(tree.thresholds, tree.out, tree.X, number, below, above)
