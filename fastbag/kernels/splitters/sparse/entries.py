"""Find the entries of a node in one feature of sparse X, in ascending order.

The entries of X are sorted once, by feature and value. A large node filters its own entries out of
the column of each feature that it tries. A small node *gathers* the entries of all its rows and
sorts them, once for all features.

A node's entry is stored as an *item*, `rank << 32 | index`.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, subroutine, with_methods
from fastbag.kernels.layout import (
    ALL_FEATURES,
    F64,
    I32,
    I64,
    LOW_32_BITS,
    MISSING,
    TOP_RANK,
    U32,
    Node,
    as_int,
)
from fastbag.kernels.splitters.columns import NodeColumn
from fastbag.kernels.splitters.features import FeaturePool, FeatureSubset, choose_features
from fastbag.kernels.vectors.lanes import LANES, gather, lane_numbers, load, store, to_lanes, where
from fastbag.kernels.vectors.selection import append_selected
from fastbag.kernels.vectors.sorting import Sorter, allocate_sorter, sort_by_rank

# The fixed cost of filtering a column, and the cost of gathering one entry. The unit is the cost of
# filtering one entry (benchmarks/test_options.py).
_COLUMN_COST = 30
_GATHER_COST = 20


class SparseRanks(NamedTuple):
    """The non-zero entries of X, numbered in order of feature and then of value.

    Unlike dense ranks, these count the distinct values of all features together.

    Dense X that is `mostly_zero` is always converted to this form. So for such X, a node need not
    draw its features in the same way as the dense splitters do.
    """

    starts: I64  # By feature, plus one: its first entry.
    rows: U32  # By entry.
    ranks: I32  # By entry. NaN has `TOP_RANK`.
    features: U32  # By entry.
    row_starts: I64  # By row, plus one: where its entries begin in the next array.
    row_entries: U32  # The numbers of the entries, row by row.
    values: F64  # By rank.
    zero_rank: int  # The rank of the value zero.
    mostly_zero: bool


@with_methods
class NodeEntries(NamedTuple):
    """The items of the current node. This is the `FeatureSource` of the sparse splitters.

    A *segment* is the range of `items` that belongs to a feature which is known to vary in the
    node. Each node has a *stamp*, which is the previous node's stamp plus that node's size. Data
    with an older stamp is stale, so nothing has to be cleared between nodes.
    """

    X: SparseRanks
    items: I64  # The segments, and then the items of the feature that was last filtered.
    sorter: Sorter  # It sorts `items` in place.
    selected: I32  # The positions within a column of the node's entries.
    state: I64  # This stamp, the next, whether the node is gathered, and the end of the segments.
    row_stamps: I64  # By row of X: the stamp of its node, plus its index there.
    segments: I64  # By feature: the stamp, the first item and the end of its segment.
    varying: U32  # In a gathered node: the features that vary, each with its multiplicity.

    def varies(self, node: Node, feature: int) -> bool:
        if not self.state[_GATHERED]:
            segment = find_items(self, feature)
            if items_vary(node, self.items[segment]):
                keep_segment(self, feature, segment.start, segment.stop)
        return bool(self.segments[feature, 0] == self.state[_STAMP])


_STAMP, _NEXT_STAMP, _GATHERED, _N_KEPT = range(4)


def allocate_entries(ranks: SparseRanks, pool: FeaturePool) -> NodeEntries:
    n_rows, n_features = len(ranks.row_starts) - 1, len(ranks.starts) - 1
    sorter = allocate_sorter(len(ranks.row_entries))
    return NodeEntries(
        X=ranks,
        items=sorter.items,
        sorter=sorter,
        selected=np.empty(n_rows + LANES, np.int32),
        state=np.ones(4, np.int64),
        row_stamps=np.zeros(n_rows, np.int64),
        segments=np.zeros((n_features, 3), np.int64),
        varying=np.empty(len(pool.features) + LANES, np.uint32),
    )


@inline
def rank_of(item: int) -> int:
    return item >> 32


@inline
def index_of(item: int) -> int:
    return item & LOW_32_BITS


@inline
def items_vary(node: Node, items: I64) -> bool:
    """Return whether a feature with these items varies in the node, counting its zeros."""
    return len(items) > 0 and (len(items) < node.size or rank_of(items[0]) != rank_of(items[-1]))


@inline
def find_items(entries: NodeEntries, feature: int) -> slice:
    """Return the range of `entries.items` that holds one feature, filtering its column if needed.

    In a gathered node, the feature must be one that varies.
    """
    items, X, stamp = entries.items, entries.X, entries.state[_STAMP]
    if entries.segments[feature, 0] == stamp:
        return slice(entries.segments[feature, 1], entries.segments[feature, 2])
    first, count, n_kept = X.starts[feature], as_int(0), entries.state[_N_KEPT]
    length = X.starts[feature + 1] - first
    for offset in range(0, length, LANES):
        stamps = gather(entries.row_stamps, load(X.rows, first + offset))
        is_in_node = (stamps >= stamp) & (lane_numbers() < length - offset)
        count = append_selected(entries.selected, count, is_in_node, offset)
    for item in range(count):
        entry = np.uint64(first + entries.selected[item])
        index = entries.row_stamps[X.rows[entry]] - stamp
        items[np.uint64(n_kept + item)] = as_int(X.ranks[entry]) << 32 | index
    return slice(n_kept, n_kept + count)


@inline
def keep_segment(entries: NodeEntries, feature: int, first: int, stop: int) -> None:
    """Record a range of items as a feature's segment, so that it is not overwritten."""
    segment, state = entries.segments[feature], entries.state
    segment[0], segment[1], segment[2] = state[_STAMP], first, stop
    state[_N_KEPT] = max(state[_N_KEPT], stop)


@inline
def is_worth_gathering(X: SparseRanks, node: Node, pool_size: int, max_features: int) -> bool:
    """Return whether gathering the node's entries costs less than filtering columns.

    With fewer entries, fewer features vary, so more columns must be drawn to find `max_features`
    that do. The square root is the number of entries at which that cost breaks even.
    """
    per_column = (len(X.row_entries) / (len(X.starts) - 1) + _COLUMN_COST) / _GATHER_COST
    n_tried = pool_size if max_features == ALL_FEATURES else max_features
    budget = max(n_tried * per_column, math.sqrt(n_tried * per_column * pool_size))
    for index in range(node.size):
        budget -= X.row_starts[node.rows[index] + 1] - X.row_starts[node.rows[index]]
        if budget < 0:
            return False
    return True


@inline
def gather_entries(entries: NodeEntries, pool: FeaturePool, node: Node) -> int:
    """Fill `items`, `segments` and `varying` from the node's rows. Return the size of `varying`."""
    X, items = entries.X, entries.items
    count = stop = n_varying = as_int(0)
    for index in range(node.size):
        for position in range(X.row_starts[node.rows[index]], X.row_starts[node.rows[index] + 1]):
            items[np.uint64(count)] = as_int(X.row_entries[np.uint64(position)]) << 32 | index
            count += 1
    sort_by_rank(entries.sorter, count, len(X.row_entries))
    while stop < count:
        first, feature = stop, X.features[np.uint32(items[stop] >> 32)]
        while stop < count and items[stop] >> 32 < X.starts[feature + 1]:
            entry = items[stop] >> 32
            items[stop] = as_int(X.ranks[np.uint32(entry)]) << 32 | index_of(items[stop])
            stop += 1
        if items_vary(node, items[first:stop]):
            keep_segment(entries, feature, first, stop)
            for _ in range(pool.multiplicity[feature]):
                entries.varying[n_varying] = feature
                n_varying += 1
    return n_varying


@subroutine
def begin_node(
    entries: NodeEntries, pool: FeaturePool, node: Node, max_features: int
) -> FeatureSubset:
    """Make a node the current one, and return the features that it tries."""
    state = entries.state
    stamp = state[_STAMP] = state[_NEXT_STAMP]
    state[_NEXT_STAMP] += node.size
    state[_N_KEPT] = 0
    state[_GATHERED] = is_worth_gathering(entries.X, node, len(pool.features), max_features)
    if state[_GATHERED]:
        count = gather_entries(entries, pool, node)
        if max_features == ALL_FEATURES or count <= max_features:
            return FeatureSubset(count, True, entries.varying)
        if entries.X.mostly_zero:  # An equally fair draw that skips the many all-zero features.
            pool = FeaturePool(entries.varying[:count], *pool[1:])
    else:
        for index in range(node.size):
            entries.row_stamps[node.rows[index]] = stamp + index
    return choose_features(pool, entries, node, max_features)


@inline
def fill_ranks(node: Node, ranks: I32, rank: int) -> None:
    """Write the same rank for all of the node's rows."""
    for offset in range(0, node.size, LANES):
        store(ranks, offset, to_lanes(rank, np.int32))


@inline
def expand_column(node: Node, items: I64, zero_rank: int, column: NodeColumn) -> bool:
    """Write one feature's items to `column` as dense ranks, and return whether any is missing."""
    fill_ranks(node, column.ranks, zero_rank)
    for item in items:
        column.ranks[index_of(item)] = where(rank_of(item) == TOP_RANK, MISSING, rank_of(item))
    return len(items) > 0 and rank_of(items[-1]) == TOP_RANK


@inline
def count_below(items: I64, rank: int) -> int:
    count = 0
    while count < len(items) and rank_of(items[count]) < rank:
        count += 1
    return count


@inline
def count_present(items: I64) -> int:
    count = len(items)
    while count > 0 and rank_of(items[count - 1]) == TOP_RANK:
        count -= 1
    return count
