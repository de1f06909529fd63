"""Write splits to a tree on dense X, and prefetch the memory that this will touch."""

import math
from typing import Any, NamedTuple

from fastbag.kernels.criteria.integer_sums import IntSummary
from fastbag.kernels.growing.bag import Bag
from fastbag.kernels.growing.steps import NodeNumber, sends_missing_right
from fastbag.kernels.growing.threshold_queue import ThresholdQueue, queue_threshold
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import RankTiles, Split
from fastbag.kernels.matrix import DenseMatrix
from fastbag.kernels.nodes import TreeNodes, write_node
from fastbag.kernels.vectors.lanes import Lanes, prefetch
from fastbag.kernels.vectors.memory import prefetch_range


class GrowingTree(NamedTuple):
    """The tree that is being grown, and the data from which it is grown."""

    out: TreeNodes
    bag_weight: float
    X: Any  # A `DenseMatrix`, wherever it is used.
    tiles: RankTiles
    bag: Bag
    thresholds: ThresholdQueue


class BatchOutcome(NamedTuple):
    """The split of each node of a batch. Sets of rows are masks, like `SmallNodes.members`."""

    gain: Lanes
    feature: Lanes
    left: Lanes
    missing: Lanes
    weight_left: Lanes
    below: Lanes  # Of a best split, like the next: the two rows between which the threshold lies.
    above: Lanes
    threshold: Lanes  # Of a random split, like the next.
    close_sides: Lanes


@inline
def prefetch_nodes(out: TreeNodes, first: int, stop: int) -> None:
    """Start to load a range of nodes. The CPU cannot foresee writes that come out of order."""
    prefetch_range(out.nodes, first, stop)
    prefetch_range(out.values, first, stop)
    prefetch_range(out.weights, first, stop)
    prefetch_range(out.impurities, first, stop)
    prefetch_range(out.sizes, first, stop)


@inline
def prefetch_cell(X: DenseMatrix, row: int, feature: int) -> None:
    if len(X.singles):
        prefetch(X.singles, row * X.n_features + feature)
    else:
        prefetch(X.doubles, row * X.n_features + feature)


@inline
def write_split(
    tree: GrowingTree,
    number: NodeNumber,
    left: int,
    split: Split,
    summary: IntSummary,
    rows: tuple[int, int],
) -> None:
    """Give a node its split and its left child. The threshold lies between two rows of X."""
    missing_right = sends_missing_right(split, summary)
    write_node(tree.out.nodes[number], math.inf, left, split.feature, missing_right)
    for row in rows:
        prefetch_cell(tree.X, row, split.feature)
    queue_threshold(tree.thresholds, tree.out, tree.X, number, rows[0], rows[1])
