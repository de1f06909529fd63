"""Pair a model with rows that know no more of its training rows than new rows would."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastbag.data.arrays import readonly
from fastbag.data.dataset import Dataset
from fastbag.data.features import take_encoded_rows
from fastbag.data.schema import Schema
from fastbag.evaluation.duplicates import find_duplicates, merge_groups
from fastbag.evaluation.folds import Fold
from fastbag.kernels.layout import I64
from fastbag.model.bags import BagSampler, EnsembleBags
from fastbag.model.fitted import FittedModel
from fastbag.training.derived_columns import training_matrix
from fastbag.training.learner import Learner
from fastbag.training.rare_levels import without_singletons
from fastbag.training.sampling import Sampling

_N_FOLDS = 5
# All three rows of a triple are out of a bootstrap sample only 5% of the time.
_MOST_ROWS_IN_TRIPLES = 0.05


def held_out_matrix(schema: Schema, whole: Dataset, rows: I64) -> Any:
    """Encode some rows of a dataset as new rows. The schema was learned from other rows of it."""
    return schema.extend(schema.recode(take_encoded_rows(whole.X, rows), whole.schema))


def held_out_fold(model: FittedModel, whole: Dataset, rows: I64) -> Fold:
    X = held_out_matrix(model.schema, whole, rows)
    return Fold(model, X, whole.targets[rows], np.arange(len(rows)))


def out_of_bag_matrix(
    dataset: Dataset, rows: I64, groups: I64 | None, duplicates: I64 | None = None
) -> Any:
    """Return the training matrix, without the levels that a row would be the first to bring."""
    inputs = without_singletons(dataset, rows, merge_groups(groups, duplicates))
    return dataset.X if inputs is None else training_matrix(dataset, inputs, rows, groups)


def out_of_bag_fold(model: FittedModel, dataset: Dataset, duplicates: I64 | None = None) -> Fold:
    """Return a model's training set. Given `duplicates`, no tree votes on those of its rows."""
    rows, X = model.weighted_rows(), dataset.X
    if model.members.takes_missing:
        X = out_of_bag_matrix(dataset, rows, model.groups, duplicates)
    return Fold(model, X, dataset.targets, rows, out_of_bag=True, duplicates=duplicates)


def duplicates_drawn_apart(model: FittedModel, dataset: Dataset) -> I64 | None:
    """Return the training set's duplicates, unless the bags already keep them together.

    Repeats that link most of the user's groups are natural, as they are for `merge_groups`.
    """
    duplicates, groups = find_duplicates(dataset, model.weighted_rows()), model.groups
    if duplicates is None or groups is None:
        return duplicates
    is_kept_together = (groups[duplicates] == groups).all()
    return None if is_kept_together or merge_groups(groups, duplicates) is groups else duplicates


def needs_refit(fold: Fold) -> bool:
    """Return whether too few trees leave out all the duplicates of a row."""
    if fold.duplicates is None:
        return False
    sizes = np.bincount(fold.duplicates)[fold.duplicates[fold.scored]]
    return bool(np.mean(sizes > 2) > _MOST_ROWS_IN_TRIPLES)


def refitted_fold(
    fold: Fold, dataset: Dataset, learner: Learner, draws: Sampling, n_jobs: int | None
) -> Fold:
    """Grow the forest again on its own bags, with a fifth of the rows taken out of each.

    That is five-fold cross-validation for the price of one fit, with duplicates in one fold.
    """
    model, trees = fold.model, slice(0, len(fold.model.members))
    groups = merge_groups(model.groups, fold.duplicates)
    folds = np.random.default_rng(model.seed).permutation(dataset.n_rows)[groups] % _N_FOLDS
    counts = np.array(model.rows.counts(trees))
    has_weight = True if draws.weights is None else draws.weights > 0
    for tree, bag in enumerate(counts):
        if (bag * has_weight)[folds != tree % _N_FOLDS].any():
            bag[folds == tree % _N_FOLDS] = 0
    bags = BagSampler(model.seed, dataset.n_rows, given=readonly(counts))
    members = learner.fit(dataset, replace(draws, rows=bags), trees, n_jobs, lambda count: None)
    return replace(
        fold, model=replace(model, members=members, rows=EnsembleBags().then(trees, bags))
    )
