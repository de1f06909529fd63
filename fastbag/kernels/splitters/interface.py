"""What the grower requires of a splitter, and the choice of splitter for a fit.

Splitter               X        Sums             Splits
IntegerSplitter        dense    integer          best
FloatSplitter          dense    floating point   best
RandomSplitter         dense    floating point   random
SparseIntegerSplitter  sparse   integer          best
SparseFloatSplitter    sparse   floating point   best or random
"""

from typing import Any, Protocol

import numpy as np

from fastbag.kernels.criteria.float_sums import FloatSums
from fastbag.kernels.criteria.integer_sums import INTEGER_CRITERIA, IntegerSums, IntSummary
from fastbag.kernels.criteria.row_statistics import FloatSummary, allocate_row_stats
from fastbag.kernels.criteria.summary import Criterion
from fastbag.kernels.layout import U8, GrowthRules, Node, RankTiles, Split
from fastbag.kernels.matrix import DenseMatrix
from fastbag.kernels.splitters.features import FeaturePool
from fastbag.kernels.splitters.floating.bounds import allocate_float_bounds
from fastbag.kernels.splitters.floating.gains import allocate_sides
from fastbag.kernels.splitters.floating.histogram import MAX_FLOAT_BINS, allocate_float_histogram
from fastbag.kernels.splitters.floating.random_splitter import RandomSplitter, allocate_slot_splits
from fastbag.kernels.splitters.floating.scan import allocate_sequence
from fastbag.kernels.splitters.floating.splitter import FloatSplitter
from fastbag.kernels.splitters.integer.bounds import allocate_int_bounds
from fastbag.kernels.splitters.integer.pairwise import allocate_pairwise
from fastbag.kernels.splitters.integer.scan import allocate_counts
from fastbag.kernels.splitters.integer.splitter import IntegerSplitter
from fastbag.kernels.splitters.level_table import LevelTable
from fastbag.kernels.splitters.sparse.entries import SparseRanks, allocate_entries
from fastbag.kernels.splitters.sparse.float_splitter import SparseFloatSplitter
from fastbag.kernels.splitters.sparse.integer_splitter import SparseIntegerSplitter
from fastbag.kernels.splitters.window import ScanBuffers, allocate_scan
from fastbag.kernels.vectors.lanes import LANES
from fastbag.kernels.vectors.memory import aligned_empty

NodeSummary = IntSummary | FloatSummary


class Splitter(Protocol):
    """A method of finding splits, together with its buffers.

    A splitter is a named tuple that begins with these four fields. Numba compiles the grower once
    for each type of splitter, so a fit pays nothing for the types that it does not use.
    """

    @property
    def pool(self) -> FeaturePool: ...

    @property
    def scan(self) -> ScanBuffers: ...

    @property
    def cancel(self) -> U8:
        """One element, which another thread sets to end the fit."""

    @property
    def sums(self) -> IntegerSums | FloatSums:
        """Its `summarise` writes a node's prediction, and returns what `find_split` needs."""

    def find_split(
        self,
        criterion: Criterion,
        rules: GrowthRules,
        node: Node,
        summary: Any,
        levels: LevelTable,
        /,
    ) -> Split:
        """Return the best allowed split or `NO_SPLIT`, and leave its ranks in `scan.column`.

        A set split also leaves its set in `levels`. Sparse X has no categorical features.
        """


def allows_integer_sums(criterion: Criterion, rules: GrowthRules) -> bool:
    """Return whether the integer splitters, which are the fastest, apply given integer weights."""
    is_plain = criterion.targets.shape[1] == 1 and len(criterion.directions) == 0
    return is_plain and criterion.kind in INTEGER_CRITERIA and not rules.random


def allocate_splitter(
    X: RankTiles | SparseRanks | DenseMatrix,
    pool: FeaturePool,
    cancel: U8,
    *,
    integer_sums: bool,
    n_rows: int,
    n_outputs: int,
    n_values: int,
) -> Splitter:
    """Choose the splitter for this form of X, and allocate it for bags of `n_rows` distinct rows.

    Dense X comes as ranks for best splits, and as values for random splits.
    """
    shared, n_slots = (pool, allocate_scan(n_rows), cancel), len(pool.varying)
    if integer_sums and isinstance(X, SparseRanks):
        counts = np.zeros(n_values, np.int64)
        return SparseIntegerSplitter(*shared, IntegerSums(), allocate_entries(X, pool), counts)
    if integer_sums:
        bounds, counts = allocate_int_bounds(n_rows, n_slots), allocate_counts(n_values)
        return IntegerSplitter(*shared, IntegerSums(), allocate_pairwise(n_slots), bounds, counts)

    sums = FloatSums(allocate_row_stats(n_rows, n_outputs, n_values))
    n_bins = MAX_FLOAT_BINS if isinstance(X, RankTiles) else 0
    sequence = allocate_sequence(n_rows, n_outputs, n_values)
    # The scores of sides serve both the splits of a sequence and the edges of a histogram.
    sides = allocate_sides(max(sequence.sums.shape[1], (n_bins + 1) * LANES))
    float_shared = (*shared, sums, sides, sequence)
    if isinstance(X, SparseRanks):
        return SparseFloatSplitter(*float_shared, allocate_entries(X, pool))
    if isinstance(X, DenseMatrix):
        values = aligned_empty((n_rows + LANES) * LANES)
        histogram, by_slot = allocate_float_histogram(0, n_values), allocate_slot_splits(n_slots)
        return RandomSplitter(*float_shared, histogram, X, values, by_slot)
    return FloatSplitter(*float_shared, allocate_float_bounds(n_rows, n_values, n_slots))
