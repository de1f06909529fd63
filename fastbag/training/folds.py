"""Pair a model with rows to score it on, encoded so that they leak no more than new rows would."""

from dataclasses import replace

import numpy as np

from fastbag.data.arrays import EncodedX, readonly
from fastbag.data.dataset import Dataset
from fastbag.data.features import take_encoded_rows
from fastbag.data.schema import Schema
from fastbag.evaluation.duplicates import find_duplicates, merge_groups
from fastbag.evaluation.folds import Fold
from fastbag.kernels.layout import I64
from fastbag.model.bags import BagSampler, EnsembleBags
from fastbag.model.fitted import FittedModel
from fastbag.parallel.progress import report_nothing
from fastbag.training.derived_columns import training_matrix
from fastbag.training.rare_levels import without_singletons
from fastbag.training.sampling import Sampling
from fastbag.training.settings import Learner

_N_REFIT_FOLDS = 5
# Only 5% of bootstrap samples leave out all of three duplicates, which gives too few trees.
_MAX_SHARE_IN_TRIPLES = 0.05


def held_out_matrix(schema: Schema, table: Dataset, rows: I64) -> EncodedX:
    """Encode some rows of a table as new rows, under a schema learned from other rows of it."""
    return schema.with_derived(schema.recode(take_encoded_rows(table.X, rows), table.schema))


def held_out_fold(model: FittedModel, table: Dataset, rows: I64) -> Fold:
    """Return a model with some rows of a table that it was not trained on."""
    X = held_out_matrix(model.schema, table, rows)
    return Fold(model, X, table.targets[rows], np.arange(len(rows)))


def out_of_bag_matrix(
    dataset: Dataset, rows: I64, groups: I64 | None, duplicates: I64 | None = None
) -> EncodedX:
    """Return the training matrix, with levels that only one row or group has made missing."""
    inputs = without_singletons(dataset, rows, merge_groups(groups, duplicates))
    return dataset.X if inputs is None else training_matrix(dataset, inputs, rows, groups)


def out_of_bag_fold(model: FittedModel, dataset: Dataset, duplicates: I64 | None = None) -> Fold:
    """Return a model with its training set, to be scored out of bag.

    If `duplicates` is given, a row counts as out of bag only where its duplicates are too.
    """
    rows, X = model.weighted_rows(), dataset.X
    if model.members.takes_missing:
        X = out_of_bag_matrix(dataset, rows, model.groups, duplicates)
    return Fold(model, X, dataset.targets, rows, out_of_bag=True, duplicates=duplicates)


def duplicates_drawn_apart(model: FittedModel, dataset: Dataset) -> I64 | None:
    """Return the training set's duplicate rows, or None if the bags already keep them together.

    As in `merge_groups`, repeats that would link most of the user's groups are taken as natural.
    """
    duplicates, groups = find_duplicates(dataset, model.weighted_rows()), model.groups
    if duplicates is None or groups is None:
        return duplicates
    is_kept_together = (groups[duplicates] == groups).all()
    return None if is_kept_together or merge_groups(groups, duplicates) is groups else duplicates


def needs_refit(fold: Fold) -> bool:
    """Return whether too few trees leave out a row together with all of its duplicates."""
    if fold.duplicates is None:
        return False
    sizes = np.bincount(fold.duplicates)[fold.duplicates[fold.scored_rows]]
    return bool(np.mean(sizes > 2) > _MAX_SHARE_IN_TRIPLES)


def refitted_fold(
    fold: Fold, dataset: Dataset, learner: Learner, sampling: Sampling, n_jobs: int | None
) -> Fold:
    """Grow the forest again on the same bags, with one of five folds removed from each bag.

    Duplicates share a fold, so every row is then out of bag for at least a fifth of the trees.
    That amounts to five-fold cross-validation at the cost of one fit.
    """
    model, trees = fold.model, slice(0, len(fold.model.members))
    groups = merge_groups(model.groups, fold.duplicates)
    folds = np.random.default_rng(model.seed).permutation(dataset.n_rows)[groups] % _N_REFIT_FOLDS
    counts = np.array(model.row_bags.counts(trees))
    has_weight = True if sampling.weights is None else sampling.weights > 0
    for tree, bag in enumerate(counts):
        is_removed = folds == tree % _N_REFIT_FOLDS
        if (bag * has_weight)[~is_removed].any():  # A tree needs at least one row.
            bag[is_removed] = 0
    bags = BagSampler(model.seed, dataset.n_rows, fixed_counts=readonly(counts))
    members = learner.fit(dataset, replace(sampling, rows=bags), trees, n_jobs, report_nothing)
    model = replace(model, members=members, row_bags=EnsembleBags().with_part(trees, bags))
    return replace(fold, model=model)
