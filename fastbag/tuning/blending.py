"""Blend a forest with bagged boosting, by stacked regression (Breiman, 1996).

The weights come from predictions for rows that neither had seen. The constants were chosen on
benchmarks/tuning.py.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from fastbag.kernels.layout import F64, Array
from fastbag.training.boosting.learner import score_calibration
from fastbag.tuning.boosting import BoostingCandidate, pilot_settings
from fastbag.tuning.calibration import clipped_slopes
from fastbag.tuning.finalists import Finalist, excess_loss, score_finalists, unscored_finalist
from fastbag.tuning.race import Candidate, Race

_WEIGHTS = np.arange(21) / 20
_FRACTIONS_OF_BEST = (1, 0.75, 0.5)
# The pilot must lower the error by this share, for each value that it takes the time to boost. Its
# large steps give only about a third of the final gain.
_MIN_PILOT_GAIN = 0.001


class _BestBlend(NamedTuple):
    """The least-squares blend on the rows in `mask`.

    Attributes
    ----------
    forest, excess
        The forest's predictions and their `excess_loss`, under each of the race's shrinkages.
    shrinkage_index, weight
        The best of those, and the best weight of boosting.
    gain
        The share of the error that the blend removes, against the best forest alone.
    """

    mask: Array
    forest: F64
    excess: F64
    shrinkage_index: int = 0
    weight: float = 0.0
    gain: float = 0.0


def blended_finalists(race: Race, candidate: Candidate) -> list[Finalist]:
    """Fit boosting on the features of a candidate that has all its trees, and score some blends.

    There are none if a pilot run adds next to nothing to the forest.
    """
    params, rows = candidate.params, race.all_rows.training
    if (settings := pilot_settings(race.all_rows.trainer(params).dataset)) is None:
        return []
    pilot, outputs = BoostingCandidate(race, params, settings, is_pilot=True), rows.dataset.outputs
    gain = _best_blend(race, candidate, pilot).gain
    n_boosted = 1 if outputs.is_binary else outputs.n_values
    if gain <= _MIN_PILOT_GAIN * n_boosted * pilot.has_converged:
        return []
    if race.columns_for_sets:  # Whether set splits help a forest says little about boosting.
        columns = None if params.categorical_features else race.columns_for_sets
        rival = BoostingCandidate(
            race, params._replace(categorical_features=columns), settings, is_pilot=True
        )
        pilot = rival if _best_blend(race, candidate, rival).gain > gain else pilot
    boosting = BoostingCandidate(race, pilot.params, pilot.final_settings(), is_pilot=False)
    if not (best := _best_blend(race, candidate, boosting)).weight:
        return []
    unscored = unscored_finalist(race, candidate)._replace(mask=best.mask, boosting=boosting)
    if outputs.classes:
        unscored = unscored._replace(calibration=score_calibration(rows.dataset, rows.weights))
    blends = []
    # Shrinkage and boosting can each harm the small values of a skewed target, so try less too.
    weights = dict.fromkeys(round(best.weight * fraction, 2) for fraction in _FRACTIONS_OF_BEST)
    for k, weight in product(dict.fromkeys([best.shrinkage_index, 0]), weights):
        means = (1 - weight) * best.forest[k] + weight * boosting.means[:, best.mask]
        blend = unscored._replace(shrinkage=race.shrinkages[k], boosting_weight=weight, means=means)
        blends.append((blend, (1 - weight) ** 2 * best.excess[k]))
    return score_finalists(race, blends)


def _best_blend(race: Race, candidate: Candidate, boosting: BoostingCandidate) -> _BestBlend:
    """Return the shrinkage and the weight with the lowest `expected_losses`.

    Those are quadratic in the two predictions, so a few inner products give them for all weights.
    """
    mask = (candidate.predictions.tree_counts > 0) & ~np.isnan(boosting.means[0])
    validation, forest = race.validation, candidate.predictions.means(mask)
    found = _BestBlend(mask, forest, excess_loss(race, candidate, mask, forest))
    if not mask.any():
        return found
    weights = validation.normalised_weights(mask)
    y, f, b = (
        values - (values * weights).sum(axis=-1, keepdims=True)
        for values in (validation.targets[:, mask], forest, boosting.means[:, mask])
    )

    def inner(one: F64, other: F64) -> F64:
        return np.asarray(np.einsum("...cr,...cr->...", one * weights, other))

    w = _WEIGHTS[:, None]
    covariances = (1 - w) * inner(f, y) + w * inner(b, y)
    variances = (1 - w) ** 2 * (inner(f, f) - validation.average(mask, found.excess))
    variances += 2 * w * (1 - w) * inner(f, b) + w**2 * inner(b, b)
    slopes = clipped_slopes(covariances, variances.clip(0))
    errors = inner(y, y) - 2 * slopes * covariances + slopes**2 * variances
    (row, k), alone = divmod(int(errors.argmin()), len(forest)), errors[0].min()
    gain = 1 - errors.min() / alone if alone > 0 else 0.0
    return found._replace(shrinkage_index=k, weight=float(_WEIGHTS[row]), gain=float(gain))
