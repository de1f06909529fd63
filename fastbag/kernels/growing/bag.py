"""Hold the rows of a tree's bag, and partition them among its nodes."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I32, MISSING, TOP_RANK, U32, Node, Split, as_int
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, gather, load, store, to_lanes, where
from fastbag.kernels.vectors.selection import append_selected

_NO_INDEX = -1


class Bag(NamedTuple):
    """The rows of one tree, in which each node is a contiguous range.

    The first three arrays are double buffers. Nodes at even depths lie in the first half and those
    at odd depths in the second, so a split copies its rows from one half to the other.
    """

    rows: U32
    weights: F64
    targets: F64
    selected: I32  # The rows to copy next: rows of X for the root, or else the parent's indices.


def allocate_bag(n_rows: int) -> Bag:
    half = n_rows + LANES
    return Bag(
        rows=np.zeros(2 * half, np.uint32),
        weights=np.zeros(2 * half),  # Vector code converts the padding too, so it must be finite.
        targets=np.empty(2 * half),
        selected=np.empty(half + LANES, np.int32),
    )


@inline
def bag_offset(rows: U32, start: int, depth: int) -> np.uint32:
    """Return where the rows of a node with this `Node.start` and depth begin in `rows`."""
    return np.uint32(start + (depth & 1) * (len(rows) >> 1))


@inline
def fill_bag(bag: Bag, counts: I32, weights: F64, targets: F64) -> tuple[int, float]:
    """Fill the root with the drawn rows of positive weight, and return their number and weight.

    `counts` says how often each row was drawn. Empty `weights` mean that all rows weigh one.
    """
    n_drawn = 0
    tail = len(counts) & -LANES
    for first in range(0, tail, LANES):
        n_drawn = append_selected(bag.selected, n_drawn, load(counts, first) > 0, first)
    for row in range(tail, len(counts)):
        bag.selected[n_drawn] = row
        n_drawn += counts[row] > 0
    size, total = 0, 0.0
    for item in range(n_drawn):
        row = as_int(np.uint32(bag.selected[item]))
        weight = counts[row] * weights[row] if len(weights) else float(counts[row])
        if weight > 0:
            bag.rows[size] = row
            bag.weights[size] = weight
            bag.targets[size] = targets[row, 0]
            size += 1
            total += weight
    return size, total


@inline
def rank_mask(split: Split) -> int:
    """Return the mask for which a row goes left if `rank & mask <= split.rank`."""
    return TOP_RANK if split.n_missing_right else -1  # `TOP_RANK` ranks missing rows last.


@inline
def partition(
    bag: Bag, node: Node, split: Split, ranks: I32, destination: np.uint32
) -> tuple[int, int]:
    """Copy the node's rows, in order, to two children that begin at `destination` in the bag.

    `ranks` holds the node's ranks in the split's feature, by index. The result is the row with the
    highest rank on the left and the row with the lowest rank on the right, between which the
    threshold will lie.
    """
    mask = rank_mask(split)
    n_left = split.n_present_left + split.n_missing_left
    left, right = as_int(0), n_left + LANES  # The gap absorbs vector writes past the left list.
    highest_left = to_lanes(MISSING, np.int32)
    lowest_right = to_lanes(TOP_RANK, np.int32)
    below = above = to_lanes(_NO_INDEX, np.int32)
    for offset in range(0, node.size, LANES):
        indices = simd.lane_numbers() + offset
        row_ranks = load(ranks, offset) & mask
        goes_left = (indices < node.size) & (row_ranks <= split.rank)
        goes_right = (indices < node.size) & (row_ranks > split.rank)
        left = append_selected(bag.selected, left, goes_left, offset)
        right = append_selected(bag.selected, right, goes_right, offset)
        nearer = goes_left & (row_ranks > highest_left)
        highest_left, below = where(nearer, row_ranks, highest_left), where(nearer, indices, below)
        nearer = goes_right & (row_ranks <= lowest_right)
        lowest_right, above = where(nearer, row_ranks, lowest_right), where(nearer, indices, above)
    for offset in range(0, node.size, LANES):
        indices, at = simd.lane_numbers() + offset, as_int(destination) + offset
        lefts, rights = load(bag.selected, offset), load(bag.selected, offset + LANES)
        inside = indices < node.size  # The other lanes belong to another node, and must be kept.
        sources = where(inside, where(indices < n_left, lefts, rights), 0)
        store(bag.rows, at, where(inside, gather(node.rows, sources), load(bag.rows, at)))
        store(bag.weights, at, where(inside, gather(node.weights, sources), load(bag.weights, at)))
        store(bag.targets, at, where(inside, gather(node.targets, sources), load(bag.targets, at)))
    is_highest = highest_left == simd.lane_max(highest_left)
    last_left = simd.lane_max(where(is_highest, below, _NO_INDEX))
    is_lowest = lowest_right == simd.lane_min(lowest_right)
    first_right = simd.lane_max(where(is_lowest, above, _NO_INDEX))
    return as_int(node.rows[np.uint32(last_left)]), as_int(node.rows[np.uint32(first_right)])
