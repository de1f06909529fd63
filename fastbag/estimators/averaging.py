"""Running averages of any ensemble's members, on new rows or out of bag."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastbag.engine.bags import History
from fastbag.engine.forest import Forest
from fastbag.estimators.committee import Committee
from fastbag.kernels.layout import F64, Array

Ensemble = Forest | Committee


def running_sums(
    ensemble: Ensemble, X: Any, n_jobs: int | None, bags: History | None = None
) -> Iterator[tuple[F64, Array]]:
    """After each member, yield the sums of the votes and their (rows, 1) count, updated in place.

    With `bags`, X is the training set and each member votes on the rows that it left out.
    """
    sums = np.zeros((X.shape[0], ensemble.width))
    votes = np.zeros((X.shape[0], 1), np.int64)
    for index in range(len(ensemble)):
        member = slice(index, index + 1)
        if bags is None:
            ensemble.add_to(sums, X, member, n_jobs)
            votes += 1
        elif len(rows := np.flatnonzero(bags.counts(member)[0] == 0)):
            part = sums[rows]
            ensemble.add_to(part, X[rows], member, n_jobs)
            sums[rows] = part
            votes[rows] += 1
        yield sums, votes


def average(sums: F64, votes: Array) -> F64:
    """Return the means, with NaN for rows that have no vote."""
    with np.errstate(invalid="ignore"):
        means: F64 = sums / votes
    return means
