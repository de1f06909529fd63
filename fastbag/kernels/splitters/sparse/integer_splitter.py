"""Find a node's best split from whole sums and sparse ranks.

Every cut has the zeros on one side. Its other side is a *tail* of the feature's entries, and since
the sums are exact, the side with the zeros is the node less that tail.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.integer_sums import class_gain, summarise_whole
from fastbag.kernels.criteria.squared_error import one_sum_gain
from fastbag.kernels.criteria.summary import ONE_SUM, Criterion, Summary
from fastbag.kernels.jit import inline, with_methods
from fastbag.kernels.layout import I64, NO_ROWS, NO_SPLIT, U8, GrowthRules, Node, Side, Split
from fastbag.kernels.splitters.features import Pool, feature_in
from fastbag.kernels.splitters.integer.comparison import better_of, is_allowed
from fastbag.kernels.splitters.integer.scan_classes import move_row
from fastbag.kernels.splitters.sparse.entries import (
    Entries,
    SparseRanks,
    allocate_entries,
    count_below,
    count_present,
    expand_column,
    find_items,
    index_of,
    open_node,
    rank_of,
)
from fastbag.kernels.splitters.window import Scan, allocate_scan


@with_methods
class SparseIntegerSplitter(NamedTuple):
    """The search, and the working memory of each of its stages."""

    pool: Pool
    scan: Scan
    cancel: U8
    entries: Entries
    counts: I64  # By channel: the weights in a tail. They are zero between tails.

    def summarise(self, criterion: Criterion, node: Node) -> Summary:
        return summarise_whole(criterion, node)

    def find_split(
        self, criterion: Criterion, rules: GrowthRules, node: Node, summary: Summary
    ) -> Split:
        entries, best = self.entries, NO_SPLIT
        tried = open_node(entries, self.pool, node, rules.max_features)
        for slot in range(tried.size):
            if self.cancel[0]:
                return NO_SPLIT
            best = scan_feature(self, node, summary, feature_in(tried, slot), best)
        if best.gain >= 0:
            items = entries.items[find_items(entries, best.feature)]
            expand_column(node, items, entries.of.zero, self.scan.column)
        return best


def allocate_sparse_whole(
    pool: Pool, ranks: SparseRanks, n_rows: int, n_channels: int, cancel: U8
) -> SparseIntegerSplitter:
    entries = allocate_entries(ranks, len(pool.features))
    return SparseIntegerSplitter(
        pool, allocate_scan(n_rows), cancel, entries, np.zeros(n_channels, np.int64)
    )


class Tail(NamedTuple):
    feature: int
    items: I64  # It grows from the lowest on the left, and from the highest or NaN on the right.
    on_left: bool
    missing: I64
    missing_left: bool


@inline
def grow_tail(
    counts: I64, node: Node, summary: Summary, item: int, tail: Side, rest: Side
) -> tuple[Side, Side]:
    index = index_of(item)
    if summary.mode != ONE_SUM:
        return move_row(node, counts, index, tail, rest)
    weight = node.weights[index]
    grown = Side(tail.rows + 1, tail.weight + weight, tail.total + node.residuals[index])
    return grown, Side(rest.rows - 1, rest.weight - weight, 0.0)


@inline
def scan_tail(counts: I64, node: Node, summary: Summary, tail: Tail, best: Split) -> Split:
    """Return the better of `best` and the cuts that end a tail."""
    items, n_missing = tail.items, len(tail.missing)
    near, rest = NO_ROWS, Side(node.size, summary.weight, summary.spread.total)
    missing_left = n_missing * tail.missing_left
    for item in tail.missing[: missing_left * tail.on_left]:
        near, rest = grow_tail(counts, node, summary, item, near, rest)
    start, direction = (0, 1) if tail.on_left else (len(items) - 1, -1)
    for step in range(len(items)):
        at = start + step * direction
        item = items[np.uint64(at)]
        near, rest = grow_tail(counts, node, summary, item, near, rest)
        if step + 1 < len(items) and rank_of(items[np.uint64(at + direction)]) == rank_of(item):
            continue
        is_one_sum = summary.mode == ONE_SUM
        gain = one_sum_gain(summary, near) if is_one_sum else class_gain(summary, near, rest)
        if gain >= best.gain:
            left, rank = (near, rank_of(item)) if tail.on_left else (rest, rank_of(item) - 1)
            present, on_right = left.rows - missing_left, n_missing - missing_left
            fewest, lightest = min(near.rows, rest.rows), min(near.weight, rest.weight)
            if present > 0 and is_allowed(node, fewest, lightest):
                other = Split(
                    gain, tail.feature, rank, present, missing_left, on_right, left.weight
                )
                best = better_of(node, best, other)
    if summary.mode != ONE_SUM:
        for some in (items, tail.missing):
            for item in some:
                counts[np.uint32(node.targets[index_of(item)])] = 0
    return best


@inline
def scan_feature(
    search: SparseIntegerSplitter, node: Node, summary: Summary, feature: int, best: Split
) -> Split:
    items = search.entries.items[find_items(search.entries, feature)]
    n_negative, n_present = count_below(items, search.entries.of.zero), count_present(items)
    missing = items[n_present:]
    for turn in range(4 if len(missing) else 1 + (n_negative > 0)):
        on_left, missing_left = turn & 1 == 1, turn > 1
        own = (
            items[:n_negative]
            if on_left
            else items[n_negative : n_present if missing_left else len(items)]
        )
        tail = Tail(feature, own, on_left, missing, missing_left)
        best = scan_tail(search.counts, node, summary, tail, best)
    return best
