"""Race the candidates, choose between the winner and the default forest, and finish the model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fastbag.data.outputs import check_threshold
from fastbag.evaluation import conformal
from fastbag.evaluation.folds import Fold
from fastbag.evaluation.metrics import Predictions
from fastbag.evaluation.out_of_bag import out_of_bag_results
from fastbag.evaluation.splits import ValidationSplits
from fastbag.evaluation.validation_scores import with_validation_scores
from fastbag.model.calibration import Calibration
from fastbag.model.fit_records import TrainingSummary
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest
from fastbag.model.quantiles import QuantileIndex
from fastbag.parallel.progress import progress_bar, report_nothing
from fastbag.training.categorical import categorical_columns
from fastbag.training.constraints import check_constraints
from fastbag.training.training_set import TrainingSet
from fastbag.tuning import candidates
from fastbag.tuning.boosting import boosting_progress
from fastbag.tuning.candidates import Hyperparameters
from fastbag.tuning.finalists import Finalist, unscored_finalist
from fastbag.tuning.folds import TuningFold
from fastbag.tuning.race import Candidate, Race
from fastbag.tuning.selection import choose
from fastbag.tuning.settings import TuningSettings

_MIN_ROWS = 20  # With fewer, a choice or a calibration would only follow noise.
# If a larger share of the targets has one value, intervals do not move with the calibration. Bounds
# that had been on that value would just miss all of those targets.
_MAX_TIED = 0.02


class Tuner:
    """One search on one training set, whose rows all have positive weight."""

    def __init__(
        self, rows: TrainingSet, splits: ValidationSplits, settings: TuningSettings
    ) -> None:
        check_constraints(settings.monotonic_cst, rows.dataset.schema, settings.quantiles)
        check_threshold(settings.threshold, rows.dataset.outputs)
        self._settings, self._rows, self._splits = settings, rows, splits
        self._race = Race(rows, splits, settings)

    def tune(self) -> FittedModel:
        """Run the search, and return the chosen model, fitted on all rows."""
        race, dataset = self._race, self._rows.dataset
        derive, *other_options = candidates.derive_options(dataset)
        given = categorical_columns(self._settings.categorical_features, dataset.schema)
        untuned = candidates.default_forest(dataset, candidates.as_parameter(given, dataset.schema))
        untuned = untuned._replace(derive=derive)
        if self._can_compare():
            first_round = candidates.first_round(race.all_rows.trainer(untuned).dataset, untuned)
            other_options += self._options_with_differences(untuned)
        else:
            first_round, other_options = [untuned], []
        running = [race.new_candidate(params) for params in first_round]
        self._default = running[0]
        total = race.max_trees(len(running), len(other_options))
        if self._settings.boosting:
            total += boosting_progress(race)
        with progress_bar(total, "tree", self._settings.verbose) as race.report:
            ranked = race.run(running, other_options, self._default)
            if race.columns_for_sets and self._can_compare():
                ranked[:1] = race.try_sets(ranked[0], self._default)
            race.grow(ranked[:1], race.full_size)
            if self._can_compare() and ranked[0].predictions.tree_counts.any():
                self._chosen = choose(race, ranked[0], self._default, self._settings.boosting)
            else:
                self._chosen = unscored_finalist(race, ranked[0])
            self._final = self._fit(race.all_rows, self._chosen, self._chosen.calibration)
        race.report = report_nothing
        return replace(self._finished_model(), search_results=self._search_results(ranked))

    @property
    def kept_default(self) -> bool:
        """Whether the chosen model is the default forest, with nothing added to it."""
        return self._chosen.candidate is self._default and self._chosen.is_plain

    def predictions(self, of_default: bool = False) -> list[Predictions]:
        """Return each split's test predictions, from the chosen model or the default forest."""
        finalist = unscored_finalist(self._race, self._default) if of_default else self._chosen
        return [
            Predictions.of(fold.test, fitted.means(self._settings.n_jobs))
            for fold, fitted in self._fit_each_fold(finalist)
        ]

    def _options_with_differences(self, untuned: Hyperparameters) -> list[tuple[str, ...]]:
        """Return a value of `derive` that adds differences, if any exist and are wanted."""
        derive = candidates.with_differences(self._rows.dataset, untuned.derive)
        if derive is None or not self._settings.boosting:
            return []
        schema = self._race.all_rows.trainer(untuned._replace(derive=derive)).dataset.schema
        return [derive] if schema.differences() else []

    def _can_compare(self) -> bool:
        """Return whether there are enough rows to score. A single group is never out of bag."""
        scored, groups = self._race.validation.rows, self._rows.groups
        has_test_rows = groups is None or not self._race.out_of_bag or np.ptp(groups[scored]) > 0
        return len(scored) >= _MIN_ROWS and bool(has_test_rows)

    def _fit_each_fold(self, finalist: Finalist) -> Iterator[tuple[TuningFold, Fold]]:
        """Yield each of the race's folds, with the finalist's model on it."""
        if finalist is self._chosen and self._race.out_of_bag:
            yield self._race.all_rows, self._final
            return
        for fold, calibration in zip(self._race.folds, finalist.split_calibrations, strict=True):
            yield fold, self._fit(fold, finalist, calibration)

    def _fit(self, fold: TuningFold, finalist: Finalist, calibration: Calibration) -> Fold:
        """Return a finalist's model on one fold. It takes over any trees that the race kept."""
        race, candidate, n_jobs = self._race, finalist.candidate, self._settings.n_jobs
        n_trees = race.n_trees if fold.out_of_bag else race.trees_per_fold(race.full_size)
        forests, candidate.forests = candidate.forests, []
        n_grown = sum(map(len, forests))
        if n_grown < n_trees:
            missing = slice(n_grown, n_trees)
            forests.append(fold.grow(candidate.params, missing, n_jobs, race.report))
        forest = forests[0] if len(forests) == 1 else Forest.join(forests, n_jobs)
        forest = forest[0:n_trees].with_shrinkage(finalist.shrinkage)
        fitted = fold.with_model(candidate.params, forest, calibration)
        if finalist.boosting is None:
            return fitted
        blend = finalist.boosting.component(fold, finalist.boosting_weight)
        schema, boosted = fitted.model.schema, fold.trainer(finalist.boosting.params).dataset.schema
        schema = boosted if boosted.categorical else schema  # They differ in nothing else.
        return replace(fitted, model=replace(fitted.model, schema=schema, blend=blend))

    def _finished_model(self) -> FittedModel:
        """Return the final model with its scores, and with a threshold or intervals if asked."""
        race, model, n_jobs = self._race, self._scored_model(), self._settings.n_jobs
        if not self._settings.quantiles:
            return model
        index, scores = self._quantile_index(race.all_rows, model), []
        for fold, fitted in self._fit_each_fold(self._chosen):
            fold_index = index if fold.out_of_bag else self._quantile_index(fold, fitted.model)
            scores.append(conformal.conformity_scores(fitted, fold_index, len(race.folds), n_jobs))
        return replace(model, quantiles=conformal.calibrate_intervals(index, scores, race.n_trees))

    def _scored_model(self) -> FittedModel:
        """Return the final model with its threshold, out-of-bag results and validation scores."""
        race, rows, threshold = self._race, self._rows, self._settings.threshold
        summary = TrainingSummary.of(rows.dataset, rows.weighted_rows)
        model = replace(self._final.model, summary=summary)
        scored: list[Predictions] = []
        if isinstance(threshold, str):
            model = with_validation_scores(
                model, rows.dataset, self._splits, self.predictions(),
                threshold=threshold, weights=rows.weights,
            )  # fmt: skip
        else:
            model = model.with_threshold(threshold)
        if race.all_rows.trainer(self._chosen.candidate.params).leaves_rows_out:
            fold = replace(self._final, model=model)
            results, scored = out_of_bag_results(fold, None, self._settings.n_jobs, quiet=True)
            model = replace(model, out_of_bag=results)
        if model.validation:
            return model
        scored = scored if race.out_of_bag else self._raced_predictions()
        return with_validation_scores(model, rows.dataset, self._splits, scored)

    def _raced_predictions(self) -> list[Predictions]:
        """Return each split's predictions from the race, which unlike `predictions` cost no fit."""
        validation, mask = self._race.validation, self._chosen.mask
        if not mask.any():
            return []
        rows, numbers = validation.rows[mask], validation.split_numbers[mask]
        means = validation.unstandardise(self._chosen.means)
        return [Predictions(rows[numbers == k], means[numbers == k]) for k in np.unique(numbers)]

    def _quantile_index(self, fold: TuningFold, model: FittedModel) -> QuantileIndex:
        """Return a model's uncalibrated quantile index, marking the outputs with few ties."""
        index = fold.trainer(self._chosen.candidate.params).quantile_index(model)
        targets = self._rows.dataset.targets
        n_tied = np.array([np.unique(y, return_counts=True)[1].max() for y in targets.T])
        return replace(index, shifted_outputs=n_tied <= max(_MAX_TIED * len(targets), 2))

    def _search_results(self, ranked: list[Candidate]) -> dict[str, list[Any]]:
        """Return `search_results_`: the chosen candidate, then the others by number of trees."""
        chosen, weighted = self._chosen.candidate, self._rows.weights is not None
        chosen.score, chosen.shrinkage = self._chosen.score, self._chosen.shrinkage
        ranked = sorted(ranked, key=lambda candidate: (candidate is not chosen, -candidate.n_trees))
        params = [
            c.params._asdict() | {"shrinkage": float(c.shrinkage)} | c.params.sampling(weighted)
            for c in ranked
        ]
        scores = [float(candidate.score) for candidate in ranked]
        return {"params": params, "trees": [c.n_trees for c in ranked], "score": scores}
