"""Find a node's best split, by the method that suits the node."""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.summary import ONE_SUM, REAL_SUMS, Criterion, Summary
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import (
    EVERY_COLUMN,
    MAX_INT64,
    MISSING,
    NO_SPLIT,
    TOP_RANK,
    U8,
    Node,
    Rules,
    Split,
    as_int,
)
from fastbag.kernels.search import pairwise
from fastbag.kernels.search.bounds import (
    Bounds,
    allocate_bounds,
    bound_block,
    lowered,
    next_run,
    ranks_of_run,
)
from fastbag.kernels.search.features import (
    NO_FEATURE,
    Pool,
    Tried,
    allocate_pool,
    column_start,
    draw_features,
    feature_in,
    fetch_column,
    tie_order,
)
from fastbag.kernels.search.histogram import MAX_CLASSES, group_rows
from fastbag.kernels.search.pairwise import Pairs, allocate_pairs, search_pairwise
from fastbag.kernels.search.scan_any import Task, scan_any
from fastbag.kernels.search.scan_one_sum import scan_one_sum
from fastbag.kernels.search.window import Scan, Window, allocate_scan
from fastbag.kernels.vectors.lanes import (
    LANES,
    lane_bits,
    lane_max,
    load,
    lowest_bit,
    maximum,
    to_lanes,
    where,
)


class Search(NamedTuple):
    """The working memory of each stage of a search."""

    pool: Pool
    pairs: Pairs
    bounds: Bounds
    scan: Scan
    cancel: U8  # One item, which another thread sets to end the fit.


def allocate_search(
    n_rows: int, n_features: int, pool_size: int, n_channels: int, cancel: U8
) -> Search:
    n_slots = -(-max(n_features, pool_size) // LANES) * LANES + LANES
    return Search(
        pool=allocate_pool(pool_size, n_features, n_slots),
        pairs=allocate_pairs(n_slots),
        bounds=allocate_bounds(n_rows, n_slots),
        scan=allocate_scan(n_rows, n_channels),
        cancel=cancel,
    )


@inline
def split_pair(node: Node, summary: Summary, tried: Tried) -> Split:
    """Split a node of two rows. Any cut removes all its impurity, so the order of ties decides."""
    ranks = node.tiles.ranks
    first, second = node.rows[0] * LANES, node.rows[1] * LANES
    chosen, earliest = NO_FEATURE, MAX_INT64
    for slot in range(tried.size):
        feature = feature_in(tried, slot)
        start = column_start(node.tiles, feature)
        order = tie_order(node, feature)
        differs = ranks[np.uint64(start + first)] != ranks[np.uint64(start + second)]
        wins = differs & (order < earliest)
        chosen, earliest = where(wins, feature, chosen), where(wins, order, earliest)
    if chosen == NO_FEATURE:
        return NO_SPLIT
    one = ranks[column_start(node.tiles, chosen) + first]
    other = ranks[column_start(node.tiles, chosen) + second]
    swapped = other & TOP_RANK < one & TOP_RANK
    weight = node.weights[as_int(swapped)]
    if min(weight, summary.weight - weight) < node.min_weight:
        return NO_SPLIT
    return Split(
        gain=summary.impurity * summary.weight / summary.unit / summary.unit,
        feature=chosen,
        rank=where(swapped, other, one),
        present_left=1,
        missing_left=0,
        missing_right=as_int(min(one, other) == MISSING),
        weight_left=weight,
    )


@inline
def scan_window(task: Task, best: Split) -> Split:
    """Return the better of `best` and a window's best cut."""
    if task.summary.mode == ONE_SUM:
        return scan_one_sum(task.scan, task.node, task.summary, task.window, best)
    return scan_any(task, best)


@subroutine
def search_screened(
    criterion: Criterion, search: Search, node: Node, summary: Summary, tried: Tried
) -> Split:
    """Screen all features with histograms, then scan the bins that may hold the best cut."""
    bounds = search.bounds
    screen = group_rows(bounds.histogram, node, summary)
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
                has_missing = fetch_column(node, feature, search.scan.column)
                last = -1
                while True:
                    first, last = next_run(bounds, screen, slot, last + 1, max(bar, reached))
                    if last < first:
                        break
                    low, high = ranks_of_run(bounds, slot, first, last)
                    window = Window(feature, low, high, has_missing)
                    best = scan_window(Task(criterion, search.scan, node, summary, window), best)
                    reached = lowered(screen, math.sqrt(max(best.gain, 0.0)) * screen.scale) ** 2
        if reached >= bar or search.cancel[0]:
            return best
        bar = reached  # The guess came from a cut that leaves too few rows on one side.


@subroutine
def search_sorted(
    criterion: Criterion, search: Search, node: Node, summary: Summary, tried: Tried
) -> Split:
    """Sort and scan every feature."""
    best = NO_SPLIT
    for slot in range(tried.size):
        if search.cancel[0]:
            break
        feature = feature_in(tried, slot)
        has_missing = fetch_column(node, feature, search.scan.column)
        window = Window(feature, 0, TOP_RANK - 1, has_missing)
        best = scan_window(Task(criterion, search.scan, node, summary, window), best)
    return best


@inline
def find_split(
    criterion: Criterion, rules: Rules, search: Search, node: Node, summary: Summary
) -> Split:
    """Return the best allowed cut among the features that the node tries, or `NO_SPLIT`."""
    search.scan.column.feature[0] = NO_FEATURE
    if rules.max_features == EVERY_COLUMN:
        tried = Tried(node.tiles.n_features, False, search.pool.varying)
    else:
        tried = draw_features(search.pool, node, rules.max_features)
    if tried.size == 0:
        return NO_SPLIT
    if node.size == 2:
        return split_pair(node, summary, tried)
    small = node.size <= rules.max_pairwise_rows and summary.weight <= pairwise.MAX_WEIGHT
    if small and summary.mode == ONE_SUM:
        return search_pairwise(search.pairs, node, summary, tried)
    if rules.screen and summary.mode != REAL_SUMS and summary.n_classes <= MAX_CLASSES:
        return search_screened(criterion, search, node, summary, tried)
    return search_sorted(criterion, search, node, summary, tried)
