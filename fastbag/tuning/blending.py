"""Blend a forest with bagged boosting, by stacked regression (Breiman, 1996).

The weights come from predictions for rows that neither had seen. The constants were chosen on
benchmarks/tuning.py.
"""

from typing import NamedTuple

import numpy as np

from fastbag.evaluation.comparisons import Difference
from fastbag.kernels.layout import F64, Array
from fastbag.model.calibration import TemperatureScaling
from fastbag.tuning.boosting import N_MEMBERS, N_PILOT_MEMBERS, BoostingCandidate, boosting_settings
from fastbag.tuning.calibration import clipped_slopes, expected_losses
from fastbag.tuning.finalists import Finalist, excess_loss, score_finalists, unscored_finalist
from fastbag.tuning.race import Candidate, Race

_WEIGHTS = np.arange(21) / 20
_PILOT_MARGIN = 0.5  # The gain, in standard errors, that the first members must show.


class _BestBlend(NamedTuple):
    """A blend of the forest under one of the race's shrinkages, and its gain over any forest."""

    shrinkage_index: int
    weight: float
    gain: Difference


def blended_finalists(race: Race, candidate: Candidate) -> list[Finalist]:
    """Fit boosting on the features of a candidate that has all its trees, and score some blends.

    A few pilot members come first. If they add nothing to the forest, the others are not fitted.
    """
    settings = boosting_settings(race.all_rows.trainer(candidate.params).dataset)
    if settings is None:
        return []
    boosting = BoostingCandidate(race, candidate.params, settings)
    for n_members, margin in [(N_PILOT_MEMBERS, _PILOT_MARGIN), (N_MEMBERS, 0)]:
        boosting.grow(n_members)
        mask = (candidate.predictions.tree_counts > 0) & ~np.isnan(boosting.means[0])
        if not mask.any():
            return []
        forest, boosted = candidate.predictions.means(mask), boosting.means[:, mask]
        excess = excess_loss(race, candidate, mask, forest)
        best = _best_blend(race, mask, forest, excess, boosted)
        if not best.gain.exceeds(margin):
            return []
    unscored = unscored_finalist(race, candidate)._replace(mask=mask, boosting=boosting)
    if isinstance(identity := unscored.calibration, TemperatureScaling):
        unscored = unscored._replace(calibration=identity._replace(floors=boosting.floors))
    # Shrinkage and boosting can each harm the small values of a skewed target, so try less too.
    options = dict.fromkeys(
        (k, w) for k in (best.shrinkage_index, 0) for w in (best.weight, best.weight / 2)
    )
    blends = [
        (
            unscored._replace(
                shrinkage=race.shrinkages[k],
                boosting_weight=weight,
                means=(1 - weight) * forest[k] + weight * boosted,
            ),
            (1 - weight) ** 2 * excess[k],
        )
        for k, weight in options
    ]
    return score_finalists(race, blends)


def _best_blend(race: Race, mask: Array, forest: F64, excess: F64, boosted: F64) -> _BestBlend:
    """Return the shrinkage and the weight with the lowest `expected_losses`.

    Those are quadratic in the two predictions, so a few inner products give them for all weights.
    """
    validation = race.validation
    weights = validation.normalised_weights(mask)
    y, f, b = (
        values - (values * weights).sum(axis=-1, keepdims=True)
        for values in (validation.targets[:, mask], forest, boosted)
    )

    def inner(one: F64, other: F64) -> F64:
        return np.einsum("...cr,...cr,r->...", one, other, weights)

    w = _WEIGHTS[:, None]
    covariances = (1 - w) * inner(f, y) + w * inner(b, y)
    variances = (1 - w) ** 2 * (inner(f, f) - validation.average(mask, excess))
    variances += 2 * w * (1 - w) * inner(f, b) + w**2 * inner(b, b)
    slopes = clipped_slopes(covariances, variances)
    errors = slopes**2 * variances - 2 * slopes * covariances
    (row, k), alone = divmod(int(errors.argmin()), len(forest)), int(errors[0].argmin())
    weight = float(_WEIGHTS[row])
    means = np.array([forest[alone], (1 - weight) * forest[k] + weight * boosted])
    excesses = np.array([excess[alone], (1 - weight) ** 2 * excess[k]])
    without, blended = expected_losses(validation, mask, means, excesses)
    return _BestBlend(k, weight, validation.difference(mask, without - blended))
