"""Find a node's best split from integer sums and dense ranks.

The method depends on the node: the all-pairs method for small nodes, histogram screening for larger
ones, and a full sort where neither applies. All of them find the same split.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.integer_sums import ONE_SUM, IntegerSums, IntSummary
from fastbag.kernels.criteria.summary import Criterion
from fastbag.kernels.jit import inline, subroutine, with_methods
from fastbag.kernels.layout import I64, NO_SPLIT, U8, GrowthRules, Node, Split, as_int
from fastbag.kernels.splitters.columns import copy_lane, fetch_column
from fastbag.kernels.splitters.features import (
    NO_FEATURE,
    FeaturePool,
    FeatureSubset,
    choose_features,
    feature_in,
)
from fastbag.kernels.splitters.integer.bounds import (
    IntBounds,
    bound_block,
    less_margin,
    next_run,
    ranks_of_run,
)
from fastbag.kernels.splitters.integer.histogram import CHUNK_ROWS, MAX_CLASSES, prepare_histogram
from fastbag.kernels.splitters.integer.pairwise import (
    MAX_PAIRWISE_WEIGHT,
    PairwiseBuffers,
    search_pairwise,
)
from fastbag.kernels.splitters.integer.scan import scan_classes, scan_one_sum
from fastbag.kernels.splitters.integer.sets import search_set
from fastbag.kernels.splitters.level_table import (
    LevelTable,
    count_levels,
    has_categories,
    set_aside_categorical,
    write_sides,
)
from fastbag.kernels.splitters.two_rows import split_two_rows, tie_winner
from fastbag.kernels.splitters.window import ScanBuffers, Window, full_window
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, load, to_lanes


@with_methods
class IntegerSplitter(NamedTuple):
    """The `Splitter` for integer sums on dense X."""

    pool: FeaturePool
    scan: ScanBuffers
    cancel: U8
    sums: IntegerSums
    pairwise: PairwiseBuffers
    bounds: IntBounds
    counts: I64  # The class weights of `scan_classes`.

    def find_split(
        self,
        criterion: Criterion,
        rules: GrowthRules,
        node: Node,
        summary: IntSummary,
        levels: LevelTable,
    ) -> Split:
        self.scan.column.feature[0] = NO_FEATURE
        subset = choose_features(self.pool, None, node, rules.max_features)
        is_small = node.size <= rules.max_pairwise_rows and summary.weight <= MAX_PAIRWISE_WEIGHT
        n_categorical = as_int(0)
        if has_categories(levels):
            if node.size == 2:  # Only the feature that wins the tie needs to be searched.
                subset = tie_winner(node, subset, self.pool.varying)
            subset, n_categorical = set_aside_categorical(levels, subset, self.pool.varying)
        if subset.size == 0:
            split = NO_SPLIT
        elif node.size == 2:
            split = split_two_rows(node, summary.loss, subset)
        elif is_small and summary.mode == ONE_SUM:
            split = search_pairwise(self.pairwise, node, summary, subset)
        elif rules.screen and summary.n_classes <= MAX_CLASSES:
            split = search_screened(self, node, summary, subset)
        else:
            split = search_sorted(self, node, summary, subset)
        for feature in levels.features[:n_categorical]:
            split = search_set(levels, node, summary, as_int(feature), split)
        if split.gain >= 0 and count_levels(levels, split.feature):
            write_sides(levels, node, split.feature, self.scan.column.ranks)
        elif split.gain >= 0 and self.scan.column.feature[0] != split.feature:
            fetch_column(node, split.feature, self.scan.column)
        return split


@inline
def search_window(
    splitter: IntegerSplitter, node: Node, summary: IntSummary, window: Window, best: Split
) -> Split:
    """Return the better of `best` and the best split in a window, in the node's mode."""
    if summary.mode == ONE_SUM:
        return scan_one_sum(splitter.scan, node, summary, window, best)
    return scan_classes(splitter.scan, splitter.counts, node, summary, window, best)


@subroutine
def search_screened(
    splitter: IntegerSplitter, node: Node, summary: IntSummary, subset: FeatureSubset
) -> Split:
    """Bound the gain in every bin of every feature, then scan the bins that may hold the best.

    A bin is scanned if its bound is at least `min_gain`, which comes from the best split at any
    bin's edge, and at least `achieved`, which comes from the best exact split so far. Histograms do
    not count rows, so that edge may turn out to violate `min_samples_leaf`. The scan is then
    repeated with the gain that was really achieved.
    """
    bounds = splitter.bounds
    params = prepare_histogram(bounds.histogram, node, summary)
    edge_gains = to_lanes(0, np.float32)
    for first in range(0, subset.size, LANES):
        if splitter.cancel[0]:
            return NO_SPLIT
        edge_gains = simd.maximum(edge_gains, bound_block(bounds, node, params, subset, first))
    edge_root = math.sqrt(float(simd.lane_max(edge_gains)))
    # The margin is taken twice, because both the edge gains and the bounds are approximate.
    min_gain = less_margin(params, less_margin(params, edge_root)) ** 2
    best = NO_SPLIT
    while True:
        achieved = 0.0
        for block in range(0, subset.size, LANES):
            lanes = simd.mask_to_bits(load(bounds.max_bounds, block) >= min_gain)
            while lanes and not splitter.cancel[0]:
                slot = block + simd.lowest_bit(lanes)
                lanes &= lanes - 1
                if bounds.max_bounds[slot] < achieved:
                    continue
                feature = feature_in(subset, slot)
                if block + LANES >= subset.size and node.size <= CHUNK_ROWS:  # Still in the buffer.
                    ranks = bounds.histogram.ranks[slot - block :]
                    has_missing = copy_lane(ranks, node.size, feature, splitter.scan.column)
                else:
                    has_missing = fetch_column(node, feature, splitter.scan.column)
                last = -1
                while True:
                    first, last = next_run(bounds, params, slot, last + 1, max(min_gain, achieved))
                    if last < first:
                        break
                    low, high = ranks_of_run(bounds, slot, first, last)
                    window = Window(feature, low, high, has_missing)
                    best = search_window(splitter, node, summary, window, best)
                    root = math.sqrt(max(best.gain, 0.0)) * params.scale
                    achieved = less_margin(params, root) ** 2
        if achieved >= min_gain or splitter.cancel[0]:
            return best
        min_gain = achieved  # The best edge left too few rows on one side.


@subroutine
def search_sorted(
    splitter: IntegerSplitter, node: Node, summary: IntSummary, subset: FeatureSubset
) -> Split:
    """Return the best split by sorting and scanning every feature in full."""
    best = NO_SPLIT
    for slot in range(subset.size):
        if splitter.cancel[0]:
            break
        feature = feature_in(subset, slot)
        has_missing = fetch_column(node, feature, splitter.scan.column)
        best = search_window(splitter, node, summary, full_window(feature, has_missing), best)
    return best
