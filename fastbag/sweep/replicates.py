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

    The job scores the candidates of its group that have the given `indices`, and here they are
    numbered in that order. `sizes` has the subensemble sizes of each one that needs replicates. The
    list is empty for a forest of fewer than three trees, which is only scored on blocks. `scores`
    has the replicates in the form of `Outcome.scores`.

    A sweep with one setting has nothing to compare, but a later one may use its checkpoint.
    """

    def __init__(
        self, sweep: Sweep, job: Job, indices: Sequence[int], enabled: bool = True
    ) -> None:
        group = sweep.candidate_groups[job.group_index]
        self.scores: dict[str, list[float]] = defaultdict(lambda: [np.nan] * len(indices))
        self.sizes: dict[int, list[int]] = {}
        is_needless = sweep.has_one_setting and not sweep.has_checkpoint
        if not enabled or is_needless or job.split_index >= _SPLITS_WITH_REPLICATES:
            return
        counts: dict[int, set[int]] = defaultdict(set)
        for candidate in group.candidates:
            if isinstance(candidate.n_trees, Integral):
                counts[candidate.tree_params_index].add(int(candidate.n_trees))
        ascending = {setting: tuple(sorted(each)) for setting, each in counts.items()}
        for number, index in enumerate(indices):
            _, n_trees, setting, _ = group.candidates[index]
            if setting in ascending and n_trees == ascending[setting][-1]:
                self.sizes[number] = subensemble_sizes(ascending[setting])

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
