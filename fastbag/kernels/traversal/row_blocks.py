"""A block of consecutive rows of X, from which a traversal reads a vector of cells at a time.

The dense and the sparse form have the same methods:

rows_from(first)                  The block without its rows before `first`.
index_cells(rows, features)       An index for each of eight cells, in the block's own convention.
load_cells(rows, tests, indices, first)
                                  The eight cells whose rows, nodes' tests and indices are stored in
                                  those arrays, from position `first` on.
load_column(first, feature)       One feature of eight consecutive rows.
preload_strip(first, count, n_rows)
                                  Load `count` rows into the cache, if that pays for `n_rows` rows.
begin_tree(tree, depth, n_rows)   Prepare `begin_strip` for a tree. Return the number of levels that
                                  it will spare every row.
begin_strip(tree, n_levels, first, count, nodes)
                                  Write the nodes from which `count` rows, from row `first` on, are
                                  to be traversed. A block that can be read by columns has a faster
                                  way down the top of a tree. Any other starts at the root.

The indices pass through an array because loading them one by one from memory is faster than
extracting them from a vector register. Cells are always returned as float64.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, kernel, tuple_like, with_methods
from fastbag.kernels.layout import U32, Array
from fastbag.kernels.matrix import SparseMatrix
from fastbag.kernels.traversal.preloading import are_rows_worth_preloading, preload
from fastbag.kernels.traversal.top_levels import TOP_LEVELS, descend_top, list_top_nodes
from fastbag.kernels.traversal.zero_paths import ZeroPaths, follow_zero_paths
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import (
    LANES,
    Lanes,
    gather,
    lane_numbers,
    load,
    store,
    to_lanes,
    where,
)

BLOOM_FILTER_WORDS = 64
_WORD_SHIFT = 5  # A word has 32 bits.


@with_methods
class DenseBlock(NamedTuple):
    """Rows of dense X, flattened. A cell's index is its position in `cells`.

    A row-major block has a `feature_stride` of 1. A column-major block has a `row_stride` of 1, and
    `COLUMN_LANES` spare cells at the end, which a load of its last rows may read.
    """

    cells: Array
    n_features: int
    row_stride: int
    feature_stride: int
    top_nodes: U32  # A workspace for `top_levels.py`.

    def rows_from(self, first: int) -> "DenseBlock":
        cells, n_features, row_stride, feature_stride, top_nodes = self
        cells = cells[first * row_stride :]
        return tuple_like(self, (cells, n_features, row_stride, feature_stride, top_nodes))

    def index_cells(self, rows: Lanes, features: Lanes) -> Lanes:
        return rows * self.row_stride + features * self.feature_stride

    def load_cells(self, rows: U32, tests: U32, indices: U32, first: int) -> Lanes:
        return to_lanes(gather(self.cells, load(indices, first)), np.float64)

    def load_column(self, first: int, feature: int) -> Lanes:
        start = first * self.row_stride + feature * self.feature_stride
        cells = self.cells[np.uint64(start) :]
        return to_lanes(gather(cells, lane_numbers() * self.row_stride), np.float64)

    def preload_strip(self, first: int, count: int, n_rows: int) -> None:
        if not are_rows_worth_preloading(n_rows, self.n_features * self.cells.itemsize):
            return
        if self.feature_stride > 1:
            for start in range(first, self.n_features * self.feature_stride, self.feature_stride):
                preload(self.cells, start, start + count)
        else:
            preload(self.cells, first * self.n_features, (first + count) * self.n_features)

    def begin_tree(self, tree: Array, depth: int, n_rows: int) -> int:
        n_levels = min(depth, TOP_LEVELS) if self.feature_stride > 1 else 0
        list_top_nodes(tree, n_levels, self.top_nodes)
        return n_levels

    def begin_strip(self, tree: Array, n_levels: int, first: int, count: int, nodes: U32) -> None:
        if n_levels:
            cells, stride = self.cells[first:], self.feature_stride
            descend_top(tree, self.top_nodes, n_levels, cells, stride, count, nodes)
        else:
            for offset in range(0, count, LANES):
                store(nodes, offset, to_lanes(0, np.uint32))


@inline
def filter_word(features: Lanes) -> Lanes:
    """Return the word of a Bloom filter that holds a feature's bit, for one feature or a vector."""
    return (features >> _WORD_SHIFT) & (BLOOM_FILTER_WORDS - 1)


@inline
def filter_bit(features: Lanes) -> Lanes:
    """Return the position of a feature's bit within its word."""
    return features & ((1 << _WORD_SHIFT) - 1)


@with_methods
class SparseBlock(NamedTuple):
    """Rows of sparse X. A cell's index is the word of `bloom_filters` that holds its bit.

    Each row has a Bloom filter with one hash function: each non-zero sets the bit that the low bits
    of its feature select. This shows most cells to be zero without a binary search.

    A block that has `columns` must be traversed whole, since they cannot be sliced by rows.
    """

    X: SparseMatrix
    bloom_filters: U32  # (n_rows, BLOOM_FILTER_WORDS)
    columns: SparseMatrix  # The transpose of X, or else empty arrays.
    paths: ZeroPaths  # A workspace for `zero_paths.py`.

    def rows_from(self, first: int) -> "SparseBlock":
        starts, features, values = self.X
        X = tuple_like(self.X, (starts[first:], features, values))
        return tuple_like(self, (X, self.bloom_filters[first:], self.columns, self.paths))

    def index_cells(self, rows: Lanes, features: Lanes) -> Lanes:
        return rows * BLOOM_FILTER_WORDS + filter_word(features)

    def load_cells(self, rows: U32, tests: U32, indices: U32, first: int) -> Lanes:
        words = gather(self.bloom_filters, load(indices, first))
        may_be_stored = simd.mask_to_bits((words >> filter_bit(load(tests, first) >> 1)) & 1 == 1)
        cells = to_lanes(0, np.float64)
        while may_be_stored:
            lane = simd.lowest_bit(may_be_stored)
            at = np.uint32(first + lane)
            cells = where(lane_numbers() == lane, self.X.cell(rows[at], tests[at] >> 1), cells)
            may_be_stored &= may_be_stored - 1
        return cells

    def load_column(self, first: int, feature: int) -> Lanes:
        cells = to_lanes(0, np.float64)
        for lane in range(LANES):
            cells = where(lane_numbers() == lane, self.X.cell(first + lane, feature), cells)
        return cells

    def preload_strip(self, first: int, count: int, n_rows: int) -> None:
        filters = self.bloom_filters
        if are_rows_worth_preloading(n_rows, BLOOM_FILTER_WORDS * filters.itemsize):
            preload(filters, first * BLOOM_FILTER_WORDS, (first + count) * BLOOM_FILTER_WORDS)

    def begin_tree(self, tree: Array, depth: int, n_rows: int) -> int:
        if len(self.columns.starts):
            follow_zero_paths(tree, self.columns, n_rows, self.paths)
        return 0

    def begin_strip(self, tree: Array, n_levels: int, first: int, count: int, nodes: U32) -> None:
        for offset in range(0, count, LANES):
            store(nodes, offset, gather(self.paths.nodes, load(self.paths.of_rows, first + offset)))


@kernel
def fill_bloom_filters(X: SparseMatrix, filters: U32) -> None:
    """Set the bit of each non-zero of X in its row's Bloom filter, which must begin as zeros."""
    for row in range(len(filters)):
        for feature in X.features[X.starts[row] : X.starts[row + 1]]:
            filters[row, np.uint32(filter_word(feature))] |= 1 << filter_bit(feature)


RowBlock = DenseBlock | SparseBlock
