"""The schema of a model's input: it encodes a table as a numeric matrix, at fit and afterwards."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastbag.data.arrays import MAX_ROWS, EncodedX, RawX, check_limit, slices
from fastbag.data.categorical import CategoricalFeatures, listed_columns, sparse_error
from fastbag.data.columns.cells import Cells
from fastbag.data.columns.column import EMPTY, ID, Column
from fastbag.data.columns.normalisation import text_form
from fastbag.data.columns.parse_options import ParseOptions
from fastbag.data.columns.reader import CellReader
from fastbag.data.derived import ColumnDifference, DerivedColumn, level_indices
from fastbag.data.frames import PaddedTable, Table, open_table
from fastbag.data.names import is_positional, match_names, no_column_error
from fastbag.data.one_row import as_single_record, encode_record
from fastbag.data.profile import Profile, evenly_spread_rows
from fastbag.kernels.layout import F64, I64, Array
from fastbag.text import join_names
from fastbag.warning import warn

_PLAIN_NUMBER = Column()
_MAX_NAMES_LISTED = 10
_BLOCK_ROWS = 4096
_MIN_REPORTED_CELLS = 5  # A few records may well lack a value or bring a new level.

NamedCells = Iterable[tuple[str | int, Cells]]  # Each column, with what messages call it.


class NewLevels(NamedTuple):
    """The share of some rows in which a column has a level that the model lacks, and a few such."""

    share: float
    examples: list[str]


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on, and how to encode new rows in the same way.

    A column is a column of the input. The features are the columns of the encoded matrix: first
    one for each input column, and then the derived ones.

    Attributes
    ----------
    n_columns
        The number of input columns.
    labels
        The column labels as text, whatever their type was, or None if X had none.
    columns
        How each column is encoded, by position. Plain numbers have no entry.
    named
        Whether all labels were strings, which scikit-learn requires of feature names.
    missing
        The markers of missing values that the user added to the usual ones.
    raw
        Whether text is passed on unencoded, to a base estimator that has its own encoder.
    derived
        The derived features.
    encoding
        The text encoding of the training file, unless that was Unicode.
    profile
        Statistics of the training columns. There are none for sparse X, nor in models from before
        release 0.3.0, which read 45% as 45.
    categorical
        The ascending positions of the columns that trees split on sets of their encoded values.
    """

    n_columns: int
    labels: tuple[str, ...] | None
    columns: dict[int, Column]
    named: bool = False
    missing: tuple[str, ...] = ()
    raw: bool = False
    derived: tuple[DerivedColumn, ...] = ()
    encoding: str = ""
    profile: Profile | None = field(default=None, compare=False)
    categorical: tuple[int, ...] = ()

    @classmethod
    def learn(
        cls, X: RawX, raw: bool = False, categories: CategoricalFeatures = None
    ) -> tuple["Schema", EncodedX]:
        """Infer the schema of training data. Return it and the encoded matrix.

        In the columns that `categories` lists, text is taken as it is, as in a categorical dtype.
        """
        table = open_table(X)
        check_limit(table.shape[0], MAX_ROWS, "rows")
        schema = cls(table.shape[1], _labels_of(table), {}, _is_named(table), raw=raw)
        if raw:
            return schema, table.raw_matrix()
        if (matrix := table.numeric_matrix(by_rows=True)) is not None:
            if isinstance(matrix, np.ndarray):
                empty = dict.fromkeys(_empty_columns(matrix), Column(EMPTY))
                schema = replace(schema, columns=empty, profile=Profile.from_matrix(matrix))
            return schema, matrix
        reader = schema.cell_reader(table)
        listed = set(listed_columns(categories, schema.n_columns, schema.labels))
        parsed = (
            reader.infer(name, cells.as_category() if position in listed else cells)
            for position, (name, cells) in enumerate(schema.named_cells(table))
        )
        schema, matrix = schema.learn_parsed(parsed, reader, np.empty(table.shape))
        for note in reader.notes:
            warn(f"fastbag {note}. A category is taken as it is.")
        return schema, matrix

    def learn_parsed(
        self, parsed: Iterable[tuple[Column, Cells]], reader: CellReader, out: Array
    ) -> tuple["Schema", Array]:
        """Return this schema with its columns and profile filled in, and the matrix `out` filled.

        `parsed` yields what `reader.infer` returned for each column. A column that did not show its
        decimal mark or date order gets the one that `reader` saw in the rest of the table.
        """
        # The missing markers have been applied. A second pass would take a parsed 100% for "1".
        encoder, columns = CellReader(lambda: (), ParseOptions()), []
        for position, (column, cells) in enumerate(parsed):
            out[:, position] = encoder.encode(self._shown_names[position], cells, column)
            columns.append(column)
        completed = _by_position(map(reader.with_table_format, columns))
        return replace(self, columns=completed, profile=Profile.from_matrix(out)), out

    @property
    def names(self) -> tuple[str, ...] | None:
        """The value of scikit-learn's `feature_names_in_`, or None if there is none."""
        return self.labels if self.named else None

    @property
    def n_features(self) -> int:
        return self.n_columns + len(self.derived)

    @property
    def _shown_names(self) -> Sequence[str | int]:
        """What messages call the columns: their labels, or else their positions."""
        return self.labels or range(self.n_columns)

    @cached_property
    def id_columns(self) -> list[int]:
        """The positions of the id columns, which no tree splits and X may lack."""
        return sorted(position for position, column in self.columns.items() if column.kind == ID)

    def categorical_mask(self, size: int) -> Array | None:
        """Return scikit-learn's `is_categorical_` for the first `size` features."""
        return np.isin(np.arange(size), self.categorical) if self.categorical else None

    def column(self, position: int) -> Column:
        return self.columns.get(position, _PLAIN_NUMBER)

    def feature_sources(self) -> I64:
        """Return, for each feature, the position of the input column that it comes from."""
        return np.append(np.arange(self.n_columns), np.array([d.source for d in self.derived], int))

    def differences(self) -> dict[int, ColumnDifference]:
        """Return the features that have a second input column, by their indices."""
        features = enumerate(self.derived, self.n_columns)
        return {index: d for index, d in features if isinstance(d, ColumnDifference)}

    def sum_by_column(self, by_feature: F64) -> F64:
        """Add up credits along the first axis, from features to input columns.

        The two columns of a difference get half of its credit each.
        """
        by_column, derived = by_feature[: self.n_columns].copy(), by_feature[self.n_columns :]
        for feature, credit in zip(self.derived, derived, strict=True):
            if isinstance(feature, ColumnDifference):
                by_column[[feature.source, feature.other]] += credit / 2
            else:
                by_column[feature.source] += credit
        return by_column

    def column_names(self) -> list[str]:
        """Return the label of each input column, or else "x0", "x1" and so on."""
        return list(self.labels or (f"x{position}" for position in range(self.n_columns)))

    def positions_of(self, columns: Sequence[Any]) -> list[int]:
        """Return the positions of input columns that a user gave by label or by position."""
        names, positions = self.column_names(), []
        matches = match_names(list(map(text_form, columns)), names)
        for column, match in zip(columns, matches, strict=True):
            is_position = isinstance(column, Integral) and -len(names) <= int(column) < len(names)
            if is_position and (self.named or match is None):
                match = int(column) % len(names)
            if match is None:
                raise no_column_error(text_form(column), names, "the model")
            positions.append(match)
        if len(set(positions)) < len(positions):
            [(position, _)] = Counter(positions).most_common(1)
            raise ValueError(f'The column "{names[position]}" is given more than once.')
        return positions

    def feature_names(self) -> list[str]:
        """Return a name for each feature, such as "date (time of week)" for a derived one."""
        inputs = self.column_names()
        names = list(inputs)
        for d in self.derived:
            if isinstance(d, ColumnDifference):
                sign = "-" if d.factor > 0 else "+"
                names.append(f"{inputs[d.source]} {sign} {abs(d.factor):g} * {inputs[d.other]}")
            else:
                names.append(f"{inputs[d.source]} ({d.meaning})")
        return names

    def take(self, positions: list[int]) -> "Schema":
        """Return the schema of a subset of the features, without labels.

        A derived feature cannot be computed without its source. So if this schema has any, the
        result expects features that are already encoded.
        """
        categorical = tuple(np.flatnonzero(np.isin(positions, self.categorical)).tolist())
        if self.derived:
            return Schema(len(positions), None, {}, categorical=categorical)
        profile = self.profile
        profile = profile and Profile(profile.missing[positions], profile.in_points[positions])
        subset = replace(self, n_columns=len(positions), labels=None, named=False, profile=profile)
        columns = _by_position(map(self.column, positions))
        return replace(subset, columns=columns, categorical=categorical)

    def without_derived(self, X: EncodedX) -> EncodedX:
        """Return an encoded matrix without its derived features."""
        return X if X.shape[1] == self.n_columns else X[:, : self.n_columns]

    def with_derived(self, X: EncodedX, folds: I64 | None = None) -> EncodedX:
        """Return an encoded matrix's input columns, followed by this schema's derived features.

        For training rows, `folds` gives each row's fold, so that its target means leave it out.
        """
        if not self.derived:
            return self.without_derived(X)
        X = X if isinstance(X, np.ndarray) else X.toarray()
        matrix = np.empty_like(X, np.float64, shape=(len(X), self.n_features))  # In the order of X.
        matrix[:, : self.n_columns] = self.without_derived(X)
        for position, feature in enumerate(self.derived, self.n_columns):
            if isinstance(feature, ColumnDifference):
                matrix[:, position] = feature.values(matrix)
            else:
                source = feature.source
                matrix[:, position] = feature.values(X[:, source], self.column(source), folds)
        return matrix

    def recode(self, X: EncodedX, source: "Schema") -> EncodedX:
        """Return the input columns of a matrix that `source` encoded, in this schema's level codes.

        A level that this schema lacks becomes NaN.
        """
        categorical = {k: old for k, old in source.columns.items() if old.levels}
        changed = {k: old for k, old in categorical.items() if old.levels != self.column(k).levels}
        X = np.array(self.without_derived(X), np.float64) if changed else self.without_derived(X)
        for position, old in changed.items():
            code_of = self.column(position).index.exact
            codes = np.array([*(code_of.get(level, np.nan) for level in old.levels), np.nan])
            X[:, position] = codes[level_indices(X[:, position], old)]
        return X

    def encode(
        self, X: RawX, owner: str | None, for_trees: bool = False, n_jobs: int | None = 1
    ) -> EncodedX:
        """Return new rows as a matrix of the model's features.

        `owner` names the estimator in messages. A single tree passes None, and gives no warnings.

        `for_trees` says that the matrix is for one prediction by compiled trees. A frame then stays
        column-major, which is faster both to encode and to traverse. Other estimators may round
        differently with it, and a fit would have to transpose it.
        """
        matrix, reader = self.read(X, owner, for_trees, n_jobs)
        may_have_nan = isinstance(matrix, np.ndarray) and matrix.dtype.kind == "f" and not self.raw
        if owner and may_have_nan and len(matrix) >= _MIN_REPORTED_CELLS:
            is_nan = np.isnan(evenly_spread_rows(matrix)[:, : self.n_columns])
            if is_nan.any():
                for text in self.drift_warnings(is_nan.mean(axis=0), len(matrix), reader):
                    warn(text)
        return matrix

    def new_levels(self, reader: CellReader | None, n_rows: int) -> dict[int, NewLevels]:
        """Return the new levels that a reader met in this many rows, by column position."""
        if reader is None:
            return {}
        counts, examples = reader.new_level_counts, reader.new_level_examples
        names = {position: self._shown_names[position] for position in sorted(self.columns)}
        return {
            k: NewLevels(counts[n] / n_rows, examples[n]) for k, n in names.items() if counts[n]
        }

    def drift_warnings(self, missing: F64, n_rows: int, reader: CellReader | None) -> Iterator[str]:
        """Yield a warning for each column whose share of `missing` cells is far above that at fit.

        New levels are encoded as missing too. `reader` has counted them, so that the warning can
        name the main cause.
        """
        expected = self.profile.missing if self.profile else np.zeros(self.n_columns)
        has_drifted = (missing - expected > 1 / 2) & (missing * n_rows >= _MIN_REPORTED_CELLS)
        for position in np.flatnonzero(has_drifted).tolist():
            column, name = self.column(position), self._shown_names[position]
            if reader and 2 * reader.new_level_counts[name] > missing[position] * n_rows:
                examples = ", ".join(f'"{level}"' for level in reader.new_level_examples[name])
                drift = f'Most cells of column "{name}" are new levels, such as {examples}'
                at_fit = f'At fit it held levels such as "{column.levels[0]}"'
                yield f"{drift}, and count as missing. {at_fit}."
            elif self.profile and column.kind not in (EMPTY, ID):
                drift = f'{missing[position]:.0%} of the cells of column "{name}" are missing'
                yield f"{drift}, against {expected[position]:.0%} at fit."

    def read(
        self, X: RawX, owner: str | None, for_trees: bool = False, n_jobs: int | None = 1
    ) -> tuple[EncodedX, CellReader | None]:
        """Return the matrix of `encode` without its warnings, and any reader that parsed cells.

        A float array and a single record have fast paths, since the general one takes longer than
        the prediction of one row.
        """
        if type(X) is np.ndarray and X.shape[1:] == (self.n_columns,) and len(X):
            is_encoded = X.dtype.kind == "f" and self._keeps_numbers and not self.named
            if is_encoded:
                return self.with_derived(X), None
        record = as_single_record(X) if self.named and not (self.raw or self.missing) else None
        if record and (floats := encode_record(record, self._columns_by_label)):
            return self.with_derived(np.array([floats], np.float64)), None
        if self.categorical and sparse.issparse(X):
            raise sparse_error()
        table = self.select(X, owner)
        if self.raw:
            return table.raw_matrix(), None
        if self._keeps_numbers:
            matrix = table.numbers_for_trees() if for_trees else table.numeric_matrix(by_rows=False)
            if matrix is not None:
                return self.with_derived(matrix), None
        reader = self.cell_reader(table)
        columns = zip(self._shown_names, table.columns_on_threads(n_jobs), strict=True)
        return self.encode_cells(reader, columns, table.shape[0], for_trees), reader

    @cached_property
    def _keeps_numbers(self) -> bool:
        """Whether numeric X can go to the trees as it is, with no check of its cells."""
        columns = self.columns.values()
        return not (self.missing or any(c.changes_numbers or c.largest_percentage for c in columns))

    @cached_property
    def _columns_by_label(self) -> dict[str, Column]:
        return {name: self.column(position) for position, name in enumerate(self.labels or ())}

    def encode_cells(
        self, reader: CellReader, columns: NamedCells, n_rows: int, column_major: bool = False
    ) -> F64:
        """Return the matrix of features, from the cells of the model's columns in their order."""
        matrix = np.empty((n_rows, self.n_columns), order="F" if column_major else "C")
        for position, (name, cells) in enumerate(columns):
            in_points = self.profile is None or bool(self.profile.in_points[position])
            matrix[:, position] = reader.encode(name, cells, self.column(position), in_points)
        return self.with_derived(matrix)

    def named_cells(self, table: Table) -> NamedCells:
        """Return the name and the cells of each column of a table that `select` returned."""
        return zip(self._shown_names, table.columns(), strict=True)

    def cell_reader(self, table: Table) -> CellReader:
        """Return a reader for such a table, which knows the formats of the training data."""
        options = ParseOptions(missing=self.missing)
        return CellReader(lambda: self.named_cells(table), options, self.columns.values())

    def select(self, X: RawX, owner: str | None) -> Table:
        """Return the model's columns of X in their order, without parsing their cells.

        They are matched by label if possible, and otherwise by position. An id column that X lacks
        is filled with missing values.
        """
        table = open_table(X, self.labels or ())
        if (matched := self._match_labels(table)) is not None:
            return matched
        # These messages are scikit-learn's, whose estimator checks look for them.
        if owner and self.names and not all(map(is_positional, self.names)):
            warn(f"X does not have valid feature names, but {owner} was fitted with feature names")
        elif owner and _is_named(table) and not self.named:
            warn(f"X has feature names, but {owner} was fitted without feature names")
        if table.shape[1] not in (self.n_columns, self.n_columns - len(self.id_columns)):
            expected = f"{owner or 'the tree'} is expecting {self.n_columns} features as input"
            raise ValueError(f"X has {table.shape[1]} features, but {expected}.")
        return table if table.shape[1] == self.n_columns else PaddedTable(table, self.id_columns)

    def _match_labels(self, table: Table) -> Table | None:
        """Return the model's columns by label, or None if they can only be taken by position.

        An absent column is an error if the labels are comparable: if both sets or neither are all
        strings, or if some match those of a model whose labels were not. The labels 0, 1, 2 and so
        on are what a frame gets from an array, and so say nothing about its columns.
        """
        labels, named = _labels_of(table), _is_named(table)
        if not (labels and self.labels):
            return None
        if labels == self.labels:
            return table
        positions = match_names(self.labels, labels)
        matched = [position for position in positions if position is not None]
        unmatched = [k for k, position in enumerate(positions) if position is None]
        absent = [repr(self.labels[k]) for k in unmatched if k not in self.id_columns]
        if matched and not absent:
            return PaddedTable(table.take(matched), unmatched) if unmatched else table.take(matched)
        are_default = table.labels == list(range(len(labels)))
        if absent and not are_default and (named == self.named or (matched and not self.named)):
            lacking = join_names(absent, _MAX_NAMES_LISTED)
            raise ValueError(f"X lacks columns that the model was fitted on: {lacking}.")
        return None


def _by_position(columns: Iterable[Column]) -> dict[int, Column]:
    """Return the value of `Schema.columns`, which leaves out plain numbers."""
    return {position: column for position, column in enumerate(columns) if column != _PLAIN_NUMBER}


def _labels_of(table: Table) -> tuple[str, ...] | None:
    """Return the column labels as text, or None if the table has none."""
    if table.labels is None:
        return None
    labels = tuple(map(text_form, table.labels))
    if len(set(labels)) < len(labels):
        raise ValueError("X has columns whose labels differ only in their type. Rename them.")
    return labels


def _is_named(table: Table) -> bool:
    return table.labels is not None and all(isinstance(label, str) for label in table.labels)


def _empty_columns(matrix: Array) -> list[int]:
    """Return the columns that hold only NaN. The first row rules out most, so this is cheap."""
    empty = np.flatnonzero(np.isnan(matrix[0]))
    for rows in slices(len(matrix), _BLOCK_ROWS):
        empty = empty[np.isnan(matrix[rows, empty]).all(axis=0)]
    return empty.tolist()
