"""Grow a few trees for each candidate, and more only for those that may still win.

`halving.py` has the rounds. The constants were chosen on benchmarks/tuning.py.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import numpy as np

from fastbag.evaluation.predictions import OutOfBagPredictions
from fastbag.evaluation.splits import ValidationSplits
from fastbag.evaluation.validation_set import ValidationSet
from fastbag.kernels.layout import F64, Array
from fastbag.model.forest import Forest
from fastbag.parallel.progress import Progress, report_nothing
from fastbag.parallel.threads import MIN_PARALLEL_STEPS, Item, Result, map_threads
from fastbag.parallel.workers import uses_workers
from fastbag.training.training_set import TrainingSet
from fastbag.tuning.calibration import expected_losses
from fastbag.tuning.candidates import Hyperparameters, columns_for_sets, shrinkages_for
from fastbag.tuning.folds import TuningFold
from fastbag.tuning.halving import Ranking, Round, is_clearly_behind, run_rounds
from fastbag.tuning.settings import TuningSettings

_ROUND_SIZES = (1, 2.5, 4)  # Each round's trees, as a multiple of the first round's.
_SURVIVORS = (4, 2, 1)  # The most candidates that each round keeps.
_FIRST_TREES, _FIRST_TREES_FOR_MANY_ROWS, _MANY_ROWS = 16, 8, 4000
_FIRST_TREES_FOR_A_SCORER = 32  # A custom score cannot be corrected for having few trees.
_FIRST_TREES_FOR_SPLITS = 24  # Later rows all share a tree's extrapolation error, which is noisy.
_N_LEADERS = 2  # These many also try the other derived columns.
# A row's loss is capped at this share of the total, or at this many mean losses if that is more.
_MAX_LOSS_SHARE, _MAX_MEAN_LOSSES = 0.01, 5
# A tree predicts all held-out rows but only a third of its training rows out of bag, so a split
# needs only a third of the trees.
_HELD_OUT_FACTOR = 3
_SMALL_TABLE_CELLS = 1 << 17  # Up to here, a thread per candidate beats a thread per tree.
_STEPS_PER_SCORE = 4  # For `map_threads`: the cost of scoring one value of one row.


@dataclass(eq=False)
class Candidate:
    """Some hyperparameters, with the trees that they have grown so far and their best score."""

    params: Hyperparameters
    predictions: OutOfBagPredictions
    n_trees: int = 0
    forests: list[Forest] = field(default_factory=list)  # Kept only if grown on all rows.
    shrinkage: float = 0.0
    score: float = np.nan
    error: float = np.nan  # The standardised squared error, which breaks ties in a custom score.


def sort_key(score: float, error: float) -> tuple[float, float]:
    """Return a key that sorts the highest score first, and an undefined score last."""
    return np.inf if np.isnan(score) else -score, error


class Race:
    """Grows and compares candidates, on the same folds and the same bags.

    Attributes
    ----------
    all_rows, folds
        The fold that trains on all rows, and the folds that score the candidates. Out of bag, the
        former is the only one of the latter.
    columns_for_sets
        The columns on which set splits are tried, or None.
    n_trees
        The size of the final forest.
    round_sizes, full_size
        The number of trees that a candidate has in each round, and when finalists are compared.
    """

    def __init__(
        self, rows: TrainingSet, splits: ValidationSplits, settings: TuningSettings
    ) -> None:
        self.n_trees, self.n_jobs = settings.n_trees, settings.n_jobs
        self.out_of_bag, self.all_rows = splits.out_of_bag, TuningFold(rows, settings, None)
        held_out = [TuningFold(rows, settings, split, len(splits.pairs)) for split in splits.pairs]
        self.folds = held_out or [self.all_rows]
        scored = [fold.scored for fold in self.folds]
        self.validation = ValidationSet(rows.dataset, splits, scored, rows.weights, settings.scorer)
        self.columns_for_sets = None
        if settings.races_sets:
            self.columns_for_sets = columns_for_sets(rows.dataset, settings.monotonic_cst)
        self.shrinkages = shrinkages_for(rows.dataset, rows.weights, self.n_trees)
        if settings.scorer:
            first = _FIRST_TREES_FOR_A_SCORER
        elif not self.out_of_bag:
            first = _FIRST_TREES_FOR_SPLITS
        else:
            first = _FIRST_TREES if len(scored[0]) < _MANY_ROWS else _FIRST_TREES_FOR_MANY_ROWS
        self.full_size = max(self.n_trees, first)
        self.round_sizes = [min(int(first * factor), self.full_size) for factor in _ROUND_SIZES]
        self.report: Progress = report_nothing

    def max_trees(self, n_candidates: int, n_other_options: int) -> int:
        """Return the progress bar's total: the trees grown if no candidate is dropped early.

        With held-out rows, that includes the final forest, which is then grown afresh.
        """
        sizes = np.diff([0, *self.round_sizes, self.full_size])
        total = int(sizes @ [n_candidates, *_SURVIVORS])
        total += _N_LEADERS * n_other_options * self.round_sizes[0] + self.full_size
        total += self.round_sizes[-1] if self.columns_for_sets else 0
        return total if self.out_of_bag else total + self.n_trees

    def new_candidate(self, params: Hyperparameters) -> Candidate:
        """Return a candidate that has no trees yet."""
        (n_values, n_rows), standardise = self.validation.targets.shape, self.validation.standardise
        predictions = OutOfBagPredictions(n_rows, n_values, self.shrinkages, standardise)
        return Candidate(params, predictions)

    def run(
        self, running: list[Candidate], other_options: list[tuple[str, ...]], default: Candidate
    ) -> list[Candidate]:
        """Run the rounds, and return all candidates with the winner first.

        The early leaders are also tried with `other_options` as their `derive`. The default forest
        keeps its trees even if it is dropped, since it is always compared with the winner.
        """
        if other_options:
            self.grow(running, self.round_sizes[0])
            leaders = self._rank(running)[0][:_N_LEADERS]
            varied = [c.params._replace(derive=derive) for c in leaders for derive in other_options]
            known = {candidate.params for candidate in running}
            added = [params for params in dict.fromkeys(varied) if params not in known]
            running = [*running, *map(self.new_candidate, added)]

        def grow_and_rank(candidates: list[Candidate], n_trees: int) -> Ranking[Candidate]:
            self.grow(candidates, n_trees)
            return self._rank(candidates)

        def drop(candidate: Candidate) -> None:
            if candidate is not default:
                candidate.forests.clear()

        rounds = map(Round, self.round_sizes, _SURVIVORS)
        survivors, dropped = run_rounds(running, rounds, grow_and_rank, drop)
        return survivors + dropped

    def try_sets(self, winner: Candidate, default: Candidate) -> list[Candidate]:
        """Race the winner against itself with set splits. Return both, with the new winner first.

        The two are often nearly tied, and thresholds are simpler. So the sets must lead in every
        round.
        """
        rival = self.new_candidate(
            winner.params._replace(categorical_features=self.columns_for_sets)
        )
        for n_trees in self.round_sizes:
            self.grow([winner, rival], n_trees)
            if self._rank([winner, rival])[0][0] is winner:
                rival.forests.clear()
                return [winner, rival]
        if winner is not default:
            winner.forests.clear()
        return [rival, winner]

    def grow(self, candidates: list[Candidate], n_trees: int) -> None:
        """Grow each candidate to this many trees, or to the equivalent in each split."""
        candidates = [candidate for candidate in candidates if candidate.n_trees < n_trees]
        for fold, candidate in product(self.folds, candidates):
            fold.scored_matrix(candidate.params)  # Now, so that threads do not each compute it.
        dataset = self.folds[-1].training.dataset
        is_small = dataset.n_rows * dataset.n_features <= _SMALL_TABLE_CELLS
        if is_small and len(candidates) > 1 and not uses_workers(self.n_jobs):
            grow_on_one_thread = partial(self._grow, n_trees, 1)
            map_threads(grow_on_one_thread, candidates, self.n_jobs, MIN_PARALLEL_STEPS)
            return
        for candidate in candidates:
            self._grow(n_trees, self.n_jobs, candidate)

    def trees_per_fold(self, n_trees: int) -> int:
        """Return how many trees each fold grows for a candidate that counts as `n_trees`."""
        return n_trees if self.out_of_bag else n_trees // _HELD_OUT_FACTOR

    def map_scoring(self, score: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Return `score(item)` for each item, where `score` works on the whole validation set.

        It uses threads unless the user gave a scorer, which may not be thread-safe.
        """
        if self.validation.scorer:
            return [score(item) for item in items]
        steps = len(items) * len(self.shrinkages) * self.validation.targets.size * _STEPS_PER_SCORE
        return map_threads(score, items, self.n_jobs, steps)

    def _grow(self, n_trees: int, n_jobs: int | None, candidate: Candidate) -> None:
        params, start = candidate.params, 0
        trees = slice(self.trees_per_fold(candidate.n_trees), self.trees_per_fold(n_trees))
        for fold in self.folds:
            if trees.start == trees.stop:
                break
            if self.out_of_bag:
                forest = fold.grow(params, trees, n_jobs, self.report)
                counts = fold.scored_counts(params, trees, n_jobs)
                candidate.forests.append(forest)
            else:
                forest = fold.grow(params, trees, n_jobs, report_nothing)
                counts = np.zeros((len(forest), len(fold.scored)), np.int32)
            rows = slice(start, start + len(fold.scored))
            candidate.predictions.add(forest, fold.scored_matrix(params), rows, counts, n_jobs)
            start = rows.stop
        if not self.out_of_bag:
            self.report(n_trees - candidate.n_trees)
        candidate.n_trees = n_trees

    def _rank(self, candidates: list[Candidate]) -> Ranking[Candidate]:
        """Score candidates on the same rows. Return all, and those not clearly behind, by rank."""
        # The variance between trees, which corrects the losses, needs two predictions of a row.
        mask = np.all([candidate.predictions.tree_counts > 1 for candidate in candidates], axis=0)
        if not mask.any():
            return candidates, candidates
        validation = self.validation
        losses = np.array(self.map_scoring(partial(self._score, mask=mask), candidates))
        if validation.scorer:
            ranked = sorted(candidates, key=lambda c: sort_key(c.score, c.error))
            return ranked, ranked
        losses *= _outlier_factors(validation.normalised_weights(mask), losses)
        order = np.argsort(validation.average(mask, losses), kind="stable")
        deficits = [validation.difference(mask, loss - losses[order[0]]) for loss in losses]
        contenders = [candidates[k] for k in order if not is_clearly_behind(deficits[k])]
        return [candidates[k] for k in order], contenders

    def _score(self, candidate: Candidate, mask: Array) -> F64:
        """Set a candidate's best shrinkage and its score. Return each row's expected loss."""
        validation, means = self.validation, candidate.predictions.means(mask)
        excess = candidate.predictions.excess_loss(mask, means, self.n_trees)
        losses = expected_losses(validation, mask, means, excess)
        errors = validation.average(mask, losses)
        if validation.scorer:
            scores = [validation.call_scorer(mask, shrunk) for shrunk in means]
        else:
            scores = [validation.as_score(error) for error in errors]
        best = min(range(len(scores)), key=lambda k: sort_key(scores[k], errors[k]))
        candidate.score, candidate.error = scores[best], errors[best]
        candidate.shrinkage = self.shrinkages[best]
        return losses[errors.argmin()]


def _outlier_factors(weights: F64, losses: F64) -> F64:
    """Return factors that cap each row's share of the loss, so that outliers cannot decide."""
    by_row = np.abs(losses).mean(axis=0) * weights
    cap = by_row.sum() * max(_MAX_LOSS_SHARE, _MAX_MEAN_LOSSES / len(by_row))
    return np.divide(cap, by_row, np.ones(len(by_row)), where=by_row > cap)
