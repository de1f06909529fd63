"""Sample weights, class weights, and the balancing of classes. None stands for equal weights."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.kernels.layout import F64, Array

_MAX_INTEGER_WEIGHT = 1024
_INTEGER_TOLERANCE = 1e-14  # Allows for the few roundings of rescaling a weight.


def read_weights(sample_weight: Any, n_rows: int) -> F64 | None:
    """Validate weights, and scale them to a maximum of one."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, np.float64)
    if weights.ndim and weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    if not np.isfinite(weights).all():
        raise ValueError("sample_weight contains NaN or infinity.")
    if weights.min() < 0:
        raise ValueError("Negative values in sample_weight or class_weight are not allowed.")
    if weights.max() == 0:
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return None if weights.min() == weights.max() else weights / weights.max()


def combine_weights(first: F64 | None, second: F64 | None) -> F64 | None:
    """Return the validated product of two sets of weights."""
    if second is None:
        return first
    return read_weights(second if first is None else first * second, len(second))


def as_counts(weights: F64 | None) -> tuple[F64, bool]:
    """Return weights as integers if they are small multiples of the smallest, and whether they are.

    The fastest splitters need integer weights. Equal weights are returned as an empty array.
    """
    if weights is None:
        return np.empty(0), True
    weights = weights / weights.max()
    multiples = weights / max(weights[weights > 0].min(), 1 / _MAX_INTEGER_WEIGHT)
    if np.allclose(multiples, np.rint(multiples), rtol=_INTEGER_TOLERANCE, atol=0):
        return np.rint(multiples), True
    return weights, False


def balance_classes(weights: F64 | None, targets: F64, counts: Array | None) -> F64:
    """Divide each row's weight by the total of `counts` in its class, once for each output."""
    balanced = np.ones(len(targets)) if weights is None else weights.copy()
    for classes in targets.astype(np.intp).T:
        totals = np.bincount(classes, counts)
        balanced /= np.where(totals > 0, totals, 1)[classes]
    return balanced


def class_weights(class_weight: Any, dataset: Dataset) -> F64 | None:
    """Return each row's weight under `class_weight`. Here "balanced" ignores sample weights."""
    if class_weight is None:
        return None
    labels, n_outputs = dataset.outputs.class_labels(), dataset.outputs.n_outputs
    by_output = class_weight if isinstance(class_weight, list) else [class_weight] * n_outputs
    if len(by_output) != n_outputs or (isinstance(class_weight, Mapping) and n_outputs > 1):
        raise ValueError(f"class_weight needs a list with a dict for each of {n_outputs} outputs.")
    weights = np.ones(dataset.n_rows)
    for table, classes in zip(by_output, dataset.targets.astype(np.intp).T, strict=True):
        present, inverse, counts = np.unique(classes, return_inverse=True, return_counts=True)
        if table == "balanced":
            weights *= (dataset.n_rows / (len(present) * counts))[inverse]
        else:
            weights *= _look_up(table or {}, [labels[index] for index in present])[inverse]
    return weights


def _look_up(table: Any, labels: list[Any]) -> F64:
    """Return the weight of each label in a `class_weight` dict, or 1 if it has none."""
    if not isinstance(table, Mapping):
        raise ValueError(f'class_weight takes dicts or "balanced", not {table!r}.')
    keys = [_key_for(label, table) for label in labels]
    absent = [key for key in keys if key not in table]
    # Leaving a class out is fine. Together with a key that matches no class, it suggests a typo.
    if absent and len(keys) - len(absent) != len(table):
        raise ValueError(f"The classes, {absent}, are not in class_weight")
    return np.array([table.get(key, 1) for key in keys], np.float64)


def _key_for(label: Any, table: Mapping[Any, Any]) -> Any:
    """Return a label's key in a dict. As in scikit-learn, the key 1 also matches the label "1"."""
    if isinstance(label, str) and label not in table:
        with suppress(ValueError):
            return int(label)
    return label
