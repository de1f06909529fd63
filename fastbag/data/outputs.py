"""Convert between y and the value vectors that the nodes of trees hold."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastbag.data.arrays import MAX_TARGET
from fastbag.data.columns.normalisation import text_form
from fastbag.data.names import find_column, label_key
from fastbag.kernels.layout import F64, I64, Array
from fastbag.text import counted, quoted

_MAX_LABELS_LISTED = 30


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
    names : tuple of str
        The names of the columns of y, if they had any.
    threshold : float or None
        With two classes, the second is predicted if its probability is at least this. None means
        that the most probable class is predicted.
    """

    n_outputs: int
    classes: tuple[Array, ...] = ()
    names: tuple[str, ...] = ()
    threshold: float | None = None

    @classmethod
    def learn(cls, y: Array, classes: bool, names: tuple[str, ...] = ()) -> "Outputs":
        """Describe y of shape (n_rows, n_outputs). `classes` is True for classification."""
        return cls(y.shape[1], tuple(map(_distinct_labels, y.T)) if classes else (), names)

    @property
    def is_binary(self) -> bool:
        """Whether there is one output with two classes. The second is then the positive class."""
        return len(self.classes) == 1 and len(self.classes[0]) == 2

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

    def explained(self, target: Any = None) -> dict[int, str]:
        """Return the entries of a value vector that an explanation shows, each with its name.

        `target` chooses one class by its label, or one of several outputs by its name or position.
        Without it, an output with two classes is shown by the second, and all else in full.
        """
        outputs = self.names or [str(output) for output in range(self.n_outputs)]
        by_output: list[dict[int, str]] = []
        for output, name in enumerate(outputs):
            if not self.classes:
                by_output.append({output: name if self.n_outputs > 1 else ""})
                continue
            labels, start = self.classes[output], int(self.class_starts[output])
            prefix = f"{name} = " if self.n_outputs > 1 else ""
            shown = [1] if len(labels) == 2 else range(len(labels))
            by_output.append({start + k: f"{prefix}{labels[k]}" for k in shown})
        if target is None:
            return {k: name for of_output in by_output for k, name in of_output.items()}
        if self.n_outputs > 1:
            position = outputs.index(find_column(str(target), outputs, "the model's targets"))
            return by_output[position]
        if not self.classes:
            raise ValueError(f'There is no class "{target}", since the model predicts a number.')
        [index] = self.match_labels([target])
        if index < 0:
            known = quoted(self.class_labels(), _MAX_LABELS_LISTED)
            raise ValueError(f'There is no class "{target}". The classes are {known}.')
        return {index: str(self.classes[0][index])}

    def describe_value(self, name: str) -> str:
        """Return a phrase for one entry that `explained` named, as for the axis of a plot."""
        if self.classes:
            return f"probability of {name}"
        return f"predicted {name or (self.names[0] if self.names else 'value')}"

    def match_labels(self, labels: Sequence[Any], output: int = 0) -> list[int]:
        """Return the index of the class that each label stands for, as typed or saved, or else -1.

        Labels match as text, or else if they are spelled like one class only, or equal as numbers.
        """
        classes, found = self.classes[output], [-1] * len(labels)
        for key in (text_form, lambda label: label_key(text_form(label)), _as_number):
            keys = [key(label) for label in classes]
            counts = Counter(keys)
            index_of: dict[Any, int] = {
                k: index for index, k in enumerate(keys) if k is not None and counts[k] == 1
            }
            found = [
                index_of.get(key(x), -1) if k < 0 else k for x, k in zip(labels, found, strict=True)
            ]
        return found

    def encode(self, y: Array, n_rows: int, mixed_labels: bool = False) -> F64:
        """Check y of shape (n_rows, n_outputs), and return it as targets for the trees.

        Regression targets are unchanged. A label becomes the index of its class in a value vector,
        or -1 if it is unknown. With `mixed_labels`, text among numeric classes is only unknown.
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
            is_mixed = isinstance(classes[0], str) != isinstance(labels[0], str)
            if is_mixed and not mixed_labels:
                raise ValueError("y mixes text and numbers with the labels that the model knows.")
            if is_mixed or labels.dtype.kind == "O":
                targets[:, output] = label_indices(labels, classes.tolist(), start)
            else:
                indices = np.minimum(np.searchsorted(classes, labels), len(classes) - 1)
                targets[:, output] = np.where(classes[indices] == labels, start + indices, -1)
        return targets

    def mean_of(self, targets: F64) -> F64:
        """Return the mean of each output of encoded targets, or the share of each known class."""
        if not self.classes:
            return np.asarray(targets.mean(axis=0))
        known = targets[targets >= 0].astype(np.intp)
        return np.bincount(known, minlength=self.n_values) * self.n_outputs / len(known)

    def label_encoded(self, targets: F64) -> Array:
        """Return encoded targets in y's shape, with each output's classes numbered from 0."""
        y = targets.astype(np.intp) - self.class_starts if self.classes else targets
        return y[:, 0] if self.n_outputs == 1 else y

    def with_integer_labels(self) -> "Outputs":
        """Return the outputs with labels 0, 1, 2 and so on, as an ensemble's members see them."""
        return replace(self, classes=tuple(np.arange(len(labels)) for labels in self.classes))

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
        """Return what `predict` does: the means or the predicted labels, in y's shape."""
        if not self.classes:
            return means[:, 0] if self.n_outputs == 1 else means
        if self.threshold is not None:
            return self.classes[0].take(means[:, 1] >= self.threshold)
        if self.n_outputs == 1:
            return self.classes[0].take(means.argmax(axis=1))
        by_output = zip(self.classes, self.probabilities(means), strict=True)
        return np.column_stack([labels.take(proba.argmax(axis=1)) for labels, proba in by_output])


def check_threshold(threshold: float | str | None, outputs: Outputs) -> None:
    """Raise unless these outputs can have a threshold, which is a number or a scorer's name."""
    if threshold is not None and not outputs.is_binary:
        found = counted(outputs.n_values, "class", "classes") if outputs.classes else "numbers"
        found = counted(outputs.n_outputs, "output") if outputs.n_outputs > 1 else found
        raise ValueError(f"A threshold needs a target with two classes, but this one has {found}.")
    if not (threshold is None or isinstance(threshold, str) or 0 <= threshold <= 1):
        raise ValueError(f"A threshold is a probability from 0 to 1, not {threshold}.")


def _as_number(label: Any) -> float | None:
    with suppress(ValueError, TypeError):
        return float(label)
    return None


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
