"""Refuse monotonic constraints where they would not hold for all that the model predicts."""

from typing import Any

import numpy as np

from fastbag.data.columns.column import TEXT
from fastbag.data.schema import Schema


def check_constraints(constraints: Any, schema: Schema, quantiles: bool) -> None:
    """Their shape and values are checked by the trees that take them."""
    directions = _as_directions(constraints, schema)
    if quantiles and directions.any():
        raise ValueError(
            "quantiles=True cannot go with monotonic_cst: quantiles and intervals come from the "
            "targets in the leaves, which the constraints do not hold in order. Fit one model for "
            "each purpose."
        )
    for position in np.flatnonzero(directions).tolist():
        if (column := schema.column(position)).kind == TEXT and not column.ordered:
            raise ValueError(
                f'monotonic_cst constrains the column "{schema.feature_names()[position]}", whose '
                "levels have no order. Make it an ordered category, such as "
                "pandas.Categorical(..., ordered=True) or a Polars Enum, or give it as numbers."
            )


def check_earlier_trees(constraints: Any, earlier: Any, schema: Schema) -> None:
    wanted, held = _as_directions(constraints, schema), _as_directions(earlier, schema)
    if ((wanted != 0) & (wanted != held)).any():
        raise ValueError(
            "A warm start cannot add to monotonic_cst, since the earlier trees do not obey it. "
            "Fit afresh."
        )


def _as_directions(constraints: Any, schema: Schema) -> Any:
    is_list = np.shape(constraints) == (schema.n_columns,)
    return np.asarray(constraints) if is_list else np.zeros(1)
