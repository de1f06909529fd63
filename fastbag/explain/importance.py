"""Breiman's permutation importance, from the rows that each tree left out."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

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

COLUMNS_SHOWN = 25
_MAX_BLOCK_ROWS = 1 << 16
_MAX_RISES = 1 << 24  # Held at a time: one for each row and column.
_WALKS_PER_ROW = 4  # About: its own, and those with a value swapped.


class _Figures(NamedTuple):
    mean: F64
    standard_error: F64


class Importance(_Figures):
    """For each column: how much shuffling it raises a tree's error, and how sure that figure is.

    It unpacks as those two arrays, and also has the columns' `names`.
    """

    __module__ = "fastbag"  # Where pickles find it.
    # Older pickles lack these.
    names: Sequence[str] = ()
    error = "error"

    @property
    def meaning(self) -> str:
        return f"rise in a tree's {self.error} when a column is shuffled"

    def top(self, count: int) -> tuple[list[str], F64, F64]:
        """Return the names, means and standard errors of the most important columns."""
        order = np.argsort(-self.mean, kind="stable")[:count]
        names = [self.names[at] if self.names else f"x{at}" for at in order]
        return names, self.mean[order], self.standard_error[order]

    def plot(self, ax: Any = None, *, top: int = COLUMNS_SHOWN) -> Any:
        """Draw a bar for each of the `top` columns, and return the axes."""
        from fastbag.plots.importance import plot_importance  # Matplotlib loads slowly.

        return plot_importance(ax, *self.top(top), self.meaning)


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
    found = Importance(mean / scale, np.sqrt(squares / (count - 1) / count) / scale)
    found.names = model.schema.feature_names()[:width]
    found.error = "Brier score" if outputs.classes else "mean squared error"
    return found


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
