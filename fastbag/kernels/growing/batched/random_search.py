"""Find the best random splits of eight nodes of one size, as `RandomSplitter` does for one."""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.growing.batched.output import BatchOutcome, GrowingTree
from fastbag.kernels.growing.batched.queues import N_SIZES
from fastbag.kernels.growing.batched.summaries import (
    BatchRows,
    BatchSummary,
    sum_terms,
    summarise_float_batch,
)
from fastbag.kernels.jit import inline, with_methods
from fastbag.kernels.layout import F64, I64, INVALID_GAIN, MAX_INT64, TINY
from fastbag.kernels.matrix import DenseMatrix
from fastbag.kernels.nodes import CLOSE_LEFT, CLOSE_RIGHT, goes_right
from fastbag.kernels.sampling.hashing import random_bits
from fastbag.kernels.splitters.floating.gains import TIE_TOLERANCE
from fastbag.kernels.splitters.floating.random_splitter import thresholds_from_bits
from fastbag.kernels.splitters.ties import THRESHOLD_KEY, TIE_KEY
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty


@with_methods
class RandomBatchSplitter(NamedTuple):
    """The `BatchSplitter` for random splits. The last three are by feature and lane."""

    values: F64  # Shape (index, lane), flattened: those of the current feature.
    gains: F64
    thresholds: F64
    tests: I64  # As in a `NODE`.

    def summarise_nodes(self, rows: BatchRows, size: int) -> BatchSummary:
        return summarise_float_batch(rows, size)

    def split_nodes(
        self, tree: GrowingTree, rows: BatchRows, summary: BatchSummary, keys: Lanes, size: int
    ) -> BatchOutcome:
        threshold_keys, tie_keys = random_bits(keys, THRESHOLD_KEY), random_bits(keys, TIE_KEY)
        max_gain = to_lanes(INVALID_GAIN, np.float64)
        for feature in range(tree.X.n_features):
            bits = random_bits(threshold_keys, feature)
            max_gain = simd.maximum(max_gain, try_feature(self, tree.X, rows, size, feature, bits))
        min_gain = simd.maximum(max_gain - summary.loss * TIE_TOLERANCE, 0)
        min_order, tests = to_lanes(MAX_INT64, np.int64), to_lanes(0, np.int64)
        thresholds = to_lanes(0, np.float64)
        for feature in range(tree.X.n_features):
            order, at = to_lanes(random_bits(tie_keys, feature), np.int64), feature * LANES
            wins = (load(self.gains, at) >= min_gain) & (order <= min_order)
            min_order, tests = (
                where(wins, order, min_order),
                where(wins, load(self.tests, at), tests),
            )
            thresholds = where(wins, load(self.thresholds, at), thresholds)
        return apply_splits(tree.X, rows, size, max_gain, tests, thresholds)


def allocate_random_batch(n_features: int) -> RandomBatchSplitter:
    gains, thresholds = aligned_empty(2 * n_features * LANES).reshape(2, -1)
    tests = aligned_empty(n_features * LANES, np.int64)
    return RandomBatchSplitter(aligned_empty(N_SIZES * LANES), gains, thresholds, tests)


@inline
def try_feature(
    splitter: RandomBatchSplitter,
    X: DenseMatrix,
    rows: BatchRows,
    size: int,
    feature: int,
    bits: Lanes,
) -> Lanes:
    """Draw, score and store each node's split on one feature, and return the gains."""
    low, high = to_lanes(math.inf, np.float64), to_lanes(-math.inf, np.float64)
    for at in range(0, size * LANES, LANES):
        values = X.gather_column(load(rows.rows, at), feature)
        store(splitter.values, at, values)
        low, high = simd.minimum(values, low), simd.maximum(values, high)  # Both skip NaN values.
    thresholds, missing_left = thresholds_from_bits(bits, low, high)
    tests = where(missing_left, to_lanes(2 * feature, np.int64), 2 * feature + 1)
    left_weight = left_total = right_weight = right_total = to_lanes(0, np.float64)
    for at in range(0, size * LANES, LANES):
        right = goes_right(thresholds, tests, load(splitter.values, at))
        weights, residuals = load(rows.weights, at), load(rows.residuals, at)
        left_weight = where(right, left_weight, left_weight + weights)
        left_total = where(right, left_total, left_total + residuals)
        right_weight = where(right, right_weight + weights, right_weight)
        right_total = where(right, right_total + residuals, right_total)
    gains = left_total * (left_total / simd.maximum(left_weight, TINY))
    gains += right_total * (right_total / simd.maximum(right_weight, TINY))
    gains = where((left_weight > 0) & (right_weight > 0), gains, INVALID_GAIN)
    store(splitter.gains, feature * LANES, gains)
    store(splitter.thresholds, feature * LANES, thresholds)
    store(splitter.tests, feature * LANES, tests)
    return gains


@inline
def apply_splits(
    X: DenseMatrix, rows: BatchRows, size: int, gains: Lanes, tests: Lanes, thresholds: Lanes
) -> BatchOutcome:
    """Return how the winning splits divide the rows."""
    left = missing = close_sides = zeros = to_lanes(0, np.int32)
    for at in range(0, size * LANES, LANES):
        values, bit = X.gather_column(load(rows.rows, at), tests >> 1), load(rows.bits, at)
        right = goes_right(thresholds, tests, values)
        left |= where(right, 0, bit)
        missing |= where(values == values, 0, bit)
        store(rows.terms, at, where(right, 0, load(rows.weights, at)))
        is_close = to_lanes(values, np.float32) == to_lanes(thresholds, np.float32)
        close_sides |= where(is_close, where(right, zeros + CLOSE_RIGHT, CLOSE_LEFT), 0)
    features = to_lanes(tests >> 1, np.int32)
    return BatchOutcome(
        gains,
        features,
        left,
        missing,
        sum_terms(rows.terms, size),
        zeros,
        zeros,
        thresholds,
        close_sides,
    )
