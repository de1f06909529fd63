"""Hold a tree's rows, and deal them out to its nodes."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I32, MISSING, TOP_RANK, U32, Node, Split, as_int
from fastbag.kernels.vectors.lanes import (
    LANES,
    lane_max,
    lane_min,
    lane_numbers,
    load,
    to_lanes,
    where,
)
from fastbag.kernels.vectors.selection import append_chosen

_NO_INDEX = -1


class Bag(NamedTuple):
    """A tree's rows. Each array has two halves, and a split moves its rows to the other one."""

    rows: U32
    weights: F64
    targets: F64
    chosen: I32  # Which rows come next, in order: of the table for a root, else of the parent.


def allocate_bag(n_rows: int) -> Bag:
    half = n_rows + LANES
    return Bag(
        rows=np.zeros(2 * half, np.uint32),
        weights=np.zeros(2 * half),  # Vectors convert the spare weights, so they must be numbers.
        targets=np.empty(2 * half),
        chosen=np.empty(half + LANES, np.int32),
    )


@inline
def start_of(bag: Bag, first: int, depth: int) -> np.uint32:
    """Return where a node's rows begin in the bag's arrays."""
    return np.uint32(first + (depth & 1) * (len(bag.rows) >> 1))


@inline
def fill_bag(bag: Bag, counts: I32, weights: F64, targets: F64) -> tuple[int, float]:
    """Give the root the drawn rows of positive weight. Return their count and their weight."""
    drawn = 0
    tail = len(counts) & -LANES
    for first in range(0, tail, LANES):
        drawn = append_chosen(bag.chosen, drawn, load(counts, first) > 0, first)
    for row in range(tail, len(counts)):
        bag.chosen[drawn] = row
        drawn += counts[row] > 0
    size, total = 0, 0.0
    for item in range(drawn):
        row = as_int(np.uint32(bag.chosen[item]))
        weight = counts[row] * weights[row] if len(weights) else float(counts[row])
        if weight > 0:
            bag.rows[size] = row
            bag.weights[size] = weight
            bag.targets[size] = targets[row, 0]
            size += 1
            total += weight
    return size, total


@inline
def partition(bag: Bag, node: Node, split: Split, ranks: I32, start: np.uint32) -> tuple[int, int]:
    """Copy the node's rows, in order, to two children that begin at `start`.

    `ranks` are the node's in the split's feature. Return the row nearest the cut on each side.
    """
    mask = TOP_RANK if split.missing_right else -1  # Lifts the missing rows above all others.
    on_left = split.present_left + split.missing_left
    left, right = as_int(0), on_left + LANES  # The gap takes the spare lanes of the left list.
    highest_left = to_lanes(MISSING, np.int32)
    lowest_right = to_lanes(TOP_RANK, np.int32)
    below = above = to_lanes(_NO_INDEX, np.int32)
    for offset in range(0, node.size, LANES):
        indices = lane_numbers() + offset
        some = load(ranks, offset) & mask
        goes_left = (indices < node.size) & (some <= split.rank)
        goes_right = (indices < node.size) & (some > split.rank)
        left = append_chosen(bag.chosen, left, goes_left, offset)
        right = append_chosen(bag.chosen, right, goes_right, offset)
        nearer = goes_left & (some > highest_left)
        highest_left, below = where(nearer, some, highest_left), where(nearer, indices, below)
        nearer = goes_right & (some <= lowest_right)
        lowest_right, above = where(nearer, some, lowest_right), where(nearer, indices, above)
    for place in range(node.size):
        item = np.uint32(where(place < on_left, place, place + LANES))
        source = np.uint32(bag.chosen[item])
        target = np.uint32(start + place)
        bag.rows[target] = node.rows[source]
        bag.weights[target] = node.weights[source]
        bag.targets[target] = node.targets[source]
    last_left = lane_max(where(highest_left == lane_max(highest_left), below, _NO_INDEX))
    first_right = lane_max(where(lowest_right == lane_min(lowest_right), above, _NO_INDEX))
    return as_int(node.rows[np.uint32(last_left)]), as_int(node.rows[np.uint32(first_right)])
