"""Rank the candidate groups after a round of a race, by the scores expected of all their trees."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.base import is_classifier

from fastbag.evaluation.comparisons import Difference, variance_over_rows
from fastbag.kernels.layout import F64
from fastbag.sweep import keys
from fastbag.sweep.grid import CandidateGroup
from fastbag.sweep.job import Job, Outcomes, Sweep
from fastbag.sweep.replicates import ROW_BLOCKS, replicate_key
from fastbag.tuning.halving import Ranking, is_clearly_behind

# The score that each of these scorers gives if the squared error changes by some ratio.
_SQUARED_SCORERS: dict[str, Callable[[F64, F64], F64]] = {
    "neg_mean_squared_error": np.multiply,
    "neg_brier_score": np.multiply,
    "neg_root_mean_squared_error": lambda score, ratio: score * np.sqrt(ratio),
    "r2": lambda score, ratio: 1 - (1 - score) * ratio,
}


class Standing(NamedTuple):
    """How a setting has done in a round, by one criterion."""

    by_split: F64  # The scores that are expected of its largest forest.
    by_block: F64  # The scores of this round's forest. It is empty if it is unknown.


def find_standings(
    sweep: Sweep, outcomes: Outcomes, number: int, name: str, group: CandidateGroup,
    whole: CandidateGroup,
) -> list[list[Standing]]:  # fmt: skip
    """Return two criteria's standings of each setting of the group with this number in `outcomes`.

    Few trees handicap the settings whose trees vary most, so both correct for that. The first is
    the expected squared error, from the error floor. The second is the score itself, which is close
    to `constant + slope / trees`, and is extrapolated from the forest and its first half. That is
    noisier, and can overshoot, so a squared error has the first criterion twice. Without a floor,
    the first is the score as it was measured.
    """
    unknown = [math.nan] * len(group.candidates)

    def table(key: str) -> F64:
        """Return the (splits, candidates) means over the seeds."""
        jobs = [[Job(s, number, k) for k in range(sweep.n_seeds)] for s in range(len(sweep.splits))]
        return np.mean([[outcomes[job].scores.get(key, unknown) for job in row] for row in jobs], 1)

    scores, floors, variances = table(name), table(keys.FLOOR), table(keys.VARIANCE)
    blocks = [table(replicate_key(ROW_BLOCKS, k, name))[0] for k in range(len(sweep.test_blocks))]
    by_block = np.reshape(blocks, (-1, len(group.candidates)))
    scoring = sweep.scoring.get(name, "")
    is_r2 = scoring is None and not is_classifier(group.estimator)
    rescale = _SQUARED_SCORERS.get("r2" if is_r2 else scoring if isinstance(scoring, str) else "")
    first, second = [], []
    for (*_, half, full), indices in zip(group.by_setting(), whole.by_setting(), strict=True):
        few, now = group.candidates[half].n_trees, group.candidates[full].n_trees
        most = max(whole.candidates[index].n_trees for index in indices)
        factor = (1 / now - 1 / most) / (1 / few - 1 / now) if few < now else 0.0
        score = scores[:, full]
        error_now, final_error = (floors[:, full] + variances[:, full] / n for n in (now, most))
        with np.errstate(invalid="ignore"):
            extrapolated = score + np.nan_to_num(factor * (score - scores[:, half]))
            ratio = np.nan_to_num(final_error / error_now, nan=1)
        if np.isnan(final_error).any():
            expected = Standing(score, by_block[:, full])
        elif rescale:
            extrapolated = rescale(score, ratio)
            expected = Standing(extrapolated, by_block[:, full])
        else:
            expected = Standing(np.where(np.isnan(score), np.nan, -final_error), np.empty(0))
        first.append(expected)
        second.append(Standing(extrapolated, by_block[:, full]))
    return [first, second]


def rank_groups(standings: list[list[list[Standing]]], overlap: float) -> Ranking[int]:
    """Rank groups by their best setting. `standings` are by group, criterion and setting.

    A group gets the better of its two ranks, and is behind only if it is so by both criteria.
    """
    ranks, is_behind = [], np.ones(len(standings), bool)
    for by_group in zip(*standings, strict=True):
        best = [max(settings, key=_mean_score) for settings in by_group]
        order = np.argsort([-_mean_score(standing) for standing in best], kind="stable")
        is_behind &= [_is_behind(standing, best[order[0]], overlap) for standing in best]
        ranks.append(order.argsort())
    ranked = np.lexsort([ranks[0], np.minimum(*ranks)]).tolist()
    return ranked, [index for index in ranked if not is_behind[index]]


def _is_behind(standing: Standing, leader: Standing, overlap: float) -> bool:
    if _mean_score(standing) == -np.inf:
        return _mean_score(leader) > -np.inf
    gaps = leader.by_split - standing.by_split
    has_blocks = len(leader.by_block) == len(standing.by_block)
    block_gaps = leader.by_block - standing.by_block if has_blocks else np.empty(0)
    error = math.sqrt(variance_over_rows(gaps, block_gaps, overlap))
    return not math.isnan(error) and is_clearly_behind(Difference(float(gaps.mean()), error))


def _mean_score(standing: Standing) -> float:
    """Return the mean over the splits, or minus infinity if a fit or a scorer failed."""
    by_split = standing.by_split
    return float(by_split.mean()) if np.isfinite(by_split).all() else -np.inf
