"""Copy a subtree's rows into small tiles of their own.

The rows of a deep node are scattered over the whole table, so each read of their ranks misses the
cache and the address translation buffer. After one copy, all levels below read from a megabyte.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.summary import Criterion
from fastbag.kernels.jit import inline
from fastbag.kernels.layout import EVERY_COLUMN, I32, NO_LEAF_LIMIT, U32, GrowthRules, RankTiles
from fastbag.kernels.vectors.lanes import LANES, load, store
from fastbag.kernels.vectors.memory import aligned

COMPACT_RANKS = 1 << 18
# A copy pays only if its nodes read enough of it (benchmarks/test_scale.py).
_MIN_ROWS = 32
_MIN_LEVELS = 3
_MAX_COLUMNS_PER_TRIED = 16


class Compact(NamedTuple):
    """The copy of one subtree."""

    ranks: I32
    frozen_ranks: I32  # The same memory, read-only as `RankTiles` holds it.
    rows: U32  # By row of the copy: its row in X.


def allocate_compact() -> Compact:
    ranks = aligned(COMPACT_RANKS, np.int32)
    frozen_ranks = ranks.view()
    frozen_ranks.flags.writeable = False
    return Compact(ranks, frozen_ranks, np.empty(COMPACT_RANKS // LANES, np.uint32))


@inline
def most_rows_to_compact(tiles: RankTiles, rules: GrowthRules, criterion: Criterion) -> int:
    """Return the size of the largest node to copy, or 0 if no copy would pay."""
    width = len(tiles.ranks) // tiles.n_rows
    tried = width if rules.max_features == EVERY_COLUMN else rules.max_features
    pays = width <= _MAX_COLUMNS_PER_TRIED * tried and len(tiles.ranks) > 2 * COMPACT_RANKS
    pays &= rules.max_leaves == NO_LEAF_LIMIT  # Best first, many subtrees are under way at once.
    # Later outputs and the targets' ranks are looked up by row, so rows must keep their numbers.
    by_row = criterion.targets.shape[1] > 1 or len(criterion.target_ranks) > 0
    return COMPACT_RANKS // width if pays and not by_row else 0


@inline
def is_worth_compacting(size: int, levels_left: int, most_rows: int) -> bool:
    return _MIN_ROWS <= size <= most_rows and levels_left >= _MIN_LEVELS


@inline
def compact_rows(compact: Compact, tiles: RankTiles, rows: U32, size: int) -> RankTiles:
    """Copy the ranks of the first `size` rows, and number those rows from 0."""
    for tile in range(len(tiles.ranks) // (tiles.n_rows * LANES)):
        for index in range(size):
            ranks = load(tiles.ranks, (tile * tiles.n_rows + rows[index]) * LANES)
            store(compact.ranks, (tile * size + index) * LANES, ranks)
    for index in range(size):
        compact.rows[index] = rows[index]
        rows[index] = index
    return RankTiles(compact.frozen_ranks, size, tiles.n_features)
