"""Turn each column into dense ranks, once for all trees."""

from typing import Any

import numpy as np

from fastbag.data.arrays import infinity_in, readonly, slices
from fastbag.kernels.layout import I32, Array
from fastbag.kernels.ranking.keys import pack_keys, write_ranks
from fastbag.kernels.vectors.lanes import LANES
from fastbag.kernels.vectors.memory import aligned
from fastbag.parallel.memory import affordable_jobs
from fastbag.parallel.threads import map_threads

# Each task reads the cache lines of all rows, so it takes several columns.
_CELLS_PER_TASK = 1 << 19
_STEPS_PER_CELL = 10
_BYTES_PER_CELL = 12  # Its key and its tail.


def rank_columns(X: Array, n_jobs: int | None) -> I32:
    """Return the ranks of a matrix from `as_matrix`, as flat tiles."""
    n_rows, n_features = X.shape
    ranks = aligned(-(-n_features // LANES) * LANES * n_rows, np.int32)
    ranks[-LANES * n_rows :] = 0  # The last tile's spare lanes.
    row_mask = (1 << n_rows.bit_length()) - 1

    def rank(columns: slice) -> None:
        keys: Any = np.empty((columns.stop - columns.start, n_rows), np.int64)
        tails: Any = np.empty(keys.shape, np.int32)
        infinite, complete = pack_keys(X, columns.start, row_mask, keys, tails)
        if infinite:
            raise infinity_in(columns.start + np.isinf(X[:, columns]).any(axis=0).argmax())
        keys.sort()  # NumPy's sort of plain integers is vectorised; its argsort is far slower.
        for feature, (order, tail) in enumerate(zip(keys, tails, strict=True), columns.start):
            if not write_ranks(order, tail[:0] if complete else tail, row_mask, feature, ranks):
                # The stable sort is quick on input that is nearly in order.
                whole = (order & ~row_mask) | tail[order & row_mask]
                write_ranks(order[np.argsort(whole, kind="stable")], tail, row_mask, feature, ranks)

    n_jobs = affordable_jobs(n_jobs, n_rows * _BYTES_PER_CELL)
    share = n_features // (2 * n_jobs)
    tasks = slices(n_features, max(min(_CELLS_PER_TASK // n_rows, share), 1))
    map_threads(rank, tasks, n_jobs, X.size * _STEPS_PER_CELL)
    return readonly(ranks)
