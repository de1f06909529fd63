"""Stop at a cell that could be read only by guessing."""

from enum import Enum
from typing import Any, NoReturn

import numpy as np

from fastbag.data.columns.cells import Cells
from fastbag.kernels.layout import Array


class Remedy(Enum):
    """What settles a refusal, as it is put to someone who passed a frame."""

    FIX_CELL = "Correct it, make it missing, or fit with the column as a category."
    SET_DECIMAL = "Convert the column to numbers, or to a category."
    SET_DATE_FORMAT = "Convert the column to dates, or to a category."
    ADD_PERCENT = "Add the sign, or divide it by 100."
    SET_TYPE = "Give the column as it was at fit."


class CellError(ValueError):
    """It keeps its parts, so that a command can name the line and an option instead."""

    def __init__(self, column: Any, row: int, value: Any, problem: str, remedy: Remedy) -> None:
        super().__init__(column, row, value, problem, remedy)
        self.column, self.row, self.problem, self.remedy = column, row, problem, remedy
        self.value = value.item() if isinstance(value, np.number) else value

    def __str__(self) -> str:
        cell = f"{self.value!r} in column {self.column!r}, at position {self.row},"
        return f"{cell} {self.problem} {self.remedy.value}"


def refuse(name: Any, cells: Cells, marked: Array, problem: str, remedy: Remedy) -> NoReturn:
    """Raise for the first row that holds one of the marked present values."""
    raise CellError(name, *cells.first_row(marked), problem, remedy)
