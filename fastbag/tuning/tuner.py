"""Race the candidates, then finish and calibrate the winner."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.kernels.layout import F64, Array
from fastbag.model.calibration import Calibration
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest
from fastbag.parallel.progress import progress_bar
from fastbag.training.growing import TreeLearner
from fastbag.training.sampling import number_groups
from fastbag.training.trainer import Recipe, assemble, finish
from fastbag.training.weights import read_weights
from fastbag.tuning import candidates
from fastbag.tuning.copies import find_copies, with_copies
from fastbag.tuning.exam import Exam
from fastbag.tuning.race import Entrant, Race, Standing, order_of
from fastbag.tuning.request import Request
from fastbag.tuning.splits import Rows, held_out_splits, out_of_bag_split

_FEWEST_ROWS = 20  # On fewer, a choice or a calibration would follow noise.


class Tuner:
    def __init__(self, dataset: Dataset, request: Request) -> None:
        self._request, self.copies = request, find_copies(dataset)
        groups = request.groups
        groups = None if groups is None else number_groups(groups, dataset.n_rows)
        weights = read_weights(request.sample_weight, dataset.n_rows)
        self._rows = rows = Rows(dataset, weights, with_copies(groups, self.copies))
        self._whole = out_of_bag_split(rows)
        self._splits = [self._whole]
        if request.cv is not None:
            self._splits = held_out_splits(rows, request.cv, self.copies)
        scored = np.concatenate([split.scored for split in self._splits])
        self._exam = Exam(rows, scored, request.scorer)
        self._shrinkages = candidates.shrinkages_for(dataset, weights, request.n_trees)
        self._race = Race(self._splits, self._exam, self._shrinkages, request)

    def tune(self) -> FittedModel:
        request, race, dataset = self._request, self._race, self._rows.dataset
        usual, *others = candidates.derivations(dataset)
        field = candidates.first_candidates(self._whole.form(usual)[0], usual)
        if not self._can_judge():
            field, others = [candidates.default_candidate(dataset)._replace(derive=usual)], []
        total = race.most_trees(len(field), len(others) + 1)
        total += request.n_trees * (request.cv is not None)
        with progress_bar(total, "tree", request.verbose) as race.report:
            entrants = race.run(field, others)
            race.grow(entrants[:1], race.full_size)
            model = self._finish(entrants[0], self._settle(entrants[0]))
        return replace(model, search=self._results(entrants))

    def score_default(self) -> float:
        """Score a forest that nobody tuned, on the rows that the winner was scored on."""
        race, candidate = self._race, candidates.default_candidate(self._rows.dataset)
        race.report = lambda count: None
        race.grow(entrants := race.enter([candidate]), race.full_size)
        ballot = entrants[0].ballot
        marked = ballot.votes > 0
        return self._exam.score(marked, ballot.means(marked)[0]) if marked.any() else np.nan

    def score_guess(self) -> float:
        """Score the mean, or the class shares, of each split's training rows."""
        guesses = []
        for split in self._splits:
            rows = split.training
            everyone = Exam(rows, np.arange(rows.dataset.n_rows), None)
            guess = self._exam.standard(everyone.natural(everyone.guess()[:, None]))
            guesses.append(np.repeat(guess.T, len(split.scored), axis=1))
        return self._exam.score(np.ones(len(self._exam.rows), bool), np.hstack(guesses))

    def _can_judge(self) -> bool:
        scored, groups = self._exam.rows, self._rows.groups
        leaves_out = groups is None or self._request.cv is not None or np.ptp(groups[scored]) > 0
        return len(scored) >= _FEWEST_ROWS and bool(leaves_out)

    def _settle(self, winner: Entrant) -> Calibration | None:
        """Choose the shrinkage again, now with all the votes, and together with a calibration."""
        exam, marked = self._exam, winner.ballot.votes > 0
        if not self._can_judge() or not marked.any():
            return exam.no_calibration()
        options = []
        for shrinkage, means in zip(self._shrinkages, winner.ballot.means(marked), strict=True):
            for calibration, final in self._calibrations(marked, means):
                standing = Standing(exam.score(marked, final), exam.error(marked, final), shrinkage)
                options.append((standing, calibration))
        winner.standing, calibration = min(options, key=lambda option: order_of(option[0]))
        return calibration

    def _calibrations(self, marked: Array, means: F64) -> list[tuple[Calibration | None, F64]]:
        """Return no calibration and the best one, each with the means to judge it by."""
        exam = self._exam
        calibration = exam.calibrate(marked, means)
        final = exam.calibrated(calibration, means)
        # A drift that chance gave these splits looks like a bias. So each tests the others' line.
        sizes = [len(split.scored) for split in self._splits]
        owners = np.repeat(np.arange(len(sizes)), sizes)
        for number in range(len(sizes)) if len(sizes) > 1 else ():
            own = owners[marked] == number
            others = exam.calibrate(marked & (owners != number), means[:, ~own])
            final[:, own] = exam.calibrated(others, means[:, own])
        return [(exam.no_calibration(), means), (calibration, final)]

    def _finish(self, winner: Entrant, calibration: Calibration | None) -> FittedModel:
        request, candidate, trees = self._request, winner.candidate, slice(0, self._request.n_trees)
        dataset, draws, _ = self._whole.prepare(candidate, request.seed)
        learner = TreeLearner(candidate.spec(bool(dataset.outputs.classes)))
        if winner.parts:
            forest = Forest.join(winner.parts, request.n_jobs)[trees]
            winner.parts.clear()
        else:
            forest = learner.fit(dataset, draws, trees, request.n_jobs, self._race.report)
        model = assemble(dataset, draws, forest.shrunk(winner.standing.shrinkage))
        plan = self._rows.plan(candidate, request.seed, request.n_trees)
        out_of_bag = plan.leaves_rows_out(dataset)
        recipe = Recipe(learner, plan, out_of_bag, request.quantiles, request.n_jobs)
        return finish(replace(model, calibration=calibration), dataset, recipe, quiet=True)

    def _results(self, entrants: list[Entrant]) -> dict[str, list[Any]]:
        weighted = self._rows.weights is not None
        return {
            "params": [
                entrant.candidate._asdict()
                | {"shrinkage": float(entrant.standing.shrinkage)}
                | entrant.candidate.sampling(weighted)
                for entrant in entrants
            ],
            "trees": [entrant.n_trees for entrant in entrants],
            "score": [float(entrant.standing.score) for entrant in entrants],
        }
