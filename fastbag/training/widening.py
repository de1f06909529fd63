"""Calibrate intervals for every coverage, on rows that only the trees that left them out vote on.

A row's *need* is the least margin or reach that covers it. Each is measured three times: with all
of the row's trees, and with either half of them.
"""

import numpy as np

from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.statistics.quantiles import Residents
from fastbag.model.intervals import COVERAGES, Widening, nominal_levels, rows_needed
from fastbag.model.quantiles import from_leaves
from fastbag.parallel.threads import map_threads

_MOST_TIED = 0.005  # Of the rows: more at one margin would cover too many.
_ROUNDING = 1e-9


def calibrate(
    residents: Residents, starts: I64, leaves: Array, y: F64, n_jobs: int | None
) -> Widening:
    """`leaves` is (rows, trees), from each tree's root, or -1 where the tree drew the row."""
    has_votes = (leaves >= 0).any(axis=1)
    leaves, y, margins = leaves[has_votes], y[has_votes], np.full(len(COVERAGES), np.inf)
    if not len(y):
        return Widening(margins, np.empty(0))
    voted = leaves >= 0
    is_odd = np.logical_xor.accumulate(voted, axis=1)
    # A row with one vote has it in both halves.
    voters = [voted, voted & is_odd, voted & (~is_odd | (voted.sum(axis=1) == 1)[:, None])]
    reaches, is_coarse = _reaches(residents, starts, leaves, y, voters)
    if is_coarse:  # A few trees decide each level, and then margins are smoother and narrower.
        margins = _margins(residents, leaves + starts[:-1], y, voters, n_jobs)
    # What few trees miss goes with one over their number.
    return Widening(margins, _of_all_trees(reaches, 1 - voted.mean()))


def _of_all_trees(needs: F64, gain: float) -> F64:
    """Return the sorted needs that rows would have if every tree voted on them.

    All trees cover `gain` times as much more than a row's own as those do than half of them.
    """
    whole, halves = np.sort(needs[0]), np.sort(needs[1:], axis=None)
    covered, by_halves = (some.searchsorted(whole, "right") / len(some) for some in (whole, halves))
    covered = np.maximum.accumulate(covered + (covered - by_halves) * gain)
    wanted = np.arange(1, len(whole) + 1) / len(whole) - _ROUNDING
    return whole[np.minimum(covered.searchsorted(wanted), len(whole) - 1)]


def _margins(
    residents: Residents, leaves: I64, y: F64, voters: list[Array], n_jobs: int | None
) -> F64:
    levels, votes = nominal_levels(COVERAGES), np.sum(voters, axis=2)

    def measure(own: Array) -> F64:
        low, high = np.split(from_leaves(residents, np.where(own, leaves, -1), levels.ravel()).T, 2)
        return np.maximum(low - y, y - high)

    needs = np.stack(map_threads(measure, voters, n_jobs, leaves.size), axis=1)
    full, whole, halves = (_held(levels, n) for n in (leaves.shape[1], votes[0], votes[1:]))
    gains = ((full - whole) / np.maximum(whole - halves, _ROUNDING)).clip(-1, 1)
    margins = np.empty(len(COVERAGES))
    for place, (coverage, own, gain) in enumerate(zip(COVERAGES, needs, gains, strict=True)):
        margin = _of_all_trees(own, gain)[min(rows_needed(coverage, len(y)), len(y)) - 1]
        tied = np.count_nonzero(np.abs(own[0] - margin) <= _ROUNDING * np.ptp(y))
        margins[place] = margin if tied <= max(_MOST_TIED * len(y), 2) else np.inf
    return margins


def _held(levels: F64, n_votes: Array | int) -> F64:
    """Return how often one more like draw falls between two quantiles of this many."""
    sizes, counts = np.unique(n_votes, return_counts=True)
    low, high = np.ceil(levels[..., None] * sizes - _ROUNDING)
    return np.average((high - low) / (sizes + 1), axis=1, weights=counts)


def _reaches(
    residents: Residents, starts: I64, leaves: Array, y: F64, voters: list[Array]
) -> tuple[F64, bool]:
    """Return the (3, rows) needs, and whether most levels are whole numbers of votes."""
    places = residents.targets.searchsorted(y)
    shares, gaps = np.zeros((3, 2, len(y))), np.full((3, 2, len(y)), np.inf)
    for tree, nodes in enumerate(map(slice, starts[:-1], starts[1:] + 1)):
        rows = np.flatnonzero(voters[0][:, tree])
        share, gap = _locate(residents, nodes, leaves[rows, tree], places[rows])
        for part, own in enumerate(voters):
            counted = own[rows, tree]
            shares[part][:, rows] += share * counted
            gaps[part][:, rows] = np.minimum(gaps[part][:, rows], np.where(counted, gap, np.inf))
    votes, gap = shares.min(axis=1), gaps.max(axis=1)
    # A whole number of votes stands for all levels nearby. As it is, it would make coverage jump.
    is_whole = np.abs(votes - np.rint(votes)) < _ROUNDING
    votes += is_whole * (np.random.default_rng(0).random(len(y)) - 1 / 2)
    levels = votes / np.sum(voters, axis=2)
    return np.where(gap > 0, gap, -levels.clip(0)), bool(is_whole[0].mean() > 1 / 2)


def _locate(residents: Residents, nodes: slice, leaves: Array, places: I64) -> tuple[F64, F64]:
    """Place some targets, each in its own leaf of one tree. Return two (2, rows) tables.

    They are the leaf's shares at or below and at or above the target, and how far the target lies
    below the leaf's least and above its greatest.
    """
    starts, n_targets = residents.starts[nodes], len(residents.targets)
    items, starts = slice(starts[0], starts[-1]), starts - starts[0]
    keys = np.repeat(np.arange(len(starts) - 1) * n_targets, np.diff(starts))
    keys += residents.places[items]
    order = np.argsort(keys)
    keys, totals = keys[order], np.append(0, np.cumsum(residents.shares[items][order]))
    first, stop, own = starts[leaves], starts[leaves + 1], leaves * np.int64(n_targets) + places
    below = totals[keys.searchsorted(own, "right")] - totals[first]
    above = totals[stop] - totals[keys.searchsorted(own)]
    least, greatest = residents.targets[keys[[first, stop - 1]] % n_targets]
    y = residents.targets[places]
    return np.array([below, above]), np.array([least - y, y - greatest])
