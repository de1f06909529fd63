"""The models that a candidate's trees can make: each shrinkage, with or without a calibration."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from fastbag.evaluation.validation_set import ValidationSet
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.calibration import Calibration, LinearCalibration, TemperatureScaling
from fastbag.tuning.boosting import BoostingCandidate
from fastbag.tuning.calibration import expected_losses, fit_line, fit_temperature, no_calibration
from fastbag.tuning.race import Candidate, Race, sort_key

_N_SHRINKAGES = 4  # Out of bag, only the most promising are calibrated, together with zero.
_N_BINS, _MIN_ROWS_PER_BIN = 10, 25

Calibrator = Callable[[Array, F64], Calibration]  # Fits one to a mask and its means.


class Finalist(NamedTuple):
    """A candidate with one shrinkage and one calibration, and how it did on the validation set.

    Attributes
    ----------
    calibration, split_calibrations
        The calibration that was fitted on all rows, and for each split one fitted on the others.
    is_plain
        Whether it has no shrinkage, calibration or boosting.
    losses
        Each row's squared error, as expected of the full forest. Without that correction,
        candidates with fewer out-of-bag trees for each row would be at a disadvantage.
    key
        A key that sorts the best finalist first.
    boosting, boosting_weight
        The boosted members that the forest is blended with, if any, and their weight.
    """

    candidate: Candidate
    shrinkage: float
    calibration: Calibration
    split_calibrations: list[Calibration]
    is_plain: bool
    score: float = np.nan
    mask: Array = np.empty(0, bool)
    means: F64 = np.empty((0, 0))
    losses: F64 = np.empty(0)
    key: tuple[float, float] = (np.inf, np.inf)
    boosting: BoostingCandidate | None = None
    boosting_weight: float = 0.0


def unscored_finalist(race: Race, candidate: Candidate) -> Finalist:
    """Return a candidate without shrinkage or calibration, and do not score it."""
    identity = no_calibration(race.validation)
    return Finalist(candidate, 0.0, identity, [identity] * len(race.folds), is_plain=True)


def plain_finalist(race: Race, candidate: Candidate) -> Finalist:
    """Score a candidate without shrinkage or calibration.

    If it lacks some of its trees, the score is the one to expect once it has them all.
    """
    predictions, validation = candidate.predictions, race.validation
    is_complete = candidate.n_trees == race.full_size
    mask = predictions.tree_counts > (0 if is_complete else 1)
    means = predictions.means(mask)[:1]
    unscored = unscored_finalist(race, candidate)._replace(mask=mask, means=means[0])
    finalist = _scored(validation, unscored, excess_loss(race, candidate, mask, means)[0])
    if is_complete:
        return finalist
    final_counts = predictions.tree_counts[mask] * race.full_size / candidate.n_trees
    improvement = validation.average(mask, predictions.excess_loss(mask, means, final_counts)[0])
    return finalist._replace(score=finalist.score - validation.as_score(improvement))


def all_finalists(race: Race, candidate: Candidate) -> list[Finalist]:
    """Score the shrinkages and calibrations of a candidate that has all its trees."""
    validation, mask = race.validation, candidate.predictions.tree_counts > 0
    means = candidate.predictions.means(mask)
    excess, tried = excess_loss(race, candidate, mask, means), list(range(len(means)))
    if race.out_of_bag and not validation.scorer:
        errors = validation.average(mask, expected_losses(validation, mask, means, excess))
        tried = sorted({0, *errors.argsort()[:_N_SHRINKAGES]})
    unscored = unscored_finalist(race, candidate)._replace(mask=mask)
    shrunk = [unscored._replace(shrinkage=race.shrinkages[k], means=means[k]) for k in tried]
    return score_finalists(race, list(zip(shrunk, excess[tried], strict=True)))


def score_finalists(race: Race, unscored: list[tuple[Finalist, F64]]) -> list[Finalist]:
    """Score finalists with and without calibration. Each comes with its `excess_loss`."""
    validation, calibrators = race.validation, _calibrators(race.validation, unscored[0][0])

    def score(pair: tuple[Finalist, F64]) -> list[Finalist]:
        uncalibrated = _scored(validation, *pair)
        calibrated = (_scored(validation, *pair, fit) for fit in calibrators)
        return [
            uncalibrated,
            *(f for f in calibrated if _always_helps(validation, f, uncalibrated)),
        ]

    return list(chain.from_iterable(race.map_scoring(score, unscored)))


def bin_by_prediction(means: F64) -> I64:
    """Divide the rows into bins of equal size, from the lowest predictions to the highest."""
    n_rows = means.shape[1]
    n_bins = np.clip(n_rows // _MIN_ROWS_PER_BIN, 1, _N_BINS)
    bins = np.empty(n_rows, np.int64)
    bins[means.sum(axis=0).argsort(kind="stable")] = np.arange(n_rows) * n_bins // n_rows
    return bins


def _always_helps(validation: ValidationSet, calibrated: Finalist, uncalibrated: Finalist) -> bool:
    """Return whether a calibration helps in every time-series split. Other splits always pass.

    All rows of such a split share its drift, so a gain on average may come from one period alone.
    """
    if not validation.in_time:
        return True
    gains = (uncalibrated.losses - calibrated.losses) * validation.weights[calibrated.mask]
    return bool((np.bincount(validation.split_numbers[calibrated.mask], gains) >= 0).all())


def excess_loss(race: Race, candidate: Candidate, mask: Array, means: F64) -> F64:
    """Return the loss that is due to each row having only some of the trees."""
    if not race.out_of_bag:  # Every candidate then has the same number of trees for every row.
        return np.zeros((len(means), means.shape[2]))
    return candidate.predictions.excess_loss(mask, means, race.n_trees)


def _scored(
    validation: ValidationSet, unscored: Finalist, excess: F64, calibrator: Calibrator | None = None
) -> Finalist:
    """Calibrate and score a finalist that so far has only its shrinkage, mask and means.

    `excess` is the `excess_loss` of each row.
    """
    mask, fit = unscored.mask, calibrator or (lambda mask, means: unscored.calibration)
    calibration, by_split, means = _cross_fit(validation, fit, mask, unscored.means)
    losses = validation.losses(mask, means)
    # A slope scales the variance of the predictions by its square.
    scale = np.mean(calibration.slopes**2) if isinstance(calibration, LinearCalibration) else 1
    expected = losses - scale * excess
    error = float(validation.average(mask, expected))
    if validation.scorer:
        score = validation.call_scorer(mask, means)
        key = sort_key(score, error)
    else:
        score, key = validation.as_score(validation.average(mask, losses)), (0.0, error)
    is_plain = not (unscored.shrinkage or unscored.boosting) and calibrator is None
    finalist = unscored._replace(calibration=calibration, split_calibrations=by_split)
    return finalist._replace(is_plain=is_plain, score=score, means=means, losses=expected, key=key)


def _calibrators(validation: ValidationSet, unscored: Finalist) -> list[Calibrator]:
    """Return the ways to calibrate that are worth trying, for finalists like this one."""
    mask, means = unscored.mask, unscored.means
    if isinstance(unscored.calibration, TemperatureScaling):
        return [partial(fit_temperature, validation, floors=unscored.calibration.floors)]
    # The large values of a skewed target dominate the usual line, which then misses the small ones
    # by many times their size. So also try a line through the bin with the smallest errors.
    bins, precise = bin_by_prediction(means), mask.copy()
    precise[mask] = bins == np.bincount(bins, validation.losses(mask, means)).argmin()
    return [partial(fit_line, validation, anchor=anchor) for anchor in (mask, precise)]


def _cross_fit(
    validation: ValidationSet, fit: Calibrator, mask: Array, means: F64
) -> tuple[Calibration, list[Calibration], F64]:
    """Return a calibration fitted on all rows, one for each split, and the means under the latter.

    A chance drift in some split looks like a bias that calibration would remove. So each split is
    scored with a calibration that was fitted on the other splits.
    """

    def apply(calibration: Calibration, means: F64) -> F64:
        return validation.standardise(calibration.apply(validation.unstandardise(means))).T

    overall, splits = fit(mask, means), validation.split_numbers
    if not validation.training_ranges:  # Out of bag, there are no splits.
        return overall, [overall], apply(overall, means)
    by_split, calibrated = [], np.empty_like(means)
    for split, (lowest, highest) in enumerate(validation.training_ranges):
        inside = splits[mask] == split
        calibration = overall if inside.all() else fit(mask & (splits != split), means[:, ~inside])
        if isinstance(calibration, LinearCalibration):  # Clip to this split's training targets.
            calibration = calibration._replace(lowest=lowest, highest=highest)
        by_split.append(calibration)
        calibrated[:, inside] = apply(calibration, means[:, inside])
    return overall, by_split, calibrated
