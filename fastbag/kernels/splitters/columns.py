"""Copy a node's ranks out of the tiles, for one feature or for a block of eight."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline
from fastbag.kernels.layout import F64, I32, I64, MISSING, TOP_RANK, U8, Node
from fastbag.kernels.splitters.features import FeatureSubset, column_start
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where


class NodeColumn(NamedTuple):
    """One feature of the current node. A splitter leaves the winning feature here for the grower.

    All fields but `ranks` have one element. After a random split, the ranks are 0 for values up to
    the threshold and 1 for those above it.
    """

    ranks: I32  # By index.
    feature: I64  # The feature that was last fetched, or `NO_FEATURE`.
    threshold: F64  # Of a random split.
    close_sides: U8  # Of a random split, as in `TreeNodes`.
    middle_value: F64  # Of a constrained split: the midpoint of its sides' predictions.


def allocate_column(n_rows: int) -> NodeColumn:
    return NodeColumn(
        ranks=np.empty(n_rows + LANES, np.int32),
        feature=np.empty(1, np.int64),
        threshold=np.zeros(1),
        close_sides=np.zeros(1, np.uint8),
        middle_value=np.zeros(1),
    )


@inline
def fetch_block(
    node: Node, subset: FeatureSubset, first: int, out: I32, offset: int
) -> tuple[Lanes, Lanes, int]:
    """Copy the node's ranks in the block that begins at slot `first` to `out[offset:]`.

    The copy has shape (index, lane). The result is the minimum and the maximum present rank in each
    lane, and a bit mask of the lanes with missing values. Lanes past the last feature are constant.
    """
    tiles = node.tiles
    low = to_lanes(TOP_RANK, np.int32)
    high = to_lanes(MISSING, np.int32)
    signs = to_lanes(0, np.int32)
    n_used = subset.size - first if subset.drawn else 0
    used = simd.lane_numbers() < n_used
    origins = column_start(tiles, where(used, to_lanes(load(subset.features, first), np.int64), 0))
    for index in range(node.size):
        row = node.rows[index]
        if n_used > LANES // 2:
            ranks = where(used, simd.gather(tiles.ranks[row * LANES :], origins), 0)
        elif subset.drawn:
            ranks = where(used, simd.gather_half(tiles.ranks[row * LANES :], origins), 0)
        else:
            ranks = load(tiles.ranks, first * tiles.n_rows + row * LANES)
        store(out, offset + index * LANES, ranks)
        low = simd.minimum(low, ranks & TOP_RANK)
        high = simd.maximum(high, ranks)
        signs |= ranks
    return low, high, simd.mask_to_bits(signs < 0)


@inline
def fetch_column(node: Node, feature: int, out: NodeColumn) -> bool:
    """Copy the node's ranks in one feature to `out`, and return whether any is missing."""
    column = node.tiles.ranks[column_start(node.tiles, feature) :]
    signs = 0
    for index in range(node.size):
        rank = column[node.rows[index] * LANES]
        out.ranks[index] = rank
        signs |= rank
    out.feature[0] = feature
    return signs < 0


@inline
def copy_lane(block: I32, size: int, feature: int, out: NodeColumn) -> bool:
    """Do as `fetch_column` does, from a fetched block that is sliced to begin at the lane."""
    signs = 0
    for index in range(size):
        out.ranks[index] = rank = block[np.uint32(index * LANES)]
        signs |= rank
    out.feature[0] = feature
    return signs < 0
