"""All that weighs a row: sample weights, class weights and the balancing of classes.

None stands for equal weights.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.kernels.layout import F64, I64, Array

_MAX_WHOLE_WEIGHT = 1024
_WHOLE_TOLERANCE = 1e-14  # The few roundings of scaling a weight.


def read_weights(sample_weight: Any, n_rows: int) -> F64 | None:
    """Return valid weights, with the greatest at one."""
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


def rows_with_weight(weights: F64 | None, n_rows: int) -> I64:
    return np.arange(n_rows) if weights is None else np.flatnonzero(weights)


def combine_weights(first: F64 | None, second: F64 | None) -> F64 | None:
    if second is None:
        return first
    return read_weights(second if first is None else first * second, len(second))


def as_counts(weights: F64 | None) -> tuple[F64, bool]:
    """Return weights as whole numbers if they are small multiples of the least, and whether so.

    Equal weights come back empty.
    """
    if weights is None:
        return np.empty(0), True
    weights = weights / weights.max()
    multiples = weights / max(weights[weights > 0].min(), 1 / _MAX_WHOLE_WEIGHT)
    whole = np.allclose(multiples, np.rint(multiples), rtol=_WHOLE_TOLERANCE, atol=0)
    return np.rint(multiples) if whole else weights, whole


def balance_classes(weights: F64 | None, targets: F64, amounts: Array | None) -> F64:
    """Divide each row's weight by its class's total of `amounts`, for each output."""
    balanced = np.ones(len(targets)) if weights is None else weights.copy()
    for channels in targets.astype(np.intp).T:
        totals = np.bincount(channels, amounts)
        balanced /= np.where(totals > 0, totals, 1)[channels]
    return balanced


def class_weights(class_weight: Any, dataset: Dataset) -> F64 | None:
    """Return each row's weight under a `class_weight` that takes no account of sample weights."""
    if class_weight is None:
        return None
    labels, n_outputs = dataset.outputs.class_labels(), dataset.outputs.count
    given = [class_weight] * n_outputs
    if isinstance(class_weight, list):
        given = class_weight
    if len(given) != n_outputs or (isinstance(class_weight, Mapping) and n_outputs > 1):
        raise ValueError(f"class_weight needs a list with a dict for each of {n_outputs} outputs.")
    weights = np.ones(dataset.n_rows)
    for table, channels in zip(given, dataset.targets.astype(np.intp).T, strict=True):
        present, places, counts = np.unique(channels, return_inverse=True, return_counts=True)
        if table == "balanced":
            weights *= (dataset.n_rows / (len(present) * counts))[places]
        else:
            weights *= _look_up(table or {}, [labels[channel] for channel in present])[places]
    return weights


def _look_up(table: Any, labels: list[Any]) -> F64:
    if not isinstance(table, Mapping):
        raise ValueError(f'class_weight takes dicts or "balanced", not {table!r}.')
    keys = [_key_for(label, table) for label in labels]
    absent = [key for key in keys if key not in table]
    # Leaving classes out is fine, but together with a key that names none it is a slip.
    if absent and len(keys) - len(absent) != len(table):
        raise ValueError(f"The classes, {absent}, are not in class_weight")
    return np.array([table.get(key, 1) for key in keys], np.float64)


def _key_for(label: Any, table: Mapping[Any, Any]) -> Any:
    """As in scikit-learn, the key 1 also names the label "1"."""
    if isinstance(label, str) and label not in table:
        with suppress(ValueError):
            return int(label)
    return label
