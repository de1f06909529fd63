"""Scale numbers that were written with a percent sign.

`45%` is 0.45, except in a column that held percentage points at fit, such as a humidity of 45.
There it is 45. See "Percentages" in docs/tables.md.
"""

from dataclasses import replace
from decimal import Context, Decimal
from typing import Any

import numpy as np

from fastbag.data.columns.cells import Advice, Cells
from fastbag.data.columns.column import Column
from fastbag.kernels.layout import Array

_MAX_FRACTION = 1.5  # Ratios often exceed 1 by a little.
_MAX_GROWTH = 10  # How many times the largest percentage at fit a plain number may be.


def are_percentage_points(numbers: Array) -> Array:
    """Return for each column whether most of its non-zero numbers are too large for fractions."""
    magnitudes = np.abs(numbers.astype(np.float64))
    return 2 * (magnitudes > _MAX_FRACTION).sum(axis=0) > (magnitudes > 0).sum(axis=0)


def shift_decimal_point(number: float, exponent: int) -> Decimal:
    """Return `number * 10**exponent` in decimal arithmetic.

    Dividing a percentage by 100 in floating point does not always give the same float as parsing
    the fraction from text.
    """
    return Decimal(repr(number)).scaleb(exponent, Context(prec=20))


def scale_percentages(
    name: Any, raw: Cells, numbers: Cells, column: Column, in_points: bool | None
) -> tuple[Column, Cells]:
    """Divide by 100 those `numbers` whose `raw` cells have a percent sign.

    `in_points` says whether the column held percentage points, which are not divided. At fit it is
    None: the cells then decide, and the returned column has its `largest_percentage` set. In a
    column of percentages, a plain number that is far too large for a fraction is refused.
    """
    has_sign = _have_percent_signs(raw._replace(missing=numbers.missing).present())
    holds_percentages = bool(column.largest_percentage)
    if not has_sign.any() and not holds_percentages:
        return column, numbers
    values = numbers.present().astype(np.float64)
    if in_points is None:
        holds_percentages = 2 * numbers.counts()[has_sign].sum() >= numbers.counts().sum()
        in_points = bool(are_percentage_points(np.repeat(values, numbers.counts())))
        if holds_percentages:
            largest = np.abs(values[has_sign & np.isfinite(values)]).max(initial=1) / 100
            column = replace(column, largest_percentage=float(largest))
    if in_points and not holds_percentages:
        return column, numbers
    values[has_sign] = [float(shift_decimal_point(v, -2)) for v in values[has_sign].tolist()]
    too_large = ~has_sign & (np.abs(values) > max(_MAX_GROWTH * column.largest_percentage, 1))
    if holds_percentages and too_large.any():
        problem = "may lack its percent sign: the column holds percentages, and 45% is 0.45."
        numbers.raise_first(name, too_large, problem, Advice.ADD_PERCENT)
    return column, numbers.with_values(values)


def _have_percent_signs(values: Array) -> Array:
    # One search of the joined text rules out most columns.
    if values.dtype != object or not _has_percent_sign("".join(map(str, values.tolist()))):
        return np.zeros(len(values), bool)
    return np.array([_has_percent_sign(str(value)) for value in values], bool)


def _has_percent_sign(text: str) -> bool:
    return "%" in text or "\N{FULLWIDTH PERCENT SIGN}" in text
