"""Find the best splits of eight nodes of one size, by the all-pairs method.

Each row's rank is a candidate split, whose left side is summed by comparing that rank with every
other row's. All sums and gains are exact, so nothing is screened, and the tie rule is that of
`better_split`.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.criteria.integer_sums import one_sum_gain
from fastbag.kernels.growing.batched.output import BatchOutcome, GrowingTree
from fastbag.kernels.growing.batched.queues import N_SIZES
from fastbag.kernels.growing.batched.summaries import BatchRows, BatchSummary, summarise_batch
from fastbag.kernels.jit import inline, with_methods
from fastbag.kernels.layout import (
    I32,
    INVALID_GAIN,
    MISSING,
    TOP_RANK,
    RankTiles,
    SideSums,
    as_int,
)
from fastbag.kernels.sampling.hashing import random_bits
from fastbag.kernels.splitters.features import column_start
from fastbag.kernels.splitters.ties import TIE_KEY
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, Lanes, load, store, to_lanes, where
from fastbag.kernels.vectors.memory import aligned_empty
from fastbag.kernels.vectors.scans import gather_transposed

_COLUMN = N_SIZES * LANES


@with_methods
class BestBatchSplitter(NamedTuple):
    """The `BatchSplitter` for best splits."""

    ranks: I32  # Shape (feature of one tile, index, lane), flattened.
    weights: I32  # Shape (index, lane), flattened. Integers take half the registers of floats.

    def summarise_nodes(self, rows: BatchRows, size: int) -> BatchSummary:
        return summarise_batch(rows, size)

    def split_nodes(
        self, tree: GrowingTree, rows: BatchRows, summary: BatchSummary, keys: Lanes, size: int
    ) -> BatchOutcome:
        splits = search_batch(self, BatchSearch(rows, summary, size), tree.tiles, keys)
        # `split_two_rows` takes the loss as the gain, which rounds differently.
        gains = where(splits.gain >= 0, summary.loss, INVALID_GAIN) if size == 2 else splits.gain
        return divide_rows(rows, size, tree.tiles, splits, gains)


class BatchSearch(NamedTuple):
    """What every feature of a batch is searched with."""

    rows: BatchRows
    summary: BatchSummary
    size: int


class BatchSplits(NamedTuple):
    """The best split of each node so far. A row goes left if `its rank & rank_mask <= rank`."""

    gain: Lanes
    order: Lanes  # The feature's `tie_order`.
    feature: Lanes
    rank: Lanes
    rank_mask: Lanes


def allocate_best_batch() -> BestBatchSplitter:
    return BestBatchSplitter(
        aligned_empty(LANES * _COLUMN, np.int32), aligned_empty(_COLUMN, np.int32)
    )


@inline
def fetch_tile(buffers: BestBatchSplitter, search: BatchSearch, tile: I32) -> bool:
    """Fill `buffers.ranks` from one tile, and return whether any rank is missing."""
    signs = to_lanes(0, np.int32)
    for at in range(0, search.size * LANES, LANES):
        columns = gather_transposed(tile, load(search.rows.rows, at))
        for column in range(LANES):
            store(buffers.ranks, column * _COLUMN + at, columns[column])
            signs |= columns[column]
    return bool(simd.mask_to_bits(signs < 0) != 0)


@inline
def has_missing(ranks: I32, size: int) -> bool:
    signs = to_lanes(0, np.int32)
    for at in range(0, size * LANES, LANES):
        signs |= load(ranks, at)
    return bool(simd.mask_to_bits(signs < 0) != 0)


@inline
def scan_feature(ranks: I32, weights: I32, search: BatchSearch) -> tuple[Lanes, Lanes]:
    """Return each node's highest gain in one feature, and the lowest rank that achieves it."""
    best_gain, best_rank = to_lanes(INVALID_GAIN, np.float64), to_lanes(0, np.int32)
    end = search.size * LANES
    for at in range(0, end, 2 * LANES):  # Two candidates share the loads of each pass.
        one, other = load(ranks, at), load(ranks, min(at + LANES, end - LANES))
        one_weight = other_weight = to_lanes(0, np.int32)
        one_total = other_total = to_lanes(0, np.float64)
        for row in range(0, end, LANES):
            rank, weight = load(ranks, row), load(weights, row)
            residual = load(search.rows.residuals, row)
            one_weight = where(rank <= one, one_weight + weight, one_weight)
            one_total += where(rank <= one, residual, 0)
            other_weight = where(rank <= other, other_weight + weight, other_weight)
            other_total += where(rank <= other, residual, 0)
        for rank, weight, total in (one, one_weight, one_total), (other, other_weight, other_total):
            left = SideSums(as_int(0), to_lanes(weight, np.float64), total)
            gain = one_sum_gain(search.summary, left)  # An empty right side gives NaN, which loses.
            wins = (gain > best_gain) | ((gain == best_gain) & (rank < best_rank))
            wins &= rank != MISSING  # That would mirror the split with only missing rows right.
            best_gain, best_rank = where(wins, gain, best_gain), where(wins, rank, best_rank)
    return best_gain, best_rank


@inline
def keep_better(best: BatchSplits, other: BatchSplits) -> BatchSplits:
    """Return the better split in each lane. At the same feature and rank, `other` wins."""
    is_first = (other.order < best.order) | (
        (other.order == best.order) & (other.rank <= best.rank)
    )
    wins = (other.gain > best.gain) | ((other.gain == best.gain) & is_first)
    return BatchSplits(
        gain=where(wins, other.gain, best.gain),
        order=where(wins, other.order, best.order),
        feature=where(wins, other.feature, best.feature),
        rank=where(wins, other.rank, best.rank),
        rank_mask=where(wins, other.rank_mask, best.rank_mask),
    )


@inline
def no_splits() -> BatchSplits:
    zeros = to_lanes(0, np.int32)
    return BatchSplits(
        to_lanes(INVALID_GAIN, np.float64), to_lanes(0, np.int64), zeros, zeros, zeros
    )


@inline
def search_batch(
    buffers: BestBatchSplitter, search: BatchSearch, tiles: RankTiles, keys: Lanes
) -> BatchSplits:
    """Return the best split of each node, or a negative gain if it has none."""
    for at in range(0, search.size * LANES, LANES):
        store(buffers.weights, at, to_lanes(load(search.rows.weights, at), np.int32))
    best, tie_keys = no_splits(), random_bits(keys, TIE_KEY)
    for first in range(0, tiles.n_features, LANES):
        any_missing = fetch_tile(buffers, search, tiles.ranks[first * tiles.n_rows :])
        for feature in range(first, min(first + LANES, tiles.n_features)):
            ranks = buffers.ranks[np.uint32((feature - first) * _COLUMN) :]
            order = to_lanes(random_bits(tie_keys, feature), np.int64)
            missing_left = any_missing and has_missing(ranks, search.size)
            while True:  # Missing rows are tried on the left first, so that the right wins a tie.
                gain, rank = scan_feature(ranks, buffers.weights, search)
                mask = to_lanes(-1 if missing_left else TOP_RANK, np.int32)
                best = keep_better(
                    best, BatchSplits(gain, order, to_lanes(feature, np.int32), rank, mask)
                )
                if not missing_left:
                    break
                missing_left = False
                for at in range(0, search.size * LANES, LANES):
                    store(ranks, at, load(ranks, at) & TOP_RANK)
    return best


@inline
def divide_rows(
    batch: BatchRows, size: int, tiles: RankTiles, splits: BatchSplits, gains: Lanes
) -> BatchOutcome:
    """Return the sides that the splits make."""
    columns = column_start(tiles, to_lanes(splits.feature, np.int64))
    left = missing = to_lanes(0, np.int32)
    weight_left = to_lanes(0, np.float64)
    below = above = load(batch.rows, 0)
    lowest_right = to_lanes(TOP_RANK, np.int32)
    for at in range(0, size * LANES, LANES):
        rows, bit = load(batch.rows, at), load(batch.bits, at)
        ranks = simd.gather(tiles.ranks, columns + to_lanes(rows, np.int64) * LANES)
        missing |= where(ranks == MISSING, bit, 0)
        ranks &= splits.rank_mask
        goes_left = ranks <= splits.rank
        left |= where(goes_left, bit, 0)
        weight_left += where(goes_left, load(batch.weights, at), 0)
        below = where(ranks == splits.rank, rows, below)
        nearer = (ranks > splits.rank) & (ranks <= lowest_right)
        lowest_right, above = where(nearer, ranks, lowest_right), where(nearer, rows, above)
    no_threshold, no_sides = to_lanes(0, np.float64), to_lanes(0, np.int32)
    return BatchOutcome(
        gains, splits.feature, left, missing, weight_left, below, above, no_threshold, no_sides
    )
