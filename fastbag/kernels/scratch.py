"""Size the working memory that the grower indexes without checks."""

import numpy as np

from fastbag.kernels import histogram, pairwise
from fastbag.kernels.compact import COMPACT_RANKS
from fastbag.kernels.lanes import LANES
from fastbag.kernels.layout import PENDING, U8, Rules, Scratch
from fastbag.kernels.scan import SUM_ROWS
from fastbag.kernels.sorting import BUCKETS


def allocate_scratch(
    rules: Rules, bag_size: int, n_features: int, pool_size: int, width: int, cancel: U8
) -> Scratch:
    """Return memory for trees with at most `bag_size` distinct rows and `width` values a node."""
    rows = bag_size + LANES
    slots = -(-max(n_features, pool_size) // LANES) * LANES + LANES
    pairwise_ranks = slots * (pairwise.MAX_ROWS + pairwise.PIVOTS)
    compact_ranks = np.empty(COMPACT_RANKS, np.int32)
    compact_view = compact_ranks.view()
    compact_view.flags.writeable = False
    return Scratch(
        rows=np.zeros(2 * rows, np.uint32),
        weights=np.zeros(2 * rows),  # Vectors convert the spare weights, so they must be numbers.
        targets=np.empty(2 * rows),
        residuals=np.empty(rows),
        amounts=np.empty(rows, np.int64),
        slots=np.empty(rows, np.int32),
        column=np.empty(rows, np.int32),
        indices=np.empty(rows + 2 * LANES, np.int32),
        block=np.empty(max(rows * LANES, pairwise_ranks), np.int32),
        members=np.empty(rows, np.int64),
        spare=np.empty(rows, np.int64),
        pool=np.empty(pool_size, np.uint32),
        swaps=np.empty(2 * pool_size, np.uint32),
        tried=np.empty(slots, np.uint32),
        constant_until=np.empty(n_features, np.uint32),
        lows=np.empty(slots, np.int32),
        shifts=np.empty(slots, np.int32),
        bin_counts=np.empty(slots, np.int32),
        peaks=np.empty(slots, np.float32),
        bounds=np.empty(max(slots * histogram.MAX_BINS, pairwise_ranks), np.float32),
        class_totals=np.empty(width + LANES),
        labels=np.empty(width + LANES, np.int32),
        class_slots=np.empty(width, np.int32),
        shares=np.empty(width, np.float32),
        class_sums=np.empty(width * LANES, np.int32),
        sums=np.empty((SUM_ROWS, width + 2)),
        fetched=np.empty(1, np.int64),
        compact_ranks=compact_ranks,
        compact_view=compact_view,
        compact_rows=np.empty(COMPACT_RANKS // LANES, np.uint32),
        histogram=np.empty(histogram.HISTOGRAM_CELLS, np.int64),
        buckets=np.empty(BUCKETS, np.uint32),
        pending=np.empty(min(bag_size, rules.max_depth) + 2, PENDING),
        cancel=cancel,
    )
