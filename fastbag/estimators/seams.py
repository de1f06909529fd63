"""What sweeps and commands may do with an estimator, without adding to its public methods."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.estimators.auto import AutoForest
from fastbag.estimators.base import Ensemble
from fastbag.estimators.fitting import TRAINER, BaggedEnsemble, Trainer
from fastbag.estimators.sklearn_trees import takes_missing, tree_settings
from fastbag.estimators.validation import read_training_data
from fastbag.evaluation.splits import ValidationSplits
from fastbag.model.fitted import FittedModel
from fastbag.model.tree_settings import TreeSettings
from fastbag.sklearn_private import check_parameters
from fastbag.training.derived_columns import read_derive
from fastbag.training.folds import out_of_bag_matrix
from fastbag.training.sampling import number_groups
from fastbag.training.trainer import FitSettings
from fastbag.training.weights import read_weights, rows_with_weight
from fastbag.tuning.folds import TrainingSet
from fastbag.tuning.tuner import Tuner


class Reading(NamedTuple):
    """How an estimator reads X and y. Those that read alike can share a dataset."""

    classes: bool
    raw_text: bool

    @classmethod
    def of(cls, estimator: BaggedEnsemble) -> "Reading":
        return cls(estimator._classifies, estimator._takes_raw_text())

    def dataset(self, X: Any, y: Any) -> Dataset:
        return read_training_data(X, y, self.classes, self.raw_text)


def spec_of(estimator: BaggedEnsemble) -> TreeSettings | None:
    """Return the unchecked settings of its trees, or None if its members cannot be compiled."""
    spec = tree_settings(estimator._make_member(), estimator._classifies)
    return spec and replace(spec, shrinkage=estimator.shrinkage)


def derived_for(estimator: BaggedEnsemble, dataset: Dataset, **by_row: Any) -> Dataset:
    """Return the dataset that `fit` would train on, given `sample_weight` or `groups`."""
    return estimator._derived(dataset, by_row)


def derivation_of(estimator: BaggedEnsemble) -> tuple[Any, ...]:
    """Return a key that is equal for estimators that `derived_for` treats alike."""
    member = estimator._make_member()
    constrained = tuple(np.asarray(getattr(member, "monotonic_cst", None)).flat)
    return read_derive(estimator.derive), constrained, takes_missing(member, estimator._classifies)


def out_of_bag_rows(
    estimator: BaggedEnsemble, dataset: Dataset, sample_weight: Any = None, groups: Any = None
) -> Any:
    """Return the matrix of a derived dataset, as it is to be scored out of bag."""
    if not takes_missing(estimator._make_member(), estimator._classifies):
        return dataset.X
    rows = rows_with_weight(read_weights(sample_weight, dataset.n_rows), dataset.n_rows)
    return out_of_bag_matrix(dataset, rows, number_groups(groups, dataset.n_rows))


def recipe_of(estimator: BaggedEnsemble, dataset: Dataset, **by_row: Any) -> FitSettings:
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


def amended(estimator: Ensemble, **fields: Any) -> Ensemble:
    """Replace some fields of an estimator's `FittedModel`."""
    return estimator._adopt(replace(estimator._fitted, **fields), estimator._member)


def tuner_of(estimator: AutoForest, X: Any, dataset: Dataset, splits: ValidationSplits) -> Tuner:
    """Return what `fit` would tune by, on these splits. X is the dataset's, before encoding."""
    scorer = estimator._scorer(X, dataset, np.arange(dataset.n_rows), None)
    return estimator._tuner(TrainingSet(dataset, None, None), splits, scorer)


def tuned_by(estimator: AutoForest, tuner: Tuner) -> AutoForest:
    return estimator._adopt_tuned(tuner.tune())


def fitted_as(estimator: BaggedEnsemble, model: FittedModel) -> BaggedEnsemble:
    """Make an estimator hold the model that its `fit` would have trained."""
    return estimator._adopt(model, estimator._make_member())
