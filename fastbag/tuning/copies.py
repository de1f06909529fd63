"""Find the rows that were copied. Scored by a tree that saw their twin, they reward overfitting."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fastbag.data.dataset import Dataset
from fastbag.data.nonzeros import as_rows
from fastbag.kernels.layout import I64, U64, Array
from fastbag.model.bags import hash_bits

_BEYOND_CHANCE = 2  # Equal pairs of rows, over those that unrelated columns would give.


def find_copies(dataset: Dataset) -> I64 | None:
    """Number the distinct rows of X, unless none is copied or the repeats are natural.

    New rows will repeat natural ones too, so a model does well to remember those. They are known
    by columns of few values, which chance often lines up, or by their differing targets.
    """
    hashes = _hash_rows(dataset.X)
    _, kinds, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    if len(sizes) == dataset.n_rows:
        return None
    labels = _hash_rows(dataset.targets)
    firsts = np.unique(hash_bits(hashes, 0) + labels, return_index=True)[1]
    by_chance = np.unique(_hash_rows(dataset.X, shuffled=True), return_counts=True)[1]
    if len(firsts) == dataset.n_rows or _pairs(sizes) <= _BEYOND_CHANCE * _pairs(by_chance):
        return None
    disputed = sizes[np.bincount(kinds[firsts]) > 1].sum() > sizes[sizes > 1].sum() / 2
    # Where most targets are unique, chance never repeats a whole row.
    return None if disputed and len(np.unique(labels)) <= len(firsts) / 2 else kinds


def with_copies(groups: I64 | None, copies: I64 | None) -> I64 | None:
    """Return groups that also hold each row's copies, unless those would join most groups."""
    if groups is None or copies is None:
        return copies if groups is None else groups
    n_groups, size = groups.max() + 1, groups.max() + copies.max() + 2
    links = sparse.coo_array((np.ones(len(groups)), (groups, n_groups + copies)), (size, size))
    count, parts = connected_components(links, directed=False)
    return parts[groups].astype(np.int64) if count > 1 and count >= n_groups / 4 else groups


def _pairs(sizes: Array) -> int:
    return int((sizes * (sizes - 1)).sum()) // 2


def _hash_cells(cells: Array, columns: Any) -> U64:
    """Equal cells get equal bits, whichever NaN or zero they are. A zero adds nothing to a row."""
    bits = np.where(np.isnan(cells), np.nan, cells).astype(np.float64).view(np.uint64)
    return hash_bits(bits, columns) * (cells != 0)


def _hash_rows(X: Any, shuffled: bool = False) -> U64:
    """If `shuffled`, each column's cells first go to random rows."""
    random, hashes = np.random.default_rng(0), np.zeros(X.shape[0], np.uint64)
    if sparse.issparse(X):
        entries = as_rows(X).tocoo()
        rows = random.integers(X.shape[0], size=entries.nnz) if shuffled else entries.row
        np.add.at(hashes, rows, _hash_cells(entries.data, entries.col.astype(np.int64)))
        return hashes
    for position, column in enumerate(X.T):
        hashes += _hash_cells(random.permutation(column) if shuffled else column, position)
    return hashes
