"""Find a node's best split from floating-point sums and dense ranks.

Histograms give the gains at the edges of bins, and bounds on the gains inside them. Only the
windows of bins that could hold a better split are then sorted and scanned.
"""

from typing import NamedTuple

from fastbag.kernels.criteria.float_sums import FloatSums
from fastbag.kernels.criteria.row_statistics import FloatSummary
from fastbag.kernels.criteria.summary import ABSOLUTE_ERROR, Criterion
from fastbag.kernels.jit import inline, with_methods
from fastbag.kernels.layout import NO_SPLIT, U8, GrowthRules, Node, Split, as_int
from fastbag.kernels.splitters.columns import fetch_column
from fastbag.kernels.splitters.features import (
    NO_FEATURE,
    FeaturePool,
    FeatureSubset,
    choose_features,
    feature_in,
)
from fastbag.kernels.splitters.floating.bounds import FloatBounds, min_useful_bound, search_block
from fastbag.kernels.splitters.floating.gains import (
    NO_POINT,
    NodeContext,
    SideScores,
    SplitPoint,
    as_split,
    is_unconstrained_pair,
)
from fastbag.kernels.splitters.floating.histogram import MAX_SUMS_PER_BIN, float_bin_bits
from fastbag.kernels.splitters.floating.scan import RowSequence, scan_window
from fastbag.kernels.splitters.floating.sets import scan_set
from fastbag.kernels.splitters.level_table import (
    LevelTable,
    count_levels,
    has_categories,
    set_aside_categorical,
    write_sides,
)
from fastbag.kernels.splitters.two_rows import split_two_rows, tie_winner
from fastbag.kernels.splitters.window import MAX_RANK, ScanBuffers, Window, full_window
from fastbag.kernels.vectors.lanes import LANES


@with_methods
class FloatSplitter(NamedTuple):
    """The `Splitter` for best splits by floating-point sums on dense X."""

    pool: FeaturePool
    scan: ScanBuffers
    cancel: U8
    sums: FloatSums
    sides: SideScores
    sequence: RowSequence
    bounds: FloatBounds

    def find_split(
        self,
        criterion: Criterion,
        rules: GrowthRules,
        node: Node,
        summary: FloatSummary,
        levels: LevelTable,
    ) -> Split:
        ctx = NodeContext(criterion, self.sums.row_stats, node, summary, self.sides)
        column = self.scan.column
        subset = choose_features(self.pool, None, node, rules.max_features)
        n_categorical = as_int(0)
        if has_categories(levels):
            if is_unconstrained_pair(ctx):  # Only the feature that wins the tie needs a search.
                subset = tie_winner(node, subset, self.pool.varying)
            subset, n_categorical = set_aside_categorical(levels, subset, self.pool.varying)
        if is_unconstrained_pair(ctx) and not n_categorical:
            split = split_two_rows(node, summary.loss, subset)
            fetch_column(node, split.feature, column)
            return split
        column.feature[0] = NO_FEATURE
        best = find_best_point(self, ctx, subset, rules.screen)
        for feature in levels.features[:n_categorical]:
            column.feature[0] = NO_FEATURE
            best = scan_set(levels, ctx, self.scan, self.sequence, as_int(feature), best)
        if best.gain < 0:
            return NO_SPLIT
        if count_levels(levels, best.feature):
            write_sides(levels, node, best.feature, column.ranks)
        elif column.feature[0] != best.feature:
            fetch_column(node, best.feature, column)
        return as_split(ctx, self.scan, best)


@inline
def find_best_point(
    splitter: FloatSplitter, ctx: NodeContext, subset: FeatureSubset, screen: bool
) -> SplitPoint:
    """Screen all features with histograms, then scan the windows that remain.

    Every feature is sorted in full for absolute error, which has no sums, and where there are too
    many classes for a histogram.
    """
    bounds, node = splitter.bounds, ctx.node
    n_sums = 0  # The most that any output has in one bin.
    for active in range(ctx.summary.n_active):
        n_sums = max(n_sums, ctx.row_stats.starts[active + 1] - ctx.row_stats.starts[active])
    screen &= ctx.criterion.kind != ABSOLUTE_ERROR and n_sums <= MAX_SUMS_PER_BIN
    best, bin_bits = NO_POINT, float_bin_bits(node.size, n_sums)
    for first in range(0, subset.size if screen else 0, LANES):
        if splitter.cancel[0]:
            return NO_POINT
        best = search_block(ctx, bounds, subset, first, bin_bits, best)
    for slot in range(subset.size):
        if splitter.cancel[0] or (screen and bounds.max_bounds[slot] < min_useful_bound(ctx, best)):
            continue
        feature = feature_in(subset, slot)
        window = full_window(feature, fetch_column(node, feature, splitter.scan.column))
        if screen:
            low, high = as_int(bounds.lows[slot]), min(bounds.highs[slot], MAX_RANK)
            window = Window(feature, low, high, window.has_missing)
        best = scan_window(ctx, splitter.scan, splitter.sequence, window, best)
    return best
