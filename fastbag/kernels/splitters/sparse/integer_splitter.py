"""Find a node's best split from integer sums and sparse ranks.

Every split has all the zeros on one side. Its other side is a *tail* of the feature's entries: the
lowest negative ones or the highest positive ones. Only the tail is summed. The sums are exact, so
the side with the zeros is the node minus the tail.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.integer_sums import (
    ONE_SUM,
    IntegerSums,
    IntSummary,
    class_gain,
    one_sum_gain,
)
from fastbag.kernels.criteria.summary import Criterion
from fastbag.kernels.jit import inline, with_methods
from fastbag.kernels.layout import EMPTY_SIDE, I64, NO_SPLIT, U8, GrowthRules, Node, SideSums, Split
from fastbag.kernels.splitters.features import FeaturePool, feature_in
from fastbag.kernels.splitters.integer.comparison import are_allowed, better_split
from fastbag.kernels.splitters.integer.scan import move_row
from fastbag.kernels.splitters.level_table import (
    LevelTable,
)
from fastbag.kernels.splitters.sparse.entries import (
    NodeEntries,
    begin_node,
    count_below,
    count_present,
    expand_column,
    find_items,
    index_of,
    rank_of,
)
from fastbag.kernels.splitters.window import ScanBuffers


@with_methods
class SparseIntegerSplitter(NamedTuple):
    """The `Splitter` for integer sums on sparse X."""

    pool: FeaturePool
    scan: ScanBuffers
    cancel: U8
    sums: IntegerSums
    entries: NodeEntries
    counts: I64  # By class index: the weights in the current tail. They are zero between tails.

    def find_split(
        self,
        criterion: Criterion,
        rules: GrowthRules,
        node: Node,
        summary: IntSummary,
        levels: LevelTable,
    ) -> Split:
        entries, best = self.entries, NO_SPLIT
        subset = begin_node(entries, self.pool, node, rules.max_features)
        for slot in range(subset.size):
            if self.cancel[0]:
                return NO_SPLIT
            best = scan_feature(self, node, summary, feature_in(subset, slot), best)
        if best.gain >= 0:
            items = entries.items[find_items(entries, best.feature)]
            expand_column(node, items, entries.X.zero_rank, self.scan.column)
        return best


class EntryTail(NamedTuple):
    """The entries on one side of a feature's zeros, and the side to which missing values go.

    A left tail grows from its lowest item, and a right tail from its highest, which may be NaN.
    """

    feature: int
    items: I64
    on_left: bool
    missing: I64  # The feature's missing items.
    missing_left: bool


@inline
def grow_tail(
    counts: I64, node: Node, summary: IntSummary, item: int, tail: SideSums, rest: SideSums
) -> tuple[SideSums, SideSums]:
    """Move one item from `rest` to `tail`, and return the new sums of both."""
    index = index_of(item)
    if summary.mode != ONE_SUM:
        return move_row(node, counts, index, tail, rest)
    weight = node.weights[index]
    grown = SideSums(tail.rows + 1, tail.weight + weight, tail.total + node.residuals[index])
    return grown, SideSums(rest.rows - 1, rest.weight - weight, 0.0)


@inline
def scan_tail(counts: I64, node: Node, summary: IntSummary, tail: EntryTail, best: Split) -> Split:
    """Return the better of `best` and the best split between part of a tail and all other rows."""
    items, n_missing, feature = tail.items, len(tail.missing), tail.feature
    side, rest = EMPTY_SIDE, SideSums(node.size, summary.weight, summary.total)
    nan_left = n_missing * tail.missing_left
    for item in tail.missing[: nan_left * tail.on_left]:
        side, rest = grow_tail(counts, node, summary, item, side, rest)
    start, direction = (0, 1) if tail.on_left else (len(items) - 1, -1)
    for step in range(len(items)):
        at = start + step * direction
        item = items[np.uint64(at)]
        side, rest = grow_tail(counts, node, summary, item, side, rest)
        if step + 1 < len(items) and rank_of(items[np.uint64(at + direction)]) == rank_of(item):
            continue
        is_one_sum = summary.mode == ONE_SUM
        gain = one_sum_gain(summary, side) if is_one_sum else class_gain(summary, side, rest)
        if gain >= best.gain:
            left, rank = (side, rank_of(item)) if tail.on_left else (rest, rank_of(item) - 1)
            n_present, nan_right = left.rows - nan_left, n_missing - nan_left
            if n_present > 0 and are_allowed(node, side, rest):
                other = Split(gain, feature, rank, n_present, nan_left, nan_right, left.weight)
                best = better_split(node, best, other)
    if summary.mode != ONE_SUM:
        for part in (items, tail.missing):
            for item in part:
                counts[np.uint32(node.targets[index_of(item)])] = 0
    return best


@inline
def scan_feature(
    splitter: SparseIntegerSplitter, node: Node, summary: IntSummary, feature: int, best: Split
) -> Split:
    """Return the better of `best` and the best split of one feature.

    There are up to four cases: the right and the left tail, with missing values right or left.
    """
    items = splitter.entries.items[find_items(splitter.entries, feature)]
    n_negative, n_present = count_below(items, splitter.entries.X.zero_rank), count_present(items)
    missing = items[n_present:]
    for case in range(4 if len(missing) else 1 + (n_negative > 0)):
        on_left, missing_left = case & 1 == 1, case > 1
        stop = n_present if missing_left else len(items)
        tail_items = items[:n_negative] if on_left else items[n_negative:stop]
        tail = EntryTail(feature, tail_items, on_left, missing, missing_left)
        best = scan_tail(splitter.counts, node, summary, tail, best)
    return best
