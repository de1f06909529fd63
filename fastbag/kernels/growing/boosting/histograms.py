"""The binned features, and the sums over a node's rows in each bin.

A row of weight w, whose residuals are r, has these *statistics*:

COUNT    1
WEIGHT   w
SQUARES  w * r**2, summed over the outputs
SUMS     w * r, for each output in turn

They are padded to groups of four, so that one vector instruction adds a group to a bin.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, subroutine
from fastbag.kernels.layout import F64, I32, I64, U8, U32, as_int
from fastbag.kernels.vectors.lanes import LANES, Lanes, gather, load, store, to_lanes
from fastbag.kernels.vectors.memory import aligned_zeros
from fastbag.kernels.vectors.scans import lane_at

COUNT, WEIGHT, SQUARES, SUMS = range(4)
GROUP = 4
MAX_BINS = 255  # With the bin of missing values, their numbers fit in a byte.
_SCRATCH_STRIDE = (MAX_BINS + 4) * GROUP  # A power of two would map bins to one set of the cache.


class BinnedColumns(NamedTuple):
    """X in the form that boosting reads. All members share it.

    A feature's bins are consecutive parts of its `order`, and equal values share a bin. Missing
    values come last, in one more bin, whose number is `n_bins`.
    """

    values: F64  # (n_features, n_rows)
    order: U32  # (n_features, n_rows + LANES): the rows by ascending value, and then padding.
    bins: U8  # (n_rows, n_features)
    n_bins: I64
    bin_starts: I64  # (n_features, MAX_BINS + 1): the position in `order` at which each bin begins.
    is_mixed: U8  # (n_features, (MAX_BINS + 1) / 8): a bit for each bin that has several values.
    ranks: I32  # As in `RankTiles`. It is empty unless some features are categorical.


class HistogramWorkspace(NamedTuple):
    """One thread's memory for the histograms of one tree.

    A tree's features are numbered by *slot*. The histograms are cumulative: item b of one is the
    sum of a statistic over the bins before b.
    """

    features: I64  # All features and some padding. The first are the tree's, one for each slot.
    statistics: F64  # (n_groups, n_rows, GROUP). Only the rows of the tree's sample are written.
    histograms: F64  # (n_pending_nodes, n_slots, n_groups * GROUP, padded number of bins)
    scratch: F64  # The plain histograms of one pass. It is all zero between passes.


def allocate_histograms(
    X: BinnedColumns, n_slots: int, n_outputs: int, n_pending: int
) -> HistogramWorkspace:
    (n_features, n_rows), n_groups = X.values.shape, -(-(SUMS + n_outputs) // GROUP)
    length = (int(X.n_bins.max()) // LANES + 2) * LANES
    return HistogramWorkspace(
        features=np.append(np.arange(n_features), [0] * LANES),
        statistics=aligned_zeros(n_groups, n_rows, GROUP),
        histograms=aligned_zeros(n_pending, n_slots, n_groups * GROUP, length),
        scratch=aligned_zeros(LANES * _SCRATCH_STRIDE),
    )


@inline
def add_rows(
    X: BinnedColumns, rows: U32, features: Lanes, n_features: int, statistics: F64, out: F64
) -> None:
    """Add one group of statistics to the bins of four or eight features.

    Consecutive rows often share a bin, and the second addition must then wait for the first. The
    other features fill that time. All of a row's bins are read first, so that no read waits too.
    """
    bins, width = X.bins.reshape(-1), np.uint64(X.bins.shape[1])
    for row in rows:
        of_row, amounts = (
            gather(bins[row * width :], features),
            load(statistics, as_int(row) * GROUP, 4),
        )
        for k in range(n_features):
            at = as_int(lane_at(of_row, k)) * GROUP + k * _SCRATCH_STRIDE
            store(out, at, load(out, at, 4) + amounts)


@inline
def accumulate(plain: F64, n_bins: int, out: F64) -> None:
    """Write the cumulative sums of a plain histogram to the four rows of `out`."""
    first, second, third, fourth = out[0], out[1], out[2], out[3]
    a = b = c = d = 0.0
    for k in range(n_bins):
        at, after = np.uint64(k * GROUP), np.uint64(k + 1)
        a, b = a + plain[at], b + plain[at + np.uint64(1)]
        c, d = c + plain[at + np.uint64(2)], d + plain[at + np.uint64(3)]
        first[after], second[after], third[after], fourth[after] = a, b, c, d


@subroutine
def build_histograms(X: BinnedColumns, rows: U32, work: HistogramWorkspace, out: F64) -> None:
    """Write the histograms of some rows to `out`, which is an item of `work.histograms`."""
    for first in range(0, len(out), LANES):
        features, count = load(work.features, first), min(len(out) - first, LANES)
        n_added = LANES if count > LANES // 2 else LANES // 2
        for group in range(len(work.statistics)):
            if n_added == LANES:  # With a constant, the loop over the features is unrolled.
                add_rows(X, rows, features, as_int(LANES), work.statistics[group], work.scratch)
            else:
                add_rows(
                    X, rows, features, as_int(LANES // 2), work.statistics[group], work.scratch
                )
            for k in range(n_added):
                plain, n_bins = (
                    work.scratch[k * _SCRATCH_STRIDE :],
                    X.n_bins[work.features[first + k]] + 1,
                )
                if k < count:
                    accumulate(plain, n_bins, out[first + k, group * GROUP :])
                for at in range(0, n_bins * GROUP, LANES):
                    store(plain, at, to_lanes(0, np.float64))


@inline
def subtract_histograms(X: BinnedColumns, features: I64, part: F64, whole: F64) -> None:
    """Turn a parent's histograms into those of one child, given those of the other."""
    for slot in range(len(whole)):
        for statistic in range(whole.shape[1]):
            minuend, subtrahend = whole[slot, statistic], part[slot, statistic]
            for at in range(0, X.n_bins[features[slot]] + 2, LANES):
                store(minuend, at, load(minuend, at) - load(subtrahend, at))
