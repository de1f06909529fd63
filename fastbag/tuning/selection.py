"""Choose the final model from the race's winner and the default forest.

The best of many options on one validation set is partly lucky. So the plain default forest is kept
unless an option is clearly better, and does no harm to the small values of a skewed target.
"""

from itertools import takewhile

import numpy as np

from fastbag.evaluation.comparisons import Difference, mean_of_replicates
from fastbag.evaluation.validation_set import ValidationSet
from fastbag.tuning.finalists import Choice, Option, all_options, bin_by_prediction, plain_option
from fastbag.tuning.race import Candidate, Race

# Chosen on benchmarks/tuning.py and benchmarks/validation.py.
_CLEARLY_BETTER = 1.0  # Standard errors of the paired difference.
_CLEARLY_BETTER_IN_TIME = 2.0  # There the standard error rests on a few splits.
_EARLY_MARGINS = 2.5, 1.5, 1.0  # The same, against a default forest of each round's few trees.
_MOST_CLIPPED = 0.005  # Of the rows, beyond those for which the default wrongly predicts a limit.
_SKEWED = 0.1  # The least variance of the target in a bin of rows, over the mean variance.
_MOST_MEAN_RATIO = 1.1  # Of an option's loss to the default's, over those bins.
_MOST_MEDIAN_RATIO = 1.2  # Of their absolute errors, in the quarter of least variance.
_ROWS_FOR_PRECISE_BINS = 2000  # With as many, the mean ratio is enough to go by.


def choose(race: Race, winner: Candidate, default: Candidate) -> Choice:
    """The winner has all its trees. The default forest grows only until it is clearly behind."""
    validation, options = race.validation, _best_first(all_options(race, winner))
    can_stop_early = race.out_of_bag and not validation.scorer
    for n_trees, margin in zip(race.round_sizes, _EARLY_MARGINS, strict=True):
        if can_stop_early and default.n_trees <= n_trees < race.full_size:
            plain = _grown_default(race, default, n_trees)
            best = next((one for one in options if _is_eligible(validation, one, plain)), None)
            if best and _gain(validation, best, plain).exceeds(margin):
                return best.choice
    plain = _grown_default(race, default, race.full_size)
    if default is not winner:
        options = _best_first([*options, *all_options(race, default)])
    if np.isnan(plain.choice.score):  # A forest that cannot be scored loses.
        if np.isnan(options[0].choice.score) and validation.scoring_error:
            raise validation.scoring_error
        return options[0].choice
    margin = _CLEARLY_BETTER_IN_TIME if validation.in_time else _CLEARLY_BETTER
    for option in takewhile(lambda option: option.order < plain.order, options):
        is_eligible = _is_eligible(validation, option, plain)
        if is_eligible and _gain(validation, option, plain).exceeds(margin):
            return option.choice
    return plain.choice


def _best_first(options: list[Option]) -> list[Option]:
    return sorted(options, key=lambda option: option.order)


def _grown_default(race: Race, default: Candidate, n_trees: int) -> Option:
    """Grow the default forest, which the search's results then list as it is, without shrinkage."""
    race.grow([default], n_trees)
    plain = plain_option(race, default)
    default.score, default.shrinkage = plain.choice.score, 0.0
    return plain


def _on_shared_rows(option: Option, other: Option) -> Option:
    own = other.marked[option.marked]
    marked = option.marked & other.marked
    return option._replace(marked=marked, means=option.means[:, own], losses=option.losses[own])


def _gain(validation: ValidationSet, option: Option, default: Option) -> Difference:
    """Return by how much an option beats the default forest."""
    option, default = _on_shared_rows(option, default), _on_shared_rows(default, option)
    if not option.marked.any():
        return Difference(0, np.nan)
    if validation.scorer:
        own, other = (validation.score_blocks(one.marked, one.means) for one in (option, default))
        error = mean_of_replicates(own - other).standard_error
        return Difference(option.choice.score - default.choice.score, error)
    return validation.difference(option.marked, default.losses - option.losses)


def _is_eligible(validation: ValidationSet, option: Option, default: Option) -> bool:
    # Whatever is expected of an option, the score that it reports must not be the lower one.
    if not option.choice.score >= default.choice.score:
        return False
    if validation.outputs.classes or not (option.marked & default.marked).any():
        return True
    option, default = _on_shared_rows(option, default), _on_shared_rows(default, option)
    clipped = _share_clipped(validation, option) - _share_clipped(validation, default)
    return clipped <= _MOST_CLIPPED and not _harms_small_values(validation, option, default)


def _share_clipped(validation: ValidationSet, option: Option) -> float:
    """Return how often the prediction is the least or greatest target, and the truth is not."""
    limits = validation.standard(np.array([validation.lowest, validation.highest]))[..., None]
    is_clipped = (option.means == limits) & (validation.truth[:, option.marked] != limits)
    return float(is_clipped.any(axis=(0, 1)).mean())


def _harms_small_values(validation: ValidationSet, option: Option, default: Option) -> bool:
    """Squared error hardly sees the small values of a skewed target, so check those apart."""
    bins, shares = bin_by_prediction(option.means + default.means), validation.shares(option.marked)
    truth = validation.truth[:, option.marked].sum(axis=0)
    variances = np.array([truth[bins == number].var() for number in range(bins.max() + 1)])
    if variances.min() >= _SKEWED * variances.mean():
        return False
    own, usual = (np.bincount(bins, one.losses * shares) for one in (option, default))
    if np.divide(own, usual, np.ones(len(own)), where=usual > 0).mean() > _MOST_MEAN_RATIO:
        return True
    if default.choice.candidate.n_trees < option.choice.candidate.n_trees:
        return len(bins) < _ROWS_FOR_PRECISE_BINS  # Few trees would inflate the default's median.
    is_small = np.isin(bins, variances.argsort()[: len(variances) // 4 + 1])
    own_median, usual_median = (
        np.median(validation.losses(one.marked, one.means)[is_small]) for one in (option, default)
    )
    return bool(own_median > _MOST_MEDIAN_RATIO**2 * usual_median > 0)
