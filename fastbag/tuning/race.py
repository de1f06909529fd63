"""Grow a few trees for each candidate, and more only for those that may still win."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from fastbag.kernels.layout import F64, Array
from fastbag.model.forest import Forest
from fastbag.parallel.threads import SMALL_JOB, map_threads
from fastbag.parallel.workers import uses_workers
from fastbag.training.growing import TreeLearner
from fastbag.tuning.ballot import Ballot
from fastbag.tuning.candidates import Candidate
from fastbag.tuning.exam import Exam
from fastbag.tuning.request import Request
from fastbag.tuning.splits import Split

# Chosen on benchmarks/tuning.py. Each round: its trees over the first's, and its survivors.
_ROUNDS = ((1, 4), (2.5, 2), (6, 1))
_FIRST_TREES, _FIRST_TREES_OF_MANY_ROWS, _MANY_ROWS = 16, 8, 4000
_FIRST_TREES_FOR_A_SCORER = 32  # Nothing corrects its bias at few trees.
_VARIED = 2  # The leaders that also try other derived columns.
_CLEARLY_BEHIND = 2.5  # Standard errors of the paired difference.
_MOST_OF_ALL_LOSS, _MOST_MEAN_LOSSES = 0.01, 5  # One row counts for the greater of these at most.
_HELD_OUT_WORTH = 3  # On held-out rows, a tree casts about this many times the votes.
_SMALL_TABLE = 1 << 17  # Up to this many cells, a thread for each entrant beats one for each tree.


class Standing(NamedTuple):
    score: float
    error: float  # Projected, in the exam's units. It decides unless a scorer does.
    shrinkage: float


class Entrant:
    """A candidate, with what it has grown and shown so far."""

    def __init__(self, candidate: Candidate, ballot: Ballot) -> None:
        self.candidate, self.ballot = candidate, ballot
        self.n_trees = 0
        self.parts: list[Forest] = []  # Kept only if they are of all the rows.
        self.standing = Standing(np.nan, np.nan, 0.0)


class Race:
    def __init__(self, splits: list[Split], exam: Exam, shrinkages: F64, request: Request) -> None:
        self._splits, self._exam, self._shrinkages = splits, exam, shrinkages
        self._seed, self._n_trees, self._n_jobs = request.seed, request.n_trees, request.n_jobs
        first = _FIRST_TREES if len(exam.rows) < _MANY_ROWS else _FIRST_TREES_OF_MANY_ROWS
        first = _FIRST_TREES_FOR_A_SCORER if exam.scorer else first
        self.full_size = max(request.n_trees, first)
        self._rounds = [(min(int(first * more), self.full_size), kept) for more, kept in _ROUNDS]
        self.report: Callable[[int], Any] = lambda count: None

    def most_trees(self, n_candidates: int, n_derivations: int) -> int:
        """Return the trees that `run` reports, and its winner then takes, if none leaves early."""
        total, grown, running = _VARIED * (n_derivations - 1) * self._rounds[0][0], 0, n_candidates
        for n_trees, kept in [*self._rounds, (self.full_size, 1)]:
            total, grown, running = total + running * (n_trees - grown), n_trees, kept
        return total

    def enter(self, candidates: list[Candidate]) -> list[Entrant]:
        return [Entrant(one, Ballot(self._exam, self._shrinkages)) for one in candidates]

    def run(self, candidates: list[Candidate], others: list[tuple[str, ...]]) -> list[Entrant]:
        """Return all entrants, the winner first. Early leaders try `others` as `derive`."""
        running = self.enter(candidates)
        if others:
            self.grow(running, self._rounds[0][0])
            leaders = [entrant.candidate for entrant in self._ranked(running)[0][:_VARIED]]
            running += self.enter([one._replace(derive=d) for one in leaders for d in others])
        beaten: list[Entrant] = []
        for n_trees, kept in self._rounds:
            if len(running) == 1:
                break
            self.grow(running, n_trees)
            ranked, close = self._ranked(running)
            running = close[:kept]
            beaten = [entrant for entrant in ranked if entrant not in running] + beaten
            for entrant in beaten:
                entrant.parts.clear()
        return running + beaten

    def grow(self, entrants: list[Entrant], n_trees: int) -> None:
        """Bring each up to this many trees, or under cross-validation to as many votes."""
        entrants = [entrant for entrant in entrants if entrant.n_trees < n_trees]
        for split, entrant in product(self._splits, entrants):
            split.prepare(entrant.candidate, self._seed)
        dataset = self._splits[-1].training.dataset
        is_small = dataset.n_rows * dataset.n_features <= _SMALL_TABLE
        if is_small and len(entrants) > 1 and not uses_workers(self._n_jobs):
            map_threads(partial(self._grow, n_trees, 1), entrants, self._n_jobs, SMALL_JOB)
            return
        for entrant in entrants:
            self._grow(n_trees, self._n_jobs, entrant)

    def _grow(self, n_trees: int, n_jobs: int | None, entrant: Entrant) -> None:
        candidate, start = entrant.candidate, 0
        for split in self._splits:
            dataset, draws, X = split.prepare(candidate, self._seed)
            learner = TreeLearner(candidate.spec(bool(dataset.outputs.classes)))
            if split.out_of_bag:
                trees = slice(entrant.n_trees, n_trees)
                forest = learner.fit(dataset, draws, trees, n_jobs, self.report)
                counts = draws.rows.counts_of(trees, split.scored)
                entrant.parts.append(forest)
            else:
                trees = slice(entrant.n_trees // _HELD_OUT_WORTH, n_trees // _HELD_OUT_WORTH)
                if trees.start == trees.stop:
                    break
                forest = learner.fit(dataset, draws, trees, n_jobs)
                counts = np.zeros((len(forest), len(split.scored)), np.int32)
            rows = slice(start, start := start + len(split.scored))
            entrant.ballot.add(forest, X, rows, counts, n_jobs)
        if not self._splits[0].out_of_bag:
            self.report(n_trees - entrant.n_trees)
        entrant.n_trees = n_trees

    def _ranked(self, entrants: list[Entrant]) -> tuple[list[Entrant], list[Entrant]]:
        """Judge all on the same rows. Return them best first, and those not clearly behind."""
        marked = np.logical_and.reduce([entrant.ballot.votes > 1 for entrant in entrants])
        if not marked.any():
            return entrants, entrants
        losses = np.array([self._judge(entrant, marked) for entrant in entrants])
        if self._exam.scorer:
            ranked = sorted(entrants, key=lambda entrant: order_of(entrant.standing))
            return ranked, ranked
        shares = _without_outliers(self._exam.shares(marked), losses)
        order = np.argsort((losses * shares).sum(axis=1), kind="stable")
        gaps = losses - losses[order[0]]
        behind = (gaps * shares).sum(axis=1)
        errors = np.sqrt((((gaps - behind[:, None]) * shares) ** 2).sum(axis=1))
        close = order[(behind <= _CLEARLY_BEHIND * errors)[order]]
        return [entrants[place] for place in order], [entrants[place] for place in close]

    def _judge(self, entrant: Entrant, marked: Array) -> F64:
        """Set an entrant's standing, and return its projected loss on each marked row."""
        exam, ballot = self._exam, entrant.ballot
        means = ballot.means(marked)
        excess = ballot.variances(marked, means) * (1 / ballot.votes[marked] - 1 / self._n_trees)
        errors, losses = exam.project(marked, means, excess)
        scores = [exam.as_score(error) for error in errors]
        if exam.scorer:
            scores = [exam.score(marked, shrunk) for shrunk in means]
        entrant.standing = min(map(Standing, scores, errors, self._shrinkages), key=order_of)
        return losses


def _without_outliers(shares: F64, losses: F64) -> F64:
    """Lower the shares of rows that all entrants miss by far, or a few would decide by chance."""
    parts = np.abs(losses).mean(axis=0) * shares
    most = parts.sum() * max(_MOST_OF_ALL_LOSS, _MOST_MEAN_LOSSES / len(parts))
    shares = shares * np.divide(most, parts, np.ones(len(parts)), where=parts > most)
    return shares / shares.sum()


def order_of(standing: Standing) -> tuple[float, float]:
    """Sorts the best first, and a score that is undefined last."""
    return np.inf if np.isnan(standing.score) else -standing.score, standing.error
