"""Find the best of one random cut for each feature. It reads dense values, and needs no ranks."""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.float_sums import summarise_real
from fastbag.kernels.criteria.row_statistics import (
    Line,
    NodeStatistics,
    RowStatistics,
    Task,
    allocate_ledger,
    line_of,
)
from fastbag.kernels.criteria.scores import Sums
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
from fastbag.kernels.splitters.features import (
    NO_FEATURE,
    Pool,
    Tried,
    choose_features,
    feature_in,
    features_of_block,
    first_in_tie_order,
    tie_order,
)
from fastbag.kernels.splitters.floating.gains import (
    LEFT,
    NO_CUT,
    RIGHT,
    Cut,
    as_split,
    bar_few_rows,
    better_cut,
    directions_of,
    gains_of,
    is_plain_pair,
    record_sides,
    tie_width,
)
from fastbag.kernels.splitters.floating.histogram import (
    Bins,
    Span,
    allocate_bins,
    clear,
    score_line,
    stride_of,
)
from fastbag.kernels.splitters.floating.random_thresholds import draw_thresholds
from fastbag.kernels.splitters.floating.scan import Queue, allocate_queue
from fastbag.kernels.splitters.floating.windows import scan_halves
from fastbag.kernels.splitters.window import Scan, allocate_scan
from fastbag.kernels.vectors.lanes import (
    LANES,
    Lanes,
    gather,
    lane_bits,
    lane_max,
    lane_numbers,
    load,
    maximum,
    minimum,
    negated,
    store,
    to_lanes,
    where,
)
from fastbag.kernels.vectors.memory import aligned

_HALVES = Span(0, 1, False)  # The left rows are bin 0, and the right ones bin 1.


@with_methods
class RandomSplitter(NamedTuple):
    """The search, and the working memory of each of its stages."""

    pool: Pool
    scan: Scan
    cancel: U8
    ledger: RowStatistics
    queue: Queue
    bins: Bins
    X: DenseMatrix
    values: F64  # Flat (index, lane): one block of the node.

    def varies(self, node: Node, feature: int) -> bool:
        first = self.X.cell(node.rows[0], feature)
        for index in range(1, node.size):
            if differ(first, self.X.cell(node.rows[index], feature)):
                return True
        return False

    def summarise(self, criterion: Criterion, node: Node) -> NodeStatistics:
        return summarise_real(criterion, self.ledger, self.scan.sorter, node)

    def find_split(
        self, criterion: Criterion, rules: GrowthRules, node: Node, account: NodeStatistics
    ) -> Split:
        task, best = Task(criterion, self.ledger, node, account), NO_CUT
        tried = choose_features(self.pool, self, node, rules.max_features)
        if is_plain_pair(task) and node.min_weight == 0 and tried.size > LANES:
            tried = first_that_varies(self, node, tried)
        for first in range(0, tried.size, LANES):
            if self.cancel[0]:
                return NO_SPLIT
            # Trying some neighbours twice costs less than gathering the last few.
            start = first if tried.drawn else max(min(first, tried.size - LANES), 0)
            best = try_block(self, task, tried, start, best)
        return NO_SPLIT if best.gain < 0 else as_split(task, self.scan, best)


class RandomCuts(NamedTuple):
    """One cut for each of a block's first `size` lanes."""

    size: int
    features: Lanes
    thresholds: Lanes
    missing_left: Lanes


def allocate_random(
    pool: Pool, X: DenseMatrix, n_rows: int, n_outputs: int, n_channels: int, cancel: U8
) -> RandomSplitter:
    return RandomSplitter(
        pool=pool,
        scan=allocate_scan(n_rows),
        cancel=cancel,
        ledger=allocate_ledger(n_rows, n_outputs, n_channels),
        queue=allocate_queue(n_rows, n_outputs, n_channels, LANES),
        bins=allocate_bins(0, n_channels),
        X=X,
        values=aligned((n_rows + LANES) * LANES),
    )


@inline
def differ(one: float, other: float) -> bool:
    return (one != other) & (not (math.isnan(one) & math.isnan(other)))


@inline
def first_that_varies(search: RandomSplitter, node: Node, tried: Tried) -> Tried:
    """Between two rows all cuts tie, so only the first feature in the order of ties matters."""
    chosen, earliest = NO_FEATURE, MAX_INT64
    for slot in range(tried.size):
        feature = feature_in(tried, slot)
        order = tie_order(node, feature)
        one, other = search.X.cell(node.rows[0], feature), search.X.cell(node.rows[1], feature)
        wins = differ(one, other) & (order < earliest)
        chosen, earliest = where(wins, feature, chosen), where(wins, order, earliest)
    tried.features[0] = chosen
    return Tried(as_int(chosen != NO_FEATURE), True, tried.features)


@inline
def halve(
    search: RandomSplitter, node: Node, lane: int, thresholds: Lanes, ranks: I32
) -> tuple[float, int]:
    """Rank one lane of `values`: 0 up to its threshold, and 1 above.

    Return that threshold, and its `close_sides`.
    """
    threshold = lane_max(where(lane_numbers() == lane, thresholds, -math.inf))
    close_lanes = sides = as_int(0)
    for offset in range(0, node.size, LANES):
        values = gather(search.values[np.uint64(offset * LANES + lane) :], lane_numbers() * LANES)
        above = where(values > threshold, to_lanes(1, np.int32), MISSING)
        store(ranks, offset, where(values <= threshold, 0, above))
        close_lanes |= lane_bits(to_lanes(values, np.float32) == np.float32(threshold))
    if close_lanes:  # That is rare.
        for index in range(node.size):
            sides |= close_side(search.values[index * LANES + lane], threshold)
    return float(threshold), sides


@inline
def fetch_values(
    search: RandomSplitter, node: Node, tried: Tried, first: int
) -> tuple[Lanes, Lanes]:
    """Fill `values`, and return the least and the greatest that is present in each lane."""
    X, features = search.X, features_of_block(tried, first)
    neighbours = not tried.drawn and first + LANES <= tried.size
    half = tried.size - first <= LANES // 2
    low, high = to_lanes(math.inf, np.float64), to_lanes(-math.inf, np.float64)
    for index in range(node.size):
        row = node.rows[index]
        values = X.next_cells(row, first) if neighbours else X.chosen_cells(row, features, half)
        store(search.values, index * LANES, values)
        low, high = minimum(values, low), maximum(values, high)  # They keep the second over NaN.
    return low, high


@inline
def go_right(search: RandomSplitter, index: int, cuts: RandomCuts) -> Lanes:
    values = load(search.values, index * LANES)
    return where(cuts.missing_left, values > cuts.thresholds, negated(values <= cuts.thresholds))


@inline
def score_two_groups(search: RandomSplitter, task: Task, line: Line, cuts: RandomCuts) -> None:
    """Record a line of one or two groups, whose sums stay in registers."""
    node, zeros = task.node, to_lanes(0, np.float64)
    left_first = left_others = left_total = right_first = right_others = right_total = zeros
    for index in range(node.size):
        right = go_right(search, index, cuts)
        first = to_lanes(node.weights[index], np.float64)
        if line.n_groups > 1:
            others = to_lanes(node.weights[index] * line.groups[index], np.float64)
            first -= others
            left_others = where(right, left_others, left_others + others)
            right_others = where(right, right_others + others, right_others)
        left_first = where(right, left_first, left_first + first)
        right_first = where(right, right_first + first, right_first)
        if line.width > line.n_groups:
            left_total = where(right, left_total, left_total + line.residuals[index])
            right_total = where(right, right_total + line.residuals[index], right_total)
    sides, at = search.queue.sides, as_int(0)
    record_sides(task, line, sides, as_int(LEFT), at, Sums(left_first, left_others, left_total))
    record_sides(task, line, sides, as_int(RIGHT), at, Sums(right_first, right_others, right_total))


@inline
def score_many_classes(search: RandomSplitter, task: Task, line: Line, cuts: RandomCuts) -> None:
    node, sums = task.node, search.bins.sums
    clear(sums, _HALVES, line.n_groups)
    for index in range(node.size):
        right = go_right(search, index, cuts)
        weights = to_lanes(node.weights[index], np.float64)
        cell = line.groups[index] * stride_of(_HALVES)
        store(sums, cell, load(sums, cell) + where(right, 0, weights))
        store(sums, cell + LANES, load(sums, cell + LANES) + where(right, weights, 0))
    score_line(task, line, search.bins, _HALVES, search.queue.sides)


@inline
def gains_of_halves(search: RandomSplitter, task: Task, cuts: RandomCuts) -> Lanes:
    node, sides, zero = task.node, search.queue.sides, as_int(0)
    for number in range(task.account.n_lines):
        line = line_of(task.criterion, task.ledger, number)
        if line.n_groups > 2:
            score_many_classes(search, task, line, cuts)
        else:
            score_two_groups(search, task, line, cuts)
    if node.min_rows > 1:
        rows = to_lanes(0, np.float64)
        for index in range(node.size):
            rows = where(go_right(search, index, cuts), rows + 1, rows)
        bar_few_rows(node, sides, as_int(LEFT), zero, node.size - rows)
        bar_few_rows(node, sides, as_int(RIGHT), zero, rows)
    return gains_of(task, sides, zero, directions_of(task, cuts.features))


@inline
def gains_by_medians(search: RandomSplitter, task: Task, cuts: RandomCuts) -> Lanes:
    gains, ranks = to_lanes(-math.inf, np.float64), search.scan.inside
    for lane in range(cuts.size):
        halve(search, task.node, lane, cuts.thresholds, ranks)
        feature = lane_max(where(lane_numbers() == lane, cuts.features, 0))
        cut = scan_halves(task, ranks, search.queue, feature, sends_nan_left(cuts, lane), NO_CUT)
        gains = where(lane_numbers() == lane, cut.gain, gains)
    return gains


@inline
def sends_nan_left(cuts: RandomCuts, lane: int) -> bool:
    return bool(lane_bits(cuts.missing_left) >> lane & 1)


@inline
def try_block(search: RandomSplitter, task: Task, tried: Tried, first: int, best: Cut) -> Cut:
    """Return the better of `best` and the cuts of the block that begins at slot `first`.

    The winner's halves are left in the scan's column.
    """
    node, features = task.node, features_of_block(tried, first)
    low, high = fetch_values(search, node, tried, first)
    thresholds, missing_left = draw_thresholds(node, features, low, high)
    cuts = RandomCuts(min(tried.size - first, LANES), features, thresholds, missing_left)
    if task.criterion.kind == ABSOLUTE_ERROR:
        gains = gains_by_medians(search, task, cuts)
    else:
        gains = gains_of_halves(search, task, cuts)
    gains = where(lane_numbers() < cuts.size, gains, -math.inf)
    peak = lane_max(gains)
    bar = max(max(peak, best.gain) - tie_width(task), 0.0)
    if peak < bar:
        return best
    lane = first_in_tie_order(node, features, gains >= bar)
    feature = feature_in(tried, first + lane)
    best = better_cut(task, best, Cut(peak, feature, 0, sends_nan_left(cuts, lane)))
    if best.feature == feature:
        column = search.scan.column
        column.threshold[0], column.close_sides[0] = halve(
            search, node, lane, thresholds, column.ranks
        )
    return best
