"""Choose the final model, among the finalists of the race's winner and of the default forest.

The best of many finalists on one validation set owes part of its lead to luck. So the plain default
forest is kept unless a finalist is clearly better, and does no harm to the small values of a skewed
target. The constants were chosen on benchmarks/tuning.py and benchmarks/validation.py.
"""

import numpy as np

from fastbag.evaluation.comparisons import Difference, mean_of_replicates
from fastbag.evaluation.validation_set import ValidationSet
from fastbag.tuning.blending import blended_finalists
from fastbag.tuning.finalists import Finalist, all_finalists, bin_by_prediction, plain_finalist
from fastbag.tuning.race import Candidate, Race

# Margins, in standard errors of the paired difference.
_MARGIN = 1.0
_MARGIN_IN_TIME = 2.0  # There the standard error is estimated from only a few splits.
_EARLY_MARGINS = 2.5, 1.5, 1.0  # Against a default forest that has only each round's trees.
_MAX_EXTRA_CLIPPED = 0.005  # The share of rows wrongly predicted at a limit, beyond the default's.
_SKEWED = 0.1  # A target is skewed if its variance in some bin is below this share of the mean.
_MAX_MEAN_RATIO = 1.1  # Of a finalist's loss to the default's, averaged over the bins.
_MAX_MEDIAN_RATIO = 1.2  # Of their median absolute errors, in the quarter of least variance.
_ROWS_FOR_PRECISE_BINS = 2000  # With this many, the mean ratio alone is reliable.


def choose(race: Race, winner: Candidate, default: Candidate, boosting: bool) -> Finalist:
    """Return the final model. The default forest grows only until it is clearly behind."""
    validation = race.validation
    finalists = sorted(all_finalists(race, winner), key=lambda finalist: finalist.key)
    if boosting:  # A blend is larger and slower, so it must be clearly better than a forest alone.
        blends = blended_finalists(race, winner)
        better = [f for f in blends if _improvement(validation, f, finalists[0]).exceeds(_MARGIN)]
        finalists = sorted(finalists + better, key=lambda finalist: finalist.key)
    can_stop_early = race.out_of_bag and not validation.scorer
    for n_trees, margin in zip(race.round_sizes, _EARLY_MARGINS, strict=True):
        if can_stop_early and default.n_trees <= n_trees < race.full_size:
            plain = _grow_default(race, default, n_trees)
            best = next((f for f in finalists if _is_eligible(validation, f, plain)), None)
            if best and _improvement(validation, best, plain).exceeds(margin):
                return best
    plain = _grow_default(race, default, race.full_size)
    if default is not winner:
        finalists = sorted(finalists + all_finalists(race, default), key=lambda f: f.key)
    if np.isnan(plain.score):  # A forest that cannot be scored loses.
        if np.isnan(finalists[0].score) and validation.scoring_error:
            raise validation.scoring_error
        return finalists[0]
    margin = _MARGIN_IN_TIME if validation.in_time else _MARGIN
    for finalist in finalists:
        if not finalist.key < plain.key:
            break
        is_eligible = _is_eligible(validation, finalist, plain)
        if is_eligible and _improvement(validation, finalist, plain).exceeds(margin):
            return finalist
    return plain


def _grow_default(race: Race, default: Candidate, n_trees: int) -> Finalist:
    """Grow and score the default forest. `search_results_` then lists it without shrinkage."""
    race.grow([default], n_trees)
    plain = plain_finalist(race, default)
    default.score, default.shrinkage = plain.score, 0.0
    return plain


def _on_shared_rows(finalist: Finalist, other: Finalist) -> Finalist:
    """Return a finalist's results on those of its rows that the other was scored on too."""
    shared, mask = other.mask[finalist.mask], finalist.mask & other.mask
    means, losses = finalist.means[:, shared], finalist.losses[shared]
    return finalist._replace(mask=mask, means=means, losses=losses)


def _improvement(validation: ValidationSet, finalist: Finalist, default: Finalist) -> Difference:
    """Return by how much a finalist beats the default forest, with a standard error."""
    finalist, default = _on_shared_rows(finalist, default), _on_shared_rows(default, finalist)
    if not finalist.mask.any():
        return Difference(0, np.nan)
    if validation.scorer:
        new, old = (validation.score_blocks(f.mask, f.means) for f in (finalist, default))
        error = mean_of_replicates(new - old).standard_error
        return Difference(finalist.score - default.score, error)
    return validation.difference(finalist.mask, default.losses - finalist.losses)


def _is_eligible(validation: ValidationSet, finalist: Finalist, default: Finalist) -> bool:
    """Return whether a finalist may replace the default forest, if it is clearly better."""
    # Whatever its expected loss, the score that it reports must not be below the default's.
    if not finalist.score >= default.score:
        return False
    if validation.outputs.classes or not (finalist.mask & default.mask).any():
        return True
    finalist, default = _on_shared_rows(finalist, default), _on_shared_rows(default, finalist)
    clipped = _share_clipped(validation, finalist) - _share_clipped(validation, default)
    return clipped <= _MAX_EXTRA_CLIPPED and not _harms_small_values(validation, finalist, default)


def _share_clipped(validation: ValidationSet, finalist: Finalist) -> float:
    """Return how often the prediction is the smallest or largest target, and the truth is not."""
    limits = validation.standardise(np.array([validation.lowest, validation.highest]))[..., None]
    is_clipped = (finalist.means == limits) & (validation.targets[:, finalist.mask] != limits)
    return float(is_clipped.any(axis=(0, 1)).mean())


def _harms_small_values(validation: ValidationSet, finalist: Finalist, default: Finalist) -> bool:
    """Return whether a finalist is worse on the small values of a skewed target.

    The squared error hardly notices those, so the rows are binned by their predictions, and the
    losses are compared bin by bin.
    """
    bins = bin_by_prediction(finalist.means + default.means)
    weights = validation.normalised_weights(default.mask)
    truth = validation.targets[:, default.mask].sum(axis=0)
    variances = np.array([truth[bins == k].var() for k in range(bins.max() + 1)])
    if variances.min() >= _SKEWED * variances.mean():
        return False
    new, old = (np.bincount(bins, f.losses * weights) for f in (finalist, default))
    if np.divide(new, old, np.ones(len(new)), where=old > 0).mean() > _MAX_MEAN_RATIO:
        return True
    if default.candidate.n_trees < finalist.candidate.n_trees:
        # Too few trees inflate the default's median error, so on a small table it must grow first.
        return len(bins) < _ROWS_FOR_PRECISE_BINS
    is_small = np.isin(bins, variances.argsort()[: len(variances) // 4 + 1])
    small_losses = [validation.losses(f.mask, f.means)[is_small] for f in (finalist, default)]
    new_median, old_median = np.median(small_losses, axis=1)
    return bool(new_median > _MAX_MEDIAN_RATIO**2 * old_median > 0)
