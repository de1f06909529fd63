"""Copy the ranks of a subtree's rows into small tiles of their own, for cache locality.

The rows of a deep node are scattered over the whole table, so each read of their ranks misses the
cache and the translation lookaside buffer. After one copy, all the levels below it read from a
single megabyte.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.summary import Criterion
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import ALL_FEATURES, I32, NO_LEAF_LIMIT, U32, GrowthRules, RankTiles
from fastbag.kernels.vectors.lanes import LANES, load, store
from fastbag.kernels.vectors.memory import aligned_empty

COMPACT_RANKS = 1 << 18  # The capacity of the copy: a megabyte of int32.
# A copy pays off only if the subtree reads enough of it (benchmarks/test_scale.py).
_MIN_ROWS = 32
_MIN_LEVELS = 3
_MAX_FEATURES_PER_TRIED = 16


class CompactTiles(NamedTuple):
    """The buffer for the ranks of one subtree."""

    ranks: I32
    readonly_ranks: I32  # A view of `ranks`, with the type that `RankTiles` holds.
    rows: U32  # By row of the copy: its row in X.


def allocate_compact() -> CompactTiles:
    ranks = aligned_empty(COMPACT_RANKS, np.int32)
    readonly_ranks = ranks.view()
    readonly_ranks.flags.writeable = False
    return CompactTiles(ranks, readonly_ranks, np.empty(COMPACT_RANKS // LANES, np.uint32))


@inline
def max_rows_to_compact(tiles: RankTiles, rules: GrowthRules, criterion: Criterion) -> int:
    """Return the size of the largest node to copy, or 0 if no copy would pay off."""
    n_padded = len(tiles.ranks) // tiles.n_rows
    n_tried = n_padded if rules.max_features == ALL_FEATURES else rules.max_features
    pays = n_padded <= _MAX_FEATURES_PER_TRIED * n_tried and len(tiles.ranks) > 2 * COMPACT_RANKS
    pays &= rules.max_leaves == NO_LEAF_LIMIT  # Best-first growth interleaves many subtrees.
    # A copy would change the row numbers, by which further outputs, target ranks and the values
    # for random splits are looked up.
    by_row = criterion.targets.shape[1] > 1 or len(criterion.target_ranks) > 0 or rules.random
    return COMPACT_RANKS // n_padded if pays and not by_row else 0


@inline
def is_worth_compacting(size: int, levels_left: int, max_rows: int) -> bool:
    return _MIN_ROWS <= size <= max_rows and levels_left >= _MIN_LEVELS


@inline
def compact_rows(compact: CompactTiles, tiles: RankTiles, rows: U32, size: int) -> RankTiles:
    """Copy the ranks of the first `size` of `rows`, and return them as tiles.

    `rows` is renumbered in place from 0, and `compact.rows` records the original numbers.
    """
    for tile in range(len(tiles.ranks) // (tiles.n_rows * LANES)):
        for index in range(size):
            ranks = load(tiles.ranks, (tile * tiles.n_rows + rows[index]) * LANES)
            store(compact.ranks, (tile * size + index) * LANES, ranks)
    for index in range(size):
        compact.rows[index] = rows[index]
        rows[index] = index
    return RankTiles(compact.readonly_ranks, size, tiles.n_features)
