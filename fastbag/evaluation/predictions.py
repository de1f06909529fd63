"""Accumulate the members' predictions, on held-out rows or out of bag."""

from collections.abc import Callable, Iterator

import numpy as np

from fastbag.data.arrays import EncodedX, readonly, slices
from fastbag.data.features import as_kernel_matrix
from fastbag.kernels.layout import F64, I32, I64, Array
from fastbag.kernels.statistics import shrinkage as kernel
from fastbag.model.bags import EnsembleBags
from fastbag.model.boosted import BoostedMembers
from fastbag.model.fitted import FittedModel
from fastbag.model.forest import Forest
from fastbag.model.members import Members
from fastbag.model.prediction import add_predictions
from fastbag.model.sparse_values import NO_SPARSE_VALUES
from fastbag.parallel.threads import map_threads, thread_slices

# A thread that predicts tree by tree needs this many rows times values, or else its calls hold the
# GIL for longer than its arrays release it.
_MIN_CELLS_PER_THREAD = 1 << 15


class RunningMean:
    """The sum of some members' predictions for each row, and the number of those members.

    `scatter` is each row's sum of the squared distances of those predictions from their mean. Only
    `add` keeps it.
    """

    def __init__(self, n_rows: int, n_values: int) -> None:
        self.sums = np.zeros((n_rows, n_values))
        self.counts = np.zeros(n_rows, np.int64)
        self.scatter = np.zeros(n_rows)

    def means(self) -> F64:
        """Return the (n_rows, n_values) means, with NaN for a row that no member has predicted."""
        with np.errstate(invalid="ignore"):
            return self.sums / self.counts[:, None]

    def add(self, rows: I64 | slice, predictions: F64) -> None:
        """Add one member's predictions for some rows, by the update of Welford (1962)."""
        counts = self.counts[rows]
        deviations = predictions - self.sums[rows] / np.maximum(counts, 1)[:, None]
        self.scatter[rows] += (deviations**2).sum(axis=1) * counts / (counts + 1)
        self.sums[rows] += predictions
        self.counts[rows] += 1


def running_means(
    members: Members,
    X: EncodedX,
    n_jobs: int | None,
    bags: EnsembleBags | None = None,
    with_scatter: bool = False,
) -> Iterator[RunningMean]:
    """Yield the running mean after each member. It is the same object, updated in place.

    With `bags`, X is the training set, and each member predicts only its out-of-bag rows.
    """
    running = RunningMean(X.shape[0], members.n_values)
    for member in slices(len(members), 1):
        rows = _predicted_rows(bags, member)
        sums = np.zeros_like(running.sums[rows]) if with_scatter else running.sums[rows]
        if len(sums):
            members.add_predictions(sums, X if bags is None else X[rows], member, n_jobs)
        if with_scatter:
            running.add(rows, sums)
        else:
            running.sums[rows] = sums
            running.counts[rows] += 1
        yield running


class BoostingStages:
    """Gives `running_means` for the same boosted members, with more rounds at each call.

    It keeps each member's predictions, so that every tree predicts the rows only once.
    """

    def __init__(self, X: EncodedX, n_jobs: int | None, bags: EnsembleBags | None) -> None:
        self._X, self._n_jobs, self._bags = X, n_jobs, bags
        self._members: list[tuple[I64 | slice, EncodedX, F64]] = []  # Rows, their X, predictions.
        self._n_rounds: list[int] = []

    def running_means(self, members: BoostedMembers) -> Iterator[RunningMean]:
        running = RunningMean(self._X.shape[0], members.n_values)
        for index, (linear_term, trees, _) in enumerate(members.sequences):
            if index == len(self._members):
                rows = _predicted_rows(self._bags, slice(index, index + 1))
                X = self._X if self._bags is None else self._X[rows]
                self._members.append((rows, X, linear_term.predict(X)))
                self._n_rounds.append(0)
            rows, X, predictions = self._members[index]
            if len(predictions) and self._n_rounds[index] < len(trees):
                new = slice(self._n_rounds[index], len(trees))
                trees.add_predictions(predictions, X, new, self._n_jobs)
                self._n_rounds[index] = len(trees)
            running.sums[rows] += predictions
            running.counts[rows] += 1
            yield running


def _predicted_rows(bags: EnsembleBags | None, member: slice) -> I64 | slice:
    return slice(None) if bags is None else np.flatnonzero(bags.counts(member)[0] == 0)


def blend_means(
    model: FittedModel, X: EncodedX, n_jobs: int | None, out_of_bag: bool = False
) -> F64 | None:
    """Return the mean of the members in a model's `blend`, or None if it has no blend."""
    if model.blend is None:
        return None
    members, _, bags = model.blend
    *_, running = running_means(members, X, n_jobs, bags if out_of_bag else None)
    return running.means()


class OutOfBagPredictions:
    """The mean and variance of the trees' predictions for each row, as a forest gains trees.

    They are kept for several strengths of hierarchical shrinkage at once, so that the tuner can
    compare those from one traversal. It uses this class for held-out rows too, with counts of 0.

    Parameters
    ----------
    shrinkages
        Either eight strengths, one for each SIMD lane, or the single strength 0.
    standardise
        Converts the trees' values to the units in which they are summed.

    Attributes
    ----------
    tree_counts
        The number of trees that have predicted each row.
    """

    def __init__(
        self, n_rows: int, n_values: int, shrinkages: F64, standardise: Callable[[F64], F64]
    ) -> None:
        self._shrinkages, self._standardise = shrinkages, standardise
        self._sums = np.zeros((n_rows, n_values, len(shrinkages)))
        self._squares = np.zeros((n_rows, len(shrinkages)))
        self._is_classifier = False
        self.tree_counts = np.zeros(n_rows, np.int32)

    def add(
        self, forest: Forest, X: EncodedX, rows: slice, counts: I32, n_jobs: int | None
    ) -> None:
        """Add the predictions of some unshrunk trees for X, which holds the rows in `rows`.

        `counts` has shape (n_trees, len(X)). A tree predicts the rows for which its count is 0.
        """
        totals = kernel.PredictionSums(
            self._sums[rows], self._squares[rows], self.tree_counts[rows]
        )
        self._is_classifier = forest.is_classifier
        if len(self._shrinkages) == 1:
            self._add_unshrunk(forest, X, counts, totals, n_jobs)
        else:
            self._add_shrunk(forest, X, counts, totals, n_jobs)

    def _add_unshrunk(
        self,
        forest: Forest,
        X: EncodedX,
        counts: I32,
        totals: kernel.PredictionSums,
        n_jobs: int | None,
    ) -> None:
        """Add one tree after another. Unlike the kernel, this needs no dense node values."""
        sums, squares, tree_counts = totals
        trees = [forest.traversal_arrays(tree) for tree in slices(len(forest), 1)]

        def add_block(block: slice) -> None:
            for tree, bag in zip(trees, counts[:, block], strict=True):
                if len(unseen := block.start + np.flatnonzero(bag == 0)):
                    predicted = np.zeros((len(unseen), forest.n_values))
                    add_predictions(tree, X[unseen], predicted, n_jobs=1)
                    predicted = self._standardise(predicted)
                    sums[unseen, :, 0] += predicted
                    squares[unseen, 0] += (predicted**2).sum(axis=1)
                    tree_counts[unseen] += 1

        blocks = thread_slices(len(sums), n_jobs, _MIN_CELLS_PER_THREAD // forest.n_values + 1)
        map_threads(add_block, blocks, n_jobs, counts.size * forest.n_values)

    def _add_shrunk(
        self,
        forest: Forest,
        X: EncodedX,
        counts: I32,
        totals: kernel.PredictionSums,
        n_jobs: int | None,
    ) -> None:
        """Add the predictions under all eight shrinkages, in one traversal."""
        values = readonly(self._standardise(forest.values()))
        arrays = forest.traversal_arrays(slice(0, len(forest)))
        arrays = arrays._replace(values=values, sparse_values=NO_SPARSE_VALUES.arrays)
        shrinkages = np.outer(forest.shrinkage_units(), self._shrinkages)
        trees = kernel.ShrinkageTrees(arrays, forest.weights, shrinkages, readonly(counts))
        matrix, n_rows = as_kernel_matrix(X), X.shape[0]

        def add_block(block: slice) -> None:
            workspace = kernel.allocate_shrinkage(forest.n_values)
            kernel.add_shrunk_predictions(trees, matrix, block.start, block.stop, workspace, totals)

        steps = n_rows * int(forest.depths.sum()) // 2
        map_threads(add_block, thread_slices(n_rows, n_jobs), n_jobs, steps)

    def means(self, mask: Array) -> F64:
        """Return the (n_shrinkages, n_values, n_rows) mean predictions for the rows in `mask`."""
        means = np.ascontiguousarray(self._sums[mask].T)
        means /= self.tree_counts[mask]
        # A shrunk prediction is a sum along a path, and rounding can take it outside [0, 1].
        return means.clip(0, 1, out=means) if self._is_classifier else means

    def excess_loss(self, mask: Array, means: F64, n_trees: F64 | float) -> F64:
        """Return how much lower each row's squared error would be with `n_trees` trees.

        If single trees predict a row with variance s2, the mean of v trees has s2 / v in its
        expected squared error. So the excess is `s2 * (1 / v - 1 / n_trees)`. It is 0 for a row
        with one tree, whose variance is unknown.

        `means` is `self.means(mask)`, or its first few shrinkages. The result has shape
        (len(means), n_rows).
        """
        counts = self.tree_counts[mask]
        squared_means = np.einsum("scr,scr->sr", means, means)
        deviations = np.maximum(self._squares[mask].T[: len(means)] - counts * squared_means, 0)
        return deviations * ((1 / counts - 1 / n_trees) / np.maximum(counts - 1, 1))
