"""Find a node's best split from whole sums and dense ranks, by the method that suits the node."""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.integer_sums import summarise_whole
from fastbag.kernels.criteria.summary import ONE_SUM, Criterion, Summary
from fastbag.kernels.jit import inline, subroutine, with_methods
from fastbag.kernels.layout import (
    I64,
    NO_SPLIT,
    TOP_RANK,
    U8,
    GrowthRules,
    Node,
    Split,
)
from fastbag.kernels.splitters.features import (
    NO_FEATURE,
    Pool,
    Tried,
    choose_features,
    feature_in,
    fetch_column,
    ranks_vary,
    take_lane,
)
from fastbag.kernels.splitters.integer import pairwise
from fastbag.kernels.splitters.integer.bounds import (
    Bounds,
    allocate_bounds,
    bound_block,
    lowered,
    next_run,
    ranks_of_run,
)
from fastbag.kernels.splitters.integer.histogram import CHUNK, MAX_CLASSES, begin_screen
from fastbag.kernels.splitters.integer.pairwise import Pairs, allocate_pairs, search_pairwise
from fastbag.kernels.splitters.integer.scan_classes import allocate_counts, scan_classes
from fastbag.kernels.splitters.integer.scan_one_sum import scan_one_sum
from fastbag.kernels.splitters.two_rows import split_pair
from fastbag.kernels.splitters.window import Scan, Window, allocate_scan
from fastbag.kernels.vectors.lanes import (
    LANES,
    lane_bits,
    lane_max,
    load,
    lowest_bit,
    maximum,
    to_lanes,
)


@with_methods
class IntegerSplitter(NamedTuple):
    """The search, and the working memory of each of its stages."""

    pool: Pool
    scan: Scan
    cancel: U8
    pairs: Pairs
    bounds: Bounds
    counts: I64  # For `scan_classes`.

    def varies(self, node: Node, feature: int) -> bool:
        return ranks_vary(node, feature)

    def summarise(self, criterion: Criterion, node: Node) -> Summary:
        return summarise_whole(criterion, node)

    def find_split(
        self, criterion: Criterion, rules: GrowthRules, node: Node, summary: Summary
    ) -> Split:
        self.scan.column.feature[0] = NO_FEATURE
        tried = choose_features(self.pool, self, node, rules.max_features)
        small = node.size <= rules.max_pairwise_rows and summary.weight <= pairwise.MAX_WEIGHT
        if tried.size == 0:
            return NO_SPLIT
        if node.size == 2:
            split = split_pair(node, summary.loss, tried)
        elif small and summary.mode == ONE_SUM:
            split = search_pairwise(self.pairs, node, summary, tried)
        elif rules.screen and summary.n_classes <= MAX_CLASSES:
            split = search_screened(self, node, summary, tried)
        else:
            split = search_sorted(self, node, summary, tried)
        if split.gain >= 0 and self.scan.column.feature[0] != split.feature:
            fetch_column(node, split.feature, self.scan.column)
        return split


def allocate_whole(pool: Pool, n_rows: int, n_channels: int, cancel: U8) -> IntegerSplitter:
    n_slots = len(pool.varying)
    return IntegerSplitter(
        pool=pool,
        scan=allocate_scan(n_rows),
        cancel=cancel,
        pairs=allocate_pairs(n_slots),
        bounds=allocate_bounds(n_rows, n_slots),
        counts=allocate_counts(n_channels),
    )


@inline
def scan_window(
    search: IntegerSplitter, node: Node, summary: Summary, window: Window, best: Split
) -> Split:
    """Return the better of `best` and a window's best cut."""
    if summary.mode == ONE_SUM:
        return scan_one_sum(search.scan, node, summary, window, best)
    return scan_classes(search.scan, search.counts, node, summary, window, best)


@subroutine
def search_screened(search: IntegerSplitter, node: Node, summary: Summary, tried: Tried) -> Split:
    """Screen all features with histograms, then scan the bins that may hold the best cut."""
    bounds = search.bounds
    screen = begin_screen(bounds.histogram, node, summary)
    guesses = to_lanes(0, np.float32)
    for first in range(0, tried.size, LANES):
        if search.cancel[0]:
            return NO_SPLIT
        guesses = maximum(guesses, bound_block(bounds, node, summary, screen, tried, first))
    # Lowered twice: the guess is coarse, and so are the bounds that must reach it.
    bar = lowered(screen, lowered(screen, math.sqrt(float(lane_max(guesses))))) ** 2
    best = NO_SPLIT
    while True:
        reached = 0.0
        for block in range(0, tried.size, LANES):
            lanes = lane_bits(load(bounds.peaks, block) >= bar)
            while lanes and not search.cancel[0]:
                slot = block + lowest_bit(lanes)
                lanes &= lanes - 1
                if bounds.peaks[slot] < reached:
                    continue
                feature = feature_in(tried, slot)
                if block + LANES >= tried.size and node.size <= CHUNK:  # These are still at hand.
                    ranks = bounds.histogram.ranks[slot - block :]
                    has_missing = take_lane(ranks, node.size, feature, search.scan.column)
                else:
                    has_missing = fetch_column(node, feature, search.scan.column)
                last = -1
                while True:
                    first, last = next_run(bounds, screen, slot, last + 1, max(bar, reached))
                    if last < first:
                        break
                    low, high = ranks_of_run(bounds, slot, first, last)
                    window = Window(feature, low, high, has_missing)
                    best = scan_window(search, node, summary, window, best)
                    reached = lowered(screen, math.sqrt(max(best.gain, 0.0)) * screen.scale) ** 2
        if reached >= bar or search.cancel[0]:
            return best
        bar = reached  # The guess came from a cut that leaves too few rows on one side.


@subroutine
def search_sorted(search: IntegerSplitter, node: Node, summary: Summary, tried: Tried) -> Split:
    """Sort and scan every feature."""
    best = NO_SPLIT
    for slot in range(tried.size):
        if search.cancel[0]:
            break
        feature = feature_in(tried, slot)
        has_missing = fetch_column(node, feature, search.scan.column)
        window = Window(feature, 0, TOP_RANK - 1, has_missing)
        best = scan_window(search, node, summary, window, best)
    return best
