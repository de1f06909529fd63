"""Score every split of one feature, from a sequence of its rows in ascending order.

An *item* of the sequence is a row or an *aggregate*. An aggregate is the sum vector of rows that no
candidate split separates: those on one side of a window, the missing rows, or the zeros of a sparse
feature.

`scan_window` builds the sequence for a window of a dense feature, and `scan_sequence` scores it.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.medians import (
    LinkedTargets,
    RunningMedian,
    allocate_linked,
    link_targets,
    median_loss,
    median_residual,
    relink,
    unlink,
)
from fastbag.kernels.criteria.row_statistics import (
    OutputStats,
    count_sums,
    is_classification,
    output_stats,
)
from fastbag.kernels.criteria.scores import OutputSums, class_term
from fastbag.kernels.criteria.summary import ABSOLUTE_ERROR, in_node, load_weights
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import F64, I32, I64, MISSING, TOP_RANK, U32, as_int
from fastbag.kernels.splitters.floating.gains import (
    LEFT,
    RIGHT,
    NodeContext,
    SplitPoint,
    better_point,
    directions_of,
    gains_of,
    min_side_weight,
    min_tied_gain,
    penalise_few_rows,
    record_sides,
)
from fastbag.kernels.splitters.window import (
    MAX_RANK,
    ScanBuffers,
    Window,
    sort_inside,
    sorted_index,
    sorted_rank,
)
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, load, store, to_lanes, where
from fastbag.kernels.vectors.selection import append_selected

_N_AGGREGATES = 3
_BELOW, _ABOVE, _MISSING = range(_N_AGGREGATES)


class RowSequence(NamedTuple):
    """The items of one feature, and the buffers for scoring them. Split `k` follows item `k`."""

    indices: U32  # By item: the index of a row, or the node's size plus an aggregate's number.
    ranks: I32  # By item. Missing rows have `TOP_RANK`.
    aggregate_sums: F64  # By aggregate: its sum vector.
    aggregate_sizes: I64  # By aggregate: the number of its rows.
    sums: F64  # Shape (3, splits): the `OutputSums` of one side. Row 0 later holds the gains.
    classes: F64  # Shape (2, classes): each class's weight in the side so far, and `class_term`.
    linked: LinkedTargets


def allocate_sequence(n_rows: int, n_outputs: int, n_values: int) -> RowSequence:
    items = n_rows + _N_AGGREGATES + LANES
    return RowSequence(
        indices=np.empty(2 * items, np.uint32),
        ranks=np.empty(2 * items, np.int32),
        aggregate_sums=np.empty((_N_AGGREGATES, count_sums(n_outputs, n_values))),
        aggregate_sizes=np.empty(_N_AGGREGATES, np.int64),
        sums=np.zeros((3, items)),
        classes=np.empty((2, n_values)),
        linked=allocate_linked(n_rows),
    )


@inline
def append_item(seq: RowSequence, count: int, index: int, rank: int) -> int:
    """Write an item at position `count`, and return the new count."""
    seq.indices[count], seq.ranks[count] = index, rank
    return count + 1


@inline
def add_to_class(ctx: NodeContext, classes: F64, group: np.uint32, weight: float) -> float:
    """Add weight to one class of the side, and return the increase in its `class_term`."""
    before = classes[1, group]
    classes[0, group] += weight
    classes[1, group] = class_term(ctx.criterion.kind, ctx.summary.scale, classes[0, group])
    return float(classes[1, group] - before)


@inline
def sum_side(
    ctx: NodeContext, output: OutputStats, seq: RowSequence, indices: U32, side: int
) -> None:
    """Fill `seq.sums` with one output's sums over one side of every split.

    Weights are multiplied by tests on the group, since branches on it would be unpredictable.
    """
    node, has_residuals = ctx.node, not is_classification(output.kind)
    many_classes = not has_residuals and output.n_groups > 2
    for group in range(output.n_groups * many_classes):
        seq.classes[0, group] = seq.classes[1, group] = 0.0
    first = others = total = 0.0
    for step in range(len(indices) - 1):
        item = np.uint32(step if side == LEFT else len(indices) - 1 - step)
        index = indices[item]
        if index < node.size:
            group = output.groups[index] if output.n_groups > 1 else 0
            weight = node.weights[index]
            first += weight * (group == 0)
            others += weight * (group != 0)
            if has_residuals:
                total += output.residuals[index]
            elif many_classes:
                total += add_to_class(ctx, seq.classes, np.uint32(group), weight * (group != 0))
        else:
            sums = seq.aggregate_sums[index - node.size, output.start :]
            first += sums[0]
            for group in range(1, output.n_groups):
                others += sums[group]
                if many_classes:
                    total += add_to_class(ctx, seq.classes, np.uint32(group), sums[group])
            if has_residuals:
                total += sums[output.n_groups]
        split = np.uint32(item - side)
        seq.sums[0, split], seq.sums[1, split], seq.sums[2, split] = first, others, total


@inline
def score_by_sums(ctx: NodeContext, output: OutputStats, seq: RowSequence, indices: U32) -> None:
    """Add one output's scores of both sides to every split in `ctx.sides`."""
    for side in range(RIGHT + 1):
        sum_side(ctx, output, seq, indices, side)
        for at in range(0, len(indices) - 1, LANES):
            sums = OutputSums(load(seq.sums[0], at), load(seq.sums[1], at), load(seq.sums[2], at))
            record_sides(ctx, output, side, at, sums)


@inline
def score_by_medians(
    ctx: NodeContext, output: OutputStats, seq: RowSequence, indices: U32, is_first: bool
) -> None:
    """Do as `score_by_sums` does, for absolute error. The items must all be rows."""
    linked, last = seq.linked, len(indices) - 1
    min_weight = min_side_weight(ctx.node)
    link_targets(linked, output, ctx.node)
    for side in range(RIGHT + 1):
        for step in range(last):
            item = np.uint32(last - step if side == LEFT else step)
            unlink(linked, np.uint32(output.groups[indices[item]]))
        position = np.uint32(output.groups[indices[side * last]])
        median = RunningMedian(position, linked.weights[position], 0.0, 0.0)
        for step in range(last):
            split = np.uint32(step if side == LEFT else last - 1 - step)
            earlier = 0.0 if is_first else ctx.sides.scores[side, split]
            ctx.sides.scores[side, split] = earlier - median_loss(output, median)
            ctx.sides.penalties[side, split] = 0.0 if median.weight >= min_weight else -math.inf
            if len(ctx.criterion.directions):
                ctx.sides.means[side, split] = median_residual(linked, output, median)
            position = np.uint32(output.groups[indices[np.uint32(split + 1 - side)]])
            median = relink(linked, output, median, position)


@inline
def penalise_small_sides(ctx: NodeContext, seq: RowSequence, indices: U32) -> None:
    """Apply `min_samples_leaf` to every split."""
    node, n_left = ctx.node, 0
    for split in range(len(indices) - 1):
        index = indices[split]
        n_left += 1 if index < node.size else seq.aggregate_sizes[index - node.size]
        seq.sums[0, split] = n_left
    for at in range(0, len(indices) - 1, LANES):
        penalise_few_rows(ctx, at, load(seq.sums[0], at))


@inline
def most_even_split(gains: F64, n_splits: int) -> int:
    """Return the allowed split that is nearest to the middle of the sequence."""
    chosen = -n_splits
    for split in range(n_splits):
        if gains[split] >= 0 and abs(2 * split + 1 - n_splits) < abs(2 * chosen + 1 - n_splits):
            chosen = split
    return chosen


@subroutine
def scan_sequence(
    ctx: NodeContext,
    seq: RowSequence,
    first: int,
    stop: int,
    feature: int,
    missing_left: bool,
    best: SplitPoint,
) -> SplitPoint:
    """Return the better of `best` and the best split among the items from `first` to `stop`.

    Together, those items must hold all of the node's rows.
    """
    indices, ranks, gains = seq.indices[first:stop], seq.ranks[first:], seq.sums[0]
    n_splits = len(indices) - 1
    for active in range(ctx.summary.n_active):
        output = output_stats(ctx.criterion, ctx.row_stats, active)
        if output.kind == ABSOLUTE_ERROR:
            score_by_medians(ctx, output, seq, indices, active == 0)
        else:
            score_by_sums(ctx, output, seq, indices)
    if ctx.node.min_rows > 1:
        penalise_small_sides(ctx, seq, indices)
    directions = directions_of(ctx, to_lanes(feature, np.int64))
    max_gains = to_lanes(-math.inf, np.float64)
    for at in range(0, n_splits, LANES):
        below, above = load(ranks, at), load(ranks, at + 1)
        # A split with only missing rows on the left mirrors the one with only those on the right.
        valid = (simd.lane_numbers() < n_splits - at) & (below != above) & (below != TOP_RANK)
        split_gains = where(valid, gains_of(ctx, at, directions), -math.inf)
        store(gains, at, split_gains)
        max_gains = simd.maximum(max_gains, split_gains)
    max_gain = simd.lane_max(max_gains)
    min_gain = min_tied_gain(ctx, max_gain, best)
    if max_gain < min_gain:
        return best
    split = 0
    while gains[split] < min_gain:
        split += 1
    if min_gain == 0 and ctx.criterion.kind == ABSOLUTE_ERROR:
        # Where most targets are equal, no split moves a median, and all gains are zero. Taking the
        # lowest split would then remove just one row at each level of the tree.
        split = most_even_split(gains, n_splits)
    point = SplitPoint(max_gain, feature, as_int(ranks[split]), missing_left)
    return better_point(ctx, best, point)


@inline
def scan_with_missing(
    ctx: NodeContext, seq: RowSequence, count: int, feature: int, best: SplitPoint
) -> SplitPoint:
    """Return the better of `best` and the best split among `count` items, with NaN on each side.

    Any missing rows must be at the end. For the second pass, the present items are appended again
    after them.
    """
    n_present = count
    while n_present > 0 and seq.ranks[n_present - 1] == TOP_RANK:
        n_present -= 1
    for nan_pass in range(1 + (0 < n_present < count)):
        first = nan_pass * n_present
        for item in range(first):
            append_item(seq, count + item, as_int(seq.indices[item]), as_int(seq.ranks[item]))
        best = scan_sequence(ctx, seq, first, first + count, feature, nan_pass == 1, best)
    return best


@inline
def sum_rank_range(ctx: NodeContext, ranks: I32, low: int, high: int, out: F64) -> int:
    """Write the sum vector of the rows ranked `low` to `high` to `out`, and return their number."""
    node, count = ctx.node, 0
    for active in range(ctx.summary.n_active):
        output = output_stats(ctx.criterion, ctx.row_stats, active)
        count = 0  # Every output counts the same rows.
        sums = out[output.start :]
        for item in range(output.n_sums):
            sums[item] = 0.0
        group_0 = group_1 = totals = to_lanes(0, np.float64)
        for offset in range(0, node.size, LANES):
            row_ranks = load(ranks, offset)
            in_range = in_node(node, offset) & (row_ranks >= low) & (row_ranks <= high)
            count += simd.count_bits(simd.mask_to_bits(in_range))
            weights = where(in_range, load_weights(node, offset), 0)
            groups = to_lanes(0, np.int32)
            if output.n_groups > 1:
                groups = where(in_node(node, offset), load(output.groups, offset), 0)
            if output.n_groups > 2:
                simd.add_at(sums, groups, weights)
            else:  # These sums stay in registers.
                group_0 += where(groups == 0, weights, 0)
                group_1 += where(groups == 0, 0, weights)
            if output.n_sums > output.n_groups:
                totals += where(in_range, load(output.residuals, offset), 0)
        sums[0] += simd.lane_sum(group_0)
        sums[1] += simd.lane_sum(group_1)
        sums[output.n_sums - 1] += simd.lane_sum(totals)
    return count


@subroutine
def append_range(
    ctx: NodeContext, seq: RowSequence, ranks: I32, count: int, aggregate: int, low: int, high: int
) -> int:
    """Append any rows ranked `low` to `high` as one aggregate, and return the new count."""
    size = sum_rank_range(ctx, ranks, low, high, seq.aggregate_sums[aggregate])
    seq.aggregate_sizes[aggregate] = size
    if size == 0:
        return count
    return append_item(seq, count, ctx.node.size + aggregate, high & TOP_RANK)


@subroutine
def scan_window(
    ctx: NodeContext, scan: ScanBuffers, seq: RowSequence, window: Window, best: SplitPoint
) -> SplitPoint:
    """Return the better of `best` and the best split in a window of `scan.column`.

    Absolute error cannot use aggregates, so it needs the `full_window`.
    """
    node, ranks = ctx.node, scan.column.ranks
    n_inside = count = zero = as_int(0)
    for offset in range(0, node.size, LANES):
        row_ranks = load(ranks, offset)
        inside = in_node(node, offset) & (row_ranks >= window.low) & (row_ranks <= window.high)
        n_inside = append_selected(scan.inside, n_inside, inside, offset)
    sort_inside(scan, window, n_inside)
    if window.low > 0:
        count = append_range(ctx, seq, ranks, count, as_int(_BELOW), zero, window.low - 1)
    for item in range(n_inside):
        count = append_item(seq, count, sorted_index(scan, item), sorted_rank(scan, window, item))
    if window.high < MAX_RANK:
        above = window.high + 1
        count = append_range(ctx, seq, ranks, count, as_int(_ABOVE), above, as_int(MAX_RANK))
    if window.has_missing and ctx.criterion.kind == ABSOLUTE_ERROR:
        for index in range(node.size):
            if ranks[index] == MISSING:
                count = append_item(seq, count, index, as_int(TOP_RANK))
    elif window.has_missing:
        missing = as_int(MISSING)
        count = append_range(ctx, seq, ranks, count, as_int(_MISSING), missing, missing)
    return scan_with_missing(ctx, seq, count, window.feature, best)


@subroutine
def score_binary(
    ctx: NodeContext,
    ranks: I32,
    seq: RowSequence,
    feature: int,
    missing_left: bool,
    best: SplitPoint,
) -> SplitPoint:
    """Return the better of `best` and the split between ranks 0 and 1, using no aggregates.

    Every row is written to the sequence but only kept if it is on the current side, which avoids a
    branch.
    """
    count = as_int(0)
    for side in range(2):
        for index in range(ctx.node.size):
            rank = ranks[index] if ranks[index] != MISSING else 1 - missing_left
            append_item(seq, count, index, side)
            count += rank == side
    return scan_sequence(ctx, seq, as_int(0), count, feature, missing_left, best)
