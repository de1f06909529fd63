"""Grow decision trees by recursive partitioning (CART: Breiman et al., 1984).

`grow_tree` is the main loop. It takes a node from the queue, summarises it, asks the splitter for
its best split, partitions its rows and queues its children. Numba compiles the loop once for each
type of splitter. Where it can, it hands a regression subtree to `presorted/` or to `batched/`.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.classes import allocate_classes
from fastbag.kernels.criteria.monotonic import clip_value, direction_of
from fastbag.kernels.growing.bag import Bag, allocate_bag, bag_offset, fill_bag, partition
from fastbag.kernels.growing.batched.grow import (
    Batches,
    allocate_batches,
    defer_subtree,
    finish_batches,
    start_batches,
)
from fastbag.kernels.growing.batched.output import GrowingTree
from fastbag.kernels.growing.compact import (
    CompactTiles,
    allocate_compact,
    compact_rows,
    is_worth_compacting,
    max_rows_to_compact,
)
from fastbag.kernels.growing.node_queue import (
    NodeQueue,
    add_children,
    allocate_node_queue,
    has_next,
    pop_node,
    push_root,
)
from fastbag.kernels.growing.presorted.choice import (
    PresortedBuffers,
    allocate_presorted,
    can_presort,
    note_leaf_size,
)
from fastbag.kernels.growing.presorted.subtree import Subtree, grow_subtree
from fastbag.kernels.growing.sparse_values import append_classes
from fastbag.kernels.growing.steps import (
    gains_enough,
    rows_on_left,
    sends_missing_right,
    write_children,
    write_leaf,
    write_summary,
)
from fastbag.kernels.growing.threshold_queue import (
    ThresholdQueue,
    allocate_threshold_queue,
    flush_thresholds,
    queue_threshold,
)
from fastbag.kernels.growing.trees import TrainingArrays, TreeTask
from fastbag.kernels.jit import inline, with_methods
from fastbag.kernels.layout import (
    F64,
    NO_SPLIT,
    Array,
    GrowthRules,
    Node,
    NodeClasses,
    as_int,
)
from fastbag.kernels.level_sets import has_overflowed
from fastbag.kernels.nodes import has_sparse_values, write_node
from fastbag.kernels.splitters.features import reset_pool
from fastbag.kernels.splitters.floating.random_splitter import RandomSplitter
from fastbag.kernels.splitters.integer.splitter import IntegerSplitter
from fastbag.kernels.splitters.interface import Splitter
from fastbag.kernels.splitters.level_table import (
    LevelTable,
    count_levels,
    write_best_set,
)
from fastbag.kernels.vectors.lanes import LANES
from fastbag.kernels.vectors.memory import aligned_empty


@with_methods
class GeneralGrower(NamedTuple):
    """The general `TreeGrower`. Every `Node` borrows its `value`, `residuals` and `classes`."""

    bag: Bag
    queue: NodeQueue
    thresholds: ThresholdQueue
    compact: CompactTiles
    value: F64
    residuals: F64
    classes: NodeClasses
    splitter: Splitter
    levels: LevelTable
    batches: Batches | None  # None keeps this code out of the other splitters' kernels.
    presorted: PresortedBuffers | None

    def grow_tree(
        self, data: TrainingArrays, rules: GrowthRules, task: TreeTask
    ) -> tuple[int, int]:
        return grow_tree(self, data, rules, task)


def allocate_general_grower(
    n_rows: int, n_values: int, rules: GrowthRules, splitter: Splitter, levels: LevelTable
) -> GeneralGrower:
    """Return a grower for bags of up to `n_rows` distinct rows."""
    presorted = batches = None
    n_features = len(splitter.pool.features)
    if isinstance(splitter, IntegerSplitter | RandomSplitter):
        # Batches and presorted lists know only thresholds on one output.
        is_plain = n_values == 1 and not len(levels.categories.starts)
        batches = allocate_batches(n_rows, n_features, is_plain, rules)
    if batches and not rules.random:
        presorted = allocate_presorted(n_rows, n_features, rules, batches)
    return GeneralGrower(
        bag=allocate_bag(n_rows),
        queue=allocate_node_queue(n_rows, rules),
        thresholds=allocate_threshold_queue(),
        compact=allocate_compact(),
        value=np.empty(n_values),
        residuals=aligned_empty(n_rows + LANES),
        classes=allocate_classes(n_values),
        splitter=splitter,
        levels=levels,
        batches=batches,
        presorted=presorted,
    )


@inline
def bound_children(left: Array, right: Array, node: Node, direction: float, middle: float) -> None:
    """Give the children the node's range of predictions, divided at `middle` if constrained."""
    left["min_value"] = middle if direction < 0 else node.min_value
    left["max_value"] = middle if direction > 0 else node.max_value
    right["min_value"] = middle if direction > 0 else node.min_value
    right["max_value"] = middle if direction < 0 else node.max_value


@inline
def grow_tree(
    grower: GeneralGrower, data: TrainingArrays, rules: GrowthRules, task: TreeTask
) -> tuple[int, int]:
    """Do what `TreeGrower.grow_tree` describes."""
    key, counts, features, out, sparse_values, root, level_lists = task
    bag, queue, splitter = grower.bag, grower.queue, grower.splitter
    thresholds, batches, presorted = grower.thresholds, grower.batches, grower.presorted
    criterion = data.criterion
    reset_pool(splitter.pool, features)
    bag_size, bag_weight = fill_bag(bag, counts, data.weights, criterion.targets)
    tiles, compact, column = data.tiles, grower.compact, splitter.scan.column
    max_rows = max_rows_to_compact(tiles, rules, criterion)
    tree_depth = compacted_until = as_int(0)
    n_nodes = as_int(1)
    root_loss = root_unit = 1.0
    thresholds.size[0] = 0
    tree = GrowingTree(out, bag_weight, data.X, data.tiles, bag, thresholds)
    max_deferred = start_batches(batches, criterion)
    push_root(queue, rules, key, bag_size)
    while has_next(queue):
        position, may_split = pop_node(queue)
        entry = queue.entries[position]
        number, depth = as_int(entry["number"]), as_int(entry["depth"])
        start, size = as_int(entry["start"]), as_int(entry["size"])
        offset = bag_offset(bag.rows, start, depth)
        if start >= compacted_until:  # The node is outside the last compacted subtree.
            tiles = data.tiles
            if is_worth_compacting(size, rules.max_depth - depth, max_rows):
                tiles = compact_rows(compact, tiles, bag.rows[offset:], size)
                compacted_until = start + size
        node = Node(
            key=entry["key"],
            start=start,
            size=size,
            tiles=tiles,
            rows=bag.rows[offset:],
            weights=bag.weights[offset:],
            targets=bag.targets[offset:],
            min_rows=rules.min_rows_leaf,
            min_weight=rules.min_weight_fraction * bag_weight,
            min_value=entry["min_value"],
            max_value=entry["max_value"],
            value=grower.value if has_sparse_values(out) else out.values[number],
            residuals=grower.residuals,
            classes=grower.classes,
        )
        is_small = 2 <= size <= max_deferred
        if is_small or (max_deferred > 0 and can_presort(presorted, node)):
            rows_in_x = compact.rows[: tiles.n_rows if start < compacted_until else 0]
            if is_small:
                n_nodes, depth = defer_subtree(batches, rules, tree, entry, rows_in_x, n_nodes)
            else:
                subtree = Subtree(
                    node, queue.entries[position:], splitter.scan, splitter.cancel, rows_in_x
                )
                n_nodes, depth = grow_subtree(presorted, batches, rules, subtree, tree, n_nodes)
            if n_nodes == 0:
                return 0, 0
            tree_depth = max(tree_depth, depth)
            continue
        summary = splitter.sums.summarise(criterion, splitter.scan.sorter, node)
        if len(criterion.directions):
            clip_value(node)
        write_summary(out, number, size, summary)
        tree_depth = max(tree_depth, depth)
        if depth == 0:
            root_loss, root_unit = summary.loss, summary.unit

        split = NO_SPLIT
        may_split &= depth < rules.max_depth and size >= rules.min_rows_split
        if may_split and not summary.pure:
            split = splitter.find_split(criterion, rules, node, summary, grower.levels)
            if splitter.cancel[0] or n_nodes + 2 > len(out.nodes):
                return 0, 0
        is_leaf = not gains_enough(split, summary, rules, bag_weight)
        is_recorded = has_sparse_values(out) and (is_leaf or sparse_values.keep_inner)
        if is_recorded and not append_classes(sparse_values, root + number, node):
            return 0, 0
        if is_leaf:
            write_leaf(out, number)
            continue

        below, above = partition(
            bag, node, split, column.ranks, bag_offset(bag.rows, start, depth + 1)
        )
        if start < compacted_until:
            below, above = as_int(compact.rows[below]), as_int(compact.rows[above])
        if count_levels(grower.levels, split.feature):
            threshold, missing_right = write_best_set(grower.levels, split.feature, level_lists)
            write_node(out.nodes[number], threshold, n_nodes, split.feature, missing_right)
            out.close_sides[number] = 0
            if has_overflowed(level_lists):
                return 0, 0
        else:
            out.close_sides[number] = column.close_sides[0]
            threshold, missing_right = column.threshold[0], sends_missing_right(split, summary)
            write_node(out.nodes[number], threshold, n_nodes, split.feature, missing_right)
            if not rules.random:
                queue_threshold(thresholds, out, data.X, number, below, above)
        relative_gain = split.gain / root_loss * (summary.unit / root_unit) ** 2
        children = add_children(queue, n_nodes, relative_gain)
        left, right = queue.entries[children[0]], queue.entries[children[1]]
        write_children(
            left,
            right,
            node.key,
            range(start, start + size),
            rows_on_left(split),
            n_nodes,
            depth + 1,
        )
        direction = direction_of(criterion, split.feature)
        bound_children(left, right, node, direction, column.middle_value[0])
        n_nodes += 2
    if max_deferred:
        n_nodes, depth = finish_batches(batches, rules, tree, n_nodes)
        tree_depth = max(tree_depth, depth)
    flush_thresholds(thresholds, out.nodes, out.close_sides, data.X)
    note_leaf_size(presorted, bag_size, n_nodes)
    return n_nodes, tree_depth
