"""Meinshausen's quantile regression forest: weigh the training rows that share a row's leaves."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import inline, kernel
from fastbag.kernels.layout import F64, I64, U32, as_int
from fastbag.kernels.vectors.lanes import where
from fastbag.kernels.vectors.sorting import Sorter, sort_members

_LEVEL_TOLERANCE = 1e-12  # Keeps a sum such as ten tenths from falling just short.
# Bisecting a leaf for one level is estimated to cost as much as merging this many of its rows.
BISECTION_STEPS = 32


class LeafSamples(NamedTuple):
    """The in-bag rows of each node: items `starts[node]` to `starts[node + 1]`, if it is a leaf."""

    starts: I64
    places: U32  # In `targets`.
    shares: F64  # Of the leaf's weight.
    targets: F64  # The distinct training targets, rising.


class QuantileWorkspace(NamedTuple):
    """One thread's memory."""

    weights: F64  # By distinct target. It starts as zeros.
    sorter: Sorter
    windows: I64  # (3, trees): for bisection, the items of each leaf that are still in question.


@kernel
def group_by_leaf(leaves: I64, ends: I64, order: I64) -> None:
    """Write the stable order that sorts `leaves`. `ends` starts as where each leaf's rows begin."""
    for row in range(len(leaves)):
        order[ends[leaves[row]]] = row
        ends[leaves[row]] += 1


@kernel
def accumulate_shares(residents: LeafSamples, cumulative: F64) -> None:
    """Write the running sum of the shares, which starts again in each leaf."""
    for leaf in range(len(residents.starts) - 1):
        total = 0.0
        for item in range(residents.starts[leaf], residents.starts[leaf + 1]):
            total += residents.shares[item]
            cumulative[item] = total


@inline
def by_merging(
    residents: LeafSamples, leaves: I64, levels: F64, tally: QuantileWorkspace, out: F64
) -> None:
    """Sum the weight of each target over all of a row's leaves, and sort the targets."""
    weights, members = tally.weights, tally.sorter.members
    count = 0
    total = 0.0
    for leaf in leaves:
        if leaf < 0:
            continue
        for item in range(residents.starts[leaf], residents.starts[leaf + 1]):
            place = residents.places[item]
            members[count] = as_int(place) << 32
            count += weights[place] == 0
            weights[place] += residents.shares[item]
            total += residents.shares[item]
    sort_members(tally.sorter, count, len(residents.targets))
    level = 0
    cumulative = 0.0
    for item in range(count):
        place = members[item] >> 32
        cumulative += weights[place]
        weights[place] = 0.0
        reach = 1.0 if item == count - 1 else cumulative / total + _LEVEL_TOLERANCE
        while level < len(levels) and levels[level] <= reach:
            out[level] = residents.targets[place]
            level += 1
    for unreached in range(level, len(levels)):
        out[unreached] = np.nan


@inline
def first_above(places: U32, first: int, stop: int, place: int) -> int:
    """Return where the rising items between `first` and `stop` pass a place."""
    count = stop - first
    while count > 1:
        half = count >> 1
        first = where(places[np.uint64(first + half)] <= place, first + half, first)
        count -= half
    return first + (count > 0 and places[np.uint64(first)] <= place)


@inline
def by_bisection(
    residents: LeafSamples, cumulative: F64, leaves: I64, level: float, windows: I64
) -> float:
    """Search the targets for one quantile. A leaf's running sums give its share below each."""
    starts, places = residents.starts, residents.places
    firsts, stops, middles = windows[0], windows[1], windows[2]
    low, high, total = len(residents.targets), as_int(0), 0.0
    for tree, leaf in enumerate(leaves):
        if leaf >= 0 and starts[leaf] < starts[leaf + 1]:
            firsts[tree], stops[tree] = starts[leaf], starts[leaf + 1]
            low, high = min(low, places[firsts[tree]]), max(high, places[stops[tree] - 1])
            total += cumulative[stops[tree] - 1]
        else:
            firsts[tree] = stops[tree] = 0
    while low < high:
        middle, below = (low + high) >> 1, 0.0
        for tree, leaf in enumerate(leaves):
            middles[tree] = first_above(places, firsts[tree], stops[tree], middle)
            if leaf >= 0 and middles[tree] > starts[leaf]:
                below += cumulative[middles[tree] - 1]
        if level <= below / total + _LEVEL_TOLERANCE:
            high, stops, middles = middle, middles, stops
        else:
            low, firsts, middles = middle + 1, middles, firsts
    return float(residents.targets[low])


@kernel
def find_quantiles(
    residents: LeafSamples,
    cumulative: F64,
    leaves: I64,
    levels: F64,
    tally: QuantileWorkspace,
    out: F64,
) -> None:
    """Write, for each row and rising level, the least target whose cumulative weight reaches it.

    `leaves` is (rows, trees), counted across the forest. A tree with -1 has no vote. `cumulative`
    is empty, or else it is from `accumulate_shares`, and each leaf's targets rise.
    """
    for row in range(len(leaves)):
        n_items = n_votes = 0
        for leaf in leaves[row, : leaves.shape[1] * (len(cumulative) > 0)]:
            if leaf >= 0:
                n_items += residents.starts[leaf + 1] - residents.starts[leaf]
                n_votes += 1
        if n_items <= BISECTION_STEPS * len(levels) * n_votes:
            by_merging(residents, leaves[row], levels, tally, out[row])
            continue
        for at, level in enumerate(levels):
            out[row, at] = by_bisection(residents, cumulative, leaves[row], level, tally.windows)
