"""A fitted model together with the rows to evaluate it on.

Scores, intervals and permutation importances all work on a `Fold`, so they treat held-out rows and
out-of-bag rows alike. `training/folds.py` builds folds.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fastbag.data.arrays import EncodedX, slices
from fastbag.evaluation.curves import compute_error_curve
from fastbag.evaluation.predictions import RunningMean
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.fitted import FittedModel

_TREES_PER_BATCH = 16


@dataclass(frozen=True, eq=False)
class Fold:
    """A model with either held-out rows, or its own training rows to score out of bag.

    Attributes
    ----------
    X, targets
        The rows, encoded as the model would encode new rows.
    scored_rows
        The indices of the rows of X that count in a result.
    duplicates
        Each row's first duplicate, if the bags drew duplicate rows independently of each other.
    """

    model: FittedModel
    X: EncodedX
    targets: F64
    scored_rows: I64
    out_of_bag: bool = False
    duplicates: I64 | None = None

    def tree_masks(self, rows: I64) -> Iterator[tuple[slice, Array]]:
        """Yield batches of trees, each with an (n_trees, len(rows)) mask of what they may predict.

        Every tree may predict a held-out row. Out of bag, a tree may predict a row only if it drew
        neither that row nor a duplicate of it.
        """
        n_trees = len(self.model.members)
        if not self.out_of_bag:
            for trees in slices(n_trees, _TREES_PER_BATCH):
                yield trees, np.ones((trees.stop - trees.start, len(rows)), bool)
            return
        for trees, counts in self.model.row_bags.batches(n_trees, max_size=n_trees):
            if self.duplicates is None:
                yield trees, counts.take(rows, axis=1) == 0
                continue
            is_drawn = np.zeros(counts.shape, bool)
            for tree, bag in enumerate(counts):
                is_drawn[tree, self.duplicates[bag > 0]] = True
            yield trees, ~is_drawn.take(self.duplicates[rows], axis=1)

    def means(self, n_jobs: int | None) -> F64:
        """Return the (n_rows, n_values) predictions, with NaN for a row that is in every bag."""
        model, X = self.model, self.X
        if not self.out_of_bag:
            return model.means(X, n_jobs)
        if self.duplicates is None:
            return compute_error_curve(model, X, self.targets, n_jobs, bags=model.row_bags)[1]
        running = RunningMean(X.shape[0], model.outputs.n_values)
        for members, masks in self.tree_masks(np.arange(X.shape[0])):
            for member, mask in enumerate(masks, members.start):
                if len(rows := np.flatnonzero(mask)):
                    running.add(rows, model.members[member : member + 1].mean(X[rows], n_jobs))
        return model.calibrated(running.means())
