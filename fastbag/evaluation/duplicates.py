"""The one rule for duplicate rows. A tree that saw a row's duplicate knows its target."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fastbag.data.dataset import Dataset
from fastbag.data.nonzeros import as_csr
from fastbag.kernels.layout import I64, U64, Array
from fastbag.model.bags import hash_bits

_BEYOND_CHANCE = 2  # Equal pairs of rows, over those that independent columns would give.
_ID_SHARE = 0.9  # A text column with this many levels for each row is an id.
_FEWEST_REPEATED_TARGETS = 10
_MOST_REPEATS, _FEWEST_FINE_VALUES = 10, 30  # Beyond these, a column's values are a grid.
_COLUMNS_TRIED_FIRST = 3


def find_duplicates(dataset: Dataset, rows: I64 | None = None) -> I64 | None:
    """Return each row's first duplicate, or None if no rows repeat or the repeats are natural.

    Rows are duplicates if they are equal in X, apart from text ids, and have the same class.
    Repeats are natural if chance explains them, given how few values the columns have, or if their
    targets mostly differ. New rows will repeat those too, so a model does well to remember them.

    If `rows` is given, the other rows are duplicates of none.
    """
    if rows is None or len(rows) == dataset.n_rows:
        return _find(dataset)
    if (found := _find(dataset.take(rows))) is None:
        return None
    duplicates = np.arange(dataset.n_rows)
    duplicates[rows] = rows[found]
    return duplicates


def count_duplicates(duplicates: I64 | None) -> int:
    """Return how many rows repeat an earlier one."""
    return 0 if duplicates is None else int((duplicates != np.arange(len(duplicates))).sum())


def merge_groups(groups: I64 | None, duplicates: I64 | None) -> I64 | None:
    """Number the groups that also hold each row's duplicates, unless those join most groups."""
    if duplicates is None:
        return groups
    if groups is None:
        return np.unique(duplicates, return_inverse=True)[1]
    n_groups, size = groups.max() + 1, groups.max() + duplicates.max() + 2
    links = sparse.coo_array((np.ones(len(groups)), (groups, n_groups + duplicates)), (size, size))
    merged = np.unique(connected_components(links, directed=False)[1][groups], return_inverse=True)
    return merged[1] if len(merged[0]) >= max(n_groups / 4, 2) else groups


def _find(dataset: Dataset) -> I64 | None:
    schema, n_rows = dataset.schema, dataset.n_rows
    if schema.raw:  # Its cells are text, which only the base estimator reads.
        return None
    X = schema.inputs(dataset.X)
    ids = [at for at, column in schema.columns.items() if len(column.levels) >= _ID_SHARE * n_rows]
    X = np.delete(X, ids, axis=1) if ids else X
    targets = _hash_rows(dataset.targets)
    if not dataset.is_sparse:  # A few columns tell the rows of most tables apart.
        some = _hash_rows(X[:, :: X.shape[1] // _COLUMNS_TRIED_FIRST + 1])
        if _count_pairs(hash_bits(some, 0) + targets) == 0:
            return None
    hashes = _hash_rows(X)
    same_inputs, same_rows = _first_equal(hashes), _first_equal(hash_bits(hashes, 0) + targets)
    distinct = np.flatnonzero(same_rows == np.arange(n_rows))
    if len(distinct) == n_rows:
        return None
    is_repeated = np.bincount(same_inputs)[same_inputs] > 1
    has_several_targets = np.bincount(same_inputs[distinct])[same_inputs] > 1
    targets_differ = has_several_targets.sum() > is_repeated.sum() / 2
    same_target = _first_equal(targets)
    is_continuous = len(np.unique(same_target)) > len(distinct) / 2
    if _count_pairs(hashes) > _BEYOND_CHANCE * _count_pairs(_hash_rows(X, shuffled=True)):
        if targets_differ and not is_continuous:
            return None
        return same_rows if dataset.outputs.classes else same_inputs
    if not targets_differ:  # Shuffling cannot tell if one column alone sets the rows apart.
        return same_rows if _has_fine_column(dataset, len(distinct)) else None
    if not is_continuous:
        return None
    # X repeats by chance, but chance does not also repeat a target that no other row has.
    has_own_target = np.bincount(same_target[distinct])[same_target] == 1
    duplicates = np.where(has_own_target, same_rows, np.arange(n_rows))
    return duplicates if (np.bincount(duplicates) > 1).sum() >= _FEWEST_REPEATED_TARGETS else None


def _has_fine_column(dataset: Dataset, n_distinct: int) -> bool:
    """Return whether a column of numbers has a value of its own for nearly every distinct row."""
    schema = dataset.schema
    if dataset.is_sparse or n_distinct < max(dataset.n_rows / _MOST_REPEATS, _FEWEST_FINE_VALUES):
        return False
    numbers = (dataset.X[:, at] for at in range(schema.n_columns) if not schema.column(at).levels)
    return any(len(np.unique(column)) >= _ID_SHARE * n_distinct for column in numbers)


def _first_equal(hashes: U64) -> I64:
    _, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
    return firsts[places]


def _count_pairs(hashes: U64) -> int:
    sizes = np.unique(hashes, return_counts=True)[1]
    return int((sizes * (sizes - 1)).sum()) // 2


def _hash_cells(cells: Array, columns: Any) -> U64:
    """Equal cells get equal bits, whichever NaN or zero they are. A zero adds nothing to a row."""
    bits = np.where(np.isnan(cells), np.nan, cells).astype(np.float64).view(np.uint64)
    return hash_bits(bits, columns) * (cells != 0)


def _hash_rows(X: Any, shuffled: bool = False) -> U64:
    """If `shuffled`, each column's cells first go to random rows."""
    random, hashes = np.random.default_rng(0), np.zeros(X.shape[0], np.uint64)
    if sparse.issparse(X):
        entries = as_csr(X).tocoo()
        rows = random.integers(X.shape[0], size=entries.nnz) if shuffled else entries.row
        np.add.at(hashes, rows, _hash_cells(entries.data, entries.col.astype(np.int64)))
        return hashes
    for position, column in enumerate(X.T):
        hashes += _hash_cells(random.permutation(column) if shuffled else column, position)
    return hashes
