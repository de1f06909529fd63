"""Hold a bag's rows and class weights, find their ranges of ranks, and partition them."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.growing.gini.node import NO_SUMS, ClassSums, SplitPlace, with_class
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I32, U16, U32, as_int
from fastbag.kernels.ranking.rank_rows import FEATURES_PER_LOAD, NAN_RANK, RankRows
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty
from fastbag.kernels.vectors.selection import compress

CLASS_BITS = 8
MAX_CLASSES = 1 << CLASS_BITS
MAX_BAG_WEIGHT = 2 ** (32 - CLASS_BITS) - 1
RANK_MASK = 2**16 - 1
_PADDING = 64  # The longest vector that is loaded from a bag.


class LabelledBag(NamedTuple):
    """The rows of one tree, in which each node is a contiguous range.

    The first three arrays are double buffers, as in `Bag`. A *label* packs a weight and a class
    index as `weight << CLASS_BITS | class index`.
    """

    rows: U32  # Where the row begins in `RankRows.ranks`.
    labels: U32
    # From a node's offset on: the label of each class present, ascending, and then zero if there
    # are fewer classes than rows.
    classes: U32
    class_weights: I32  # By class index. It is all zeros between uses.


class NodeRows(NamedTuple):
    """Views of a node's part of a `LabelledBag`. Vectors may overrun the first two."""

    rows: U32
    labels: U32
    classes: U32
    size: int


class RankRanges(NamedTuple):
    """The ranks that occur in a node. Each array is indexed by feature."""

    minima: U16  # It is `NAN_RANK` if any value is missing.
    lows: U16  # The lowest rank of a present value, minus one.
    highs: U16


class Partition(NamedTuple):
    """The outcome of applying a split to a node's rows."""

    n_left: int
    below: int  # The highest rank on the left.
    above: int  # The lowest rank of a present value on the right, or `NAN_RANK` if there is none.
    has_missing: bool


def allocate_labelled_bag(n_rows: int) -> LabelledBag:
    rows, labels, classes = np.zeros((3, 2 * (n_rows + _PADDING)), np.uint32)
    return LabelledBag(rows, labels, classes, np.zeros(MAX_CLASSES, np.int32))


def allocate_ranges(stride: int) -> RankRanges:
    return RankRanges(*(aligned_empty(stride + FEATURES_PER_LOAD, np.uint16) for _ in range(3)))


@inline
def class_of(label: Lanes) -> Lanes:
    return label & (MAX_CLASSES - 1)


@inline
def weight_of(label: Lanes) -> Lanes:
    return label >> CLASS_BITS


@inline
def fill_labelled_bag(
    bag: LabelledBag, counts: I32, weights: F64, targets: F64, stride: int
) -> int:
    """Fill the root with the drawn rows of positive weight, and return their number.

    `counts` says how often each row was drawn. Empty `weights` mean that all rows weigh one.
    """
    size, tail = as_int(0), len(counts) & -LANES
    for first in range(0, tail, LANES):
        row_weights = load(counts, first)
        if len(weights):
            row_weights *= to_lanes(load(weights, first), np.int32)
        labels = row_weights << CLASS_BITS | to_lanes(load(targets, first), np.int32)
        rows, drawn = (simd.lane_numbers() + first) * stride, simd.mask_to_bits(row_weights > 0)
        store(bag.rows, size, to_lanes(compress(rows, drawn), np.uint32))
        store(bag.labels, size, to_lanes(compress(labels, drawn), np.uint32))
        size += simd.count_bits(drawn)
    for row in range(tail, len(counts)):
        weight = as_int(counts[row] * weights[row]) if len(weights) else as_int(counts[row])
        bag.rows[size] = row * stride
        bag.labels[size] = weight << CLASS_BITS | as_int(targets[row, 0])
        size += weight > 0
    return size


@inline
def list_root_classes(bag: LabelledBag, size: int, n_values: int) -> None:
    """Write the root's part of `bag.classes`."""
    add_class_weights(bag, as_int(0), size)
    count = 0
    for class_index in range(n_values):
        weight = bag.class_weights[class_index]
        bag.classes[count] = weight << CLASS_BITS | class_index
        bag.class_weights[class_index] = 0
        count += weight > 0
    bag.classes[count] = 0


@inline
def add_class_weights(bag: LabelledBag, offset: int, size: int) -> None:
    """Add the weights of the rows from `offset` on to `bag.class_weights`."""
    for first in range(0, size, LANES):
        labels = where(simd.lane_numbers() < size - first, load(bag.labels, offset + first), 0)
        simd.add_at(bag.class_weights, class_of(labels), to_lanes(weight_of(labels), np.int32))


@inline
def add_two_class_weights(bag: LabelledBag, offset: int, size: int, classes: U32) -> None:
    """Do as `add_class_weights` does for rows of two classes, whose sums fit in registers."""
    first_class, second_class = class_of(classes[0]), class_of(classes[1])
    firsts = seconds = to_lanes(0, np.uint32)
    for first in range(0, size, LANES):
        labels = where(simd.lane_numbers() < size - first, load(bag.labels, offset + first), 0)
        firsts += where(class_of(labels) == first_class, weight_of(labels), 0)
        seconds += where(class_of(labels) == second_class, weight_of(labels), 0)
    bag.class_weights[first_class] = simd.lane_sum(firsts)
    bag.class_weights[second_class] = simd.lane_sum(seconds)


@inline
def list_child_classes(
    bag: LabelledBag, classes: U32, destination: int, n_left: int, size: int
) -> int:
    """Write the class lists of two children at `destination`, and return the left one's weight.

    `classes` is their parent's list. The smaller child is counted, and the other is the rest.
    """
    is_left_smaller = 2 * n_left <= size
    small = where(is_left_smaller, destination, destination + n_left)
    large = where(is_left_smaller, destination + n_left, destination)
    n_small = min(n_left, size - n_left)
    if len(classes) == 2:
        add_two_class_weights(bag, small, n_small, classes)
    else:
        add_class_weights(bag, small, n_small)
    # Without branches, an absent class is written too and then overwritten. A write past a child's
    # end would spoil another node's list, so it goes to the spare element at the end of the array.
    small_end, large_end, spare = small + n_small, large + size - n_small, len(bag.classes) - 1
    small_weight = large_weight = as_int(0)
    for label in classes:
        weight = as_int(bag.class_weights[class_of(label)])
        rest = weight_of(label) - weight
        bag.class_weights[class_of(label)] = 0
        bag.classes[np.uint32(where(weight > 0, small, spare))] = label - (rest << CLASS_BITS)
        bag.classes[np.uint32(where(rest > 0, large, spare))] = label - (weight << CLASS_BITS)
        small, large = small + (weight > 0), large + (rest > 0)
        small_weight, large_weight = small_weight + weight, large_weight + rest
    bag.classes[np.uint32(where(small < small_end, small, spare))] = 0
    bag.classes[np.uint32(where(large < large_end, large, spare))] = 0
    return int(where(is_left_smaller, small_weight, large_weight))


@inline
def read_classes(bag: LabelledBag, offset: int, size: int) -> tuple[U32, ClassSums]:
    """Return the class list of the node at `offset`, and its sums."""
    classes = bag.classes[np.uint32(offset) :]
    count, sums = as_int(0), NO_SUMS
    while count < size and classes[np.uint32(count)]:
        sums = with_class(sums, as_int(weight_of(classes[np.uint32(count)])))
        count += 1
    return classes[: np.uint32(count)], sums


@inline
def find_ranges(table: RankRows, rows: U32, out: RankRanges) -> None:
    """Write the ranges of all features over some rows."""
    for first in range(0, table.stride, FEATURES_PER_LOAD):
        minima = lows = to_lanes(RANK_MASK, np.uint16, FEATURES_PER_LOAD)
        highs = to_lanes(NAN_RANK, np.uint16, FEATURES_PER_LOAD)
        ranks, last = table.ranks[np.uint32(first) :], len(rows) - 1
        for index in range((len(rows) + 1) >> 1):  # A row from each end halves the serial steps.
            one = load(ranks, rows[index], FEATURES_PER_LOAD)
            other = load(ranks, rows[np.uint32(last - index)], FEATURES_PER_LOAD)
            minima = simd.minimum(minima, simd.minimum(one, other))
            highs = simd.maximum(highs, simd.maximum(one, other))
            # NaN wraps around to the highest number.
            lows = simd.minimum(lows, simd.minimum(one - 1, other - 1))
        store(out.minima, first, minima)
        store(out.lows, first, lows)
        store(out.highs, first, highs)


@inline
def range_varies(ranges: RankRanges, feature: int) -> bool:
    return bool(ranges.minima[np.uint32(feature)] != ranges.highs[np.uint32(feature)])


@inline
def load_column(column: U16, rows: U32, first: int) -> Lanes:
    """Return a feature's ranks in eight rows. `column` is `RankRows.ranks` from the feature on."""
    return to_lanes(simd.gather(column, load(rows, first)), np.int32)


@inline
def partition_rows(
    table: RankRows,
    bag: LabelledBag,
    view: NodeRows,
    split: SplitPlace,
    destination: int,
    sides: I32 | None,
) -> Partition:
    """Copy a node's rows to two children that begin at `destination` in the bag.

    The left child is filled from the front and the right one from the back, so that their sizes
    need not be known. One permutation puts the left rows of a vector first and the right rows last,
    and it is stored at both ends. Its other lanes fall into the gap between the children, as long
    as that is a multiple of eight rows. So the odd rows are copied first.

    For a set split, `sides` replaces each rank by 0 or 1, and only `n_left` of the result is valid.
    """
    column = table.ranks[np.uint32(split.feature) :]
    rows, labels, size = view.rows, view.labels, view.size
    left, right = destination, destination + size
    # Subtracting one ranks NaN last, since it wraps around.
    shift = as_int(not split.missing_left)
    limit = split.rank - shift
    lowest, below, above = as_int(RANK_MASK), as_int(0), as_int(RANK_MASK)
    for index in range(size & (LANES - 1)):
        rank = as_int(column[rows[index]])
        if sides is not None:
            rank = as_int(sides[np.uint32(rank)])
        goes_left = (rank - shift) & RANK_MASK <= limit
        target = np.uint32(where(goes_left, left, right - 1))
        bag.rows[target], bag.labels[target] = rows[index], labels[index]
        left, right = left + goes_left, right - 1 + goes_left
        lowest, below = min(lowest, rank), max(below, where(goes_left, rank, 0))
        above = min(above, where(goes_left, RANK_MASK, (rank - 1) & RANK_MASK))
    lowests, belows = to_lanes(lowest, np.int32), to_lanes(below, np.int32)
    aboves = to_lanes(above, np.int32)
    for first in range(size & (LANES - 1), size, LANES):
        ranks = load_column(column, rows, first)
        if sides is not None:
            ranks = simd.gather(sides, ranks)
        go_left = (ranks - shift) & RANK_MASK <= limit
        bits = simd.mask_to_bits(go_left)
        moved_rows = compress(load(rows, first), bits)
        moved_labels = compress(load(labels, first), bits)
        store(bag.rows, left, moved_rows)
        store(bag.rows, right - LANES, moved_rows)
        store(bag.labels, left, moved_labels)
        store(bag.labels, right - LANES, moved_labels)
        left, right = left + simd.count_bits(bits), right - LANES + simd.count_bits(bits)
        lowests, belows = (
            simd.minimum(lowests, ranks),
            simd.maximum(belows, where(go_left, ranks, 0)),
        )
        aboves = simd.minimum(aboves, where(go_left, RANK_MASK, (ranks - 1) & RANK_MASK))
    above = (simd.lane_min(aboves) + 1) & RANK_MASK
    has_missing = simd.lane_min(lowests) == NAN_RANK
    return Partition(left - destination, as_int(simd.lane_max(belows)), above, has_missing)
