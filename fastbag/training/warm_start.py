"""Let a warm start learn the levels that its rows bring, while earlier trees keep their splits."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastbag.data.columns.cells import Cells, objects
from fastbag.data.columns.column import EMPTY, TEXT, Column
from fastbag.data.columns.kinds import SPELLED, fits
from fastbag.data.columns.reader import CellReader
from fastbag.data.columns.spelling import name_of
from fastbag.data.columns.text import as_level_values
from fastbag.data.columns.zones import to_local
from fastbag.data.dataset import Dataset
from fastbag.data.derived import Derived, LevelMeans
from fastbag.data.schema import Schema
from fastbag.kernels.layout import I64, Array
from fastbag.model.fitted import FittedModel


def with_levels_of(X: Any, model: FittedModel, fill_empty: bool) -> Schema:
    """Return the model's schema with every level of X, and without derived columns if it grew."""
    schema = model.schema
    if not any(column.kind in (TEXT, EMPTY) for column in schema.columns.values()):
        return schema
    table, columns = schema.select(X, None), dict(schema.columns)
    if table.numbers(by_rows=False) is not None and all(c.kind == EMPTY for c in columns.values()):
        return schema  # An empty column takes plain numbers as it is.
    reader = schema.reader(table)
    for position, (name, cells) in enumerate(schema.named_cells(table)):
        column = schema.column(position)
        if column.kind == EMPTY and fill_empty:
            columns[position] = reader.learn(name, cells)[0]
        elif column.kind == TEXT:
            columns[position] = _extended(reader, name, cells, column, model.forest is not None)
    return schema if columns == schema.columns else replace(schema, columns=columns, derived=())


def _extended(
    reader: CellReader, name: Any, cells: Cells, column: Column, can_renumber: bool
) -> Column:
    new = reader.codes(name, cells, column)[1]
    if not len(new.present()):
        return column
    if column.level_kind:  # Named by their values, as a category of those would name them.
        values = as_level_values(name, new, column, reader.values)
        if np.array_equal(values.missing, new.missing):
            new = values.holding(objects(_names(values.present(), column)))._replace(
                categorical=True
            )
    learned = reader.learn(name, new) if new.categorical else reader.learn_text(name, new)
    levels = tuple(dict.fromkeys([*column.levels, *learned[0].levels]))
    if not column.ordered:
        return replace(column, levels=levels)
    in_order = _in_order(levels, column, cells)
    keeps_order = [level for level in in_order if level in column.index.exact] == [*column.levels]
    if keeps_order and (can_renumber or in_order[: len(column.levels)] == column.levels):
        return replace(column, levels=in_order)
    return replace(column, levels=levels, ordered=False)


def _names(values: Array, column: Column) -> list[Any]:
    if values.dtype.kind not in "mM":
        return values.tolist()
    if column.zone:
        return to_local(values, column.zone)
    return values.astype(f"{values.dtype.kind}8[us]").tolist()


def _in_order(levels: tuple[str, ...], column: Column, cells: Cells) -> tuple[str, ...]:
    """Return the levels in the order of the category or of their values, or () if there is none."""
    places = {name_of(level): at for at, level in enumerate(cells.order or ())}
    if set(levels) <= places.keys():
        return tuple(sorted(levels, key=places.__getitem__))
    if not column.level_kind:
        return ()
    for values in SPELLED[column.level_kind].read([*levels], "", column.zone).values():
        if fits(values).all():
            return tuple(levels[at] for at in np.argsort(values, kind="stable"))
    return ()


def learn_levels(
    previous: FittedModel, dataset: Dataset, common: Schema
) -> tuple[FittedModel, Dataset]:
    """Return the model and the rows under one schema, with the new levels that are `common`."""
    old, columns, forest = previous.schema, dict(dataset.schema.columns), previous.forest
    for position, column in dataset.schema.columns.items():
        before, kept = old.column(position), common.column(position)
        if before.kind == EMPTY and column.kind != EMPTY:
            columns[position] = kept
        elif column.kind == TEXT:
            wanted = {*before.levels, *kept.levels}
            levels = tuple(level for level in column.levels if level in wanted)
            columns[position] = (
                replace(column, levels=levels) if levels != before.levels else before
            )
            codes = _codes_of(before, columns[position])
            if forest is not None and codes[-1] >= len(codes):
                forest = forest.with_codes(position, codes)
    derived = tuple(_with_room(own, old, columns[own.source]) for own in old.derived)
    schema = replace(old, columns=columns, derived=derived)
    inputs = replace(schema, derived=())
    dataset = dataset.with_features(inputs, inputs.recode(dataset.X, dataset.schema))
    return replace(previous, schema=schema, members=forest or previous.members), dataset


def _codes_of(before: Column, after: Column) -> I64:
    return np.array([after.index.exact[level] for level in before.levels], np.int64)


def _with_room(derived: Derived, old: Schema, column: Column) -> Derived:
    """Give a table of means a NaN for each new level, which `continuing` fills in."""
    if not isinstance(derived, LevelMeans):
        return derived
    table = np.full((len(derived.table), len(column.levels) + 1), np.nan)
    table[:, np.append(_codes_of(old.column(derived.source), column), -1)] = derived.table
    return replace(derived, table=table)


def continuing(dataset: Dataset, previous: FittedModel) -> tuple[FittedModel, Dataset]:
    """Return the model, and rows that are derived afresh, both under the schema that predicts."""
    old, new = ([(c.source, type(c)) for c in s.derived] for s in (previous.schema, dataset.schema))
    if old != new:
        raise ValueError("A warm start cannot change the columns that derive adds. Fit afresh.")
    if not old:
        return previous, dataset
    derived = tuple(map(_filled, previous.schema.derived, dataset.schema.derived))
    schema = replace(previous.schema, derived=derived)
    return replace(previous, schema=schema), dataset.with_features(schema, dataset.X)


def _filled(kept: Derived, fresh: Derived) -> Derived:
    if isinstance(kept, LevelMeans) and isinstance(fresh, LevelMeans):
        return replace(kept, table=np.where(np.isnan(kept.table), fresh.table, kept.table))
    return kept
