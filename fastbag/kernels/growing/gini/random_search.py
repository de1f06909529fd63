"""Find the best of a large node's random splits, as extra trees do.

A threshold is drawn for each feature and converted to a rank, so that the pass over the rows reads
only ranks. It sums the left sides of eight features at once.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.growing.gini.bag import (
    MAX_CLASSES,
    RANK_MASK,
    NodeRows,
    RankRanges,
    class_of,
    weight_of,
)
from fastbag.kernels.growing.gini.node import (
    NO_RANK_SPLIT,
    NO_SUMS,
    GiniNode,
    RankSplit,
    SplitPlace,
    better_rank_split,
    exact_gain,
    random_tie_tolerance,
    with_class,
)
from fastbag.kernels.growing.gini.table import pick_ranks
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I32, U8, as_int
from fastbag.kernels.ranking.rank_rows import RankRows
from fastbag.kernels.splitters.features import FeatureSubset, features_of_block
from fastbag.kernels.splitters.floating.random_splitter import draw_thresholds
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty

# Consecutive rows add to different copies of a class's sums, so that they need not wait in turn.
_COPIES = 4


class RandomSearch(NamedTuple):
    """The buffers for the random splits of one block. The last three are indexed by lane."""

    left_weights: I32  # Shape (class index, copy, lane), flattened.
    left_rows: I32
    thresholds: F64
    ranks: I32  # The highest rank whose value is at most the threshold.


def allocate_random_search() -> RandomSearch:
    left_weights = aligned_empty(MAX_CLASSES * _COPIES * LANES, np.int32)
    return RandomSearch(
        left_weights, np.empty(LANES, np.int32), np.empty(LANES), np.empty(LANES, np.int32)
    )


@inline
def ranks_of_thresholds(values: F64, lows: Lanes, highs: Lanes, thresholds: Lanes) -> Lanes:
    """Return the last index from `lows` to `highs` whose value is at most the threshold."""
    counts = highs - lows + 1
    while simd.mask_to_bits(counts > 1):
        halves = counts >> 1
        lows = where(simd.gather(values, lows + halves) <= thresholds, lows + halves, lows)
        counts -= halves
    return lows


@inline
def sum_left_sides(
    search: RandomSearch,
    ranks: RankRows,
    view: NodeRows,
    features: Lanes,
    missing_left: Lanes,
    half: bool,
) -> None:
    """Write `left_rows`, and the first copy of `left_weights`, for the splits at `search.ranks`."""
    sums, zeros = search.left_weights, to_lanes(0, np.int32)
    shifts = where(missing_left, zeros, 1)  # Subtracting one ranks NaN last, since it wraps around.
    limits, left_rows = load(search.ranks, 0) - shifts, zeros
    if len(view.classes) == 2:  # These sums fit in registers.
        totals = seconds = zeros
        second = class_of(view.classes[1])
        for index in range(view.size):
            label = view.labels[index]
            go_left = (
                pick_ranks(ranks, view.rows[index], features, half) - shifts
            ) & RANK_MASK <= limits
            weights = where(go_left, to_lanes(weight_of(label), np.int32), 0)
            totals += weights
            seconds += weights & -as_int(class_of(label) == second)
            left_rows = where(go_left, left_rows + 1, left_rows)
        store(sums, class_of(view.classes[0]) * _COPIES * LANES, totals - seconds)
        store(sums, second * _COPIES * LANES, seconds)
    else:
        for label in view.classes:
            for copy in range(_COPIES):
                store(sums, (class_of(label) * _COPIES + copy) * LANES, zeros)
        for index in range(view.size):
            label = view.labels[index]
            go_left = (
                pick_ranks(ranks, view.rows[index], features, half) - shifts
            ) & RANK_MASK <= limits
            at = (class_of(label) * _COPIES + (index & (_COPIES - 1))) * LANES
            store(
                sums, at, load(sums, at) + where(go_left, to_lanes(weight_of(label), np.int32), 0)
            )
            left_rows = where(go_left, left_rows + 1, left_rows)
        for label in view.classes:
            at = class_of(label) * _COPIES * LANES
            for copy in range(1, _COPIES):
                store(sums, at, load(sums, at) + load(sums, at + copy * LANES))
    store(search.left_rows, 0, left_rows)


@inline
def search_random(
    search: RandomSearch,
    node: GiniNode,
    ranks: RankRows,
    view: NodeRows,
    ranges: RankRanges,
    subset: FeatureSubset,
    cancel: U8,
) -> RankSplit:
    """Return the best random split among the features of `subset`, which must vary in the node."""
    best, tolerance = NO_RANK_SPLIT, random_tie_tolerance(node)
    for first in range(0, subset.size, LANES):
        if cancel[0]:
            break
        features, n_features = features_of_block(subset, first), min(subset.size - first, LANES)
        starts = simd.gather(ranks.starts, features)
        lows = starts + to_lanes(simd.gather(ranges.lows, features), np.int64) + 1
        highs = starts + to_lanes(simd.gather(ranges.highs, features), np.int64)
        low_values, high_values = simd.gather(ranks.values, lows), simd.gather(ranks.values, highs)
        thresholds, missing_left = draw_thresholds(node.key, features, low_values, high_values)
        store(search.thresholds, 0, thresholds)
        split_ranks = ranks_of_thresholds(ranks.values, lows, highs, thresholds) - starts
        store(search.ranks, 0, to_lanes(split_ranks, np.int32))
        half = n_features <= LANES // 2
        sum_left_sides(search, ranks, view, to_lanes(features, np.int32), missing_left, half)
        for lane in range(n_features):
            left = right = NO_SUMS
            for label in view.classes:
                weight = as_int(
                    search.left_weights[np.uint32(class_of(label) * _COPIES * LANES + lane)]
                )
                left, right = with_class(left, weight), with_class(right, weight_of(label) - weight)
            place = SplitPlace(
                feature=as_int(subset.features[first + lane]),
                rank=as_int(search.ranks[lane]),
                missing_left=simd.mask_to_bits(missing_left) >> lane & 1 == 1,
                threshold=search.thresholds[lane],
            )
            gain = exact_gain(node, left, right, as_int(search.left_rows[lane]))
            best = better_rank_split(node, best, gain, place, tolerance)
    return best
