"""Race the candidate groups of a sweep: score few trees of each, and more only of the leaders.

Each round is a sweep of its own with smaller forests, so it can use any scorer, a checkpoint and
workers. `test_race` in benchmarks/test_sweeps.py measures the effect of the constants.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral

from fastbag.sweep.execution import KeptMembers
from fastbag.sweep.grid import CandidateGroup, GridCandidate
from fastbag.sweep.job import Outcome, Outcomes, Sweep
from fastbag.sweep.results import overlap_of_splits, score_names
from fastbag.sweep.standings import find_standings, rank_groups
from fastbag.tuning.halving import Ranking, Round, run_rounds

RunJobs = Callable[[Sweep, Outcomes, KeptMembers], None]
_ROUND_SHARES = (0.08, 0.2)  # Each round's trees, as a share of the largest forest's.
_MIN_FIRST_TREES = 8
_OUT_OF_BAG_FACTOR = 2  # Only a third of the trees predict a row out of bag, so rounds need more.
_SURVIVING_SHARE, _MIN_SURVIVORS = 0.25, 3
_NO_POSITION = -1  # Of a candidate that only a round has.


class SweepRace:
    """Runs a sweep as a race, and adds the results to `outcomes`.

    The candidates of a dropped group that have more trees than it grew score NaN. `trees_grown` has
    that number for each dropped group, by its index.
    """

    def __init__(self, sweep: Sweep, refit: object, run: RunJobs, outcomes: Outcomes) -> None:
        self._sweep, self._refit, self._run, self._outcomes = sweep, refit, run, outcomes
        self._kept = KeptMembers()
        self.trees_grown: dict[int, int] = {}

    def run(self) -> None:
        groups = self._sweep.candidate_groups
        racing = [index for index, group in enumerate(groups) if _has_trees(group)]
        largest = max((c.n_trees for k in racing for c in groups[k].candidates), default=0)
        rounds = _plan_rounds(len(racing), largest, self._sweep.out_of_bag)
        dropped = run_rounds(racing, rounds, self._grow_and_rank)[1]
        finalists = sorted(set(range(len(groups))) - set(dropped))
        self.trees_grown = {index: self.trees_grown[index] for index in dropped}
        self._kept.start_round(is_last=True)
        self._score(finalists, [groups[index] for index in finalists])

    def _grow_and_rank(self, running: list[int], n_trees: int) -> Ranking[int]:
        running = sorted(running)  # Groups with the same preprocessing must stay adjacent.
        whole = [self._sweep.candidate_groups[index] for index in running]
        groups = [_with_fewer_trees(group, n_trees) for group in whole]
        self._kept.start_round(is_last=False)
        self.trees_grown |= dict.fromkeys(running, n_trees)
        outcomes = self._score(running, groups)
        names = score_names(outcomes, self._sweep.scoring)
        name = str(self._refit) if self._refit in names else names[0]
        standings = [
            find_standings(self._sweep, outcomes, number, name, groups[number], whole[number])
            for number in range(len(running))
        ]
        ranked, contenders = rank_groups(standings, overlap_of_splits(self._sweep))
        return [running[k] for k in ranked], [running[k] for k in contenders]

    def _score(self, indices: list[int], groups: list[CandidateGroup]) -> Outcomes:
        """Run the jobs of some groups, which stand for the sweep's groups at `indices`."""
        outcomes: Outcomes = {}
        try:
            self._run(replace(self._sweep, candidate_groups=groups), outcomes, self._kept)
        finally:
            for job, outcome in outcomes.items():
                index, group = indices[job.group_index], groups[job.group_index]
                whole = self._sweep.candidate_groups[index]
                in_sweep = outcome if group is whole else _for_whole_group(outcome, group, whole)
                if self._sweep.takes_fast_path(whole):  # The rounds of a forest are one fit.
                    fits = min(outcome.fits, 1)
                    resumed = fits * (outcome.resumed_fits == outcome.fits)
                    in_sweep = replace(in_sweep, fits=fits, resumed_fits=resumed)
                self._outcomes[job._replace(group_index=index)] = in_sweep
        return outcomes


def _has_trees(group: CandidateGroup) -> bool:
    counts = {candidate.n_trees for candidate in group.candidates}
    return bool(group.nested_names) and all(isinstance(n, Integral) and n > 0 for n in counts)


def _plan_rounds(n_groups: int, largest: int, out_of_bag: bool) -> list[Round]:
    """Return the rounds before the last. A round with over half of the trees would save little."""
    first = max(
        largest * _ROUND_SHARES[0], _MIN_FIRST_TREES * (_OUT_OF_BAG_FACTOR if out_of_bag else 1)
    )
    rounds = []
    for share in _ROUND_SHARES:
        n_trees = round(first * share / _ROUND_SHARES[0])
        n_groups = max(math.ceil(n_groups * _SURVIVING_SHARE), _MIN_SURVIVORS)
        if n_trees <= largest / 2:
            rounds.append(Round(n_trees, n_groups))
    return rounds


def _with_fewer_trees(group: CandidateGroup, n_trees: int) -> CandidateGroup:
    """Return a group without its candidates of more trees.

    Each setting's last two candidates are its forest for this round, and the first half of that.
    """
    candidates, name = [], group.nested_names["n_estimators"]
    for setting, indices in enumerate(group.by_setting()):
        own = [group.candidates[index] for index in indices]
        size = min(n_trees, max(candidate.n_trees for candidate in own))
        candidates += [candidate for candidate in own if candidate.n_trees <= size]
        for count in (max(size // 2, 1), size):
            candidates.append(
                GridCandidate(_NO_POSITION, count, setting, own[0].params | {name: count})
            )
    return group._replace(candidates=candidates)


def _for_whole_group(outcome: Outcome, group: CandidateGroup, whole: CandidateGroup) -> Outcome:
    """Return a round's outcome with a score for each of the grid's candidates, or else NaN."""
    found = {candidate.position: index for index, candidate in enumerate(group.candidates)}
    indices = [found.get(candidate.position) for candidate in whole.candidates]
    scores = {
        key: [math.nan if index is None else values[index] for index in indices]
        for key, values in outcome.main_scores().items()
    }
    return replace(outcome, scores=scores)
