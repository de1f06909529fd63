"""Convert between y and the channels of values that trees hold."""

from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from fastbag.data.arrays import MAX_TARGET
from fastbag.kernels.layout import F64, I64, Array


@dataclass(frozen=True, eq=False)
class Outputs:
    """What a model predicts. A tree holds a value for each output, or for each class of each."""

    count: int
    classes: tuple[Array, ...] = ()

    @classmethod
    def learn(cls, table: Array, classes: bool) -> "Outputs":
        """Return the outputs of a (rows, outputs) table."""
        return cls(table.shape[1], tuple(map(_distinct_labels, table.T)) if classes else ())

    @property
    def n_values(self) -> int:
        return sum(map(len, self.classes)) or self.count

    @property
    def offsets(self) -> Array:
        """Where each output's classes begin among a tree's values."""
        return np.cumsum([0, *map(len, self.classes[:-1])])

    @property
    def class_ends(self) -> I64:
        """Where they end. It is empty for values."""
        return np.cumsum([*map(len, self.classes)], dtype=np.int64)

    @property
    def error_terms(self) -> int:
        """What divides the channels' squared errors, to give the mean one or the Brier score.

        By convention, the Brier score of two classes counts one of them.
        """
        return self.count * (2 if self.classes and max(map(len, self.classes)) <= 2 else 1)

    def class_labels(self) -> list[Any]:
        return [label for labels in self.classes for label in labels.tolist()]

    def encode(self, table: Array, n_rows: int) -> F64:
        """Return values as they are, and labels as their channels, or as -1 if they are unknown."""
        if len(table) != n_rows:
            raise ValueError(
                f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows "
                f"and y has {len(table)}."
            )
        if table.shape[1] != self.count:
            raise ValueError(f"y has {table.shape[1]} outputs, but the model has {self.count}.")
        if not self.classes:
            if not np.abs(table).max() <= MAX_TARGET:
                raise ValueError(f"Input y is not all within ±{MAX_TARGET:g}: sums would overflow.")
            return table
        encoded = np.empty(table.shape)
        for output, (labels, offset) in enumerate(zip(self.classes, self.offsets, strict=True)):
            given = table[:, output]
            if isinstance(labels[0], str) != isinstance(given[0], str):
                raise ValueError("y mixes text and numbers with the labels that the model knows.")
            if given.dtype.kind == "O":
                column_of = {label: k for k, label in enumerate(labels.tolist(), int(offset))}
                encoded[:, output] = np.fromiter(map(column_of.get, given, repeat(-1)), float)
            else:
                places = np.minimum(np.searchsorted(labels, given), len(labels) - 1)
                encoded[:, output] = np.where(labels[places] == given, offset + places, -1)
        return encoded

    def numbered(self, targets: F64) -> Array:
        """Return encoded targets in y's shape, with each output's classes numbered from zero."""
        table = targets.astype(np.intp) - self.offsets if self.classes else targets
        return table[:, 0] if self.count == 1 else table

    def by_number(self) -> "Outputs":
        """Return these outputs as an ensemble's members see them: with numbers for labels."""
        return Outputs(self.count, tuple(np.arange(len(labels)) for labels in self.classes))

    def public_classes(self) -> Any:
        """Return the value of `classes_`."""
        if not self.classes:
            raise AttributeError("A regressor has no classes.")
        return self.classes[0] if self.count == 1 else list(self.classes)

    def public_class_counts(self) -> Any:
        """Return the value of `n_classes_`."""
        classes = self.public_classes()
        return len(classes) if self.count == 1 else [*map(len, classes)]

    def stacked(self, means: F64) -> F64:
        """Return probabilities as (rows, classes), or as (rows, classes, outputs) padded with 0."""
        if self.count == 1:
            return means
        stack = np.zeros((len(means), max(map(len, self.classes)), self.count))
        for output, part in enumerate(self.probabilities(means)):
            stack[:, : part.shape[1], output] = part
        return stack

    def probabilities(self, means: F64) -> Any:
        """Return one array of class probabilities, or a list with one for each output."""
        return means if self.count == 1 else np.split(means, self.offsets[1:], axis=1)

    def predictions(self, means: F64) -> Array:
        """Return the values, or the likeliest labels, in y's shape."""
        if not self.classes:
            return means[:, 0] if self.count == 1 else means
        if self.count == 1:
            return self.classes[0].take(means.argmax(axis=1))
        shares = zip(self.classes, self.probabilities(means), strict=True)
        return np.column_stack([labels.take(part.argmax(axis=1)) for labels, part in shares])


def _distinct_labels(labels: Array) -> Array:
    if labels.dtype.kind != "O":
        return np.unique(labels)
    try:
        return np.array(sorted(set(labels.tolist())), object)
    except TypeError:
        raise ValueError(
            "y mixes labels that cannot be ordered, such as text and numbers."
        ) from None
