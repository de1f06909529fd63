"""A dataset together with the per-row arguments of `fit`, each validated once."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fastbag.data.columns.cells import Cells
from fastbag.data.dataset import Dataset
from fastbag.kernels.layout import F64, I64
from fastbag.training.weights import read_weights


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The rows that a model is trained on.

    Fits that are given the same `TrainingSet` object share its prepared features and their ranks.
    """

    dataset: Dataset
    weights: F64 | None = None  # Scaled to a maximum of one. None means equal weights.
    groups: I64 | None = None  # Numbered from zero.
    # `sample_weight`, `groups` and `inbag` as the user gave them. Checkpoints are keyed by these.
    arguments: dict[str, Any] = field(default_factory=dict)
    has_final_levels: bool = False  # Whether rare levels and ids have already been dealt with.
    # What a `Trainer` has made of these rows, by the settings that decide it.
    prepared: dict[Any, "TrainingSet"] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, dataset: Dataset, sample_weight: Any = None, groups: Any = None, inbag: Any = None
    ) -> "TrainingSet":
        """Validate the per-row arguments of `fit`."""
        weights = read_weights(sample_weight, dataset.n_rows)
        arguments = {"sample_weight": sample_weight, "groups": groups, "inbag": inbag}
        return cls(dataset, weights, number_groups(groups, dataset.n_rows), arguments)

    @property
    def inbag(self) -> Any:
        """The user's (rows, members) draw counts, or None if the bags are to be drawn."""
        return self.arguments.get("inbag")

    @cached_property
    def weighted_rows(self) -> I64:
        """The indices of the rows whose weight is positive."""
        if self.weights is None:
            return np.arange(self.dataset.n_rows)
        return np.flatnonzero(self.weights)

    def take(self, rows: I64) -> "TrainingSet":
        """Return some rows as a training set of their own."""
        weights = None if self.weights is None else self.weights[rows]
        groups = None if self.groups is None else self.groups[rows]
        return TrainingSet.of(self.dataset.take(rows), weights, groups)


def number_groups(groups: Any, n_rows: int) -> I64 | None:
    """Validate the user's group labels, and replace them by numbers from zero."""
    if groups is None:
        return None
    labels = np.asarray(groups)
    if labels.shape != (n_rows,):
        raise ValueError(f"groups has shape {labels.shape}, but X has {n_rows} rows.")
    if Cells.from_array(labels).missing.any():
        raise ValueError("groups contains a missing value. Give each such row a group of its own.")
    if labels.dtype == object:
        labels = labels.astype(str)
    return np.unique(labels, return_inverse=True)[1]
