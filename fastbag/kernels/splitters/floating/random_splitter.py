"""Random splits of dense X, as in extremely randomised trees (Geurts et al., 2006).

Each feature that a node tries gets one threshold, drawn uniformly from its range in the node, and
the best of these splits is taken. This reads the values of X, and needs no ranks.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.float_sums import FloatSums
from fastbag.kernels.criteria.row_statistics import FloatSummary, OutputStats, output_stats
from fastbag.kernels.criteria.scores import OutputSums
from fastbag.kernels.criteria.summary import ABSOLUTE_ERROR, Criterion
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
    NO_FEATURE,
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
    better_point,
    directions_of,
    gains_of,
    is_unconstrained_pair,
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
from fastbag.kernels.splitters.floating.scan import RowSequence, score_binary
from fastbag.kernels.splitters.ties import THRESHOLD_KEY, first_in_tie_order, tie_order
from fastbag.kernels.splitters.window import ScanBuffers
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where

_FLOAT_BITS = 53  # The number of random bits that a float64 in [0, 1) can hold.
_TWO_BINS = BinRange(0, 1, False)  # The left rows are bin 0, and the right ones bin 1.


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

    def varies(self, node: Node, feature: int) -> bool:
        first = self.X.cell(node.rows[0], feature)
        for index in range(1, node.size):
            if differ(first, self.X.cell(node.rows[index], feature)):
                return True
        return False

    def find_split(
        self, criterion: Criterion, rules: GrowthRules, node: Node, summary: FloatSummary
    ) -> Split:
        ctx = NodeContext(criterion, self.sums.row_stats, node, summary, self.sides)
        best = NO_POINT
        subset = choose_features(self.pool, self, node, rules.max_features)
        if is_unconstrained_pair(ctx) and node.min_weight == 0 and subset.size > LANES:
            subset = first_that_varies(self, node, subset)
        for first in range(0, subset.size, LANES):
            if self.cancel[0]:
                return NO_SPLIT
            # Overlapping the last block with the one before costs less than gathering its features.
            start = first if subset.drawn else max(min(first, subset.size - LANES), 0)
            best = try_block(self, ctx, subset, start, best)
        return NO_SPLIT if best.gain < 0 else as_split(ctx, self.scan, best)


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
def first_that_varies(splitter: RandomSplitter, node: Node, subset: FeatureSubset) -> FeatureSubset:
    """Narrow the subset of a two-row node to the first feature in tie order that varies.

    All splits of two rows have the same gain, so that feature would win.
    """
    chosen, min_order = NO_FEATURE, MAX_INT64
    for slot in range(subset.size):
        feature = feature_in(subset, slot)
        order = tie_order(node, feature)
        one, other = splitter.X.cell(node.rows[0], feature), splitter.X.cell(node.rows[1], feature)
        wins = differ(one, other) & (order < min_order)
        chosen, min_order = where(wins, feature, chosen), where(wins, order, min_order)
    subset.features[0] = chosen
    return FeatureSubset(as_int(chosen != NO_FEATURE), True, subset.features)


@inline
def write_binary_ranks(
    splitter: RandomSplitter, node: Node, lane: int, thresholds: Lanes, ranks: I32
) -> tuple[float, int]:
    """Write `ranks` for one lane of `splitter.values`: 0 up to its threshold, and 1 above it.

    The result is that threshold, and its `close_sides` as in `TreeNodes`.
    """
    threshold = simd.lane_max(where(simd.lane_numbers() == lane, thresholds, -math.inf))
    close_lanes = sides = as_int(0)
    for offset in range(0, node.size, LANES):
        lane_values = splitter.values[np.uint64(offset * LANES + lane) :]
        values = simd.gather(lane_values, simd.lane_numbers() * LANES)
        above = where(values > threshold, to_lanes(1, np.int32), MISSING)
        store(ranks, offset, where(values <= threshold, 0, above))
        close_lanes |= simd.mask_to_bits(to_lanes(values, np.float32) == np.float32(threshold))
    if close_lanes:  # This is rare.
        for index in range(node.size):
            sides |= close_side(splitter.values[index * LANES + lane], threshold)
    return float(threshold), sides


@inline
def fetch_values(
    splitter: RandomSplitter, node: Node, subset: FeatureSubset, first: int
) -> tuple[Lanes, Lanes]:
    """Fill `splitter.values` for a block, and return each lane's range of present values."""
    X, features = splitter.X, features_of_block(subset, first)
    adjacent = not subset.drawn and first + LANES <= subset.size
    half = subset.size - first <= LANES // 2
    low, high = to_lanes(math.inf, np.float64), to_lanes(-math.inf, np.float64)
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
    for index in range(node.size):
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
        write_binary_ranks(splitter, ctx.node, lane, splits.thresholds, ranks)
        feature = simd.lane_max(where(simd.lane_numbers() == lane, splits.features, 0))
        missing_left = sends_nan_left(splits, lane)
        point = score_binary(ctx, ranks, splitter.sequence, feature, missing_left, NO_POINT)
        gains = where(simd.lane_numbers() == lane, point.gain, gains)
    return gains


@inline
def sends_nan_left(splits: RandomSplits, lane: int) -> bool:
    return bool(simd.mask_to_bits(splits.missing_left) >> lane & 1)


@inline
def try_block(
    splitter: RandomSplitter, ctx: NodeContext, subset: FeatureSubset, first: int, best: SplitPoint
) -> SplitPoint:
    """Return the better of `best` and the random splits of the block that begins at slot `first`.

    The winner's threshold and ranks are left in `splitter.scan.column`.
    """
    node, features = ctx.node, features_of_block(subset, first)
    low, high = fetch_values(splitter, node, subset, first)
    thresholds, missing_left = draw_thresholds(node, features, low, high)
    splits = RandomSplits(min(subset.size - first, LANES), features, thresholds, missing_left)
    if ctx.criterion.kind == ABSOLUTE_ERROR:
        gains = gains_by_medians(splitter, ctx, splits)
    else:
        gains = gains_by_sums(splitter, ctx, splits)
    gains = where(simd.lane_numbers() < splits.size, gains, -math.inf)
    max_gain = simd.lane_max(gains)
    min_gain = min_tied_gain(ctx, max_gain, best)
    if max_gain < min_gain:
        return best
    lane = first_in_tie_order(node, features, gains >= min_gain)
    feature = feature_in(subset, first + lane)
    best = better_point(ctx, best, SplitPoint(max_gain, feature, 0, sends_nan_left(splits, lane)))
    if best.feature == feature:
        column = splitter.scan.column
        threshold, close_sides = write_binary_ranks(splitter, node, lane, thresholds, column.ranks)
        column.threshold[0], column.close_sides[0] = threshold, close_sides
    return best


@inline
def draw_thresholds(node: Node, features: Lanes, low: Lanes, high: Lanes) -> tuple[Lanes, Lanes]:
    """Return uniform thresholds in [low, high) for eight features, and which send NaN left.

    A draw depends only on the node and the feature. Where all present values are equal, the only
    possible split sends NaN right.
    """
    bits = random_lanes(random_bits(node.key, as_int(THRESHOLD_KEY)), features)
    fraction = to_lanes(bits >> (64 - _FLOAT_BITS), np.float64) * 2.0**-_FLOAT_BITS
    drawn = low * (1 - fraction) + high * fraction  # `high - low` could overflow.
    return where((low <= drawn) & (drawn < high), drawn, low), (bits & 1 == 1) & (low < high)
