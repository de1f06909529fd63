"""The scores of one stored fit, and how several such fits make up the outcome of a job.

A stored fit names its candidates, so it serves any grid that has some of them.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fastbag.kernels.layout import F64
from fastbag.sweep import keys
from fastbag.sweep.grid import CandidateGroup
from fastbag.sweep.job import Outcome, Sweep
from fastbag.sweep.replicates import TREE_EFFECTS

CandidateName = tuple[str, int]  # One of a group's `setting_names`, and a number of trees.


@dataclass(frozen=True, eq=False)
class StoredFit:
    """An outcome, with the name of each candidate in its lists of scores.

    `references` has, for a group that runs the user's code, a digest of each candidate's scores on
    the first split at the time of this fit.
    """

    outcome: Outcome
    candidates: list[CandidateName]
    references: list[str] = field(default_factory=list)

    @cached_property
    def indices(self) -> dict[str, dict[int, int]]:
        """The index of each candidate, by the name of its setting and its number of trees."""
        indices: dict[str, dict[int, int]] = defaultdict(dict)
        for index, (setting, n_trees) in enumerate(self.candidates):
            indices[setting][n_trees] = index
        return dict(indices)

    @cached_property
    def scores(self) -> dict[str, F64]:
        return {key: np.array(values, float) for key, values in self.outcome.scores.items()}

    def largest(self, setting: str) -> int:
        return max(self.indices[setting])

    def replicates(self, setting: str) -> dict[str, float]:
        """Return the replicates of a setting's largest forest, or none if it has none."""
        index = self.indices[setting][self.largest(setting)]
        found = {k: v[index] for k, v in self.scores.items() if k.startswith(keys.REPLICATE)}
        return {} if all(map(math.isnan, found.values())) else found


def candidate_names(group: CandidateGroup) -> list[CandidateName]:
    settings = group.setting_names()
    return [(settings[c.tree_params_index], c.n_trees) for c in group.candidates]


def find_candidates(group: CandidateGroup, fits: Iterable[StoredFit]) -> dict[str, frozenset[int]]:
    """Return the indices of the group's candidates that some fits have, by their input digest."""
    stored: dict[str, set[CandidateName]] = defaultdict(set)
    for fit in fits:
        stored[fit.outcome.inputs].update(fit.candidates)
    names = candidate_names(group) if stored else []
    return {
        inputs: frozenset(index for index, name in enumerate(names) if name in held)
        for inputs, held in stored.items()
    }


def combine_fits(sweep: Sweep, group: CandidateGroup, fits: Sequence[StoredFit]) -> Outcome:
    """Return a job's outcome, from fits that between them have all the group's candidates.

    The error floor and the replicates depend on a setting's largest forest. They come from the fit
    in which that is nearest in size to the one that is wanted.
    """
    scores: dict[str, F64] = {}
    used: dict[StoredFit, None] = {}

    def column(key: str) -> F64:
        if key not in scores:
            is_score = key.startswith(keys.TRAIN) or not key.startswith("(")
            size = len(group.candidates)
            scores[key] = sweep.error_scores(size) if is_score else np.full(size, np.nan)
        return scores[key]

    for setting, indices in zip(group.setting_names(), group.by_setting(), strict=True):
        n_trees = {index: group.candidates[index].n_trees for index in indices}
        largest = max(n_trees.values())
        sources = [fit for fit in fits if setting in fit.indices]
        sources.sort(key=lambda f: (not f.replicates(setting), abs(f.largest(setting) - largest)))
        remaining = indices
        for fit in sources:
            held = fit.indices[setting]
            if served := [index for index in remaining if n_trees[index] in held]:
                used[fit], positions = None, [held[n_trees[index]] for index in served]
                for key, values in fit.scores.items():
                    if not key.startswith(keys.REPLICATE):
                        column(key)[served] = values[positions]
                remaining = [index for index in remaining if n_trees[index] not in held]
        nearest, size = sources[0], sources[0].largest(setting)
        for key in nearest.scores.keys() & {keys.FLOOR, keys.VARIANCE}:
            column(key)[indices] = nearest.scores[key][nearest.indices[setting][size]]
        largest_indices = [index for index in indices if n_trees[index] == largest]
        for key, value in nearest.replicates(setting).items():
            # The variance over seeds, to which the squared tree effects add up, falls as 1 / trees.
            is_effect = key.startswith(keys.REPLICATE + TREE_EFFECTS)
            column(key)[largest_indices] = value * math.sqrt(size / largest if is_effect else 1)
    outcomes = [fit.outcome for fit in used]
    return Outcome(
        scores={key: values.tolist() for key, values in scores.items()},
        fits=sum(outcome.fits for outcome in outcomes),
        fit_seconds=sum(outcome.fit_seconds for outcome in outcomes),
        score_seconds=sum(outcome.score_seconds for outcome in outcomes),
        errors=[error for outcome in outcomes for error in outcome.errors],
        resumed_fits=sum(outcome.resumed_fits for outcome in outcomes),
    )
