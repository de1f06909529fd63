"""Accumulate the members' predictions, on held-out rows or on those that each one left out."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastbag.data.arrays import readonly, slices
from fastbag.data.features import as_kernel_matrix
from fastbag.kernels.layout import F64, I32, Array
from fastbag.kernels.statistics.shrinkage import (
    PredictionSums,
    ShrinkageTrees,
    add_shrunk_predictions,
    allocate_workspace,
)
from fastbag.model.bags import EnsembleBags
from fastbag.model.forest import Forest
from fastbag.model.members import Members
from fastbag.model.sparse_values import NO_SPARSE_VALUES
from fastbag.parallel.threads import count_jobs, map_threads


class RunningMean:
    """What some members predicted for each row."""

    def __init__(self, n_rows: int, width: int) -> None:
        self.sums = np.zeros((n_rows, width))
        self.counts = np.zeros(n_rows, np.int64)

    def means(self) -> F64:
        """Return the means, with NaN for rows that have no vote."""
        with np.errstate(invalid="ignore"):
            return self.sums / self.counts[:, None]


def running_means(
    members: Members, X: Any, n_jobs: int | None, bags: EnsembleBags | None = None
) -> Iterator[RunningMean]:
    """Yield the votes so far after each member. They are updated in place.

    With `bags`, X is the training set and each member votes on the rows that it left out.
    """
    votes = RunningMean(X.shape[0], members.n_values)
    for index in range(len(members)):
        member = slice(index, index + 1)
        if bags is None:
            members.add_to(votes.sums, X, member, n_jobs)
            votes.counts += 1
        elif len(rows := np.flatnonzero(bags.counts(member)[0] == 0)):
            part = votes.sums[rows]
            members.add_to(part, X[rows], member, n_jobs)
            votes.sums[rows] = part
            votes.counts[rows] += 1
        yield votes


class OutOfBagPredictions:
    """The mean and variance of a growing forest's votes, under each of several shrinkages.

    `standard` converts the trees' values to the units in which they are summed.
    """

    def __init__(
        self, n_rows: int, width: int, shrinkages: F64, standard: Callable[[F64], F64]
    ) -> None:
        self._shrinkages, self._standard = shrinkages, standard
        self._sums = np.zeros((n_rows, width, len(shrinkages)))
        self._squares = np.zeros((n_rows, len(shrinkages)))
        self._of_classes = False
        self.votes = np.zeros(n_rows, np.int32)

    def add(self, forest: Forest, X: Any, rows: slice, counts: I32, n_jobs: int | None) -> None:
        """Add the votes on some rows. A tree has none where its (trees, rows) count is not 0."""
        totals = PredictionSums(self._sums[rows], self._squares[rows], self.votes[rows])
        self._of_classes = forest.of_classes
        if len(self._shrinkages) == 1:
            self._add_unshrunk(forest, X, totals, counts, n_jobs)
            return
        values = readonly(self._standard(forest.values()))
        paths = forest.traversal_arrays(slice(0, len(forest)))._replace(
            values=values, lists=NO_SPARSE_VALUES.lists
        )
        shrinkages = np.outer(forest.row_weights(), self._shrinkages)
        trees, cells = (
            ShrinkageTrees(paths, forest.weights, shrinkages, readonly(counts)),
            as_kernel_matrix(X),
        )

        def add(block: slice) -> None:
            work = allocate_workspace(forest.n_values)
            add_shrunk_predictions(trees, cells, block.start, block.stop, work, totals)

        steps = len(totals.votes) * int(forest.depths.sum()) // 2
        blocks = slices(len(totals.votes), -(-len(totals.votes) // count_jobs(n_jobs)))
        map_threads(add, blocks, n_jobs, steps)

    def _add_unshrunk(
        self, forest: Forest, X: Any, totals: PredictionSums, counts: I32, n_jobs: int | None
    ) -> None:
        """It never makes a table of all nodes and classes."""
        for tree, bag in enumerate(counts):
            if len(rows := np.flatnonzero(bag == 0)):
                votes = self._standard(forest[tree : tree + 1].mean(X[rows], n_jobs))
                totals.sums[rows, :, 0] += votes
                totals.squares[rows, 0] += (votes**2).sum(axis=1)
                totals.votes[rows] += 1

    def means(self, rows: Array) -> F64:
        """Return the (shrinkages, width, rows) means of the marked rows."""
        means = np.ascontiguousarray(self._sums[rows].T)
        means /= self.votes[rows]
        # A vote is a sum of steps, whose rounding can take a probability out of its range.
        return means.clip(0, 1, means) if self._of_classes else means

    def excess_loss(self, rows: Array, means: F64, n_trees: F64 | float) -> F64:
        """Return the (shrinkages, rows) squared error that a forest of `n_trees` would not have.

        The mean of v votes has one tree's variance over v in its error. It is unknown for one vote.
        """
        votes = self.votes[rows]
        spread = self._squares[rows].T[: len(means)] - votes * np.einsum(
            "scr,scr->sr", means, means
        )
        return np.maximum(spread, 0) * ((1 / votes - 1 / n_trees) / np.maximum(votes - 1, 1))
