"""The loop over the rounds of one member, which its out-of-bag rows stop.

Each round fits a tree to the residuals of a random subsample of the bag (Friedman, 2002), on a
random subset of the features, and adds it to the predictions of all rows.
"""

import math
from typing import NamedTuple

import numpy as np

from fastbag.kernels.growing.boosting.grow import TreeWorkspace, grow_tree, sum_rows
from fastbag.kernels.growing.boosting.histograms import (
    COUNT,
    GROUP,
    SQUARES,
    SUMS,
    WEIGHT,
    BinnedColumns,
)
from fastbag.kernels.growing.boosting.search import SplitRules
from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I64, U8, U32, as_int
from fastbag.kernels.level_sets import ListBuffer
from fastbag.kernels.nodes import TreeNodes
from fastbag.kernels.sampling.hashing import random_below, random_bits
from fastbag.kernels.vectors import lanes as simd
from fastbag.kernels.vectors.lanes import LANES, load, store, to_lanes, where
from fastbag.kernels.vectors.selection import compress

SUBSAMPLE_STEPS = 256  # A row's random draw is one byte.
# A node's statistics come from the root's by subtraction. Below these fractions of the root's, a
# side's weight or a split's gain could be mostly rounding error.
_MIN_WEIGHT_FRACTION, _MIN_GAIN_FRACTION = 1e-9, 1e-14
_ROW_KEY, _FEATURE_KEY = range(2)
LISTS_FULL = -1


class BoostingRules(NamedTuple):
    """The settings of a member, in the form that kernels read."""

    learning_rate: float
    max_depth: int
    min_rows_leaf: int
    subsample: int  # The chance that a round takes a row of the bag, in `SUBSAMPLE_STEPS`.
    patience: int  # Stop after this many rounds without a new lowest out-of-bag loss.
    lowest: float  # Predictions are clipped to this range, before they are compared with targets.
    highest: float
    directions: F64  # See `SplitRules`.


class MemberRows(NamedTuple):
    """A member's rows and its state between rounds. Rows are padded with ones of no weight."""

    key: np.uint64
    n_rows: int
    targets: F64  # (n_outputs, n_rows)
    predictions: F64  # (n_outputs, n_rows): input and output.
    bag_weights: F64  # Zero out of bag.
    out_of_bag_weights: F64  # Zero in the bag.
    residuals: F64  # (n_outputs, n_rows): a workspace.
    losses: F64  # Output: the out-of-bag squared error after 0, 1, 2, ... rounds.


class GrownTrees(NamedTuple):
    """The output of `boost`."""

    trees: TreeNodes
    starts: I64  # Each tree's first node, and then the number of nodes.
    depths: I64
    level_lists: ListBuffer
    list_starts: I64  # Each tree's first item of those, and then the number of items.


@inline
def update_residuals(rows: MemberRows, rules: BoostingRules) -> float:
    """Write the residuals, and return the out-of-bag loss."""
    loss = to_lanes(0, np.float64)
    for output in range(len(rows.targets)):
        targets, predictions = rows.targets[output], rows.predictions[output]
        for at in range(0, rows.n_rows, LANES):
            clipped = simd.minimum(simd.maximum(load(predictions, at), rules.lowest), rules.highest)
            residuals = load(targets, at) - clipped
            store(rows.residuals[output], at, residuals)
            loss += residuals * residuals * load(rows.out_of_bag_weights, at)
    return float(simd.lane_sum(loss))


@inline
def draw_rows(rows: MemberRows, key: np.uint64, subsample: int, work: TreeWorkspace) -> int:
    """Put a root on the stack, with a random sample of the bag. Return the size of the sample."""
    root, others = work.stack[0], len(work.rows) // 2
    size, shifts = 0, to_lanes(simd.lane_numbers() * 8, np.int64)
    for at in range(0, rows.n_rows, LANES):
        draws = to_lanes(as_int(random_bits(key, at)), np.int64) >> shifts & (SUBSAMPLE_STEPS - 1)
        is_drawn = (draws < subsample) & (load(rows.bag_weights, at) > 0)
        eight = to_lanes(simd.minimum(simd.lane_numbers() + at, rows.n_rows - 1), np.uint32)
        store(work.rows, size, compress(eight, simd.mask_to_bits(is_drawn)))
        not_drawn = compress(eight, simd.mask_to_bits(simd.negated(is_drawn)))
        store(work.rows, others + at - size, not_drawn)
        store(work.search.labels, at, where(is_drawn, to_lanes(0, np.int32), -1))
        size += simd.count_bits(simd.mask_to_bits(is_drawn))
    root["number"] = root["depth"] = root["label"] = root["start"] = 0
    root["stop"], root["others_start"] = size, others
    root["others_stop"] = others + rows.n_rows - size
    root["min_value"], root["max_value"] = -math.inf, math.inf
    return size


@inline
def draw_features(key: np.uint64, n_slots: int, n_features: int, features: I64) -> None:
    """Begin `features` with a random subset. Its order is random too, since that breaks ties."""
    for slot in range(n_slots):
        other = slot + random_below(key, slot, n_features - slot)
        features[slot], features[other] = features[other], features[slot]


@inline
def write_row_statistics(rows: MemberRows, sample: U32, out: F64) -> None:
    first, residuals = out[0], rows.residuals[0]
    for row in sample:
        weight, residual = rows.bag_weights[row], residuals[row]
        first[row, COUNT], first[row, WEIGHT] = 1.0, weight
        first[row, SQUARES], first[row, SUMS] = weight * residual * residual, weight * residual
    for output in range(1, len(rows.residuals)):
        group, lane = divmod(SUMS + output, GROUP)
        later, residuals = out[group], rows.residuals[output]
        for row in sample:
            later[row, np.uint64(lane)] = weighted = rows.bag_weights[row] * residuals[row]
            first[row, SQUARES] += weighted * residuals[row]


@inline
def nodes_from(trees: TreeNodes, first: int) -> TreeNodes:
    nodes, values, sizes, weights, impurities, sides = trees
    return TreeNodes(
        nodes[first:],
        values[first:],
        sizes[first:],
        weights[first:],
        impurities[first:],
        sides[first:],
    )


@kernel
def boost(
    X: BinnedColumns,
    rows: MemberRows,
    rules: BoostingRules,
    first_round: int,
    work: TreeWorkspace,
    out: GrownTrees,
    cancel: U8,
) -> int:
    """Grow a tree for each item of `out.depths`, from `first_round` on. Return how many it grew.

    They are fewer if the member stops, or if `cancel` is set. The result is `LISTS_FULL` if the
    level lists do not fit, and `rows` is then in the middle of a round.
    """
    best_round = int(np.argmin(rows.losses[: max(first_round, 1)]))
    out.starts[0], out.list_starts[0], totals = 0, 0, work.totals[0]
    for index in range(len(out.depths) + 1):
        n_rounds = first_round + index
        rows.losses[n_rounds] = update_residuals(rows, rules)
        if rows.losses[n_rounds] < rows.losses[best_round]:
            best_round = n_rounds
        if index == len(out.depths) or n_rounds - best_round >= rules.patience or cancel[0]:
            break
        key, subsample, size = random_bits(rows.key, n_rounds), rules.subsample, 0
        while not size:  # If the sample is empty, take the whole bag.
            size = draw_rows(rows, random_bits(key, _ROW_KEY), subsample, work)
            subsample = SUBSAMPLE_STEPS
        n_slots = work.sums.histograms.shape[1]
        draw_features(random_bits(key, _FEATURE_KEY), n_slots, len(X.values), work.sums.features)
        write_row_statistics(rows, work.rows[:size], work.sums.statistics)
        sum_rows(work.rows[:size], work.sums.statistics, totals)
        limits = totals[WEIGHT] * _MIN_WEIGHT_FRACTION, totals[SQUARES] * _MIN_GAIN_FRACTION
        splits = SplitRules(
            rules.max_depth, rules.min_rows_leaf, limits[0], limits[1], rules.directions
        )
        tree = nodes_from(out.trees, out.starts[index])
        lists = ListBuffer(out.level_lists.values[out.list_starts[index] :], out.level_lists.size)
        lists.size[0], rate = 0, rules.learning_rate
        n_nodes, depth = grow_tree(X, splits, rate, work, rows.predictions, tree, lists)
        if n_nodes == 0:
            return LISTS_FULL
        out.list_starts[index + 1] = out.list_starts[index] + lists.size[0]
        out.starts[index + 1], out.depths[index] = out.starts[index] + n_nodes, depth
    return index
