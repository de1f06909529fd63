"""`fit`: read the data, turn the parameters into a recipe, and train."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from fastbag.data.arrays import MAX_MEMBERS, check_limit
from fastbag.data.dataset import Dataset
from fastbag.estimators.base import Ensemble, draw_seed
from fastbag.estimators.metrics import as_metric
from fastbag.estimators.sklearn_trees import learner_for, takes_missing
from fastbag.estimators.validation import read_like_model, read_training_data
from fastbag.evaluation.folds import Fold
from fastbag.model.fitted import FittedModel
from fastbag.sklearn_private import check_parameters
from fastbag.training.constraints import check_constraints, check_earlier_trees
from fastbag.training.derived_columns import read_derive, with_derived
from fastbag.training.folds import needs_refit, refitted_fold
from fastbag.training.rare_levels import note_ids, with_common_levels
from fastbag.training.sampling import SamplingSettings, number_groups
from fastbag.training.trainer import FitSettings, train
from fastbag.training.warm_start import continuing, learn_levels, with_levels_of
from fastbag.training.weights import read_weights, rows_with_weight

Trainer = Callable[["BaggedEnsemble", Dataset, FitSettings, FittedModel | None], FittedModel]
# A sweep sets it, to reuse trees inside wrappers that it knows nothing of.
TRAINER: ContextVar[Trainer] = ContextVar("trainer", default=lambda _, *inputs: train(*inputs))


class BaggedEnsemble(Ensemble, ABC):
    """A `fit` that follows the parameters. Subclasses say what a member is and how it is drawn."""

    __metadata_request__fit: ClassVar = {"groups": False, "inbag": False}
    _twin: ClassVar[Any]  # The scikit-learn class of the same name.

    n_estimators: int
    max_samples: float | None
    bootstrap: bool
    oob_score: Any
    warm_start: bool
    random_state: Any
    # Older pickles lack these.
    shrinkage: float = 0.0
    derive: Any = None

    @abstractmethod
    def _make_member(self) -> Any:
        """Return the unfitted member."""

    @abstractmethod
    def _plan_options(self, dataset: Dataset) -> dict[str, Any]:
        """Return the fields of a `SamplingSettings` that only this kind of ensemble sets."""

    def _takes_raw_text(self) -> bool:
        return False

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, inbag: Any = None
    ) -> Self:
        """Fit the ensemble.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (rows, features)
            Numbers, text, categories, booleans and times. Cells may be missing.
        y : array of shape (rows,) or (rows, outputs)
        sample_weight : array of shape (rows,), optional
            Draw probabilities when drawing with replacement, otherwise weights in the criterion.
        groups : array of shape (rows,), optional
            Whole groups are drawn in place of rows.
        inbag : array of shape (rows, n_estimators), optional
            Draw counts that replace the bootstrap.
        """
        return self._fit(X, y, {}, sample_weight=sample_weight, groups=groups, inbag=inbag)

    def _fit(self, X: Any, y: Any, fit_params: dict[str, Any], **by_row: Any) -> Self:
        check_parameters(self, self._twin)
        if previous := self._previous():
            previous, dataset = self._read_batch(X, y, previous, by_row)
        else:
            dataset = read_training_data(X, y, self._classifies, self._takes_raw_text())
        dataset = self._derived(dataset, by_row)
        if previous:
            previous, dataset = continuing(dataset, previous)
        else:
            note_ids(dataset.schema)
        recipe = self._recipe(dataset, fit_params, **by_row)
        model = TRAINER.get()(self, dataset, recipe, previous)
        if previous and len(model.members) == len(previous.members):
            return self._adopt(model, self._member)
        return self._adopt(model, self._make_member())

    def _read_batch(
        self, X: Any, y: Any, previous: FittedModel, by_row: dict[str, Any]
    ) -> tuple[FittedModel, Dataset]:
        """Read the rows of a warm start. Return them and the model, both with their new levels."""
        wanted = getattr(self._make_member(), "monotonic_cst", None)
        check_earlier_trees(wanted, getattr(self._member, "monotonic_cst", None), previous.schema)
        schema = previous.schema
        if self.n_estimators > len(previous.members):
            # A column that is no longer empty would need derived columns that the model lacks.
            schema = with_levels_of(X, previous, fill_empty=not self.derive)
        dataset = read_like_model(X, y, replace(previous, schema=schema), type(self).__name__)
        if schema == previous.schema:
            return previous, dataset
        return learn_levels(previous, dataset, self._common_levels(dataset, by_row).schema)

    def _common_levels(self, dataset: Dataset, by_row: dict[str, Any]) -> Dataset:
        has_levels = any(column.levels for column in dataset.schema.columns.values())
        if not has_levels or not takes_missing(self._make_member(), self._classifies):
            return dataset
        n_rows = dataset.n_rows
        rows = rows_with_weight(read_weights(by_row.get("sample_weight"), n_rows), n_rows)
        return with_common_levels(dataset, rows, number_groups(by_row.get("groups"), n_rows))

    def _derived(self, dataset: Dataset, by_row: dict[str, Any]) -> Dataset:
        """Return the dataset with the levels and the derived columns that the members get."""
        weights, groups = by_row.get("sample_weight"), by_row.get("groups")
        if not self._previous():
            dataset = self._common_levels(dataset, by_row)
        constraints = getattr(self._make_member(), "monotonic_cst", None)
        return with_derived(dataset, read_derive(self.derive), weights, groups, constraints)

    def _out_of_bag_fold(self, dataset: Dataset) -> Fold:
        fold = super()._out_of_bag_fold(dataset)
        if not needs_refit(fold):
            return fold
        weights = np.ones(dataset.n_rows)
        weights[fold.model.zero_weight_rows] = 0
        recipe = self._recipe(dataset, {}, sample_weight=weights, groups=fold.model.groups)
        draws = replace(recipe.sampling, seed=fold.model.seed).draws(dataset)
        return refitted_fold(fold, dataset, recipe.learner, draws, self.n_jobs)

    def _previous(self) -> FittedModel | None:
        return self.__dict__.get("_model") if self.warm_start else None

    def _recipe(self, dataset: Dataset, fit_params: dict[str, Any], **by_row: Any) -> FitSettings:
        check_limit(self.n_estimators, MAX_MEMBERS, "members (n_estimators)")
        member, oob_score = self._make_member(), self.oob_score
        quantiles = getattr(self, "quantiles", False)
        check_constraints(getattr(member, "monotonic_cst", None), dataset.schema, quantiles)
        if callable(oob_score) or isinstance(oob_score, str):
            oob_score = as_metric(oob_score, self, dataset.outputs.by_number())
        plan = SamplingSettings(
            seed=self._seed(),
            n_members=int(self.n_estimators),
            bootstrap=self.bootstrap,
            max_samples=self.max_samples,
            stratify=getattr(self, "stratify", False),
            **self._plan_options(dataset),
            **by_row,
        )
        return FitSettings(
            learner=learner_for(member, self.shrinkage, dataset, fit_params, self._previous()),
            sampling=plan,
            oob_score=oob_score,
            quantiles=quantiles,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
            seeded=self.random_state is not None,
        )

    def _seed(self) -> int:
        previous = self._previous()
        if previous and not isinstance(self.random_state, Integral):
            return previous.seed
        return draw_seed(self.random_state)
