"""Keep the codes of rare levels from telling trees what a new row's level could not.

A new level counts as missing. A training row whose level no other row has still has a code, and
that code lies next to those that are spelled alike. In a sorted table, it gives the target away.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from fastbag.data.columns.column import EMPTY, ID, NUMBER, TEXT, Column
from fastbag.data.dataset import Dataset
from fastbag.data.derived import level_numbers
from fastbag.data.names import is_numeric_id
from fastbag.data.schema import Schema
from fastbag.evaluation.duplicates import find_duplicates
from fastbag.kernels.layout import F64, I64
from fastbag.text import listed
from fastbag.warning import warn

_MANY_SINGLETONS = 20  # A singleton is a level that only one row, or one group, has.
# By the Good-Turing estimate, new rows have a level that was seen once about as often as training
# rows have one that was seen twice. Below this ratio to the singletons' own rows, they are ids.
_ID_RECURRENCE = 0.2
_FEWEST_BESIDE_IDS = 3  # Ids that repeat by accident are no levels either.
_MOST_ROWS_PER_ID = 20  # Only columns with fewer make it worth looking for duplicate rows.


def with_common_levels(dataset: Dataset, rows: I64, groups: I64 | None) -> Dataset:
    """Return the dataset with the levels of these rows, and without those that are ids."""
    schema, changed, profile = dataset.schema, {}, dataset.schema.profile
    texts = {at: column for at, column in schema.columns.items() if column.kind == TEXT}
    many = max(_MANY_SINGLETONS, len(rows) / _MOST_ROWS_PER_ID)
    if groups is None and any(many <= len(column.levels) < len(rows) for column in texts.values()):
        groups = find_duplicates(dataset, rows)
    for position, column in texts.items():
        n_rows, n_groups = _count_levels(dataset.X[:, position], column, rows, groups)
        if (common := _common_levels(column, n_rows, n_groups)) != column:
            changed[position] = common
        if profile and np.count_nonzero(n_groups == 1) >= _MANY_SINGLETONS:
            # New rows will bring new levels about as often as these rows have rare ones.
            missing = profile.missing.copy()
            missing[position] = 1 - n_rows[n_groups >= _FEWEST_BESIDE_IDS].sum() / len(rows)
            profile = replace(profile, missing=missing)
    if not changed and profile is schema.profile:
        return dataset
    common_schema = replace(schema, columns=schema.columns | changed, profile=profile)
    return dataset.with_features(common_schema, common_schema.recode(dataset.X, schema))


def without_numeric_ids(dataset: Dataset) -> Dataset:
    """The plain estimators do not call it, since they split any numbers as scikit-learn's do."""
    schema = dataset.schema
    ids = {
        position: Column(ID)
        for position, name in enumerate(() if dataset.is_sparse else schema.names or ())
        if schema.column(position).kind == NUMBER and is_numeric_id(name, dataset.X[:, position])
    }
    if not ids:
        return dataset
    X = np.array(dataset.X, np.float64)
    X[:, list(ids)] = np.nan
    return dataset.with_features(replace(schema, columns=schema.columns | ids), X)


def without_singletons(dataset: Dataset, rows: I64, groups: I64 | None) -> Any:
    """Return the inputs with each singleton missing, as it would be for a new row.

    It returns None if there is none.
    """
    X = None
    for position, column in dataset.schema.columns.items():
        if column.kind != TEXT:
            continue
        cells = dataset.X[:, position]
        is_singleton = _count_levels(cells, column, rows, groups)[1] == 1
        if is_singleton.any():
            X = np.array(dataset.schema.inputs(dataset.X)) if X is None else X
            X[np.append(is_singleton, False)[level_numbers(cells, column)], position] = np.nan
    return X


def note_ids(schema: Schema) -> None:
    if schema.ids:
        names = listed([f'"{schema.feature_names()[position]}"' for position in schema.ids])
        warn(
            f"fastbag left out the id column{'s' * (len(schema.ids) > 1)} {names}, whose values "
            "new rows will not share. Predictions do not need it."
        )


def _count_levels(cells: F64, column: Column, rows: I64, groups: I64 | None) -> tuple[I64, I64]:
    """Return how many of the rows have each level, and how many groups."""
    size = len(column.levels) + 1  # The last is for missing cells.
    levels = level_numbers(cells[rows], column)
    n_rows = np.bincount(levels, minlength=size)[:-1]
    if groups is None:
        return n_rows, n_rows
    return n_rows, np.bincount(np.unique(groups[rows] * size + levels) % size, minlength=size)[:-1]


def _common_levels(column: Column, n_rows: I64, n_groups: I64) -> Column:
    has_many_singletons = np.count_nonzero(n_groups == 1) >= _MANY_SINGLETONS
    recur = n_rows[n_groups == 2].sum() >= _ID_RECURRENCE * n_rows[n_groups == 1].sum()
    has_ids = has_many_singletons and not recur
    kept = np.flatnonzero(n_groups >= (_FEWEST_BESIDE_IDS if has_ids else 1))
    if not len(kept):
        return Column(ID if has_ids else EMPTY)
    is_in_order = len(kept) == len(n_rows) and (np.diff(n_rows) <= 0).all()
    if not column.ordered and (has_many_singletons or not is_in_order):
        kept = np.array(sorted(kept, key=column.levels.__getitem__))
        if has_many_singletons:  # Or trees would lean on a spelling that new levels do not have.
            kept = np.random.default_rng(0).permutation(kept)
        kept = kept[np.argsort(-n_rows[kept], kind="stable")]
    return replace(column, levels=tuple(column.levels[code] for code in kept.tolist()))
