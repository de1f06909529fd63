"""Find a node's best split from its sorted lists.

A prefix sum of coarse residuals along a list gives the coarse gain of every split of its feature.
These gains only screen: the splits that come within the rounding margin of the best are then scored
exactly, by the integer splitter's scan.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.integer_sums import IntSummary
from fastbag.kernels.criteria.summary import load_weights
from fastbag.kernels.growing.presorted.lists import (
    LIST_OVERHEAD,
    ROW_BITS,
    NodeLists,
    SortedLists,
    fetch_ranks,
    rank_of,
    row_of,
    write_by_row,
)
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F32, INVALID_GAIN, MISSING, NO_SPLIT, Node, Split, as_int
from fastbag.kernels.splitters.integer.comparison import (
    coarse_residuals,
    coarse_scale,
    min_coarse_gain,
)
from fastbag.kernels.splitters.integer.scan import scan_one_sum
from fastbag.kernels.splitters.window import ScanBuffers, Window
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANE_BITS, LANES, Lanes, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty
from fastbag.kernels.vectors.scans import broadcast_last, gather_by_low_half, prefix_sum

# One int32 packs a row's coarse residual above its weight. Both fields can hold a sum of eight.
_WEIGHT_BITS = 8
_WEIGHT_MASK = 2**_WEIGHT_BITS - 1
MAX_ROW_WEIGHT = _WEIGHT_MASK // LANES
_MAX_COARSE_RESIDUAL = 2.0 ** (31 - _WEIGHT_BITS - LANE_BITS) - 1
_MAX_COARSE_SUM = 2.0**30  # Half the range of int32, so that rounding cannot overflow it.


class ListGains(NamedTuple):
    """The coarse gains of one node's splits, divided by the node's weight."""

    gains: F32  # Shape (slot, position), flattened: of the split after that entry of that list.
    max_gains: F32  # By slot: the highest of them.


class CoarseSums(NamedTuple):
    """The coarse sums over some rows."""

    rows: int
    weight: int
    total: int


def allocate_gains(n_rows: int, n_features: int) -> ListGains:
    return ListGains(
        gains=aligned_empty((n_rows + LIST_OVERHEAD) * n_features if n_rows else 0, np.float32),
        max_gains=np.empty(n_features + LANES, np.float32),
    )


@inline
def pack_by_row(lists: SortedLists, node: Node, summary: IntSummary) -> CoarseSums:
    """Write each row's packed residual and weight to `lists.by_row`, and return their sums."""
    max_scale = _MAX_COARSE_RESIDUAL / (MAX_ROW_WEIGHT * summary.max_residual)
    scale = min(coarse_scale(summary, _MAX_COARSE_SUM), max_scale)
    totals = to_lanes(0, np.int32)
    for offset in range(0, node.size, LANES):
        weights = load_weights(node, offset)
        coarse = coarse_residuals(summary, weights, load(node.residuals, offset), scale)
        totals += coarse
        packed = coarse << _WEIGHT_BITS | to_lanes(weights, np.int32)
        write_by_row(lists, load(node.rows, offset), node.size - offset, packed)
    return CoarseSums(node.size, as_int(summary.weight), as_int(simd.lane_sum(totals)))


@inline
def sum_missing(lists: SortedLists, first: int, size: int) -> CoarseSums:
    """Return the sums of the missing rows in the list whose entries begin at `first`."""
    rows = weight = total = 0
    for at in range(first + size - 1, first, -1):
        entry = lists.entries[np.uint64(at)]
        if entry >> ROW_BITS != MISSING:
            break
        packed = lists.by_row[row_of(entry)]
        rows += 1
        weight += packed & _WEIGHT_MASK
        total += packed >> _WEIGHT_BITS
    return CoarseSums(rows, weight, total)


@inline
def scan_list(
    lists: SortedLists, gains: F32, node: Node, sums: CoarseSums, first: int, missing: CoarseSums
) -> Lanes:
    """Write the gains of the list whose entries begin at `first`, and return each lane's highest.

    `sums` are the node's. If `missing` holds any rows, they go left, and the gains that are already
    written are only raised.
    """
    entries = lists.entries
    mean = sums.total / sums.weight  # Without rounding, it would be zero.
    totals, weights = to_lanes(missing.total, np.int32), to_lanes(missing.weight, np.int32)
    max_gain = to_lanes(INVALID_GAIN, np.float32)
    for offset in range(0, node.size - missing.rows - 1, LANES):
        at = first + offset
        packed = prefix_sum(gather_by_low_half(lists.by_row, entries, at))
        totals = broadcast_last(totals) + (packed >> _WEIGHT_BITS)
        weights = broadcast_last(weights) + (packed & _WEIGHT_MASK)
        left_weight = to_lanes(weights, np.float32)
        right_weight = sums.weight - left_weight
        left_total = to_lanes(totals, np.float32) - left_weight * mean
        is_boundary = (load(entries, at) ^ load(entries, at + 1)) >> ROW_BITS != 0
        allowed = is_boundary & (right_weight > 0)
        gain = where(allowed, left_total * left_total / (left_weight * right_weight), INVALID_GAIN)
        if missing.rows:
            gain = simd.maximum(gain, load(gains, offset))
        store(gains, offset, gain)
        max_gain = simd.maximum(max_gain, gain)
    return max_gain


@inline
def surviving_range(gains: F32, node: Node, min_gain: float) -> tuple[int, int]:
    """Return the first and the last position in a list whose gain is at least `min_gain`."""
    lowest, highest = to_lanes(node.size, np.int32), to_lanes(0, np.int32)
    for offset in range(0, node.size - 1, LANES):
        survives, positions = load(gains, offset) >= min_gain, simd.lane_numbers() + offset
        lowest = where(survives, simd.minimum(lowest, positions), lowest)
        highest = where(survives, positions, highest)
    return as_int(simd.lane_min(lowest)), as_int(simd.lane_max(highest))


@inline
def search_lists(
    lists: SortedLists,
    buffers: ListGains,
    scan: ScanBuffers,
    node: Node,
    summary: IntSummary,
    place: NodeLists,
    count: int,
) -> Split:
    """Return the best split of a node with `count` lists, and fetch its feature's ranks.

    Those ranks, like the split's, are the lists' own and not those of the tiles.
    """
    sums, zero = pack_by_row(lists, node, summary), as_int(0)
    max_gain = INVALID_GAIN
    for slot in range(count):
        first, gains = place.first + slot * place.stride + 1, buffers.gains[slot * place.stride :]
        highest = scan_list(lists, gains, node, sums, first, CoarseSums(zero, zero, zero))
        missing = sum_missing(lists, first, node.size)
        if missing.rows:
            highest = simd.maximum(highest, scan_list(lists, gains, node, sums, first, missing))
        buffers.max_gains[slot] = simd.lane_max(highest)
        max_gain = max(max_gain, buffers.max_gains[slot])

    min_gain = min_coarse_gain(node, max_gain * summary.weight) / summary.weight
    best, best_at, at = NO_SPLIT, zero, zero
    for group in range(0, count, LANES):
        survive = (load(buffers.max_gains, group) >= min_gain) & (
            simd.lane_numbers() < count - group
        )
        slots = simd.mask_to_bits(survive)
        while slots:
            offset = (group + simd.lowest_bit(slots)) * place.stride
            slots &= slots - 1
            at = place.first + offset
            first, last = surviving_range(buffers.gains[offset:], node, min_gain)
            low, high = (
                rank_of(lists.entries[at + 1 + first]) + 1,
                rank_of(lists.entries[at + 1 + last]),
            )
            has_missing = fetch_ranks(lists, at, node, scan.column)
            window = Window(as_int(lists.entries[at]), low, high, has_missing)
            best = scan_one_sum(scan, node, summary, window, best)
            best_at = where(best.feature == window.feature, at, best_at)
    if best_at != at:
        fetch_ranks(lists, best_at, node, scan.column)
    return best
