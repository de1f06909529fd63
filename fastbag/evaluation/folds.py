"""A fitted model, together with rows that it can be judged on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastbag.data.arrays import slices
from fastbag.evaluation.curves import compute_error_curve
from fastbag.kernels.layout import F64, I64, Array
from fastbag.model.fitted import FittedModel

_TREES_PER_BATCH = 16


@dataclass(frozen=True, eq=False)
class Fold:
    """Either held-out rows, or the model's own training rows, which are then scored out of bag."""

    model: FittedModel
    X: Any  # As the model encodes new rows.
    targets: F64
    scored: I64  # The rows of X that count.
    out_of_bag: bool = False
    duplicates: I64 | None = None  # If the bags drew them apart from each other.

    def tree_masks(self, rows: I64) -> Iterator[tuple[slice, Array]]:
        """Yield batches of trees, with a (trees, rows) mask of those that may vote on some rows.

        A tree may not if it drew the row, or a duplicate of it.
        """
        n_trees = len(self.model.members)
        if not self.out_of_bag:
            for trees in slices(n_trees, _TREES_PER_BATCH):
                yield trees, np.ones((trees.stop - trees.start, len(rows)), bool)
            return
        for trees, counts in self.model.rows.batches(n_trees, n_trees):
            if self.duplicates is None:
                yield trees, counts.take(rows, axis=1) == 0
                continue
            is_seen = np.zeros(counts.shape, bool)
            for seen, bag in zip(is_seen, counts, strict=True):
                seen[self.duplicates[bag > 0]] = True
            yield trees, ~is_seen.take(self.duplicates[rows], axis=1)

    def means(self, n_jobs: int | None) -> F64:
        """Return the prediction for each row of X, or NaN for a row that is in every bag."""
        if not self.out_of_bag:
            return self.model.means(self.X, n_jobs)
        return compute_error_curve(self.model, self.X, self.targets, n_jobs, bags=self.model.rows)[
            1
        ]
