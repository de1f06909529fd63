"""The error for a cell that is invalid, or that could be parsed only by guessing."""

from enum import Enum
from typing import Any, NoReturn

import numpy as np

from fastbag.data.columns.cells import Cells
from fastbag.kernels.layout import Array


class Advice(Enum):
    """How to resolve a `CellError`. The values are worded for a user who passed a frame."""

    FIX_CELL = "Correct it, make it missing, or fit with the column as a category."
    SET_DECIMAL = "Convert the column to numbers, or to a category."
    SET_DATE_FORMAT = "Convert the column to dates, or to a category."
    ADD_PERCENT = "Add the sign, or divide it by 100."
    SET_TYPE = "Give the column as it was at fit."


class CellError(ValueError):
    """A cell cannot be parsed.

    The parts of the message are attributes, so that the command line can reword it with the line
    of the file and the option to pass.
    """

    def __init__(self, column: Any, row: int, value: Any, problem: str, advice: Advice) -> None:
        super().__init__(column, row, value, problem, advice)
        self.column, self.row, self.problem, self.advice = column, row, problem, advice
        self.value = value.item() if isinstance(value, np.number) else value

    def __str__(self) -> str:
        cell = f"{self.value!r} in column {self.column!r}, at position {self.row},"
        return f"{cell} {self.problem} {self.advice.value}"


def raise_first(name: Any, cells: Cells, bad: Array, problem: str, advice: Advice) -> NoReturn:
    """Raise a `CellError` for the first row whose value is `bad`, a mask over present values."""
    row = int(cells.by_row(bad, False).argmax())
    value = cells.values[row if cells.indices is None else cells.indices[row]]
    raise CellError(name, row, value, problem, advice)
