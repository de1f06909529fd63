"""Refuse monotonic constraints where they would not hold for all that the model predicts."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from fastbag.data.columns.column import TEXT
from fastbag.data.schema import Schema


def by_position(constraints: Any, schema: Schema) -> Any:
    """Turn a dict of constraints by column into a list. Any other form is returned as it is."""
    if not isinstance(constraints, Mapping):
        return constraints
    directions = [0] * schema.n_columns
    for column, position in zip(constraints, schema.positions_of(list(constraints)), strict=True):
        if not (isinstance(direction := constraints[column], Real) and direction in (-1, 0, 1)):
            raise ValueError(f'monotonic_cst takes -1, 0 or 1, but "{column}" has {direction!r}.')
        directions[position] = int(float(direction))
    return directions


def constrained_columns(constraints: Any, schema: Schema) -> tuple[int, ...]:
    """Return the positions of the columns that have a constraint."""
    return tuple(np.flatnonzero(_as_directions(constraints, schema)).tolist())


def check_constraints(constraints: Any, schema: Schema, quantiles: bool) -> None:
    """Raise for constraints with quantiles or on unordered levels. The learner checks the rest."""
    directions = _as_directions(constraints, schema)
    if quantiles and directions.any():
        raise ValueError(
            "quantiles=True cannot go with monotonic_cst: quantiles and intervals come from the "
            "targets in the leaves, which the constraints do not hold in order. Fit one model for "
            "each purpose."
        )
    for position in np.flatnonzero(directions).tolist():
        if position in schema.categorical:
            raise ValueError(
                "Categorical features cannot have monotonic constraints, but "
                f'"{schema.feature_names()[position]}" is in both parameters.'
            )
        if (column := schema.column(position)).kind == TEXT and not column.ordered:
            raise ValueError(
                f'monotonic_cst constrains the column "{schema.feature_names()[position]}", whose '
                "levels have no order. Make it an ordered category, such as "
                "pandas.Categorical(..., ordered=True) or a Polars Enum, or give it as numbers."
            )


def check_earlier_trees(constraints: Any, earlier: Any, schema: Schema) -> None:
    """Raise if a warm start asks for a constraint that the `earlier` ones did not include."""
    wanted, held = _as_directions(constraints, schema), _as_directions(earlier, schema)
    if ((wanted != 0) & (wanted != held)).any():
        raise ValueError(
            "A warm start cannot add to monotonic_cst, since the earlier trees do not obey it. "
            "Fit afresh."
        )


def _as_directions(constraints: Any, schema: Schema) -> Any:
    """Return the constraints as an array. Malformed ones are left for the learner to refuse."""
    constraints = by_position(constraints, schema)
    is_list = np.shape(constraints) == (schema.n_columns,)
    return np.asarray(constraints) if is_list else np.zeros(1)
