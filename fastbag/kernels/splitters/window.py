"""Sort the rows in a window of one feature's ranks.

Screening usually narrows the best split down to a small range of ranks, the *window*. An exact scan
then sorts only the rows inside it, and needs just the sums of the rows outside it.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import I32, LOW_32_BITS, TOP_RANK, as_int
from fastbag.kernels.splitters.columns import NodeColumn, allocate_column
from fastbag.kernels.vectors.lanes import LANES
from fastbag.kernels.vectors.sorting import Sorter, allocate_sorter, sort_by_rank

MAX_RANK = TOP_RANK - 1


class Window(NamedTuple):
    """The candidate splits of a feature at the ranks from `low - 1` to `high`, inclusive."""

    feature: int
    low: int
    high: int
    has_missing: bool


class ScanBuffers(NamedTuple):
    """The buffers for scanning a window."""

    column: NodeColumn  # Input: the ranks of the window's feature.
    inside: I32  # The indices of the rows inside the window.
    sorter: Sorter  # The same rows sorted by rank, as `(rank - low) << 32 | index`.


def allocate_scan(n_rows: int) -> ScanBuffers:
    inside = np.empty(n_rows + LANES, np.int32)
    return ScanBuffers(allocate_column(n_rows), inside, allocate_sorter(n_rows))


@inline
def sort_inside(scan: ScanBuffers, window: Window, count: int) -> None:
    """Fill `scan.sorter` with the first `count` rows of `scan.inside`, sorted by rank."""
    span = 0
    for item in range(count):
        index = np.uint32(scan.inside[item])
        above_low = scan.column.ranks[index] - window.low
        scan.sorter.items[item] = above_low << 32 | index
        span |= above_low
    if span and count > 1:
        sort_by_rank(scan.sorter, count, span)


@inline
def sorted_rank(scan: ScanBuffers, window: Window, item: int) -> int:
    return window.low + (scan.sorter.items[item] >> 32)


@inline
def sorted_index(scan: ScanBuffers, item: int) -> int:
    return scan.sorter.items[item] & LOW_32_BITS


@inline
def full_window(feature: int, has_missing: bool) -> Window:
    """Return the window that holds all the present rows."""
    return Window(feature, as_int(0), as_int(MAX_RANK), has_missing)
