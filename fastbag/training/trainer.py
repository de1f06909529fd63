"""The one entry to training, which estimators, sweeps, the tuner and the commands all use."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from fastbag.data.outputs import check_threshold
from fastbag.evaluation import conformal
from fastbag.evaluation.duplicates import find_duplicates, merge_groups
from fastbag.evaluation.folds import Fold
from fastbag.evaluation.metrics import Predictions
from fastbag.evaluation.out_of_bag import out_of_bag_results, warn_of_duplicates, without_duplicates
from fastbag.evaluation.out_of_bag_bias import measure_bias
from fastbag.evaluation.splits import ValidationSplits
from fastbag.evaluation.validation_scores import with_validation_scores
from fastbag.kernels.layout import I64
from fastbag.model.bags import BagSampler, EnsembleBags
from fastbag.model.boosted import BoostedMembers
from fastbag.model.fit_records import TrainingSummary
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest
from fastbag.model.members import Members
from fastbag.model.quantiles import QuantileIndex
from fastbag.parallel.progress import Progress, progress_bar, report_nothing
from fastbag.training import folds
from fastbag.training.boosting.learner import score_calibration
from fastbag.training.categorical import categorical_columns, with_categorical
from fastbag.training.constraints import check_constraints, constrained_columns
from fastbag.training.derived_columns import with_derived
from fastbag.training.quantile_index import build_quantile_index
from fastbag.training.rare_levels import with_common_levels
from fastbag.training.sampling import Sampling, plan_sampling
from fastbag.training.settings import FitSettings
from fastbag.training.training_set import TrainingSet
from fastbag.training.warm_start import align_derived_columns
from fastbag.warning import warn


class Trainer:
    """Fits one ensemble to one training set.

    Creating it prepares the features and checks the settings against the data. `train` then does
    the whole fit. Its stages are public too: a sweep calls `fit_model` once and `finish` for each
    candidate, and the tuner calls `fit_members` for a few trees at a time.

    With a `previous` model this is a warm start, and the new members are added to that model's.
    """

    def __init__(
        self, rows: TrainingSet, settings: FitSettings, previous: FittedModel | None = None
    ) -> None:
        self.settings, self.previous = settings, previous
        self._unprepared_rows = rows
        self.rows = _prepare_features(rows, settings)
        self.dataset = self.rows.dataset
        if previous:
            self.previous, self.dataset = align_derived_columns(previous, self.dataset)
        self._check_settings()

    def with_settings(self, settings: FitSettings) -> "Trainer":
        """Return a trainer for the same rows. It shares the prepared features where it can."""
        return Trainer(self._unprepared_rows, settings, self.previous)

    @cached_property
    def sampling(self) -> Sampling:
        """The bags and the weights of this fit."""
        return plan_sampling(self.rows, self.settings.sampling)

    @property
    def leaves_rows_out(self) -> bool:
        """Whether the members will have out-of-bag rows."""
        if self.settings.sampling.bootstrap or self.rows.inbag is not None:
            return True
        return self.sampling.rows.is_subsample

    @property
    def _given_threshold(self) -> float | None:
        threshold = self.settings.threshold
        return None if threshold is None or isinstance(threshold, str) else float(threshold)

    def train(self) -> FittedModel:
        """Return the finished model."""
        return self.finish(self.fit_model())

    def fit_model(self) -> FittedModel:
        """Return a model that predicts, but has no out-of-bag results or quantiles yet."""
        settings, previous = self.settings, self.previous
        new = slice(len(previous.members) if previous else 0, settings.sampling.n_members)
        if previous and new.start == new.stop:
            warn("Warm-start fitting without increasing n_estimators does not fit new trees.")
            return previous
        unit = "member" if settings.sampling.n_folds else "tree"
        with progress_bar(new.stop - new.start, unit, settings.verbose) as report:
            return self.assemble(self.fit_members(new, settings.n_jobs, report))

    def fit_members(
        self, members: slice, n_jobs: int | None, report: Progress = report_nothing
    ) -> Members:
        """Fit the members with these indices. Each is the same whichever others are fitted."""
        return self.settings.learner.fit(self.dataset, self.sampling, members, n_jobs, report)

    def assemble(self, members: Members) -> FittedModel:
        """Return the model that consists of these members, after any of a warm start's."""
        dataset, sampling, previous = self.dataset, self.sampling, self.previous
        first = len(previous.members) if previous else 0
        new = slice(first, first + len(members))
        rows, features, checksums = EnsembleBags(), EnsembleBags(), frozenset[int]()
        if previous:
            members = previous.members.concatenate(members, self.settings.n_jobs)
            rows, features, checksums = previous.row_bags, previous.feature_bags, previous.checksums
        feature_sampler = sampling.features or BagSampler.unsampled(dataset.n_features)
        weights = self.rows.weights
        has_scores = isinstance(members, BoostedMembers) and dataset.outputs.classes
        return FittedModel(
            schema=dataset.schema,
            outputs=replace(dataset.outputs, threshold=self._given_threshold),
            members=members,
            seed=sampling.seed,
            row_bags=rows.with_part(new, sampling.rows),
            feature_bags=features.with_part(new, feature_sampler),
            checksums=checksums | {dataset.checksum},
            calibration=score_calibration(dataset, sampling.weights) if has_scores else None,
            saw_float32=dataset.X.dtype == np.float32 and (not previous or previous.saw_float32),
            zero_weight_rows=np.flatnonzero([] if weights is None else weights == 0),
        )

    def finish(self, model: FittedModel) -> FittedModel:
        """Return the model with exactly the threshold, scores and quantiles that are asked for."""
        settings, dataset = self.settings, self.dataset
        summary = TrainingSummary.of(dataset, self.rows.weighted_rows)
        summary = summary.after(self.previous.summary if self.previous else None)
        model = model.with_threshold(self._given_threshold)
        model = replace(model, summary=summary, out_of_bag={}, validation=None)
        index = model.quantiles if settings.quantiles else None
        needs_index = settings.quantiles and index is None
        chooses_threshold = isinstance(settings.threshold, str)
        uses_out_of_bag = settings.oob_score or needs_index or chooses_threshold
        duplicates = None  # Folds keep them together.
        if uses_out_of_bag and not settings.sampling.n_folds:
            duplicates = folds.duplicates_drawn_apart(model, dataset)
        if chooses_threshold:
            model = self._with_chosen_threshold(model, duplicates)
        if settings.oob_score:
            model = self._with_out_of_bag_results(model, duplicates)
        if needs_index:
            index = self._calibrated_index(folds.out_of_bag_fold(model, dataset, duplicates))
        return replace(model, quantiles=index)

    def _with_chosen_threshold(self, model: FittedModel, duplicates: I64 | None) -> FittedModel:
        settings, dataset, n_jobs = self.settings, self.dataset, self.settings.n_jobs
        fold = folds.out_of_bag_fold(model, dataset, duplicates)
        if folds.needs_refit(fold):
            fold = folds.refitted_fold(fold, dataset, settings.learner, self.sampling, n_jobs)
        bias = measure_bias(fold.model, fold.targets, fold.scored_rows)
        if bias.is_biased[-1]:
            cause = bias.explain(len(model.members))
            raise ValueError(f'threshold="{settings.threshold}" cannot be chosen, because {cause}')
        predictions = Predictions.of(fold.scored_rows, fold.means(n_jobs)[fold.scored_rows])
        splits = ValidationSplits([], [], "out-of-bag rows", merge_groups(model.groups, duplicates))
        return with_validation_scores(
            model, dataset, splits, [predictions],
            threshold=settings.threshold, weights=self.rows.weights,
        )  # fmt: skip

    def _with_out_of_bag_results(self, model: FittedModel, duplicates: I64 | None) -> FittedModel:
        """Add the attributes, in which a row's duplicates may be in the bag as in scikit-learn."""
        settings, method = self.settings, "out-of-bag rows"
        outputs = model.outputs.with_integer_labels()
        metric = settings.oob_metric(outputs) if settings.oob_metric else None
        # With fewer members than folds, some rows are never out of bag. That is by design.
        quiet = settings.sampling.n_folds > 0
        fold = folds.out_of_bag_fold(model, self.dataset)
        results, scored = out_of_bag_results(fold, metric, settings.n_jobs, quiet)
        warn_of_duplicates(duplicates)
        model = replace(model, out_of_bag=results)
        if model.validation:  # The choice of the threshold has already scored it.
            return model
        if scored and duplicates is not None:
            scored = without_duplicates(scored[0], duplicates)
            method += " without duplicates"
        splits = ValidationSplits([], [], method, model.groups)
        return with_validation_scores(model, self.dataset, splits, scored)

    def quantile_index(self, model: FittedModel) -> QuantileIndex:
        """Return the training targets in each leaf of a model. Its intervals are not calibrated."""
        weights, n_jobs = self.sampling.weights, self.settings.n_jobs
        return build_quantile_index(model, self.dataset, weights, self.previous, n_jobs)

    def _calibrated_index(self, fold: Fold) -> QuantileIndex:
        dataset, sampling, n_jobs = self.dataset, self.sampling, self.settings.n_jobs
        index = fold_index = self.quantile_index(fold.model)
        if folds.needs_refit(fold):
            fold = folds.refitted_fold(fold, dataset, self.settings.learner, sampling, n_jobs)
            fold_index = build_quantile_index(fold.model, dataset, sampling.weights, None, n_jobs)
        scores = conformal.conformity_scores(fold, fold_index, 1, n_jobs)
        return conformal.calibrate_intervals(index, [scores], len(fold.model.members))

    def _check_settings(self) -> None:
        settings, previous, engine = self.settings, self.previous, self.settings.learner.engine
        check_constraints(settings.learner.monotonic_cst, self.dataset.schema, settings.quantiles)
        if settings.oob_score and not (settings.sampling.n_folds or self.leaves_rows_out):
            raise ValueError(
                "Out of bag estimation only available if bootstrap=True, or if max_samples leaves "
                "rows out."
            )
        check_threshold(settings.threshold, self.dataset.outputs)
        chooses_threshold = isinstance(settings.threshold, str)
        if chooses_threshold and not (settings.sampling.n_folds or self.leaves_rows_out):
            raise ValueError(
                f'threshold="{settings.threshold}" is chosen on out-of-bag rows, so it needs '
                "bootstrap=True, or max_samples that leaves rows out."
            )
        if settings.quantiles and engine != Forest.engine:
            raise ValueError("quantiles=True needs the compiled trees.")
        if settings.categorical_features is not None and engine != Forest.engine:
            raise ValueError(
                "categorical_features needs compiled trees, but scikit-learn fits these members."
            )
        if previous is None:
            return
        if settings.sampling.n_members < len(previous.members):
            raise ValueError(
                f"n_estimators={settings.sampling.n_members} must be larger or equal to "
                f"len(estimators_)={len(previous.members)} when warm_start==True"
            )
        if (settings.oob_score or settings.quantiles) and not previous.was_fitted_on(self.dataset):
            raise ValueError("oob_score and quantiles need warm starts on the same rows and y.")
        if chooses_threshold and not previous.was_fitted_on(self.dataset):
            raise ValueError("Choosing a threshold needs warm starts on the same rows and y.")
        if previous.members.engine != engine:
            raise ValueError("A warm start cannot change engine_. Fit afresh.")


def _prepare_features(rows: TrainingSet, settings: FitSettings) -> TrainingSet:
    """Return the rows without id-like levels, and with the categorical and derived columns.

    The result is cached on `rows`, so fits whose settings agree on these steps share it.
    """
    if settings.sampling.n_folds and rows.inbag is None:
        rows = _with_duplicates_grouped(rows)
    takes_missing = settings.learner.takes_missing
    constrained = constrained_columns(settings.learner.monotonic_cst, rows.dataset.schema)
    categorical = categorical_columns(settings.categorical_features, rows.dataset.schema)
    key = (takes_missing, settings.derive, constrained, categorical)
    if key not in rows.prepared:
        # A level that is dropped becomes NaN, which some base estimators would refuse.
        common = with_common_levels(rows) if takes_missing else rows
        dataset = with_derived(with_categorical(common, categorical), settings.derive, constrained)
        rows.prepared[key] = replace(common, dataset=dataset)
    return rows.prepared[key]


def _with_duplicates_grouped(rows: TrainingSet) -> TrainingSet:
    """Return the rows with groups that keep duplicates in one fold.

    A member that had seen a duplicate of its out-of-bag rows would stop too late.
    """
    key = "duplicates grouped"
    if key not in rows.prepared:
        groups, duplicates = rows.groups, find_duplicates(rows.dataset, rows.weighted_rows)
        if duplicates is None or (groups is not None and (groups[duplicates] == groups).all()):
            return rows
        rows.prepared[key] = replace(rows, groups=merge_groups(groups, duplicates))
    return rows.prepared[key]
