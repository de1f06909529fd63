"""Check a criterion and its constraints against the data, and give them the kernels' form."""

from typing import Any

import numpy as np

from fastbag.data.dataset import Dataset
from fastbag.kernels.criteria.summary import ABSOLUTE_ERROR, POISSON, Criterion
from fastbag.kernels.layout import F64, I32
from fastbag.model.criteria import CRITERIA, is_criterion
from fastbag.model.tree_settings import TreeSettings


def criterion_for(spec: TreeSettings, dataset: Dataset) -> Criterion:
    """The messages begin as scikit-learn's do."""
    if not is_criterion(spec.criterion, bool(dataset.outputs.classes)):
        raise ValueError(f"criterion={spec.criterion!r} does not suit this y.")
    kind, targets = CRITERIA[spec.criterion].kind, dataset.targets
    if kind == POISSON and targets.min() < 0:
        raise ValueError(
            "Some value(s) of y are negative which is not allowed for Poisson regression."
        )
    if kind == POISSON and not targets.any():
        raise ValueError(
            "Sum of y is not strictly positive which is necessary for Poisson regression."
        )
    return Criterion(
        kind=kind,
        targets=targets,
        class_ends=dataset.outputs.class_ends,
        target_ranks=_ranks(targets) if kind == ABSOLUTE_ERROR else np.empty((0, 0), np.int32),
        directions=_directions(spec.monotonic_cst, dataset),
    )


def _ranks(targets: F64) -> I32:
    columns = [np.unique(column, return_inverse=True)[1] for column in targets.T]
    return np.column_stack(columns).astype(np.int32)


def _directions(constraints: Any, dataset: Dataset) -> F64:
    if constraints is None:
        return np.empty(0)
    outputs, given = dataset.outputs, np.asarray(constraints)
    if outputs.count > 1:
        raise ValueError("Monotonicity constraints are not supported with multiple outputs.")
    if outputs.n_values > 2:
        raise ValueError(
            "Monotonicity constraints are not supported with multiclass classification."
        )
    if given.shape != (dataset.schema.n_columns,):
        shape = len(given) if given.ndim == 1 else given.shape
        raise ValueError(
            f"monotonic_cst has shape {shape} but the input data X has "
            f"{dataset.schema.n_columns} features."
        )
    if not np.isin(given, (-1, 0, 1)).all():
        raise ValueError(
            f"monotonic_cst must be None or an array-like of -1, 0 or 1, but got {np.unique(given)}"
        )
    given = np.pad(given, (0, len(dataset.schema.derived)))
    return given.astype(np.float64) if given.any() else np.empty(0)
