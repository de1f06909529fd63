"""X as it comes from Python: an array, a sparse matrix, a frame or records."""

import copy
import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from fastbag.data.arrays import slices
from fastbag.data.columns.cells import Cells, has_large_integers, objects
from fastbag.data.names import match_names, name_key
from fastbag.kernels.layout import Array

_CELLS_PER_BLOCK = 1 << 18
_MIN_BLOCK_ROWS = 256


class Table(Protocol):
    shape: tuple[int, int]
    labels: list[Any] | None

    def take(self, positions: Sequence[int]) -> "Table":
        """Return some of the labelled columns."""

    def columns(self) -> Iterator[Cells]: ...

    def numbers(self, by_rows: bool) -> Any:
        """Return the table as a matrix if it needs no reading, or else None.

        `by_rows` asks for the layout of a fit, where that would otherwise take a second copy.
        """

    def as_it_is(self) -> Any:
        """Return the table as a matrix, with its text."""


def open_table(X: Any, labels: Sequence[str] = ()) -> Table:
    """`labels` are those of a model, which the keys of records may spell in several ways."""
    if isinstance(X, Mapping) and not sparse.issparse(X):
        raise TypeError("X is a dict. Pass a list of dicts, with one for each row, or a frame.")
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        return _Records(_with_one_spelling(X, labels))
    # For what it does not know, Narwhals searches the installed packages for plugins.
    frame = X if isinstance(X, np.ndarray) else nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it first.")
    table = _Frame(frame) if isinstance(frame, nw.DataFrame) else _Matrix(X)
    if 0 in table.shape:  # These are the words that scikit-learn checks.
        raise ValueError(
            f"Found array with 0 {'feature' if table.shape[0] else 'sample'}(s) "
            f"(shape={table.shape}) while a minimum of 1 is required."
        )
    return table


class _Matrix:
    labels: list[Any] | None = None

    def __init__(self, X: Any) -> None:
        matrix: Any = X if sparse.issparse(X) else np.asarray(X)
        if np.ma.isMaskedArray(X):
            matrix = np.array(X.data, np.float64 if X.dtype.kind in "biuf" else object, order="C")
            matrix[np.ma.getmaskarray(X)] = np.nan
        elif isinstance(X, list | tuple) and matrix.dtype.kind == "U":
            matrix = np.array(X, object)  # Or NaN and None beside text would become words.
        if matrix.ndim != 2:
            raise ValueError(
                f"Expected 2D array, got {matrix.ndim}D array instead. Reshape your data to (rows, "
                "columns): X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
            )
        if matrix.dtype.kind == "c":
            raise ValueError("Complex data not supported.")
        self._matrix: Any = matrix
        self._is_sparse, self.shape = sparse.issparse(matrix), self._matrix.shape
        if self._is_sparse:
            self._matrix = matrix if matrix.format == "csc" else matrix.tocsr()
            copy.copy(self._matrix).check_format()  # Kernels follow its indices.

    def take(self, positions: Sequence[int]) -> Table:
        return _Matrix(self._matrix[:, positions])

    def columns(self) -> Iterator[Cells]:
        return map(Cells.of_array, (self._matrix.toarray() if self._is_sparse else self._matrix).T)

    def numbers(self, by_rows: bool) -> Any:
        matrix = self._matrix
        plain = self._is_sparse or (matrix.dtype.kind in "biuf" and not has_large_integers(matrix))
        return matrix if plain else None

    def as_it_is(self) -> Any:
        return self._matrix


class _Frame:
    def __init__(self, frame: nw.DataFrame[Any]) -> None:
        self._frame, self.shape = frame, frame.shape
        self.labels: list[Any] | None = list(frame.columns)

    def take(self, positions: Sequence[int]) -> Table:
        return _Frame(self._frame[:, list(positions)])

    def columns(self) -> Iterator[Cells]:
        return map(Cells.of_series, self._frame.iter_columns())

    def numbers(self, by_rows: bool) -> Any:
        frame, dtypes = self._frame, set(self._frame.schema.values())
        if dtypes == {nw.Unknown()} and all(map(_is_sparse, frame.iter_columns())):
            return frame.to_native().sparse.to_coo().tocsr()
        integers = dtypes == {nw.Int64()}
        if not integers and not all(dtype.is_float() for dtype in dtypes):
            return None
        if not integers and not by_rows:
            return frame.to_numpy()
        matrix: Array = np.empty(self.shape, np.float32 if dtypes == {nw.Float32()} else np.float64)
        blocks = slices(len(frame), max(_CELLS_PER_BLOCK // self.shape[1], _MIN_BLOCK_ROWS))
        for rows in blocks:
            block = (frame if len(blocks) == 1 else frame[rows]).to_numpy()
            if block.dtype.kind != ("i" if integers else "f") or has_large_integers(block):
                return None
            matrix[rows] = block
        return matrix

    def as_it_is(self) -> Any:
        dtypes, matrix = self._frame.schema.values(), self._frame.to_numpy()
        mixed = matrix.dtype == object and all(t.is_numeric() or t == nw.Boolean for t in dtypes)
        return self._frame.select(nw.all().cast(nw.Float64)).to_numpy() if mixed else matrix


def _is_sparse(series: Any) -> bool:
    """Return whether this is a pandas column of numbers that leaves out its zeros."""
    dtype = getattr(series.to_native(), "dtype", None)
    return getattr(dtype, "fill_value", None) in (0,) and getattr(dtype, "kind", "O") in "biuf"


def _with_one_spelling(records: Sequence[Any], labels: Sequence[str]) -> Sequence[Any]:
    """Match each record's keys to the columns as if it came alone."""
    if not all(isinstance(record, Mapping) for record in records):
        raise TypeError("X mixes dicts with other rows.")
    keys = {key for record in records for key in record if isinstance(key, str)}
    spellings = Counter(map(name_key, keys))
    varied = {key for key in keys if spellings[name_key(key)] > 1}
    if not varied:
        return records
    names = [label for label in labels if spellings[name_key(label)] > 1]

    @functools.cache
    def renaming(own: tuple[str, ...]) -> dict[str, str]:
        found = zip(names, match_names(names, own), strict=True)
        renamed = {own[at]: name for name, at in found if at is not None}
        names.extend(key for key in own if key not in renamed and not labels)
        return renamed

    renamings = (renaming(tuple(key for key in record if key in varied)) for record in records)
    return [
        {renamed.get(key, key): cell for key, cell in record.items()}
        for record, renamed in zip(records, renamings, strict=True)
    ]


class _Records:
    """A dict for each row. As in a frame made of them, a key that only some lack is missing."""

    def __init__(self, records: Sequence[Any], keys: list[Any] | None = None) -> None:
        self._records = records
        self._keys = keys or list({key: None for record in records for key in record})
        self.labels: list[Any] | None = self._keys
        self.shape = len(records), len(self._keys)
        if not self._keys:
            raise ValueError("The dicts in X are empty.")

    def take(self, positions: Sequence[int]) -> Table:
        return _Records(self._records, [self._keys[position] for position in positions])

    def _column(self, key: Any) -> Array:
        return objects([record.get(key) for record in self._records])

    def columns(self) -> Iterator[Cells]:
        return (Cells.of_array(self._column(key)) for key in self._keys)

    def numbers(self, by_rows: bool) -> Any:
        return None

    def as_it_is(self) -> Any:
        return np.column_stack([*map(self._column, self._keys)])


class Padded:
    """A table with empty columns put in at some positions."""

    labels: list[Any] | None = None

    def __init__(self, table: Table, empty: Sequence[int]) -> None:
        self._table, self._empty = table, set(empty)
        self.shape = table.shape[0], table.shape[1] + len(empty)

    def columns(self) -> Iterator[Cells]:
        given, empty = self._table.columns(), Cells.of_array(np.full(self.shape[0], np.nan))
        return (empty if at in self._empty else next(given) for at in range(self.shape[1]))

    def take(self, positions: Sequence[int]) -> Table:
        return _Matrix(self.as_it_is()[:, positions])

    def numbers(self, by_rows: bool) -> Any:
        return None

    def as_it_is(self) -> Any:
        places = np.array(sorted(self._empty)) - np.arange(len(self._empty))
        return np.insert(self._table.as_it_is().astype(object), places, np.nan, axis=1)
