"""The extra scores behind a sweep's standard errors, which cost no extra fit.

A setting's largest forest is also scored with only its first trees, which shows how much another
seed would change. With a single split, it is also scored on blocks of the test rows.
"""

from collections import defaultdict
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from fastbag.evaluation.comparisons import row_blocks, subensemble_sizes, tree_effects
from fastbag.evaluation.splits import ValidationSplits, is_forward_in_time
from fastbag.kernels.layout import F64, I64
from fastbag.sklearn_private import split_params, take_rows
from fastbag.sweep.job import REPLICATE, Job, Rows, Sweep, TrainTestRows
from fastbag.sweep.plan import GridCandidate
from fastbag.training.training_set import number_groups

TREE_EFFECTS, ROW_BLOCKS = "trees", "rows"
# Their mean keeps what the seed does to all splits, and halves what it does to each on its own.
_SPLITS_WITH_REPLICATES = 2


class ReplicateScores:
    """Collects them for one fit. `sizes` has the subensembles of each setting's last candidate."""

    def __init__(self, candidates: Sequence[GridCandidate]) -> None:
        by_shape: dict[int, set[int]] = defaultdict(set)
        for candidate in candidates:
            if isinstance(candidate.trees, Integral):
                by_shape[candidate.shape].add(int(candidate.trees))
        largest = {shape: max(counts) for shape, counts in by_shape.items()}
        self.sizes = {
            index: subensemble_sizes(tuple(sorted(by_shape[candidate.shape])))
            for index, candidate in enumerate(candidates)
            if candidate.trees == largest.get(candidate.shape)
        }
        self._n_candidates = len(candidates)
        self._found: dict[tuple[str, str], dict[int, F64]] = defaultdict(dict)

    def put(self, kind: str, name: str, index: int, values: F64) -> None:
        self._found[kind, name][index] = values

    def put_scores(
        self, index: int, subensembles: list[dict[str, float]], blocks: list[dict[str, float]]
    ) -> None:
        """Take what scorers returned. A score that failed is absent, and counts as NaN."""
        for name, scores in _by_name(subensembles).items() if self.sizes[index] else ():
            self.put(TREE_EFFECTS, name, index, tree_effects(self.sizes[index], scores))
        for name, scores in _by_name(blocks).items():
            self.put(ROW_BLOCKS, name, index, scores)

    @classmethod
    def of_job(cls, sweep: Sweep, job: Job) -> "ReplicateScores":
        """A lone setting is compared with nothing, and later splits would add little."""
        is_compared = len(sweep.families) > 1 or len(sweep.families[0].shapes) > 1
        is_wanted = is_compared and job.split < _SPLITS_WITH_REPLICATES
        return cls(sweep.families[job.family].candidates if is_wanted else [])

    def as_scores(self) -> dict[str, list[float]]:
        """Return them as a job's outcome holds scores: with a value for each candidate."""
        scores = {}
        for (kind, name), by_index in self._found.items():
            for number, values in enumerate(np.transpose([*by_index.values()]).tolist()):
                row = scores[replicate_key(kind, number, name)] = [np.nan] * self._n_candidates
                for index, value in zip(by_index, values, strict=True):
                    row[index] = value
        return scores


def replicate_key(kind: str, number: int, name: str) -> str:
    return f"{REPLICATE}{kind} {number} {name}"


def blocks_of_test_rows(splits: list[TrainTestRows], n_rows: int, groups: Any) -> list[I64]:
    """Return places among the test rows of a single split. Several splits need no blocks."""
    if len(splits) > 1:
        return []
    every = np.arange(n_rows)
    pairs = [] if splits[0] is None else [(every[splits[0][0]], every[splits[0][1]])]
    described = ValidationSplits(
        pairs, pairs, "", number_groups(groups, n_rows), is_forward_in_time(pairs)
    )
    blocks = row_blocks(described.clusters(described.tested(n_rows)))
    found = [np.flatnonzero(blocks == block) for block in np.unique(blocks)]
    return found if len(found) > 1 and min(map(len, found)) > 1 else []


def some_rows(rows: Rows, places: I64) -> Rows:
    params = split_params(rows.X, rows.params, places)
    return Rows(take_rows(rows.X, places), take_rows(rows.y, places), params)


def _by_name(found: Sequence[dict[str, float]]) -> dict[str, F64]:
    names = {name: None for scores in found for name in scores}
    return {name: np.array([scores.get(name, np.nan) for scores in found]) for name in names}
