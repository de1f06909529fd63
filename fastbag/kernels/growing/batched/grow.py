"""Take small subtrees from the general grower, and grow their nodes in batches.

For each tree, the grower calls `start_batches`, then `defer_subtree` for each node that is small
enough, and last `finish_batches`.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np

from fastbag.kernels.criteria.integer_sums import ONE_SUM, IntSummary, pure_int_summary
from fastbag.kernels.criteria.summary import SQUARED_ERROR, Criterion
from fastbag.kernels.growing.bag import bag_offset
from fastbag.kernels.growing.batched.numbering import close_gaps, n_reserved
from fastbag.kernels.growing.batched.output import (
    BatchOutcome,
    GrowingTree,
    prefetch_nodes,
    write_split,
)
from fastbag.kernels.growing.batched.queues import (
    SizeQueues,
    SmallNodes,
    allocate_size_queues,
    next_size,
    pop_batch,
    push_small,
)
from fastbag.kernels.growing.batched.random_search import allocate_random_batch
from fastbag.kernels.growing.batched.search import allocate_best_batch
from fastbag.kernels.growing.batched.summaries import (
    BatchRows,
    BatchSummary,
    allocate_batch_rows,
    read_rows,
)
from fastbag.kernels.growing.steps import (
    gains_enough,
    sends_missing_right,
    write_leaf,
    write_summary,
)
from fastbag.kernels.growing.threshold_queue import flush_thresholds
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import (
    ALL_FEATURES,
    I32,
    NO_LEAF_LIMIT,
    U32,
    Array,
    GrowthRules,
    Split,
    as_int,
)
from fastbag.kernels.nodes import write_node
from fastbag.kernels.sampling.hashing import random_bits
from fastbag.kernels.splitters.ties import LEFT_KEY, RIGHT_KEY
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes
from fastbag.kernels.vectors.scans import lane_at

# These were chosen on the real tables and on benchmarks/test_growers.py: see docs/growers.md.
MAX_BATCHED_ROWS = 16
MIN_BAG_ROWS = 400  # A smaller tree leaves most lanes empty.
MAX_BATCHED_FEATURES = 24  # With more, it is as fast to give each feature a lane.


class BatchSplitter(Protocol):
    """A method of splitting eight nodes that each have `size` rows, together with its buffers."""

    def summarise_nodes(self, rows: BatchRows, size: int) -> BatchSummary:
        """Write `rows.residuals`, and return the nodes' summaries."""

    def split_nodes(
        self, tree: GrowingTree, rows: BatchRows, summary: BatchSummary, keys: Lanes, size: int
    ) -> BatchOutcome:
        """Return the split of each node. Its gain is negative if there is none."""


class Batches(NamedTuple):
    """The buffers of one thread."""

    max_rows: int  # The largest node to defer, or 0.
    queues: SizeQueues
    rows: BatchRows
    splitter: BatchSplitter
    gaps: I32  # By pair: see `close_gaps`.


def suits_batches(n_rows: int, n_features: int, rules: GrowthRules) -> bool:
    """Return whether trees try every feature, and grow on until their leaves are about one row.

    Other trees have too few small nodes to gain, so the batches need not obey limits on the size of
    a node. The limit on depth must leave the buffer for nodes room for all the reserved numbers.
    """
    return (
        n_rows >= MIN_BAG_ROWS
        and n_features <= MAX_BATCHED_FEATURES
        and rules.max_features == ALL_FEATURES
        and rules.max_leaves == NO_LEAF_LIMIT
        and rules.max_depth >= math.log2(n_rows)
        and rules.min_rows_split == 2
        and rules.min_rows_leaf == 1
        and rules.min_weight_fraction == 0
        and rules.max_pairwise_rows >= MAX_BATCHED_ROWS
    )


def allocate_batches(n_rows: int, n_features: int, is_plain: bool, rules: GrowthRules) -> Batches:
    """Return the buffers for bags of up to `n_rows` distinct rows."""
    applies = is_plain and suits_batches(n_rows, n_features, rules)
    return Batches(
        max_rows=MAX_BATCHED_ROWS if applies else 0,
        queues=allocate_size_queues(),
        rows=allocate_batch_rows(),
        splitter=allocate_random_batch(n_features if applies else 0)
        if rules.random
        else allocate_best_batch(),
        gaps=np.empty(n_rows if applies else 0, np.int32),
    )


@inline
def start_batches(batches: Batches | None, criterion: Criterion) -> int:
    """Prepare for a new tree, and return the size of the largest node to defer, or 0."""
    if batches is None:
        return 0
    batches.queues.counts.fill(0)
    batches.gaps.fill(0)
    is_plain = criterion.kind == SQUARED_ERROR and len(criterion.directions) == 0
    return batches.max_rows if is_plain else 0


@inline
def add_child(batches: Batches, tree: GrowingTree, child: SmallNodes) -> None:
    """Write a child as the leaf of its first row. If it has more, its batch will write it again."""
    number = np.uint32(child.number)
    position = np.uint32(child.offset + simd.lowest_bit(child.members))
    write_summary(tree.out, number, as_int(1), pure_int_summary(tree.bag.weights[position]))
    tree.out.values[number, 0] = tree.bag.targets[position]
    write_leaf(tree.out, number)
    push_small(batches.queues, child)


@inline
def summary_in(summary: BatchSummary, lane: int) -> IntSummary:
    """Return as much of one node's summary as is needed to write the node."""
    weight, impurity = lane_at(summary.weight, lane), lane_at(summary.impurity, lane)
    return IntSummary(
        weight, ONE_SUM, impurity, False, lane_at(summary.unit, lane), 0.0, 0.0, 0.0, 0.0, 0
    )


@inline
def split_in(outcome: BatchOutcome, lane: int) -> Split:
    """Return as much of one node's split as is needed to write the node."""
    left, missing = as_int(lane_at(outcome.left, lane)), as_int(lane_at(outcome.missing, lane))
    return Split(
        gain=lane_at(outcome.gain, lane),
        feature=as_int(lane_at(outcome.feature, lane)),
        rank=as_int(0),
        n_present_left=simd.count_bits(left & ~missing),
        n_missing_left=simd.count_bits(left & missing),
        n_missing_right=simd.count_bits(missing & ~left),
        weight_left=lane_at(outcome.weight_left, lane),
    )


@inline
def grow_batch(batches: Batches, rules: GrowthRules, tree: GrowingTree, size: int) -> int:
    """Grow up to eight waiting nodes of a size by one level, and return their children's depth."""
    nodes, count = pop_batch(batches.queues, size)
    read_rows(batches.rows, tree.bag, nodes, size)
    summary = batches.splitter.summarise_nodes(batches.rows, size)
    outcome = batches.splitter.split_nodes(tree, batches.rows, summary, nodes.key, size)
    may_split = simd.mask_to_bits(summary.varies & (nodes.depth < rules.max_depth))
    left_keys, right_keys = random_bits(nodes.key, LEFT_KEY), random_bits(nodes.key, RIGHT_KEY)
    max_depth = 0
    for lane in range(count):
        number = np.uint32(lane_at(nodes.number, lane))
        first = as_int(lane_at(nodes.first_child, lane))
        node_summary, split = summary_in(summary, lane), split_in(outcome, lane)
        write_summary(tree.out, number, size, node_summary)
        tree.out.values[number, 0] = lane_at(summary.mean, lane)
        if not (
            may_split >> lane & 1 and gains_enough(split, node_summary, rules, tree.bag_weight)
        ):
            batches.gaps[first >> 1] = size - 1  # The node was already written as a leaf.
            continue
        if rules.random:
            threshold, missing_right = (
                lane_at(outcome.threshold, lane),
                sends_missing_right(split, node_summary),
            )
            write_node(tree.out.nodes[number], threshold, first, split.feature, missing_right)
            tree.out.close_sides[number] = lane_at(outcome.close_sides, lane)
        else:
            rows = as_int(lane_at(outcome.below, lane)), as_int(lane_at(outcome.above, lane))
            write_split(tree, number, first, split, node_summary, rows)
        depth, offset = lane_at(nodes.depth, lane) + 1, as_int(lane_at(nodes.offset, lane))
        left = as_int(lane_at(outcome.left, lane))
        right = lane_at(nodes.members, lane) ^ left
        after_left = first + 2 + n_reserved(simd.count_bits(left))
        left_key, right_key = lane_at(left_keys, lane), lane_at(right_keys, lane)
        add_child(batches, tree, SmallNodes(left_key, first, first + 2, depth, offset, left))
        add_child(batches, tree, SmallNodes(right_key, first + 1, after_left, depth, offset, right))
        max_depth = max(max_depth, depth)
    return max_depth


@subroutine
def grow_batches(batches: Batches, rules: GrowthRules, tree: GrowingTree, drain: np.bool_) -> int:
    """Grow every full batch, or with `drain` every node, and return the greatest depth reached."""
    max_depth, size = 0, next_size(batches.queues, drain)
    while size:
        max_depth = max(max_depth, grow_batch(batches, rules, tree, size))
        size = next_size(batches.queues, drain)
    return max_depth


@inline
def defer_subtree(
    batches: Batches | None,
    rules: GrowthRules,
    tree: GrowingTree,
    entry: Array,
    rows_in_x: U32,
    n_nodes: int,
) -> tuple[int, int]:
    """Queue the node of a `NodeQueue` entry, in a tree that has used `n_nodes` numbers so far.

    `rows_in_x` maps its rows to those of X, or is empty if they are the same. The result is the new
    `n_nodes`, which is 0 if the buffer for nodes is full, and the greatest depth reached.
    """
    if batches is None:
        return 0, 0
    size, depth = as_int(entry["size"]), as_int(entry["depth"])
    if n_nodes + n_reserved(size) > len(tree.out.nodes):
        return 0, 0
    offset, tiles = as_int(bag_offset(tree.bag.rows, as_int(entry["start"]), depth)), tree.tiles
    rows = tree.bag.rows[offset:]
    for index in range(size):
        if len(rows_in_x):
            rows[index] = rows_in_x[rows[index]]
        for tile in range(0, len(tiles.ranks), tiles.n_rows * LANES):
            simd.prefetch(tiles.ranks, tile + rows[index] * LANES)
    write_leaf(tree.out, as_int(entry["number"]))
    prefetch_nodes(tree.out, n_nodes, n_nodes + n_reserved(size))
    node = SmallNodes(
        entry["key"], as_int(entry["number"]), n_nodes, depth, offset, (1 << size) - 1
    )
    push_small(batches.queues, node)
    if batches.queues.counts[size] >= LANES:
        depth = max(depth, grow_batches(batches, rules, tree, np.bool_(False)))
    return n_nodes + n_reserved(size), depth


@inline
def finish_batches(
    batches: Batches | None, rules: GrowthRules, tree: GrowingTree, n_nodes: int
) -> tuple[int, int]:
    """Grow the waiting nodes. Return the tree's number of nodes and the greatest depth reached."""
    if batches is None:
        return n_nodes, 0
    depth = grow_batches(batches, rules, tree, np.bool_(True))
    flush_thresholds(tree.thresholds, tree.out.nodes, tree.out.close_sides, tree.X)
    return close_gaps(tree.out, batches.gaps, n_nodes), depth
