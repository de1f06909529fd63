"""Keep each node's rows sorted by every feature.

The rows are sorted once. A stable partition then gives each child its lists, still sorted.

A *list* is the number of a feature, an entry for each row, and eight copies of the last entry. An
*entry* holds the row's number in its lower 16 bits, and its rank among the sorted rows in its upper
16. Missing rows come last. A node's lists lie end to end, without those of constant features.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import I32, LOW_32_BITS, MISSING, TOP_RANK, U32, Node, RankTiles, as_int
from fastbag.kernels.splitters.columns import NodeColumn
from fastbag.kernels.splitters.features import column_start
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty
from fastbag.kernels.vectors.scans import gather_by_low_half, scatter
from fastbag.kernels.vectors.selection import ALL_LANES, compress
from fastbag.kernels.vectors.sorting import Sorter, allocate_sorter, sort_by_rank

ROW_BITS = 16
MAX_LIST_ROWS = 2**ROW_BITS - 1  # The highest 16-bit rank is left for `MISSING`.
_NO_ROW = MAX_LIST_ROWS
LIST_OVERHEAD = 1 + LANES  # Also the size of the smallest node that has lists.


class SortedLists(NamedTuple):
    """The lists of all the nodes that are waiting in a subtree.

    `entries` begins with a double buffer, whose halves serve even and odd depths as in `Bag`. A
    node has two items there for each row and feature, which leaves room for the lists' overhead.
    """

    entries: I32
    n_features: int
    half: int  # The length of each half of the double buffer.
    discarded: int  # Where to write a list that is not needed.
    all_rows: int  # Where the lists of all the rows of the tiles begin.
    counts: I32  # By a node's start within the subtree: the number of its lists.
    by_row: I32  # What the current pass looks up for each entry. Padding may read any element.
    sorter: Sorter


class NodeLists(NamedTuple):
    """The place of one node's lists in `SortedLists.entries`."""

    first: int
    stride: int
    size: int  # The number of rows.


def allocate_lists(n_sorted: int, n_rows: int, n_features: int) -> SortedLists:
    """Return lists for tiles of up to `n_sorted` rows, and subtrees of up to `n_rows` rows."""
    half, stride = 2 * n_rows * n_features, n_sorted + LIST_OVERHEAD
    n_lists = 1 + n_features if n_sorted else 0
    return SortedLists(
        entries=aligned_empty(2 * half + n_lists * stride + LANES, np.int32),
        n_features=n_features,
        half=half,
        discarded=2 * half,
        all_rows=2 * half + stride,
        counts=np.empty(n_rows, np.int32),
        by_row=np.empty(2**ROW_BITS if n_sorted else 0, np.int32),
        sorter=allocate_sorter(n_sorted),
    )


@inline
def row_of(entry: int) -> np.uint16:
    return np.uint16(entry)


@inline
def lists_of_node(lists: SortedLists, start: int, size: int, depth: int) -> NodeLists:
    """Return the place for a node's lists. Those of a small node are discarded."""
    first = (depth & 1) * lists.half + 2 * start * lists.n_features
    is_kept = size >= LIST_OVERHEAD
    stride = where(is_kept, size + LIST_OVERHEAD, 0)
    return NodeLists(where(is_kept, first, lists.discarded), stride, size)


@inline
def lists_of_tiles(lists: SortedLists, tiles: RankTiles) -> NodeLists:
    return NodeLists(lists.all_rows, tiles.n_rows + LIST_OVERHEAD, tiles.n_rows)


@subroutine
def sort_tiles(lists: SortedLists, tiles: RankTiles) -> None:
    """Write the lists of all the rows of some tiles, for every feature."""
    items, place = lists.sorter.items, lists_of_tiles(lists, tiles)
    for feature in range(tiles.n_features):
        column = tiles.ranks[column_start(tiles, feature) :]
        missing = 0  # The rank under which missing rows are sorted.
        for row in range(tiles.n_rows):
            missing = max(missing, column[np.uint32(row * LANES)] + 1)
        for row in range(tiles.n_rows):
            rank = column[np.uint32(row * LANES)]
            items[row] = where(rank == MISSING, missing, rank) << 32 | row
        sort_by_rank(lists.sorter, tiles.n_rows, missing)
        entries = lists.entries[place.first + feature * place.stride :]
        entries[0] = feature
        previous = n_lower = 0
        for position in range(tiles.n_rows):
            rank, row = items[position] >> 32, items[position] & LOW_32_BITS
            n_lower, previous = where(rank == previous, n_lower, position), rank
            entries[position + 1] = where(rank == missing, MISSING, n_lower) << ROW_BITS | row


@inline
def rank_of(entries: Lanes) -> Lanes:
    """Return the rank of an entry, or of each of eight."""
    return (((entries >> ROW_BITS) + 1) & MAX_LIST_ROWS) - 1  # The highest becomes `MISSING`.


@inline
def write_by_row(lists: SortedLists, rows: Lanes, count: int, items: Lanes) -> None:
    """Write the first `count` of eight items to `lists.by_row`."""
    scatter(lists.by_row, where(simd.lane_numbers() < count, rows, _NO_ROW), items)


@inline
def fetch_ranks(lists: SortedLists, at: int, node: Node, column: NodeColumn) -> bool:
    """Do as `fetch_column` does, from the list at `at`. `lists.by_row` gets the ranks too."""
    for offset in range(0, node.size, LANES):
        entries = load(lists.entries, at + 1 + offset)
        write_by_row(lists, entries & MAX_LIST_ROWS, node.size - offset, rank_of(entries))
    for offset in range(0, node.size, LANES):
        store(column.ranks, offset, gather_by_low_half(lists.by_row, node.rows, offset))
    return bool(rank_of(lists.entries[np.uint64(at + node.size)]) == MISSING)


@inline
def left_lanes(lists: SortedLists, first: int, test: tuple[int, int]) -> int:
    """Return a bit for each of eight entries that go left. `test` is a rank mask and a rank."""
    ranks = gather_by_low_half(lists.by_row, lists.entries, first)
    return int(simd.mask_to_bits(ranks & test[0] <= test[1]))


@inline
def partition_entries(
    lists: SortedLists, test: tuple[int, int], source: int, size: int, left: int, right: int
) -> None:
    """Copy `size` entries from `source`, in order, to `left` or `right`."""
    entries = lists.entries
    # Loads run one step ahead. `vectors/selection.py` explains why they would stall otherwise.
    following = load(entries, source)
    goes_left = left_lanes(lists, source, test)
    for ahead in range(source + LANES, source + LANES + size, LANES):
        current, bits = following, goes_left
        to_left, to_right = compress(current, bits), compress(current, bits ^ ALL_LANES)
        following = load(entries, ahead)
        goes_left = left_lanes(lists, ahead, test)
        store(entries, left, to_left)
        store(entries, right, to_right)
        left += simd.count_bits(bits)
        right += LANES - simd.count_bits(bits)


@inline
def finish_list(entries: I32, at: int, size: int) -> bool:
    """Write the padding of the list at `at`, and return whether it holds more than one rank."""
    first, last = entries[np.uint64(at + 1)], entries[np.uint64(at + size)]
    store(entries, at + 1 + size, to_lanes(last, np.int32))
    return bool((first ^ last) >> ROW_BITS != 0)


@inline
def partition_lists(
    lists: SortedLists,
    test: tuple[int, int],
    parent: NodeLists,
    count: int,
    left: NodeLists,
    right: NodeLists,
) -> tuple[int, int]:
    """Divide a node's `count` lists between its children, and return how many each keeps."""
    entries = lists.entries
    n_left = n_right = 0
    for slot in range(count):
        source = parent.first + slot * parent.stride
        to_left, to_right = left.first + n_left * left.stride, right.first + n_right * right.stride
        entries[np.uint64(to_left)] = entries[np.uint64(to_right)] = entries[np.uint64(source)]
        partition_entries(lists, test, source + 1, parent.size, to_left + 1, to_right + 1)
        n_left += finish_list(entries, to_left, left.size)
        n_right += finish_list(entries, to_right, right.size)
    return n_left, n_right


@inline
def select_root(lists: SortedLists, tiles: RankTiles, rows: U32, size: int, depth: int) -> None:
    """Give the root of a subtree its lists, from those that `sort_tiles` wrote."""
    for row in range(tiles.n_rows):
        lists.by_row[row] = 1
    for index in range(size):
        lists.by_row[rows[index]] = 0
    is_in_root = as_int(TOP_RANK), as_int(0)
    root = lists_of_node(lists, as_int(0), size, depth)
    others = NodeLists(lists.discarded, as_int(0), tiles.n_rows - size)
    all_rows = lists_of_tiles(lists, tiles)
    lists.counts[0] = partition_lists(lists, is_in_root, all_rows, tiles.n_features, root, others)[
        0
    ]
