"""Recognise a long column of a file that holds only numbers as programs write them.

Polars converts text such as `-1.5e3` to the same float as Python does, without making an object of
each cell. This module decides whether those floats are all there is to know about a column. It
refuses nothing: any other column is left to the rules of `CellReader`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from fastbag.data.columns.cells import Cells, has_large_integers
from fastbag.data.columns.normalisation import normalise_cells
from fastbag.data.columns.numbers import LEADING_ZERO, has_decimal_point
from fastbag.data.columns.parse_options import ParseOptions
from fastbag.kernels.layout import F64, I64

_N_EXAMPLES = 20
_MAX_MARKERS = 20  # More distinct words than this are hardly all markers of missing values.

TextsAt = Callable[[I64], pl.Series]  # Returns a column's text in some rows.


class PlainNumbers(NamedTuple):
    """A column's numbers, and one cell that allows the same decimal marks as the whole column."""

    cells: Cells
    example: str
    texts_at: TextsAt

    def may_be_codes(self) -> bool:
        """Return whether leading zeros may distinguish equal numbers, as in `038.9` and `38.9`."""
        numbers = np.sort(self.cells.present())
        if (numbers[1:] != numbers[:-1]).all():
            return False
        texts = self.texts_at(np.flatnonzero(~self.cells.missing))
        return texts.str.contains(f"^{LEADING_ZERO}").any()


def as_floats(texts: pl.Series) -> F64:
    """Return the float that each text spells in plain notation, or NaN."""
    return texts.cast(pl.Float64, strict=False).to_numpy()


def plain_numbers(floats: F64, texts_at: TextsAt, options: ParseOptions) -> PlainNumbers | None:
    """Return a column's numbers, given `as_floats` of its text, or None if they are not plain.

    Each cell must be a finite number or a marker of a missing value. Either all numbers are
    integers, or one of the first few has a point that cannot be a thousands mark.
    """
    missing = ~np.isfinite(floats)
    if options.numeric_markers:
        missing |= np.isin(floats, options.numeric_markers)
    rows = np.flatnonzero(~missing)
    if not len(rows) or (
        missing.any() and not _are_markers(texts_at(np.flatnonzero(missing)), options)
    ):
        return None
    cells, examples = Cells(floats, missing), texts_at(rows[:_N_EXAMPLES]).to_list()
    if example := next(filter(has_decimal_point, examples), None):
        return PlainNumbers(cells, example, texts_at)
    integers = texts_at(rows).cast(pl.Int64, strict=False)
    if integers.null_count() or has_large_integers(values := integers.to_numpy()):
        return None
    return PlainNumbers(cells.with_values(values), examples[0], texts_at)


def _are_markers(texts: pl.Series, options: ParseOptions) -> bool:
    """Return whether all texts count as missing in a column of numbers."""
    if len(distinct := texts.unique()) > _MAX_MARKERS:
        return False
    cells = normalise_cells(Cells.from_array(distinct.to_numpy()))
    return bool(options.mask_missing_text(cells).missing.all())
