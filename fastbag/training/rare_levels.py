"""Keep rare levels and id columns from leaking the target.

At prediction, a level that the model has not seen counts as missing. But a training row with a
*singleton* level, one that no other row or group has, still has a code. That code lies next to the
codes of levels that sort near it, so in a table sorted by the target it gives the target away.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fastbag.data.columns.column import EMPTY, ID, NUMBER, TEXT, Column
from fastbag.data.dataset import Dataset
from fastbag.data.derived import level_indices
from fastbag.data.names import is_numeric_id
from fastbag.data.schema import Schema
from fastbag.evaluation.duplicates import find_duplicates
from fastbag.kernels.layout import F64, I64
from fastbag.text import join_names
from fastbag.training.training_set import TrainingSet
from fastbag.warning import warn

_MANY_SINGLETONS = 20
# By the Good-Turing estimate, new rows have a level that was seen once about as often as training
# rows have one that was seen twice. If that is under this share of the singletons, they are ids.
_ID_RECURRENCE = 0.2
_MIN_GROUPS_AMONG_IDS = 3  # In a column of ids, a value that occurs twice is still only an id.
_MAX_ROWS_PER_ID = 20  # Only columns with fewer rows per level justify a search for duplicate rows.


def with_common_levels(rows: TrainingSet) -> TrainingSet:
    """Return the rows with only the levels that have weight and are not ids, coded by frequency."""
    dataset, weighted, groups = rows.dataset, rows.weighted_rows, rows.groups
    schema, profile, changed = dataset.schema, dataset.schema.profile, {}
    texts = {position: column for position, column in schema.columns.items() if column.kind == TEXT}
    if rows.has_final_levels or not texts:
        return rows
    min_levels = max(_MANY_SINGLETONS, len(weighted) / _MAX_ROWS_PER_ID)
    if groups is None and any(min_levels <= len(c.levels) < len(weighted) for c in texts.values()):
        groups = find_duplicates(dataset, weighted)  # An id repeats if its whole row does.
    for position, column in texts.items():
        n_rows, n_groups = _count_levels(dataset.X[:, position], column, weighted, groups)
        if (common := _common_levels(column, n_rows, n_groups)) != column:
            changed[position] = common
        if profile and np.count_nonzero(n_groups == 1) >= _MANY_SINGLETONS:
            # New rows will bring unseen levels about as often as these rows have rare ones.
            missing = profile.missing.copy()
            missing[position] = 1 - n_rows[n_groups >= _MIN_GROUPS_AMONG_IDS].sum() / len(weighted)
            profile = replace(profile, missing=missing)
    if changed or profile is not schema.profile:
        new_schema = replace(schema, columns=schema.columns | changed, profile=profile)
        dataset = dataset.with_features(new_schema, new_schema.recode(dataset.X, schema))
    return replace(rows, dataset=dataset, has_final_levels=True)


def without_numeric_ids(dataset: Dataset, kept: Collection[int] = ()) -> Dataset:
    """Return the dataset with its numeric id columns emptied, apart from the `kept` ones.

    Only AutoForest does this. The other estimators split any numbers, as scikit-learn's do.
    """
    schema = dataset.schema
    if dataset.is_sparse or not schema.names:
        return dataset
    ids = {
        position: Column(ID)
        for position, name in enumerate(schema.names)
        if position not in kept
        and schema.column(position).kind == NUMBER
        and is_numeric_id(name, dataset.X[:, position])
    }
    if not ids:
        return dataset
    X = np.array(dataset.X, np.float64)
    X[:, list(ids)] = np.nan
    return dataset.with_features(replace(schema, columns=schema.columns | ids), X)


def without_singletons(dataset: Dataset, rows: I64, groups: I64 | None) -> F64 | None:
    """Return the input columns with singleton levels missing, or None if there are no singletons.

    That is how a row would be encoded if it had not been among the training rows.
    """
    X = None
    for position, column in dataset.schema.columns.items():
        if column.kind != TEXT:
            continue
        codes = dataset.X[:, position]
        is_singleton = _count_levels(codes, column, rows, groups)[1] == 1
        if is_singleton.any():
            X = np.array(dataset.schema.without_derived(dataset.X)) if X is None else X
            X[np.append(is_singleton, False)[level_indices(codes, column)], position] = np.nan
    return X


def warn_of_ids(schema: Schema) -> None:
    """Tell the user which columns were left out as ids, if any."""
    if names := [f'"{schema.feature_names()[position]}"' for position in schema.id_columns]:
        columns = f"{'column' if len(names) == 1 else 'columns'} {join_names(names)}"
        warn(
            f"fastbag left out the id {columns}, whose values new rows will not share. "
            "Predictions do not need it."
        )


def _count_levels(codes: F64, column: Column, rows: I64, groups: I64 | None) -> tuple[I64, I64]:
    """Return the number of these rows that have each level, and the number of their groups."""
    size = len(column.levels) + 1  # The last is for missing values.
    levels = level_indices(codes[rows], column)
    n_rows = np.bincount(levels, minlength=size)[:-1]
    if groups is None:
        return n_rows, n_rows
    # On many distinct integers, a sort is much faster than the hash table of `np.unique`.
    pairs = np.sort(groups[rows] * size + levels)
    distinct_pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    return n_rows, np.bincount(distinct_pairs % size, minlength=size)[:-1]


def _common_levels(column: Column, n_rows: I64, n_groups: I64) -> Column:
    """Return a column with the levels to keep. Unordered levels come most frequent first."""
    has_many_singletons = np.count_nonzero(n_groups == 1) >= _MANY_SINGLETONS
    levels_recur = n_rows[n_groups == 2].sum() >= _ID_RECURRENCE * n_rows[n_groups == 1].sum()
    has_ids = has_many_singletons and not levels_recur
    kept = np.flatnonzero(n_groups >= (_MIN_GROUPS_AMONG_IDS if has_ids else 1))
    if not len(kept):
        return Column(ID if has_ids else EMPTY)
    is_sorted = len(kept) == len(n_rows) and (np.diff(n_rows) <= 0).all()
    if not column.ordered and (has_many_singletons or not is_sorted):
        kept = np.array(sorted(kept, key=column.levels.__getitem__))
        if has_many_singletons:
            # Break ties at random. Otherwise trees could use the alphabetical order of rare levels.
            kept = np.random.default_rng(0).permutation(kept)
        kept = kept[np.argsort(-n_rows[kept], kind="stable")]
    return replace(column, levels=tuple(column.levels[code] for code in kept.tolist()))
