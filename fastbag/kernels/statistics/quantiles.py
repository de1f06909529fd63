"""Quantile regression forests (Meinshausen, 2006).

To predict for a row, each tree divides a weight of one among the training rows in the row's leaf.
The quantile at level q is the smallest training target at which the cumulative weight, as a share
of the total, reaches q.

There are two ways to find it. Small leaves are merged and sorted. Large leaves are sorted in
advance, and the quantile is found by bisection. Bisecting one leaf for one level is estimated to
cost as much as merging `BISECTION_STEPS` of its samples.
"""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I64, U32, as_int
from fastbag.kernels.vectors.lanes import where
from fastbag.kernels.vectors.sorting import Sorter, sort_by_rank

_LEVEL_TOLERANCE = 1e-12  # Without it, a sum such as ten times 0.1 would fall just short of 1.
BISECTION_STEPS = 32


class LeafSamples(NamedTuple):
    """The in-bag training rows of each leaf, in CSR format.

    A node's samples are the entries from `starts[node]` up to `starts[node + 1]`. An internal node
    has none.
    """

    starts: I64
    target_ranks: U32  # The rank of each sample's target, which is its index in `targets`.
    shares: F64  # Each sample's share of its leaf's weight.
    targets: F64  # The distinct training targets, ascending.


class QuantileWorkspace(NamedTuple):
    """One thread's memory for `find_quantiles`."""

    weights: F64  # For merging: the weight of each distinct target. It must start as zeros.
    sorter: Sorter
    windows: I64  # For bisection, (3, n_trees): the start, end and middle of each leaf's range.


@kernel
def group_by_leaf(leaves: I64, offsets: I64, order: I64) -> None:
    """Write the stable argsort of `leaves` to `order`, by counting sort.

    `offsets` must hold the position at which each leaf's rows start. It ends as where they stop.
    """
    for row in range(len(leaves)):
        order[offsets[leaves[row]]] = row
        offsets[leaves[row]] += 1


@kernel
def accumulate_shares(samples: LeafSamples, cumulative: F64) -> None:
    """Write the cumulative sum of the shares within each leaf to `cumulative`."""
    for leaf in range(len(samples.starts) - 1):
        total = 0.0
        for entry in range(samples.starts[leaf], samples.starts[leaf + 1]):
            total += samples.shares[entry]
            cumulative[entry] = total


@inline
def merge_quantiles(
    samples: LeafSamples, leaves: I64, levels: F64, workspace: QuantileWorkspace, out: F64
) -> None:
    """Write one row's quantiles to `out`, by summing each target's weight over the row's leaves.

    They are NaN if the row has no samples. The workspace's weights are reset to zero.
    """
    weights, items = workspace.weights, workspace.sorter.items
    count, total = 0, 0.0
    for leaf in leaves:
        if leaf < 0:
            continue
        for entry in range(samples.starts[leaf], samples.starts[leaf + 1]):
            rank = samples.target_ranks[entry]
            items[count] = as_int(rank) << 32
            count += weights[rank] == 0  # Keeps the item if its target is new, without a branch.
            weights[rank] += samples.shares[entry]
            total += samples.shares[entry]
    sort_by_rank(workspace.sorter, count, len(samples.targets))
    n_written, cumulative = 0, 0.0
    for i in range(count):
        rank = items[i] >> 32
        cumulative += weights[rank]
        weights[rank] = 0.0
        cdf = 1.0 if i == count - 1 else cumulative / total + _LEVEL_TOLERANCE
        while n_written < len(levels) and levels[n_written] <= cdf:
            out[n_written] = samples.targets[rank]
            n_written += 1
    for unwritten in range(n_written, len(levels)):
        out[unwritten] = np.nan


@inline
def bisect_right(ranks: U32, first: int, stop: int, rank: int) -> int:
    """Return `bisect.bisect_right(ranks, rank, first, stop)`, with no unpredictable branches."""
    count = stop - first
    while count > 1:
        half = count >> 1
        first = where(ranks[np.uint64(first + half)] <= rank, first + half, first)
        count -= half
    return first + (count > 0 and ranks[np.uint64(first)] <= rank)


@inline
def bisect_quantile(
    samples: LeafSamples, cumulative: F64, leaves: I64, level: float, windows: I64
) -> float:
    """Return one quantile of one row, by bisection on the rank of the target.

    Each step looks up in `cumulative` how much of each leaf's weight is at or below the middle
    rank. The range that remains to be searched in each leaf narrows along with the ranks.
    """
    starts, ranks = samples.starts, samples.target_ranks
    firsts, stops, middles = windows[0], windows[1], windows[2]
    low, high, total = len(samples.targets), as_int(0), 0.0
    for tree, leaf in enumerate(leaves):
        if leaf >= 0 and starts[leaf] < starts[leaf + 1]:
            firsts[tree], stops[tree] = starts[leaf], starts[leaf + 1]
            low, high = min(low, ranks[firsts[tree]]), max(high, ranks[stops[tree] - 1])
            total += cumulative[stops[tree] - 1]
        else:
            firsts[tree] = stops[tree] = 0
    while low < high:
        middle, weight_below = (low + high) >> 1, 0.0
        for tree, leaf in enumerate(leaves):
            middles[tree] = bisect_right(ranks, firsts[tree], stops[tree], middle)
            if leaf >= 0 and middles[tree] > starts[leaf]:
                weight_below += cumulative[middles[tree] - 1]
        if level <= weight_below / total + _LEVEL_TOLERANCE:
            high, stops, middles = middle, middles, stops
        else:
            low, firsts, middles = middle + 1, middles, firsts
    return float(samples.targets[low])


@kernel
def find_quantiles(
    samples: LeafSamples,
    cumulative: F64,
    leaves: I64,
    levels: F64,
    workspace: QuantileWorkspace,
    out: F64,
) -> None:
    """Write the quantiles at the ascending `levels` to `out`, which is (n_rows, n_levels).

    `leaves` is (n_rows, n_trees), with nodes counted across the forest and -1 for a tree to ignore.
    If `cumulative` is empty, every row uses merging. Otherwise it is from `accumulate_shares`, each
    leaf's samples must be sorted by target, and each row uses the method that is cheaper for it.
    """
    for row in range(len(leaves)):
        n_samples = n_trees = 0
        if len(cumulative):
            for leaf in leaves[row]:
                if leaf >= 0:
                    n_samples += samples.starts[leaf + 1] - samples.starts[leaf]
                    n_trees += 1
        if n_samples <= BISECTION_STEPS * len(levels) * n_trees:
            merge_quantiles(samples, leaves[row], levels, workspace, out[row])
            continue
        for i, q in enumerate(levels):
            out[row, i] = bisect_quantile(samples, cumulative, leaves[row], q, workspace.windows)
