"""Turn a whole table into a numeric matrix, matching columns by name at predict."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from fastbag.data.arrays import MAX_ROWS, check_limit, spans
from fastbag.data.column import Cells, Column, has_large_integers
from fastbag.kernels.layout import Array

_NUMBER = Column()
_CELLS_PER_BLOCK = 1 << 18
_MIN_BLOCK_ROWS = 256


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on."""

    width: int
    names: tuple[str, ...] | None
    columns: dict[int, Column]  # Only those that are more than plain numbers.
    raw: bool = False  # Pass text on as it is, to a base estimator that has its own encoder.

    @classmethod
    def learn(cls, X: Any, raw: bool = False) -> tuple["Schema", Any]:
        """Return the schema of X, and X as a matrix."""
        table, names = _open(X)
        check_limit(table.shape[0], MAX_ROWS, "rows")
        width = table.shape[1]
        matrix = _as_they_are(table) if raw else _plain_numbers(table, _CELLS_PER_BLOCK)
        if matrix is not None:
            return cls(width, names, {}, raw), matrix
        columns, matrix = {}, np.empty(table.shape)
        for position, cells in enumerate(_cells(table)):
            name = names[position] if names else position
            column = Column.learn(cells, name)
            matrix[:, position] = column.encode(cells, name)
            if column != _NUMBER:
                columns[position] = column
        return cls(width, names, columns), matrix

    @cached_property
    def _is_bare(self) -> bool:
        return self.names is None and not self.columns

    def column(self, position: int) -> Column:
        return self.columns.get(position, _NUMBER)

    def take(self, positions: Sequence[int]) -> "Schema":
        """Return the schema of some columns, without names."""
        kept = {new: self.columns[old] for new, old in enumerate(positions) if old in self.columns}
        return Schema(len(positions), None, kept, self.raw)

    def encode(self, X: Any, owner: str | None) -> Any:
        """Return X as a matrix with the columns of the fit.

        `owner` names the model in messages. A single tree has none, and does not warn of names.
        """
        ready = type(X) is np.ndarray and X.dtype.kind == "f" and X.shape[1:] == (self.width,)
        if ready and self._is_bare and len(X):  # Checks take longer than one row's prediction.
            return X
        table, names = _open(X)
        if names and self.names:
            table = table if names == self.names else self._select(table, names)
        elif self.names and owner:
            message = (
                f"X does not have valid feature names, but {owner} was fitted with feature names"
            )
            warnings.warn(message, stacklevel=4)
        elif names and owner:
            message = f"X has feature names, but {owner} was fitted without feature names"
            warnings.warn(message, stacklevel=4)
        if table.shape[1] != self.width:
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner or 'the tree'} is expecting "
                f"{self.width} features as input."
            )
        if self.raw:
            return _as_they_are(table)
        if sparse.issparse(table) and self.columns:
            table = table.toarray()
        matrix = None if self.columns else _plain_numbers(table)
        if matrix is None:
            matrix = np.empty(table.shape)
            for position, cells in enumerate(_cells(table)):
                name = self.names[position] if self.names else position
                matrix[:, position] = self.column(position).encode(cells, name)
        return matrix

    def _select(self, frame: Any, names: tuple[str, ...]) -> Any:
        wanted, given = self.names or (), set(names)
        if absent := [name for name in wanted if name not in given]:
            listed = ", ".join(map(repr, absent[:10])) + (", ..." if len(absent) > 10 else "")
            raise ValueError(f"X lacks columns that the model was fitted on: {listed}.")
        return frame[:, list(wanted)]


def _open(X: Any) -> tuple[Any, tuple[str, ...] | None]:
    """Return X as a Narwhals frame, an array or a sparse matrix, and its column names."""
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it first.")
    if not isinstance(frame, nw.DataFrame):
        return _open_array(X), None
    if 0 in frame.shape:
        raise ValueError(f"X has shape {frame.shape}, but needs at least one row and one column.")
    named = [isinstance(name, str) for name in frame.columns]
    if any(named) and not all(named):
        raise TypeError("Column names must be all strings or none. Try X.columns.astype(str).")
    return frame, tuple(frame.columns) if all(named) else None


def _open_array(X: Any) -> Any:
    """Return an array or a sparse matrix. Messages hold the words that scikit-learn checks."""
    if np.ma.isMaskedArray(X) and X.dtype.kind in "biuf":
        table = np.array(X.data, np.float64, order="C")
        table[np.ma.getmaskarray(X)] = np.nan
    else:
        table = X if sparse.issparse(X) else np.asarray(X)
    if isinstance(X, list | tuple) and table.dtype.kind == "U":
        table = np.array(X, object)  # Or NaN and None beside text would become words.
    if table.ndim != 2:
        raise ValueError(
            f"Expected 2D array, got {table.ndim}D array instead. Reshape your data to (rows, "
            "columns): X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
        )
    if 0 in table.shape:
        raise ValueError(
            f"Found array with 0 {'feature' if table.shape[0] else 'sample'}(s) "
            f"(shape={table.shape}) while a minimum of 1 is required."
        )
    if table.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    other_format = sparse.issparse(table) and table.format not in ("csr", "csc")  # type: ignore[attr-defined]
    return table.tocsr() if other_format else table  # type: ignore[attr-defined]


def _as_they_are(table: Any) -> Any:
    if not isinstance(table, nw.DataFrame):
        return table
    numeric = all(dtype.is_numeric() or dtype == nw.Boolean for dtype in table.schema.values())
    matrix = table.to_numpy()
    mixed = numeric and matrix.dtype == object
    return table.select(nw.all().cast(nw.Float64)).to_numpy() if mixed else matrix


def _plain_numbers(table: Any, block_cells: int | None = None) -> Any:
    """Return a table that needs no encoding as a matrix, or else None.

    A frame gives up its numbers column by column, and a fit needs them row by row. Converting
    `block_cells` at a time keeps that to one copy.
    """
    if sparse.issparse(table):
        return table
    if not isinstance(table, nw.DataFrame):
        return table if table.dtype.kind in "biuf" and not has_large_integers(table) else None
    dtypes = set(table.schema.values())
    integers = dtypes == {nw.Int64()}
    if not integers and not all(dtype.is_float() for dtype in dtypes):
        return None
    if block_cells is None and not integers:
        return table.to_numpy()
    matrix: Array = np.empty(table.shape, np.float32 if dtypes == {nw.Float32()} else np.float64)
    blocks = spans(
        len(table), max((block_cells or _CELLS_PER_BLOCK) // table.shape[1], _MIN_BLOCK_ROWS)
    )
    for rows in blocks:
        block = (table if len(blocks) == 1 else table[rows]).to_numpy()
        if block.dtype.kind != ("i" if integers else "f") or has_large_integers(block):
            return None
        matrix[rows] = block
    return matrix


def _cells(table: Any) -> Iterator[Cells]:
    if isinstance(table, nw.DataFrame):
        return (Cells.of_series(table.get_column(name)) for name in table.columns)
    return map(Cells.of_array, table.T)
