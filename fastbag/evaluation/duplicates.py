"""Detect duplicate rows, which leak the target across a split.

A tree that was trained on a row's duplicate already knows that row's target. So duplicates must
stay on one side of a split, or in one bag, or else the score is too optimistic.

Not all equal rows are duplicates. If the columns have few values, rows are equal by chance. Such
*natural repeats* will occur among new rows too, where a model does well to remember them, so they
are left alone. Rows are compared by 64-bit hashes.

Throughout the package, an array named `duplicates` holds for each row the index of its first
duplicate, which may be the row itself. None means that there are no duplicates.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fastbag.data.arrays import EncodedX
from fastbag.data.dataset import Dataset
from fastbag.data.nonzeros import as_csr
from fastbag.kernels.layout import I64, U64, Array
from fastbag.model.bags import hash_bits

_MAX_CHANCE_RATIO = 2  # Of the equal pairs of rows to those that independent columns would give.
_ID_SHARE = 0.9  # A column with this many distinct values per row identifies the rows.
_MIN_REPEATED_TARGETS = 10
# With more repeats per distinct row, or fewer distinct rows, a column is a grid of settings.
_MAX_REPEATS, _MIN_DISTINCT_ROWS = 10, 30
_COLUMNS_TRIED_FIRST = 3


def find_duplicates(dataset: Dataset, rows: I64 | None = None) -> I64 | None:
    """Return the index of each row's first duplicate, or None if any repeats are natural.

    Rows are duplicates if they are equal in X, apart from text ids, and have the same class. If
    `rows` is given, only those rows are compared, and every other row has no duplicate.
    """
    if rows is None or len(rows) == dataset.n_rows:
        return _find_among_all(dataset)
    among_rows = _find_among_all(dataset.take(rows))
    if among_rows is None:
        return None
    duplicates = np.arange(dataset.n_rows)
    duplicates[rows] = rows[among_rows]
    return duplicates


def count_duplicates(duplicates: I64 | None) -> int:
    """Return how many rows repeat an earlier one."""
    return 0 if duplicates is None else int((duplicates != np.arange(len(duplicates))).sum())


def merge_groups(groups: I64 | None, duplicates: I64 | None) -> I64 | None:
    """Return group numbers that keep together both the user's groups and the duplicate rows.

    Groups that share a duplicate are merged: the result is the connected components of the graph
    in which each row links its group to its set of duplicates. If that would leave only one group,
    or under a quarter of them, the user's groups are returned as they are.
    """
    if duplicates is None:
        return groups
    if groups is None:
        return np.unique(duplicates, return_inverse=True)[1]
    n_groups = groups.max() + 1
    size = n_groups + duplicates.max() + 1
    links = sparse.coo_array((np.ones(len(groups)), (groups, n_groups + duplicates)), (size, size))
    components = connected_components(links, directed=False)[1][groups]
    labels, merged = np.unique(components, return_inverse=True)
    return merged if len(labels) >= max(n_groups / 4, 2) else groups


def _find_among_all(dataset: Dataset) -> I64 | None:
    """Decide whether the repeats in a dataset are duplicates, and return them if so.

    Three facts decide:

    - X repeats *beyond chance* if it has over twice as many equal pairs of rows as it has after
      each column is shuffled on its own. A set of k equal rows counts as k * (k - 1) / 2 pairs.
    - The *targets differ* if most rows whose X repeats share that X with another target.
    - The target is *continuous* if it has over half as many values as there are distinct rows.

    They lead to three cases:

    1. X repeats beyond chance. The repeats are duplicates, unless a discrete target differs. In a
       regression, equal X is enough, since repeated measurements of one case leak as well.
    2. Chance explains the repeats, and the targets agree. Shuffling changes little if one column
       alone sets the rows apart, so the repeats are duplicates if there is such a column.
    3. Chance explains the repeats, and the targets differ. Chance would not also repeat a value of
       a continuous target that no other row has. So the rows that do are duplicates, if there are
       at least ten such sets.
    """
    schema, n_rows = dataset.schema, dataset.n_rows
    if schema.raw:  # X holds unencoded text, which only the base estimator can read.
        return None
    X = schema.without_derived(dataset.X)
    ids = [k for k, column in schema.columns.items() if len(column.levels) >= _ID_SHARE * n_rows]
    X = np.delete(X, ids, axis=1) if ids else X
    y_hashes = _hash_rows(dataset.targets)
    if not dataset.is_sparse:  # In most tables, a few columns and y show that all rows differ.
        partial_hashes = _hash_rows(X[:, :: X.shape[1] // _COLUMNS_TRIED_FIRST + 1])
        if _count_pairs(hash_bits(partial_hashes, 0) + y_hashes) == 0:
            return None
    x_hashes = _hash_rows(X)
    same_xy = _first_equal(hash_bits(x_hashes, 0) + y_hashes)
    distinct = np.flatnonzero(same_xy == np.arange(n_rows))
    if len(distinct) == n_rows:
        return None
    same_x, same_y = _first_equal(x_hashes), _first_equal(y_hashes)
    is_repeated = np.bincount(same_x)[same_x] > 1
    has_several_targets = np.bincount(same_x[distinct])[same_x] > 1
    targets_differ = has_several_targets.sum() > is_repeated.sum() / 2
    if targets_differ and len(np.unique(same_y)) <= len(distinct) / 2:  # The target is discrete.
        return None
    if _count_pairs(x_hashes) > _MAX_CHANCE_RATIO * _count_pairs(_hash_rows(X, shuffled=True)):
        return same_xy if dataset.outputs.classes else same_x
    if not targets_differ:
        return same_xy if _has_identifying_column(dataset, len(distinct)) else None
    has_unique_target = np.bincount(same_y[distinct])[same_y] == 1
    duplicates = np.where(has_unique_target, same_xy, np.arange(n_rows))
    return duplicates if (np.bincount(duplicates) > 1).sum() >= _MIN_REPEATED_TARGETS else None


def _has_identifying_column(dataset: Dataset, n_distinct: int) -> bool:
    """Return whether a numeric column has a different value for nearly every distinct row."""
    schema = dataset.schema
    if dataset.is_sparse or n_distinct < max(dataset.n_rows / _MAX_REPEATS, _MIN_DISTINCT_ROWS):
        return False
    numeric = (dataset.X[:, k] for k in range(schema.n_columns) if not schema.column(k).levels)
    return any(len(np.unique(column)) >= _ID_SHARE * n_distinct for column in numeric)


def _first_equal(hashes: U64) -> I64:
    """Return, for each hash, the index at which it first occurs."""
    _, firsts, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return firsts[inverse]


def _count_pairs(hashes: U64) -> int:
    """Return the number of pairs of equal hashes."""
    sizes = np.unique(hashes, return_counts=True)[1]
    return int((sizes * (sizes - 1)).sum()) // 2


def _hash_cells(cells: Array, columns: I64 | int) -> U64:
    """Return a hash of each cell's value and column.

    All NaNs hash alike. Zeros of either sign hash to 0, so that sparse and dense rows agree.
    """
    bits = np.where(np.isnan(cells), np.nan, cells).astype(np.float64).view(np.uint64)
    return hash_bits(bits, columns) * (cells != 0)


def _hash_rows(X: EncodedX, shuffled: bool = False) -> U64:
    """Return the sum of each row's cell hashes. `shuffled` first moves the cells to random rows."""
    random = np.random.default_rng(0)
    hashes = np.zeros(X.shape[0], np.uint64)
    if sparse.issparse(X):
        entries = as_csr(X).tocoo()
        rows = random.integers(X.shape[0], size=entries.nnz) if shuffled else entries.row
        np.add.at(hashes, rows, _hash_cells(entries.data, entries.col.astype(np.int64)))
        return hashes
    for position, column in enumerate(X.T):
        hashes += _hash_cells(random.permutation(column) if shuffled else column, position)
    return hashes
