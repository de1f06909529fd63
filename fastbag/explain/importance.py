"""Breiman's permutation importance, from the rows that each tree left out."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastbag.data.arrays import frozen, spans
from fastbag.data.dataset import Dataset, as_cells
from fastbag.kernels.layout import F64, I32
from fastbag.kernels.statistics.permutation import Shuffle, Table, add_permuted_losses
from fastbag.model.bags import SHUFFLE_STREAM, tree_keys
from fastbag.model.coverage import measure_coverage
from fastbag.model.fitted import FittedModel
from fastbag.parallel.threads import count_jobs, map_threads
from fastbag.training.deriving import as_trained

_MAX_BLOCK_ROWS = 1 << 16
_MAX_RISES = 1 << 24  # Held at a time: one for each row and column.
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
    X, outputs, width = as_cells(as_trained(dataset, model).X), model.outputs, model.schema.width
    table = Table(X, dataset.targets, bool(outputs.classes), frozen(model.schema.sources()))
    count, mean, squares = 0, np.zeros(width), np.zeros(width)
    for rows in spans(dataset.n_rows, max(_MAX_RISES // width, 1)):
        if len(rises := _rises(model, table, rows, n_jobs)):
            own, share = rises.mean(axis=0), len(rises) / (count + len(rises))
            squares += rises.var(axis=0) * len(rises) + (own - mean) ** 2 * count * share
            mean += (own - mean) * share
            count += len(rises)
    if count < 2:
        raise ValueError("Fewer than two rows were ever out of bag. Fit with bootstrap=True.")
    scale = outputs.error_terms
    return Importance(mean / scale, np.sqrt(squares / (count - 1) / count) / scale)


def _rises(model: FittedModel, table: Table, chunk: slice, n_jobs: int | None) -> F64:
    """Return the mean rise for each column, of those among some rows that were ever left out."""
    forest = model.forest_for("Importance")
    n_rows, n_features = len(table.targets), model.schema.width
    size = chunk.stop - chunk.start
    rises, votes = np.zeros((size, n_features)), np.zeros(size, np.int64)
    # Each tree rotates one order by its own amount, which permutes the rows for a few operations.
    order = np.random.default_rng([model.seed, SHUFFLE_STREAM]).permutation(n_rows)
    turns = (tree_keys(model.seed, SHUFFLE_STREAM, slice(0, len(forest))) % n_rows).astype(np.int64)

    def add(trees: slice, counts: I32, block: slice) -> None:
        rows = np.arange(block.start, block.stop) + chunk.start
        for tree, bag in enumerate(counts, trees.start):
            donors = order.take(rows + turns[tree], mode="wrap")
            shuffle = Shuffle(int(rows[0]), bag, donors, np.full(n_features, -1))
            add_permuted_losses(forest.paths(slice(tree, tree + 1)), table, shuffle, rises[block])

    blocks = spans(size, min(-(-size // count_jobs(n_jobs)), _MAX_BLOCK_ROWS))
    for trees, counts in model.rows.batches(len(forest), len(forest)):
        votes += (counts[:, chunk] == 0).sum(axis=0)
        steps = size * _WALKS_PER_ROW * int(forest.depths[trees].sum())
        map_threads(partial(add, trees, counts), blocks, n_jobs, steps)
    return rises[votes > 0] / votes[votes > 0, None]
