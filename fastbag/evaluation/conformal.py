"""Conformal calibration of prediction intervals, for every coverage at once.

Conformal prediction gives each calibration row a *conformity score*, which says how wide its
interval must be to cover its target. For a coverage c and n rows, the score of rank
ceil((n + 1) * c) then sets the width for new rows. Calibration rows are held out or out of bag.

With Q(a) for a row's predicted quantile at level a, there are two kinds of score:

- The *margin score* of conformalised quantile regression (Romano, Patterson and Candès, 2019). For
  the nominal level a = (1 - c) / 2, it is

      max(Q(a) - y, y - Q(1 - a))

- The *level score* of distributional conformal prediction (Chernozhukov, Wüthrich and Zhu, 2021).
  Under the row's predicted distribution, it is

      -min(P(Y <= y), P(Y >= y))

  so a score of -a means that [Q(a), Q(1 - a)] just covers y. If y is outside the support of that
  distribution, the score is its positive distance from the support.

Level scores always work. But where most leaves hold a single target, a few trees decide each
level, and margins give smoother and narrower intervals. They are then used instead, except at the
coverages for which tied targets would make them cover too much. `model/intervals.py` applies both.

A row is out of bag for only about 37% of the trees, so its interval covers less than the full
forest's would. We measure each score with all of the row's trees and with either half of them, and
extrapolate to the full forest. An axis of length 3 always stands for these three sets of trees.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastbag.data.features import take_encoded_rows
from fastbag.evaluation.folds import Fold
from fastbag.evaluation.predictions import blend_means
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.statistics.quantiles import LeafSamples
from fastbag.model.bags import SHUFFLE_STREAM
from fastbag.model.intervals import COVERAGES, ConformalCalibration, nominal_levels, rows_to_cover
from fastbag.model.quantiles import QuantileIndex
from fastbag.parallel.threads import map_threads

_CALIBRATION_ROWS = 10_000  # Enough to fix a coverage of 90% to about 0.3%.
_MAX_TIED_SHARE = 0.005  # If more rows than this are tied at a margin, it covers too many.
_TOLERANCE = 1e-9


class ConformityScores(NamedTuple):
    """The conformity scores of one output, on the calibration rows of one fold.

    Attributes
    ----------
    targets
        The rows' targets, less any shift of their intervals.
    tree_counts
        The (3, n_rows) numbers of trees behind the scores.
    levels
        The (3, n_rows) level scores.
    margins
        The (len(COVERAGES), 3, n_rows) margin scores, or None if level scores are the better kind.
    outside_range
        Two flags: whether any target is below all the fold's training targets, and any above.
    """

    targets: F64
    tree_counts: I64
    levels: F64
    margins: F64 | None
    outside_range: Array


class _CalibrationRows(NamedTuple):
    """One output's calibration rows, and where they fall in the trees.

    Attributes
    ----------
    leaves
        The (n_rows, n_trees) leaves that the rows reach, numbered across the forest.
    tree_masks
        Three (n_rows, n_trees) masks: all the trees that may predict a row, and each half of them.
    is_below
        Whether each target is below its point prediction, if intervals always contain that.
    """

    targets: F64
    leaves: I64
    tree_masks: list[Array]
    is_below: Array | None

    def deciding_side(self, lower: F64, upper: F64) -> F64:
        """Return, of the scores of the two bounds, the one that decides whether a row is covered.

        Normally that is the larger. But if intervals are extended to contain the prediction, only
        the bound on the target's side of it can miss.
        """
        if self.is_below is None:
            return np.maximum(lower, upper)
        return np.where(self.is_below, lower, upper)


def conformity_scores(
    fold: Fold, index: QuantileIndex, n_folds: int, n_jobs: int | None
) -> list[ConformityScores]:
    """Return each output's scores on a random sample of a fold's rows.

    `index` is that of the fold's model. `n_folds` is the number of folds that will be pooled, which
    share the budget of rows. The result is empty if no tree may predict any sampled row.
    """
    model, forest = fold.model, fold.model.require_forest("Intervals")
    shuffled = np.random.default_rng([model.seed, SHUFFLE_STREAM]).permutation(fold.scored_rows)
    rows = shuffled[: max(_CALIBRATION_ROWS // n_folds, 1)]
    mask = np.concatenate([mask for _, mask in fold.tree_masks(rows)]).T
    rows, mask = rows[mask.any(axis=1)], mask[mask.any(axis=1)]
    if not len(rows):
        return []
    # A row's trees go to the two halves in turn. A row with only one tree has it in both.
    is_odd = np.logical_xor.accumulate(mask, axis=1)
    tree_masks = [mask, mask & is_odd, mask & (~is_odd | (mask.sum(axis=1) == 1)[:, None])]
    tree_counts = np.sum(tree_masks, axis=2)
    leaves = forest.leaves(take_encoded_rows(fold.X, rows), n_jobs) + forest.roots
    if index.shifted_outputs is not None:
        boosted = blend_means(model, fold.X, n_jobs, fold.out_of_bag)
        means = forest.values()[leaves].mean(axis=1, where=mask[..., None])
        predictions = model.calibrated(means, None if boosted is None else boosted[rows])
        unshrunk = forest.unshrunk.values()[leaves].mean(axis=1, where=mask[..., None])
    scores = []
    for output, samples in enumerate(index.leaf_samples):
        y, is_below = fold.targets[rows, output], None
        outside_range = np.array([y.min() < samples.targets[0], y.max() > samples.targets[-1]])
        if index.shifted_outputs is not None:  # Move the target, in place of its interval.
            is_below = y < predictions[:, output]
            y = y - (predictions - unshrunk)[:, output] * index.shifted_outputs[output]
        located = _CalibrationRows(y, leaves, tree_masks, is_below)
        levels, is_coarse = _level_scores(located, samples, forest.starts)
        margins = _margin_scores(located, index, output, n_jobs) if is_coarse else None
        scores.append(ConformityScores(y, tree_counts, levels, margins, outside_range))
    return scores


def calibrate_intervals(
    index: QuantileIndex, folds: list[list[ConformityScores]], n_trees: int
) -> QuantileIndex:
    """Return the index of a forest of `n_trees`, calibrated on the pooled scores of some folds.

    `folds` has the result of `conformity_scores` for each fold. If there are no scores at all, the
    index can still give quantiles, but asking it for an interval raises an error.
    """
    folds = [scores for scores in folds if scores]
    if not folds:
        empty = ConformalCalibration(np.full(len(COVERAGES), np.inf), np.empty(0))
        return replace(index, conformal=[empty] * len(index.leaf_samples))
    if index.limits is not None:
        # Where test targets leave the range of the training targets, that end is not a true limit.
        outside = np.any([[output.outside_range for output in scores] for scores in folds], axis=0)
        index = replace(index, limits=np.where(outside.T, [[-np.inf], [np.inf]], index.limits))
    by_output = zip(*folds, strict=True)
    return replace(index, conformal=[_calibrate_output(scores, n_trees) for scores in by_output])


def _calibrate_output(folds: tuple[ConformityScores, ...], n_trees: int) -> ConformalCalibration:
    """Pool one output's scores over the folds, and extrapolate them to `n_trees`.

    Margins are used only if every fold has them. For level scores, the coverage that v trees lose
    is taken to be k / v. Going from v / 2 trees to v then gains k / v, and going on to `n_trees`
    gains `1 - v / n_trees` times as much.
    """
    counts = np.hstack([fold.tree_counts for fold in folds])
    levels = np.hstack([fold.levels for fold in folds])
    margins = np.full(len(COVERAGES), np.inf)
    margin_scores = [fold.margins for fold in folds if fold.margins is not None]
    if len(margin_scores) == len(folds):
        y = np.hstack([fold.targets for fold in folds])
        margins = _margins(np.concatenate(margin_scores, axis=-1), y, counts, n_trees)
    return ConformalCalibration(margins, _extrapolated(levels, 1 - counts[0].mean() / n_trees))


def _extrapolated(scores: F64, factor: float) -> F64:
    """Return the ascending scores that the rows would have under the full forest.

    `scores` has shape (3, n_rows). Let F(s) be the share of rows whose score is at most s with all
    their trees, and H(s) the same share with half of them. The full forest's is estimated as

        F(s) + factor * (F(s) - H(s))

    and made non-decreasing. The result is its inverse at 1 / n_rows, 2 / n_rows, ..., 1.
    """
    of_all, of_halves = np.sort(scores[0]), np.sort(scores[1:], axis=None)
    covered = of_all.searchsorted(of_all, "right") / len(of_all)
    covered_by_halves = of_halves.searchsorted(of_all, "right") / len(of_halves)
    covered = np.maximum.accumulate(covered + (covered - covered_by_halves) * factor)
    coverages = np.arange(1, len(of_all) + 1) / len(of_all) - _TOLERANCE
    return of_all[np.minimum(covered.searchsorted(coverages), len(of_all) - 1)]


def _margins(scores: F64, y: F64, tree_counts: I64, n_trees: int) -> F64:
    """Return the margin for each of `COVERAGES`, or infinity where ties make it cover too much.

    Here each tree contributes about one target, so a quantile is an order statistic. With C(v) for
    the `_expected_coverage` of v trees, the factor for `_extrapolated` is therefore

        (C(n_trees) - C(v)) / (C(v) - C(v / 2)), clipped to [-1, 1]
    """
    full, of_all, of_halves = map(_expected_coverage, (n_trees, tree_counts[0], tree_counts[1:]))
    factors = ((full - of_all) / np.maximum(of_all - of_halves, _TOLERANCE)).clip(-1, 1)
    margins = np.empty(len(COVERAGES))
    for k, coverage in enumerate(COVERAGES):
        rank = min(rows_to_cover(coverage, len(y)), len(y))
        margin = _extrapolated(scores[k], factors[k])[rank - 1]
        n_tied = np.count_nonzero(np.abs(scores[k, 0] - margin) <= _TOLERANCE * np.ptp(y))
        margins[k] = margin if n_tied <= max(_MAX_TIED_SHARE * len(y), 2) else np.inf
    return margins


def _expected_coverage(sample_sizes: Array | int) -> F64:
    """Return how often the nominal quantiles of a sample cover a new draw, for each of `COVERAGES`.

    The quantile at level a of v draws has rank ceil(a * v), and one more exchangeable draw falls
    between ranks i and j with probability (j - i) / (v + 1). This is averaged over `sample_sizes`.
    """
    sizes, counts = np.unique(sample_sizes, return_counts=True)
    low, high = np.ceil(nominal_levels(COVERAGES)[..., None] * sizes - _TOLERANCE)
    return np.average((high - low) / (sizes + 1), axis=1, weights=counts)


def _margin_scores(
    rows: _CalibrationRows, index: QuantileIndex, output: int, n_jobs: int | None
) -> F64:
    """Return the (len(COVERAGES), 3, n_rows) margin scores of one output."""
    distributions, levels = index.distributions[output], nominal_levels(COVERAGES).ravel()

    def measure(mask: Array) -> F64:
        low, high = np.split(distributions.quantiles(np.where(mask, rows.leaves, -1), levels).T, 2)
        return rows.deciding_side(low - rows.targets, rows.targets - high)

    return np.stack(map_threads(measure, rows.tree_masks, n_jobs, rows.leaves.size), axis=1)


def _level_scores(rows: _CalibrationRows, samples: LeafSamples, starts: I64) -> tuple[F64, bool]:
    """Return the (3, n_rows) level scores, and whether they are coarse.

    A level is the sum, over a row's trees, of the leaf's share on one side of the target, divided
    by the number of trees. If each leaf lies wholly on one side, that sum is an integer, and such
    levels would make the coverage jump. So they are spread out by uniform noise of ±1/2. The scores
    are coarse if this applies to most rows. `starts` is `Forest.starts`.
    """
    y = rows.targets
    tails = np.zeros((3, 2, len(y)))
    distances = np.full((3, 2, len(y)), np.inf)
    ranks = np.array([samples.targets.searchsorted(y, side) for side in ("right", "left")])
    for tree, (root, end) in enumerate(pairwise(starts)):
        used = np.flatnonzero(rows.tree_masks[0][:, tree])
        of_tree = samples._replace(starts=samples.starts[root : end + 1])
        tail, distance = _locate(of_tree, rows.leaves[used, tree] - root, y[used], ranks[:, used])
        for k, mask in enumerate(rows.tree_masks):
            tails[k][:, used] += tail * mask[used, tree]
            in_set = np.where(mask[used, tree], distance, np.inf)
            distances[k][:, used] = np.minimum(distances[k][:, used], in_set)
    tail = -rows.deciding_side(-tails[:, 0], -tails[:, 1])
    distance = rows.deciding_side(distances[:, 0], distances[:, 1])
    is_integer = np.abs(tail - np.rint(tail)) < _TOLERANCE
    tail += is_integer * (np.random.default_rng(0).random(len(y)) - 1 / 2)
    levels = tail / np.sum(rows.tree_masks, axis=2)
    return np.where(distance > 0, distance, -levels.clip(0)), bool(is_integer[0].mean() > 1 / 2)


def _locate(samples: LeafSamples, leaves: I64, y: F64, ranks: I64) -> tuple[F64, F64]:
    """Locate each target in the distribution of its leaf, in one tree.

    `samples.starts` and `leaves` cover only that tree's nodes. `ranks` has two rows: how many
    distinct training targets are at or below each target, and how many are below it. All samples
    are sorted once, by a key of leaf and target, so that one search serves every leaf.

    Returns
    -------
    tails : (2, n_rows)
        The leaf's share at or below the target, and its share at or above it.
    distances : (2, n_rows)
        How far the target is below the leaf's minimum, and how far it is above its maximum.
    """
    n_targets = len(samples.targets)
    entries = slice(samples.starts[0], samples.starts[-1])
    starts = samples.starts - samples.starts[0]
    keys = np.repeat(np.arange(len(starts) - 1) * n_targets, np.diff(starts))
    keys += samples.target_ranks[entries]
    order = np.argsort(keys)
    keys, cumulative = keys[order], np.append(0, np.cumsum(samples.shares[entries][order]))
    first, stop = starts[leaves], starts[leaves + 1]
    at_or_below, below = cumulative[keys.searchsorted(leaves * n_targets + ranks)]
    minimum, maximum = samples.targets[keys[[first, stop - 1]] % n_targets]
    tails = np.array([at_or_below - cumulative[first], cumulative[stop] - below])
    return tails, np.array([minimum - y, y - maximum])
