"""Meinshausen's quantile regression forest: weigh the training rows that share a row's leaves."""

from typing import NamedTuple

import numpy as np

from fastbag.kernels.jit import kernel
from fastbag.kernels.layout import F64, I64, U32, as_int
from fastbag.kernels.vectors.sorting import Sorter, sort_members

_LEVEL_TOLERANCE = 1e-12  # Keeps a sum such as ten tenths from falling just short.


class Residents(NamedTuple):
    """The in-bag rows of each node: items `starts[node]` to `starts[node + 1]`, if it is a leaf."""

    starts: I64
    places: U32  # In `targets`.
    shares: F64  # Of the leaf's weight.
    targets: F64  # The distinct training targets, rising.


class Tally(NamedTuple):
    """One thread's memory, with an item for each distinct target. `weights` starts as zeros."""

    weights: F64
    sorter: Sorter


@kernel
def group_by_leaf(leaves: I64, ends: I64, order: I64) -> None:
    """Write the stable order that sorts `leaves`. `ends` starts as where each leaf's rows begin."""
    for row in range(len(leaves)):
        order[ends[leaves[row]]] = row
        ends[leaves[row]] += 1


@kernel
def find_quantiles(residents: Residents, leaves: I64, levels: F64, tally: Tally, out: F64) -> None:
    """Write, for each row and rising level, the least target whose cumulative weight reaches it.

    `leaves` is (rows, trees), counted across the forest. A tree with -1 has no vote.
    """
    weights, members = tally.weights, tally.sorter.members
    for row in range(len(leaves)):
        count = 0
        total = 0.0
        for leaf in leaves[row]:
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
                out[row, level] = residents.targets[place]
                level += 1
        for unreached in range(level, len(levels)):
            out[row, unreached] = np.nan
