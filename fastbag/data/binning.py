"""Sort and bin each feature for boosting, from its ranks.

The bins only speed up the search for splits, which still tries every threshold.
"""

import numpy as np

from fastbag.data.arrays import readonly_fields, slices
from fastbag.kernels.growing.boosting.histograms import MAX_BINS, BinnedColumns
from fastbag.kernels.layout import I32, I64, LOW_32_BITS, TOP_RANK, Array
from fastbag.kernels.vectors.lanes import LANES
from fastbag.parallel.threads import map_threads

# Each bin takes time in every node, so a small table has fewer (benchmarks/boosting.py).
_BINS_PER_ROOT_OF_ROWS = 3
_STEPS_PER_CELL = 20  # In the unit of `map_threads`.


def bin_columns(X: Array, ranks: I32, keep_ranks: bool, n_jobs: int | None) -> BinnedColumns:
    """Return a dense X in the form that boosting reads, given the result of `rank_columns`."""
    n_rows, n_features = X.shape
    max_bins = min(int(_BINS_PER_ROOT_OF_ROWS * n_rows**0.5), MAX_BINS)
    out = BinnedColumns(
        values=np.empty((n_features, n_rows)),
        order=np.zeros((n_features, n_rows + LANES), np.uint32),
        bins=np.empty((n_rows, n_features), np.uint8),
        n_bins=np.empty(n_features, np.int64),
        bin_starts=np.zeros((n_features, MAX_BINS + 1), np.int64),
        is_mixed=np.zeros((n_features, (MAX_BINS + 1) // 8), np.uint8),
        ranks=ranks if keep_ranks else np.empty(0, np.int32),
    )
    tiles, bins_type = ranks.reshape(-1, n_rows, LANES), out.bins.dtype

    def bin_tile(features: slice) -> None:
        tile = tiles[features.start // LANES].T[: features.stop - features.start]
        keys = (tile & TOP_RANK).astype(np.int64, order="C") << 32 | np.arange(n_rows)
        keys.sort()
        bins = np.empty(keys.shape, bins_type)
        for feature, key, column in zip(range(n_features)[features], keys, bins, strict=True):
            rows, ascending = key & LOW_32_BITS, key >> 32
            starts = _bin_starts(ascending[: ascending.searchsorted(TOP_RANK)], max_bins)
            column[rows] = np.arange(len(starts), dtype=bins_type).repeat(
                np.diff(starts, append=n_rows)
            )
            is_mixed = np.packbits(
                ascending[starts[:-1]] < ascending[starts[1:] - 1], bitorder="little"
            )
            out.order[feature, :n_rows], out.n_bins[feature] = rows, len(starts) - 1
            out.bin_starts[feature, : len(starts)] = starts
            out.is_mixed[feature, : len(is_mixed)] = is_mixed
        out.values[features], out.bins[:, features] = X[:, features].T, bins.T

    map_threads(bin_tile, slices(n_features, LANES), n_jobs, X.size * _STEPS_PER_CELL)
    return readonly_fields(out)


def _bin_starts(ranks: I64, max_bins: int) -> I64:
    """Divide ascending ranks into bins. Return the start of each, and then the number of ranks.

    If there are too many distinct ranks for a bin each, the bins are of about equal size. A rank
    that would fill two bins gets one to itself.
    """
    if not len(ranks) or ranks[-1] < max_bins:
        return ranks.searchsorted(np.arange(ranks.max(initial=-1) + 2))
    quantiles = ranks[np.arange(max_bins) * len(ranks) // max_bins]
    repeated = quantiles[1:][quantiles[1:] == quantiles[:-1]]
    return ranks.searchsorted(np.unique(np.r_[quantiles, repeated + 1, ranks[-1] + 1]))
