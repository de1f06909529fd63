"""Let a warm start learn the new levels in its rows, while the earlier trees keep their splits.

There are three steps. `with_levels_of` extends the schema so that the new rows can be encoded
without loss. `learn_levels` keeps those new levels that are not ids, and updates the earlier trees
if codes had to move. `align_derived_columns` then merges the old and the new target means.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from fastbag.data.arrays import RawX, as_matrix
from fastbag.data.columns.cells import Cells, object_array
from fastbag.data.columns.column import EMPTY, TEXT, Column
from fastbag.data.columns.formats import PARSERS, is_valid
from fastbag.data.columns.normalisation import text_form
from fastbag.data.columns.reader import CellReader
from fastbag.data.columns.text import parse_like_levels
from fastbag.data.columns.zones import to_local
from fastbag.data.dataset import Dataset
from fastbag.data.derived import ColumnDifference, DerivedColumn, TargetMeans
from fastbag.data.schema import Schema
from fastbag.kernels.layout import I64, Array
from fastbag.model.fitted import FittedModel


def with_levels_of(X: RawX, model: FittedModel, fill_empty: bool) -> Schema:
    """Return the model's schema, extended by every level in X.

    With `fill_empty`, columns that were empty so far are learned afresh. A schema that changed has
    no derived columns.
    """
    schema = model.schema
    if not any(column.kind in (TEXT, EMPTY) for column in schema.columns.values()):
        return schema
    table, columns = schema.select(X, None), dict(schema.columns)
    are_all_empty = all(column.kind == EMPTY for column in columns.values())
    if are_all_empty and table.numeric_matrix(by_rows=False) is not None:
        return schema  # An empty column already accepts plain numbers.
    reader = schema.cell_reader(table)
    for position, (name, cells) in enumerate(schema.named_cells(table)):
        column = schema.column(position)
        if column.kind == EMPTY and fill_empty:
            columns[position] = reader.infer(name, cells)[0]
        elif column.kind == TEXT:
            columns[position] = _extended(reader, name, cells, column, model.forest is not None)
    return schema if columns == schema.columns else replace(schema, columns=columns, derived=())


def _extended(
    reader: CellReader, name: Any, cells: Cells, column: Column, can_renumber: bool
) -> Column:
    """Return a text column with the new levels of these cells.

    New levels go at the end, except in an ordered column, where they take their place in the order.
    That may change old codes, which only compiled trees can follow (`can_renumber`). If the order
    cannot be kept, the column becomes unordered.
    """
    new = reader.codes(name, cells, column)[1]
    if not len(new.present()):
        return column
    if column.level_kind:  # Levels that are numbers or times get the canonical text of their value.
        values = parse_like_levels(name, new, column, reader.parse)
        if np.array_equal(values.missing, new.missing):
            names = object_array(_as_python_values(values.present(), column))
            new = values.with_values(names)._replace(categorical=True)
    learned = reader.infer(name, new) if new.categorical else reader.infer_levels(name, new)
    levels = tuple(dict.fromkeys([*column.levels, *learned[0].levels]))
    if not column.ordered:
        return replace(column, levels=levels)
    ordered = _in_order(levels, column, cells)
    keeps_order = tuple(level for level in ordered if level in column.index.exact) == column.levels
    if keeps_order and (can_renumber or ordered[: len(column.levels)] == column.levels):
        return replace(column, levels=ordered)
    return replace(column, levels=levels, ordered=False)


def _as_python_values(values: Array, column: Column) -> list[Any]:
    if values.dtype.kind not in "mM":
        return values.tolist()
    if column.zone:
        return to_local(values, column.zone)
    return values.astype(f"{values.dtype.kind}8[us]").tolist()


def _in_order(levels: tuple[str, ...], column: Column, cells: Cells) -> tuple[str, ...]:
    """Sort levels by the category's order, or else by their values. Return () if neither exists."""
    positions = {text_form(level): position for position, level in enumerate(cells.order or ())}
    if set(levels) <= positions.keys():
        return tuple(sorted(levels, key=positions.__getitem__))
    if not column.level_kind:
        return ()
    for values in PARSERS[column.level_kind].parse(list(levels), "", column.zone).values():
        if is_valid(values).all():
            return tuple(levels[index] for index in np.argsort(values, kind="stable"))
    return ()


def learn_levels(
    previous: FittedModel, dataset: Dataset, common: Schema
) -> tuple[FittedModel, Dataset]:
    """Return the model and the new rows under one schema.

    That schema has the model's levels, and those of the dataset's that `common` also has.
    """
    old, columns, forest = previous.schema, dict(dataset.schema.columns), previous.forest
    for position, column in dataset.schema.columns.items():
        before, kept = old.column(position), common.column(position)
        if before.kind == EMPTY and column.kind != EMPTY:
            columns[position] = kept
        elif column.kind == TEXT:
            wanted = {*before.levels, *kept.levels}
            levels = tuple(level for level in column.levels if level in wanted)
            is_unchanged = levels == before.levels
            columns[position] = before if is_unchanged else replace(column, levels=levels)
            codes = _new_codes(before, columns[position])
            if forest is not None and codes[-1] >= len(codes):  # Some code has moved.
                forest = forest.recode_feature(position, codes)
    derived = tuple(_with_new_levels(column, old, columns) for column in old.derived)
    schema = replace(old, columns=columns, derived=derived)
    inputs = replace(schema, derived=())
    dataset = dataset.with_features(inputs, inputs.recode(dataset.X, dataset.schema))
    return replace(previous, schema=schema, members=forest or previous.members), dataset


def _new_codes(before: Column, after: Column) -> I64:
    return np.array([after.index.exact[level] for level in before.levels], np.int64)


def _with_new_levels(
    derived: DerivedColumn, old: Schema, columns: dict[int, Column]
) -> DerivedColumn:
    """Give each new level a target mean of NaN, for `align_derived_columns` to fill."""
    if not isinstance(derived, TargetMeans):
        return derived
    column = columns[derived.source]
    table = np.full((len(derived.table), len(column.levels) + 1), np.nan)
    table[:, np.append(_new_codes(old.column(derived.source), column), -1)] = derived.table
    return replace(derived, table=table)


def align_derived_columns(previous: FittedModel, dataset: Dataset) -> tuple[FittedModel, Dataset]:
    """Return the model and the new rows under the schema that will be used for prediction.

    The new rows keep their own cross-fitted target means. The schema keeps the earlier means, which
    the earlier trees depend on, and adds those of new levels. It also keeps the earlier
    differences, whichever pairs the new rows would have chosen.
    """
    old, new = (
        [column for column in schema.derived if not isinstance(column, ColumnDifference)]
        for schema in (previous.schema, dataset.schema)
    )
    differences = previous.schema.differences()
    adds_differences = dataset.schema.differences() and not differences
    if adds_differences or [(c.source, type(c)) for c in old] != [(c.source, type(c)) for c in new]:
        raise ValueError("A warm start cannot change the columns that derive adds. Fit afresh.")
    if not previous.schema.derived:
        return previous, dataset
    derived = (*map(_fill_new_levels, old, new), *differences.values())
    schema, X = replace(previous.schema, derived=derived), dataset.X
    if differences:
        X = np.asarray(as_matrix(X[:, : schema.n_columns + len(new)]), np.float64)
        X = np.column_stack([X, *(difference.values(X) for difference in differences.values())])
    return replace(previous, schema=schema), dataset.with_features(schema, X)


def _fill_new_levels(old: DerivedColumn, new: DerivedColumn) -> DerivedColumn:
    if isinstance(old, TargetMeans) and isinstance(new, TargetMeans):
        return replace(old, table=np.where(np.isnan(old.table), new.table, old.table))
    return old
