"""Race the candidates, choose between the winner and the default forest, and finish the model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from fastbag.evaluation import conformal
from fastbag.evaluation.folds import Fold
from fastbag.evaluation.metrics import Predictions
from fastbag.evaluation.out_of_bag import out_of_bag_results
from fastbag.evaluation.splits import ValidationSplits
from fastbag.evaluation.validation_set import ValidationSet
from fastbag.kernels.layout import Array
from fastbag.model.calibration import Calibration
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest
from fastbag.model.quantiles import QuantileIndex
from fastbag.parallel.progress import progress_bar
from fastbag.training.training_set import TrainingSet
from fastbag.tuning import candidates
from fastbag.tuning.finalists import Choice, plain_choice
from fastbag.tuning.folds import TuningFold
from fastbag.tuning.race import Candidate, Race
from fastbag.tuning.selection import choose
from fastbag.tuning.settings import TuningSettings

_FEWEST_ROWS = 20  # On fewer, a choice or a calibration would follow noise.
_MOST_TIED = 0.02  # Of the targets, on one value. Shifted bounds would just miss all of those.


class Tuner:
    def __init__(
        self, rows: TrainingSet, splits: ValidationSplits, request: TuningSettings
    ) -> None:
        self._request, self._rows, dataset = request, rows, rows.dataset
        self._whole = TuningFold(rows, None, np.arange(dataset.n_rows), 1, request)
        self._splits = [
            TuningFold(rows, train, test, len(splits.pairs), request)
            for train, test in splits.pairs
        ] or [self._whole]
        scored = [split.scored for split in self._splits]
        validation = ValidationSet(dataset, splits, scored, rows.weights, request.scorer)
        shrinkages = candidates.shrinkages_for(dataset, rows.weights, request.n_trees)
        self._race = Race(self._splits, validation, shrinkages, request)

    def tune(self) -> FittedModel:
        request, race = self._request, self._race
        usual, *others = candidates.derivations(self._rows.dataset)
        default = candidates.default_forest(self._rows.dataset)
        field = candidates.first_field(
            self._whole.trainer(default._replace(derive=usual)).dataset, usual, default
        )
        if not self._can_judge():
            field, others = [default := default._replace(derive=usual)], []
        running = [race.enter(params) for params in field]
        self._default = running[field.index(default)]
        total = race.most_trees(len(field), len(others) + 1)
        total += request.n_trees * (not race.out_of_bag)
        with progress_bar(total, "tree", request.verbose) as race.report:
            ranked = race.run(running, others, self._default)
            race.grow(ranked[:1], race.full_size)
            if self._can_judge() and ranked[0].predictions.votes.any():
                self._chosen = choose(race, ranked[0], self._default)
            else:
                self._chosen = plain_choice(race, ranked[0])
            self._final = self._fold(self._whole, self._chosen, self._chosen.calibration)
        race.report = lambda count: None
        return replace(self._finished(self._final), search=self._results(ranked))

    @property
    def kept_default(self) -> bool:
        """Whether the chosen model is the plain default forest."""
        return self._chosen.candidate is self._default and self._chosen.is_plain

    def predictions(self, of_default: bool = False) -> list[Predictions]:
        """Return those of the chosen model, or of the plain default forest, on all test rows."""
        choice = plain_choice(self._race, self._default) if of_default else self._chosen
        return [
            Predictions.of(split.test, fold.means(self._request.n_jobs))
            for split, fold in zip(self._splits, self._folds(choice), strict=True)
        ]

    def _can_judge(self) -> bool:
        scored, groups = self._race.validation.rows, self._rows.groups
        leaves_out = groups is None or not self._race.out_of_bag or np.ptp(groups[scored]) > 0
        return len(scored) >= _FEWEST_ROWS and bool(leaves_out)

    def _folds(self, choice: Choice) -> Iterator[Fold]:
        if choice is self._chosen and self._race.out_of_bag:
            yield self._final
            return
        for split, calibration in zip(self._splits, choice.by_split, strict=True):
            yield self._fold(split, choice, calibration)

    def _fold(self, split: TuningFold, choice: Choice, calibration: Calibration) -> Fold:
        """Return a choice's model on a split. The race's own trees are not grown again."""
        race, candidate, n_jobs = self._race, choice.candidate, self._request.n_jobs
        n_trees = race.n_trees if split.out_of_bag else race.trees_in_a_split(race.full_size)
        parts, candidate.parts = candidate.parts, []
        if (missing := slice(sum(map(len, parts)), n_trees)).start < n_trees:
            trainer = split.trainer(candidate.params)
            parts.append(cast(Forest, trainer.fit_members(missing, n_jobs, race.report)))
        forest = parts[0] if len(parts) == 1 else Forest.join(parts, n_jobs)
        return split.fold(candidate.params, forest[0:n_trees].shrunk(choice.shrinkage), calibration)

    def _finished(self, fold: Fold) -> FittedModel:
        """Return the model with its out-of-bag results, and with intervals if they are wanted."""
        request, model = self._request, fold.model
        bags = model.rows.parts[0][1]
        if bags.replace or bags.is_partial:
            results = out_of_bag_results(fold, None, request.n_jobs, quiet=True)
            model = replace(model, out_of_bag=results)
        if not request.quantiles:
            return model
        index, scores = self._index(self._whole, fold), []
        for split, own in zip(self._splits, self._folds(self._chosen), strict=True):
            own_index = index if split.out_of_bag else self._index(split, own)
            scores.append(
                conformal.conformity_scores(own, own_index, len(self._splits), request.n_jobs)
            )
        return replace(model, quantiles=conformal.calibrated(index, scores, request.n_trees))

    def _index(self, split: TuningFold, fold: Fold) -> QuantileIndex:
        index = split.trainer(self._chosen.candidate.params).quantile_index(fold.model)
        return replace(index, shifted=_has_few_ties(self._rows.dataset.targets))

    def _results(self, ranked: list[Candidate]) -> dict[str, list[Any]]:
        chosen, weighted = self._chosen.candidate, self._rows.weights is not None
        chosen.score, chosen.shrinkage = self._chosen.score, self._chosen.shrinkage
        ranked = sorted(ranked, key=lambda one: (one is not chosen, -one.n_trees))
        return {
            "params": [
                one.params._asdict()
                | {"shrinkage": float(one.shrinkage)}
                | one.params.sampling(weighted)
                for one in ranked
            ],
            "trees": [one.n_trees for one in ranked],
            "score": [float(one.score) for one in ranked],
        }


def _has_few_ties(targets: Array) -> Array:
    commonest = np.array([np.unique(y, return_counts=True)[1].max() for y in targets.T])
    return commonest <= max(_MOST_TIED * len(targets), 2)
