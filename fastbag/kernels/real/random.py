"""Find the best of one random cut for each feature. It reads dense values, and needs no ranks."""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.ledger import Account, Ledger, Line, Task, allocate_ledger, line_of
from fastbag.kernels.criteria.real import summarise_real
from fastbag.kernels.criteria.summary import ABSOLUTE_ERROR, Criterion
from fastbag.kernels.jit import inline, method
from fastbag.kernels.layout import F64, MAX_INT64, MISSING, NO_SPLIT, U8, Node, Rules, Split, as_int
from fastbag.kernels.matrix import DenseMatrix
from fastbag.kernels.real.bins import Bins, Span, allocate_bins, clear, score_line, stride_of
from fastbag.kernels.real.blocks import first_in_tie_order
from fastbag.kernels.real.queue import Queue, allocate_queue
from fastbag.kernels.real.sides import (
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
    tie_width,
)
from fastbag.kernels.real.thresholds import draw_thresholds
from fastbag.kernels.real.windows import scan_halves
from fastbag.kernels.search.features import (
    NO_FEATURE,
    Pool,
    Tried,
    choose_features,
    feature_in,
    features_of_block,
    tie_order,
)
from fastbag.kernels.search.window import Scan, allocate_scan
from fastbag.kernels.vectors.lanes import (
    LANES,
    Lanes,
    lane_bits,
    lane_max,
    lane_numbers,
    load,
    maximum,
    minimum,
    negated,
    set_at,
    store,
    to_lanes,
    where,
)

_HALVES = Span(0, 1, False)  # The left rows are bin 0, and the right ones bin 1.


class RandomSearch(NamedTuple):
    """The search, and the working memory of each of its stages."""

    pool: Pool
    scan: Scan
    cancel: U8
    ledger: Ledger
    queue: Queue
    bins: Bins
    X: DenseMatrix
    values: F64  # Flat (index, lane): one block of the node.
    thresholds: F64  # By feature, for those that the node has tried.

    @method
    def varies(self, node: Node, feature: int) -> bool:
        first = self.X.cell(node.rows[0], feature)
        for index in range(1, node.size):
            if differ(first, self.X.cell(node.rows[index], feature)):
                return True
        return False

    @method
    def summarise(self, criterion: Criterion, node: Node) -> Account:
        return summarise_real(criterion, self.ledger, self.scan.sorter, node)

    @method
    def find_split(self, criterion: Criterion, rules: Rules, node: Node, account: Account) -> Split:
        task, best = Task(criterion, self.ledger, node, account), NO_CUT
        tried = choose_features(self.pool, self, node, rules.max_features)
        if is_plain_pair(task) and node.min_weight == 0:
            tried = first_that_varies(self, node, tried)
        for first in range(0, tried.size, LANES):
            if self.cancel[0]:
                return NO_SPLIT
            best = try_block(self, task, tried, first, best)
        if best.gain < 0:
            return NO_SPLIT
        halve_column(self, node, best.feature)
        return as_split(task, self.scan, best)


def allocate_random(
    pool: Pool, X: DenseMatrix, n_rows: int, n_outputs: int, n_channels: int, cancel: U8
) -> RandomSearch:
    return RandomSearch(
        pool=pool,
        scan=allocate_scan(n_rows),
        cancel=cancel,
        ledger=allocate_ledger(n_rows, n_outputs, n_channels),
        queue=allocate_queue(n_rows, n_outputs, n_channels, LANES),
        bins=allocate_bins(0, n_channels),
        X=X,
        values=np.empty(n_rows * LANES),
        thresholds=np.empty(X.n_features),
    )


@inline
def differ(one: float, other: float) -> bool:
    return (one != other) & (not (math.isnan(one) & math.isnan(other)))


@inline
def first_that_varies(search: RandomSearch, node: Node, tried: Tried) -> Tried:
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
def halve_column(search: RandomSearch, node: Node, feature: int) -> None:
    column = search.scan.column
    threshold = column.threshold[0] = search.thresholds[feature]
    for index in range(node.size):
        value = search.X.cell(node.rows[index], feature)
        column.ranks[index] = where(math.isnan(value), MISSING, value > threshold)


@inline
def fetch_values(search: RandomSearch, node: Node, tried: Tried, first: int) -> tuple[Lanes, Lanes]:
    """Fill `values`, and return the least and the greatest that is present in each lane."""
    features = features_of_block(tried, first)
    neighbours = not tried.drawn and first + LANES <= tried.size
    low, high = to_lanes(math.inf, np.float64), to_lanes(-math.inf, np.float64)
    for index in range(node.size):
        row = node.rows[index]
        values = (
            search.X.next_cells(row, first) if neighbours else search.X.chosen_cells(row, features)
        )
        store(search.values, index * LANES, values)
        low, high = minimum(values, low), maximum(values, high)  # They keep the second over NaN.
    return low, high


@inline
def go_right(search: RandomSearch, index: int, thresholds: Lanes, missing_left: Lanes) -> Lanes:
    values = load(search.values, index * LANES)
    return where(missing_left, values > thresholds, negated(values <= thresholds))


@inline
def fill_halves(
    search: RandomSearch, node: Node, line: Line, thresholds: Lanes, missing_left: Lanes
) -> None:
    sums, stride = search.bins.sums, stride_of(_HALVES)
    left_weights = right_weights = lefts = rights = to_lanes(0, np.float64)
    clear(sums, _HALVES, line.width)
    for index in range(node.size):
        right = go_right(search, index, thresholds, missing_left)
        weights = to_lanes(node.weights[index], np.float64)
        if line.n_groups > 1:
            cell = line.groups[index] * stride
            store(sums, cell, load(sums, cell) + where(right, 0, weights))
            store(sums, cell + LANES, load(sums, cell + LANES) + where(right, weights, 0))
        else:
            left_weights += where(right, 0, weights)
            right_weights += where(right, weights, 0)
        if line.width > line.n_groups:
            residuals = to_lanes(line.residuals[index], np.float64)
            lefts += where(right, 0, residuals)
            rights += where(right, residuals, 0)
    if line.n_groups == 1:
        store(sums, 0, left_weights)
        store(sums, LANES, right_weights)
    if line.width > line.n_groups:
        store(sums, line.n_groups * stride, lefts)
        store(sums, line.n_groups * stride + LANES, rights)


@inline
def gains_of_halves(
    search: RandomSearch, task: Task, features: Lanes, thresholds: Lanes, missing_left: Lanes
) -> Lanes:
    node, sides, zero = task.node, search.queue.sides, as_int(0)
    for number in range(task.account.n_lines):
        line = line_of(task.criterion, task.ledger, number)
        fill_halves(search, node, line, thresholds, missing_left)
        score_line(task, line, search.bins, _HALVES, sides)
    if node.min_rows > 1:
        rows = to_lanes(0, np.float64)
        for index in range(node.size):
            rows = where(go_right(search, index, thresholds, missing_left), rows + 1, rows)
        bar_few_rows(node, sides, as_int(LEFT), zero, node.size - rows)
        bar_few_rows(node, sides, as_int(RIGHT), zero, rows)
    return gains_of(task, sides, zero, directions_of(task, features))


@inline
def try_block(search: RandomSearch, task: Task, tried: Tried, first: int, best: Cut) -> Cut:
    """Return the better of `best` and the cuts of the block that begins at slot `first`."""
    node, features = task.node, features_of_block(tried, first)
    low, high = fetch_values(search, node, tried, first)
    thresholds, missing_left = draw_thresholds(node, features, low, high)
    set_at(search.thresholds, features, thresholds)
    if task.criterion.kind == ABSOLUTE_ERROR:
        for lane in range(min(LANES, tried.size - first)):
            feature, goes_left = (
                feature_in(tried, first + lane),
                lane_bits(missing_left) >> lane & 1,
            )
            halve_column(search, node, feature)
            best = scan_halves(
                task, search.scan.column.ranks, search.queue, feature, goes_left == 1, best
            )
        return best
    gains = gains_of_halves(search, task, features, thresholds, missing_left)
    gains = where(lane_numbers() < tried.size - first, gains, -math.inf)
    peak = lane_max(gains)
    bar = max(max(peak, best.gain) - tie_width(task), 0.0)
    if peak < bar:
        return best
    lane = first_in_tie_order(node, tried, first, lane_bits(gains >= bar))
    goes_left = lane_bits(missing_left) >> lane & 1
    return better_cut(task, best, Cut(peak, feature_in(tried, first + lane), 0, goes_left == 1))
