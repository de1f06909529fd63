"""Conformal calibration of intervals, for every coverage at once.

A row's conformity score is the least widening of its interval that covers its target. There are
two kinds: a margin on the nominal quantiles (Romano, Patterson and Candès, 2019), and a change of
the quantiles' levels (Chernozhukov, Wüthrich and Zhu, 2021). `model/intervals.py` applies them.

A row is out of bag for only about 37% of the trees, so its interval covers less than the full
forest's would. We measure each score with all of its trees and with either half of them, and
extrapolate to the full forest. Arrays have an axis of length three for those.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastbag.data.features import take_encoded_rows
from fastbag.evaluation.folds import Fold
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.statistics.quantiles import LeafSamples
from fastbag.model.bags import SHUFFLE_STREAM
from fastbag.model.intervals import COVERAGES, ConformalCalibration, nominal_levels, rows_needed
from fastbag.model.quantiles import LeafDistributions, QuantileIndex
from fastbag.parallel.threads import map_threads

_CALIBRATION_ROWS = 10_000  # Enough to fix a coverage of 90% to about 0.3%.
_MOST_TIED = 0.005  # Of the rows: more at one margin would cover too many.
_ROUNDING = 1e-9


class ConformityScores(NamedTuple):
    """Those of one output, on the calibration rows of one fold."""

    targets: F64
    votes: I64  # (3, rows)
    levels: F64  # (3, rows), as `ConformalCalibration.level_scores` holds them.
    margins: F64 | None  # (coverages, 3, rows), where they are the better kind.
    beyond: Array  # Whether a target is below all of the fold's training targets, and one above.


def conformity_scores(
    fold: Fold, index: QuantileIndex, n_folds: int, n_jobs: int | None
) -> list[ConformityScores]:
    """Return the scores of each output, or none if no row has a vote. `index` is the fold's."""
    model, forest = fold.model, fold.model.require_forest("Intervals")
    shuffled = np.random.default_rng([model.seed, SHUFFLE_STREAM]).permutation(fold.scored)
    rows = shuffled[: max(_CALIBRATION_ROWS // n_folds, 1)]
    voted = np.concatenate([mask for _, mask in fold.tree_masks(rows)]).T
    rows, voted = rows[voted.any(axis=1)], voted[voted.any(axis=1)]
    if not len(rows):
        return []
    leaves, targets = forest.leaves(take_encoded_rows(fold.X, rows), n_jobs), fold.targets[rows]
    is_odd = np.logical_xor.accumulate(voted, axis=1)
    # A row with one vote has it in both halves.
    voters = [voted, voted & is_odd, voted & (~is_odd | (voted.sum(axis=1) == 1)[:, None])]
    ranges = np.array([residents.targets[[0, -1]] for residents in index.leaf_samples])
    beyond = np.c_[targets.min(axis=0) < ranges[:, 0], targets.max(axis=0) > ranges[:, 1]]
    is_below: list[Array | None] = [None] * targets.shape[1]
    if index.shifted is not None:
        shrunk, own = (
            trees.values()[leaves + forest.roots].mean(axis=1, where=voted[:, :, None])
            for trees in (forest, forest.unshrunk)
        )
        predictions = model.calibrated(shrunk)
        is_below = list((targets < predictions).T)
        targets = targets - (predictions - own) * index.shifted
    found = []
    for output, (y, below) in enumerate(zip(targets.T, is_below, strict=True)):
        residents = index.leaf_samples[output]
        levels, is_coarse = _level_scores(residents, forest.starts, leaves, y, voters, below)
        margins = None
        if is_coarse:  # A few trees decide each level, and then margins are smoother and narrower.
            own = index.distributions[output]
            margins = _margin_scores(own, leaves + forest.roots, y, voters, below, n_jobs)
        found.append(ConformityScores(y, np.sum(voters, axis=2), levels, margins, beyond[output]))
    return found


def calibrated(
    index: QuantileIndex, folds: list[list[ConformityScores]], n_trees: int
) -> QuantileIndex:
    """Return the index of a forest of `n_trees`, calibrated on the pooled scores of some folds."""
    by_output = zip(*filter(None, folds), strict=True)
    found = [_calibrate_output(scores, n_trees) for scores in by_output]
    unknown = ConformalCalibration(np.full(len(COVERAGES), np.inf), np.empty(0))
    limits = index.limits
    if limits is not None and found:
        # Targets that drift out of their earlier range show that its end is no limit.
        beyond = np.any([[own.beyond for own in scores] for scores in folds if scores], axis=0)
        limits = np.where(beyond.T, [[-np.inf], [np.inf]], limits)
    return replace(index, conformal=found or [unknown] * len(index.leaf_samples), limits=limits)


def _calibrate_output(folds: tuple[ConformityScores, ...], n_trees: int) -> ConformalCalibration:
    y, votes, levels = (np.hstack(parts) for parts in zip(*(f[:3] for f in folds), strict=True))
    margins = np.full(len(COVERAGES), np.inf)
    by_fold = [fold.margins for fold in folds if fold.margins is not None]
    if len(by_fold) == len(folds):
        margins = _margins(np.concatenate(by_fold, axis=-1), y, votes, n_trees)
    # What few trees miss goes with one over their number.
    return ConformalCalibration(margins, _extrapolated(levels, 1 - votes[0].mean() / n_trees))


def _extrapolated(scores: F64, step: float) -> F64:
    """Return the sorted scores that the rows would have if every tree voted on them.

    Going from half of a row's trees to all of them gains some coverage. Going on to the full
    forest gains `step` times as much again.
    """
    whole, halves = np.sort(scores[0]), np.sort(scores[1:], axis=None)
    covered, by_halves = (some.searchsorted(whole, "right") / len(some) for some in (whole, halves))
    covered = np.maximum.accumulate(covered + (covered - by_halves) * step)
    wanted = np.arange(1, len(whole) + 1) / len(whole) - _ROUNDING
    return whole[np.minimum(covered.searchsorted(wanted), len(whole) - 1)]


def _margins(scores: F64, y: F64, votes: I64, n_trees: int) -> F64:
    """Return the margin for each of `COVERAGES`, or infinity where ties make it cover too much."""
    levels = nominal_levels(COVERAGES)
    full, whole, halves = (_chance_between(levels, n) for n in (n_trees, votes[0], votes[1:]))
    steps = ((full - whole) / np.maximum(whole - halves, _ROUNDING)).clip(-1, 1)
    margins = np.empty(len(COVERAGES))
    for place, (coverage, own, step) in enumerate(zip(COVERAGES, scores, steps, strict=True)):
        margin = _extrapolated(own, step)[min(rows_needed(coverage, len(y)), len(y)) - 1]
        tied = np.count_nonzero(np.abs(own[0] - margin) <= _ROUNDING * np.ptp(y))
        margins[place] = margin if tied <= max(_MOST_TIED * len(y), 2) else np.inf
    return margins


def _chance_between(levels: F64, n_votes: Array | int) -> F64:
    """Return how often one more like draw falls between two quantiles of this many."""
    sizes, counts = np.unique(n_votes, return_counts=True)
    low, high = np.ceil(levels[..., None] * sizes - _ROUNDING)
    return np.average((high - low) / (sizes + 1), axis=1, weights=counts)


def _deciding(lower: F64, upper: F64, is_below: Array | None) -> F64:
    """Return the score of the bound that decides whether a row is covered.

    If intervals always hold the prediction, only the bound on the target's side of it can miss.
    """
    return np.maximum(lower, upper) if is_below is None else np.where(is_below, lower, upper)


def _margin_scores(
    distributions: LeafDistributions,
    leaves: I64,
    y: F64,
    voters: list[Array],
    is_below: Array | None,
    n_jobs: int | None,
) -> F64:
    levels = nominal_levels(COVERAGES).ravel()

    def measure(own: Array) -> F64:
        low, high = np.split(distributions.quantiles(np.where(own, leaves, -1), levels).T, 2)
        return _deciding(low - y, y - high, is_below)

    return np.stack(map_threads(measure, voters, n_jobs, leaves.size), axis=1)


def _level_scores(
    residents: LeafSamples,
    starts: I64,
    leaves: Array,
    y: F64,
    voters: list[Array],
    is_below: Array | None,
) -> tuple[F64, bool]:
    """Return the (3, rows) scores, and whether most levels are whole numbers of votes."""
    shares, gaps = np.zeros((3, 2, len(y))), np.full((3, 2, len(y)), np.inf)
    places = np.array([residents.targets.searchsorted(y, side) for side in ("right", "left")])
    for tree, nodes in enumerate(map(slice, starts[:-1], starts[1:] + 1)):
        rows = np.flatnonzero(voters[0][:, tree])
        share, gap = _locate(residents, nodes, leaves[rows, tree], y[rows], places[:, rows])
        for part, own in enumerate(voters):
            counted = own[rows, tree]
            shares[part][:, rows] += share * counted
            gaps[part][:, rows] = np.minimum(gaps[part][:, rows], np.where(counted, gap, np.inf))
    votes = -_deciding(-shares[:, 0], -shares[:, 1], is_below)
    gap = _deciding(gaps[:, 0], gaps[:, 1], is_below)
    # A whole number of votes stands for all levels nearby. As it is, it would make coverage jump.
    is_whole = np.abs(votes - np.rint(votes)) < _ROUNDING
    votes += is_whole * (np.random.default_rng(0).random(len(y)) - 1 / 2)
    levels = votes / np.sum(voters, axis=2)
    return np.where(gap > 0, gap, -levels.clip(0)), bool(is_whole[0].mean() > 1 / 2)


def _locate(
    residents: LeafSamples, nodes: slice, leaves: Array, y: F64, places: I64
) -> tuple[F64, F64]:
    """Place some targets, each in its own leaf of one tree. Return two (2, rows) tables.

    `places` counts the training targets at or below each one, and those below it. The tables are
    the leaf's shares at or below and at or above the target, and how far the target lies below the
    leaf's least and above its greatest.
    """
    starts, n_targets = residents.starts[nodes], len(residents.targets)
    items, starts = slice(starts[0], starts[-1]), starts - starts[0]
    keys = np.repeat(np.arange(len(starts) - 1) * n_targets, np.diff(starts))
    keys += residents.places[items]
    order = np.argsort(keys)
    keys, totals = keys[order], np.append(0, np.cumsum(residents.shares[items][order]))
    first, stop = starts[leaves], starts[leaves + 1]
    up_to, before = totals[keys.searchsorted(leaves * np.int64(n_targets) + places)]
    least, greatest = residents.targets[keys[[first, stop - 1]] % n_targets]
    return np.array([up_to - totals[first], totals[stop] - before]), np.array(
        [least - y, y - greatest]
    )
