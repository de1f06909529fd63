"""Collect the additional scores from which a sweep estimates its standard errors.

They need no additional fit. The largest forest of each setting is also scored with only its first
trees (a *subensemble*), at several sizes. By the method of batch means, those scores show how much
another seed would change the result. If there is only one split, the forest is also scored on
blocks of the test rows, which show how much other rows would. `evaluation/comparisons.py` has the
statistics.
"""

from collections import defaultdict
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from fastbag.evaluation.comparisons import row_blocks, subensemble_sizes, tree_effects
from fastbag.evaluation.splits import ValidationSplits, is_forward_in_time
from fastbag.kernels.layout import F64, I64
from fastbag.sweep import keys
from fastbag.sweep.job import Job, Sweep, TrainTestRows
from fastbag.training.training_set import number_groups

TREE_EFFECTS, ROW_BLOCKS = "trees", "rows"  # The two kinds of replicate.
# The mean of two splits keeps the part of the seed's effect that all splits share, and halves the
# variance of the part that is particular to each. More splits would add little.
_SPLITS_WITH_REPLICATES = 2
Scores = dict[str, float]  # By the name of the score.


class ReplicateScores:
    """Collects the replicates of one job.

    `sizes` has the subensemble sizes of each candidate that needs replicates, by its index in the
    group. The list is empty for a forest of fewer than three trees, which is only scored on
    blocks. No candidate needs replicates if the sweep has just one setting, as there is then
    nothing to compare. `scores` has the replicates in the form of `Outcome.scores`.
    """

    def __init__(self, sweep: Sweep, job: Job, enabled: bool = True) -> None:
        group = sweep.candidate_groups[job.group_index]
        self.scores: dict[str, list[float]] = defaultdict(lambda: [np.nan] * len(group.candidates))
        self.sizes: dict[int, list[int]] = {}
        has_one_setting = len(sweep.candidate_groups) == len(group.tree_params) == 1
        if not enabled or has_one_setting or job.split_index >= _SPLITS_WITH_REPLICATES:
            return
        by_setting: dict[int, dict[int, int]] = defaultdict(dict)
        for index, candidate in enumerate(group.candidates):
            if isinstance(candidate.n_trees, Integral):
                by_setting[candidate.tree_params_index][index] = int(candidate.n_trees)
        for n_trees in by_setting.values():
            counts = tuple(sorted(set(n_trees.values())))
            largest = [index for index in n_trees if n_trees[index] == counts[-1]]
            self.sizes |= dict.fromkeys(largest, subensemble_sizes(counts))

    def add_subensembles(self, index: int, name: str, scores: F64) -> None:
        """Record a candidate's score at each of its `sizes`."""
        if self.sizes[index]:
            self.add(TREE_EFFECTS, index, name, tree_effects(self.sizes[index], scores))

    def add_scores(self, index: int, subensembles: list[Scores], blocks: list[Scores]) -> None:
        """Record both kinds of replicate, from what the scorers returned in each call."""
        for name, scores in _by_name(subensembles).items():
            self.add_subensembles(index, name, scores)
        for name, scores in _by_name(blocks).items():
            self.add(ROW_BLOCKS, index, name, scores)

    def add(self, kind: str, index: int, name: str, values: F64) -> None:
        """Record one kind of replicate of the score `name`, for the candidate at `index`."""
        for number, value in enumerate(values.tolist()):
            self.scores[replicate_key(kind, number, name)][index] = value


def replicate_key(kind: str, number: int, name: str) -> str:
    """Return a key such as "(replicate) rows 3 score". Checkpoints and pickles store these."""
    return f"{keys.REPLICATE}{kind} {number} {name}"


def blocks_of_test_rows(splits: list[TrainTestRows], n_rows: int, groups: Any) -> list[I64]:
    """Divide the test rows of a single split into blocks, as indices into those rows.

    A block keeps together the rows of a group, or consecutive rows if the split is in time order.
    There are no blocks if the rows are too few, or if there are several splits, whose spread
    serves the same purpose.
    """
    if len(splits) > 1:
        return []
    all_rows, split = np.arange(n_rows), splits[0]  # Indexing turns a boolean mask into indices.
    pairs = [] if split is None else [(all_rows[split[0]], all_rows[split[1]])]
    row_groups = number_groups(groups, n_rows)
    validation = ValidationSplits(pairs, pairs, "", row_groups, is_forward_in_time(pairs))
    labels = row_blocks(validation.clusters(validation.test_rows(n_rows)))
    blocks = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return blocks if len(blocks) > 1 and min(map(len, blocks)) > 1 else []


def _by_name(calls: Sequence[Scores]) -> dict[str, F64]:
    """Return an array for each score, with NaN for each call in which it failed."""
    names = dict.fromkeys(name for scores in calls for name in scores)
    return {name: np.array([scores.get(name, np.nan) for scores in calls]) for name in names}
