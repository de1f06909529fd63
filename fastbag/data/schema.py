"""Turn a whole table into a numeric matrix, matching columns by label at predict."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastbag.data.arrays import MAX_ROWS, check_limit, slices
from fastbag.data.columns.cells import Cells
from fastbag.data.columns.column import EMPTY, ID, Column
from fastbag.data.columns.hints import Hints
from fastbag.data.columns.reader import CellReader
from fastbag.data.columns.spelling import name_of
from fastbag.data.derived import Derived, level_numbers
from fastbag.data.frames import Padded, Table, open_table
from fastbag.data.names import is_positional, match_names
from fastbag.data.one_row import lone_record, plain_floats
from fastbag.data.profile import (
    FEWEST_REPORTED,
    Profile,
    describe_gaps,
    describe_new_levels,
    newly_missing,
    sample_of,
)
from fastbag.kernels.layout import F64, I64
from fastbag.text import listed
from fastbag.warning import warn

_NUMBER = Column()
_NAMES_LISTED = 10
_ROWS_PER_LOOK = 4096


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on."""

    n_columns: int  # Of the input.
    labels: tuple[str, ...] | None  # As text, whatever they were.
    columns: dict[int, Column]  # Only those that are more than plain numbers.
    named: bool = False  # Whether the labels were all text.
    missing: tuple[str, ...] = ()  # Markers beyond the usual ones.
    raw: bool = False  # Pass text on as it is, to a base estimator that has its own encoder.
    derived: tuple[Derived, ...] = ()
    encoding: str = ""  # Of the training file, unless it was Unicode.
    # Sparse X has none, and nor have models from before release 0.3.0, which read 45% as 45.
    profile: Profile | None = field(default=None, compare=False)

    @classmethod
    def learn(cls, X: Any, raw: bool = False) -> tuple["Schema", Any]:
        """Return the schema of X, and X as a matrix."""
        table = open_table(X)
        check_limit(table.shape[0], MAX_ROWS, "rows")
        schema = cls(table.shape[1], _labels_of(table), {}, _is_named(table), raw=raw)
        if raw:
            return schema, table.as_it_is()
        if (matrix := table.numbers(by_rows=True)) is not None:
            profile = Profile.of(matrix) if isinstance(matrix, np.ndarray) else None
            empty = dict.fromkeys(_empty_in(matrix), Column(EMPTY))
            return replace(schema, columns=empty, profile=profile), matrix
        reader, matrix, columns = schema.reader(table), np.empty(table.shape), []
        for position, cells in enumerate(table.columns()):
            name = schema._name(position)
            column, typed = reader.learn(name, cells)
            matrix[:, position] = reader.encode(name, typed, column)
            columns.append(column)
        for note in reader.notes:
            warn(f"fastbag {note}. A category is taken as it is.")
        schema = replace(schema, profile=Profile.of(matrix))
        return schema.with_columns(map(reader.completed, columns)), matrix

    def with_columns(self, columns: Iterable[Column]) -> "Schema":
        return replace(self, columns={k: c for k, c in enumerate(columns) if c != _NUMBER})

    @property
    def names(self) -> tuple[str, ...] | None:
        return self.labels if self.named else None

    @property
    def n_features(self) -> int:
        """The columns of the matrix: the inputs, and then the derived ones."""
        return self.n_columns + len(self.derived)

    def sources(self) -> I64:
        """Return the input column behind each feature."""
        return np.append(np.arange(self.n_columns), np.array([c.source for c in self.derived], int))

    def feature_names(self) -> list[str]:
        inputs = self.labels or [f"x{position}" for position in range(self.n_columns)]
        return [*inputs, *(f"{inputs[c.source]} ({c.meaning})" for c in self.derived)]

    @cached_property
    def ids(self) -> list[int]:
        """The positions of the id columns, which no tree splits and X may lack."""
        return sorted(position for position, column in self.columns.items() if column.kind == ID)

    def inputs(self, X: Any) -> Any:
        """Return a matrix without its derived columns."""
        return X if X.shape[1] == self.n_columns else X[:, : self.n_columns]

    def recode(self, X: Any, source: "Schema") -> Any:
        """Return the inputs of a matrix that `source` encoded, with this schema's level codes."""
        texts = ((at, old) for at, old in source.columns.items() if old.levels)
        changed = {at: old for at, old in texts if self.column(at).levels != old.levels}
        X = np.array(self.inputs(X), np.float64) if changed else self.inputs(X)
        for position, old in changed.items():
            known = self.column(position).index.exact
            codes = np.array([*(known.get(level, np.nan) for level in old.levels), np.nan])
            X[:, position] = codes[level_numbers(X[:, position], old)]
        return X

    def extend(self, X: Any, folds: I64 | None = None) -> Any:
        """Return the matrix for one that begins with the inputs. Training rows have `folds`."""
        if not self.derived:
            return self.inputs(X)
        matrix = np.empty((len(X), self.n_features))
        matrix[:, : self.n_columns] = X[:, : self.n_columns]
        for position, column in enumerate(self.derived, self.n_columns):
            source = column.source
            matrix[:, position] = column.values(X[:, source], self.column(source), folds)
        return matrix

    @cached_property
    def _keeps_numbers(self) -> bool:
        columns = self.columns.values()
        return not (self.missing or any(c.changes_numbers or c.largest_percentage for c in columns))

    @cached_property
    def _takes_plain_records(self) -> bool:
        return self.named and not self.raw and not self.missing

    @cached_property
    def _named_columns(self) -> list[tuple[str, Column]]:
        return [(name, self.column(position)) for position, name in enumerate(self.labels or ())]

    def column(self, position: int) -> Column:
        return self.columns.get(position, _NUMBER)

    def _name(self, position: int) -> Any:
        return self.labels[position] if self.labels else position

    def take(self, positions: list[int]) -> "Schema":
        """Return the schema of some features, without labels.

        If any are derived, it takes all as the numbers that `encode` gives.
        """
        if self.derived:
            return Schema(len(positions), None, {})
        own = self.profile
        profile = own and Profile(own.missing[positions], own.in_points[positions])
        unlabelled = replace(
            self, n_columns=len(positions), labels=None, named=False, profile=profile
        )
        return unlabelled.with_columns(map(self.column, positions))

    def encode(self, X: Any, owner: str | None) -> Any:
        """Return X as a matrix with the columns of the fit.

        `owner` names the model in messages. A single tree has none, and does not warn.
        """
        matrix, reader = self._encode(X, owner)
        may_have_gaps = isinstance(matrix, np.ndarray) and matrix.dtype.kind == "f" and not self.raw
        if owner and may_have_gaps and len(matrix) >= FEWEST_REPORTED:
            gaps = np.isnan(sample_of(matrix)[:, : self.n_columns])
            if gaps.any():
                for note in self.unfamiliar(gaps.mean(axis=0), len(matrix), reader, self._name):
                    warn(note)
        return matrix

    def unfamiliar(
        self, missing: F64, n_rows: int, reader: CellReader | None, name_at: Callable[[int], Any]
    ) -> Iterator[str]:
        """Describe the columns whose shares of `missing` cells are far above those at fit."""
        expected = self.profile.missing if self.profile else None
        for at in newly_missing(missing, n_rows, expected):
            column, name = self.column(at), name_at(at)
            if reader and 2 * reader.new_levels[name] > missing[at] * n_rows:
                yield describe_new_levels(name, reader.examples[name], column.levels[0])
            elif expected is not None and column.kind not in (EMPTY, ID):
                yield describe_gaps(name, missing[at], expected[at])

    def _encode(self, X: Any, owner: str | None) -> tuple[Any, CellReader | None]:
        ready = type(X) is np.ndarray and X.dtype.kind == "f" and X.shape[1:] == (self.n_columns,)
        if ready and self._keeps_numbers and not self.named and len(X):
            return X, None  # Checks would take longer than one row's prediction.
        record = lone_record(X) if self._takes_plain_records else None
        if record and (floats := plain_floats(record, self._named_columns)):
            return self.extend(np.array([floats], np.float64)), None
        table = self.select(X, owner)
        if self.raw:
            return table.as_it_is(), None
        if self._keeps_numbers and (matrix := table.numbers(by_rows=False)) is not None:
            return matrix, None
        reader = self.reader(table)
        return self.read(reader, self.named_cells(table), table.shape[0]), reader

    def select(self, X: Any, owner: str | None) -> Table:
        """Return the model's columns of X, unread."""
        table = self._select(open_table(X, self.labels or ()), owner)
        if table.shape[1] != self.n_columns:
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner or 'the tree'} is expecting "
                f"{self.n_columns} features as input."
            )
        return table

    def read(self, reader: CellReader, columns: Iterable[tuple[Any, Cells]], n_rows: int) -> F64:
        """Return the matrix of the model's columns, given in order and with their names."""
        matrix = np.empty((n_rows, self.n_columns))
        for position, (name, cells) in enumerate(columns):
            in_points = self.profile is None or bool(self.profile.in_points[position])
            matrix[:, position] = reader.encode(name, cells, self.column(position), in_points)
        return self.extend(matrix)

    def named_cells(self, table: Table) -> Iterable[tuple[Any, Cells]]:
        return zip(map(self._name, range(self.n_columns)), table.columns(), strict=True)

    def reader(self, table: Table) -> CellReader:
        hints = Hints(missing=self.missing)
        return CellReader(lambda: self.named_cells(table), hints, self.columns.values())

    def _select(self, table: Table, owner: str | None) -> Table:
        """Return the model's columns by label, or all if they can only go by position."""
        labels, named = _labels_of(table), _is_named(table)
        if labels and self.labels:
            if labels == self.labels:
                return table
            positions = match_names(self.labels, labels)
            found = [position for position in positions if position is not None]
            unmatched = [place for place, position in enumerate(positions) if position is None]
            if found and set(unmatched) <= set(self.ids):
                return Padded(table.take(found), unmatched) if unmatched else table.take(found)
            # What a frame gets when it is made from an array says nothing of its columns.
            by_default = not named and table.labels == list(range(len(labels)))
            absent = [self.labels[place] for place in unmatched if place not in self.ids]
            if absent and not by_default and (named == self.named or (found and not self.named)):
                lacking = listed([*map(repr, absent)], _NAMES_LISTED)
                raise ValueError(f"X lacks columns that the model was fitted on: {lacking}.")
        if owner and self.names and not all(map(is_positional, self.names)):
            message = (
                f"X does not have valid feature names, but {owner} was fitted with feature names"
            )
            warn(message)
        elif owner and named and not self.named:
            message = f"X has feature names, but {owner} was fitted without feature names"
            warn(message)
        lacks_ids = bool(self.ids) and table.shape[1] + len(self.ids) == self.n_columns
        return Padded(table, self.ids) if lacks_ids else table


def _labels_of(table: Table) -> tuple[str, ...] | None:
    if table.labels is None:
        return None
    labels = tuple(map(name_of, table.labels))
    if len(set(labels)) < len(labels):
        raise ValueError("X has columns whose labels differ only in their type. Rename them.")
    return labels


def _is_named(table: Table) -> bool:
    return table.labels is not None and all(isinstance(label, str) for label in table.labels)


def _empty_in(matrix: Any) -> list[int]:
    """Return the columns that hold only NaN. Most are ruled out by the first row."""
    if not isinstance(matrix, np.ndarray) or matrix.dtype.kind != "f":
        return []
    empty = np.flatnonzero(np.isnan(matrix[0]))
    for rows in slices(len(matrix), _ROWS_PER_LOOK):
        if not len(empty):
            break
        empty = empty[np.isnan(matrix[rows, empty]).all(axis=0)]
    return empty.tolist()
