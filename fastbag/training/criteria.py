"""Check a criterion and monotonic constraints against the data, and convert them for kernels."""

import numpy as np
from numpy.typing import ArrayLike

from fastbag.data.dataset import Dataset
from fastbag.kernels.criteria.summary import ABSOLUTE_ERROR, POISSON, Criterion
from fastbag.kernels.layout import F64, I32
from fastbag.model.criteria import CRITERIA, is_criterion
from fastbag.model.tree_settings import TreeSettings
from fastbag.training.constraints import by_position


def criterion_for(settings: TreeSettings, dataset: Dataset) -> Criterion:
    """Return the `Criterion` for a fit, or raise if the settings do not suit the data.

    The error messages begin with the same words as scikit-learn's.
    """
    if not is_criterion(settings.criterion, bool(dataset.outputs.classes)):
        raise ValueError(f"criterion={settings.criterion!r} does not suit this y.")
    kind, targets = CRITERIA[settings.criterion].kind, dataset.targets
    if kind == POISSON and targets.min() < 0:
        raise ValueError(
            "Some value(s) of y are negative which is not allowed for Poisson regression."
        )
    if kind == POISSON and not targets.any():
        raise ValueError(
            "Sum of y is not strictly positive which is necessary for Poisson regression."
        )
    if kind == ABSOLUTE_ERROR and dataset.schema.categorical:
        raise ValueError(
            "Categorical features are not supported with criterion='absolute_error', since no "
            "order of the levels is known to give the best set."
        )
    return Criterion(
        kind=kind,
        targets=targets,
        class_ends=dataset.outputs.class_ends,
        target_ranks=_ranks(targets) if kind == ABSOLUTE_ERROR else np.empty((0, 0), np.int32),
        directions=monotonic_directions(settings.monotonic_cst, dataset),
    )


def _ranks(targets: F64) -> I32:
    """Return the rank of each target among the distinct values of its output."""
    columns = [np.unique(column, return_inverse=True)[1] for column in targets.T]
    return np.column_stack(columns).astype(np.int32)


def monotonic_directions(constraints: ArrayLike | None, dataset: Dataset) -> F64:
    """Check `monotonic_cst`, and return it as `Criterion.directions`.

    Derived features are not constrained.
    """
    if constraints is None:
        return np.empty(0)
    outputs, directions = dataset.outputs, np.asarray(by_position(constraints, dataset.schema))
    if outputs.n_outputs > 1:
        raise ValueError("Monotonicity constraints are not supported with multiple outputs.")
    if outputs.n_values > 2:
        raise ValueError(
            "Monotonicity constraints are not supported with multiclass classification."
        )
    if directions.shape != (dataset.schema.n_columns,):
        shape = len(directions) if directions.ndim == 1 else directions.shape
        raise ValueError(
            f"monotonic_cst has shape {shape} but the input data X has "
            f"{dataset.schema.n_columns} features."
        )
    if not np.isin(directions, (-1, 0, 1)).all():
        raise ValueError(
            "monotonic_cst must be None or an array-like of -1, 0 or 1, but got "
            f"{np.unique(directions)}"
        )
    directions = np.pad(directions, (0, len(dataset.schema.derived)))
    return directions.astype(np.float64) if directions.any() else np.empty(0)
