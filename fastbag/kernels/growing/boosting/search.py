"""Find a node's best split over all thresholds, from its histograms.

Let W be the node's weight and m its mean residual. Let L and s be the weight and the weighted sum
of the residuals on the left of a threshold, and R = W - L. The gain in squared error is then

    W * (s - L * m)**2 / (L * R)

summed over the outputs. A first pass computes it at the edges of all bins. A second pass looks
inside the bins. Take one of weight w, with weights L and R on its two sides, whose residuals have a
sum of squares V about their own mean. If they were all equal, the gain would be convex in the
threshold's position, and so at most that of the better edge, G. By the Cauchy-Schwarz inequality,
their spread can add only so much to that:

    sqrt(gain) <= sqrt(G) + sqrt(V * w * W / (4 * L * R + w * W))

Only a bin whose bound exceeds the best gain so far is scanned row by row.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.growing.boosting.histograms import (
    COUNT,
    GROUP,
    SQUARES,
    SUMS,
    WEIGHT,
    BinnedColumns,
    HistogramWorkspace,
)
from fastbag.kernels.growing.boosting.sets import list_bins, list_rows, write_ordered_histogram
from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import F64, I32, I64, U32, Array, as_int
from fastbag.kernels.splitters.level_table import (
    LevelTable,
    count_levels,
    finish_listing,
    keep_best,
    order_levels,
)
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANE_BITS, LANES, Lanes, gather, load, store, where
from fastbag.kernels.vectors.scans import lane_at, prefix_sum
from fastbag.kernels.vectors.selection import append_selected

# A node that is waiting to be split or to become a leaf.
PENDING_NODE = np.dtype(
    [
        ("number", np.int64),
        ("depth", np.int64),
        ("label", np.int64),  # What its rows have in `SearchWorkspace.labels`.
        ("start", np.int64),  # Its part of `TreeWorkspace.rows`, for the rows in the sample.
        ("stop", np.int64),
        ("others_start", np.int64),  # The same for the other rows.
        ("others_stop", np.int64),
        ("min_value", np.float64),  # The limits from monotonic constraints.
        ("max_value", np.float64),
        ("gain", np.float64),  # This field and the later ones describe the best split so far.
        ("slot", np.int64),  # It is `NO_SLOT` if there is none.
        ("bin", np.int64),  # The bin that has the last present row on the left.
        ("position", np.int64),  # The present rows before this position in `order` go left.
        ("missing_left", np.int64),
    ]
)
NO_SLOT = -1
# Gains that differ by less than this share are tied, and the first feature and threshold wins.
# Rounding must not decide, since it depends on the bins, and so on rows that the node lacks.
_TIE_TOLERANCE = 1e-9


class SplitRules(NamedTuple):
    """What makes a split invalid."""

    max_depth: int
    min_rows: int
    min_weight: float
    min_gain: float
    directions: F64  # By feature: 1 for increasing, -1 for decreasing. Empty without constraints.


class SearchWorkspace(NamedTuple):
    """One thread's memory for the search."""

    labels: I32  # By row: it tells the pending nodes apart. Rows outside the sample have -1.
    edge_gains: F64  # (n_slots, 2, padded number of bins): with missing values right, and left.
    positions: I32  # Those of a node's rows in one bin.
    carries: F64  # The statistics of the rows so far, in the scan of a bin.
    level_histogram: F64  # (n_statistics, padded number of levels): see `sets.py`.
    level_gains: F64  # The `edge_gains` of that histogram.
    level_starts: I64  # Zeros, in place of its `bin_starts`. A set split has no position.


def allocate_search(n_rows: int, histograms: HistogramWorkspace, n_levels: int) -> SearchWorkspace:
    _, n_slots, n_statistics, length = histograms.histograms.shape
    labels, positions = np.empty(n_rows + LANES, np.int32), np.empty(n_rows + LANES, np.int32)
    return SearchWorkspace(
        labels=labels,
        edge_gains=np.zeros((n_slots, 2, length)),
        positions=positions,
        carries=np.empty(n_statistics),
        level_histogram=np.zeros((n_statistics, n_levels + LANES)),
        level_gains=np.zeros(n_levels + LANES),
        level_starts=np.zeros(n_levels + LANES, np.int64),
    )


class NodeFeature(NamedTuple):
    """One feature in one node, with the missing values on one side."""

    slot: int
    feature: int
    n_bins: int
    n_outputs: int
    missing_left: int
    histogram: F64  # (n_statistics, padded number of bins)
    totals: F64  # The statistics of the whole node.


@inline
def missing_on_left(item: NodeFeature, statistic: int) -> float:
    sums = item.histogram[statistic]
    return float(sums[item.n_bins + 1] - sums[item.n_bins]) if item.missing_left else 0.0


@inline
def left_of(item: NodeFeature, statistic: int, first: int) -> Lanes:
    """Return a statistic's sum on the left of eight bins, from bin `first` on."""
    return load(item.histogram[statistic], first) + missing_on_left(item, statistic)


@inline
def within(item: NodeFeature, statistic: int, first: int) -> Lanes:
    """Return a statistic's sum in each of eight bins."""
    return load(item.histogram[statistic], first + 1) - load(item.histogram[statistic], first)


@inline
def count_in_eight(item: NodeFeature, first: int) -> float:
    counts = item.histogram[COUNT]
    return float(counts[np.uint64(min(first + LANES, item.n_bins))] - counts[np.uint64(first)])


@inline
def is_allowed(
    node: Array, item: NodeFeature, rules: SplitRules, count: Lanes, weight: Lanes, total: Lanes
) -> Lanes:
    """Return a mask of the valid splits, given the statistics of their left sides."""
    right_count, right_weight = item.totals[COUNT] - count, item.totals[WEIGHT] - weight
    allowed = (count >= rules.min_rows) & (right_count >= rules.min_rows)
    allowed &= (weight >= rules.min_weight) & (right_weight >= rules.min_weight)
    if len(rules.directions):
        left, right = total / weight, (item.totals[SUMS] - total) / right_weight
        allowed &= (left >= node["min_value"]) & (right >= node["min_value"])
        allowed &= (left <= node["max_value"]) & (right <= node["max_value"])
        allowed &= (right - left) * rules.directions[item.feature] >= 0
    return allowed


@inline
def best_lane(mask: Lanes, gains: Lanes) -> tuple[float, int]:
    gain = simd.lane_max(where(mask, gains, 0))
    return gain, simd.lowest_bit(simd.mask_to_bits(mask & (gains >= gain * (1 - _TIE_TOLERANCE))))


@inline
def gain_to_beat(node: Array, item: NodeFeature, position: int) -> float:
    """Return the gain that a split at this position must exceed, to replace the best so far."""
    distance = 2 * (item.slot - node["slot"]) + item.missing_left - node["missing_left"]
    is_earlier = distance < 0 or (distance == 0 and position < node["position"])
    return float(node["gain"] * (1 - _TIE_TOLERANCE if is_earlier else 1 + _TIE_TOLERANCE))


@inline
def record_split(node: Array, item: NodeFeature, gain: float, last_bin: int, position: int) -> None:
    node["gain"], node["slot"], node["missing_left"] = gain, item.slot, item.missing_left
    node["bin"], node["position"] = last_bin, position


@inline
def search_edges(
    bin_starts: I64, node: Array, item: NodeFeature, rules: SplitRules, gains: F64
) -> None:
    """Try the threshold after each bin. Write its gain to `gains[bin + 1]`, valid or not."""
    weight = item.totals[WEIGHT]
    inverse, floor = 1 / weight, rules.min_weight * weight
    for first in range(0, item.n_bins, LANES):
        if first + LANES <= item.n_bins and not count_in_eight(item, first):
            gains[first + LANES] = gains[first]
            continue
        left = left_of(item, WEIGHT, first + 1)
        squares = simd.to_lanes(0, np.float64)
        for sums in range(SUMS, SUMS + item.n_outputs):
            deviations = left_of(item, sums, first + 1) - left * (item.totals[sums] * inverse)
            squares += deviations * deviations
        found = squares * weight / simd.maximum(left * (weight - left), floor)
        store(gains, first + 1, found)
        is_better = found > node["gain"] * (1 + _TIE_TOLERANCE)
        is_better &= simd.lane_numbers() + first < item.n_bins
        if not simd.mask_to_bits(is_better):
            continue
        count, total = left_of(item, COUNT, first + 1), left_of(item, SUMS, first + 1)
        is_better &= is_allowed(node, item, rules, count, left, total)
        is_better &= within(item, COUNT, first) > 0
        if simd.mask_to_bits(is_better):
            gain, lane = best_lane(is_better, found)
            record_split(node, item, gain, first + lane, bin_starts[first + lane + 1])


@inline
def bins_to_scan(item: NodeFeature, first: int, gains: F64, best: float) -> int:
    """Return a bit for each of eight bins, which is set if its bound exceeds the gain `best`."""
    weight, inside = item.totals[WEIGHT], within(item, WEIGHT, first)
    left = left_of(item, WEIGHT, first)
    scatter = within(item, SQUARES, first) * inside
    for sums in range(SUMS, SUMS + item.n_outputs):
        total = within(item, sums, first)
        scatter -= total * total
    slack = scatter * weight / (4 * left * (weight - left - inside) + inside * weight)
    at_edges = simd.maximum(load(gains, first), load(gains, first + 1))
    gap = best - at_edges - slack  # Squaring the bound's inequality twice removes the roots.
    may_win = (gap < 0) | (gap * gap < 4 * at_edges * slack)
    return int(simd.mask_to_bits(may_win & (within(item, COUNT, first) > 1)))


@inline
def find_rows(order: U32, start: int, stop: int, label: int, work: SearchWorkspace) -> int:
    """List the positions from `start` to `stop` whose rows have a label. Return their number."""
    count = as_int(0)
    for at in range(start, stop, LANES):
        has_label = gather(work.labels, load(order, at)) == label
        is_inside = simd.lane_numbers() < stop - at
        count = append_selected(work.positions, count, has_label & is_inside, at)
    return count


@inline
def running_sums(statistics: F64, statistic: int, rows: Lanes, carries: F64) -> Lanes:
    """Return the sum of a statistic up to each of eight more rows, and carry the last."""
    amounts = gather(statistics[statistic // GROUP].reshape(-1)[statistic % GROUP :], rows * GROUP)
    sums = prefix_sum(amounts) + carries[statistic]
    carries[statistic] = lane_at(sums, LANES - 1)
    return sums


@subroutine
def scan_bin(
    X: BinnedColumns,
    node: Array,
    item: NodeFeature,
    number: int,
    rules: SplitRules,
    statistics: F64,
    work: SearchWorkspace,
) -> None:
    """Try every threshold between the node's rows in the bin that has this number."""
    order, values, starts = (
        X.order[item.feature],
        X.values[item.feature],
        X.bin_starts[item.feature],
    )
    count = find_rows(order, starts[number], starts[number + 1], as_int(node["label"]), work)
    store(work.positions, count, simd.to_lanes(starts[number], np.int32))
    weight, carries = item.totals[WEIGHT], work.carries
    inverse = 1 / weight
    for statistic in range(SUMS + item.n_outputs):
        carries[statistic] = item.histogram[statistic, number] + missing_on_left(item, statistic)
    for at in range(0, count - 1, LANES):
        rows = gather(order, load(work.positions, at))
        is_inside = simd.lane_numbers() < count - 1 - at
        left, total = (
            running_sums(statistics, as_int(WEIGHT), rows, carries),
            running_sums(statistics, as_int(SUMS), rows, carries),
        )
        deviations = total - left * (item.totals[SUMS] * inverse)
        squares = deviations * deviations
        for sums in range(SUMS + 1, SUMS + item.n_outputs):
            deviations = running_sums(statistics, sums, rows, carries) - left * (
                item.totals[sums] * inverse
            )
            squares += deviations * deviations
        products = left * (weight - left) * inverse
        is_better = (squares > products * gain_to_beat(node, item, work.positions[at])) & is_inside
        if not simd.mask_to_bits(is_better):
            continue
        next_rows = gather(order, load(work.positions, at + 1))
        n_left = simd.to_lanes(simd.lane_numbers() + at + 1, np.float64) + carries[COUNT]
        is_better &= gather(values, rows) < gather(values, next_rows)
        is_better &= is_allowed(node, item, rules, n_left, left, total)
        if simd.mask_to_bits(is_better):
            gain, lane = best_lane(is_better, squares / products)
            record_split(node, item, gain, number, as_int(work.positions[at + lane]) + 1)


@inline
def search_set(
    X: BinnedColumns,
    levels: LevelTable,
    node: Array,
    rows: U32,
    item: NodeFeature,
    rules: SplitRules,
    statistics: F64,
    work: SearchWorkspace,
) -> None:
    """Try the prefixes of a categorical feature's levels. If one wins, `levels` keeps its set."""
    slot, feature, n_bins, n_outputs, missing_left, by_bin, totals = item
    if count_levels(levels, feature) == n_bins + 1:
        list_bins(levels, by_bin, n_bins, n_outputs)
    else:
        list_rows(levels, X, feature, rows, statistics, n_outputs)
    count, histogram = finish_listing(levels), work.level_histogram
    if count < 2:
        return
    order_levels(levels, count, n_outputs)
    write_ordered_histogram(levels, count, n_outputs, histogram)
    ordered = NodeFeature(slot, feature, count - 1, n_outputs, missing_left, histogram, totals)
    search_edges(work.level_starts, node, ordered, rules, work.level_gains)
    if node["slot"] == slot:
        keep_best(levels, count, node["bin"] + 1)


@subroutine
def search_node(
    X: BinnedColumns,
    levels: LevelTable,
    node: Array,
    rows: U32,
    totals: F64,
    histograms: F64,
    n_outputs: int,
    rules: SplitRules,
    sums: HistogramWorkspace,
    work: SearchWorkspace,
) -> None:
    """Record a node's best split in it, if it has one. Missing values are tried on both sides."""
    node["gain"], node["missing_left"] = rules.min_gain, 0
    for is_second_pass in range(2):
        for slot in range(len(histograms)):
            feature, histogram = sums.features[slot], histograms[slot]
            n_bins = X.n_bins[feature]
            if count_levels(levels, feature):
                if not is_second_pass:
                    item = NodeFeature(
                        slot, feature, n_bins, n_outputs, as_int(0), histogram, totals
                    )
                    search_set(X, levels, node, rows, item, rules, sums.statistics, work)
                continue
            has_missing = histogram[COUNT, n_bins + 1] > histogram[COUNT, n_bins]
            for side in range(2 if has_missing else 1):
                item = NodeFeature(slot, feature, n_bins, n_outputs, side, histogram, totals)
                gains = work.edge_gains[slot, side]
                if not is_second_pass:
                    gains[0] = work.edge_gains[slot, 0, n_bins] if side else 0.0
                    search_edges(X.bin_starts[feature], node, item, rules, gains)
                    continue
                for first in range(0, n_bins, LANES):
                    bits = as_int(X.is_mixed[feature, first >> LANE_BITS])
                    if not bits or count_in_eight(item, first) < 2:
                        continue
                    bits &= bins_to_scan(
                        item, first, gains, float(node["gain"]) * (1 - _TIE_TOLERANCE)
                    )
                    while bits:
                        number, bits = first + simd.lowest_bit(bits), bits & bits - 1
                        scan_bin(X, node, item, number, rules, sums.statistics, work)
