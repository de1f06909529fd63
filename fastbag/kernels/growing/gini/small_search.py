"""Find the best split, or the best random split, of a node within `TransposedRows`.

For the best split, each row's rank is a candidate. One comparison adds a row to the left sides of
all 32 candidates of a feature, so nothing is sorted.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.growing.gini.bag import weight_of
from fastbag.kernels.growing.gini.node import (
    NO_RANK_SPLIT,
    GiniNode,
    RankSplit,
    SplitPlace,
    better_rank_split,
    exact_gain,
    random_tie_tolerance,
)
from fastbag.kernels.growing.gini.transposed import (
    ROW_LANES,
    TransposedRows,
    as_mask,
    highest_rank,
    lanes_on_left,
    load_rows,
    lowest_rank,
    sum_sides,
)
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F32, F64, INVALID_GAIN, U16, U32, as_int
from fastbag.kernels.ranking.rank_rows import NAN_RANK, RankRows, value_of
from fastbag.kernels.splitters.features import FeatureSubset, features_of_block
from fastbag.kernels.splitters.floating.random_splitter import draw_thresholds
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty

_GROUP = 4  # One pass over a node's rows serves this many orderings.

VectorSums = tuple[Lanes, Lanes, Lanes]  # Of 32 candidates: left weights, left and right squares.


class SmallSearch(NamedTuple):
    """The buffers for one node. An *ordering* is a feature with NaN ranked first or last."""

    orderings: U32  # Twice the feature, plus one if NaN is ranked last.
    ranks: U16  # Shape (ordering, lane), flattened. They are one less if NaN is ranked last.
    scores: F32  # The same shape.
    hits: U32  # The orderings in which a candidate has the highest score.
    thresholds: F64  # By slot of a block, like the next two: those of random splits.
    lows: F64
    highs: F64


def allocate_small_search(n_slots: int) -> SmallSearch:
    n_orderings = 2 * n_slots + _GROUP
    return SmallSearch(
        np.empty(n_orderings, np.uint32),
        aligned_empty(n_orderings * ROW_LANES, np.uint16),
        aligned_empty(n_orderings * ROW_LANES, np.float32),
        np.empty(n_orderings, np.uint32),
        *np.zeros((3, LANES)),
    )


@inline
def list_orderings(
    search: SmallSearch, rows: TransposedRows, subset: FeatureSubset, lanes: int
) -> int:
    """Write the orderings of a node's features, and return their number."""
    count = as_int(0)
    for slot in range(subset.size):
        feature = as_int(subset.features[slot])
        ranks = load_rows(rows.ranks, feature)
        store(search.ranks, count * ROW_LANES, ranks - 1)
        search.orderings[np.uint32(count)] = 2 * feature + 1
        count += 1
        if simd.mask_to_bits(ranks == NAN_RANK) & lanes:
            store(search.ranks, count * ROW_LANES, ranks)
            search.orderings[np.uint32(count)] = 2 * feature
            count += 1
    return count


@inline
def add_row(sums: Lanes, ranks: U16, ordering: int, lane: int, amounts: Lanes) -> Lanes:
    """Add a row's amount to the sums of the candidates that have it on their left."""
    rank = ranks[np.uint32(ordering * ROW_LANES + lane)]
    return where(load_rows(ranks, ordering) >= rank, sums + amounts, sums)


@inline
def add_class(sums: VectorSums, left: Lanes, total: int) -> VectorSums:
    """Add a class that has these weights on the left, and this total weight."""
    return sums[0] + left, sums[1] + left * left, sums[2] + (total - left) * (total - left)


@inline
def score_ordering(
    search: SmallSearch, node: GiniNode, lanes: int, ordering: int, sums: VectorSums
) -> Lanes:
    """Store and return the scores Ql / Wl + Qr / Wr of the candidates of one ordering.

    The numerator is exact in float32, so rounding cannot put a worse score above a better one.
    """
    left_weights, left_squares, right_squares = sums
    right_weights = node.sums.weight - left_weights
    is_allowed = as_mask(lanes) & (simd.minimum(left_weights, right_weights) >= node.min_weight)
    # Only NaN on the left mirrors only NaN on the right, so it is not a candidate.
    nan_last = search.orderings[np.uint32(ordering)] & 1
    is_allowed &= load_rows(search.ranks, ordering) + nan_last != NAN_RANK
    if node.min_rows > 1:
        n_left, ones = to_lanes(0, np.uint16, ROW_LANES), to_lanes(1, np.uint16, ROW_LANES)
        while lanes:
            n_left = add_row(n_left, search.ranks, ordering, simd.lowest_bit(lanes), ones)
            lanes &= lanes - 1
        is_allowed &= simd.minimum(n_left, node.size - n_left) >= node.min_rows
    left, right = to_lanes(left_weights, np.float32), to_lanes(right_weights, np.float32)
    numerator = (
        to_lanes(left_squares, np.float32) * right + to_lanes(right_squares, np.float32) * left
    )
    scores = where(is_allowed, numerator / (left * right), INVALID_GAIN)
    store(search.scores, ordering * ROW_LANES, scores)
    return scores


@inline
def score_group(
    search: SmallSearch, rows: TransposedRows, node: GiniNode, lanes: int, first: int, count: int
) -> Lanes:
    """Score the orderings from `first` on, up to four of `count`. Return each lane's best score."""
    zeros = to_lanes(0, np.uint16, ROW_LANES)
    sums_0 = sums_1 = sums_2 = sums_3 = (zeros, zeros, zeros)
    for position in range(node.n_classes):
        left_0 = left_1 = left_2 = left_3 = zeros
        members, total = as_int(rows.class_lanes[position]), weight_of(rows.classes[position])
        while members:
            lane = simd.lowest_bit(members)
            members &= members - 1
            weights = to_lanes(rows.weights[np.uint32(lane)], np.uint16, ROW_LANES)
            left_0 = add_row(left_0, search.ranks, first, lane, weights)
            left_1 = add_row(left_1, search.ranks, first + 1, lane, weights)
            left_2 = add_row(left_2, search.ranks, first + 2, lane, weights)
            left_3 = add_row(left_3, search.ranks, first + 3, lane, weights)
        sums_0, sums_1 = add_class(sums_0, left_0, total), add_class(sums_1, left_1, total)
        sums_2, sums_3 = add_class(sums_2, left_2, total), add_class(sums_3, left_3, total)
    scores = score_ordering(search, node, lanes, first, sums_0)
    if first + 1 < count:
        scores = simd.maximum(scores, score_ordering(search, node, lanes, first + 1, sums_1))
    if first + 2 < count:
        scores = simd.maximum(scores, score_ordering(search, node, lanes, first + 2, sums_2))
    if first + 3 < count:
        scores = simd.maximum(scores, score_ordering(search, node, lanes, first + 3, sums_3))
    return scores


@inline
def search_best_lanes(
    search: SmallSearch, rows: TransposedRows, node: GiniNode, lanes: int, subset: FeatureSubset
) -> RankSplit:
    """Return the best split of the current node, which has these lanes."""
    count = list_orderings(search, rows, subset, lanes)
    max_scores = to_lanes(0, np.float32, ROW_LANES)
    for first in range(0, count, _GROUP):
        max_scores = simd.maximum(max_scores, score_group(search, rows, node, lanes, first, count))
    max_score, n_hits = simd.lane_max(max_scores), as_int(0)
    for ordering in range(count):
        search.hits[np.uint32(n_hits)] = ordering
        n_hits += simd.mask_to_bits(load_rows(search.scores, ordering) == max_score) != 0
    best = NO_RANK_SPLIT
    for hit in range(n_hits):
        ordering = as_int(search.hits[hit])
        feature, nan_last = (
            search.orderings[np.uint32(ordering)] >> 1,
            search.orderings[np.uint32(ordering)] & 1,
        )
        tied = simd.mask_to_bits(load_rows(search.scores, ordering) == max_score)
        while tied:
            rank = search.ranks[np.uint32(ordering * ROW_LANES + simd.lowest_bit(tied))]
            tied &= simd.mask_to_bits(load_rows(search.ranks, ordering) != rank)
            place = SplitPlace(as_int(feature), as_int(rank + nan_last), nan_last == 0, 0.0)
            left_lanes = lanes_on_left(rows, place) & lanes
            gain = exact_gain(node, *sum_sides(rows, node, left_lanes), simd.count_bits(left_lanes))
            best = better_rank_split(node, best, gain, place, 0.0)
    return best


@inline
def search_random_lanes(
    search: SmallSearch,
    rows: TransposedRows,
    ranks: RankRows,
    node: GiniNode,
    lanes: int,
    subset: FeatureSubset,
) -> RankSplit:
    """Return the best random split of the current node, which has these lanes."""
    best, tolerance = NO_RANK_SPLIT, random_tie_tolerance(node)
    for first in range(0, subset.size, LANES):
        n_features = min(subset.size - first, LANES)
        for slot in range(n_features):
            feature = as_int(subset.features[first + slot])
            column = load_rows(rows.ranks, feature)
            search.lows[slot] = value_of(ranks, feature, lowest_rank(column, lanes))
            search.highs[slot] = value_of(ranks, feature, highest_rank(column, lanes))
        lows, highs = load(search.lows, 0), load(search.highs, 0)
        thresholds, missing_left = draw_thresholds(
            node.key, features_of_block(subset, first), lows, highs
        )
        store(search.thresholds, 0, thresholds)
        for slot in range(n_features):
            feature, threshold = as_int(subset.features[first + slot]), search.thresholds[slot]
            column, nan_left = (
                load_rows(rows.ranks, feature),
                simd.mask_to_bits(missing_left) >> slot & 1,
            )
            left_lanes = simd.mask_to_bits(load_rows(rows.values, feature) <= threshold)
            left_lanes = (left_lanes | simd.mask_to_bits(column == NAN_RANK) & -nan_left) & lanes
            gain = exact_gain(node, *sum_sides(rows, node, left_lanes), simd.count_bits(left_lanes))
            place = SplitPlace(feature, highest_rank(column, left_lanes), nan_left == 1, threshold)
            best = better_rank_split(node, best, gain, place, tolerance)
    return best
