"""Size the working memory that the grower indexes without checks."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.classes import allocate_classes
from fastbag.kernels.growing.bag import Bag, allocate_bag
from fastbag.kernels.growing.compact import Compact, allocate_compact
from fastbag.kernels.layout import F64, U8, Array, Classes, Tiles
from fastbag.kernels.search.methods import Search, allocate_search
from fastbag.kernels.vectors.lanes import LANES

# A node that waits to be grown: its `number` in the tree, and the rest as in `Node`.
_PENDING = np.dtype(
    [("key", np.uint64), *((name, np.uint32) for name in ("number", "first", "size", "depth"))],
    align=True,
)


class Scratch(NamedTuple):
    """One thread's working memory, by stage."""

    bag: Bag
    pending: Array  # A stack.
    compact: Compact
    residuals: F64  # These two are lent to each `Node`.
    classes: Classes
    search: Search


def allocate_scratch(
    tiles: Tiles, max_depth: int, pool_size: int, n_channels: int, cancel: U8
) -> Scratch:
    """Return memory for trees that each may use `pool_size` features."""
    n_rows = tiles.n_rows
    return Scratch(
        bag=allocate_bag(n_rows),
        pending=np.empty(min(n_rows, max_depth) + 2, _PENDING),
        compact=allocate_compact(),
        residuals=np.empty(n_rows + LANES),
        classes=allocate_classes(n_channels),
        search=allocate_search(n_rows, tiles.n_features, pool_size, n_channels, cancel),
    )
