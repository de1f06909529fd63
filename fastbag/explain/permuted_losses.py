"""Each row's increase in loss under the permutation of each group of columns, from the kernel."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from fastbag.data.arrays import EncodedX, slices
from fastbag.data.features import take_encoded_rows
from fastbag.evaluation.folds import Fold
from fastbag.evaluation.metrics import as_value_vectors
from fastbag.kernels.layout import F64, I64, Array
from fastbag.kernels.statistics import permutation as kernel
from fastbag.kernels.statistics.permutation import Permutation, PermutationSums
from fastbag.model.boosted import BoostedMembers
from fastbag.model.calibration import TemperatureScaling
from fastbag.model.fitted import FittedModel
from fastbag.model.linear_term import LinearTerm
from fastbag.parallel.threads import map_threads, resolve_n_jobs

_CACHED_CELLS = 1 << 15  # A block of n_rows × n_columns × n_values that fits in the CPU's cache.
_TRAVERSALS_PER_ROW = 4  # An estimate: one for the row itself, and the rest for permuted columns.


def loss_increases(fold: Fold, permutation: Permutation, n_jobs: int | None) -> tuple[I64, F64]:
    """Return the rows that some tree predicts, and their (n_rows, n_columns) increases in loss."""
    model = fold.model
    n_trees, predictions, changes = _sum_by_halves(fold, permutation, n_jobs)
    truth = as_value_vectors(model.outputs, fold.targets[permutation.rows])
    if model.blend is not None:  # Blend each tree with the mean of the row's boosted members.
        counts, *boosted = _sum_by_halves(
            replace(fold, model=model.only(model.blend)), permutation, n_jobs
        )
        factors = (n_trees / np.maximum(counts.sum(axis=0), 1))[..., None]
        predictions = model.blended(predictions, factors * boosted[0].sum(axis=0))
        changes = model.blended(changes, factors[..., None] * boosted[1].sum(axis=0))

    def block_increases(block: slice) -> F64:
        loss = partial(_expected_losses, model, n_trees=n_trees[:, block], truth=truth[block])
        unpermuted = predictions[:, block, None]
        return loss(unpermuted + changes[:, block]) - loss(unpermuted)

    blocks = slices(len(truth), max(_CACHED_CELLS // changes[0, 0].size, 1))
    increases = np.concatenate(map_threads(block_increases, blocks, n_jobs, changes.size))
    is_predicted = n_trees.any(axis=0)
    return permutation.rows[is_predicted], increases[is_predicted]


def _expected_losses(model: FittedModel, sums: F64, n_trees: I64, truth: F64) -> F64:
    """Estimate the (n_rows, n_columns) squared errors that the whole forest would have.

    `sums` is (2, n_rows, n_columns, n_values) and `n_trees` is (2, n_rows), for the two halves of
    the forest. If single trees have the variance V, the squared error of a mean of n trees includes
    V / n, while that of the whole forest of T trees includes only V / T. For halves of a and b
    trees, the squared difference of their means estimates V (a + b) / (a b). So the excess
    V (1 / n - 1 / T) can be estimated and subtracted.
    """

    def predictions(sums: F64, counts: I64) -> F64:
        means = sums / np.maximum(counts, 1)[:, None, None]
        if model.calibration is None:
            return means
        if isinstance(model.calibration, TemperatureScaling) and model.calibration.floors is None:
            # Without floors, it cannot take negative values or all zeros.
            means = np.maximum(means, 0) + (counts == 0)[:, None, None]
        return model.calibrated(means.reshape(-1, means.shape[-1])).reshape(means.shape)

    n, dot = np.maximum(n_trees.sum(axis=0), 1), partial(np.einsum, "rcv,rcv->rc")
    residuals = predictions(sums[0] + sums[1], n_trees.sum(axis=0)) - truth[:, None]
    differences = predictions(sums[0], n_trees[0]) - predictions(sums[1], n_trees[1])
    excess_factor = n_trees.prod(axis=0) / n * (1 / n - 1 / len(model.members))
    return dot(residuals, residuals) - excess_factor[:, None] * dot(differences, differences)


def _sum_by_halves(fold: Fold, chunk: Permutation, n_jobs: int | None) -> tuple[I64, F64, F64]:
    """Return each row's number of members, and their sums as in `PermutationSums`.

    Each array has a first axis of length 2, for the even-numbered and the odd-numbered members.
    """
    members = fold.model.members
    n_rows, n_columns, n_values = len(chunk.rows), int(chunk.groups.max()) + 1, members.n_values
    counts, predictions = np.zeros((2, n_rows), np.int64), np.zeros((2, n_rows, n_values))
    changes = np.zeros((2, n_rows, n_columns, n_values))

    def add_members(batch: slice, masks: Array, block: slice) -> None:
        permutation = chunk._replace(rows=chunk.rows[block], donors=chunk.donors[block])
        last_rows = np.empty(n_columns, np.int64)
        for member, mask in enumerate(masks[:, block], batch.start):
            half, positions = member % 2, np.flatnonzero(mask)
            sums = PermutationSums(predictions[half, block], changes[half, block], last_rows)
            if isinstance(members, BoostedMembers):
                term, forest, _ = members.sequences[member]
                _add_linear_term(term, fold.X, permutation, positions, sums)
                trees = forest.traversal_arrays(slice(0, len(forest)))
            else:
                trees = fold.model.require_forest("Importance").traversal_arrays(
                    slice(member, member + 1)
                )
            kernel.add_permuted_predictions(trees, permutation, positions, sums)
            counts[half, block] += mask

    blocks = slices(n_rows, math.ceil(n_rows / resolve_n_jobs(n_jobs)))
    levels = int(fold.model.components("Importance")[0].members.trees.depths.sum())
    for batch, masks in fold.tree_masks(chunk.rows):
        steps = n_rows * _TRAVERSALS_PER_ROW * levels * len(masks) / len(members)
        map_threads(partial(add_members, batch, masks), blocks, n_jobs, steps)
    return counts, predictions, changes


def _add_linear_term(
    term: LinearTerm, X: EncodedX, block: Permutation, positions: I64, sums: PermutationSums
) -> None:
    """Do for a linear term what `add_permuted_predictions` does for trees."""
    own, donated = (
        term.contributions(take_encoded_rows(X, rows[positions]))
        for rows in (block.rows, block.donors)
    )
    sums.predictions[positions] += term.intercepts + own.sum(axis=1)
    for index, column in enumerate(block.groups[block.sources[term.features]]):
        sums.changes[positions, column] += donated[:, index] - own[:, index]
