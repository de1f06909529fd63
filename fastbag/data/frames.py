"""One interface to X as Python users pass it: an array, a sparse matrix, a frame or records."""

import copy
import functools
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from fastbag.data.arrays import EncodedX, RawX, slices
from fastbag.data.columns.cells import Cells, has_large_integers, object_array
from fastbag.data.names import match_names, name_key
from fastbag.kernels.layout import Array
from fastbag.parallel.threads import MIN_PARALLEL_STEPS, map_threads

_CELLS_PER_BLOCK = 1 << 18
_MIN_BLOCK_ROWS = 256
_STEPS_PER_TEXT_CELL = 4  # For `map_threads`. Chosen on adult in benchmarks/test_forests.py.


class Table(Protocol):
    """A table in memory whose cells have not been parsed. `labels` are its column labels."""

    shape: tuple[int, int]
    labels: list[Any] | None = None

    def take(self, positions: Sequence[int]) -> "Table":
        """Return a table of some columns."""
        return _Matrix(self.raw_matrix()[:, positions])

    def columns(self) -> Iterator[Cells]:
        """Yield the cells of each column in turn."""

    def columns_on_threads(self, n_jobs: int | None) -> Iterable[Cells]:
        """Return what `columns` yields, using threads if that is faster."""
        return self.columns()

    def numeric_matrix(self, by_rows: bool) -> EncodedX | None:
        """Return the table as a matrix if it holds only plain numbers, or else None.

        `by_rows` asks a frame for row-major order, which saves a fit a second copy.
        """
        return None

    def numbers_for_trees(self) -> EncodedX | None:
        """Like `numeric_matrix`, but in any layout, and perhaps with large integers rounded."""
        return self.numeric_matrix(by_rows=False)

    def raw_matrix(self) -> Any:
        """Return the table as a matrix without encoding it, so that text remains text."""


def open_table(X: RawX, labels: Sequence[str] = ()) -> Table:
    """Check X and wrap it as a `Table`. The keys of records are matched to a model's `labels`."""
    if isinstance(X, Mapping) and not sparse.issparse(X):
        raise TypeError("X is a dict. Pass a list of dicts, with one for each row, or a frame.")
    if isinstance(X, list | tuple) and X and isinstance(X[0], Mapping):
        return _Records(_unify_keys(X, labels))
    table = _wrap(X)
    if 0 in table.shape:  # scikit-learn's estimator checks expect this wording.
        raise ValueError(
            f"Found array with 0 {'feature' if table.shape[0] else 'sample'}(s) "
            f"(shape={table.shape}) while a minimum of 1 is required."
        )
    return table


def _wrap(X: Any) -> Table:
    # Arrays bypass Narwhals, which searches the installed packages for plugins for unknown types.
    if isinstance(X, np.ndarray):
        return _Matrix(X)
    if is_frame_of("pandas", X) and X.columns.is_unique:  # Narwhals refuses repeated labels.
        return _PandasFrame(X)
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it first.")
    return _Frame(frame) if isinstance(frame, nw.DataFrame) else _Matrix(X)


def is_frame_of(library: str, X: Any) -> bool:
    """Return whether X is a library's `DataFrame`, without importing that library."""
    return type(X) is getattr(sys.modules.get(library), "DataFrame", None)


class _Matrix(Table):
    """A dense, masked or sparse array, or nested lists."""

    def __init__(self, X: Any) -> None:
        self._is_sparse = sparse.issparse(X)
        matrix: Any = X if self._is_sparse else np.asarray(X)
        if np.ma.isMaskedArray(X):
            matrix = np.array(X.data, np.float64 if X.dtype.kind in "biuf" else object, order="C")
            matrix[np.ma.getmaskarray(X)] = np.nan
        elif isinstance(X, list | tuple) and matrix.dtype.kind == "U":
            matrix = np.array(X, object)  # Otherwise a NaN beside text would become the text "nan".
        if matrix.ndim != 2:
            raise ValueError(
                f"Expected 2D array, got {matrix.ndim}D array instead. Reshape your data to (rows, "
                "columns): X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one row."
            )
        if matrix.dtype.kind == "c":
            raise ValueError("Complex data not supported.")
        if self._is_sparse:
            matrix = matrix if matrix.format == "csc" else matrix.tocsr()
            copy.copy(matrix).check_format()  # Kernels use its indices without bounds checks.
        self._matrix, self.shape = matrix, matrix.shape

    def columns(self) -> Iterator[Cells]:
        dense = self._matrix.toarray() if self._is_sparse else self._matrix
        return map(Cells.from_array, dense.T)

    def numeric_matrix(self, by_rows: bool) -> EncodedX | None:
        matrix = self._matrix
        plain = self._is_sparse or (matrix.dtype.kind in "biuf" and not has_large_integers(matrix))
        return matrix if plain else None

    def raw_matrix(self) -> Any:
        return self._matrix


class _Frame(Table):
    """A data frame of any library that Narwhals supports."""

    def __init__(self, frame: nw.DataFrame[Any]) -> None:
        self._frame, self.shape, self.labels = frame, frame.shape, list(frame.columns)

    def take(self, positions: Sequence[int]) -> Table:
        return _Frame(self._frame[:, list(positions)])

    def columns(self) -> Iterator[Cells]:
        return map(Cells.from_series, self._frame.iter_columns())

    def numbers_for_trees(self) -> EncodedX | None:
        if set(self._frame.schema.values()) != {nw.Int64(), nw.Float64()}:
            return super().numbers_for_trees()
        matrix = self._frame.to_numpy()
        return matrix if matrix.dtype == np.float64 else None

    def numeric_matrix(self, by_rows: bool) -> EncodedX | None:
        frame, dtypes = self._frame, set(self._frame.schema.values())
        if dtypes == {nw.Unknown()} and all(map(_is_pandas_sparse, frame.iter_columns())):
            return frame.to_native().sparse.to_coo().tocsr()
        all_int64 = dtypes == {nw.Int64()}
        if not all_int64 and not all(dtype.is_float() for dtype in dtypes):
            return None
        if not all_int64 and not by_rows:
            return frame.to_numpy()
        matrix: Array = np.empty(self.shape, np.float32 if dtypes == {nw.Float32()} else np.float64)
        blocks = slices(len(frame), max(_CELLS_PER_BLOCK // self.shape[1], _MIN_BLOCK_ROWS))
        for rows in blocks:
            block = (frame if len(blocks) == 1 else frame[rows]).to_numpy()
            # Nulls change the dtype of integers, and large integers need an offset.
            if block.dtype.kind != ("i" if all_int64 else "f") or has_large_integers(block):
                return None
            matrix[rows] = block
        return matrix

    def raw_matrix(self) -> Any:
        dtypes, matrix = self._frame.schema.values(), self._frame.to_numpy()
        if matrix.dtype == object and all(t.is_numeric() or t == nw.Boolean for t in dtypes):
            return self._frame.select(nw.all().cast(nw.Float64)).to_numpy()
        return matrix


class _PandasFrame(Table):
    """A pandas frame, whose plain numbers and text are read without Narwhals.

    Narwhals takes about 0.1 ms for each column, which is more than the trees take for a few hundred
    rows.
    """

    def __init__(self, frame: Any) -> None:
        self._frame, self.shape, self.labels = frame, frame.shape, frame.columns.tolist()

    def take(self, positions: Sequence[int]) -> Table:
        return _PandasFrame(self._frame.iloc[:, list(positions)])

    def columns(self) -> Iterator[Cells]:
        return (_pandas_cells(series) for _, series in self._frame.items())

    def columns_on_threads(self, n_jobs: int | None) -> Iterable[Cells]:
        """Most of the time goes to hashing text, for which Arrow releases the GIL."""
        if self.shape[0] * self.shape[1] * _STEPS_PER_TEXT_CELL < MIN_PARALLEL_STEPS:
            return self.columns()
        columns = [series for _, series in self._frame.items()]
        n_text = sum(getattr(series.dtype, "storage", "") == "pyarrow" for series in columns)
        steps = self.shape[0] * n_text * _STEPS_PER_TEXT_CELL
        return map_threads(_pandas_cells, columns, n_jobs, steps)

    def numbers_for_trees(self) -> EncodedX | None:
        dtypes = set(self._frame.dtypes.tolist())
        if not all(map(_is_numpy_number, dtypes)):
            return super().numbers_for_trees()
        return self._frame.to_numpy(np.float32 if dtypes == {np.dtype(np.float32)} else np.float64)

    def numeric_matrix(self, by_rows: bool) -> EncodedX | None:
        return _Frame(nw.from_native(self._frame)).numeric_matrix(by_rows)

    def raw_matrix(self) -> Any:
        return _Frame(nw.from_native(self._frame)).raw_matrix()


def _is_numpy_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


def _pandas_cells(series: Any) -> Cells:
    """Return `Cells.from_series(series)` for a pandas series."""
    if _is_numpy_number(series.dtype):
        return Cells.from_array(series.to_numpy())
    if isinstance(series.dtype, sys.modules["pandas"].StringDtype):
        indices, texts = series.array.factorize()
        return Cells(np.asarray(texts, object), np.zeros(len(texts), bool), indices)
    return Cells.from_series(series)


def _is_pandas_sparse(series: Any) -> bool:
    """Return whether a series is a sparse pandas column of numbers with a fill value of 0."""
    dtype = getattr(series.to_native(), "dtype", None)
    # The fill value may be pandas' NA, for which `== 0` has no truth value.
    return getattr(dtype, "fill_value", None) in (0,) and getattr(dtype, "kind", "O") in "biuf"


def _unify_keys(records: Sequence[Any], labels: Sequence[str]) -> Sequence[Any]:
    """Rename keys that vary between records, such as `Age` and `age`, to one column name.

    Each record is matched to the `labels` as it would be if it came alone. At fit there are no
    labels, and the first variant of a key becomes the name.
    """
    if not all(isinstance(record, Mapping) for record in records):
        raise TypeError("X mixes dicts with other rows.")
    keys = {key for record in records for key in record if isinstance(key, str)}
    n_variants = Counter(map(name_key, keys))
    varying = {key for key in keys if n_variants[name_key(key)] > 1}
    if not varying:
        return records
    names = [label for label in labels if n_variants[name_key(label)] > 1]

    @functools.cache
    def renaming_for(record_keys: tuple[str, ...]) -> dict[str, str]:
        matches = zip(names, match_names(names, record_keys), strict=True)
        renaming = {record_keys[index]: name for name, index in matches if index is not None}
        if not labels:
            names.extend(key for key in record_keys if key not in renaming)
        return renaming

    unified = []
    for record in records:
        renaming = renaming_for(tuple(key for key in record if key in varying))
        unified.append({renaming.get(key, key): cell for key, cell in record.items()})
    return unified


class _Records(Table):
    """A dict for each row. A key that only some records lack is a missing cell in those."""

    def __init__(self, records: Sequence[Any], keys: list[Any] | None = None) -> None:
        self._records = records
        self.labels = self._keys = keys or list({key: None for row in records for key in row})
        self.shape = len(records), len(self._keys)
        if not self._keys:
            raise ValueError("The dicts in X are empty.")

    def take(self, positions: Sequence[int]) -> Table:
        return _Records(self._records, [self._keys[position] for position in positions])

    def _column(self, key: Any) -> Array:
        return object_array([record.get(key) for record in self._records])

    def columns(self) -> Iterator[Cells]:
        return (Cells.from_array(self._column(key)) for key in self._keys)

    def raw_matrix(self) -> Any:
        return np.column_stack([self._column(key) for key in self._keys])


class PaddedTable(Table):
    """A table with columns of NaN inserted, which stand in for id columns that X lacks.

    `empty` lists their positions in the padded table.
    """

    def __init__(self, table: Table, empty: Sequence[int]) -> None:
        self._table, self._empty = table, set(empty)
        self.shape = table.shape[0], table.shape[1] + len(empty)

    def columns(self) -> Iterator[Cells]:
        columns, empty = self._table.columns(), Cells.from_array(np.full(self.shape[0], np.nan))
        return (empty if i in self._empty else next(columns) for i in range(self.shape[1]))

    def raw_matrix(self) -> Any:
        before = np.array(sorted(self._empty)) - np.arange(len(self._empty))
        return np.insert(self._table.raw_matrix().astype(object), before, np.nan, axis=1)
