"""Random splits of dense X, as in extremely randomised trees (Geurts et al., 2006).

Each feature that a node tries gets one threshold, drawn uniformly from its range in the node, and
the best of these splits is taken. This reads the values of X, and needs no ranks.
A categorical feature gets a random set from `random_sets.py` instead.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.float_sums import FloatSums
from fastbag.kernels.criteria.row_statistics import FloatSummary, OutputStats, output_stats
from fastbag.kernels.criteria.scores import OutputSums
from fastbag.kernels.criteria.summary import ABSOLUTE_ERROR, Criterion, in_node
from fastbag.kernels.jit import inline, with_methods
from fastbag.kernels.layout import (
    F64,
    I32,
    MAX_INT64,
    MISSING,
    NO_SPLIT,
    U8,
    GrowthRules,
    Node,
    Split,
    as_int,
)
from fastbag.kernels.matrix import DenseMatrix
from fastbag.kernels.nodes import close_side
from fastbag.kernels.sampling.hashing import random_bits, random_lanes
from fastbag.kernels.splitters.features import (
    FeaturePool,
    FeatureSubset,
    choose_features,
    feature_in,
    features_of_block,
)
from fastbag.kernels.splitters.floating.gains import (
    LEFT,
    NO_POINT,
    RIGHT,
    NodeContext,
    SideScores,
    SplitPoint,
    as_split,
    directions_of,
    gains_of,
    min_tied_gain,
    penalise_few_rows,
    record_sides,
)
from fastbag.kernels.splitters.floating.histogram import (
    BinRange,
    FloatHistogram,
    clear_sums,
    group_stride,
    score_output,
)
from fastbag.kernels.splitters.floating.random_sets import keep_random_set, replace_by_sides
from fastbag.kernels.splitters.floating.scan import RowSequence, score_binary
from fastbag.kernels.splitters.level_table import (
    LevelTable,
    count_levels,
    has_categories,
    write_sides,
)
from fastbag.kernels.splitters.ties import THRESHOLD_KEY, tie_orders
from fastbag.kernels.splitters.window import ScanBuffers
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where

_FLOAT_BITS = 53  # The number of random bits that a float64 in [0, 1) can hold.
_TWO_BINS = BinRange(0, 1, False)  # The left rows are bin 0, and the right ones bin 1.


class SlotSplits(NamedTuple):
    """The random split of each feature that a node tries. Each array is indexed by slot."""

    gains: F64
    thresholds: F64
    missing_left: U8


def allocate_slot_splits(n_slots: int) -> SlotSplits:
    return SlotSplits(np.empty(n_slots), np.empty(n_slots), np.empty(n_slots, np.uint8))


@with_methods
class RandomSplitter(NamedTuple):
    """The `Splitter` for random splits of dense X. It is also its own `FeatureSource`."""

    pool: FeaturePool
    scan: ScanBuffers
    cancel: U8
    sums: FloatSums
    sides: SideScores
    sequence: RowSequence
    histogram: FloatHistogram
    X: DenseMatrix
    values: F64  # Shape (index, lane), flattened: the node's values in the current block.
    by_slot: SlotSplits

    def varies(self, node: Node, feature: int) -> bool:
        first = self.X.cell(node.rows[0], feature)
        for index in range(1, node.size):
            if differ(first, self.X.cell(node.rows[index], feature)):
                return True
        return False

    def find_split(
        self,
        criterion: Criterion,
        rules: GrowthRules,
        node: Node,
        summary: FloatSummary,
        levels: LevelTable,
    ) -> Split:
        ctx = NodeContext(criterion, self.sums.row_stats, node, summary, self.sides)
        subset = choose_features(self.pool, self, node, rules.max_features)
        max_gains = to_lanes(-math.inf, np.float64)
        for first in range(0, subset.size, LANES):
            if self.cancel[0]:
                return NO_SPLIT
            max_gains = simd.maximum(max_gains, try_block(self, levels, ctx, subset, first))
        max_gain = simd.lane_max(max_gains)
        if max_gain < 0:
            return NO_SPLIT
        slot = winning_slot(self, node, subset, min_tied_gain(ctx, max_gain, NO_POINT))
        feature, column = feature_in(subset, slot), self.scan.column
        if count_levels(levels, feature):
            keep_random_set(levels, node, feature)
            write_sides(levels, node, feature, column.ranks)
        else:
            column.threshold[0] = self.by_slot.thresholds[slot]
            column.close_sides[0] = write_binary_ranks(
                self, node, feature, column.threshold[0], column.ranks
            )
        return as_split(
            ctx, self.scan, SplitPoint(max_gain, feature, 0, self.by_slot.missing_left[slot] != 0)
        )


class RandomSplits(NamedTuple):
    """One random split for each of the first `size` lanes of a block."""

    size: int
    features: Lanes
    thresholds: Lanes
    missing_left: Lanes


@inline
def differ(one: float, other: float) -> bool:
    """Return whether two values differ. Two NaNs count as equal."""
    return (one != other) & (not (math.isnan(one) & math.isnan(other)))


@inline
def winning_slot(
    splitter: RandomSplitter, node: Node, subset: FeatureSubset, min_gain: float
) -> int:
    """Return the first slot in tie order among those whose gain is at least `min_gain`."""
    min_orders, winners = to_lanes(MAX_INT64, np.int64), to_lanes(0, np.int32)
    for first in range(0, subset.size, LANES):
        slots, orders = (
            simd.lane_numbers() + first,
            tie_orders(node.key, features_of_block(subset, first)),
        )
        wins = (
            (load(splitter.by_slot.gains, first) >= min_gain)
            & (slots < subset.size)
            & (orders <= min_orders)
        )
        min_orders, winners = where(wins, orders, min_orders), where(wins, slots, winners)
    return as_int(simd.lane_max(where(min_orders == simd.lane_min(min_orders), winners, 0)))


@inline
def write_binary_ranks(
    splitter: RandomSplitter, node: Node, feature: int, threshold: float, ranks: I32
) -> int:
    """Write a feature's `ranks`: 0 up to the threshold, and 1 above it. Return its close sides."""
    close_lanes = sides = as_int(0)
    for offset in range(0, node.size, LANES):
        rows = where(in_node(node, offset), load(node.rows, offset), node.rows[0])
        values = splitter.X.gather_column(rows, feature)
        above = where(values > threshold, to_lanes(1, np.int32), MISSING)
        store(ranks, offset, where(values <= threshold, 0, above))
        close_lanes |= simd.mask_to_bits(to_lanes(values, np.float32) == np.float32(threshold))
    if close_lanes:  # This is rare.
        for index in range(node.size):
            sides |= close_side(splitter.X.cell(node.rows[index], feature), threshold)
    return sides


@inline
def fetch_values(
    splitter: RandomSplitter, node: Node, subset: FeatureSubset, first: int
) -> tuple[Lanes, Lanes]:
    """Fill `splitter.values` for a block, and return each lane's range of present values."""
    X, features = splitter.X, features_of_block(subset, first)
    adjacent = not subset.drawn and first + LANES <= subset.size
    half = subset.size - first <= LANES // 2
    low, high = to_lanes(math.inf, np.float64), to_lanes(-math.inf, np.float64)
    if adjacent and len(X.doubles):  # The usual case gets a loop without branches.
        cells = X.doubles[first:]
        for index in range(node.size):
            values = load(cells, node.rows[index] * X.n_features)
            store(splitter.values, index * LANES, values)
            low, high = simd.minimum(values, low), simd.maximum(values, high)
        return low, high
    for index in range(node.size):
        row = node.rows[index]
        values = (
            X.consecutive_cells(row, first) if adjacent else X.gather_cells(row, features, half)
        )
        store(splitter.values, index * LANES, values)
        low, high = simd.minimum(values, low), simd.maximum(values, high)  # Both skip NaN values.
    return low, high


@inline
def go_right(splitter: RandomSplitter, index: int, splits: RandomSplits) -> Lanes:
    """Return a mask of the splits that send one row to the right."""
    values, thresholds = load(splitter.values, index * LANES), splits.thresholds
    return where(splits.missing_left, values > thresholds, simd.negated(values <= thresholds))


@inline
def score_two_groups(
    splitter: RandomSplitter, ctx: NodeContext, output: OutputStats, splits: RandomSplits
) -> None:
    """Add the scores of an output with one or two groups, whose sums fit in registers."""
    node, zeros = ctx.node, to_lanes(0, np.float64)
    left_first = left_others = left_total = right_first = right_others = right_total = zeros
    is_plain = output.n_groups == 1  # Squared error gets a loop without branches.
    for index in range(node.size if is_plain else 0):
        right = go_right(splitter, index, splits)
        left_first = where(right, left_first, left_first + node.weights[index])
        right_first = where(right, right_first + node.weights[index], right_first)
        left_total = where(right, left_total, left_total + output.residuals[index])
        right_total = where(right, right_total + output.residuals[index], right_total)
    for index in range(0 if is_plain else node.size):
        right = go_right(splitter, index, splits)
        first = to_lanes(node.weights[index], np.float64)
        if output.n_groups > 1:
            others = to_lanes(node.weights[index] * output.groups[index], np.float64)
            first -= others
            left_others = where(right, left_others, left_others + others)
            right_others = where(right, right_others + others, right_others)
        left_first = where(right, left_first, left_first + first)
        right_first = where(right, right_first + first, right_first)
        if output.n_sums > output.n_groups:
            left_total = where(right, left_total, left_total + output.residuals[index])
            right_total = where(right, right_total + output.residuals[index], right_total)
    at = as_int(0)
    record_sides(ctx, output, as_int(LEFT), at, OutputSums(left_first, left_others, left_total))
    record_sides(ctx, output, as_int(RIGHT), at, OutputSums(right_first, right_others, right_total))


@inline
def score_many_classes(
    splitter: RandomSplitter, ctx: NodeContext, output: OutputStats, splits: RandomSplits
) -> None:
    """Add the scores of an output with more than two classes, through a two-bin histogram."""
    node, sums = ctx.node, splitter.histogram.sums
    clear_sums(sums, _TWO_BINS, output.n_groups)
    for index in range(node.size):
        right = go_right(splitter, index, splits)
        weights = to_lanes(node.weights[index], np.float64)
        cell = output.groups[index] * group_stride(_TWO_BINS)
        store(sums, cell, load(sums, cell) + where(right, 0, weights))
        store(sums, cell + LANES, load(sums, cell + LANES) + where(right, weights, 0))
    score_output(ctx, output, splitter.histogram, _TWO_BINS)


@inline
def gains_by_sums(splitter: RandomSplitter, ctx: NodeContext, splits: RandomSplits) -> Lanes:
    """Return the gains of a block's random splits, for any criterion but absolute error."""
    node, zero = ctx.node, as_int(0)
    for active in range(ctx.summary.n_active):
        output = output_stats(ctx.criterion, ctx.row_stats, active)
        if output.n_groups > 2:
            score_many_classes(splitter, ctx, output, splits)
        else:
            score_two_groups(splitter, ctx, output, splits)
    if node.min_rows > 1:
        n_right = to_lanes(0, np.float64)
        for index in range(node.size):
            n_right = where(go_right(splitter, index, splits), n_right + 1, n_right)
        penalise_few_rows(ctx, zero, node.size - n_right)
    return gains_of(ctx, zero, directions_of(ctx, splits.features))


@inline
def gains_by_medians(splitter: RandomSplitter, ctx: NodeContext, splits: RandomSplits) -> Lanes:
    """Return the gains of a block's random splits for absolute error, one lane at a time."""
    gains, ranks = to_lanes(-math.inf, np.float64), splitter.scan.inside
    for lane in range(splits.size):
        feature = simd.lane_max(where(simd.lane_numbers() == lane, splits.features, 0))
        threshold = simd.lane_max(where(simd.lane_numbers() == lane, splits.thresholds, -math.inf))
        write_binary_ranks(splitter, ctx.node, feature, threshold, ranks)
        missing_left = sends_nan_left(splits, lane)
        point = score_binary(ctx, ranks, splitter.sequence, feature, missing_left, NO_POINT)
        gains = where(simd.lane_numbers() == lane, point.gain, gains)
    return gains


@inline
def sends_nan_left(splits: RandomSplits, lane: int) -> bool:
    return bool(simd.mask_to_bits(splits.missing_left) >> lane & 1)


@inline
def try_block(
    splitter: RandomSplitter,
    levels: LevelTable,
    ctx: NodeContext,
    subset: FeatureSubset,
    first: int,
) -> Lanes:
    """Draw, score and store the random splits of the block at slot `first`. Return their gains."""
    # Overlapping the last block with the one before costs less than gathering its features.
    first = first if subset.drawn else max(min(first, subset.size - LANES), 0)
    node, features = ctx.node, features_of_block(subset, first)
    low, high = fetch_values(splitter, node, subset, first)
    if has_categories(levels):
        low, high = replace_by_sides(levels, node, features, splitter.values, low, high)
    thresholds, missing_left = draw_thresholds(node.key, features, low, high)
    splits = RandomSplits(min(subset.size - first, LANES), features, thresholds, missing_left)
    if ctx.criterion.kind == ABSOLUTE_ERROR:
        gains = gains_by_medians(splitter, ctx, splits)
    else:
        gains = gains_by_sums(splitter, ctx, splits)
    gains = where(simd.lane_numbers() < splits.size, gains, -math.inf)
    store(splitter.by_slot.gains, first, gains)
    store(splitter.by_slot.thresholds, first, thresholds)
    store(splitter.by_slot.missing_left, first, to_lanes(missing_left, np.uint8))
    return gains


@inline
def draw_thresholds(
    key: np.uint64, features: Lanes, low: Lanes, high: Lanes
) -> tuple[Lanes, Lanes]:
    """Return uniform thresholds in [low, high) for eight features, and which send NaN left.

    A draw depends only on the node and the feature. Where all present values are equal, the only
    possible split sends NaN right.
    """
    bits = random_lanes(random_bits(key, as_int(THRESHOLD_KEY)), features)
    return thresholds_from_bits(bits, low, high)


@inline
def thresholds_from_bits(bits: Lanes, low: Lanes, high: Lanes) -> tuple[Lanes, Lanes]:
    """Return what `draw_thresholds` does, given 64 random bits for each lane."""
    fraction = to_lanes(bits >> (64 - _FLOAT_BITS), np.float64) * 2.0**-_FLOAT_BITS
    drawn = low * (1 - fraction) + high * fraction  # `high - low` could overflow.
    return where((low <= drawn) & (drawn < high), drawn, low), (bits & 1 == 1) & (low < high)
