"""Breiman's permutation importance, from the rows that each tree left out."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastbag.data.arrays import as_matrix, frozen, spans
from fastbag.data.dataset import Dataset
from fastbag.kernels.layout import F64, I32
from fastbag.kernels.statistics.permutation import Shuffle, Table, add_permuted_losses
from fastbag.model.bags import SHUFFLE_STREAM, tree_keys
from fastbag.model.coverage import measure_coverage
from fastbag.model.fitted import FittedModel
from fastbag.parallel.threads import count_jobs, map_threads

_MAX_BLOCK_ROWS = 1 << 16
_WALKS_PER_ROW = 4  # About: its own, and those with a value swapped.


class Importance(NamedTuple):
    """For each column: how much shuffling it raises a tree's error, and how sure that figure is."""

    mean: F64
    standard_error: F64


Importance.__module__ = "fastbag"  # Where pickles find it.


def permutation_importance(model: FittedModel, dataset: Dataset, n_jobs: int | None) -> Importance:
    """Average each row's rise in loss over the trees that left it out, and then over the rows.

    The standard error is across rows. That across trees would shrink to nothing as trees are
    added, however few rows there are.
    """
    forest = model.forest_for("oob_permutation_importance")
    if not model.was_fitted_on(dataset):
        raise ValueError("X and y must be the rows that the model was fitted on, in that order.")
    coverage = measure_coverage(model, dataset)
    if coverage.skewed[-1]:
        raise ValueError(f"Importances would mislead, because {coverage.cause(len(forest))}")
    n_rows, n_features = dataset.X.shape
    class_ends = frozen(np.cumsum([*map(len, model.outputs.classes)]), np.int64)
    table = Table(as_matrix(dataset.X), dataset.targets, class_ends)
    rises, votes = np.zeros((n_rows, n_features)), np.zeros(n_rows, np.int64)
    # Each tree rotates one order by its own amount, which permutes the rows for a few operations.
    order = np.random.default_rng([model.seed, SHUFFLE_STREAM]).permutation(n_rows)
    turns = (tree_keys(model.seed, SHUFFLE_STREAM, slice(0, len(forest))) % n_rows).astype(np.int64)

    def add(trees: slice, counts: I32, rows: slice) -> None:
        for tree, bag in enumerate(counts, trees.start):
            donors = order.take(np.arange(rows.start, rows.stop) + turns[tree], mode="wrap")
            shuffle = Shuffle(rows.start, bag, donors, np.full(n_features, -1))
            add_permuted_losses(forest.paths(slice(tree, tree + 1)), table, shuffle, rises[rows])

    blocks = spans(n_rows, min(-(-n_rows // count_jobs(n_jobs)), _MAX_BLOCK_ROWS))
    for trees, counts in model.rows.batches(len(forest), len(forest)):
        votes += (counts == 0).sum(axis=0)
        steps = n_rows * _WALKS_PER_ROW * int(forest.depths[trees].sum())
        map_threads(partial(add, trees, counts), blocks, n_jobs, steps)
    if np.count_nonzero(votes) < 2:
        raise ValueError("Fewer than two rows were ever out of bag. Fit with bootstrap=True.")
    by_row = rises[votes > 0]
    by_row /= votes[votes > 0, None]
    return Importance(by_row.mean(axis=0), by_row.std(axis=0, ddof=1) / np.sqrt(len(by_row)))
