"""What a percent sign means: 45% is 0.45, except in a column that holds percentage points."""

from dataclasses import replace
from decimal import Context, Decimal
from typing import Any

import numpy as np

from fastbag.data.columns.cells import Cells
from fastbag.data.columns.column import Column
from fastbag.data.columns.refusals import Remedy, refuse
from fastbag.kernels.layout import Array

_LARGEST_FRACTION = 1.5  # Ratios often pass 1 by a little.
_FAR_BEYOND = 10


def are_points(numbers: Array) -> Array:
    """Mark the columns whose plain numbers are too large to be fractions: there 45 is 45%."""
    sizes = np.abs(numbers.astype(np.float64))
    return 2 * np.count_nonzero(sizes > _LARGEST_FRACTION, 0) > np.count_nonzero(sizes > 0, 0)


def shifted(number: float, places: int) -> Decimal:
    """Move the decimal point. Dividing by 100 would not give the float that 0.453 spells."""
    return Decimal(repr(number)).scaleb(places, Context(prec=20))


def read_percentages(
    name: Any, given: Cells, numbers: Cells, column: Column, in_points: bool | None
) -> tuple[Column, Cells]:
    """Scale the numbers whose `given` cells have a percent sign. `in_points` is None at fit."""
    cells = given._replace(missing=numbers.missing).present()
    signed, values = _have_signs(cells), numbers.present()
    if not signed.any() and not column.largest_percentage:
        return column, numbers
    are_percentages = bool(column.largest_percentage)
    if in_points is None:
        are_percentages = 2 * numbers.counts()[signed].sum() >= numbers.counts().sum()
        in_points = bool(are_points(np.repeat(values, numbers.counts())))
        if are_percentages:
            largest = np.abs(values[signed & np.isfinite(values)]).max(initial=1) / 100
            column = replace(column, largest_percentage=float(largest))
    if in_points and not are_percentages:
        return column, numbers
    values = values.astype(np.float64)
    values[signed] = [float(shifted(number, -2)) for number in values[signed].tolist()]
    unlikely = ~signed & (np.abs(values) > max(_FAR_BEYOND * column.largest_percentage, 1))
    if are_percentages and unlikely.any():
        problem = "may lack its percent sign: the column holds percentages, and 45% is 0.45."
        refuse(name, numbers, unlikely, problem, Remedy.ADD_PERCENT)
    return column, numbers.holding(values)


def _have_signs(cells: Array) -> Array:
    if cells.dtype != object or not _has_sign("".join(map(str, cells.tolist()))):
        return np.zeros(len(cells), bool)
    return np.array([_has_sign(str(cell)) for cell in cells], bool)


def _has_sign(text: str) -> bool:
    return "%" in text or "\N{FULLWIDTH PERCENT SIGN}" in text
