"""The models that a finalist's trees can make: each shrinkage, with or without a calibration."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastbag.evaluation.validation_set import ValidationSet
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.calibration import Calibration, LinearCalibration
from fastbag.tuning.calibrating import expected_losses, fit_line, fit_power, no_calibration
from fastbag.tuning.race import Candidate, Race, order_of

_SHRINKAGES_TRIED = 4  # Out of bag, only the most promising are calibrated, beside none at all.
_N_BINS, _FEWEST_ROWS_IN_A_BIN = 10, 25

Calibrator = Callable[[Array, F64], Calibration]  # Of marked rows and their means.


class Choice(NamedTuple):
    candidate: Candidate
    shrinkage: float
    calibration: Calibration
    by_split: list[Calibration]  # What each split is scored with.
    score: float
    is_plain: bool  # Neither shrunk nor calibrated.


class Option(NamedTuple):
    """A choice, with what it predicts for the marked rows: those that it has votes on."""

    choice: Choice
    marked: Array
    means: F64
    losses: F64  # Expected of the full forest. Candidates leave out different shares of the rows.
    order: tuple[float, float]  # Sorts the best first.


def plain_choice(race: Race, candidate: Candidate) -> Choice:
    """Return a candidate without shrinkage or calibration, and without a score."""
    calibration, n_splits = no_calibration(race.validation), race.validation.split_numbers[-1] + 1
    return Choice(candidate, 0.0, calibration, [calibration] * n_splits, np.nan, is_plain=True)


def plain_option(race: Race, candidate: Candidate) -> Option:
    """If the candidate lacks some trees, its score is the one to expect once it has them all."""
    predictions, validation = candidate.predictions, race.validation
    is_whole = candidate.n_trees == race.full_size
    marked = predictions.votes > (0 if is_whole else 1)
    means = predictions.means(marked)[:1]
    excess = _excess_loss(race, candidate, marked, means)[0]
    option = _option(validation, candidate, marked, 0.0, means[0], excess, None)
    if is_whole:
        return option
    final_votes = predictions.votes[marked] * race.full_size / candidate.n_trees
    gain = (
        predictions.excess_loss(marked, means, final_votes)[0] * validation.shares(marked)
    ).sum()
    score = option.choice.score - validation.as_score(gain)
    return option._replace(choice=option.choice._replace(score=score))


def all_options(race: Race, candidate: Candidate) -> list[Option]:
    """The candidate has all its trees."""
    validation, marked = race.validation, candidate.predictions.votes > 0
    means = candidate.predictions.means(marked)
    excess, tried = _excess_loss(race, candidate, marked, means), list(range(len(means)))
    if race.out_of_bag and not validation.scorer:
        errors = expected_losses(validation, marked, means, excess) * validation.shares(marked)
        tried = sorted({0, *errors.sum(axis=1).argsort()[:_SHRINKAGES_TRIED]})
    calibrators = [None, *_calibrators(validation, marked, means[0])]
    options = []
    for at in tried:
        shrunk = partial(_option, validation, candidate, marked, race.shrinkages[at], means[at])
        uncalibrated, *calibrated = (shrunk(excess[at], fit) for fit in calibrators)
        options.append(uncalibrated)
        options += [one for one in calibrated if _is_consistent(validation, one, uncalibrated)]
    return options


def _is_consistent(validation: ValidationSet, option: Option, uncalibrated: Option) -> bool:
    """In time, all rows of a split share its drift. A calibration must then help every split."""
    if not validation.in_time:
        return True
    gains = (uncalibrated.losses - option.losses) * validation.weights[option.marked]
    return bool((np.bincount(validation.split_numbers[option.marked], gains) >= 0).all())


def bin_by_prediction(means: F64) -> I64:
    """Divide the rows into bins of equal size, from the lowest predictions to the highest."""
    n_rows = means.shape[1]
    n_bins = np.clip(n_rows // _FEWEST_ROWS_IN_A_BIN, 1, _N_BINS)
    bins = np.empty(n_rows, np.int64)
    bins[means.sum(axis=0).argsort(kind="stable")] = np.arange(n_rows) * n_bins // n_rows
    return bins


def _excess_loss(race: Race, candidate: Candidate, marked: Array, means: F64) -> F64:
    if not race.out_of_bag:  # All candidates have as many votes, so none is at a disadvantage.
        return np.zeros((len(means), means.shape[2]))
    return candidate.predictions.excess_loss(marked, means, race.n_trees)


def _option(
    validation: ValidationSet,
    candidate: Candidate,
    marked: Array,
    shrinkage: float,
    means: F64,
    excess: F64,
    fit: Calibrator | None,
) -> Option:
    calibrate = fit or (lambda rows, means: no_calibration(validation))
    calibration, by_split, final = _cross_fitted(validation, calibrate, marked, means)
    losses, shares = validation.losses(marked, final), validation.shares(marked)
    stretch = np.mean(calibration.slopes**2) if isinstance(calibration, LinearCalibration) else 1
    expected = losses - stretch * excess
    error = float((expected * shares).sum())
    if validation.scorer:
        score = validation.call_scorer(marked, final)
        order = order_of(score, error)
    else:
        score, order = validation.as_score((losses * shares).sum()), (0.0, error)
    is_plain = not shrinkage and fit is None
    choice = Choice(candidate, shrinkage, calibration, by_split, score, is_plain)
    return Option(choice, marked, final, expected, order)


def _calibrators(validation: ValidationSet, marked: Array, means: F64) -> list[Calibrator]:
    if validation.outputs.classes:
        return [partial(fit_power, validation)]
    # The large values of a skewed target set the usual line, and it then misses the small ones by
    # many times their size. So also try one that is right where the errors are smallest.
    bins, precise = bin_by_prediction(means), marked.copy()
    precise[marked] = bins == np.bincount(bins, validation.losses(marked, means)).argmin()
    return [partial(fit_line, validation, anchor=anchor) for anchor in (marked, precise)]


def _cross_fitted(
    validation: ValidationSet, fit: Calibrator, marked: Array, means: F64
) -> tuple[Calibration, list[Calibration], F64]:
    """Return a calibration, those that score each split, and the means under the latter.

    A drift that chance gave these splits looks like a bias. So each tests the others' calibration.
    """

    def applied(calibration: Calibration, some: F64) -> F64:
        return validation.standard(calibration.apply(validation.natural(some))).T

    calibration, numbers = fit(marked, means), validation.split_numbers
    if not validation.training_ranges:  # Out of bag.
        return calibration, [calibration], applied(calibration, means)
    by_split, final = [], np.empty_like(means)
    for number, (lowest, highest) in enumerate(validation.training_ranges):
        own, others = numbers[marked] == number, calibration
        if not own.all():
            others = fit(marked & (numbers != number), means[:, ~own])
        if isinstance(
            others, LinearCalibration
        ):  # Like the final model, it cannot pass its training targets.
            others = others._replace(lowest=lowest, highest=highest)
        by_split.append(others)
        final[:, own] = applied(others, means[:, own])
    return calibration, by_split, final
