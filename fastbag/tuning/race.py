"""Grow a few trees for each candidate, and more only for those that may still win."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any, cast

import numpy as np

from fastbag.evaluation.predictions import OutOfBagPredictions
from fastbag.evaluation.validation_set import ValidationSet
from fastbag.kernels.layout import F64, Array
from fastbag.model.forest import Forest
from fastbag.parallel.threads import SMALL_JOB, map_threads
from fastbag.parallel.workers import uses_workers
from fastbag.tuning.calibrating import expected_losses
from fastbag.tuning.candidates import Hyperparameters
from fastbag.tuning.folds import TuningFold
from fastbag.tuning.settings import TuningSettings

# Chosen on benchmarks/tuning.py. Each round: its trees over the first's, and its survivors.
_ROUNDS = ((1, 4), (2.5, 2), (4, 1))
_FIRST_TREES, _FIRST_TREES_OF_MANY_ROWS, _MANY_ROWS = 16, 8, 4000
_FIRST_TREES_FOR_A_SCORER = 32  # Nothing corrects its bias at few trees.
_FIRST_TREES_IN_SPLITS = 24  # On later rows, all rows share a tree's errors of extrapolation.
_VARIED = 2  # The leaders that also try other derived columns.
_CLEARLY_BEHIND = 2.5  # Standard errors of the paired difference.
_MOST_OF_ALL_LOSS, _MOST_MEAN_LOSSES = 0.01, 5  # One row counts for the greater of these at most.
_HELD_OUT_WORTH = 3  # On held-out rows, a tree casts about this many times the votes.
_SMALL_TABLE = (
    1 << 17
)  # Up to this many cells, a thread for each candidate beats one for each tree.


@dataclass(eq=False)
class Candidate:
    """Some hyperparameters, with what they have grown and shown so far."""

    params: Hyperparameters
    predictions: OutOfBagPredictions
    n_trees: int = 0
    parts: list[Forest] = field(default_factory=list)  # Kept only if they are of all the rows.
    shrinkage: float = 0.0
    score: float = np.nan
    error: float = np.nan  # Squared, in standard units. It breaks ties of a scorer.


def order_of(score: float, error: float) -> tuple[float, float]:
    """Sorts the best first, and a score that is undefined last."""
    return np.inf if np.isnan(score) else -score, error


class Race:
    def __init__(
        self,
        splits: list[TuningFold],
        validation: ValidationSet,
        shrinkages: F64,
        request: TuningSettings,
    ) -> None:
        self.validation, self.shrinkages, self.n_trees = validation, shrinkages, request.n_trees
        self.out_of_bag, self._splits, self._n_jobs = splits[0].out_of_bag, splits, request.n_jobs
        first = _FIRST_TREES if len(validation.rows) < _MANY_ROWS else _FIRST_TREES_OF_MANY_ROWS
        first = first if self.out_of_bag else _FIRST_TREES_IN_SPLITS
        first = _FIRST_TREES_FOR_A_SCORER if validation.scorer else first
        self.full_size = max(request.n_trees, first)
        self.round_sizes = [min(int(first * more), self.full_size) for more, _ in _ROUNDS]
        self.report: Callable[[int], Any] = lambda count: None

    def most_trees(self, n_candidates: int, n_derivations: int) -> int:
        """Return the trees that the search reports, if no candidate leaves early."""
        total = _VARIED * (n_derivations - 1) * self.round_sizes[0] + self.full_size
        grown, running = 0, [n_candidates, *(kept for _, kept in _ROUNDS)]
        for n_trees, count in zip([*self.round_sizes, self.full_size], running, strict=True):
            total, grown = total + count * (n_trees - grown), n_trees
        return total

    def enter(self, params: Hyperparameters) -> Candidate:
        (width, n_rows), standard = self.validation.truth.shape, self.validation.standard
        return Candidate(params, OutOfBagPredictions(n_rows, width, self.shrinkages, standard))

    def run(
        self, running: list[Candidate], others: list[tuple[str, ...]], default: Candidate
    ) -> list[Candidate]:
        """Return all candidates, the winner first. Early leaders try `others` as `derive`.

        The default forest keeps its trees whatever its place, since it is always a finalist.
        """
        if others:
            self.grow(running, self.round_sizes[0])
            leaders = [candidate.params for candidate in self._ranked(running)[0][:_VARIED]]
            varied = [params._replace(derive=derive) for params in leaders for derive in others]
            known = {candidate.params for candidate in running}
            running = running + [
                self.enter(one) for one in dict.fromkeys(varied) if one not in known
            ]
        beaten: list[Candidate] = []
        for n_trees, (_, kept) in zip(self.round_sizes, _ROUNDS, strict=True):
            if len(running) == 1:
                break
            self.grow(running, n_trees)
            ranked, close = self._ranked(running)
            running = close[:kept]
            beaten = [candidate for candidate in ranked if candidate not in running] + beaten
            for candidate in beaten:
                if candidate is not default:
                    candidate.parts.clear()
        return running + beaten

    def grow(self, candidates: list[Candidate], n_trees: int) -> None:
        """Bring each up to this many trees, or under cross-validation to as many votes."""
        candidates = [candidate for candidate in candidates if candidate.n_trees < n_trees]
        for split, candidate in product(self._splits, candidates):
            split.scored_matrix(candidate.params)  # Now, so that threads do not each make it.
        dataset = self._splits[-1].training.dataset
        is_small = dataset.n_rows * dataset.n_features <= _SMALL_TABLE
        if is_small and len(candidates) > 1 and not uses_workers(self._n_jobs):
            map_threads(partial(self._grow, n_trees, 1), candidates, self._n_jobs, SMALL_JOB)
            return
        for candidate in candidates:
            self._grow(n_trees, self._n_jobs, candidate)

    def trees_in_a_split(self, n_trees: int) -> int:
        return n_trees if self.out_of_bag else n_trees // _HELD_OUT_WORTH

    def _grow(self, n_trees: int, n_jobs: int | None, candidate: Candidate) -> None:
        trees = slice(self.trees_in_a_split(candidate.n_trees), self.trees_in_a_split(n_trees))
        start = 0
        for split in self._splits if trees.start < trees.stop else ():
            trainer, X = split.trainer(candidate.params), split.scored_matrix(candidate.params)
            if self.out_of_bag:
                forest = cast(Forest, trainer.fit_members(trees, n_jobs, self.report))
                counts = trainer.sampling.rows.counts_of(trees, split.scored)
                candidate.parts.append(forest)
            else:
                forest = cast(Forest, trainer.fit_members(trees, n_jobs))
                counts = np.zeros((len(forest), len(split.scored)), np.int32)
            rows = slice(start, start := start + len(split.scored))
            candidate.predictions.add(forest, X, rows, counts, n_jobs)
        if not self.out_of_bag:
            self.report(n_trees - candidate.n_trees)
        candidate.n_trees = n_trees

    def _ranked(self, candidates: list[Candidate]) -> tuple[list[Candidate], list[Candidate]]:
        """Judge all on the same rows. Return them best first, and those not clearly behind."""
        marked = np.logical_and.reduce([one.predictions.votes > 1 for one in candidates])
        if not marked.any():
            return candidates, candidates
        validation = self.validation
        losses = np.array([self._judge(candidate, marked) for candidate in candidates])
        if validation.scorer:
            ranked = sorted(candidates, key=lambda one: order_of(one.score, one.error))
            return ranked, ranked
        losses *= _outlier_damping(validation.shares(marked), losses)
        order = np.argsort((losses * validation.shares(marked)).sum(axis=1), kind="stable")
        gaps = [validation.difference(marked, losses[at] - losses[order[0]]) for at in order]
        ranked = [candidates[at] for at in order]
        return ranked, [
            one for one, gap in zip(ranked, gaps, strict=True) if not gap.exceeds(_CLEARLY_BEHIND)
        ]

    def _judge(self, candidate: Candidate, marked: Array) -> F64:
        """Set a candidate's score, and return its expected loss on each marked row."""
        validation, means = self.validation, candidate.predictions.means(marked)
        excess = candidate.predictions.excess_loss(marked, means, self.n_trees)
        losses = expected_losses(validation, marked, means, excess)
        errors = (losses * validation.shares(marked)).sum(axis=1)
        if validation.scorer:
            scores = [validation.call_scorer(marked, shrunk) for shrunk in means]
        else:
            scores = [validation.as_score(error) for error in errors]
        best = min(range(len(scores)), key=lambda at: order_of(scores[at], errors[at]))
        candidate.score, candidate.error = scores[best], errors[best]
        candidate.shrinkage = self.shrinkages[best]
        return losses[errors.argmin()]


def _outlier_damping(shares: F64, losses: F64) -> F64:
    """Return factors for the rows that all candidates miss by far, or a few would decide."""
    parts = np.abs(losses).mean(axis=0) * shares
    most = parts.sum() * max(_MOST_OF_ALL_LOSS, _MOST_MEAN_LOSSES / len(parts))
    return np.divide(most, parts, np.ones(len(parts)), where=parts > most)
