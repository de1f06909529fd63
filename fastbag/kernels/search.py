"""Find a node's best split, by the method that suits the node."""

import math

import numpy as np

from fastbag.kernels import histogram, pairwise
from fastbag.kernels.features import (
    column_start,
    draw_features,
    feature_in,
    fetch_column,
    tie_order,
)
from fastbag.kernels.histogram import Screen, prepare_screen, screen_features
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.lanes import LANES, lane_bits, load, lowest_bit, where
from fastbag.kernels.layout import (
    F64,
    MISSING,
    NO_SPLIT,
    TOP_RANK,
    Data,
    Node,
    Rules,
    Scratch,
    Split,
    Summary,
    as_int,
)
from fastbag.kernels.pairwise import search_pairwise
from fastbag.kernels.scan import scan_any, scan_one_channel


@inline
def split_pair(data: Data, scratch: Scratch, node: Node, summary: Summary, n_drawn: int) -> Split:
    """Split a node of two rows. All its cuts gain the same, so the order of ties decides."""
    first, second = scratch.rows[node.start] * LANES, scratch.rows[node.start + 1] * LANES
    chosen, earliest = -1, 2**63 - 1
    for slot in range(n_drawn if n_drawn else data.n_features):
        feature = feature_in(scratch, n_drawn, slot)
        start = column_start(data, feature)
        order = tie_order(node, feature)
        differs = data.ranks[np.uint64(start + first)] != data.ranks[np.uint64(start + second)]
        wins = differs & (order < earliest)
        chosen, earliest = where(wins, feature, chosen), where(wins, order, earliest)
    if chosen < 0:
        return NO_SPLIT
    one = data.ranks[column_start(data, chosen) + first]
    other = data.ranks[column_start(data, chosen) + second]
    swapped = other & TOP_RANK < one & TOP_RANK
    weight = scratch.weights[node.start + swapped]
    if min(weight, summary.weight - weight) < node.min_weight:
        return NO_SPLIT
    gain = summary.impurity * summary.weight / summary.unit / summary.unit
    rank = where(swapped, other, one)
    return Split(gain, chosen, rank, 1, 0, as_int(min(one, other) == MISSING), weight)


@inline
def lowest_bound(screen: Screen, root: float) -> float:
    """Return the least bound that a bin can have if it holds a cut with this coarse root gain."""
    return max(root * (1 - 1e-5) - screen.slack, 0.0) ** 2


@inline
def next_run(
    scratch: Scratch, screen: Screen, slot: int, first: int, floor: float
) -> tuple[int, int]:
    """Return the first and last of the next run of bins that reach `floor`, or an empty run.

    A run bridges short gaps, since sorting their rows costs less than another pass over the node.
    """
    n_bins = scratch.bin_counts[slot]
    bounds = scratch.bounds[((slot & -LANES) << screen.bin_bits) + (slot & 7) :]
    while first < n_bins and bounds[first * LANES] < floor:
        first += 1
    last = first if first < n_bins else first - 1
    for later in range(first + 1, n_bins):
        if later - last > 2 + (n_bins >> 4):
            break
        if bounds[later * LANES] >= floor:
            last = later
    return first, last


@subroutine
def search_screened(
    data: Data,
    rules: Rules,
    scratch: Scratch,
    node: Node,
    summary: Summary,
    value: F64,
    n_drawn: int,
) -> Split:
    """Screen all features with histograms, then scan the bins that may hold the best cut."""
    screen = prepare_screen(data, scratch, node, summary)
    guess = screen_features(data, scratch, node, summary, screen, n_drawn)
    floor = lowest_bound(screen, math.sqrt(guess) * (1 - 1e-5) - screen.slack)
    best = NO_SPLIT
    while True:
        reached = 0.0
        for block in range(0, n_drawn if n_drawn else data.n_features, LANES):
            lanes = lane_bits(load(scratch.peaks, block) >= floor)
            while lanes and not scratch.cancel[0]:
                slot = block + lowest_bit(lanes)
                lanes &= lanes - 1
                if scratch.peaks[slot] < reached:
                    continue
                feature = feature_in(scratch, n_drawn, slot)
                has_missing = fetch_column(data, scratch, node, feature)
                low, shift = scratch.lows[slot], scratch.shifts[slot]
                last = -1
                while True:
                    first, last = next_run(scratch, screen, slot, last + 1, max(floor, reached))
                    if last < first:
                        break
                    # A bin of one rank has only the cut at its upper edge, and needs no sort.
                    lower = low + (first << shift) + (shift == 0)
                    window = (lower, min(low + ((last + 1) << shift), TOP_RANK) - 1)
                    if summary.channels == 1:
                        best = scan_one_channel(
                            scratch, node, summary, best, feature, window, has_missing
                        )
                    else:
                        best = scan_any(
                            data, rules, scratch, node, summary, value, best, feature, window
                        )
                    reached = lowest_bound(screen, math.sqrt(max(best.gain, 0.0)) * screen.scale)
        if reached >= floor or scratch.cancel[0]:
            return best
        # The guess came from a cut that leaves too few rows on one side.
        floor = reached


@subroutine
def search_sorted(
    data: Data,
    rules: Rules,
    scratch: Scratch,
    node: Node,
    summary: Summary,
    value: F64,
    n_drawn: int,
) -> Split:
    """Sort and scan every feature."""
    best = NO_SPLIT
    window = (as_int(0), as_int(TOP_RANK - 1))
    for slot in range(n_drawn if n_drawn else data.n_features):
        if scratch.cancel[0]:
            break
        feature = feature_in(scratch, n_drawn, slot)
        has_missing = fetch_column(data, scratch, node, feature)
        if summary.channels == 1:
            best = scan_one_channel(scratch, node, summary, best, feature, window, has_missing)
        else:
            best = scan_any(data, rules, scratch, node, summary, value, best, feature, window)
    return best


@inline
def find_split(
    data: Data, rules: Rules, scratch: Scratch, node: Node, summary: Summary, value: F64
) -> Split:
    """Return the best allowed cut among the features that the node tries, or `NO_SPLIT`."""
    n_drawn = 0
    scratch.fetched[0] = -1
    if rules.max_features:
        n_drawn = draw_features(data, scratch, node, rules.max_features)
        if n_drawn == 0:
            return NO_SPLIT
    if node.size == 2:
        return split_pair(data, scratch, node, summary, n_drawn)
    small = node.size <= rules.max_pairwise_rows and summary.weight <= pairwise.MAX_WEIGHT
    if small and summary.channels == 1:
        return search_pairwise(data, scratch, node, summary, n_drawn)
    if rules.screen and 1 <= summary.channels <= histogram.MAX_CLASSES:
        return search_screened(data, rules, scratch, node, summary, value, n_drawn)
    return search_sorted(data, rules, scratch, node, summary, value, n_drawn)
