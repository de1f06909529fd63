"""A window of one feature's ranks: a scan sorts the rows inside it, and only sums the others."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import I32, LOW_32_BITS
from fastbag.kernels.splitters.features import Column, allocate_column
from fastbag.kernels.vectors.lanes import LANES
from fastbag.kernels.vectors.sorting import Sorter, allocate_sorter, sort_members


class Window(NamedTuple):
    """The cut just below `low`, and the cuts at each rank up to `high`."""

    feature: int
    low: int
    high: int
    has_missing: bool


class Scan(NamedTuple):
    """The working memory of the scans."""

    column: Column  # Input: the window's feature.
    inside: I32  # The indices of the rows inside the window.
    sorter: Sorter  # The same rows by rank, as `(rank - low) << 32 | index`.


def allocate_scan(n_rows: int) -> Scan:
    return Scan(
        column=allocate_column(n_rows),
        inside=np.empty(n_rows + LANES, np.int32),
        sorter=allocate_sorter(n_rows),
    )


@inline
def sort_inside(scan: Scan, window: Window, count: int) -> None:
    """Put the first `count` rows of `inside` into the sorter, by rank."""
    span = 0
    for item in range(count):
        index = np.uint32(scan.inside[item])
        above_low = scan.column.ranks[index] - window.low
        scan.sorter.members[item] = above_low << 32 | index
        span |= above_low
    if span and count > 1:
        sort_members(scan.sorter, count, span)


@inline
def sorted_rank(scan: Scan, window: Window, item: int) -> int:
    return window.low + (scan.sorter.members[item] >> 32)


@inline
def sorted_index(scan: Scan, item: int) -> int:
    return scan.sorter.members[item] & LOW_32_BITS
