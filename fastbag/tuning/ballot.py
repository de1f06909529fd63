"""One candidate's votes on the scored rows, under every shrinkage."""

from typing import Any

import numpy as np

from fastbag.data.arrays import frozen, spans
from fastbag.data.dataset import as_cells
from fastbag.kernels.layout import F64, I32, Array
from fastbag.kernels.statistics.shrinkage import Tally, Voters, add_votes, allocate_booth
from fastbag.model.forest import Forest
from fastbag.model.listed import UNLISTED
from fastbag.parallel.threads import count_jobs, map_threads
from fastbag.tuning.exam import Exam


class Ballot:
    """Votes are in the exam's standard units."""

    def __init__(self, exam: Exam, shrinkages: F64) -> None:
        self._exam, self._shrinkages = exam, shrinkages
        width, n_rows = exam.truth.shape
        self._sums = np.zeros((n_rows, width, len(shrinkages)))
        self._squares = np.zeros((n_rows, len(shrinkages)))
        self.votes = np.zeros(n_rows, np.int32)

    def add(self, forest: Forest, X: Any, rows: slice, counts: I32, n_jobs: int | None) -> None:
        """Add the votes on some rows. A tree has none where its (trees, rows) count is not 0."""
        tally = Tally(self._sums[rows], self._squares[rows], self.votes[rows])
        if len(self._shrinkages) == 1:
            self._add_unshrunk(forest, X, tally, counts, n_jobs)
            return
        values = frozen(self._exam.standard(forest.values()))
        paths = forest.paths(slice(0, len(forest)))._replace(values=values, lists=UNLISTED.lists)
        shrinkages = np.outer(forest.row_weights(), self._shrinkages)
        voters, cells = Voters(paths, forest.weights, shrinkages, frozen(counts)), as_cells(X)

        def add(block: slice) -> None:
            add_votes(voters, cells, block.start, block.stop, allocate_booth(forest.width), tally)

        steps = len(tally.votes) * int(forest.depths.sum()) // 2
        blocks = spans(len(tally.votes), -(-len(tally.votes) // count_jobs(n_jobs)))
        map_threads(add, blocks, n_jobs, steps)

    def _add_unshrunk(
        self, forest: Forest, X: Any, tally: Tally, counts: I32, n_jobs: int | None
    ) -> None:
        """It never makes a table of all nodes and classes."""
        for tree, bag in enumerate(counts):
            if len(rows := np.flatnonzero(bag == 0)):
                votes = self._exam.standard(forest[tree : tree + 1].mean(X[rows], n_jobs))
                tally.sums[rows, :, 0] += votes
                tally.squares[rows, 0] += (votes**2).sum(axis=1)
                tally.votes[rows] += 1

    def means(self, rows: Array) -> F64:
        """Return the (shrinkages, channels, rows) means of the marked rows."""
        means = np.ascontiguousarray(self._sums[rows].T)
        means /= self.votes[rows]
        # A vote is a sum of steps, whose rounding can take a probability out of its range.
        return means.clip(0, 1, means) if self._exam.of_classes else means

    def variances(self, rows: Array, means: F64) -> F64:
        """Return the (shrinkages, rows) variance of one tree's vote, where several voted."""
        votes = self.votes[rows]
        spread = self._squares[rows].T - votes * np.einsum("scr,scr->sr", means, means)
        return np.maximum(spread, 0) / (votes - 1)
