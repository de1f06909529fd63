"""Grow a few trees for each candidate, and more only for those that may still win."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastbag.kernels.layout import F64, Array
from fastbag.model.forest import Forest
from fastbag.training.growing import TreeLearner
from fastbag.tuning.ballot import Ballot
from fastbag.tuning.candidates import Candidate
from fastbag.tuning.exam import Exam
from fastbag.tuning.request import Request
from fastbag.tuning.splits import Split

# Chosen on benchmarks/test_tuning.py. Each round: its trees over the first's, and its survivors.
_ROUNDS = ((1, 4), (2.5, 2), (6, 1))
_FIRST_TREES, _FIRST_TREES_OF_MANY_ROWS, _MANY_ROWS = 16, 8, 4000
_FIRST_TREES_FOR_A_SCORER = 32  # Nothing corrects its bias at few trees.
_VARIED = 2  # The leaders that also try other derived columns.
_CLEARLY_BEHIND = 2.5  # Standard errors of the paired difference.
_HELD_OUT_WORTH = 3  # On held-out rows, a tree casts about this many times the votes.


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

    def enter(self, candidate: Candidate, n_trees: int) -> Entrant:
        entrant = Entrant(candidate, Ballot(self._exam, self._shrinkages))
        self.grow(entrant, n_trees)
        return entrant

    def run(self, candidates: list[Candidate], others: list[tuple[str, ...]]) -> list[Entrant]:
        """Return all entrants, the winner first. Early leaders try `others` as `derive`."""
        first = self._rounds[0][0]
        running = [self.enter(candidate, first) for candidate in candidates]
        beaten: list[Entrant] = []
        for leader in self._ranked(running)[0][:_VARIED] if others else ():
            running += [self.enter(leader.candidate._replace(derive=d), first) for d in others]
        for n_trees, kept in self._rounds:
            if len(running) == 1:
                break
            for entrant in running:
                self.grow(entrant, n_trees)
            ranked, close = self._ranked(running)
            running = [entrant for entrant in ranked if entrant in close][:kept]
            beaten = [entrant for entrant in ranked if entrant not in running] + beaten
            for entrant in beaten:
                entrant.parts.clear()
        return running + beaten

    def grow(self, entrant: Entrant, n_trees: int) -> None:
        """Bring an entrant up to this many trees, or under cross-validation to as many votes."""
        candidate, start = entrant.candidate, 0
        for split in self._splits:
            worth, rows = 1 if split.out_of_bag else _HELD_OUT_WORTH, len(split.scored)
            trees = slice(-(-entrant.n_trees // worth), -(-n_trees // worth))
            if trees.stop <= trees.start:
                break
            (dataset, X), draws = split.form(candidate.derive), split.draws(candidate, self._seed)
            learner = TreeLearner(candidate.spec(bool(dataset.outputs.classes)))
            report = self.report if split.out_of_bag else lambda count: None
            forest = learner.fit(dataset, draws, trees, self._n_jobs, report)
            counts = np.zeros((len(forest), rows), np.int32)
            if split.out_of_bag:
                entrant.parts.append(forest)
                counts = draws.rows.counts_of(trees, split.scored)
            entrant.ballot.add(forest, X, slice(start, start + rows), counts, self._n_jobs)
            start += rows
        if not self._splits[0].out_of_bag:
            self.report(n_trees - entrant.n_trees)
        entrant.n_trees = n_trees

    def _ranked(self, entrants: list[Entrant]) -> tuple[list[Entrant], list[Entrant]]:
        """Judge all on the same rows. Return them best first, and those not clearly behind."""
        marked = np.logical_and.reduce([entrant.ballot.votes > 1 for entrant in entrants])
        if not marked.any():
            return entrants, entrants
        losses = {entrant: self._judge(entrant, marked) for entrant in entrants}
        ranked = sorted(entrants, key=lambda entrant: order_of(entrant.standing))
        if self._exam.scorer:
            return ranked, ranked
        shares, close = self._exam.shares(marked), []
        for entrant in ranked:
            gaps = losses[entrant] - losses[ranked[0]]
            gap = (gaps * shares).sum()
            if gap <= _CLEARLY_BEHIND * np.sqrt((((gaps - gap) * shares) ** 2).sum()):
                close.append(entrant)
        return ranked, close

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


def order_of(standing: Standing) -> tuple[float, float]:
    """Sorts the best first, and a score that is undefined last."""
    return np.inf if np.isnan(standing.score) else -standing.score, standing.error
