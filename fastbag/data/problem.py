"""Read a table file as a supervised learning problem, for the commands that train.

The features are parsed once, and go straight from their cells into a `Dataset`. Its schema keeps
the file's conventions, such as the decimal mark, so that a saved model reads later files alike.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from fastbag.data.arrays import MAX_ROWS, check_limit
from fastbag.data.columns.cells import Cells
from fastbag.data.columns.column import DURATION, EMPTY, NUMBER, TEXT, TIME
from fastbag.data.dataset import Dataset
from fastbag.data.features import Features
from fastbag.data.names import find_column, find_columns, label_key
from fastbag.data.outputs import Outputs
from fastbag.data.schema import Schema
from fastbag.data.table_parser import ParsedColumn, TableParser, to_series
from fastbag.data.tables.index_columns import find_non_data_columns
from fastbag.data.tables.source import TableSource
from fastbag.kernels.layout import F64, I64, Array
from fastbag.warning import warn

_MAX_CLASS_LIKE_VALUES = 12
_MANY_CLASSES = 20  # More classes than this must average two rows each.


@dataclass(frozen=True)
class ColumnRoles:
    """The command-line options about columns, which are given by name or by position from 0."""

    target: str | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    task: str | None = None
    group: str | None = None
    order_by: str | None = None


@dataclass(frozen=True)
class Problem:
    """A training set, and what the commands report about where it came from."""

    name: str
    dataset: Dataset
    target: str
    build_frame: Callable[[], pl.DataFrame]  # For `X`.
    groups: Array | None = None  # Each row's label in the group column.
    dropped_rows: int = 0  # For lack of a target.
    notes: Sequence[str] = ()  # What the reader left out or changed.
    may_be_classes: bool = False  # Regression was inferred, but the target is a few integers.

    @classmethod
    def regression(cls, name: str, X: pl.DataFrame, y: F64, target: str) -> "Problem":
        """Return a regression problem for data that comes from no file."""
        dataset = Dataset(Features(*Schema.learn(X)), Outputs(1), y[:, None])
        return cls(name, dataset, target, lambda: X)

    @cached_property
    def X(self) -> pl.DataFrame:
        """The features as a frame of numbers, times and categories, which is built on first use.

        Only a sweep needs it, to learn the levels from each split's training rows. Checkpoints are
        named after its digest, so its contents and dtypes must not change between releases.
        """
        return self.build_frame()

    @property
    def y(self) -> Array:
        return self.dataset.y[:, 0]

    @property
    def task(self) -> str:
        return "classification" if self.dataset.outputs.classes else "regression"

    def column_kinds(self) -> dict[str, str]:
        """Return "number", "time" or "text" for each feature column, by name."""
        schema, shown_as = self.dataset.schema, {DURATION: TIME, EMPTY: NUMBER}
        kinds = {name: schema.column(k).kind for k, name in enumerate(schema.labels or ())}
        return {name: shown_as.get(kind, kind) for name, kind in kinds.items()}


def read_problem(source: TableSource, roles: ColumnRoles) -> Problem:
    """Read a file into memory, without its index columns and the rows whose target is missing."""
    table = source.open()
    parser, names = TableParser(table), table.names
    categorical = find_columns(roles.categorical, names, table.name)
    wanted = roles.target, roles.group, roles.order_by
    target, group, order_by = (find_column(w, names, table.name) if w else None for w in wanted)
    non_data = find_non_data_columns(table, parser.series)
    non_data = {name: note for name, note in non_data.items() if name not in (target, *categorical)}
    dropped = {*find_columns(roles.drop, names, table.name), *non_data}
    kept = [name for name in names if name not in dropped]
    target = target or (kept or names)[-1]
    feature_names = [name for name in kept if name not in (target, group)]
    if not feature_names:
        raise ValueError(f'{table.name} has no column to predict "{target}" from.')

    y = _read_target(parser, target, roles.task, target in categorical)
    rows = np.flatnonzero(y.is_not_null().to_numpy())
    if len(rows) < 2:
        raise ValueError(f'Column "{target}" has {len(rows)} values, too few to learn from.')
    check_limit(len(rows), MAX_ROWS, "rows")
    parser.select_rows(rows)
    if order_by:
        rows = rows[_sorting_order(parser, order_by)]
        parser.select_rows(rows)
    parsed = {name: parser.parse_feature(name, name in categorical) for name in feature_names}
    groups = parser.require_all(group, parser.parse_levels(group), "Grouping") if group else None

    targets, is_regression = y.gather(rows).to_numpy()[:, None], y.dtype.is_float()
    outputs = Outputs.learn(targets, not is_regression, (target,))
    notes = [*table.notes, *filter(None, non_data.values()), *parser.reader.notes]
    return Problem(
        name=table.name,
        dataset=Dataset(_encode_features(parsed, parser), outputs, targets),
        target=target,
        build_frame=lambda: pl.DataFrame({name: p.to_series() for name, p in parsed.items()}),
        groups=groups,
        dropped_rows=len(y) - len(rows),
        notes=list(dict.fromkeys(notes)),
        may_be_classes=roles.task is None and is_regression and _is_class_like(y),
    )


def _sorting_order(parser: TableParser, name: str) -> I64:
    """Return the permutation that sorts the selected rows by a column."""
    parsed = parser.parse(name)
    keys = parser.require_all(name, parsed, "--order-by")
    if parsed.column.kind == TEXT:
        raise ValueError(f'--order-by needs numbers or dates, but "{name}" holds text.')
    return np.argsort(keys, kind="stable")


def _encode_features(parsed: dict[str, ParsedColumn], parser: TableParser) -> Features:
    """Return the matrix and its schema. If all columns are float32, the matrix is too."""
    missing, encoding = parser.table.options.missing, parser.table.encoding
    schema = Schema(len(parsed), tuple(parsed), {}, named=True, missing=missing, encoding=encoding)
    columns = [(feature.column, feature.cells) for feature in parsed.values()]
    all_float32 = all(cells.values.dtype == np.float32 for _, cells in columns)
    matrix = np.empty((len(parser.lines), len(parsed)), np.float32 if all_float32 else float)
    return Features(*schema.learn_parsed(columns, parser.reader, matrix))


def _read_target(
    parser: TableParser, name: str, task: str | None, is_categorical: bool
) -> pl.Series:
    """Return the target: floats for regression, and integers or text for classification.

    Without a `task`, it is classification if the target is text or has only two values.
    """
    if task == "regression":
        return to_series(parser.parse_numbers(name)).cast(pl.Float64).fill_nan(None)
    cells = None
    if task is None and not is_categorical:
        parsed = parser.parse(name)
        if parsed.column.kind in (TIME, DURATION):
            raise ValueError(f'Column "{name}" holds no numbers, so it cannot be the target here.')
        if parsed.column.kind != TEXT:
            y = parsed.to_series().cast(pl.Float64).fill_nan(None)
            if y.drop_nulls().n_unique() > 2 or parsed.column.kind == EMPTY:
                return y
            # The labels keep the file's text, but a cell that is missing as a number stays so.
            cells = Cells.from_series(parser.series(name).set(y.is_null(), None))
    cells = parser.parse_labels(name, cells)
    if not is_categorical:
        cells = parser.reader.infer_levels(name, cells)[1]
    labels = to_series(cells).cast(pl.String)
    _check_labels(name, labels.drop_nulls().unique().sort().to_list(), len(labels))
    integers = labels.cast(pl.Int64, strict=False)
    return integers if integers.cast(pl.String).equals(labels) else labels


def _is_class_like(y: pl.Series) -> bool:
    """Return whether a numeric target is a few integers that recur, as class labels would be."""
    values = y.drop_nulls().unique().to_numpy()
    return len(values) <= min(_MAX_CLASS_LIKE_VALUES, len(y) / 2) and not (values % 1).any()


def _check_labels(name: str, labels: list[str], n_rows: int) -> None:
    """Raise if there is one class or far too many. Warn of labels such as ">50K" and ">50K."."""
    if len(labels) == 1 or len(labels) > max(n_rows / 2, _MANY_CLASSES):
        raise ValueError(
            f'Column "{name}" has {len(labels)} classes in {n_rows} rows, so there is nothing to '
            "learn. Choose another with --target."
        )
    stems = {label: label_key(label) for label in labels if len(label) > 1}
    counts = Counter(stems.values())
    if alike := [label for label, stem in stems.items() if counts[stem] > 1]:
        warn(f"These labels are spelled alike, but are separate classes: {alike}")
