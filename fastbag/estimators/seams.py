"""What sweeps and commands may do with an estimator, without adding to its public methods."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from fastbag.data.dataset import Dataset
from fastbag.data.schema import Schema
from fastbag.estimators.auto import AutoForest
from fastbag.estimators.base import Ensemble
from fastbag.estimators.fitting import TRAINER, Fitter, Trainer
from fastbag.estimators.translate import tree_spec
from fastbag.estimators.validation import read_first
from fastbag.model.fitted import FittedModel
from fastbag.model.spec import TreeSpec
from fastbag.sklearn_private import check_parameters
from fastbag.training.trainer import Recipe
from fastbag.tuning.tuner import Tuner


class Reading(NamedTuple):
    """How an estimator reads X and y. Those that read alike can share a dataset."""

    classes: bool
    raw_text: bool

    @classmethod
    def of(cls, estimator: Fitter) -> "Reading":
        return cls(estimator._classifies, estimator._takes_raw_text())

    def dataset(self, X: Any, y: Any) -> Dataset:
        return read_first(X, y, self.classes, self.raw_text)


def spec_of(estimator: Fitter) -> TreeSpec | None:
    """Return the unchecked settings of its trees, or None if its members cannot be compiled."""
    spec = tree_spec(estimator._make_member(), estimator._classifies)
    return spec and replace(spec, shrinkage=estimator.shrinkage)


def derived_for(estimator: Fitter, dataset: Dataset, **by_row: Any) -> Dataset:
    """Return the dataset that `fit` would train on, given `sample_weight` or `groups`."""
    return estimator._derived(dataset, by_row)


def recipe_of(estimator: Fitter, dataset: Dataset, **by_row: Any) -> Recipe:
    """Return what `fit` would train by, given `sample_weight` or `groups`."""
    check_parameters(estimator, estimator._twin)
    return estimator._recipe(dataset, {}, **by_row)


@contextmanager
def training_by(trainer: Trainer) -> Iterator[None]:
    """Have every fit in this thread call `trainer` in the place of `train`."""
    token = TRAINER.set(trainer)
    try:
        yield
    finally:
        TRAINER.reset(token)


def model_of(estimator: Ensemble) -> FittedModel:
    return estimator._fitted


def with_schema(estimator: Ensemble, schema: Schema) -> Ensemble:
    return estimator._adopt(replace(estimator._fitted, schema=schema), estimator._member)


def tuner_of(estimator: AutoForest, X: Any, y: Any, groups: Any) -> Tuner:
    """Return what `fit` would tune by. It can also score other models on the same rows."""
    return estimator._tuner(X, y, None, groups)


def tuned_by(estimator: AutoForest, tuner: Tuner) -> AutoForest:
    return estimator._adopt_winner(tuner)


def fitted_as(estimator: Fitter, model: FittedModel) -> Fitter:
    """Make an estimator hold the model that its `fit` would have trained."""
    return estimator._adopt(model, estimator._make_member())
