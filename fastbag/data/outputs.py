"""Convert between y and the value vectors that the nodes of trees hold."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastbag.data.arrays import MAX_TARGET
from fastbag.kernels.layout import F64, I64, Array


@dataclass(frozen=True, eq=False)
class Outputs:
    """What a model predicts, and the layout of a node's value vector.

    In regression the vector has one entry for each output. In classification it has one for each
    class of each output, with the outputs one after another. Several methods take `means`: these
    vectors averaged over trees, of shape (n_rows, n_values).

    Attributes
    ----------
    n_outputs : int
        The number of columns of y.
    classes : tuple of ndarray
        The sorted class labels of each output. It is empty for regression.
    """

    n_outputs: int
    classes: tuple[Array, ...] = ()

    @classmethod
    def learn(cls, y: Array, classes: bool) -> "Outputs":
        """Describe y of shape (n_rows, n_outputs). `classes` is True for classification."""
        return cls(y.shape[1], tuple(map(_distinct_labels, y.T)) if classes else ())

    @property
    def n_values(self) -> int:
        """The length of a value vector."""
        return sum(map(len, self.classes)) or self.n_outputs

    @property
    def class_starts(self) -> Array:
        """The index in a value vector of each output's first class."""
        return np.cumsum([0, *map(len, self.classes[:-1])])

    @property
    def class_ends(self) -> I64:
        """The index just past each output's last class. It is empty for regression."""
        return np.cumsum([len(labels) for labels in self.classes], dtype=np.int64)

    @property
    def error_divisor(self) -> int:
        """Divides a value vector's summed squared error to give the MSE or the Brier score.

        Both are means over outputs. By convention, the Brier score of a binary problem counts only
        one of the two classes.
        """
        return self.n_outputs * (2 if self.classes and max(map(len, self.classes)) <= 2 else 1)

    def class_labels(self) -> list[Any]:
        """Return the class label of each entry of a value vector."""
        return [label for labels in self.classes for label in labels.tolist()]

    def encode(self, y: Array, n_rows: int) -> F64:
        """Check y of shape (n_rows, n_outputs), and return it as targets for the trees.

        Regression targets are unchanged. A label becomes the index of its class in a value vector,
        or -1 if it is unknown.
        """
        if len(y) != n_rows:
            rows = f"X has {n_rows} rows and y has {len(y)}"
            raise ValueError(f"Found input variables with inconsistent numbers of samples: {rows}.")
        if y.shape[1] != self.n_outputs:
            raise ValueError(f"y has {y.shape[1]} outputs, but the model has {self.n_outputs}.")
        if not self.classes:
            if not np.abs(y).max() <= MAX_TARGET:
                raise ValueError(f"Input y is not all within ±{MAX_TARGET:g}: sums would overflow.")
            return y
        targets = np.empty(y.shape)
        for output, start in enumerate(self.class_starts.tolist()):
            classes, labels = self.classes[output], y[:, output]
            if isinstance(classes[0], str) != isinstance(labels[0], str):
                raise ValueError("y mixes text and numbers with the labels that the model knows.")
            if labels.dtype.kind == "O":
                targets[:, output] = label_indices(labels, classes.tolist(), start)
            else:
                indices = np.minimum(np.searchsorted(classes, labels), len(classes) - 1)
                targets[:, output] = np.where(classes[indices] == labels, start + indices, -1)
        return targets

    def label_encoded(self, targets: F64) -> Array:
        """Return encoded targets in y's shape, with each output's classes numbered from 0."""
        y = targets.astype(np.intp) - self.class_starts if self.classes else targets
        return y[:, 0] if self.n_outputs == 1 else y

    def with_integer_labels(self) -> "Outputs":
        """Return the outputs with labels 0, 1, 2 and so on, as an ensemble's members see them."""
        return Outputs(self.n_outputs, tuple(np.arange(len(labels)) for labels in self.classes))

    def public_classes(self) -> Any:
        """Return the value of `classes_`: an array, or a list with one for each output."""
        if not self.classes:
            raise AttributeError("A regressor has no classes.")
        return self.classes[0] if self.n_outputs == 1 else list(self.classes)

    def public_class_counts(self) -> Any:
        """Return the value of `n_classes_`: an integer, or a list with one for each output."""
        classes = self.public_classes()
        return len(classes) if self.n_outputs == 1 else [len(labels) for labels in classes]

    def stacked_probabilities(self, means: F64) -> F64:
        """Return probabilities in the shape of `oob_decision_function_`.

        That is (n_rows, n_classes) for one output. For several it is (n_rows, n_classes,
        n_outputs), padded with zeros for the outputs that have fewer classes.
        """
        if self.n_outputs == 1:
            return means
        stacked = np.zeros((len(means), max(map(len, self.classes)), self.n_outputs))
        for output, probabilities in enumerate(self.probabilities(means)):
            stacked[:, : probabilities.shape[1], output] = probabilities
        return stacked

    def probabilities(self, means: F64) -> Any:
        """Return what `predict_proba` does: an array, or a list with one for each output."""
        return means if self.n_outputs == 1 else np.split(means, self.class_starts[1:], axis=1)

    def predictions(self, means: F64) -> Array:
        """Return what `predict` does: the means or the most probable labels, in y's shape."""
        if not self.classes:
            return means[:, 0] if self.n_outputs == 1 else means
        if self.n_outputs == 1:
            return self.classes[0].take(means.argmax(axis=1))
        by_output = zip(self.classes, self.probabilities(means), strict=True)
        return np.column_stack([labels.take(proba.argmax(axis=1)) for labels, proba in by_output])


def label_indices(labels: Array, classes: list[Any], start: int = 0) -> I64:
    """Return the index of each object among the classes, counted from `start`, or else -1."""
    index_of = defaultdict(lambda: -1, {label: index for index, label in enumerate(classes, start)})
    return np.fromiter(map(index_of.__getitem__, labels.tolist()), np.int64, len(labels))


def _distinct_labels(labels: Array) -> Array:
    """Return the sorted distinct labels. For objects, a set is faster than `np.unique`."""
    if labels.dtype.kind != "O":
        return np.unique(labels)
    try:
        return np.array(sorted(set(labels.tolist())), object)
    except TypeError:
        message = "y mixes labels that cannot be ordered, such as text and numbers."
        raise ValueError(message) from None
