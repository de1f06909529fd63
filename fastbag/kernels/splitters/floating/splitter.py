"""Find a node's best split from real sums and dense ranks."""

from typing import NamedTuple

from fastbag.kernels.criteria.float_sums import summarise_real
from fastbag.kernels.criteria.row_statistics import (
    NodeStatistics,
    RowStatistics,
    Task,
    allocate_ledger,
)
from fastbag.kernels.criteria.summary import ABSOLUTE_ERROR, Criterion
from fastbag.kernels.jit import inline, with_methods
from fastbag.kernels.layout import NO_SPLIT, U8, GrowthRules, Node, Split, as_int
from fastbag.kernels.splitters.features import (
    NO_FEATURE,
    Pool,
    Tried,
    choose_features,
    feature_in,
    fetch_column,
    ranks_vary,
)
from fastbag.kernels.splitters.floating.bounds import (
    MAX_WIDTH,
    Blocks,
    allocate_blocks,
    choose_bin_bits,
    least_to_matter,
    search_block,
)
from fastbag.kernels.splitters.floating.gains import NO_CUT, Cut, as_split, is_plain_pair
from fastbag.kernels.splitters.floating.histogram import MAX_BINS
from fastbag.kernels.splitters.floating.scan import Queue, allocate_queue
from fastbag.kernels.splitters.floating.windows import HIGHEST_RANK, scan_window, whole_window
from fastbag.kernels.splitters.two_rows import split_pair
from fastbag.kernels.splitters.window import Scan, Window, allocate_scan
from fastbag.kernels.vectors.lanes import LANES


@with_methods
class FloatSplitter(NamedTuple):
    """The search, and the working memory of each of its stages."""

    pool: Pool
    scan: Scan
    cancel: U8
    ledger: RowStatistics
    queue: Queue
    blocks: Blocks

    def varies(self, node: Node, feature: int) -> bool:
        return ranks_vary(node, feature)

    def summarise(self, criterion: Criterion, node: Node) -> NodeStatistics:
        return summarise_real(criterion, self.ledger, self.scan.sorter, node)

    def find_split(
        self, criterion: Criterion, rules: GrowthRules, node: Node, account: NodeStatistics
    ) -> Split:
        task, column = Task(criterion, self.ledger, node, account), self.scan.column
        tried = choose_features(self.pool, self, node, rules.max_features)
        if is_plain_pair(task):
            split = split_pair(node, account.loss, tried)
            fetch_column(node, split.feature, column)
            return split
        column.feature[0] = NO_FEATURE
        best = best_cut(self, task, tried, rules.screen)
        if best.gain < 0:
            return NO_SPLIT
        if column.feature[0] != best.feature:
            fetch_column(node, best.feature, column)
        return as_split(task, self.scan, best)


def allocate_real(
    pool: Pool, n_rows: int, n_outputs: int, n_channels: int, cancel: U8
) -> FloatSplitter:
    return FloatSplitter(
        pool=pool,
        scan=allocate_scan(n_rows),
        cancel=cancel,
        ledger=allocate_ledger(n_rows, n_outputs, n_channels),
        queue=allocate_queue(n_rows, n_outputs, n_channels, (MAX_BINS + 1) * LANES),
        blocks=allocate_blocks(n_rows, n_channels, len(pool.varying)),
    )


@inline
def widest_line(task: Task) -> int:
    width = 0
    for number in range(task.account.n_lines):
        width = max(width, task.ledger.starts[number + 1] - task.ledger.starts[number])
    return width


@inline
def best_cut(search: FloatSplitter, task: Task, tried: Tried, screen: bool) -> Cut:
    """Bin all features, and sort the windows that remain. Without bins, sort all of each."""
    blocks, node, width = search.blocks, task.node, widest_line(task)
    screen &= task.criterion.kind != ABSOLUTE_ERROR and width <= MAX_WIDTH
    best, bin_bits = NO_CUT, choose_bin_bits(node.size, width)
    for first in range(0, tried.size * screen, LANES):
        if search.cancel[0]:
            return NO_CUT
        best = search_block(task, blocks, search.queue.sides, tried, first, bin_bits, best)
    for slot in range(tried.size):
        if search.cancel[0] or (screen and blocks.peaks[slot] < least_to_matter(task, best)):
            continue
        feature = feature_in(tried, slot)
        window = whole_window(feature, fetch_column(node, feature, search.scan.column))
        if screen:
            low, high = as_int(blocks.lows[slot]), min(blocks.highs[slot], HIGHEST_RANK)
            window = Window(feature, low, high, window.has_missing)
        best = scan_window(task, search.scan, search.queue, window, best)
    return best
