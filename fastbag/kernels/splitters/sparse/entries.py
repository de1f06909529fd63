"""Find a node's entries in a feature, in rising order.

A large node picks them out of the feature's column. A small one gathers those of its rows once.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, subroutine, with_methods
from fastbag.kernels.layout import (
    EVERY_COLUMN,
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
from fastbag.kernels.splitters.features import Column, Pool, Tried, choose_features
from fastbag.kernels.vectors.lanes import LANES, gather, lane_numbers, load, store, to_lanes, where
from fastbag.kernels.vectors.selection import append_chosen
from fastbag.kernels.vectors.sorting import Sorter, allocate_sorter, sort_members

# What a column costs beyond its entries, and what gathering an entry costs, in entries picked out
# of a column (benchmarks/test_options.py).
_COLUMN_COST = 30
_GATHER_COST = 20


class SparseRanks(NamedTuple):
    """The entries of X. Their ranks count the distinct values of all features together."""

    starts: I64  # By feature, and one more.
    # By entry.
    rows: U32
    ranks: I32  # `TOP_RANK` for NaN.
    features: U32
    row_starts: I64  # By row, and one more: where it begins in the next.
    by_row: U32
    values: F64  # By rank.
    zero: int  # Its rank.
    # If so, dense X comes here too, and a node need not draw features as the dense search does.
    mostly_zero: bool


@with_methods
class Entries(NamedTuple):
    """The current node's entries, as `rank << 32 | index`."""

    of: SparseRanks
    items: I64  # Those of the features with a segment, and then of the last one found.
    sorter: Sorter  # Its members are the items.
    picked: I32
    # The stamp rises by a node's size, so that nothing has to be cleared between nodes.
    state: I64  # The node's stamp, the next one's, whether it is gathered, and the items kept.
    places: I64  # By row: the stamp plus its index.
    # (features, 3): the stamp, the first item and the end, of a feature that is known to vary.
    segments: I64
    listed: U32  # The gathered features that vary, each as often as the tree drew it.

    def varies(self, node: Node, feature: int) -> bool:
        if not self.state[_GATHERED]:
            found = find_items(self, feature)
            if items_vary(node, self.items[found]):
                keep_segment(self, feature, found.start, found.stop)
        return bool(self.segments[feature, 0] == self.state[_STAMP])


_STAMP, _NEXT_STAMP, _GATHERED, _KEPT = range(4)


def allocate_entries(ranks: SparseRanks, pool_size: int) -> Entries:
    n_rows, n_features = len(ranks.row_starts) - 1, len(ranks.starts) - 1
    sorter = allocate_sorter(len(ranks.by_row))
    return Entries(
        of=ranks,
        items=sorter.members,
        sorter=sorter,
        picked=np.empty(n_rows + LANES, np.int32),
        state=np.ones(4, np.int64),
        places=np.zeros(n_rows, np.int64),
        segments=np.zeros((n_features, 3), np.int64),
        listed=np.empty(pool_size + LANES, np.uint32),
    )


@inline
def rank_of(item: int) -> int:
    return item >> 32


@inline
def index_of(item: int) -> int:
    return item & LOW_32_BITS


@inline
def items_vary(node: Node, items: I64) -> bool:
    return len(items) > 0 and (len(items) < node.size or rank_of(items[0]) != rank_of(items[-1]))


@inline
def find_items(entries: Entries, feature: int) -> slice:
    """Return which of the `items` are one feature's. In a gathered node, it must vary."""
    members, of, stamp = entries.items, entries.of, entries.state[_STAMP]
    if entries.segments[feature, 0] == stamp:
        return slice(entries.segments[feature, 1], entries.segments[feature, 2])
    first, count, kept = of.starts[feature], as_int(0), entries.state[_KEPT]
    length = of.starts[feature + 1] - first
    for offset in range(0, length, LANES):
        places = gather(entries.places, load(of.rows, first + offset))
        chosen = (places >= stamp) & (lane_numbers() < length - offset)
        count = append_chosen(entries.picked, count, chosen, offset)
    for item in range(count):
        entry = np.uint64(first + entries.picked[item])
        index = entries.places[of.rows[entry]] - stamp
        members[np.uint64(kept + item)] = as_int(of.ranks[entry]) << 32 | index
    return slice(kept, kept + count)


@inline
def keep_segment(entries: Entries, feature: int, first: int, stop: int) -> None:
    segment, state = entries.segments[feature], entries.state
    segment[0], segment[1], segment[2] = state[_STAMP], first, stop
    state[_KEPT] = max(state[_KEPT], stop)


@inline
def is_worth_gathering(of: SparseRanks, node: Node, pool_size: int, wanted: int) -> bool:
    """Fewer entries make fewer features vary, so that more columns must be drawn to find them."""
    per_column = (len(of.by_row) / (len(of.starts) - 1) + _COLUMN_COST) / _GATHER_COST
    columns = pool_size if wanted == EVERY_COLUMN else wanted
    left = max(columns * per_column, math.sqrt(columns * per_column * pool_size))
    for index in range(node.size):
        left -= of.row_starts[node.rows[index] + 1] - of.row_starts[node.rows[index]]
        if left < 0:
            return False
    return True


@inline
def gather_entries(entries: Entries, pool: Pool, node: Node) -> int:
    """Fill the sorter, `segments` and `listed`. Return how many features are listed."""
    of, members = entries.of, entries.items
    count = stop = n_listed = as_int(0)
    for index in range(node.size):
        for place in range(of.row_starts[node.rows[index]], of.row_starts[node.rows[index] + 1]):
            members[np.uint64(count)] = as_int(of.by_row[np.uint64(place)]) << 32 | index
            count += 1
    sort_members(entries.sorter, count, len(of.by_row))
    while stop < count:
        first, feature = stop, of.features[np.uint32(members[stop] >> 32)]
        while stop < count and members[stop] >> 32 < of.starts[feature + 1]:
            entry = members[stop] >> 32
            members[stop] = as_int(of.ranks[np.uint32(entry)]) << 32 | index_of(members[stop])
            stop += 1
        if items_vary(node, members[first:stop]):
            keep_segment(entries, feature, first, stop)
            for _ in range(pool.copies[feature]):
                entries.listed[n_listed] = feature
                n_listed += 1
    return n_listed


@subroutine
def open_node(entries: Entries, pool: Pool, node: Node, wanted: int) -> Tried:
    """Make a node the current one, and return the features that it tries."""
    state = entries.state
    stamp = state[_STAMP] = state[_NEXT_STAMP]
    state[_NEXT_STAMP] += node.size
    state[_KEPT] = 0
    state[_GATHERED] = is_worth_gathering(entries.of, node, len(pool.features), wanted)
    if state[_GATHERED]:
        count = gather_entries(entries, pool, node)
        if wanted == EVERY_COLUMN or count <= wanted:
            return Tried(count, True, entries.listed)
        if entries.of.mostly_zero:  # As fair a draw, without the many features that are all zero.
            pool = Pool(entries.listed[:count], *pool[1:])
    else:
        for index in range(node.size):
            entries.places[node.rows[index]] = stamp + index
    return choose_features(pool, entries, node, wanted)


@inline
def fill_ranks(node: Node, ranks: I32, rank: int) -> None:
    for offset in range(0, node.size, LANES):
        store(ranks, offset, to_lanes(rank, np.int32))


@inline
def expand_column(node: Node, items: I64, zero: int, column: Column) -> bool:
    """Write the rank of each of the node's rows. Return whether any is missing."""
    fill_ranks(node, column.ranks, zero)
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
