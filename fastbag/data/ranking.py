"""Replace each dense feature's values by their ranks, once for all trees.

The ranks are dense: equal values share a rank, and no rank is skipped. Splitters then compare small
integers rather than floats.
"""

from collections.abc import Sequence

import numpy as np

from fastbag.data.arrays import infinity_error, readonly, readonly_fields, slices
from fastbag.kernels.layout import I32, I64, Array, RankTiles
from fastbag.kernels.matrix import DenseMatrix
from fastbag.kernels.ranking.keys import pack_keys, write_ranks
from fastbag.kernels.ranking.rank_rows import (
    FEATURES_PER_LOAD,
    MAX_CELLS,
    MAX_DISTINCT_VALUES,
    RankRows,
    fill_rank_rows,
    find_max_ranks,
)
from fastbag.kernels.splitters.level_table import Categories
from fastbag.kernels.vectors.lanes import LANES
from fastbag.kernels.vectors.memory import aligned_empty
from fastbag.parallel.memory import n_jobs_within_memory
from fastbag.parallel.threads import map_threads

# X is row-major, so a task reads a cache line from every row. Several columns share that cost.
_CELLS_PER_TASK = 1 << 19
_CELLS_PER_BLOCK = 1 << 17
_STEPS_PER_CELL = 10  # In the unit of `map_threads`.
_BYTES_PER_CELL = 12  # An int64 key and an int32 tail.


def rank_columns(X: Array, n_jobs: int | None) -> I32:
    """Return the ranks of a matrix from `as_matrix`, or raise if it contains infinity.

    The result is a flattened array of shape (n_tiles, n_rows, LANES), where a tile holds `LANES`
    consecutive features. NaN gets the rank `MISSING`.

    NumPy's vectorised sort of integers is far faster than its argsort. So each value becomes an
    integer key that sorts like it, with the lowest bits replaced by its row. The replaced bits are
    its *tail*. Values that differ only in their tails can come out in the wrong order, and their
    column is then sorted again.
    """
    n_rows, n_features = X.shape
    n_tiles = (n_features + LANES - 1) // LANES
    ranks = aligned_empty(n_tiles * n_rows * LANES, np.int32)
    ranks[-LANES * n_rows :] = 0  # The last tile may have unused lanes.
    row_mask = (1 << n_rows.bit_length()) - 1

    def rank(columns: slice) -> None:
        keys: I64 = np.empty((columns.stop - columns.start, n_rows), np.int64)
        tails: I32 = np.empty(keys.shape, np.int32)
        has_infinity, keys_suffice = pack_keys(X, columns.start, row_mask, keys, tails)
        if has_infinity:
            raise infinity_error(columns.start + np.isinf(X[:, columns]).any(axis=0).argmax())
        keys.sort()
        for feature, (key, tail) in enumerate(zip(keys, tails, strict=True), columns.start):
            if not write_ranks(key, tail[:0] if keys_suffice else tail, row_mask, feature, ranks):
                # The stable sort is fast on input that is nearly in order.
                order = np.argsort((key & ~row_mask) | tail[key & row_mask], kind="stable")
                write_ranks(key[order], tail, row_mask, feature, ranks)

    n_jobs = n_jobs_within_memory(n_jobs, n_rows * _BYTES_PER_CELL)
    columns_per_task = max(min(_CELLS_PER_TASK // n_rows, n_features // (2 * n_jobs)), 1)
    map_threads(rank, slices(n_features, columns_per_task), n_jobs, X.size * _STEPS_PER_CELL)
    return readonly(ranks)


def list_categories(X: Array, tiles: RankTiles, features: Sequence[int]) -> Categories:
    """Return the distinct values of some features, which must be in ascending order."""
    ranks, parts = tiles.ranks.reshape(-1, tiles.n_rows, LANES), []
    sizes = np.zeros(tiles.n_features + 1, np.int64)
    for feature in features:
        levels = ranks[feature // LANES, :, feature % LANES] + np.intp(1)
        values = np.full(levels.max() + 1, np.nan)
        values[levels] = X[:, feature]
        parts.append(values + 0.0)  # Adding zero turns -0.0 into 0.0.
        sizes[feature + 1] = len(values)
    return readonly_fields(Categories(np.concatenate(parts), sizes.cumsum()))


def as_rank_rows(tiles: RankTiles, X: DenseMatrix, n_jobs: int | None) -> RankRows | None:
    """Return the ranks row by row in 16 bits, or None if a feature has too many distinct values."""
    if len(tiles.ranks) > MAX_CELLS:
        return None
    stride = len(tiles.ranks) // tiles.n_rows
    max_ranks = np.empty(stride, np.int32)
    find_max_ranks(tiles, max_ranks)
    if max_ranks.max() >= MAX_DISTINCT_VALUES:
        return None
    starts = np.append(0, np.cumsum(max_ranks[: tiles.n_features] + 2))  # With NaN's place.
    ranks = aligned_empty(len(tiles.ranks) + 2 * FEATURES_PER_LOAD, np.uint16)
    table = RankRows(ranks, stride, np.full(starts[-1], np.nan), starts)
    blocks = slices(tiles.n_rows, max(_CELLS_PER_BLOCK // stride, 1))
    map_threads(
        lambda rows: fill_rank_rows(tiles, X, rows.start, rows.stop, table),
        blocks,
        n_jobs,
        len(ranks),
    )
    return readonly_fields(table)
