"""`fit` for the ensembles that are given their settings: read the data, and call the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from fastbag.data.arrays import MAX_MEMBERS, RawX, check_limit
from fastbag.data.categorical import CategoricalFeatures, read_categorical_features
from fastbag.data.dataset import Dataset
from fastbag.estimators.base import Ensemble, draw_seed
from fastbag.estimators.docstrings import with_parameters
from fastbag.estimators.metrics import as_metric
from fastbag.estimators.sklearn_members import SklearnLearner
from fastbag.estimators.validation import InputReader, read_with_schema
from fastbag.evaluation.folds import Fold
from fastbag.model.fitted import FittedModel
from fastbag.model.tree_settings import TreeSettings
from fastbag.training.categorical import categorical_columns
from fastbag.training.constraints import check_earlier_trees
from fastbag.training.derived_columns import read_derive
from fastbag.training.folds import needs_refit, refitted_fold
from fastbag.training.growing import TreeLearner
from fastbag.training.rare_levels import warn_of_ids, with_common_levels
from fastbag.training.sampling import SamplingSettings, plan_sampling
from fastbag.training.settings import FitSettings, Learner
from fastbag.training.trainer import Trainer
from fastbag.training.training_set import TrainingSet
from fastbag.training.warm_start import learn_levels, with_levels_of

TrainingHook = Callable[["BaggedEnsemble", Trainer], FittedModel]
_HOOK: ContextVar[TrainingHook] = ContextVar("hook", default=lambda _, trainer: trainer.train())


class BaggedEnsemble(Ensemble, ABC):
    """The base of forests, bagging and bagged boosting. Subclasses say what a member is."""

    __metadata_request__fit: ClassVar = {"groups": False, "inbag": False}

    n_estimators: int
    max_samples: float | None
    bootstrap: bool
    oob_score: Any
    warm_start: bool
    random_state: Any
    shrinkage: float
    # Pickles from before these parameters existed get their values from here.
    derive: Any = None
    categorical_features: Any = None

    @abstractmethod
    def _check_parameters(self) -> None: ...

    @abstractmethod
    def _tree_settings(self) -> TreeSettings | None:
        """Return the settings of the trees, or None unless each member is one compiled tree."""

    @abstractmethod
    def _sampling_options(self) -> dict[str, Any]:
        """Return the fields of `SamplingSettings` that only this kind of ensemble sets."""

    @abstractmethod
    def _make_member(self) -> Any:
        """Return an unfitted scikit-learn estimator that is, or describes, one member."""

    def _categorical_features(self) -> CategoricalFeatures:
        """Return the columns that compiled trees would split on sets of levels."""
        return read_categorical_features(self.categorical_features)

    def _input_reader(self) -> InputReader:
        features = self._categorical_features()
        listed = features if isinstance(features, tuple) else None  # Equal readers share a dataset.
        return InputReader(self._classifies, categories=listed)

    @with_parameters
    def fit(
        self, X: RawX, y: Any, sample_weight: Any = None, *, groups: Any = None, inbag: Any = None
    ) -> Self:
        """Fit the ensemble. If the fit fails, the estimator is left as it was.

        Returns
        -------
        self
        """
        return self._fit(X, y, {}, sample_weight=sample_weight, groups=groups, inbag=inbag)

    def _fit(self, X: RawX, y: Any, fit_params: dict[str, Any], **row_arguments: Any) -> Self:
        self._check_parameters()
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            # The data is read first, so that refusing it does not advance `random_state`.
            rows = TrainingSet.of(self._input_reader().read(X, y), **row_arguments)
            return self._train(rows, self._settings(fit_params, previous=None))
        previous = self._model
        settings = self._settings(fit_params, previous)
        schema, earlier = previous.schema, getattr(self._member, "monotonic_cst", None)
        if schema.categorical or categorical_columns(settings.categorical_features, schema):
            raise ValueError("warm_start is not supported with categorical features. Fit afresh.")
        check_earlier_trees(settings.learner.monotonic_cst, earlier, schema)
        if self.n_estimators > len(previous.members):
            # A column that is no longer empty would need derived columns that the model lacks.
            schema = with_levels_of(X, previous, fill_empty=not self.derive)
        dataset = read_with_schema(X, y, schema, previous.outputs, type(self).__name__)
        rows = TrainingSet.of(dataset, **row_arguments)
        if schema != previous.schema:
            common = with_common_levels(rows) if settings.learner.takes_missing else rows
            previous, dataset = learn_levels(previous, dataset, common.dataset.schema)
        rows = replace(rows, dataset=dataset, has_final_levels=True)
        return self._train(rows, settings, previous)

    def _train(
        self, rows: TrainingSet, settings: FitSettings, previous: FittedModel | None = None
    ) -> Self:
        trainer = Trainer(rows, settings, previous)
        if previous is None:
            warn_of_ids(trainer.dataset.schema)
        model = _HOOK.get()(self, trainer)
        has_no_new_members = previous and len(model.members) == len(previous.members)
        return self._store(model, self._member if has_no_new_members else self._make_member())

    def _settings(self, fit_params: dict[str, Any], previous: FittedModel | None) -> FitSettings:
        """Return the checked parameters as the settings of one fit.

        This draws the seed, so it advances a `random_state` that is a generator. `fit_params` are
        for the members' `fit`, and `previous` is the model that a warm start continues.
        """
        check_limit(self.n_estimators, MAX_MEMBERS, "members (n_estimators)")
        random_state, oob_score = self.random_state, self.oob_score
        has_fixed_seed = isinstance(random_state, Integral)
        sampling = SamplingSettings(
            seed=previous.seed if previous and not has_fixed_seed else draw_seed(random_state),
            n_members=int(self.n_estimators),
            bootstrap=self.bootstrap,
            max_samples=self.max_samples,
            stratify=getattr(self, "stratify", False),
            **self._sampling_options(),
        )
        has_metric = callable(oob_score) or isinstance(oob_score, str)
        learner, categorical = self._learner(fit_params, previous), self._categorical_features()
        if isinstance(learner, SklearnLearner) and self.categorical_features is None:
            categorical = None  # A base tree that names them applies them itself.
        return FitSettings(
            learner=learner,
            sampling=sampling,
            derive=read_derive(self.derive),
            oob_score=bool(oob_score),
            oob_metric=partial(as_metric, oob_score, self) if has_metric else None,
            quantiles=getattr(self, "quantiles", False),
            threshold=getattr(self, "threshold", None),
            n_jobs=self.n_jobs,
            verbose=self.verbose,
            is_seeded=random_state is not None,
            categorical_features=categorical,
        )

    def _learner(self, fit_params: dict[str, Any], previous: FittedModel | None) -> Learner:
        settings = self._tree_settings()
        continues_sklearn = previous is not None and previous.forest is None
        if settings is not None and not fit_params and not continues_sklearn:
            return TreeLearner(replace(settings, shrinkage=float(self.shrinkage)))
        if self.shrinkage:
            raise ValueError("shrinkage needs compiled trees, but scikit-learn fits these members.")
        return SklearnLearner(self._make_member(), fit_params)

    def _out_of_bag_fold(self, dataset: Dataset) -> Fold:
        fold = super()._out_of_bag_fold(dataset)
        if not needs_refit(fold):
            return fold
        settings, weights = fit_settings(self), np.ones(dataset.n_rows)
        weights[fold.model.zero_weight_rows] = 0
        rows = TrainingSet.of(dataset, weights, fold.model.groups)
        sampling = plan_sampling(rows, replace(settings.sampling, seed=fold.model.seed))
        return refitted_fold(fold, dataset, settings.learner, sampling, self.n_jobs)


def fit_settings(estimator: BaggedEnsemble) -> FitSettings:
    """Check an estimator's parameters, and return them as the settings of a new fit."""
    estimator._check_parameters()
    return estimator._settings({}, previous=None)


def tree_settings_of(estimator: BaggedEnsemble) -> TreeSettings | None:
    """Return the unchecked settings of an estimator's trees, or None if they are not compiled."""
    settings = estimator._tree_settings()
    return None if settings is None else replace(settings, shrinkage=estimator.shrinkage)


def input_reader(estimator: BaggedEnsemble) -> InputReader:
    """Return what reads X and y for an estimator."""
    return estimator._input_reader()


def fit_training_set(estimator: BaggedEnsemble, rows: TrainingSet) -> None:
    """Fit an estimator to rows that have been read already."""
    estimator._train(rows, fit_settings(estimator))


def set_model(estimator: BaggedEnsemble, model: FittedModel) -> BaggedEnsemble:
    """Make an estimator hold a model, as if its `fit` had trained it."""
    return estimator._store(model, estimator._make_member())


@contextmanager
def intercept_training(hook: TrainingHook) -> Iterator[None]:
    """Have every `fit` in this thread get its model from `hook`, in place of `Trainer.train`.

    A sweep uses this to reuse trees inside pipelines and other wrappers that it cannot see into.
    """
    token = _HOOK.set(hook)
    try:
        yield
    finally:
        _HOOK.reset(token)
