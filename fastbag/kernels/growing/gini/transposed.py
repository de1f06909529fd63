"""Hold up to 32 rows so that each feature is one vector, with a lane for each row.

Any subset of the rows, such as a node or a side, is then a bit mask of lanes, and applying a split
takes one comparison.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.growing.gini.bag import (
    CLASS_BITS,
    MAX_CLASSES,
    RANK_MASK,
    NodeRows,
    class_of,
    weight_of,
)
from fastbag.kernels.growing.gini.node import NO_SUMS, ClassSums, GiniNode, SplitPlace, with_class
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, U8, U16, U32, Array, as_int
from fastbag.kernels.ranking.rank_rows import NAN_RANK, RankRows
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import Lanes, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty

ROW_LANES = 32
MAX_TRANSPOSED_WEIGHT = 255  # So that weights fit in 8 bits, and sums of their squares in 16.


class TransposedRows(NamedTuple):
    """The rows of one subtree, and the classes of its current node."""

    ranks: U16  # Shape (feature, lane), flattened.
    values: F64  # The same shape. It is empty unless the splits are random.
    weights: U8  # By lane.
    class_indices: U8  # By lane.
    classes: U32  # The current node's class list, as in `LabelledBag`.
    class_lanes: U32  # The lanes of each of those classes.


def allocate_transposed(n_features: int, with_values: bool) -> TransposedRows:
    return TransposedRows(
        ranks=aligned_empty(n_features * ROW_LANES, np.uint16),
        values=aligned_empty(n_features * ROW_LANES if with_values else 0),
        weights=aligned_empty(ROW_LANES, np.uint8),
        class_indices=aligned_empty(ROW_LANES, np.uint8),
        classes=np.empty(ROW_LANES, np.uint32),
        class_lanes=np.empty(ROW_LANES, np.uint32),
    )


@inline
def load_rows(array: Array, index: int) -> Lanes:
    """Return vector number `index` of an array of vectors with a lane for each row."""
    return load(array, index * ROW_LANES, ROW_LANES)


@inline
def as_mask(lanes: int) -> Lanes:
    return simd.bits_to_mask(lanes, ROW_LANES)


@inline
def transpose(rows: TransposedRows, ranks: RankRows, view: NodeRows) -> None:
    """Copy a node's rows into the first lanes of `rows`."""
    labels = load(view.labels, 0, ROW_LANES)
    store(rows.weights, 0, to_lanes(weight_of(labels), np.uint8))
    store(rows.class_indices, 0, to_lanes(class_of(labels), np.uint8))
    for feature in range(len(rows.ranks) // ROW_LANES):
        column, first = ranks.ranks[feature:], feature * ROW_LANES
        if len(rows.values):
            values = ranks.values[np.uint64(ranks.starts[feature]) :]
            for lane in range(view.size):
                rows.ranks[np.uint32(first + lane)] = rank = column[view.rows[lane]]
                rows.values[np.uint32(first + lane)] = values[rank]
        else:
            for lane in range(view.size):
                rows.ranks[np.uint32(first + lane)] = column[view.rows[lane]]


@inline
def column_varies(node: tuple[U16, int], feature: int) -> bool:
    """Return whether a feature varies in a node, given as `TransposedRows.ranks` and its lanes."""
    ranks, lanes = node
    first = ranks[np.uint32(feature * ROW_LANES + simd.lowest_bit(lanes))]
    return bool(simd.mask_to_bits(load_rows(ranks, feature) != first) & lanes)


@inline
def lowest_rank(ranks: Lanes, lanes: int) -> int:
    """Return the lowest rank of a present value in some lanes, or `NAN_RANK` if there is none."""
    # Subtracting one ranks NaN last, since it wraps around.
    return as_int(simd.lane_min(where(as_mask(lanes), ranks - 1, RANK_MASK)) + 1) & RANK_MASK


@inline
def highest_rank(ranks: Lanes, lanes: int) -> int:
    return as_int(simd.lane_max(where(as_mask(lanes), ranks, NAN_RANK)))


@inline
def lanes_on_left(rows: TransposedRows, place: SplitPlace) -> int:
    """Return the lanes that a best split sends to the left."""
    shift = as_int(not place.missing_left)
    return int(
        simd.mask_to_bits(load_rows(rows.ranks, place.feature) - shift <= place.rank - shift)
    )


@inline
def weight_in(rows: TransposedRows, lanes: int) -> int:
    return as_int(simd.lane_sum(where(as_mask(lanes), load_rows(rows.weights, as_int(0)), 0)))


@inline
def list_classes(rows: TransposedRows, lanes: int) -> tuple[ClassSums, int, int]:
    """Make these lanes the current node. Return its sums, and its number and span of classes."""
    sums, count, class_index = NO_SUMS, as_int(0), as_int(0)
    class_indices = load_rows(rows.class_indices, as_int(0))
    while lanes:
        class_index = as_int(simd.lane_min(where(as_mask(lanes), class_indices, MAX_CLASSES - 1)))
        members = simd.mask_to_bits(class_indices == class_index) & lanes
        sums = with_class(sums, weight_in(rows, members))
        rows.classes[np.uint32(count)] = sums.last << CLASS_BITS | class_index
        rows.class_lanes[np.uint32(count)] = members
        count, lanes = count + 1, lanes ^ members
    return sums, count, class_index - as_int(class_of(rows.classes[0]))


@inline
def sum_sides(rows: TransposedRows, node: GiniNode, left_lanes: int) -> tuple[ClassSums, ClassSums]:
    """Return the sums of the two sides of a split of the current node."""
    left = right = NO_SUMS
    for position in range(node.n_classes):
        members = left_lanes & rows.class_lanes[position]
        has_unit_weights = node.sums.weight == node.size
        weight = simd.count_bits(members) if has_unit_weights else weight_in(rows, members)
        left, right = (
            with_class(left, weight),
            with_class(right, weight_of(rows.classes[position]) - weight),
        )
    return left, right
