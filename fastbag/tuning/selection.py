"""Choose the final model: the race's winner or the default forest, shrunk and calibrated or not.

The best of many options on one validation set is partly lucky. So the plain default forest is kept
unless an option is clearly better, and does no harm where the default is most precise.
"""

from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from fastbag.evaluation.comparisons import Difference, mean_of_replicates
from fastbag.evaluation.validation_set import ValidationSet
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.calibration import Calibration, Line
from fastbag.tuning.calibrating import expected_losses, fit_line, fit_power, no_calibration
from fastbag.tuning.race import Candidate, Race, order_of

# Chosen on benchmarks/tuning.py and benchmarks/validation.py.
_CLEARLY_BETTER = 1.0  # Standard errors of the paired difference.
_EARLY_MARGINS = 2.5, 1.5, 1.0  # The same, against a default forest of each round's few trees.
_N_BINS, _FEWEST_ROWS_IN_A_BIN = 10, 25
_MOST_MEAN_RATIO = 1.1  # Of an option's loss to the default's, over bins of rows.
_MOST_MEDIAN_RATIO = 1.2  # Of their absolute errors, on the small values of a skewed target.
_SKEWED = 0.1  # The least variance of the target in a bin, over the mean variance.
_ROWS_FOR_PRECISE_BINS = 2000
_SHRINKAGES_TRIED = 4  # The most promising are calibrated, beside none at all.
_MOST_CLIPPED = 0.005  # Of the rows, not counting those whose targets are on the limit.

Calibrator = Callable[[Array, F64], Calibration | None]  # Of marked rows and their means.


class Choice(NamedTuple):
    candidate: Candidate
    shrinkage: float
    calibration: Calibration | None
    by_split: list[Calibration | None]  # What each split is scored with.
    score: float
    is_plain: bool  # Neither shrunk nor calibrated.


class _Option(NamedTuple):
    """A choice, with what it predicts for the marked rows: those that it has votes on."""

    choice: Choice
    marked: Array
    means: F64
    losses: F64  # Expected of the full forest. Candidates leave out different shares of the rows.
    order: tuple[float, float]


def choose(race: Race, winner: Candidate, default: Candidate) -> Choice:
    """The winner has all its trees. The default forest grows only until it is clearly behind."""
    validation, options = race.validation, _best_first(_options(race, winner))
    can_stop_early = race.out_of_bag and not validation.scorer
    for n_trees, margin in zip(race.round_sizes, _EARLY_MARGINS, strict=True):
        if can_stop_early and default.n_trees <= n_trees < race.full_size:
            race.grow([default], n_trees)
            [plain] = _options(race, default, only_plain=True)
            best = next((one for one in options if _is_eligible(validation, one, plain)), None)
            if best and _gain(validation, best, plain).exceeds(margin):
                return best.choice
    race.grow([default], race.full_size)
    [plain] = _options(race, default, only_plain=True)
    if default is not winner:
        options = _best_first([*options, *_options(race, default)])
        default.score, default.shrinkage = plain.choice.score, 0.0
    if np.isnan(plain.choice.score):  # A forest that cannot be scored loses.
        if np.isnan(options[0].choice.score) and validation.scoring_error:
            raise validation.scoring_error
        return options[0].choice
    for option in takewhile(lambda option: option.order < plain.order, options):
        is_eligible = _is_eligible(validation, option, plain)
        if is_eligible and _gain(validation, option, plain).exceeds(_CLEARLY_BETTER):
            return option.choice
    return plain.choice


def plain_choice(race: Race, candidate: Candidate) -> Choice:
    """Return a candidate without shrinkage or calibration, and without a score."""
    calibration, n_splits = no_calibration(race.validation), race.validation.split_numbers[-1] + 1
    return Choice(candidate, 0.0, calibration, [calibration] * n_splits, np.nan, True)


def _best_first(options: list[_Option]) -> list[_Option]:
    return sorted(options, key=lambda option: option.order)


def _options(race: Race, candidate: Candidate, only_plain: bool = False) -> list[_Option]:
    """Return a candidate under each shrinkage and calibration."""
    validation, predictions = race.validation, candidate.predictions
    marked = predictions.votes > (0 if candidate.n_trees == race.full_size else 1)
    by_shrinkage = predictions.means(marked)[: 1 if only_plain else None]
    # In splits, all candidates have as many votes, so there is nothing to correct for.
    excesses = predictions.excess_loss(marked, by_shrinkage, race.n_trees) * race.out_of_bag
    calibrators: list[Calibrator] = [lambda rows, means: no_calibration(validation)]
    calibrators += [] if only_plain else _calibrators(validation, marked, by_shrinkage[0])
    shares, tried = validation.shares(marked), list(range(len(by_shrinkage)))
    if len(tried) > _SHRINKAGES_TRIED and race.out_of_bag and not validation.scorer:
        errors = (expected_losses(validation, marked, by_shrinkage, excesses) * shares).sum(axis=1)
        tried = sorted({0, *errors.argsort()[:_SHRINKAGES_TRIED]})
    still_to_gain = 0.0  # What its out-of-bag error will fall by, as it grows the other trees.
    if candidate.n_trees < race.full_size:
        votes = predictions.votes[marked] * race.full_size / candidate.n_trees
        still_to_gain = (predictions.excess_loss(marked, by_shrinkage, votes)[0] * shares).sum()
    options: list[_Option] = []
    for at in tried:
        shrinkage, means, excess = race.shrinkages[at], by_shrinkage[at], excesses[at]
        for fit in calibrators:
            calibration, by_split, final = _cross_fitted(validation, fit, marked, means)
            losses = validation.losses(marked, final)
            score = validation.as_score((losses * shares).sum() - still_to_gain)
            losses -= excess * (
                np.mean(calibration.slopes**2) if isinstance(calibration, Line) else 1
            )
            order = 0.0, float((losses * shares).sum())
            if validation.scorer:
                order = order_of(score := validation.call_scorer(marked, final), order[1])
            choice = Choice(
                candidate, shrinkage, calibration, by_split, score, is_plain=not options
            )
            options.append(_Option(choice, marked, final, losses, order))
    return options


def _calibrators(validation: ValidationSet, marked: Array, means: F64) -> list[Calibrator]:
    if validation.outputs.classes:
        return [partial(fit_power, validation)]
    # The large values of a skewed target set the usual line, and it then misses the small ones by
    # many times their size. So also try one that is right where the errors are smallest.
    bins, precise = _bin_by_prediction(means), marked.copy()
    precise[marked] = bins == np.bincount(bins, validation.losses(marked, means)).argmin()
    return [partial(fit_line, validation, anchor=anchor) for anchor in (marked, precise)]


def _cross_fitted(
    validation: ValidationSet, fit: Calibrator, marked: Array, means: F64
) -> tuple[Calibration | None, list[Calibration | None], F64]:
    """Return a calibration, those that score each split, and the means under the latter.

    A drift that chance gave these splits looks like a bias. So each tests the others' calibration.
    """

    def applied(calibration: Calibration | None, some: F64) -> F64:
        if calibration is None:
            return some
        return validation.standard(calibration.apply(validation.natural(some))).T

    calibration, numbers = fit(marked, means), validation.split_numbers
    if not validation.training_ranges:  # Out of bag.
        return calibration, [calibration], applied(calibration, means)
    by_split, final = [], np.empty_like(means)
    for number, (lowest, highest) in enumerate(validation.training_ranges):
        own, others = numbers[marked] == number, calibration
        if not own.all():
            others = fit(marked & (numbers != number), means[:, ~own])
        if isinstance(others, Line):  # Like the final model, it cannot pass its training targets.
            others = others._replace(lowest=lowest, highest=highest)
        by_split.append(others)
        final[:, own] = applied(others, means[:, own])
    return calibration, by_split, final


def _bin_by_prediction(means: F64) -> I64:
    """Divide the rows into bins of equal size, from the lowest predictions to the highest."""
    n_rows = means.shape[1]
    n_bins = np.clip(n_rows // _FEWEST_ROWS_IN_A_BIN, 1, _N_BINS)
    bins = np.empty(n_rows, np.int64)
    bins[means.sum(axis=0).argsort(kind="stable")] = np.arange(n_rows) * n_bins // n_rows
    return bins


def _on_shared_rows(first: _Option, second: _Option) -> list[_Option]:
    shared = first.marked & second.marked
    return [
        one._replace(marked=shared, means=one.means[:, own], losses=one.losses[own])
        for one in (first, second)
        for own in [shared[one.marked]]
    ]


def _gain(validation: ValidationSet, option: _Option, default: _Option) -> Difference:
    """Return by how much an option beats the default forest."""
    option, default = _on_shared_rows(option, default)
    if not option.marked.any():
        return Difference(0, np.nan)
    if validation.scorer:
        own, other = (validation.score_blocks(one.marked, one.means) for one in (option, default))
        error = mean_of_replicates(own - other).standard_error
        return Difference(option.choice.score - default.choice.score, error)
    return validation.difference(option.marked, default.losses - option.losses)


def _is_eligible(validation: ValidationSet, option: _Option, default: _Option) -> bool:
    """Whatever is expected of an option, its reported score must not be below the default's."""
    return option.choice.score >= default.choice.score and _does_no_harm(
        validation, option, default
    )


def _does_no_harm(validation: ValidationSet, option: _Option, default: _Option) -> bool:
    """Squared error hardly sees the small values of a skewed target, so check those apart."""
    option, default = _on_shared_rows(option, default)
    if validation.outputs.classes or not option.marked.any():
        return True
    limits = validation.standard(np.array([validation.lowest, validation.highest]))[..., None]
    is_clipped = (option.means == limits) & (validation.truth[:, option.marked] != limits)
    if is_clipped.any(axis=(0, 1)).mean() > _MOST_CLIPPED:
        return False
    bins = _bin_by_prediction(option.means + default.means)
    shares = validation.shares(option.marked)
    truth = validation.truth[:, option.marked].sum(axis=0)
    spreads = np.array([truth[bins == number].var() for number in range(bins.max() + 1)])
    if spreads.min() >= _SKEWED * spreads.mean():
        return True
    own, usual = (np.bincount(bins, one.losses * shares) for one in (option, default))
    if np.divide(own, usual, np.ones(len(own)), where=usual > 0).mean() > _MOST_MEAN_RATIO:
        return False
    if default.choice.candidate.n_trees < option.choice.candidate.n_trees:
        return len(bins) >= _ROWS_FOR_PRECISE_BINS  # Few trees would inflate the default's median.
    is_small = np.isin(bins, spreads.argsort()[: len(spreads) // 4 + 1])
    own_median, usual_median = (
        np.median(validation.losses(one.marked, one.means)[is_small]) for one in (option, default)
    )
    return bool(own_median <= _MOST_MEDIAN_RATIO**2 * usual_median or usual_median == 0)
